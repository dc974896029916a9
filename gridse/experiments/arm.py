"""A planar arm on a slider: four settings put its tip at a point, in many ways."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments.inversion_costs import ARM, clock_s, published
from gridse.experiments.inversion_tables import (
    COSTS_NOTE,
    PROTOCOL,
    choice_table,
    cost_table,
    error_columns,
    error_plot,
    failures,
)
from gridse.experiments.inverting import SCORED_SEED, TUNING_SEED, Surrogates, draw, regularised, seeds
from gridse.experiments.looped import looped_designs
from gridse.experiments.options import Options
from gridse.experiments.referee import Entry, Referee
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
from gridse.inversion.arrays import Goals
from gridse.inversion.inverter import best_of, repeated
from gridse.invertible import seeded
from gridse.pages.charts import curves
from gridse.pages.page import Block, Page, Plot

LINKS, PRIOR_STD = torch.tensor([0.5, 0.5, 1.0]), torch.tensor([0.25, 0.5, 0.5, 0.5])
# The true errors in the README of the paper's code.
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


class SimulatorsChoice(Inverter):
    """The paper's choice among an INN's draws, which asks the true simulator about every draw of a scored target."""

    def __init__(self, inn: ConditionalINN) -> None:
        super().__init__(inn.surrogate, inn.seed)
        self.inn = inn

    def solve(self, goals: Goals) -> tuple[Tensor, list[str]]:
        """The draw whose tip is nearest."""
        x = self.inn.sample(goals.targets).flatten(0, 1)
        misfits = repeated(goals, self.inn.draws).misfit(tip(x.double().cpu()).to(x.device))
        return best_of(x, misfits, self.inn.draws), []


def run(options: Options) -> Page:
    """All seven methods, and how much batching saves."""
    records, plots, timings = list[Record](), list[Plot](), list[Record]()
    hidden, steps = options.pick((32, 32), (48, 48, 48), (100, 500, 500, 100)), options.step_count(500, 4000, 45_000)
    for seed in seeds(options):
        x, y = draw(options.sample_count(4000, 10_000, 10_000), seed, prior, tip)
        # The paper chooses on a tenth as many targets as it scores. MINI solves five programs for each of them.
        tuning_targets = draw(options.pick(10, 20, 100), TUNING_SEED + seed, prior, tip)[1]
        targets = draw(options.pick(20, 100, 1000), SCORED_SEED + seed, prior, tip)[1]
        learned, designs = Surrogates.learn(x, y, hidden, steps, seed, options), {}
        referee = Referee(tip, learned, tuning_targets, targets, seed)
        for name, entry in _entries(referee, x, y, steps, options).items():
            record, designs[name] = referee.score(entry)
            if isinstance(entry.inverter, SimulatorsChoice):  # it needs the flow alone
                record |= {"weights": sum(weights.numel() for weights in entry.inverter.inn.flow.parameters())}
                record |= {"training_s": entry.building_s}
            records.append({"method": name, "paper": PUBLISHED.get(name)} | record | published(ARM, name))
        if not plots:
            plots, timings = [_arms(designs, targets)], _timings(learned, targets, options)

    plain, bounded, aware = (mean(records, "true_error", method=name) for name in ("NA", "NA + boundary", "UANA"))
    statuses = Counter(status.split(",")[0] for record in where(records, method="MINI") for status in record["status"])
    solved = ", ".join(f"{count} {word}" for word, count in statuses.items())
    verdict = [
        f"In the true simulator UANA errs by {aware:.1e}, which is {aware / plain:.2g} of the neural adjoint's "
        f"{plain:.1e}; with a boundary loss and a start inside the data, that errs by {bounded:.1e}.",
        f"MINI inverts a small network, for the same targets: {solved}.",
        failures(records),
        PROTOCOL,
        COSTS_NOTE,
        COMPARABLE,
    ]
    speeds = {"loop [s]": ("looped_s", "{:.2g}"), "batch [s]": ("batched_s", "{:.2g}"), "gain": ("gain", "{:.1f}x")}
    headline = [
        table("Reaching a point", records, ["method"], {**error_columns(records), "paper": ("paper", "{:.1e}")}),
        cost_table(records),
        table("UANA as one batch, against a loop over members and restarts", timings, ["targets", "restarts"], speeds),
    ]
    sections: dict[str, list[Block]] = {"Designs": [[error_plot("Errors", records), *plots], choice_table(records)]}
    return page("The arm", options, verdict, headline, sections, data="synthetic", scores=records, batching=timings)


def _entries(referee: Referee, x: Tensor, y: Tensor, steps: int, options: Options) -> dict[str, Entry]:
    single, ensemble, seed = referee.learned.single, referee.learned.ensemble, referee.seed
    descent: dict[str, Any] = {"restarts": options.pick(4, 10, 50), "steps": options.pick(60, 150, 2000), "seed": seed}
    inverse: dict[str, Any] = {"steps": max(1, steps // 3), "seed": seed}
    bounded = regularised(
        partial(NeuralAdjoint, single, start=(-PRIOR_STD, PRIOR_STD), **descent),
        partial(boundary, -2 * PRIOR_STD, 2 * PRIOR_STD),
    )

    def mini(seed: int) -> Inverter:
        """The solver is deterministic, so MINI's five runs are of five networks."""
        with seeded(seed):
            small = single_network(4, 2, options.pick((8, 8), (16, 16), (16, 16)))
        return MINI(small.learn(x, y, steps=steps, seed=seed), time_limit_s=options.pick(3, 10, 600))

    adjoint = partial(NeuralAdjoint, start=PAPER_START, **descent)
    inn = referee.best_seed(partial(ConditionalINN, single, x, y, blocks=4, **inverse))
    assert isinstance(inn.inverter, ConditionalINN)
    return {
        "NA": referee.best_seed(partial(adjoint, single)),
        "NA + boundary": referee.best_weights(bounded),
        "NA ensemble": referee.best_seed(partial(adjoint, ensemble.without_uncertainty())),
        "UANA": referee.best_weights(partial(UANA, ensemble, start=PAPER_START, **descent)),
        "tandem": referee.best_seed(partial(Tandem, single, y, **inverse)),
        "UA-tandem": referee.best_weights(partial(UATandem, ensemble, y, **inverse)),
        "INN": inn,
        ORACLE: replace(inn, inverter=SimulatorsChoice(inn.inverter)),
        "MINI": referee.best_seed(mini),
    }


def _timings(learned: Surrogates, targets: Tensor, options: Options) -> list[Record]:
    records = []
    for count in (1, 10, len(targets)):
        uana = UANA(learned.ensemble, restarts=options.pick(10, 50, 50), steps=options.pick(3, 10, 100))
        uana(targets[:1])
        start_s = clock_s(options.device)
        uana(targets[:count]).x.cpu()
        batched_s = clock_s(options.device) - start_s
        looped_designs(uana, targets[:count]).cpu()
        looped_s = clock_s(options.device) - start_s - batched_s
        times = {"looped_s": looped_s, "batched_s": batched_s, "gain": looped_s / batched_s}
        records.append({"targets": count, "restarts": uana.restarts} | times)
    return records


def _arms(designs: dict[str, Tensor], targets: Tensor) -> Plot:
    named = {name: tuple(joints(x[:1].double())[0].T) for name, x in designs.items()} | {"target": tuple(targets[:1].T)}
    return curves("Each method's arm for one target", named, ("x", "y"), dotted=["target"], yaxis_scaleanchor="x")
