"""`gridse.train`: the one call that joins the estimator to pandapower, and only if it is given a network."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gridse import estimator
from gridse.estimator import Estimator
from gridse.training.history import History, bus_names

if TYPE_CHECKING:
    from gridse.simulation.simulate import FeederSource


def train(
    readings: History,
    source_bus: str | int | Iterable[str | int] = (),
    *,
    network: "FeederSource | None" = None,
    **options: Any,
) -> Estimator:
    """Learn a feeder from a history of readings. Every fifth week is held out, and plays no part.

    `source_bus` names the infeed, or several. `network` is a pandapower net, its file, or an OpenDSS circuit's; it
    may be wrong, is calibrated, and is itself left unchanged. The options are `settings`, `deviations`,
    `conventions`, `unmetered_source` and `device`.
    """
    if network is None:
        return estimator.train(readings, source_bus, **options)
    from gridse.simulation.simulate import open_feeder

    feeder = open_feeder(network)
    return estimator.train(readings, bus_names(source_bus) or feeder.source_buses, network=feeder.network, **options)
