"""Bring a soft robot's tip to a point, when one edge's data is noisy or missing, or the search starts far off."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments import strip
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
from gridse.experiments.options import Options
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.inversion import UANA, Inverter, NeuralAdjoint, Tandem, UATandem, smoothness
from gridse.report.charts import curves
from gridse.report.page import Block, Page, Plot

EDGES, BAD_EDGE = 2 * strip.STOREYS, 15
NOISE_STD = 0.5
BAD_START = (-2.0, 2.0)
# At a higher rate the members lose their random start, and with it any disagreement along the actuations that hardly
# move the tip. Then nothing draws a bad start back.
RATE = 2e-3
NEAR_DATA = 0.25
SMOOTHNESS_WEIGHT = 0.1
COLUMNS: Columns = {
    **ERRORS,
    "edge 16 stretched": ("stretched", "{:.0%}"),
    "physical": ("physical", "{:.0%}"),
    f"within {NEAR_DATA}": ("near_data", "{:.0%}"),
    "roughness": ("roughness", "{:.2g}"),
    **TIMES,
}
COMPARABLE = (
    "The robot is a synthetic spring model of our own, so its errors are not comparable with the paper's. A design is "
    "physical if no triangle folds and no edge passes the simulator's limit of 0.6; the data's actuations reach 0.2. "
    "The bad start is uniform in [-2, 2], and gets eight times the steps. Roughness is the paper's smoothness score."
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
    wanted = tips(options.pick(200, 1500, 36_000), 3000)
    for data, simulate in (("noisy", noisy_shapes), ("sparse", strip.shapes)):
        referee, plots = Referee(simulate, tips(options.pick(8, 30, 100), 1000)), list[Plot]()
        sample = partial(actuations, is_sparse=data == "sparse")
        x, y = draw(options.sample_count(1000, 8000, 40_000), 0, sample, simulate)
        for seed in range(options.seeds):
            learned, targets = (
                Surrogates.learn(x, y, hidden, steps, seed, options, RATE),
                tips(options.pick(8, 40, 1000), 2000 + seed),
            )
            designs = {}
            for name, build in _methods(learned, referee, wanted, data, steps, seed, options).items():
                record, designs[name] = referee.score(build, targets, learned.seconds)
                records.append({"data": data, "method": name, "seed": seed} | record | _looks(designs[name]))
            plots = plots or [_shapes(designs, targets[0]), _spread(designs)]
        sections[f"{data.capitalize()} edge"] = [
            [error_plot("Errors", where(records, data=data)), *plots],
            referee.weight_table(),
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
    headline = [table("Reaching a point", records, ["data", "method"], COLUMNS)]
    verdict += [TUNING_NOTE, COMPARABLE]
    return page("The soft robot", options, verdict, headline, sections, data="synthetic", scores=records)


def _methods(
    learned: Surrogates, referee: Referee, wanted: Tensor, data: str, steps: int, seed: int, options: Options
) -> dict[str, Callable[[], Inverter]]:
    descent: dict[str, Any] = {"restarts": options.pick(1, 2, 50), "steps": options.pick(100, 200, 2000), "seed": seed}
    inverse: dict[str, Any] = {"steps": max(1, steps // 3), "seed": seed}
    adjoint = partial(NeuralAdjoint, learned.single, **descent)
    smoothed = referee.tuned(
        "NA + smoothness", regularised(adjoint, lambda weight: smoothness(SMOOTHNESS_WEIGHT * weight, 2))
    )
    uana = referee.tuned("UANA", partial(UANA, learned.ensemble, **descent))
    methods: dict[str, Callable[..., Inverter]] = {
        "NA": adjoint,
        "NA + smoothness": smoothed,
        "UANA": uana,
        "tandem": partial(Tandem, learned.single, wanted, **inverse),
        "UA-tandem": referee.tuned("UA-tandem", partial(UATandem, learned.ensemble, wanted, batch=32, **inverse)),
    }
    if data == "sparse":
        methods |= {
            f"{name}, bad start": partial(methods[name], start=BAD_START, steps=8 * descent["steps"])
            for name in ("NA + smoothness", "UANA")
        }
    return methods


def _looks(x: Tensor) -> Record:
    largest = x.abs().amax(dim=1)
    return {
        "stretched": float((x[:, BAD_EDGE] > 0).double().mean()),
        "physical": float(((largest <= strip.PHYSICAL_LIMIT) & ~strip.has_folded(strip.shapes(x))).double().mean()),
        "near_data": float((largest <= NEAR_DATA).double().mean()),
        "roughness": float(smoothness(1, 2)(x).mean()),
    }


def _shapes(designs: dict[str, Tensor], target: Tensor) -> Plot:
    outline = [*range(0, strip.NODES, 5), *reversed(range(2, strip.NODES, 5))]
    named = {name: tuple(strip.shapes(x[:1]).view(-1, 2)[outline].T) for name, x in designs.items()}
    named["target"] = tuple(target.view(-1, 2)[[strip.TIP]].T)
    return curves("The simulator's shapes for one target", named, ("x", "y"), dotted=["target"], yaxis_scaleanchor="x")


def _spread(designs: dict[str, Tensor]) -> Plot:
    edges = torch.linspace(-strip.PHYSICAL_LIMIT, strip.PHYSICAL_LIMIT, 31)
    named = {
        name: ((edges[1:] + edges[:-1]) / 2, x.clamp(edges[0], edges[-1]).histogram(edges)[0] / x.numel())
        for name, x in designs.items()
    }
    return curves("Actuations; the ends hold all beyond them", named, ("actuation", "share"))
