"""Sonar performance: learn the map of the signal-to-interference ratio, recover its settings, and choose a depth."""

import torch

from gridse.evaluation.scores import Record
from gridse.experiments import ocean
from gridse.experiments.comparison import (
    ERRORS,
    PAPER,
    PROTOCOL,
    Problem,
    beside_paper,
    compare,
    cost_table,
    error_plot,
    regression,
    seeds,
)
from gridse.experiments.options import Options
from gridse.experiments.sizes import models
from gridse.experiments.sonar_design import BEST, UNIT_DB, designs
from gridse.experiments.summary import Columns, mean, page, table
from gridse.invertible import Recipe, TwoWay
from gridse.invertible.linear import Pair
from gridse.pages.charts import gallery
from gridse.pages.page import Block, Page

PUBLISHED = {
    "autoencoder": (4.1e-4, 3.7e-4),
    "NICE": (2.1e-4, 2.2e-4),
    "i-ResNet": (3.4e-4, 3.4e-4),
    "DipDNN": (3.6e-4, 9e-5),
}
RECOVERED: Columns = {
    "depth [m]": ("depth", "{:.2g}"),
    "wind [m/s]": ("wind", "{:.2g}"),
    "sound speed [m/s]": ("sound speed", "{:.2g}"),
    "right bottom": ("right_bottom", "{:.0%}"),
}
DESIGNED: Columns = {"ratio [dB]": ("ratio_db", "{:.1f}"), "short of the best [dB]": ("shortfall_db", "{:.2f}")}
COMPARABLE = (
    "Not comparable with the paper, whose data and units are not public. These maps are synthetic; settings count in "
    f"shares of their ranges, and ratios in units of {UNIT_DB:.0f} dB."
)


def run(options: Options) -> Page:
    """Four settings, padded to the map's 128 pixels."""
    shares, maps_db = ocean.data_set(options.sample_count(200, 1200, 10_000), seeds(options)[0])
    x, y = torch.tensor(shares), torch.tensor(maps_db) / UNIT_DB
    scored, validation, training = zip(*(part.tensor_split([len(x) // 6, len(x) // 3]) for part in (x, y)), strict=True)
    problem = Problem(training, validation, {"held-out": scored})
    recipe = Recipe(steps=options.step_count(120, 1200, 16_000), batch=64, own_units=True)
    found = compare([problem], models(), recipe, options)
    records = beside_paper(found.records + regression([problem], options), PUBLISHED)
    recovered = [{"model": name} | _recovered(model, scored) for name, model in found.models.items()]
    designed = designs(found.models["DipDNN"], problem, options)

    winners = [
        min(found.models, key=lambda name: mean(records, field, model=name)) for field in ("forward_mse", "inverse_mse")
    ]
    shortfalls = {
        r["method"]: mean(designed, "shortfall_db", method=r["method"]) for r in designed if r["method"] != BEST
    }
    verdict = [
        f"The DipDNN's map errs by {UNIT_DB * mean(records, 'forward_mse', model='DipDNN') ** 0.5:.2g} dB. The lowest "
        f"forward error is {winners[0]}'s, and the lowest inverse error {winners[1]}'s.",
        "In the simulator, the chosen depths fall short of the best by: "
        + "; ".join(f"{method} {db:.2f} dB" for method, db in shortfalls.items())
        + ".",
        PROTOCOL,
        COMPARABLE,
    ]
    headline = [
        table("Maps and settings", records, ["model"], {**ERRORS, **PAPER}),
        cost_table(records),
        table("RMS errors of the recovered settings, first seed", recovered, ["model"], RECOVERED),
        table("A depth for a target area, checked in the simulator", designed, ["method"], DESIGNED),
    ]
    with torch.no_grad():
        rows = {"simulated": scored[1][:4]} | {name: model(scored[0][:4]) for name, model in found.models.items()}
    pictures = {name: UNIT_DB * maps.view(-1, *ocean.PIXELS) for name, maps in rows.items()}
    limits_db = float(pictures["simulated"].min()), float(pictures["simulated"].max())
    maps = gallery("The ratio [dB] over 100 m of depth and 4 km", pictures, colours="Viridis", limits=limits_db)
    sections: dict[str, list[Block]] = {"Maps": [[maps, error_plot("The three errors", records)]]}
    results = {"data": "synthetic", "scores": records, "recovered": recovered, "designs": designed}
    return page("Sonar performance", options, verdict, headline, sections, **results)


@torch.no_grad()
def _recovered(model: TwoWay, pair: Pair) -> Record:
    misses = (model.inverse(pair[1])[:, : len(ocean.SETTINGS)] - pair[0]) * torch.tensor(ocean.HIGHEST - ocean.LOWEST)
    by_setting = dict(zip(ocean.SETTINGS, misses.square().mean(dim=0).sqrt().tolist(), strict=True))
    return by_setting | {"right_bottom": float((misses[:, 2].abs() < 0.5).double().mean())}
