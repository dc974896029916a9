"""Face completion: the left half of an Olivetti face, as the inverse of its right half."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.experiments.comparison import ERRORS, Problem, compare, error_plot, regression
from gridse.experiments.images import IMAGE_MODELS, faces
from gridse.experiments.options import Options
from gridse.experiments.summary import mean, page, table, where
from gridse.invertible import Recipe, seeded
from gridse.invertible.linear import Pair, Ridge
from gridse.report.charts import gallery
from gridse.report.page import Block, Page

SEEN, UNSEEN = "seen people", "unseen people"
UNSEEN_SHARE, VALIDATION_SHARE = 0.2, 0.15
LEAST_PEOPLE = 10
SHOWN = 8
COMPARABLE = (
    "The paper shows only pictures. The networks start at the ridge regression, and stay there unless validation "
    "people show a gain. They train on the inverse alone, so their forward errors are large. The faces are by AT&T "
    "Laboratories Cambridge."
)


def run(options: Options) -> Page:
    """Each seed parts the people anew."""
    pictures, people = faces(options.data)
    if people.max() + 1 < LEAST_PEOPLE or people.bincount().min() < 2:
        raise InputError(f"the data needs at least {LEAST_PEOPLE} people, with two pictures or more of each")
    pictures = torch.nn.functional.avg_pool2d(pictures, options.pick(4, 2, 1)).double()
    side, problems = pictures.shape[-1], [_problem(pictures, people, seed, options) for seed in range(options.seeds)]
    recipe = Recipe(steps=options.step_count(100, 200, 4000), batch=64, forward_weight=0, own_units=True)
    found = compare(problems, IMAGE_MODELS, recipe, options)
    records = sorted(found.records + regression(problems), key=lambda record: record["case"])

    by_model = {record["model"]: mean(records, "inverse_mse", case=UNSEEN, model=record["model"]) for record in records}
    best = min(by_model, key=by_model.__getitem__)
    verdict = [
        f"On unseen people, at {side} x {side} pixels, the DipDNN's MSE is {by_model['DipDNN']:.3e}, "
        f"and ridge regression's {by_model['ridge regression']:.3e}; the lowest is {by_model[best]:.3e}.",
        f"Its round trip has an MSE of {mean(records, 'round_trip_mse', case=UNSEEN, model='DipDNN'):.0e}.",
        COMPARABLE,
    ]
    first = problems[0]
    inverses = {name: model.inverse for name, model in found.models.items()}
    maps: dict[str, Callable[[Tensor], Tensor]] = {
        **inverses,
        "ridge regression": Ridge.fit(first.training[::-1], first.validation[::-1]),
    }
    plots = []
    with torch.no_grad():
        for case, pair in first.cases.items():
            left, right = (half[:: max(1, len(half) // SHOWN)][:SHOWN] for half in pair)
            rows = {"true": left} | {name: to_left(right) for name, to_left in maps.items()}
            whole = {
                k: torch.cat([half.view(len(half), side, -1) for half in (v, right)], dim=2) for k, v in rows.items()
            }
            plots.append(gallery(f"The left half from the right: {case}", whole))
    sections: dict[str, list[Block]] = {
        "Pictures": [[*plots, error_plot(f"Errors, {UNSEEN}", where(records, case=UNSEEN))]]
    }
    columns = {name: column for name, column in ERRORS.items() if "MAPE" not in name}
    columns["inverse MSE"] = "inverse_mse", "{:.3e}±"
    headline = [table("Completing faces", records, ["case", "model"], columns)]
    return page("Face completion", options, verdict, headline, sections, steps=recipe.steps, scores=records)


def _problem(pictures: Tensor, people: Tensor, seed: int, options: Options) -> Problem:
    """Validation has people of its own. Of each person in training, one picture is kept back."""
    with seeded(seed):
        place, order = torch.randperm(int(people.max()) + 1)[people] / (people.max() + 1), torch.randperm(len(people))
    is_unseen, is_known = place < UNSEEN_SHARE, place >= UNSEEN_SHARE + VALIDATION_SHARE
    is_kept_back = order == torch.zeros_like(order).scatter_reduce(0, people, order, "amax")[people]
    training, validation = pictures[is_known & ~is_kept_back][: options.samples], pictures[~is_known & ~is_unseen]
    cases = {SEEN: _halves(pictures[is_known & is_kept_back]), UNSEEN: _halves(pictures[is_unseen])}
    # A mirrored face is a face too.
    mirrored = [_halves(torch.cat([some, some.flip(2)])) for some in (training, validation)]
    return Problem(mirrored[0], mirrored[1], cases)


def _halves(pictures: Tensor) -> Pair:
    left, right = pictures.chunk(2, dim=2)
    return left.flatten(1), right.flatten(1)
