"""`gridse estimate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.files import check_outputs


@with_option_groups
def estimate(
    model: o.ModelFile,
    readings: Annotated[Path, Argument(metavar="READINGS", help="A readings table.")],
    *,
    out: Annotated[Path, Option(metavar="STATES", help="The states table to write, .csv or .parquet.")],
    method: Annotated[
        Literal["refined", "analytic"], Option(help="analytic is the DipDNN's inverse alone.")
    ] = "refined",
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Estimate every voltage, with error bars. Readings that are set aside go to STEM.rejected.csv."""
    from gridse.estimation.streaming import estimate_file
    from gridse.estimator import load
    from gridse.tables.writers import check_ending, side_output

    check_ending(out)
    rejected = side_output(out, "rejected.csv")
    check_outputs([out, rejected], overwrite=overwrite, inputs=[model, readings])
    summary = estimate_file(
        load(model, device=device),
        readings,
        out,
        method=method,
        deviations=reading.deviations,
        conventions=reading.conventions,
        **reading.spelling,
    )
    say([*summary, f"Wrote {out} and {rejected}"])
