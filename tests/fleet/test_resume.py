import shutil
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import pandas as pd
import pytest

from gridse import Settings
from gridse.fleet import stages
from gridse.fleet.job import Job, Options
from gridse.fleet.manifest import Entry
from gridse.fleet.worker import run_feeder

OUTPUTS = {
    "model.findings.csv",
    "model.safetensors",
    "model.branches.csv",
    "model.meters.csv",
    "states.parquet",
    "states.rejected.csv",
    "states.events.csv",
    "fleet.json",
}
OPTIONS = Options(Settings(steps=20), device="cpu")


@pytest.fixture(scope="module")
def finished(simulations, tmp_path_factory):
    entry = Entry("north", simulations / "north", simulations / "north")
    job = Job(entry, tmp_path_factory.mktemp("finished") / "north", OPTIONS, "first")
    result = run_feeder(job, 1)
    assert (result.status, result.counts["snapshots"]) == ("done", 300), result.message
    return job


@pytest.fixture
def rerun(finished, tmp_path, monkeypatch):
    """Runs a copy of a finished feeder again, and gives its status and how often it was trained and estimated."""
    shutil.copytree(finished.folder, tmp_path, dirs_exist_ok=True)
    train, estimate, runs = Mock(wraps=stages._train), Mock(wraps=stages.estimate_file), count()
    monkeypatch.setattr(stages, "_train", train)
    monkeypatch.setattr(stages, "estimate_file", estimate)

    def run(entry=None, run=None, **options):
        train.reset_mock(), estimate.reset_mock()
        entry = replace(finished.entry, **entry or {})
        result = run_feeder(Job(entry, tmp_path, replace(OPTIONS, **options), run or str(next(runs))), 1)
        return result.status, train.call_count, estimate.call_count

    return run


def names(folder):
    return {path.name for path in folder.iterdir()} - {".fleet.lock"}


def test_a_finished_feeder_is_skipped_and_swept(rerun, tmp_path):
    (tmp_path / ".gridse-stale").mkdir()
    assert rerun() == ("skipped", 0, 0)
    assert names(tmp_path) == OUTPUTS


def test_only_what_changed_is_redone(rerun, tmp_path, simulations):
    (tmp_path / "states.rejected.csv").unlink()
    assert rerun() == ("done", 0, 1)
    assert rerun(method="analytic") == ("done", 0, 1)
    new = shutil.copyfile(simulations / "south/readings.parquet", tmp_path / "new.parquet")
    assert rerun({"readings": new}) == ("done", 0, 1)
    pd.read_parquet(new).head(900).to_parquet(new)
    assert rerun({"readings": new}) == ("done", 0, 1)
    assert rerun({"readings": new}, settings=Settings(steps=21)) == ("done", 1, 1)


def test_a_model_outlives_its_failed_estimate_but_old_states_do_not(rerun, tmp_path, simulations):
    (tmp_path / "bad.csv").write_text("no,header\n")
    assert rerun({"history": simulations / "south", "readings": tmp_path / "bad.csv"}) == ("bad input", 1, 1)
    assert not (tmp_path / "states.parquet").exists()
    assert rerun({"history": simulations / "south"}) == ("done", 0, 1)


def test_a_failed_training_keeps_the_earlier_result(rerun):
    assert rerun({"source_buses": ("nowhere",)}) == ("bad input", 1, 0)
    stages._train.side_effect = RuntimeError("a bug")
    assert rerun(overwrite=True) == ("failed", 1, 0)
    assert rerun() == ("skipped", 0, 0)


@pytest.mark.parametrize("name", ["states.parquet", "fleet.json"])
def test_only_overwrite_replaces_what_someone_else_wrote(rerun, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert rerun() == ("bad input", 0, 0)
    assert (tmp_path / name).read_text() == "mine"
    assert rerun(overwrite=True, run="same") == ("done", 1, 1)
    assert rerun(overwrite=True, run="same") == ("done", 0, 0)  # a second attempt, after its worker's death


def test_a_network_is_calibrated_and_names_the_source(rerun, tmp_path, simulations):
    entry = {"history": simulations / "north/readings.parquet", "network": simulations / "north/network.json"}
    assert rerun(entry) == ("done", 1, 1)
    assert names(tmp_path) == OUTPUTS | {"model.network.json", "model.lines.csv"}
    assert rerun() == ("done", 1, 1)
    assert names(tmp_path) == OUTPUTS
