"""Train invertible models on one problem, each with the same preconditioning and the same tuning budget."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import torch

from gridse.evaluation.scores import Record
from gridse.experiments.options import Options
from gridse.experiments.summary import COSTS, SCORE, Columns
from gridse.invertible import NICE, Autoencoder, DipDNN, IResNet, Recipe, TwoWay, errors, grid_search, seeded, train
from gridse.invertible.linear import Pair, Ridge
from gridse.invertible.scores import mape, mse
from gridse.progress import log
from gridse.report.charts import dots
from gridse.report.page import Plot

Build = Callable[[int], TwoWay]
MODELS: dict[str, Build] = {"autoencoder": Autoencoder, "NICE": NICE, "i-ResNet": IResNet, "DipDNN": DipDNN}
RATES = (5e-4, 3e-3, 1e-2, 4e-2)
ERRORS: Columns = {
    "forward MSE": ("forward_mse", SCORE),
    "inverse MSE": ("inverse_mse", SCORE),
    "round trip": ("round_trip_mse", "{:.0e}"),
    "forward MAPE": ("forward_mape", "{:.2g}%"),
    "inverse MAPE": ("inverse_mape", "{:.2g}%"),
    **COSTS,
}


@dataclass(frozen=True)
class Problem:
    """Pairs (x, y) to train on, to choose by, and to score."""

    training: Pair
    validation: Pair
    cases: dict[str, Pair]


@dataclass(frozen=True)
class Comparison:
    """A record for each model, seed and case, and the first seed's models."""

    records: list[Record]
    models: dict[str, TwoWay]


def compare(problems: Sequence[Problem], builds: Mapping[str, Build], recipe: Recipe, options: Options) -> Comparison:
    """One problem for each seed, or one for all. Each model's rate is tuned on the first, with one run's steps."""
    found, features = Comparison([], {}), max(part.shape[1] for part in problems[0].training)
    for name, build in builds.items():
        log.info("Training the %s", name)

        def new(build: Build = build) -> TwoWay:
            return build(features).to(options.device)

        brief, first = replace(recipe, steps=max(1, recipe.steps // len(RATES))), problems[0]
        rate = grid_search(new, *first.training, {"rate": RATES}, brief, validation=first.validation).choice["rate"]
        for seed in range(options.seeds):
            problem, start = problems[seed % len(problems)], time.perf_counter()
            with seeded(seed):
                model = new()
            train(model, *problem.training, replace(recipe, rate=rate, seed=seed), validation=problem.validation)
            found.records.extend(
                r | {"rate": rate} for r in scored(name, seed, model, problem, time.perf_counter() - start)
            )
            found.models.setdefault(name, model.cpu())
    return found


def scored(name: str, seed: int, model: TwoWay, problem: Problem, seconds: float) -> list[Record]:
    """A trained model's record for each case."""
    known = {"model": name, "seed": seed, "parameters": parameter_count(model), "seconds": seconds}
    return [known | {"case": case} | asdict(errors(model, *pair)) for case, pair in problem.cases.items()]


def regression(problems: Sequence[Problem]) -> list[Record]:
    """Ridge regression, fitted apart in each direction."""
    records = []
    for seed, problem in enumerate(problems):
        there = Ridge.fit(problem.training, problem.validation)
        back = Ridge.fit(problem.training[::-1], problem.validation[::-1])
        for case, (x, y) in problem.cases.items():
            scores: Record = {"forward_mse": mse(there(x), y), "inverse_mse": mse(back(y), x)}
            scores |= {"forward_mape": mape(there(x), y), "inverse_mape": mape(back(y), x)}
            scores |= {"round_trip_mse": mse(back(there(x)), x), "parameters": 2 * there.slope.numel()}
            records.append({"model": "ridge regression", "seed": seed, "case": case} | scores)
    return records


def parameter_count(model: torch.nn.Module) -> int:
    """The weights that act: a mask's zeros are left out."""
    masked = sum(int((~mask).sum()) for name, mask in model.named_buffers() if name.endswith("mask"))
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) - masked


def error_plot(title: str, records: Sequence[Record]) -> Plot:
    """The three errors of each model and seed."""
    series = {"forward": "forward_mse", "true inverse": "inverse_mse", "round trip": "round_trip_mse"}
    return dots(title, records, "model", series, "mean squared error")


def beside_paper(records: Sequence[Record], figures: Mapping[str, Sequence[float]]) -> list[Record]:
    """The records with the paper's forward and inverse error for their model."""
    names = "paper_forward_mse", "paper_inverse_mse"
    return [record | dict(zip(names, figures.get(record["model"], (None, None)), strict=True)) for record in records]


PAPER: Columns = {"paper: forward": ("paper_forward_mse", "{:.1e}"), "inverse": ("paper_inverse_mse", "{:.1e}")}
