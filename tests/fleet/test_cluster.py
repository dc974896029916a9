"""The command, on real clusters on loopback."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from gridse import GridseError, InputError
from gridse.cli.app import app, main
from gridse.fleet.cluster import local_client, share_cores
from gridse.fleet.dispatch import dispatch

PATIENCE_SECONDS = 300

# A worker notes each training, and the first estimate of `south` stops, half written, to be killed.
PRELOAD = """
import os, pathlib, time
from gridse.fleet import stages
train, estimate = stages._train, stages.estimate_file

def noted(job, *rest):
    with open("trained", "a") as file:
        print(job.entry.name, file=file)
    return train(job, *rest)

def stopping(estimator, readings, out, **options):
    if "south" in readings.parts and not os.path.exists("victim"):
        out.write_text("half")
        pathlib.Path("pid").write_text(str(os.getpid()))
        os.rename("pid", "victim")
        time.sleep(600)
    return estimate(estimator, readings, out, **options)

def dask_setup(worker):
    stages._train, stages.estimate_file = noted, stopping
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):  # a local cluster sets its workers' variables in this process too
        yield


def gridse(*arguments):
    """The exit status."""
    with patch.object(sys, "argv", ["gridse", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def fleet(*arguments):
    return gridse("fleet", "fleet.csv", "--out", "out", "--steps", 20, "--device", "cpu", *arguments)


def statuses():
    return pd.read_csv("out/summary.csv").set_index("name").status.to_dict()


@pytest.fixture
def manifest(tmp_path, simulations):
    (tmp_path / "fleet.csv").write_text(f"name,history\nnorth,{simulations / 'north'}\nsouth,{simulations / 'south'}\n")
    return tmp_path / "fleet.csv"


@pytest.fixture
def scheduler(tmp_path):
    """The address of a scheduler with two worker processes, which nothing starts again."""
    (tmp_path / "preload.py").write_text(PRELOAD)
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"))
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard", "--no-nanny"]
        command += ["--nthreads=1", "--memory-limit=0", "--preload=preload.py", f"--local-directory={tmp_path}"]
        for _ in range(2):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        with Client(cluster) as client:
            client.wait_for_workers(2, PATIENCE_SECONDS)
        yield cluster.scheduler_address


def test_a_killed_worker_loses_nothing(scheduler, manifest, simulations, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(fleet, "--scheduler", scheduler)
        while not (tmp_path / "victim").exists():
            assert not run.done()
            time.sleep(0.05)
        psutil.Process(int((tmp_path / "victim").read_text())).kill()
        assert run.result() == 0
    assert statuses() == {"north": "done", "south": "done"}
    assert not list(tmp_path.rglob(".gridse-*"))

    assert fleet("--scheduler", scheduler) == 0
    assert statuses() == {"north": "skipped", "south": "skipped"}
    assert sorted((tmp_path / "trained").read_text().split()) == ["north", "south"]

    for name in ("north", "south"):
        model, states = tmp_path / name / "model.safetensors", tmp_path / name / "states.parquet"
        assert gridse("train", simulations / name, "--out", model, "--steps", 20, "--device", "cpu") == 0
        assert gridse("estimate", model, simulations / name / "readings.parquet", "--out", states, "--device=cpu") == 0
        assert (tmp_path / "out" / name / model.name).read_bytes() == model.read_bytes()
        pd.testing.assert_frame_equal(pd.read_parquet(f"out/{name}/states.parquet"), pd.read_parquet(states))


def test_a_bad_feeder_fails_alone(manifest, simulations, monkeypatch, capsys):
    monkeypatch.setattr("gridse.fleet.run.share_cores", partial(share_cores, cores=1))  # the machine may be busy
    manifest.write_text(f"name,history,source_bus\nlost,lost.csv,1\nnorth,{simulations / 'north/readings.parquet'},1\n")
    assert fleet("--workers", 2) == 2
    assert statuses() == {"lost": "bad input", "north": "done"}
    printed, errors = capsys.readouterr()
    assert "1 of 2 feeders" in printed
    assert "lost.csv does not exist" in errors


def test_a_job_that_kills_its_workers_fails_alone():
    def task(job, threads):
        return os._exit(1) if job == "deadly" else job.upper()

    with local_client(1, 1) as client:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        outcomes = dict(dispatch(client, task, ["a", "deadly", "b"]))
    assert listening == {"127.0.0.1"}
    assert "its worker died 2 times" in str(outcomes.pop("deadly"))
    assert outcomes == {"a": "A", "b": "B"}


def test_a_scheduler_without_workers_is_given_up(manifest, monkeypatch, capsys):
    monkeypatch.setattr("gridse.fleet.dispatch.WORKERLESS_SECONDS", 0)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        assert fleet("--scheduler", cluster.scheduler_address) == 1
    assert statuses() == {"north": "failed", "south": "failed"}
    assert "had no worker" in capsys.readouterr().err


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_is_a_fault_of_input(manifest, monkeypatch, capsys, listening):
    monkeypatch.setattr("gridse.fleet.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        if listening:
            unanswered.listen()
        assert fleet("--scheduler", f"127.0.0.1:{unanswered.getsockname()[1]}") == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err
    assert not (manifest.parent / "out").exists()


@pytest.mark.parametrize("address", ["", "127.0.0.1", "bad://127.0.0.1", "127.0.0.1:port"])
def test_a_misspelt_address_is_a_fault_of_input(manifest, address):
    with patch("gridse.fleet.cluster.rpc") as connect:
        assert fleet("--scheduler", address) == 2
    connect.assert_not_called()


def test_another_summary_is_kept(manifest):
    (manifest.parent / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match="pass --overwrite"):
        app(["fleet", "fleet.csv", "--out", "."])


def test_a_missing_extra_is_named(manifest, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GridseError, match=r'pip install ".\[fleet\]"'):
        app(["fleet", "fleet.csv", "--out", "out"])


@pytest.mark.parametrize(
    ("workers", "feeders", "shared"), [(None, 100, (8, 1)), (None, 2, (2, 4)), (3, 100, (3, 2)), (64, 100, (8, 1))]
)
def test_threads_stay_within_the_cores(workers, feeders, shared):
    assert share_cores(workers, feeders, cores=8) == shared
