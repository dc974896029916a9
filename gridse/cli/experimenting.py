"""`gridse experiment`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.options import REPORT_FILES
from gridse.cli.printing import show
from gridse.errors import InputError
from gridse.files import check_outputs, staged

Name = Literal["grid", "stability", "symbolic", "sonar", "mnist", "faces", "false-data", "arm", "printer", "soft-robot"]
READS_DATA = ("mnist", "faces")


def experiment(
    name: Annotated[Name, Argument()],
    *,
    quick: Annotated[bool, Option("--quick", help="A rough look, in under two minutes.")] = False,
    full: Annotated[bool, Option("--full", help="The paper's size, which takes hours on a CPU.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write the report.  [default: out/NAME]")] = None,
    seeds: Annotated[int, Option(min=1, max=100, help="How many runs to average.")] = 3,
    steps: Annotated[int | None, Option(min=1, max=10**6, help="Training steps of each network.")] = None,
    samples: Annotated[int | None, Option(min=50, max=60_000, help="How much training data.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="An .npz file for mnist or faces.")] = None,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Run one of the papers' experiments."""
    if quick and full:
        raise InputError("give --quick or --full, not both")
    if data is not None and name not in READS_DATA:
        raise InputError(f"{name} makes its own data; --data is for {' and '.join(READS_DATA)}")
    out = out or Path("out", name)
    check_outputs([out / file for file in REPORT_FILES], overwrite=overwrite)
    from gridse.device import choose_device
    from gridse.experiments.options import Options

    options = Options(
        "quick" if quick else "full" if full else "default", seeds, steps, samples, data, choose_device(device)
    )
    page = import_module(f"gridse.experiments.{name.replace('-', '_')}").run(options)
    with staged(out, overwrite=overwrite) as scratch:
        page.write(scratch)
    show(page, out)
