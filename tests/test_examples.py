import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(blocks):
    names = {}
    exec("\n".join(blocks), names)
    return names


def test_the_notebook_runs_and_its_bars_cover():
    cells = json.loads((ROOT / "notebooks/main_job.ipynb").read_text())["cells"]
    assert run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")["covered"] > 0.9


def test_the_python_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run(re.findall(r"```python\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL))
    assert len(names["states"]) == 8000 and len(names["powers"]) == 7000
