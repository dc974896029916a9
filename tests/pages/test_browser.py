import os
import re
import shutil
import subprocess

import pytest
import torch
from support import QUICK

from gridse import Scenario, simulate
from gridse.evaluation.job import Job
from gridse.pages.audit_page import audit_page
from gridse.pages.findings_page import findings_page
from gridse.pages.hosting_page import hosting_page
from gridse.pages.sensors_page import sensors_page
from gridse.pages.survey_page import survey_page
from gridse.simulation.builtin import build_net
from gridse.studies.hosting import hosting
from gridse.studies.sensors import place
from gridse.studies.study import Study
from gridse.studies.survey import survey
from gridse.tables.schema import Limits

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAME = "<script>console.error('ran')</script>"
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-component-update"]


def rendered(page, profile):
    """The page's elements once its scripts have run, and what it wrote to the console."""
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    quiet = ["--headless", "--disable-gpu", "--disable-quic", "--disable-sync", "--no-first-run", *OFFLINE, *as_root]
    command = [CHROMIUM, *quiet, f"--user-data-dir={profile}", "--enable-logging=stderr", "--dump-dom", page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
def test_the_plots_draw_offline_without_errors_and_a_bus_name_stays_text(tmp_path):
    net = build_net("bus8")
    net.name, net.bus["name"] = NAME, [NAME + name for name in net.bus.name]
    findings = Job(QUICK, Limits(), torch.device("cpu")).main(simulate(net, Scenario(hours=900)))
    estimator, readings = findings.estimator, simulate(net, Scenario(hours=48)).read("smart")
    for number, page in enumerate(
        (
            survey_page(NAME, readings, survey(estimator, readings, Limits(1, 1.01)), Limits(1, 1.01), None),
            hosting_page(NAME, estimator, hosting(estimator, readings, Limits()), Limits()),
            sensors_page(NAME, estimator, place(estimator, readings, Limits(), 2)),
            audit_page(NAME, Study.of(estimator, readings.to_table()), []),
        )
    ):
        (path := tmp_path / f"{number}.html").write_text(html := page.html(), encoding="utf-8")
        dom, console = rendered(path, tmp_path / "profile")
        assert not console and dom.count('class="plot-container plotly"') == html.count('class="plotly-graph-div"') > 0
    html = findings_page(findings).html()
    # The last line shows that the console is heard at all.
    (tmp_path / "report.html").write_text(html + "<script>console.error('heard')</script>", encoding="utf-8")
    dom, console = rendered(tmp_path / "report.html", tmp_path / "profile")

    assert len(console) == 1 and '"heard"' in console[0]
    assert dom.count('class="plot-container plotly"') == html.count('class="plotly-graph-div"') > 20
    assert not re.search(r"<(script|link|img)[^>]* (src|href)=", re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", dom))
    shown = "&lt;script&gt;console.error('ran')&lt;/script&gt;"
    assert f"most at bus {shown}" in dom and f"over time at bus {shown}" in dom
    assert "At 3x PV: " in dom.partition('<div class="verdict">')[2].partition("</div>")[0]
