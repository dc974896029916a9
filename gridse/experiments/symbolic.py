"""Known formulas from noisy samples: what the equation learner recovers, and what it adds to the DipDNN."""

import itertools
import statistics
import time

import torch

from gridse.evaluation.scores import Record
from gridse.experiments.comparison import ERRORS, cost_table, error_plot, seeds
from gridse.experiments.formulas import FEYNMAN, SYNTHETIC, UNSEEN, Formula
from gridse.experiments.options import Options
from gridse.experiments.sizes import inverse_microseconds, parameter_count
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.invertible import DipDNN, EquationLearner, ParallelTwin, Recipe, TwoWay, seeded, train
from gridse.invertible.scores import mape, mse
from gridse.pages.charts import curves, lines
from gridse.pages.page import Block, Page, Plot, Table
from gridse.progress import track

SAMPLES, NOISES = (50, 100, 1000, 10_000), (0.2, 0.1, 0.05, 0.01)
MAIN_SAMPLES, MAIN_NOISE = 1000, 0.01
# The paper's recovery rate and inverse MAPE in percent, by samples, in the order of NOISES.
PUBLISHED = {
    50: ((73, 10.8), (78, 9.1), (80, 5.3), (89, 2.1)),
    100: ((81, 3.8), (83, 1.5), (90, 0.9), (95, 0.4)),
    1000: ((88, 2.9), (90, 1.8), (93, 1.4), (99, 0.2)),
    10_000: ((90, 2.9), (96, 1.1), (99, 0.8), (100, 0.1)),
}
STRETCH, RECOVERED_ERROR, SCORED_POINTS = 1.5, 0.01, 300
RATE = 3e-2
ALONE, TWIN = "DipDNN alone", "with the twin"
DEFINITION = (
    "A formula is recovered if the learned one is within 1% of it (relative RMS, without noise) on ranges half as wide "
    "again as the training data's. Noise is a share of each value. The inverse recovers the first variable from the "
    "value and the other variables."
)
COMPARABLE = "The paper names neither its formulas nor its measure of recovery, so its figures are only a rough guide."


def run(options: Options) -> Page:
    """By default, all sample counts at 1% noise and all noise levels at 1,000 samples; `full` has every pair.

    Only `full` runs more than the first seed outside the main pair.
    """
    main, cells = (options.samples or MAIN_SAMPLES, MAIN_NOISE), list(itertools.product(SAMPLES, NOISES))
    cross = [(count, noise) for count, noise in cells if count == MAIN_SAMPLES or noise == MAIN_NOISE]
    cells = [main] if options.samples else options.pick([main], cross, cells)
    formulas = options.pick((FEYNMAN[1], FEYNMAN[3], FEYNMAN[7], SYNTHETIC[0]), *[FEYNMAN + SYNTHETIC] * 2)
    first = seeds(options)[0]
    runs = [
        (cell, formula, seed)
        for cell, formula, seed in itertools.product(cells, formulas, seeds(options))
        if cell == main or seed == first or options.size == "full"
    ]
    records = [record for cell, one, seed in track(runs, "Training") for record in _trial(options, one, *cell, seed)]
    noises = [noise for count, noise in cells if count == main[0]]
    others = list(itertools.product(options.pick(UNSEEN[:1], UNSEEN, UNSEEN), noises, seeds(options)))
    by_noise = [_recovery(one, main[0], noise, seed) for one, noise, seed in track(others, "Other formulas")]
    unseen = where(by_noise, noise=main[1])

    at_main = where(records, samples=main[0], noise=main[1])
    rates = [mean(at_main, "recovered", model=TWIN), mean(unseen, "recovered")]
    mapes = [_median(where(at_main, model=name), "inverse_mape") for name in (TWIN, ALONE)]
    verdict = [
        f"At {main[0]:,} samples and 1% noise, {rates[0]:.0%} of the runs recover their formula, and {rates[1]:.0%} on "
        "Feynman formulas that played no part in designing the learner.",
        f"The inverse's MAPE is {mapes[0]:.2g}% with the twin and {mapes[1]:.2g}% without (medians over the runs; the "
        f"mean with the twin is {mean(at_main, 'inverse_mape', model=TWIN):.2g}%).",
        DEFINITION,
        COMPARABLE,
    ]
    headline = [
        _by_cell(records, cells),
        table(f"At {main[0]:,} samples and 1%", at_main, ["model"], ERRORS),
        table("Formulas that played no part", by_noise, ["noise"], {"recovered": ("recovered", "{:.0%}")}),
        cost_table(at_main),
    ]
    each: Columns = {"recovered": ("recovered", "{:.0%}"), "inverse MAPE": ("inverse_mape", "{:.2g}%")}
    found = [[r["formula"], r["found"]] for r in where(at_main, model=TWIN, seed=first) + where(unseen, seed=first)]
    mape_axis = "inverse MAPE [%]"
    plots = [
        _picture(options),
        error_plot("The three errors", at_main),
        lines(
            "At 1% noise",
            where(records, noise=main[1]),
            "samples",
            "inverse_mape",
            "model",
            ("samples", mape_axis),
            logs="xy",
        ),
        lines(
            "By noise",
            where(records, samples=main[0]),
            "noise",
            "inverse_mape",
            "model",
            ("noise", mape_axis),
            logs="xy",
        ),
    ]
    sections: dict[str, list[Block]] = {
        "Why the twin helps": [plots],
        "Each formula": [
            table("With the twin", where(at_main, model=TWIN) + unseen, ["formula"], each),
            Table("As learned with the first seed", ["formula", "found"], found, folded=True),
        ],
    }
    results = {"data": "synthetic", "scores": records, "unseen_formulas": unseen, "unseen_by_noise": by_noise}
    return page("Recovering formulas", options, verdict, headline, sections, **results)


def _trial(options: Options, formula: Formula, samples: int, noise: float, seed: int) -> list[Record]:
    with seeded(seed):
        x, inside, outside = (
            formula.draw(samples),
            formula.draw(SCORED_POINTS),
            formula.draw(SCORED_POINTS, stretch=STRETCH),
        )
        y, twin = formula.outputs(x, noise), ParallelTwin(DipDNN(x.shape[1], blocks=2))
    start = time.process_time()
    train(twin.to(options.device), x, y, Recipe(options.step_count(200, 300, 16_000), RATE, seed=seed, own_units=True))
    key = {"formula": formula.name, "samples": samples, "noise": noise, "seed": seed}
    twin.cpu()
    assert isinstance(twin.physics, EquationLearner)
    costs = {"seconds": time.process_time() - start, "parameters": parameter_count(twin), "share": float(twin.share)}
    # Newton's method is slow, so only the main pair is timed.
    is_timed, y = noise == MAIN_NOISE and samples == MAIN_SAMPLES, formula.outputs(inside)
    times = [
        inverse_microseconds(model.inverse, y, SCORED_POINTS) if is_timed else None for model in (twin.network, twin)
    ]
    return [
        key
        | {"model": ALONE, "parameters": parameter_count(twin.network), "inverse_microseconds": times[0]}
        | _scores(twin.network, formula, inside, outside),
        key
        | {"model": TWIN, "inverse_microseconds": times[1]}
        | costs
        | _scores(twin, formula, inside, outside)
        | _judged(twin.physics, formula, outside),
    ]


def _recovery(formula: Formula, samples: int, noise: float, seed: int) -> Record:
    with seeded(seed):
        x, outside = formula.draw(samples), formula.draw(SCORED_POINTS, stretch=STRETCH)
        y, learner = formula.outputs(x, noise), EquationLearner(x.shape[1])
    train(learner, x, y, Recipe(seed=seed))
    return {"formula": formula.name, "noise": noise, "seed": seed} | _judged(learner, formula, outside)


@torch.no_grad()
def _judged(learner: EquationLearner, formula: Formula, outside: torch.Tensor) -> Record:
    error = _relative(learner(outside)[:, 0], formula.outputs(outside)[:, 0])
    return {"recovered": error < RECOVERED_ERROR, "found": learner.formulas(formula.variables, 3)[0]}


@torch.no_grad()
def _scores(model: TwoWay, formula: Formula, x: torch.Tensor, outside: torch.Tensor) -> Record:
    """Of the value and of the first variable; the others only pass through."""
    y, there = formula.outputs(x), model(x)
    first, back = model.inverse(y)[:, :1], model.inverse(there)[:, :1]
    return {
        "forward_mse": mse(there[:, :1], y[:, :1]),
        "inverse_mse": mse(first, x[:, :1]),
        "round_trip_mse": mse(back, x[:, :1]),
        "inverse_mape": mape(first, x[:, :1]),
        "extrapolation": _relative(model(outside)[:, 0], formula.outputs(outside)[:, 0]),
    }


def _relative(found: torch.Tensor, true: torch.Tensor) -> float:
    return float((found - true).norm() / true.norm())


def _median(records: list[Record], field: str) -> float:
    return statistics.median(record[field] for record in records)


def _by_cell(records: list[Record], cells: list[tuple[int, float]]) -> Table:
    rows = []
    for samples, noise in cells:
        pair = [where(records, samples=samples, noise=noise, model=name) for name in (TWIN, ALONE)]
        paper = PUBLISHED[samples][NOISES.index(noise)] if samples in PUBLISHED else None
        rows.append(
            [
                f"{samples:,}",
                f"{noise:.0%}",
                f"{mean(pair[0], 'recovered'):.0%}",
                *(f"{_median(part, 'inverse_mape'):.2g}%" for part in pair),
                *(f"{100 * _median(part, 'extrapolation'):.2g}%" for part in pair),
                "{}%, {}%".format(*paper) if paper else "-",
            ]
        )
    header = ["samples", "noise", "recovered", "inverse MAPE", "no twin", "extrapolation", "no twin", "paper"]
    return Table("Medians over the runs; the paper's recovery and MAPE", header, rows)


def _picture(options: Options) -> Plot:
    """Beyond its data a Leaky ReLU network goes straight on, and a formula does not."""
    formula, wide = (
        Formula("", lambda x: x + torch.sin(2 * x) / 3, ((0, 4),)),
        torch.linspace(-3, 9, 200).double()[:, None],
    )
    with seeded(0):
        x, twin = formula.draw(100), ParallelTwin(DipDNN(1, blocks=4))
        y = formula.outputs(x) + 0.02 * torch.randn_like(x)
    train(twin, x, y, Recipe(options.step_count(300, 1000, 1000), RATE, own_units=True))
    with torch.no_grad():
        named = {
            "samples": y,
            "truth": formula.outputs(wide),
            ALONE: twin.network(wide),
            "its twin": twin.by_physics(wide),
        }
    traces = {name: ((x if name == "samples" else wide)[:, 0], values[:, 0]) for name, values in named.items()}
    return curves("x + sin(2x)/3, from 100 samples", traces, ("x", "y"), dotted=["samples"])
