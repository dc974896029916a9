"""Grid search on validation data."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from gridse.invertible.base import TwoWay
from gridse.invertible.divergence import DivergenceWarning
from gridse.invertible.fit import seeded
from gridse.invertible.scores import errors
from gridse.invertible.training import Recipe, split, train
from gridse.progress import track

# The paper's values. It gives none for the blocks or the dropout.
PAPER_GRID: dict[str, Sequence[Any]] = {
    "blocks": (2, 3, 5),
    "slope": (0.05, 0.1, 0.2),
    "rate": (1e-3, 2e-4, 5e-5),
    "penalty": (0.0, 0.1, 0.5, 1.0),
    "dropout": (0.0, 0.1),
}


@dataclass(frozen=True)
class Search:
    """The best model, what it was built and trained with, and every choice with `validation_mse` and `diverged`."""

    model: TwoWay
    choice: dict[str, Any]
    trials: list[dict[str, Any]]


def grid_search(
    build: Callable[..., TwoWay],
    x: Any,
    y: Any,
    grid: Mapping[str, Sequence[Any]] = PAPER_GRID,
    recipe: Recipe | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
) -> Search:
    """Train every combination. Names of `Recipe`'s fields go there, and all others to `build`.

    The best has the lowest error of the true inverse, or the lowest forward error if the recipe trains no inverse.
    A search meets divergence on purpose, so it warns only if its best trial diverged.
    """
    recipe, in_recipe = recipe or Recipe(), {field.name for field in fields(Recipe)}
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if not choices:
        raise ValueError("the grid has an option without values")
    trials, best = [], None
    for choice in track(choices, "Searching"):
        with seeded(recipe.seed):
            model = build(**{name: value for name, value in choice.items() if name not in in_recipe})
        with seeded(recipe.seed):
            training, checked = split(model, x, y, validation)
        chosen = replace(recipe, **{name: value for name, value in choice.items() if name in in_recipe})
        with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
            curve = train(model, *training, chosen, validation=checked)
        found = errors(model, *checked)
        score = found.inverse_mse if recipe.inverse_weight else found.forward_mse
        trials.append(choice | {"validation_mse": score, "diverged": curve.diverged})
        if best is None or score < best[0] or math.isnan(best[0]):
            best = score, model, choice, curve
    assert best is not None
    if best[3].diverged:
        warnings.warn(f"Even the best trial, {best[2]}, diverged. Try lower rates.", DivergenceWarning, 2)
    return Search(best[1], best[2], trials)
