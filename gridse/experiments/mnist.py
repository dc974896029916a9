"""The DipDNN paper's task of mapping logistic noise to digits."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridse.errors import InputError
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
from gridse.experiments.images import IMAGE_MODELS, digits
from gridse.experiments.options import Options
from gridse.experiments.summary import mean, page, table, where
from gridse.invertible import Recipe, seeded
from gridse.invertible.linear import Ridge
from gridse.invertible.scores import mse
from gridse.pages.charts import gallery
from gridse.pages.page import Block, Page

# The paper's Figure 7(b): the forward and the inverse MSE, and then each direction's seconds an epoch.
PUBLISHED = {
    "NICE": (0.234, 3.24e-6, 42.6, 4.1),
    "i-ResNet": (0.0356, 1.1e-5, 13.4, 24.2),
    "DipDNN": (0.0562, 1.36e-10, 16.9, 1.6),
}
SEEN, FRESH = "training pairs", "fresh pairs"
SHOWN, CHECKED = 8, 500
COMPARABLE = (
    "The paper gives no sample count, which sets the forward error, and its inverse errors can only be round trips. "
    "Its times are from a computer with an RTX 3090, and it gives no weight counts. "
    "MNIST is by LeCun, Cortes and Burges."
)


def run(options: Options) -> Page:
    """Train on the forward error alone, as the paper does."""
    pictures = digits(options.data)
    count = options.sample_count(400, 2000, 50_000)
    if count >= len(pictures):
        raise InputError(f"the data has {len(pictures):,} pictures, too few for {count:,} samples; lower --samples")
    with seeded(seeds(options)[0]):
        y = torch.nn.functional.avg_pool2d(
            pictures[torch.randperm(len(pictures))[: count + 1000]], options.pick(2, 1, 1)
        )
        side, y = y.shape[-1], y.flatten(1).double()
        x = torch.rand_like(y).logit(1e-12)
    seen = x[:count], y[:count]
    # Nothing carries over to other pairs, so the models are chosen by how much they memorise.
    problem = Problem(seen, (x[:count][:CHECKED], y[:count][:CHECKED]), {SEEN: seen, FRESH: (x[count:], y[count:])})
    recipe = Recipe(steps=options.step_count(100, 200, 390_000), inverse_weight=0, own_units=True)
    found = compare([problem], IMAGE_MODELS, recipe, options)
    records = found.records + regression([problem], options)
    records = beside_paper(where(records, case=SEEN), PUBLISHED) + where(records, case=FRESH)

    mean_image_mse = mse(seen[1].mean(dim=0), seen[1])
    by_model = {record["model"]: mean(records, "forward_mse", case=SEEN, model=record["model"]) for record in records}
    best = min(by_model, key=by_model.__getitem__)
    verdict = [
        f"Noise paired with digits can only be memorised. On its {count:,} training pairs of {side} x {side} pixels "
        f"the DipDNN's forward MSE is {by_model['DipDNN']:.2g}, where the mean image scores {mean_image_mse:.3f}; "
        f"the lowest is {best}'s {by_model[best]:.2g}. On fresh pairs it is "
        f"{mean(records, 'forward_mse', case=FRESH, model='DipDNN'):.2g}.",
        f"Its round trip has an MSE of {mean(records, 'round_trip_mse', case=SEEN, model='DipDNN'):.0e}, which says "
        "nothing of the true inverse.",
        PROTOCOL,
        COMPARABLE,
    ]
    maps: dict[str, Callable[[Tensor], Tensor]] = {
        **found.models,
        "ridge regression": Ridge.fit(problem.training, problem.validation),
    }
    plots = []
    with torch.no_grad():
        for case, (noise, true) in problem.cases.items():
            rows = {"true": true[:SHOWN]} | {name: to_digit(noise[:SHOWN]) for name, to_digit in maps.items()}
            plots.append(gallery(f"From the noise of {case}", {k: v.view(-1, side, side) for k, v in rows.items()}))
    sections: dict[str, list[Block]] = {
        "Pictures": [[*plots, error_plot(f"Errors, {SEEN}", where(records, case=SEEN))]]
    }
    headline = [table("Noise to digits", records, ["case", "model"], {**ERRORS, **PAPER}), cost_table(records)]
    results = {"samples": count, "steps": recipe.steps, "mean_image_mse": mean_image_mse, "scores": records}
    return page("MNIST from noise", options, verdict, headline, sections, **results)
