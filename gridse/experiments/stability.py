"""How rounding errors grow on their way back through a DipDNN, with and without the inverse-weight penalty."""

import itertools
import time
from dataclasses import asdict

import torch

from gridse.evaluation.scores import Record
from gridse.experiments.comparison import ERRORS, cost_table, error_plot, seeds
from gridse.experiments.options import Options
from gridse.experiments.sizes import inverse_microseconds, parameter_count
from gridse.experiments.summary import page, table, where
from gridse.invertible import DipDNN, Recipe, errors, seeded, train
from gridse.invertible.linear import Pair
from gridse.pages.charts import lines
from gridse.pages.page import Block, Page, Table
from gridse.progress import track

BASES = (torch.sin, torch.square, torch.exp, torch.cos, torch.positive)
PENALTY = 0.1
# Each variant's slope and penalty. With the paper's slope it also trains as the paper does: untied, with sharp corners.
VARIANTS = {
    "learned slopes, penalty": (None, PENALTY),
    "learned slopes": (None, 0.0),
    "slope 0.2, penalty": (0.2, PENALTY),
    "slope 0.2": (0.2, 0.0),
}
RATE = 3e-2
NUDGE = 1e-9
COMPARABLE = (
    "The paper reports under 1e-10 with the penalty, and exponential growth without, for networks trained to a forward "
    "MAPE under 0.01%. These train on the forward error too, but far more briefly, on synthetic functions. With "
    "slope 0.2 they are the paper's, untied and with sharp corners; with learned slopes they are tied and rounded."
)


def run(options: Options) -> Page:
    """Every dimension, depth, variant and seed."""
    dimensions = options.pick((2, 8), (2, 4, 8), (2, 4, 6, 8))
    depths = options.pick((2, 10), (2, 4, 6, 8, 10), (2, 4, 6, 8, 10))
    records, profiles = [], []
    for name, features, blocks, seed in track(
        list(itertools.product(VARIANTS, dimensions, depths, seeds(options))), "Training"
    ):
        key = {"model": name, "dimension": features, "blocks": blocks, "seed": seed}
        record, profile = _trial(options, name, features, blocks, seed)
        records.append(key | record)
        profiles += [key | point for point in profile]

    worst = {name: _worst(where(records, model=name)) for name in VARIANTS}
    columns = {
        "propagated": "propagated",
        "one block's own": "own",
        "amplified": "amplified",
        "Lipschitz bound": "bound",
    }
    headline = [
        Table(
            "The largest of all runs",
            ["model", *columns],
            [[name, *(f"{values[field]:.1e}" for field in columns.values())] for name, values in worst.items()],
        ),
        table("Means of all runs", records, ["model"], ERRORS),
        cost_table(records),
    ]
    verdict = [
        f"{name}: the largest error after the whole way back is {values['propagated']:.0e} in float64, against "
        f"{values['own']:.0e} for any one block."
        for name, values in worst.items()
    ]
    deepest, error = where(profiles, blocks=depths[-1]), "largest error"
    by_block = [
        {"name": label, "undone": point["undone"], "error": point[field]}
        for point in deepest
        for label, field in ((point["model"], "propagated"), ("each block's own", "own"))
    ]
    plots = [
        lines(
            f"On the way back through {depths[-1]} blocks",
            by_block,
            "undone",
            "error",
            "name",
            ("blocks undone", error),
        ),
        lines("By depth", records, "blocks", "propagated", "model", ("blocks", error)),
        lines("By dimension", records, "dimension", "propagated", "model", ("dimension", error)),
        lines("The inverse's Lipschitz bound", records, "blocks", "bound", "model", ("blocks", "bound")),
        error_plot("The three errors", records),
    ]
    each = {name: (field, "{:.0e}") for name, field in columns.items()}
    sections: dict[str, list[Block]] = {
        "Growth": [
            "Lines are medians. Amplified is the most that a nudge of y was seen to move x; the bound is the product "
            "of the layers' norms and steepest slopes.",
            plots,
            table("Every size", records, ["model", "dimension", "blocks"], each, folded=True),
        ]
    }
    results = {"data": "synthetic", "scores": records}
    return page("Stability of the inverse", options, [*verdict, COMPARABLE], headline, sections, **results)


def mixed_bases(features: int, count: int) -> Pair:
    """Points of an invertible function: the identity, plus a contraction made of the paper's basis functions."""
    x, turn = 1 + torch.rand(count, features).double(), torch.linalg.qr(torch.randn(features, features).double())[0]
    mixed = (x - 1.5) @ turn
    return x, 1 + x + 0.25 * torch.stack([BASES[i % len(BASES)](column) for i, column in enumerate(mixed.T)], dim=1)


def _trial(options: Options, name: str, features: int, blocks: int, seed: int) -> tuple[Record, list[Record]]:
    (slope, penalty), count, start = VARIANTS[name], options.sample_count(1000, 1000, 10_000), time.process_time()
    recipe = Recipe(
        options.step_count(150, 300, 16_000),
        RATE,
        inverse_weight=0,
        penalty=penalty,
        precondition=False,
        tied=slope is None,
        seed=seed,
        own_units=True,
    )
    with seeded(seed):
        (x, y), model = mixed_bases(features, count + 500), DipDNN(features, blocks=blocks, slope=slope)
        nudge = NUDGE * torch.nn.functional.normalize(torch.randn_like(y[count:]), dim=1)
    train(model.to(options.device), x[:count], y[:count], recipe)
    costs = {"parameters": parameter_count(model.cpu()), "seconds": time.process_time() - start}
    x, y = x[count:], y[count:]
    costs["inverse_microseconds"] = inverse_microseconds(model.inverse, y)
    with torch.no_grad():
        profile, there = _profile(model, x), model(x)
        back = model.inverse(there)
        amplified = float((model.inverse(there + nudge) - back).norm(dim=1).max()) / NUDGE
    growth = {"propagated": float((back - x).abs().max()), "own": max(point["own"] for point in profile)}
    growth |= {"amplified": amplified, "bound": model.inverse_lipschitz_bound()}
    return growth | asdict(errors(model, x, y)) | costs, profile


def _profile(model: DipDNN, x: torch.Tensor) -> list[Record]:
    """After undoing each block: the error that has gathered, and the one that this block makes of an exact input."""
    blocks, exact = [model.layers.stack().block(index) for index in range(model.blocks)], [model.x_end(x)]
    for block in blocks:
        exact.append(block.forward(exact[-1]))
    back, profile = exact[-1], []
    for undone, index in enumerate(reversed(range(model.blocks)), start=1):
        back, own = (blocks[index].inverse(values) for values in (back, exact[index + 1]))
        propagated, alone = (float((values - exact[index]).abs().max()) for values in (back, own))
        profile.append({"undone": undone, "propagated": propagated, "own": alone})
    return profile


def _worst(records: list[Record]) -> dict[str, float]:
    return {field: max(record[field] for record in records) for field in ("propagated", "own", "amplified", "bound")}
