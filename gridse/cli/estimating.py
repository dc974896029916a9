"""`gridse train` and `gridse estimate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.files import check_outputs, staged


@with_option_groups
def train(
    readings: Annotated[Path, Argument(metavar="READINGS", help="A readings table, or a simulation's folder.")],
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    source_bus: Annotated[list[str] | None, Option(metavar="BUS", help="The infeed; repeat it for several.")] = None,
    unmetered_source: Annotated[
        bool, Option("--unmetered-source", help="The source has no row in the readings.")
    ] = False,
    steps: o.Steps = o.STEPS,
    slope: Annotated[
        float | None, Option(help="A fixed Leaky ReLU slope, as in the paper, in place of learned ones.")
    ] = None,
    seed: Annotated[int, Option(help="Fixes the training.")] = 0,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Learn a feeder from a history of readings. Every fifth week is held out."""
    from gridse.estimation import training
    from gridse.estimation.settings import Settings
    from gridse.tables.conventions import STANDARD
    from gridse.tables.snapshots import Snapshots

    conventions = reading.conventions
    if readings.is_dir():
        from gridse.simulation.store import READINGS, read_stored

        source_bus, readings, conventions = (
            source_bus or read_stored(readings).source_buses,
            readings / READINGS,
            STANDARD,
        )
    check_outputs([out], overwrite=overwrite, inputs=[readings])
    table, faults = reading.parse(readings)
    estimator = training.train(
        Snapshots.from_table(table),
        faults=faults,
        source_bus=source_bus or [],
        settings=Settings(steps=steps, slope=slope, seed=seed),
        deviations=reading.deviations,
        conventions=conventions,
        unmetered_source=unmetered_source,
        device=device,
    )
    estimator.save(out)
    say([*estimator.learned.summary(), f"Wrote {out}"])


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
    from gridse.estimation.estimator import load
    from gridse.tables.writers import check_ending, side_output, write_table

    check_ending(out)
    rejected = side_output(out, "rejected.csv")
    check_outputs([out, rejected], overwrite=overwrite, inputs=[model, readings])
    estimator = load(model, device=device)
    outcome = estimator.assess(reading.snapshots(readings, estimator), method)
    with staged(out.parent) as scratch:
        write_table(outcome.states(), scratch / out.name)
        write_table(outcome.rejected, scratch / rejected.name)
    say([*outcome.summary(), f"Wrote {out} and {rejected}"])
