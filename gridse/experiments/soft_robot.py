"""Bring a soft robot's tip to a point, when one edge's data is noisy or missing, or the search starts far off."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments import strip
from gridse.experiments.inversion_costs import SOFT_ROBOT, published
from gridse.experiments.inversion_tables import (
    COSTS_NOTE,
    PROTOCOL,
    choice_table,
    cost_table,
    error_columns,
    error_plot,
    failures,
)
from gridse.experiments.inverting import EXAMPLES_SEED, SCORED_SEED, TUNING_SEED, Surrogates, draw, regularised, seeds
from gridse.experiments.options import Options
from gridse.experiments.referee import Entry, Referee, buildable, has_failed
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.inversion import UANA, NeuralAdjoint, Tandem, UATandem, smoothness
from gridse.pages.charts import curves
from gridse.pages.page import Block, Page, Plot

EDGES, BAD_EDGE = 2 * strip.STOREYS, 15
NOISE_STD = 0.5
BAD_START = (-2.0, 2.0)
# At a higher rate the members lose their random start, and with it any disagreement along the actuations that hardly
# move the tip. Then nothing draws a bad start back.
RATE = 2e-3
NEAR_DATA = 0.25
SMOOTHNESS_WEIGHT = 0.1
LOOKS: Columns = {
    "edge 16 stretched": ("stretched", "{:.0%}"),
    "physical": ("physical", "{:.0%}"),
    f"within {NEAR_DATA}": ("near_data", "{:.0%}"),
    "roughness": ("roughness", "{:.2g}"),
}
COMPARABLE = (
    "The robot is a synthetic spring model of our own, so its errors are not comparable with the paper's. A design is "
    "physical if no triangle folds and no edge passes the simulator's limit of 0.6; the data's actuations reach 0.2. "
    "The bad start is uniform in [-2, 2], and gets eight times the steps and the weights chosen for the usual start. "
    "Roughness is the paper's smoothness score."
)


def actuations(count: int, *, is_sparse: bool = False) -> Tensor:
    """Uniform, but in the sparse data edge 16 is never stretched."""
    x = strip.LARGEST_ACTUATION * (2 * torch.rand(count, EDGES, dtype=torch.float64) - 1)
    x[:, BAD_EDGE] = -x[:, BAD_EDGE].abs() if is_sparse else x[:, BAD_EDGE]
    return x


def noisy_shapes(x: Tensor) -> Tensor:
    """The robot that shakes when edge 16 is stretched."""
    clean = strip.shapes(x)
    return clean + NOISE_STD * torch.randn_like(clean) * (x[:, [BAD_EDGE]] > 0)


def tips(count: int, seed: int) -> Tensor:
    """Targets that the robot can reach, with all outputs but the tip's masked."""
    shapes = draw(count, seed, actuations, strip.shapes)[1]
    return shapes.masked_fill(torch.arange(2 * strip.NODES) // 2 != strip.TIP, torch.nan)


def run(options: Options) -> Page:
    """Both kinds of data; the bad start is on the sparse one."""
    records, sections = [], dict[str, list[Block]]()
    hidden, steps = options.pick((32, 32), (64, 64), (300, 1500, 1500, 300)), options.step_count(200, 1500, 450_000)
    first_seed = seeds(options)[0]
    wanted = tips(options.pick(200, 1500, 36_000), EXAMPLES_SEED + first_seed)
    for data, simulate in (("noisy", noisy_shapes), ("sparse", strip.shapes)):
        sample, plots = partial(actuations, is_sparse=data == "sparse"), list[Plot]()
        # The simulator is slow, so all seeds share the data.
        x, y = draw(options.sample_count(1000, 8000, 40_000), first_seed, sample, simulate)
        for seed in seeds(options):
            tuning_targets = tips(options.pick(8, 30, 100), TUNING_SEED + seed)
            targets = tips(options.pick(8, 40, 1000), SCORED_SEED + seed)
            learned, designs = Surrogates.learn(x, y, hidden, steps, seed, options, RATE), {}
            referee = Referee(simulate, learned, tuning_targets, targets, seed)
            for name, entry in _entries(referee, wanted, data, steps, options).items():
                record, designs[name] = referee.score(entry)
                known = {"data": data, "method": name} | published(SOFT_ROBOT, name)
                records.append(known | record | looks(designs[name]))
            plots = plots or [_shapes(designs, targets[0]), _spread(designs)]
        sections[f"{data.capitalize()} edge"] = [
            [error_plot("Errors", where(records, data=data)), *plots],
            choice_table(where(records, data=data)),
        ]

    def figure(field: str, data: str, method: str) -> float:
        return mean(records, field, data=data, method=method)

    shown = ("UANA", "NA + smoothness", "UA-tandem", "tandem")
    verdict = [
        f"With the {data} edge, the tip's error is: "
        + "; ".join(f"{method} {figure('true_error', data, method):.1e}" for method in shown)
        + "."
        for data in ("noisy", "sparse")
    ]
    aware, smoothed = (figure("physical", "sparse", f"{method}, bad start") for method in shown[:2])
    verdict.append(
        f"From the bad start, {aware:.0%} of UANA's designs are physical without a smoothness term, and "
        f"{smoothed:.0%} of the smoothed NA's."
    )
    headline = [
        table("Reaching a point", records, ["data", "method"], error_columns(records)),
        table("The designs", records, ["data", "method"], LOOKS),
        cost_table(records),
    ]
    verdict += [failures(records), PROTOCOL, COSTS_NOTE, COMPARABLE]
    return page("The soft robot", options, verdict, headline, sections, data="synthetic", scores=records)


def _entries(referee: Referee, wanted: Tensor, data: str, steps: int, options: Options) -> dict[str, Entry]:
    learned, seed = referee.learned, referee.seed
    descent: dict[str, Any] = {"restarts": options.pick(1, 2, 50), "steps": options.pick(100, 200, 2000), "seed": seed}
    inverse: dict[str, Any] = {"steps": max(1, steps // 3), "seed": seed}
    adjoint = partial(NeuralAdjoint, learned.single, **descent)
    smoothed = regularised(adjoint, lambda weight: smoothness(SMOOTHNESS_WEIGHT * weight, 2))
    uana = partial(UANA, learned.ensemble, **descent)
    entries = {
        "NA": referee.best_seed(adjoint),
        "NA + smoothness": referee.best_weights(smoothed),
        "UANA": referee.best_weights(uana),
        "tandem": referee.best_seed(partial(Tandem, learned.single, wanted, **inverse)),
        "UA-tandem": referee.best_weights(partial(UATandem, learned.ensemble, wanted, batch=32, **inverse)),
    }
    if data == "sparse":
        for name, build in (("NA + smoothness", smoothed), ("UANA", uana)):
            inverter = build(**entries[name].choice, start=BAD_START, steps=8 * descent["steps"])
            entries[f"{name}, bad start"] = replace(entries[name], inverter=inverter)
    return entries


def looks(x: Tensor) -> Record:
    """What the designs are like. A failed one counts on the bad side of each figure."""
    is_failed, x = has_failed(x), buildable(x)
    largest = x.abs().amax(dim=1).masked_fill(is_failed, math.inf)
    return {
        "stretched": float(((x[:, BAD_EDGE] > 0) | is_failed).double().mean()),
        "physical": float(((largest <= strip.PHYSICAL_LIMIT) & ~strip.has_folded(strip.shapes(x))).double().mean()),
        "near_data": float((largest <= NEAR_DATA).double().mean()),
        "roughness": float(smoothness(1, 2)(x).masked_fill(is_failed, math.inf).mean()),
    }


def _shapes(designs: dict[str, Tensor], target: Tensor) -> Plot:
    outline = [*range(0, strip.NODES, 5), *reversed(range(2, strip.NODES, 5))]
    named = {
        name: tuple(strip.shapes(x[:1]).view(-1, 2)[outline].T) for name, x in designs.items() if not has_failed(x)[0]
    }
    named["target"] = tuple(target.view(-1, 2)[[strip.TIP]].T)
    return curves("The simulator's shapes for one target", named, ("x", "y"), dotted=["target"], yaxis_scaleanchor="x")


def _spread(designs: dict[str, Tensor]) -> Plot:
    edges = torch.linspace(-strip.PHYSICAL_LIMIT, strip.PHYSICAL_LIMIT, 31)
    named = {
        name: (
            (edges[1:] + edges[:-1]) / 2,
            x[~has_failed(x)].clamp(edges[0], edges[-1]).histogram(edges)[0] / x.numel(),
        )
        for name, x in designs.items()
    }
    return curves("Actuations; the ends hold all beyond them", named, ("actuation", "share"))
