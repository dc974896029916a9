"""State estimation for distribution feeders, learned from meter readings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridse.errors import GridseError, InputError

if TYPE_CHECKING:
    from gridse.api import train
    from gridse.estimation.estimator import Estimator, load
    from gridse.estimation.proposal import Plant, propose
    from gridse.estimation.settings import Settings
    from gridse.simulation.scenario import Scenario
    from gridse.simulation.simulate import simulate
    from gridse.tables.conventions import Conventions
    from gridse.tables.readings import read_readings
    from gridse.tables.schema import Deviations, Status

__all__ = [
    "Conventions",
    "Deviations",
    "Estimator",
    "GridseError",
    "InputError",
    "Plant",
    "Scenario",
    "Settings",
    "Status",
    "load",
    "propose",
    "read_readings",
    "simulate",
    "train",
]

# Imported on first use, so that `gridse --help` does not wait for torch.
_MODULES = {
    "Conventions": "tables.conventions",
    "Settings": "estimation.settings",
    "Status": "tables.schema",
    "Deviations": "tables.schema",
    "Estimator": "estimation.estimator",
    "Scenario": "simulation.scenario",
    "Plant": "estimation.proposal",
    "propose": "estimation.proposal",
    "load": "estimation.estimator",
    "read_readings": "tables.readings",
    "simulate": "simulation.simulate",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gridse' has no attribute {name!r}")
    return getattr(import_module(f"gridse.{_MODULES[name]}"), name)
