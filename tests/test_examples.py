import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from gridse.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def run(blocks):
    names = {}
    exec("\n".join(blocks), names)
    return names


def notebook(name):
    cells = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]
    return run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gridse ")]


def test_the_main_job_notebook():
    names = notebook("main_job")
    assert names["covered"] > 0.9 and names["rejected"].bus[:3].tolist() == ["4"] * 3


def test_the_meter_export_notebook():
    names = notebook("meter_export")
    assert names["covered"] > 0.9 and names["bus"].vm_pu_std.max() > 1.1 * names["bus"].vm_pu_std.min()


def test_the_answers_notebook():
    names = notebook("answers")
    assert names["findings"][["kind", "bus"]].to_numpy().tolist() == [["stuck", "4"]] and len(
        names["report"].violations
    )
    assert (names["lowest_pu"]["with the station"] < names["lowest_pu"]["now"])["8"] and len(names["sensors"]) == 2


def test_the_stress_test_notebook():
    errors_pu = notebook("stress_test")["errors"].query("pv_scale == 3").set_index("method").error_pu
    assert errors_pu["refined"] < 1e-6 < errors_pu["DipDNN"] < errors_pu["regression"]


def test_the_own_problem_notebook():
    names = notebook("own_problem")
    assert names["scores"].inverse_mape < 4
    assert names["aware"][:, 1].max() < 0.9 < names["plain"][:, 1].max()


def test_the_python_api_page():
    names = run(blocks("docs/commands.md", "python"))
    assert len(names["states"]) == 8000 and len(names["powers"]) == 7000 and names["proposal"].holds


def test_the_library_pages():
    assert run(blocks("docs/invertible.md", "python"))["formula"] == "a**2*b"
    assert run(blocks("docs/inversion.md", "python"))["miss"] < 0.05


def test_the_guides_commands_run(gridse, short_bus8):
    short_bus8.readings.to_parquet("readings.parquet")
    short_bus8.readings.tail(90).to_csv("today.csv", index=False)
    gridse("simulate", "--feeder", "bus8", "--hours", 1, "--out", ".hour")
    Path(".hour/network.json").rename("feeder.json")
    pd.DataFrame({"timestamp": short_bus8.exact.timestamps, "6 (kW)": 20.0}).to_csv("pv.csv", index=False)
    for name, text in zip(("customers", "applications"), blocks("docs/envelopes.md", "csv"), strict=True):
        Path(f"{name}.csv").write_text(text)
    for command in (one for page in ("guide", "meters", "answers", "envelopes") for one in commands(f"docs/{page}.md")):
        assert "Wrote" in gridse(*command, "--overwrite", *["--steps", 10] * (command[0] == "train"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_names_only_options_and_files_that_exist(page):
    from typer.main import get_command

    for name, *words in commands(page):
        known = {option for parameter in get_command(app).commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
