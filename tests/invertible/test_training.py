"""Training again, diverging, and training a user's own module."""

import copy
import math
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gridse import invertible
from gridse.invertible import DipDNN, DivergenceError, DivergenceWarning, Recipe, errors, fit, seeded, train

pytestmark = pytest.mark.filterwarnings("error::gridse.invertible.DivergenceWarning")
FORMAT1 = Path(__file__).parents[1] / "fixtures" / "format1"
with seeded(0):
    X = 1 + torch.rand(120, 2, dtype=torch.float64)
Y = torch.stack([30 * X[:, 0] ** 2 * X[:, 1], X[:, 1]], dim=1)


class Own(invertible.TwoWay):
    def __init__(self, features):
        super().__init__(features)
        self.log_scale = nn.Parameter(torch.zeros(features))

    def forward(self, x):
        return x * self.log_scale.exp()

    def inverse(self, y):
        return y / self.log_scale.exp()


def twin(features):
    return invertible.ParallelTwin(DipDNN(features, dropout=0.1), nn.Linear(features, features))


NETWORKS = [DipDNN, invertible.NICE, invertible.LeakyCoupling, invertible.IResNet, invertible.Autoencoder]


def built(build):
    with seeded(0):
        return build(2)


@pytest.mark.parametrize("own_units", [False, True])
@pytest.mark.parametrize("build", [*NETWORKS, twin, Own])
def test_a_second_training_goes_on_from_where_the_first_ended(build, own_units):
    model = built(build)
    train(model, X, Y, Recipe(steps=20, own_units=own_units), validation=(X, Y))
    before = model(X)
    for units in (own_units, not own_units):
        # The same seed and rows would draw the same ends again, and hide that they were drawn.
        train(model, X[:60], Y[:60], Recipe(steps=1, rate=1e-9, own_units=units, seed=1), validation=(X, Y))
        torch.testing.assert_close(model(X), before, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("own_units", [False, True])
def test_a_loaded_model_keeps_its_loss_and_improves(own_units, tmp_path):
    model, recipe = built(DipDNN), partial(Recipe, rate=0.03, own_units=own_units)
    train(model, X, Y, recipe(steps=150))
    first = errors(model, X, Y).inverse_mse
    invertible.save(model, tmp_path / "model")
    model = invertible.load(tmp_path / "model")
    train(model, X, Y, recipe(steps=1, rate=1e-9))
    assert errors(model, X, Y).inverse_mse == pytest.approx(first, rel=1e-3)
    train(model, X, Y, recipe(steps=200))
    assert errors(model, X, Y).inverse_mse < 0.8 * first


def test_tied_training_beats_plain_training_and_leaves_a_stock_network():
    tied, plain = built(DipDNN), built(DipDNN)
    for model in (tied, plain):
        train(model, X, Y, Recipe(steps=200, rate=0.04, tied=model is tied))
    assert errors(tied, X, Y).inverse_mse < errors(plain, X, Y).inverse_mse
    assert errors(tied, X, Y).round_trip_mse < 1e-20 and tied.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.parametrize(
    ("build", "tied", "rate"), [(DipDNN, True, 0.04), (DipDNN, False, 0.01), (invertible.NICE, True, 0.01)]
)
def test_the_default_rate_suits_the_model(build, tied, rate):
    by_default, given = (train(built(build), X, Y, Recipe(10, one, tied=tied)) for one in (None, rate))
    assert by_default == given


@pytest.mark.parametrize("own_units", [False, True])
@pytest.mark.parametrize("path", sorted((FORMAT1 / "invertible").iterdir()), ids=lambda path: path.stem)
def test_a_file_of_format_1_goes_on_too(path, own_units, monkeypatch):
    # With only the straight line to search, a learner can keep its accuracy only by keeping its formulas.
    monkeypatch.setattr("gridse.invertible.equation_search.SHAPES", [([], False)])
    model, x = invertible.load(path), torch.tensor(np.load(FORMAT1 / "modules.npz")["x"])
    y = model(x).detach()
    train(model, x, y, Recipe(steps=1, rate=1e-9, own_units=own_units), validation=(x, y))
    torch.testing.assert_close(model(x), y, rtol=1e-4, atol=1e-4)


def test_a_file_of_format_2_gives_what_it_gave():
    folder = FORMAT1.with_name("format2") / "invertible"
    model, (x, y) = invertible.load(folder / "dipdnn.safetensors"), np.load(folder / "dipdnn.npz").values()
    assert model.options["rounded"]
    np.testing.assert_allclose(model(torch.tensor(x)).detach(), y, rtol=1e-10)
    np.testing.assert_allclose(model.inverse(torch.tensor(y)).detach(), x, rtol=1e-10)


def test_a_learner_gives_up_a_formula_that_new_data_refutes():
    learner, x = built(lambda _: invertible.EquationLearner(1)), X[:, :1]
    for y in (2 * x + 1, x**2.5):
        train(learner, x, y)
        torch.testing.assert_close(learner(x), y)


@pytest.mark.parametrize("rate", [1e2, 1e30])
@pytest.mark.parametrize("build", [DipDNN, invertible.NICE, invertible.Autoencoder, Own])
def test_divergence_warns_and_leaves_a_usable_model(build, rate):
    model = built(build)
    with pytest.warns(DivergenceWarning, match="Try a rate below"):
        assert train(model, X, Y, Recipe(steps=20, rate=rate)).diverged
    assert model(X).isfinite().all()


def test_an_exact_start_is_not_taken_for_divergence():
    assert not train(built(DipDNN), X, 3 * X + 1, Recipe(steps=20)).diverged


def test_weights_that_the_validation_loss_does_not_see_are_checked_too():
    line, falling = nn.Linear(1, 1), iter(range(9, 0, -1))
    with pytest.warns(DivergenceWarning):
        fit(line, lambda x: math.nan * line(x).sum(), [torch.ones(9, 1)], lambda: next(falling), steps=10, rate=0.1)
    assert line.weight.isfinite().all()


def test_training_without_a_finite_start_is_refused():
    model = built(DipDNN)
    with pytest.raises(ValueError, match="constant"):
        train(model, 0 * X, Y)
    assert model(X).isfinite().all()
    model.layers.bias.data.fill_(math.nan)
    with pytest.raises(DivergenceError):
        train(model, X, Y)


def test_a_search_notes_divergence_and_warns_only_of_its_best_trial():
    search = partial(invertible.grid_search, partial(DipDNN, 2), X, Y, recipe=Recipe(steps=20))
    assert [trial["diverged"] for trial in search({"rate": (1e30, 1e-2)}).trials] == [True, False]
    with warnings.catch_warnings(record=True, action="always") as caught:
        search({"rate": (1e29, 1e30)})
    assert [warning.category for warning in caught] == [DivergenceWarning]


def test_a_users_own_module_trains():
    own, line = Own(2), built(lambda features: nn.Linear(features, 1))
    train(own, X, 2 * X, Recipe(steps=150, rate=0.05))
    assert errors(own, X, 2 * X).inverse_mse < 1e-5
    train(line, X - 1.5, X.sum(dim=1) - 3, Recipe(steps=150, rate=0.1))
    assert line.weight[0].tolist() == pytest.approx([1, 1], abs=0.01)
    with pytest.raises(ValueError, match="no parameters"):
        train(copy.deepcopy(own).requires_grad_(False), X, Y)
