"""What a command takes as its model: a model file, or a network."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridse.estimator import Estimator, load

if TYPE_CHECKING:
    from gridse.simulation.simulate import FeederSource

NETWORK_ENDINGS = (".json", ".xlsx", ".m", ".mat", ".dss", ".txt")


def open_model(path: str | PathLike[str], *, device: Any = "auto") -> Estimator:
    """The name's ending tells a network from a model."""
    is_network = Path(path).suffix.lower() in NETWORK_ENDINGS and Path(path).is_file()
    return from_network(Path(path), device=device) if is_network else load(path, device=device)


def from_network(network: "FeederSource", *, device: Any = "auto") -> Estimator:
    """The estimator of a pandapower net, a network file or an OpenDSS circuit, with no history."""
    from gridse.simulation.simulate import open_feeder
    from gridse.studies.network_estimator import NetworkEstimator

    feeder = open_feeder(network)
    estimator = NetworkEstimator(feeder.network, device)
    if (feeder_map := feeder.layout()) is not None:
        estimator.notes["places"] = feeder_map[0]
    return estimator
