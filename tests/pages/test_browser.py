import os
import re
import shutil
import subprocess
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import torch
from plotly.offline import get_plotlyjs
from support import QUICK

from gridse import Scenario, from_network, simulate
from gridse.evaluation.job import Job
from gridse.pages.audit_page import audit_page
from gridse.pages.findings_page import findings_page
from gridse.pages.hosting_page import hosting_page
from gridse.pages.live_page import LiveFeeder, live_page
from gridse.pages.page import REFRESH_S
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
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")


def rendered(address, profile, *flags):
    """The page's elements once its scripts have run, and what it wrote to the console."""
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    quiet = ["--headless", "--disable-gpu", "--disable-quic", "--disable-sync", "--no-first-run", *OFFLINE, *as_root]
    command = [CHROMIUM, *quiet, *flags, f"--user-data-dir={profile}", "--enable-logging=stderr", "--dump-dom", address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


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
        dom, console = rendered(path.as_uri(), tmp_path / "profile")
        assert not console and dom.count('class="plot-container plotly"') == html.count('class="plotly-graph-div"') > 0
    html = findings_page(findings).html()
    # The last line shows that the console is heard at all.
    (tmp_path / "report.html").write_text(html + "<script>console.error('heard')</script>", encoding="utf-8")
    dom, console = rendered((tmp_path / "report.html").as_uri(), tmp_path / "profile")

    assert len(console) == 1 and '"heard"' in console[0]
    assert dom.count('class="plot-container plotly"') == html.count('class="plotly-graph-div"') > 20
    assert not re.search(r"<(script|link|img)[^>]* (src|href)=", re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", dom))
    shown = "&lt;script&gt;console.error('ran')&lt;/script&gt;"
    assert f"most at bus {shown}" in dom and f"over time at bus {shown}" in dom
    assert "At 3x PV: " in dom.partition('<div class="verdict">')[2].partition("</div>")[0]


def test_the_live_page_draws_refreshes_and_says_when_its_service_is_gone(tmp_path):
    net = build_net("bus8")
    net.bus["name"], net.line["name"] = [NAME + name for name in net.bus.name], [f"{NAME}{n}" for n in net.line.index]
    readings = simulate(net, Scenario(hours=1)).read("smart")
    estimator = from_network(net).suited_to(readings)
    alarms = pd.DataFrame({"kind": ["outage", "meter"], "bus": NAME + "4", "line": NAME + "2", "detail": NAME})
    envelopes = pd.DataFrame({"bus": [NAME + "4"], "export_kw": 1.0, "export_limit": NAME})
    states, loads = estimator.estimate(readings), []

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            is_script = self.path == "/plotly.js"
            loads.extend([self.path] * (self.path == "/"))
            feeders = [
                LiveFeeder(NAME + end, estimator, states, len(loads), alarms, envelopes, None, None) for end in "ab"
            ]
            self.send_response(200)
            self.send_header("Content-Type", f"text/{'javascript' if is_script else 'html'}; charset=utf-8")
            self.end_headers()
            self.wfile.write(
                (get_plotlyjs() if is_script else live_page(feeders, Limits(), None, "plotly.js")).encode()
            )

        def do_HEAD(self):
            if len(loads) == 1:  # after the first refresh, it hangs up
                self.send_error(405)

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address, wait = f"http://127.0.0.1:{server.server_port}/", f"--virtual-time-budget={2500 * REFRESH_S}"
            dom, console = rendered(address, tmp_path / "profile", wait)
        finally:
            server.shutdown()

    assert not console and dom.count('class="plot-container plotly"') == 2
    assert len(loads) == 2 and ", 2 s ago" in dom and '<p id="lost" role="alert">' in dom
    shown = escape(NAME, quote=False)
    assert f"<h1>Grid condition: {shown}a, now</h1>" in dom and f">{shown}b</a>" in dom and f"At {shown}2." in dom
