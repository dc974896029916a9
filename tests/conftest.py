import os
import sys
from pathlib import Path

import pytest
from circuits import BASES, LATERALS, TRUNK
from hypothesis import settings
from support import QUICK, World

from gridse import Scenario, simulate, train
from gridse.cli.app import main
from gridse.evaluation.benchmark import timing
from gridse.network.dss.circuit import Circuit

settings.register_profile("gridse", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("gridse")


@pytest.fixture(scope="session")
def data_dir():
    if "GRIDSE_DATA" not in os.environ:
        pytest.skip("GRIDSE_DATA does not name the folder of public data")
    return Path(os.environ["GRIDSE_DATA"])


@pytest.fixture(scope="session")
def bus8():
    """A year on the 8-bus feeder, with a model of its noisy phasor history."""
    return World.of("bus8", Scenario())


@pytest.fixture(scope="session")
def ieee123():
    """Twenty weeks on IEEE 123, with a model of its noisy phasor history."""
    return World.of("ieee123", Scenario(hours=20 * 168))


@pytest.fixture(scope="session")
def regulated():
    """Fifteen weeks on IEEE 123 with regulators that act, where the DipDNN earns trust."""
    return World.of("ieee123", Scenario(hours=15 * 168, regulators="active"))


@pytest.fixture(scope="session")
def unbalanced():
    """Twenty weeks on a small three-phase circuit with laterals."""
    return World.of(Circuit.from_script(TRUNK + LATERALS + BASES, "small"), Scenario(hours=3400))


@pytest.fixture(params=["bus8", "ieee123"])
def world(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def exact_bus8(bus8):
    return train(bus8.history.read("phasor", noise=0), "1", settings=QUICK)


@pytest.fixture(scope="session")
def short_bus8():
    return simulate("bus8", Scenario(hours=1000))


@pytest.fixture
def gridse(monkeypatch, capsys, tmp_path):
    """Runs a command in a scratch folder, checks its exit status, and gives its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_REPEATS", 1)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gridse", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = "".join(capsys.readouterr())
        assert ended.value.code == status, output
        return output

    return run
