import json
from pathlib import Path

import pytest


@pytest.fixture
def experiment(gridse):
    """Runs an experiment at its smallest, and gives its results."""

    def run(name, *options):
        assert "Wrote" in gridse("experiment", name, "--quick", "--seeds", 1, *options)
        assert "plotly" in Path("out", name, "report.html").read_text()
        return json.loads(Path("out", name, "results.json").read_text())

    return run
