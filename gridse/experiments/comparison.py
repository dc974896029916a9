"""Train invertible models on one problem, each with the same preconditioning and the same search for its rate."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import torch

from gridse.evaluation.scores import Record
from gridse.experiments.options import Options
from gridse.experiments.sizes import Build, inverse_microseconds, parameter_count
from gridse.experiments.summary import SCORE, Columns, table
from gridse.experiments.tuning import best_rate
from gridse.invertible import DipDNN, DivergenceWarning, Recipe, TwoWay, errors, seeded, train
from gridse.invertible.linear import Pair, Ridge
from gridse.invertible.scores import mape, mse
from gridse.invertible.training import TIED_RATE
from gridse.pages.charts import dots
from gridse.pages.page import Plot, Table
from gridse.progress import log

# Models and defaults were chosen on lower seeds, which the quick size keeps.
FIRST_REPORTED_SEED = 101
# Where the search for a rate begins: near the rivals' best on the grid. A start far off only takes longer.
FIRST_RATE = 5e-3
RIDGE = "ridge regression"
ERRORS: Columns = {
    "forward MSE": ("forward_mse", SCORE),
    "inverse MSE": ("inverse_mse", SCORE),
    "round trip": ("round_trip_mse", "{:.0e}"),
    "forward MAPE": ("forward_mape", "{:.2g}%"),
    "inverse MAPE": ("inverse_mape", "{:.2g}%"),
}
COSTS: Columns = {
    "weights": ("parameters", "{:,.0f}"),
    "rate": ("rate", "{:.2g}"),
    "training [s]": ("seconds", "{:.1f}"),
    "inverse [µs a row]": ("inverse_microseconds", "{:.3g}"),
    "paper: forward [s an epoch]": ("paper_forward_seconds", "{:.1f}"),
    "inverse [s an epoch]": ("paper_inverse_seconds", "{:.1f}"),
}
PROTOCOL = (
    "All networks train for the same steps, and each rival trains as many weights as the DipDNN. Each rate was doubled "
    "and halved until both neighbours did worse on the first seed's validation data. Weights include the two end maps, "
    "and times are CPU times."
)


@dataclass(frozen=True)
class Problem:
    """Pairs (x, y) to train on, to choose by, and to score."""

    training: Pair
    validation: Pair
    cases: dict[str, Pair]


@dataclass(frozen=True)
class Run:
    """A trained model, on the CPU, and the CPU time of its training."""

    model: TwoWay
    recipe: Recipe
    seconds: float


@dataclass(frozen=True)
class Comparison:
    """A record for each model, seed and case, and the first seed's models."""

    records: list[Record]
    models: dict[str, TwoWay]


def seeds(options: Options) -> range:
    """The seeds of a run, for its data and its training."""
    first = options.pick(0, FIRST_REPORTED_SEED, FIRST_REPORTED_SEED)
    return range(first, first + options.seeds)


def compare(problems: Sequence[Problem], builds: Mapping[str, Build], recipe: Recipe, options: Options) -> Comparison:
    """One problem for each seed, or one for all. Each model's rate is chosen by whole runs on the first."""
    found, (first, *others) = Comparison([], {}), seeds(options)
    for name, build in builds.items():
        log.info("Training the %s", name)
        is_tied = recipe.tied and isinstance(_built(build, problems[0], first), DipDNN)
        trial = partial(_trial, build, problems[0], replace(recipe, seed=first), options)
        best, by_rate = best_rate(trial, TIED_RATE if is_tied else FIRST_RATE)
        found.models[name] = best.model
        found.records.extend(r | {"rates_tried": list(by_rate.items())} for r in _scored(name, best, problems[0]))
        for index, seed in enumerate(others, start=1):
            problem = problems[index % len(problems)]
            run = _run(build, problem, replace(best.recipe, seed=seed), options)
            found.records.extend(_scored(name, run, problem))
    return found


def _built(build: Build, problem: Problem, seed: int) -> TwoWay:
    with seeded(seed):
        return build(max(part.shape[1] for part in problem.training))


def _run(build: Build, problem: Problem, recipe: Recipe, options: Options) -> Run:
    model, start = _built(build, problem, recipe.seed).to(options.device), time.process_time()
    train(model, *problem.training, recipe, validation=problem.validation)
    return Run(model.cpu(), recipe, time.process_time() - start)


def _trial(build: Build, problem: Problem, recipe: Recipe, options: Options, rate: float) -> tuple[float, Run]:
    """A run and its validation error: the true inverse's, unless the recipe trains none."""
    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):  # a search goes too far on purpose
        run = _run(build, problem, replace(recipe, rate=rate), options)
    x, y = problem.validation
    with torch.no_grad():
        found, true = (run.model.inverse(y), x) if recipe.inverse_weight else (run.model(x), y)
    return mse(found[:, : true.shape[1]], true), run


def _scored(name: str, run: Run, problem: Problem) -> list[Record]:
    known: Record = {"model": name, "seed": run.recipe.seed, "rate": run.recipe.rate, "seconds": run.seconds}
    known["parameters"] = parameter_count(run.model)
    known["inverse_microseconds"] = inverse_microseconds(run.model.inverse, problem.validation[1])
    return [known | {"case": case} | asdict(errors(run.model, *pair)) for case, pair in problem.cases.items()]


def regression(problems: Sequence[Problem], options: Options) -> list[Record]:
    """Ridge regression, fitted apart in each direction."""
    records = []
    for seed, problem in zip(seeds(options), problems, strict=False):
        there = Ridge.fit(problem.training, problem.validation)
        back = Ridge.fit(problem.training[::-1], problem.validation[::-1])
        known: Record = {"model": RIDGE, "seed": seed, "parameters": 2 * there.slope.numel()}
        known["inverse_microseconds"] = inverse_microseconds(back, problem.validation[1])
        for case, (x, y) in problem.cases.items():
            scores: Record = {"forward_mse": mse(there(x), y), "inverse_mse": mse(back(y), x)}
            scores |= {"forward_mape": mape(there(x), y), "inverse_mape": mape(back(y), x)}
            records.append(known | {"case": case, "round_trip_mse": mse(back(there(x)), x)} | scores)
    return records


def cost_table(records: Sequence[Record], title: str = "Weights and times") -> Table:
    """What each model costs."""
    return table(title, records, ["model"], COSTS)


def error_plot(title: str, records: Sequence[Record]) -> Plot:
    """The three errors of each model and seed."""
    series = {"forward": "forward_mse", "true inverse": "inverse_mse", "round trip": "round_trip_mse"}
    return dots(title, records, "model", series, "mean squared error")


def beside_paper(records: Sequence[Record], figures: Mapping[str, Sequence[float]]) -> list[Record]:
    """The records with the paper's errors for their model, and then its times where it has them."""
    names = "paper_forward_mse", "paper_inverse_mse", "paper_forward_seconds", "paper_inverse_seconds"
    return [record | dict(zip(names, figures.get(record["model"], ()), strict=False)) for record in records]


PAPER: Columns = {
    "paper: forward": ("paper_forward_mse", "{:.1e}"),
    "inverse": ("paper_inverse_mse", "{:.1e}"),
}
