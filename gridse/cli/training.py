"""`gridse train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.files import check_outputs, staged


@with_option_groups
def train(
    readings: Annotated[
        list[Path], Argument(metavar="READINGS...", help="One or more readings tables, or a simulation's folder.")
    ],
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    source_bus: o.SourceBus = None,
    network: Annotated[Path | None, Option(metavar="FILE", help="A network that may be wrong, to calibrate.")] = None,
    unmetered_source: Annotated[
        bool, Option("--unmetered-source", help="The source has no row in the readings.")
    ] = False,
    steps: o.Steps = None,
    slope: Annotated[
        float | None, Option(help="A fixed Leaky ReLU slope, as in the paper, in place of learned ones.")
    ] = None,
    seed: Annotated[int, Option(help="Fixes the training.")] = 0,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Learn a feeder from a history of readings. Every fifth week is held out."""
    from gridse import api
    from gridse.learn.settings import Settings
    from gridse.pages.model_files import model_paths, write_model_files
    from gridse.tables.conventions import STANDARD
    from gridse.tables.readings import united
    from gridse.tables.snapshots import Snapshots

    conventions = reading.conventions
    if len(readings) == 1 and readings[0].is_dir():
        from gridse.simulation.store import READINGS, read_stored

        source_bus, readings, conventions = (
            source_bus or read_stored(readings[0]).source_buses,
            [readings[0] / READINGS],
            STANDARD,
        )
    outputs = model_paths(out)
    if network is not None:
        from gridse.pages.calibration_files import calibration_paths, write_calibration

        outputs += calibration_paths(out, network)
    check_outputs(outputs, overwrite=overwrite, inputs=[*readings, *filter(None, [network])])
    settings, feeder = Settings(steps=steps, slope=slope, seed=seed), None
    if network is not None:
        from gridse.simulation.simulate import open_feeder

        feeder = open_feeder(network)
    table, faults = united([reading.parse(path) for path in readings])
    estimator = api.train(
        Snapshots.from_table(table),
        source_bus or (),
        network=feeder,
        faults=faults,
        settings=settings,
        deviations=reading.deviations,
        conventions=conventions,
        unmetered_source=unmetered_source,
        device=device,
    )
    sentences = estimator.summary()
    with staged(out.parent, overwrite=overwrite) as scratch:
        write_model_files(estimator, scratch / out.name)
        if feeder is not None:
            sentences += write_calibration(
                feeder, estimator.calibration, [scratch / path.name for path in outputs[-2:]]
            )
    say([*sentences, f"Wrote {', '.join(map(str, outputs))}"])
