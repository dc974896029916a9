"""State estimation for distribution feeders, learned from meter readings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridse.errors import GridseError, InputError, UnfitWarning

if TYPE_CHECKING:
    from gridse.api import applications, audit, envelopes, estimate, hosting, place, report, stress, train
    from gridse.estimator import Estimator, load
    from gridse.learn.settings import Settings
    from gridse.simulation.scenario import Scenario
    from gridse.simulation.simulate import simulate
    from gridse.studies.models import from_network
    from gridse.studies.proposal import Plant, propose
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
    "UnfitWarning",
    "applications",
    "audit",
    "envelopes",
    "estimate",
    "from_network",
    "hosting",
    "load",
    "place",
    "propose",
    "read_readings",
    "report",
    "simulate",
    "stress",
    "train",
]

# Imported on first use, so that `gridse --help` does not wait for torch.
_MODULES = {
    "Conventions": "tables.conventions",
    "Settings": "learn.settings",
    "Status": "tables.schema",
    "Deviations": "tables.schema",
    "Estimator": "estimator",
    "Scenario": "simulation.scenario",
    "Plant": "studies.proposal",
    "propose": "studies.proposal",
    "from_network": "studies.models",
    "load": "estimator",
    "read_readings": "tables.readings",
    "simulate": "simulation.simulate",
    "train": "api",
    **dict.fromkeys(("applications", "audit", "envelopes", "estimate", "hosting", "place", "report", "stress"), "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gridse' has no attribute {name!r}")
    return getattr(import_module(f"gridse.{_MODULES[name]}"), name)
