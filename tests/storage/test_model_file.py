import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import gridse


@pytest.fixture
def saved(bus8, tmp_path):
    bus8.estimator.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_gives_the_same_results(bus8, saved):
    readings, loaded = bus8.held_out.rows(slice(30)).read("smart").to_table(), gridse.load(saved)
    for method in ("refined", "analytic"):
        pd.testing.assert_frame_equal(loaded.estimate(readings, method), bus8.estimator.estimate(readings, method))
    states = loaded.estimate(readings)
    pd.testing.assert_frame_equal(loaded.forward(states), bus8.estimator.forward(states))
    assert loaded.channels == bus8.estimator.channels


def newer(path):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["gridse"]) | {"format_version": 99}
    save_file({name: t.clone() for name, t in load_file(path).items()}, path, {"gridse": json.dumps(header)})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8] + b"12345678"), "checksum"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "not a gridse model"),
        (lambda path: save_file({"weight": torch.ones(2)}, path), "not a gridse model"),
        (newer, "version 99, which is newer"),
        (lambda path: path.unlink(), "no model file"),
    ],
)
def test_a_bad_file_gets_a_clear_error(saved, damage, cause):
    damage(saved)
    with pytest.raises(gridse.InputError, match=cause):
        gridse.load(saved)


def test_a_model_runs_without_the_simulator_or_the_plots(saved):
    script = (
        "import sys; sys.modules.update(pandapower=None, plotly=None, pvlib=None); import gridse, numpy;"
        "model = gridse.load(sys.argv[1]);"
        "print(model.estimate_array(numpy.full((1, len(model.channels)), numpy.nan)).vm_pu.shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True).strip() == "(1, 8)"
