"""Ink for a spectrum, where one ink's data is noisy or missing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments import inks
from gridse.experiments.inverting import (
    ERRORS,
    TIMES,
    TUNING_NOTE,
    Referee,
    Surrogates,
    draw,
    error_plot,
    learned_ensemble,
    regularised,
)
from gridse.experiments.options import Options
from gridse.experiments.printer_plots import ablation_plots, front_plot, reproduction, uncertainty_plot
from gridse.experiments.summary import Columns, mean, page, table, where
from gridse.inversion import UANA, Ensemble, Inverter, NeuralAdjoint, Tandem, UATandem, boundary, ink
from gridse.report.page import Block, Page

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
Methods = dict[str, Callable[..., Inverter]]


def run(options: Options) -> Page:
    """Three kinds of data, and ablations on the two corrupted ones."""
    records, ablations, tuned, plots = [], [], [], []
    hidden, steps = (
        options.pick((24, 24), (40, 40, 40), (100, 100, 200, 100, 100)),
        options.step_count(200, 1500, 20_000),
    )
    for data in DATA:
        simulate = inks.noisy_spectra if data == "noisy" else inks.spectra
        referee = Referee(simulate, draw(options.pick(10, 100, 200), 1000, inks.mixtures, inks.spectra)[1])
        for seed in range(options.seeds):
            sample = partial(inks.mixtures, is_sparse=data == "sparse")
            x, y = draw(options.sample_count(4000, 20_000, 200_000), seed, sample, simulate)
            targets = draw(options.pick(20, 150, 2000), 2000 + seed, inks.mixtures, inks.spectra)[1]
            learned = Surrogates.learn(x, y, hidden, steps, seed, options)
            methods, key = _methods(learned, referee, steps, seed, options), {"data": data, "seed": seed}
            score = partial(_score, referee, targets, learned)
            for name, build in methods.items():
                paper = PUBLISHED[name][DATA.index(data)] if name in PUBLISHED else None
                records.append(key | {"method": name, "paper": paper} | score(build))
            if data != "standard":
                all_relu = (
                    learned_ensemble(x, y, hidden, steps, seed, options, activations=["relu"] * 10)
                    if data == "sparse"
                    else None
                )
                variants = _ablations(learned.ensemble, all_relu, referee.weights["UANA"], data)
                uana = partial(UANA, **_descent(seed, options))
                ablations += [
                    key | about | score(partial(uana, ensemble, **weights)) for about, ensemble, weights in variants
                ]
            if seed == 0:
                plots.append(uncertainty_plot(learned.ensemble, data))
                plots += [reproduction(methods, simulate, options)] if data == "noisy" else []
                if data == "standard":
                    plots += front_plot(learned.ensemble, targets, referee.weights["UANA"], options)
        tuned.append(referee.weight_table(f" on {data} data"))

    verdict = [_verdict(records, data) for data in DATA] + [TUNING_NOTE, COMPARABLE]
    columns = {**ERRORS, "paper": ("paper", "{:.1e}"), **SHARES, **TIMES}
    headline = [table(f"{data.capitalize()} data", where(records, data=data), ["method"], columns) for data in DATA]
    by_ink = {name: (name, "{:.1%}") for name in inks.INKS}
    sections: dict[str, list[Block]] = {
        "Designs": [
            [*(error_plot(f"{data.capitalize()} data", where(records, data=data)) for data in DATA), *plots],
            table(
                "The share of designs with a density of 0.4 or more", records, ["data", "method"], by_ink, folded=True
            ),
            *tuned,
        ],
        "Ablations of UANA": [
            ablation_plots(ablations),
            table("Each change", ablations, ["data", "changed", "value"], {**ERRORS, **SHARES}),
        ],
    }
    return page(
        "The printer", options, verdict, headline, sections, data="synthetic", scores=records, ablations=ablations
    )


def _descent(seed: int, options: Options) -> dict[str, Any]:
    return {"restarts": options.pick(2, 2, 50), "steps": options.pick(40, 100, 2000), "seed": seed}


def _methods(learned: Surrogates, referee: Referee, steps: int, seed: int, options: Options) -> Methods:
    single, ensemble, descent = learned.single, learned.ensemble, _descent(seed, options)
    # The tandems learn from wanted spectra, which need no print, and so may lie in the corrupted range.
    wanted = draw(4000, 3000 + seed, inks.mixtures, inks.spectra)[1]
    adjoint = partial(NeuralAdjoint, single, **descent)
    tandem = partial(Tandem, single, wanted, steps=max(1, steps // 2), seed=seed)
    return {
        "NA": adjoint,
        "NA + boundary": referee.tuned(
            "NA + boundary", regularised(adjoint, lambda weight: boundary(0, 1, weight / 100))
        ),
        "NA ensemble": partial(NeuralAdjoint, ensemble.without_uncertainty(), **descent),
        "UANA": referee.tuned("UANA", partial(UANA, ensemble, **descent)),
        "tandem": tandem,
        "tandem + ink": referee.tuned("tandem + ink", regularised(tandem, lambda weight: ink(INK_WEIGHT * weight))),
        "UA-tandem": referee.tuned(
            "UA-tandem", partial(UATandem, ensemble, wanted, steps=max(1, steps // 2), seed=seed)
        ),
    }


def _score(referee: Referee, targets: Tensor, learned: Surrogates, build: Callable[[], Inverter]) -> Record:
    record, x = referee.score(build, targets, learned.seconds)
    counts = dict(zip(inks.INKS, (x >= inks.CORRUPTED_FROM).double().mean(dim=0).tolist(), strict=True))
    is_outside = torch.logical_or(x < -RANGE_SLACK, x > 1 + RANGE_SLACK).any(dim=1)
    return record | counts | {"out_of_range": float(is_outside.double().mean())}


def _ablations(
    ensemble: Ensemble, all_relu: Ensemble | None, tuned: tuple[float, float], data: str
) -> list[tuple[Record, Ensemble, dict[str, float]]]:
    """Alpha on the noisy data and beta on the sparse, each with the other as tuned; then other ensembles."""
    weights, name = dict(zip(("alpha", "beta"), tuned, strict=True)), "alpha" if data == "noisy" else "beta"
    values = [float(f"{factor * weights[name]:.2g}") for factor in FACTORS]
    variants = [({"changed": name, "value": value}, ensemble, weights | {name: value}) for value in values]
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
