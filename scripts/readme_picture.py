"""Draw docs/report.png, the top of a report on IEEE 123 at three times its PV. It needs Chromium on the PATH."""

import os
import subprocess
import tempfile
from pathlib import Path

from gridse import Scenario, Settings, simulate, train
from gridse.pages.survey_page import survey_page
from gridse.studies.survey import survey
from gridse.tables.schema import Limits

year = simulate("ieee123", Scenario(meters="smart", pv_scale=3, meter_class=0.2))
estimator = train(year.read("smart"), network=year.feeder, settings=Settings(steps=50))
faulty = Scenario(meters="smart", pv_scale=3, meter_class=0.2, faults=("unmetered-load:65=0.5@3300",))
readings = simulate("ieee123", faulty, only=lambda times: times.month == 5).read("smart")
page = survey_page("IEEE 123", readings, survey(estimator, readings, Limits()), Limits(), None)
with tempfile.TemporaryDirectory() as folder:
    page.write(Path(folder))
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    flags += ["--window-size=1100,945", "--virtual-time-budget=8000", f"--user-data-dir={folder}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    picture = Path("docs/report.png").resolve()
    subprocess.run(["chromium", *flags, f"--screenshot={picture}", Path(folder, "report.html").as_uri()], check=True)
