"""Ink for a spectrum, where one ink's data is noisy or missing."""

from functools import partial
from typing import Any

from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments import inks
from gridse.experiments.inversion_costs import PRINTER, published
from gridse.experiments.inversion_tables import (
    COSTS_NOTE,
    PROTOCOL,
    choice_table,
    cost_table,
    error_columns,
    error_plot,
    failures,
)
from gridse.experiments.inverting import (
    EXAMPLES_SEED,
    SCORED_SEED,
    TUNING_SEED,
    Surrogates,
    draw,
    learned_ensemble,
    regularised,
    seeds,
)
from gridse.experiments.options import Options
from gridse.experiments.printer_plots import ablation_plots, front_plot, reproduction, uncertainty_plot
from gridse.experiments.referee import Entry, Referee, has_failed
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.inversion import UANA, Ensemble, NeuralAdjoint, Tandem, UATandem, boundary, ink
from gridse.pages.page import Block, Page

DATA = ("standard", "sparse", "noisy")
# The paper's true error of the two tandems, in the order of DATA.
PUBLISHED = {"tandem": (3.51e-2, 2.18e-2, 3.82e-2), "UA-tandem": (2.62e-3, 2.34e-3, 5.16e-3)}
PAIRS = {"UANA": "NA", "UA-tandem": "tandem"}
SHARES: Columns = {"high LC": ("LC", "{:.1%}"), "out of range": ("out_of_range", "{:.0%}")}
# Further out than this, a design counts as one that the printer had to clip.
RANGE_SLACK = 0.05
INK_WEIGHT = 1e-3
FACTORS = (1e-2, 1e-1, 1.0, 10.0, 100.0)
MEMBERS = ((0, 6), (0, 2, 4, 6, 8))
COMPARABLE = (
    "The printer is a synthetic model of our own, so its errors are not comparable with the paper's. Designs are "
    "clipped to [0, 1] before they are printed. High LC is the share with a light cyan of 0.4 or more."
)


def run(options: Options) -> Page:
    """Three kinds of data, and ablations on the two corrupted ones."""
    records, ablations, plots = [], [], []
    hidden, steps = (
        options.pick((24, 24), (40, 40, 40), (100, 100, 200, 100, 100)),
        options.step_count(200, 1500, 20_000),
    )
    for data in DATA:
        simulate = inks.noisy_spectra if data == "noisy" else inks.spectra
        for seed in seeds(options):
            sample = partial(inks.mixtures, is_sparse=data == "sparse")
            x, y = draw(options.sample_count(4000, 20_000, 200_000), seed, sample, simulate)
            tuning_targets = draw(options.pick(10, 100, 200), TUNING_SEED + seed, inks.mixtures, inks.spectra)[1]
            targets = draw(options.pick(20, 150, 2000), SCORED_SEED + seed, inks.mixtures, inks.spectra)[1]
            learned = Surrogates.learn(x, y, hidden, steps, seed, options)
            referee = Referee(simulate, learned, tuning_targets, targets, seed)
            entries = _entries(referee, steps, options)
            tuned = entries["UANA"].choice["alpha"], entries["UANA"].choice["beta"]
            for name, entry in entries.items():
                paper = PUBLISHED[name][DATA.index(data)] if name in PUBLISHED else None
                known = {"data": data, "method": name, "paper": paper} | published(PRINTER, name)
                records.append(known | _score(referee, entry))
            if data != "standard":
                all_relu = (
                    learned_ensemble(x, y, hidden, steps, seed, options, activations=["relu"] * 10)
                    if data == "sparse"
                    else None
                )
                descent = _descent(seed, options)
                ablations += [
                    {"data": data} | about | _score(referee, Entry(UANA(ensemble, **descent | weights), weights))
                    for about, ensemble, weights in _ablations(learned.ensemble, all_relu, tuned, data)
                ]
            if seed == seeds(options)[0]:
                plots.append(uncertainty_plot(learned.ensemble, data))
                if data == "noisy":
                    plots.append(
                        reproduction({name: entry.inverter for name, entry in entries.items()}, simulate, options)
                    )
                if data == "standard":
                    plots += front_plot(learned.ensemble, targets, tuned, options)

    verdict = [_verdict(records, data) for data in DATA] + [failures(records), PROTOCOL, COSTS_NOTE, COMPARABLE]
    columns = {**error_columns(records), "paper": ("paper", "{:.1e}")}
    headline = [table(f"{data.capitalize()} data", where(records, data=data), ["method"], columns) for data in DATA]
    headline += [table("The inks", records, ["data", "method"], SHARES), cost_table(records)]
    by_ink = {name: (name, "{:.1%}") for name in inks.INKS}
    sections: dict[str, list[Block]] = {
        "Designs": [
            [*(error_plot(f"{data.capitalize()} data", where(records, data=data)) for data in DATA), *plots],
            table(
                "The share of designs with a density of 0.4 or more", records, ["data", "method"], by_ink, folded=True
            ),
            choice_table(records, ["data"]),
        ],
        "Ablations of UANA": [
            ablation_plots(ablations),
            table(
                "Each change; alpha and beta are in multiples of the tuned one",
                ablations,
                ["data", "changed", "value"],
                {**error_columns(ablations), **SHARES},
            ),
        ],
    }
    return page(
        "The printer", options, verdict, headline, sections, data="synthetic", scores=records, ablations=ablations
    )


def _descent(seed: int, options: Options) -> dict[str, Any]:
    return {"restarts": options.pick(2, 2, 50), "steps": options.pick(40, 100, 2000), "seed": seed}


def _entries(referee: Referee, steps: int, options: Options) -> dict[str, Entry]:
    single, ensemble, seed = referee.learned.single, referee.learned.ensemble, referee.seed
    descent = _descent(seed, options)
    # The tandems learn from wanted spectra, which need no print, and so may lie in the corrupted range.
    wanted = draw(4000, EXAMPLES_SEED + seed, inks.mixtures, inks.spectra)[1]
    adjoint = partial(NeuralAdjoint, single, **descent)
    tandem = partial(Tandem, single, wanted, steps=max(1, steps // 2), seed=seed)
    return {
        "NA": referee.best_seed(adjoint),
        "NA + boundary": referee.best_weights(regularised(adjoint, lambda weight: boundary(0, 1, weight / 100))),
        "NA ensemble": referee.best_seed(partial(NeuralAdjoint, ensemble.without_uncertainty(), **descent)),
        "UANA": referee.best_weights(partial(UANA, ensemble, **descent)),
        "tandem": referee.best_seed(tandem),
        "tandem + ink": referee.best_weights(regularised(tandem, lambda weight: ink(INK_WEIGHT * weight))),
        "UA-tandem": referee.best_weights(partial(UATandem, ensemble, wanted, steps=max(1, steps // 2), seed=seed)),
    }


def _score(referee: Referee, entry: Entry) -> Record:
    record, x = referee.score(entry)
    return record | ink_shares(x)


def ink_shares(x: Tensor) -> Record:
    """The shares of designs with much of each ink, and out of range. A failed design counts in all of them."""
    is_failed = has_failed(x)[:, None]
    is_high = (x >= inks.CORRUPTED_FROM) | is_failed
    is_outside = ((x < -RANGE_SLACK) | (x > 1 + RANGE_SLACK) | is_failed).any(dim=1)
    shares = dict(zip(inks.INKS, is_high.double().mean(dim=0).tolist(), strict=True))
    return shares | {"out_of_range": float(is_outside.double().mean())}


def _ablations(
    ensemble: Ensemble, all_relu: Ensemble | None, tuned: tuple[float, float], data: str
) -> list[tuple[Record, Ensemble, dict[str, float]]]:
    """Alpha on the noisy data and beta on the sparse, each with the other as tuned; then other ensembles."""
    weights, name = dict(zip(("alpha", "beta"), tuned, strict=True)), "alpha" if data == "noisy" else "beta"
    # Each seed tunes its own weights, so only their multiples can be averaged.
    variants = [
        ({"changed": name, "value": factor}, ensemble, weights | {name: factor * weights[name]}) for factor in FACTORS
    ]
    variants += [
        ({"changed": "members", "value": len(some)}, ensemble.members(some), weights) for some in (*MEMBERS, range(10))
    ]
    return variants + ([({"changed": "activations", "value": "all ReLU"}, all_relu, weights)] if all_relu else [])


def _verdict(records: list[Record], data: str) -> str:
    parts = [
        f"{aware} errs by {mean(records, 'true_error', data=data, method=aware):.1e} with "
        f"{mean(records, 'LC', data=data, method=aware):.1%} high light cyan ({plain}: "
        f"{mean(records, 'true_error', data=data, method=plain):.1e}, "
        f"{mean(records, 'LC', data=data, method=plain):.0%})"
        for aware, plain in PAIRS.items()
    ]
    errors = {r["method"]: mean(records, "true_error", data=data, method=r["method"]) for r in records}
    best = min(errors, key=errors.__getitem__)
    return f"On {data} data, {', and '.join(parts)}. The lowest error is {best}'s {errors[best]:.1e}."
