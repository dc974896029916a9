"""`gridse bench`."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.options import REPORT_FILES
from gridse.cli.printing import show
from gridse.errors import InputError, require
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    from gridse.evaluation.benchmark.measure import Workload
    from gridse.simulation.simulate import AnyFeeder

FEEDERS = ("bus8", "ieee123", "ieee123x8", "ieee123x80")
# Thirteen weeks, for a feeder that is too large to learn without a network.
LARGE_FEEDER_HOURS = 13 * 168
Feeders = Annotated[
    list[str] | None, Option(metavar="NAME|FILE", help=f"Repeat it for several.  [default: {', '.join(FEEDERS)}]")
]
Saved = Annotated[Path | None, Option(metavar="DIR", help="A saved simulation instead; this needs no pandapower.")]


def bench(
    *,
    feeder: Feeders = None,
    simulation: Saved = None,
    out: o.ReportFolder = Path("out", "bench"),
    hours: Annotated[int, Option(help="The length of the history.")] = 8760,
    steps: o.Steps = None,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Time gridse beside power-grid-model and pandapower, each with its error."""
    has_peers = all(find_spec(name) for name in ("pandapower", "power_grid_model"))
    if simulation is not None and feeder:
        raise InputError("give --feeder or --simulation, not both")
    if simulation is None:
        require("power_grid_model", "classical", "bench")
    check_outputs([out / name for name in REPORT_FILES], overwrite=overwrite)
    from gridse.device import choose_device
    from gridse.evaluation.benchmark.floor import Machine
    from gridse.evaluation.benchmark.measure import Workload, own_timings
    from gridse.learn.settings import Settings
    from gridse.pages.bench_page import bench_page
    from gridse.simulation.store import read_stored

    settings, chosen, records = Settings(steps=steps), choose_device(device), []
    machine, stored = Machine.measure(chosen), None if simulation is None else read_stored(simulation)
    for workload, network in (
        _simulated(feeder or list(FEEDERS), hours)
        if stored is None
        else [(Workload.of_stored(stored), stored.feeder() if has_peers else None)]
    ):
        timings = list(own_timings(workload, settings, chosen, machine, interfaces=stored is None))
        if network is not None:
            from gridse.evaluation.benchmark.peers import peer_timings

            timings += peer_timings(workload, network)
        records += [{"feeder": workload.name} | record for record in timings]
    page = bench_page(records, machine)
    with staged(out, overwrite=overwrite) as scratch:
        page.write(scratch)
    show(page, out)


def _simulated(names: list[str], hours: int) -> Iterator[tuple["Workload", "AnyFeeder"]]:
    from gridse.evaluation.benchmark.measure import Workload
    from gridse.evaluation.panel import rough_network
    from gridse.simulation.scenario import Scenario
    from gridse.simulation.simulate import open_feeder, simulate

    for feeder in [open_feeder(name) for name in names]:
        network = rough_network(feeder)
        year = simulate(feeder, Scenario(hours=hours if network is None else min(hours, LARGE_FEEDER_HOURS)))
        yield Workload(feeder.name, year.exact, year.scenario, year.metered, feeder.source_buses, network), feeder
