"""State estimation for distribution feeders, learned from meter readings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridse.errors import GridseError, InputError

if TYPE_CHECKING:
    from gridse.estimation.estimator import Estimator
    from gridse.estimation.model_file import load
    from gridse.estimation.training import train
    from gridse.simulation.scenario import Scenario
    from gridse.simulation.simulate import simulate
    from gridse.tables.readings import read_readings
    from gridse.tables.schema import Deviations

__all__ = [
    "Deviations",
    "Estimator",
    "GridseError",
    "InputError",
    "Scenario",
    "load",
    "read_readings",
    "simulate",
    "train",
]

# Imported on first use, so that `gridse --help` does not wait for torch.
_MODULES = {
    "Deviations": "tables.schema",
    "Estimator": "estimation.estimator",
    "Scenario": "simulation.scenario",
    "load": "estimation.model_file",
    "read_readings": "tables.readings",
    "simulate": "simulation.simulate",
    "train": "estimation.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gridse' has no attribute {name!r}")
    return getattr(import_module(f"gridse.{_MODULES[name]}"), name)
