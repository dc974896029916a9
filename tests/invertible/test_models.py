from functools import cache, partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gridse import InputError
from gridse.invertible import (
    NICE,
    Autoencoder,
    DipDNN,
    EquationLearner,
    IResNet,
    LeakyCoupling,
    ParallelTwin,
    Recipe,
    errors,
    grid_search,
    load,
    save,
    seeded,
    train,
)
from gridse.invertible.linear import Ridge
from gridse.invertible.newton import jacobians

BRIEF = Recipe(steps=350, rate=5e-2)


def bent(x):
    return torch.stack([x[..., 0] + 0.3 * x[..., 1] ** 2, x[..., 1] + 0.2 * torch.sin(2 * x[..., 0])], dim=-1)


class Known(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(0.7))

    def forward(self, x):
        return self.factor * bent(x)


MODELS = {
    "DipDNN": partial(DipDNN, 2, blocks=2),
    "autoencoder": partial(Autoencoder, 2),
    "NICE": partial(NICE, 2),
    "leaky": partial(LeakyCoupling, 2),
    "compressed": partial(LeakyCoupling, 2, compressed=True),
    "i-ResNet": partial(IResNet, 2, blocks=2),
    "learner": partial(EquationLearner, 2),
    "learned twin": lambda: ParallelTwin(DipDNN(2, blocks=1)),
    "known twin": lambda: ParallelTwin(NICE(2, layers=2), Known()),
}
with seeded(0):
    X = 2 * torch.rand(400, 2, dtype=torch.float64) - 1
Y = bent(X)


@cache
def trained(name):
    with seeded(0):
        model = MODELS[name]()
    train(model, X[:300], Y[:300], BRIEF)
    return model


def shaken(model):
    with torch.no_grad(), seeded(0):
        for parameter in model.double().parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_the_laws(name, tmp_path):
    model, x = trained(name), X[300:].view(4, 25, 2)
    found, linear = errors(model, X[300:], Y[300:]), Ridge.fit((Y[:300], X[:300]), (Y[300:], X[300:]))
    assert found.inverse_mse < 0.7 * (linear(Y[300:]) - X[300:]).square().mean()

    # Round trip, at any batch shape
    assert (model.inverse(model(x)) - x).abs().max() < (0.1 if name == "autoencoder" else 1e-10)

    # Gradients: right by finite differences, and at every weight
    assert torch.autograd.gradcheck(model, x[0, :3].clone().requires_grad_(), atol=1e-5)
    if name != "i-ResNet":  # whose inverse has the gradient of its last steps only
        assert torch.autograd.gradcheck(model.inverse, Y[:3].clone().requires_grad_(), atol=1e-5)
    model.zero_grad()
    (model(x).square().sum() + model.inverse(bent(x)).square().sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert any(parameter.grad.any() for parameter in model.parameters())

    # Save and load
    save(model, tmp_path / "model.safetensors")
    again = load(tmp_path / "model.safetensors", Known() if name == "known twin" else None)
    assert type(again) is type(model)
    assert torch.equal(again(x), model(x)) and torch.equal(again.inverse(x), model.inverse(x))


@given(st.sampled_from([NICE, LeakyCoupling, partial(LeakyCoupling, compressed=True)]), st.integers(2, 9))
def test_couplings_invert_at_any_width_and_weights(build, features):
    model, x = shaken(build(features)), torch.linspace(-2, 2, 5 * features).double().view(5, -1)
    assert (model.inverse(model(x)) - x).abs().max() < 1e-9


def nonlinear_blocks(model):
    """Whether the Jacobian's block from each half of x to each half of y changes with x."""
    with seeded(0):
        slopes = jacobians(shaken(model), 2 * torch.randn(50, 4, dtype=torch.float64))[1]
    return (slopes.std(dim=0).view(2, 2, 2, 2).amax(dim=(1, 3)) > 1e-9).tolist()


def test_full_coupling_takes_three_additive_layers_or_two_leaky_ones():
    assert nonlinear_blocks(NICE(4, layers=1)) == [[False, False], [True, False]]
    assert nonlinear_blocks(NICE(4, layers=2)) == [[True, True], [True, False]]
    for model in (NICE(4, layers=3), LeakyCoupling(4), LeakyCoupling(4, compressed=True, depth=1)):
        assert nonlinear_blocks(model) == [[True, True], [True, True]]


def test_spectral_normalisation_keeps_large_weights_contractive():
    model = IResNet(5, blocks=2).double()
    with torch.no_grad(), seeded(0):
        for parameter in model.parameters():
            parameter += 5 * torch.randn_like(parameter)
        x = torch.randn(20, 5, dtype=torch.float64)
    for _ in range(10):
        y = model(x)
    for block in model.layers.blocks:
        assert 0.9 < torch.linalg.matrix_norm(block.second.bounded(), 2) < 1
    assert (model.inverse(y) - x).abs().max() < 1e-9


def test_dropout_keeps_a_training_step_invertible():
    layers, x = shaken(DipDNN(6, dropout=0.5)).layers, torch.ones(3, 6, dtype=torch.float64)
    with seeded(0):
        there = layers.passes(x, None, penalised=False).forward
    with seeded(0):
        torch.testing.assert_close(layers.passes(None, there, penalised=True).inverse, x)
    assert not torch.allclose(there, layers.eval()(x))


def test_the_lipschitz_bound_holds():
    model = shaken(DipDNN(4, slope=0.5))
    slopes = jacobians(model.inverse, 3 * torch.randn(200, 4, dtype=torch.float64))[1]
    assert 1 < torch.linalg.matrix_norm(slopes, 2).max() <= model.inverse_lipschitz_bound()


@pytest.mark.parametrize(("inputs", "outputs", "features"), [(2, 5, 5), (2, 5, 6), (3, 3, 4), (5, 2, 5)])
def test_padding_starts_a_non_square_problem_at_its_linear_fit(inputs, outputs, features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, inputs))
    y, model = x @ rng.normal(size=(inputs, outputs)) + 3, DipDNN(features)
    train(model, x, y, Recipe(steps=1, rate=1e-9))
    found = errors(model, x, y)
    assert found.forward_mse < 1e-6 and found.round_trip_mse < 1e-20
    # Two outputs cannot give back five inputs.
    assert found.inverse_mse < 1e-6 if inputs <= outputs else found.inverse_mse > 0.3


def test_the_columns_units_do_not_matter():
    units, found = torch.tensor([1024.0, 1 / 64]), []
    for x, y in ((X, Y), (X * units, Y / units)):
        with seeded(0):
            model = DipDNN(2)
        train(model, x, y, Recipe(steps=30))
        found.append(model.inverse(y))
    torch.testing.assert_close(found[0], found[1] / units)


def test_a_known_form_is_fitted_and_earns_the_whole_share():
    twin = trained("known twin")
    assert twin.physics.factor.item() == pytest.approx(1, abs=0.01) and twin.share > 0.95
    assert twin.inconsistency(Y).mean() < 0.1 < twin.inconsistency(Y + 20).mean()
    wrong = ParallelTwin(NICE(2), lambda x: -x)
    train(wrong, X, Y, BRIEF)
    assert wrong.share < 0.02


def test_the_learner_prints_a_formula_with_division():
    import sympy

    with seeded(0):
        x, learner = 1 + 4 * torch.rand(500, 3, dtype=torch.float64), EquationLearner(3)
        y = 1 / (1 / x[:, 0] + x[:, 2] / x[:, 1])
        train(learner, x, y * (1 + 0.005 * torch.randn_like(y)))
    printed = sympy.lambdify(sympy.symbols("a b n"), sympy.sympify(learner.formulas(["a", "b", "n"], digits=12)[0]))
    far = 4 * x.numpy()
    np.testing.assert_allclose(printed(*far.T), learner(torch.tensor(far))[:, 0].detach(), rtol=1e-9)
    np.testing.assert_allclose(printed(*far.T), 1 / (1 / far[:, 0] + far[:, 2] / far[:, 1]), rtol=0.01)
    assert str(learner).splitlines()[1] == "y1 = 0"


def test_grid_search_keeps_the_best_on_validation_data():
    grid = {"rate": (1e-6, 3e-2), "blocks": (2, 3)}
    found = grid_search(partial(DipDNN, 2), X[:300], Y[:300], grid, Recipe(steps=150), validation=(X[300:], Y[300:]))
    assert len(found.trials) == 4 and found.choice["rate"] == 3e-2 and found.model.blocks == found.choice["blocks"]
    assert errors(found.model, X[300:], Y[300:]).inverse_mse == min(t["validation_mse"] for t in found.trials)


def test_the_same_seed_gives_the_same_model_and_leaves_the_callers_numbers_alone():
    state = torch.get_rng_state()
    assert torch.equal(trained.__wrapped__("DipDNN")(X), trained("DipDNN")(X))
    assert torch.equal(state, torch.get_rng_state())


def test_faults_are_named(tmp_path):
    for x, y, cause in ((X, Y[:9], "same rows"), (X * np.nan, Y, "finite"), (X.repeat(1, 2), Y, "2 wide")):
        with pytest.raises(ValueError, match=cause):
            train(DipDNN(2), x, y)
    save(trained("known twin"), tmp_path / "twin")
    with pytest.raises(InputError, match="pass it as `physics`"):
        load(tmp_path / "twin")
    (tmp_path / "twin").write_bytes(b"junk")
    with pytest.raises(InputError, match="not a model"):
        load(tmp_path / "twin")
