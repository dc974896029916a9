"""A planar arm on a slider: four settings put its tip at a point, in many ways."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments.inverting import (
    ERRORS,
    TIMES,
    TUNING_NOTE,
    Referee,
    Surrogates,
    draw,
    error_plot,
    regularised,
)
from gridse.experiments.looped import looped_designs
from gridse.experiments.options import Options
from gridse.experiments.summary import mean, page, table, where
from gridse.inversion import (
    MINI,
    UANA,
    ConditionalINN,
    Inverter,
    NeuralAdjoint,
    Tandem,
    UATandem,
    boundary,
    single_network,
)
from gridse.invertible import seeded
from gridse.report.charts import curves
from gridse.report.page import Block, Page, Plot

LINKS, PRIOR_STD = torch.tensor([0.5, 0.5, 1.0]), torch.tensor([0.25, 0.5, 0.5, 0.5])
PUBLISHED = {"NA": 3.24e-4, "UANA": 3.21e-6}
PAPER_START = (0.0, 1.0)
ORACLE = "INN, chosen by the simulator"
COMPARABLE = (
    "The arm and its prior are the paper's, so the errors compare, but its networks are far larger and it takes 50 "
    "restarts of 2,000 steps. The descents start in [0, 1], as its do, except NA + boundary, which starts inside "
    "the data."
)


def joints(x: Tensor) -> Tensor:
    """The base, both elbows and the tip, shape (designs, 4, 2), from the base's height and three angles."""
    height, first, second, third = x.T
    angles = torch.stack([first, second - first, third - second - first], dim=1)
    links = torch.stack([angles.cos(), angles.sin()], dim=2) * LINKS[:, None]
    return torch.cat([torch.stack([0 * height, height], dim=1)[:, None], links], dim=1).cumsum(dim=1)


def tip(x: Tensor) -> Tensor:
    """The simulator."""
    return joints(x)[:, -1]


def prior(count: int) -> Tensor:
    """Settings as the data has them."""
    return PRIOR_STD * torch.randn(count, 4, dtype=torch.float64)


def run(options: Options) -> Page:
    """All seven methods, and how much batching saves."""
    referee, records, plots, timings = Referee(tip, draw(options.pick(10, 40, 100), 1000, prior, tip)[1]), [], [], []
    for seed in range(options.seeds):
        x, y = draw(options.sample_count(4000, 10_000, 10_000), seed, prior, tip)
        targets = draw(options.pick(20, 100, 1000), 2000 + seed, prior, tip)[1]
        hidden, steps = (
            options.pick((32, 32), (48, 48, 48), (100, 500, 500, 100)),
            options.step_count(500, 4000, 45_000),
        )
        learned, designs = Surrogates.learn(x, y, hidden, steps, seed, options), {}
        for name, build in _methods(learned, referee, x, y, steps, seed, options).items():
            asked = targets[: options.pick(1, 8, 1000)] if name == "MINI" else targets
            built: list[Inverter] = []
            record, designs[name] = referee.score(partial(_kept, build, built), asked, learned.seconds)
            records.append({"method": name, "seed": seed, "paper": PUBLISHED.get(name)} | record)
            if isinstance(built[0], ConditionalINN):
                records.append({"method": ORACLE, "seed": seed, "true_error": _oracle(built[0], targets)})
        if seed == 0:
            plots, timings = [_arms(designs, targets)], _timings(learned, targets, options)

    plain, bounded, aware = (mean(records, "true_error", method=name) for name in ("NA", "NA + boundary", "UANA"))
    statuses = Counter(status.split(",")[0] for record in where(records, method="MINI") for status in record["status"])
    solved = ", ".join(f"{count} {word}" for word, count in statuses.items())
    verdict = [
        f"In the true simulator UANA errs by {aware:.1e}, which is {aware / plain:.2g} of the neural adjoint's "
        f"{plain:.1e}; with a boundary loss and a start inside the data, that errs by {bounded:.1e}.",
        f"MINI inverts a small network, for a few of the targets: {solved}.",
        TUNING_NOTE,
        COMPARABLE,
    ]
    speeds = {"loop [s]": ("looped_s", "{:.2g}"), "batch [s]": ("batched_s", "{:.2g}"), "gain": ("gain", "{:.1f}x")}
    headline = [
        table("Reaching a point", records, ["method"], {**ERRORS, "paper": ("paper", "{:.1e}"), **TIMES}),
        table("UANA as one batch, against a loop over members and restarts", timings, ["targets", "restarts"], speeds),
    ]
    sections: dict[str, list[Block]] = {"Designs": [[error_plot("Errors", records), *plots], referee.weight_table()]}
    return page("The arm", options, verdict, headline, sections, data="synthetic", scores=records, batching=timings)


def _methods(
    learned: Surrogates, referee: Referee, x: Tensor, y: Tensor, steps: int, seed: int, options: Options
) -> dict[str, Callable[[], Inverter]]:
    single, ensemble = learned.single, learned.ensemble
    descent: dict[str, Any] = {"restarts": options.pick(4, 10, 50), "steps": options.pick(60, 150, 2000), "seed": seed}
    inverse: dict[str, Any] = {"steps": max(1, steps // 3), "seed": seed}
    bounded = regularised(
        partial(NeuralAdjoint, single, start=(-PRIOR_STD, PRIOR_STD), **descent),
        partial(boundary, -2 * PRIOR_STD, 2 * PRIOR_STD),
    )

    def mini() -> Inverter:
        with seeded(seed):
            small = single_network(4, 2, (16, 16))
        return MINI(small.learn(x, y, steps=steps, seed=seed), time_limit_s=options.pick(3, 10, 600))

    return {
        "NA": partial(NeuralAdjoint, single, start=PAPER_START, **descent),
        "NA + boundary": referee.tuned("NA + boundary", bounded),
        "NA ensemble": partial(NeuralAdjoint, ensemble.without_uncertainty(), start=PAPER_START, **descent),
        "UANA": referee.tuned("UANA", partial(UANA, ensemble, start=PAPER_START, **descent)),
        "tandem": partial(Tandem, single, y, **inverse),
        "UA-tandem": referee.tuned("UA-tandem", partial(UATandem, ensemble, y, **inverse)),
        "INN": partial(ConditionalINN, single, x, y, blocks=4, **inverse),
        "MINI": mini,
    }


def _kept(build: Callable[[], Inverter], built: list[Inverter]) -> Inverter:
    built.append(build())
    return built[0]


def _oracle(inn: ConditionalINN, targets: Tensor) -> float:
    """The paper's choice among the draws, which only the true simulator can make."""
    tips = tip(inn.sample(targets).flatten(0, 1).double().cpu()).unflatten(0, (len(targets), -1))
    return float((tips - targets[:, None]).square().mean(dim=2).amin(dim=1).mean())


def _timings(learned: Surrogates, targets: Tensor, options: Options) -> list[Record]:
    records = []
    for count in (1, 10, len(targets)):
        uana = UANA(learned.ensemble, restarts=options.pick(10, 50, 50), steps=options.pick(3, 10, 100))
        uana(targets[:1])
        start = time.perf_counter()
        uana(targets[:count]).x.cpu()
        batched_s = time.perf_counter() - start
        looped_designs(uana, targets[:count]).cpu()
        looped_s = time.perf_counter() - start - batched_s
        times = {"looped_s": looped_s, "batched_s": batched_s, "gain": looped_s / batched_s}
        records.append({"targets": count, "restarts": uana.restarts} | times)
    return records


def _arms(designs: dict[str, Tensor], targets: Tensor) -> Plot:
    named = {name: tuple(joints(x[:1].double())[0].T) for name, x in designs.items()} | {"target": tuple(targets[:1].T)}
    return curves("Each method's arm for one target", named, ("x", "y"), dotted=["target"], yaxis_scaleanchor="x")
