"""Face completion: the left half of an Olivetti face, as the inverse of its right half."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.experiments.comparison import (
    COSTS,
    ERRORS,
    PROTOCOL,
    RIDGE,
    Problem,
    compare,
    error_plot,
    regression,
    seeds,
)
from gridse.experiments.images import IMAGE_MODELS, faces
from gridse.experiments.options import Options
from gridse.experiments.summary import mean, page, table, where
from gridse.invertible import Recipe, TwoWay, seeded
from gridse.invertible.linear import Pair, Ridge
from gridse.pages.charts import gallery
from gridse.pages.page import Block, Page, Plot

SEEN, UNSEEN = "seen people", "unseen people"
UNSEEN_SHARE, VALIDATION_SHARE = 0.2, 0.15
LEAST_PEOPLE = 10
SHOWN = 8
COMPARABLE = (
    "The paper shows only pictures. The networks start at the ridge regression, and stay there unless validation "
    "shows a gain. Each case has models of its own, chosen on faces of its kind. They train on the inverse alone, so "
    "their forward errors are large. The faces are by AT&T Laboratories Cambridge."
)


def run(options: Options) -> Page:
    """Each seed parts the people anew."""
    pictures, people = faces(options.data)
    if people.max() + 1 < LEAST_PEOPLE or people.bincount().min() < 3:
        raise InputError(f"the data needs at least {LEAST_PEOPLE} people, with three pictures or more of each")
    pictures = torch.nn.functional.avg_pool2d(pictures, options.pick(4, 2, 1)).double()
    side, parted = pictures.shape[-1], [_problems(pictures, people, seed, options) for seed in seeds(options)]
    recipe = Recipe(steps=options.step_count(100, 200, 4000), batch=64, forward_weight=0, own_units=True)
    records, plots, verdict = [], [], []
    for case in (SEEN, UNSEEN):
        problems = [by_case[case] for by_case in parted]
        found = compare(problems, IMAGE_MODELS, recipe, options)
        records += found.records + regression(problems, options)
        plots.append(_completed(case, problems[0], found.models, side))
        by_model = {name: mean(records, "inverse_mse", case=case, model=name) for name in (*found.models, RIDGE)}
        best = min(by_model, key=by_model.__getitem__)
        verdict.append(
            f"On {case}, at {side} x {side} pixels, the DipDNN's MSE is {by_model['DipDNN']:.3e}, and ridge "
            f"regression's {by_model[RIDGE]:.3e}; the lowest is {best}'s {by_model[best]:.3e}."
        )
    round_trip_mse = mean(records, "round_trip_mse", model="DipDNN")
    verdict += [f"The DipDNN's round trip has an MSE of {round_trip_mse:.0e}.", PROTOCOL, COMPARABLE]
    sections: dict[str, list[Block]] = {
        "Pictures": [[*plots, error_plot(f"Errors, {UNSEEN}", where(records, case=UNSEEN))]]
    }
    columns = {name: column for name, column in ERRORS.items() if "MAPE" not in name}
    columns["inverse MSE"] = "inverse_mse", "{:.3e}±"
    headline = [
        table("Completing faces", records, ["case", "model"], columns),
        table("Weights and times", records, ["case", "model"], COSTS),
    ]
    return page("Face completion", options, verdict, headline, sections, steps=recipe.steps, scores=records)


def _problems(pictures: Tensor, people: Tensor, seed: int, options: Options) -> dict[str, Problem]:
    """One training set, and for each case the faces to choose by and those to score.

    Of each person in training, two pictures are kept back for that. What fits those people better fits strangers
    worse, so strangers cannot choose a model for them.
    """
    with seeded(seed):
        place, order = torch.randperm(int(people.max()) + 1)[people] / (people.max() + 1), torch.randperm(len(people))
    is_unseen, is_known = place < UNSEEN_SHARE, place >= UNSEEN_SHARE + VALIDATION_SHARE
    rank = ((people[:, None] == people) & (order[:, None] < order)).sum(dim=1)  # among one person's pictures
    training = _mirrored(pictures[is_known & (rank >= 2)][: options.samples])
    parts = {SEEN: (is_known & (rank == 1), is_known & (rank == 0)), UNSEEN: (~is_known & ~is_unseen, is_unseen)}
    return {
        case: Problem(training, _mirrored(pictures[checks]), {case: _halves(pictures[scored])})
        for case, (checks, scored) in parts.items()
    }


@torch.no_grad()
def _completed(case: str, problem: Problem, trained: Mapping[str, TwoWay], side: int) -> Plot:
    maps: dict[str, Callable[[Tensor], Tensor]] = {name: model.inverse for name, model in trained.items()}
    maps[RIDGE] = Ridge.fit(problem.training[::-1], problem.validation[::-1])
    left, right = (half[:: max(1, len(half) // SHOWN)][:SHOWN] for half in problem.cases[case])
    rows = {"true": left} | {name: to_left(right) for name, to_left in maps.items()}
    whole = {k: torch.cat([half.view(len(half), side, -1) for half in (v, right)], dim=2) for k, v in rows.items()}
    return gallery(f"The left half from the right: {case}", whole)


def _mirrored(pictures: Tensor) -> Pair:
    """A mirrored face is a face too."""
    return _halves(torch.cat([pictures, pictures.flip(2)]))


def _halves(pictures: Tensor) -> Pair:
    left, right = pictures.chunk(2, dim=2)
    return left.flatten(1), right.flatten(1)
