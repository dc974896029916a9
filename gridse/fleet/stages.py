"""Train and estimate one feeder, as far as that is not done already."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.dataset
import torch

from gridse import api
from gridse.errors import InputError, UnfitError
from gridse.estimation.streaming import estimate_file, output_paths
from gridse.estimator import load
from gridse.files import check_outputs
from gridse.fleet.job import Job
from gridse.fleet.ledger import Ledger, claimed, digest
from gridse.fleet.summary import COUNTS, Result
from gridse.pages.model_files import model_paths, write_model_files
from gridse.tables.conventions import STANDARD, Conventions

MODEL, STATES = "model.safetensors", "states.parquet"


@dataclass(frozen=True)
class Source:
    """A readings table, which may be a simulation's."""

    path: Path
    conventions: Conventions
    source_buses: tuple[str, ...] = ()

    @classmethod
    def of(cls, path: Path, conventions: Conventions) -> "Source":
        """Open a manifest's path."""
        if not path.is_dir():
            return cls(path, conventions)
        from gridse.simulation.store import READINGS, read_stored

        return cls(path / READINGS, STANDARD, tuple(read_stored(path).source_buses))


def bring_up_to_date(job: Job, threads: int) -> Result:
    """Redo the stages whose inputs, options or files have changed."""
    torch.set_num_threads(threads)
    entry, options = job.entry, job.options
    history, readings = (Source.of(path, options.conventions) for path in (entry.history, entry.readings))
    buses = entry.source_buses or history.source_buses
    inputs = [history.path, readings.path, *filter(None, [entry.network])]
    digests = _digests(inputs)
    outputs = _outputs(job)
    check_outputs(outputs, overwrite=True, inputs=inputs)
    with claimed(job.folder):
        ledger = Ledger(job.folder)
        check_outputs(ledger.foreign(path.name for path in outputs), overwrite=options.overwrite)

        def is_due(stage: str, recipe: str) -> bool:
            return not ledger.holds(stage, recipe) or (options.overwrite and ledger.stages[stage].run != job.run)

        def recipe_of(source: Source, *rest: object) -> str:
            return repr((digests[source.path], source.conventions, options.deviations, options.spelling, *rest))

        network = entry.network and digests[entry.network]
        recipe = recipe_of(history, buses, network, options.settings, options.unmetered_source)
        if is_due("train", recipe):
            with ledger.writing("train", recipe, job.run) as (scratch, sentences):
                sentences += _train(job, history, buses, scratch / MODEL)
        recipe = recipe_of(readings, options.method)
        if is_due("estimate", recipe):
            with ledger.writing("estimate", recipe, job.run) as (scratch, sentences):
                sentences += estimate_file(
                    load(job.folder / MODEL, device=options.device),
                    readings.path,
                    scratch / STATES,
                    method=options.method,
                    deviations=options.deviations,
                    conventions=readings.conventions,
                    **options.spelling,
                )
        return Result(
            entry.name,
            "done" if ledger.stages["estimate"].run == job.run else "skipped",
            " ".join(sentence for stage in ledger.stages.values() for sentence in stage.sentences),
            _counts(job.folder),
        )


def _digests(paths: list[Path]) -> dict[Path, str]:
    digests, faults = {}, []
    for path in dict.fromkeys(paths):
        try:
            digests[path] = digest(path)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError(*faults)
    return digests


def _outputs(job: Job) -> list[Path]:
    model, states = job.folder / MODEL, job.folder / STATES
    return [*model_paths(model, job.entry.network), *output_paths(states, None)]


def _train(job: Job, history: Source, buses: tuple[str, ...], model: Path) -> list[str]:
    options, feeder = job.options, None
    if job.entry.network is not None:
        from gridse.simulation.simulate import open_feeder

        feeder = open_feeder(job.entry.network)
    estimator = api.train(
        history.path,
        buses,
        network=feeder,
        conventions=history.conventions,
        settings=options.settings,
        deviations=options.deviations,
        device=options.device,
        unmetered_source=options.unmetered_source,
        **options.spelling,
    )
    if not estimator.is_fit:
        raise UnfitError(estimator.summary()[0])
    return [*estimator.summary(), *write_model_files(estimator, model, job.entry.network, feeder)]


def _counts(folder: Path) -> dict[str, int]:
    """A snapshot has a row for each node, and all of them carry its status."""
    states = pyarrow.dataset.dataset(folder / STATES)
    first = states.head(1, columns=["timestamp"])["timestamp"]
    nodes = states.count_rows(pyarrow.dataset.field("timestamp") == first[0]) if len(first) else 1
    counts = {status: states.count_rows(pyarrow.dataset.field("status") == status) // nodes for status in COUNTS[1:]}
    return {COUNTS[0]: sum(counts.values()), **counts}
