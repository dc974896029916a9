"""`gridse train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.cli.reading import Reading
from gridse.errors import UnfitError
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
    keep_unfit: Annotated[
        bool, Option("--keep-unfit", help="Write the model even if it does not fit the held-out weeks.")
    ] = False,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Learn a feeder from a history of readings. Every fifth week is held out."""
    from gridse import api
    from gridse.learn.settings import Settings
    from gridse.pages.model_files import model_paths, write_model_files
    from gridse.tables.conventions import STANDARD

    options = reading.options
    if len(readings) == 1 and readings[0].is_dir():
        from gridse.simulation.store import READINGS, read_stored

        source_bus = source_bus or read_stored(readings[0]).source_buses
        readings, options["conventions"] = [readings[0] / READINGS], STANDARD
    outputs = model_paths(out, network)
    check_outputs(outputs, overwrite=overwrite, inputs=[*readings, *filter(None, [network])])
    settings, feeder = Settings(steps=steps, slope=slope, seed=seed), None
    if network is not None:
        from gridse.simulation.simulate import open_feeder

        feeder = open_feeder(network)
    estimator = api.train(
        readings,
        source_bus or (),
        network=feeder,
        settings=settings,
        unmetered_source=unmetered_source,
        device=device,
        **options,
    )
    say(estimator.summary())
    if not (estimator.is_fit or keep_unfit):
        raise UnfitError("the model does not fit, so nothing is written; --keep-unfit writes it all the same")
    with staged(out.parent, overwrite=overwrite) as scratch:
        sentences = write_model_files(estimator, scratch / out.name, network, feeder)
    say([*sentences, f"Wrote {', '.join(map(str, outputs))}"])
