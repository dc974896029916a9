"""`gridse bench`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.printing import show
from gridse.cli.scoring import REPORT_FILES
from gridse.errors import InputError
from gridse.files import check_outputs, staged


def bench(
    *,
    feeder: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="Repeat it for several.  [default: bus8, ieee123]")
    ] = None,
    out: o.ReportFolder = Path("out", "bench"),
    hours: o.Hours = 8760,
    steps: o.Steps = o.STEPS,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Time gridse beside power-grid-model and pandapower, each with its error."""
    if find_spec("power_grid_model") is None:
        raise InputError("bench needs the `classical` extra: pip install power-grid-model")
    check_outputs([out / name for name in REPORT_FILES], overwrite=overwrite)
    from gridse.estimation.device import choose_device
    from gridse.estimation.settings import Settings
    from gridse.evaluation.bench import bench as timings
    from gridse.evaluation.floor import Machine
    from gridse.report.bench_page import bench_page
    from gridse.simulation.scenario import Scenario
    from gridse.simulation.simulate import open_feeder, simulate

    settings, scenario, chosen = Settings(steps=steps), Scenario(hours=hours), choose_device(device)
    feeders, machine = [open_feeder(name) for name in feeder or ("bus8", "ieee123")], Machine.measure()
    records = [
        {"feeder": one.name} | record
        for one in feeders
        for record in timings(simulate(one, scenario), settings, chosen, machine)
    ]
    page = bench_page(records, machine, chosen.type, _peak_memory_mb())
    with staged(out) as scratch:
        page.write(scratch)
    show(page, out)


def _peak_memory_mb() -> float | None:
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
