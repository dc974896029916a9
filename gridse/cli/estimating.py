"""`gridse estimate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.files import check_outputs


@with_option_groups
def estimate(
    model: o.ModelFile,
    readings: o.Readings,
    *,
    out: Annotated[Path, Option(metavar="STATES", help="The states table to write, .csv or .parquet.")],
    flows: Annotated[
        Path | None, Option("--flows", metavar="FLOWS", help="Also write each branch's flow, loss and loading there.")
    ] = None,
    method: Annotated[
        Literal["refined", "analytic"], Option(help="analytic is the DipDNN's inverse alone.")
    ] = "refined",
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Estimate every voltage and load, with error bars, from a model or a network.

    Readings that are set aside go to STEM.rejected.csv, and switching and outages to STEM.events.csv.
    """
    from gridse.estimation.streaming import estimate_file, output_paths
    from gridse.studies.models import open_model

    outputs = output_paths(out, flows)
    check_outputs(outputs, overwrite=overwrite, inputs=[model, readings])
    summary = estimate_file(
        open_model(model, device=device),
        readings,
        out,
        flows=flows,
        overwrite=overwrite,
        method=method,
        deviations=reading.deviations,
        conventions=reading.conventions,
        **reading.spelling,
    )
    say([*summary, f"Wrote {', '.join(map(str, outputs[:-1]))} and {outputs[-1]}"])
