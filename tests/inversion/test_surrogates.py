"""Any torch module as the surrogate, and an ensemble that learns twice."""

import copy

import pytest
import torch
from torch import nn

from gridse import inversion
from gridse.inversion import MINI, ConditionalINN, NeuralAdjoint, Surrogate, Tandem
from gridse.invertible import DipDNN, Recipe, seeded, train

with seeded(0):
    X = 2 * torch.rand(200, 2) - 1
    MODULES = {
        "linear": nn.Linear(2, 1, bias=False),
        "MLP": nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Dropout(0.5), nn.Linear(6, 2)).double(),
        "DipDNN": DipDNN(2, blocks=1, slope=0.7, dropout=0.1),
    }
METHODS = {
    "NA": lambda module, y: NeuralAdjoint(module, steps=30),
    "NA in an open box": lambda module, y: NeuralAdjoint(module, steps=30, bounds=(-1, torch.inf)),
    "UANA": lambda module, y: inversion.UANA(module, alpha=0, steps=30),
    "tandem": lambda module, y: Tandem(module, y, steps=150, rate=2e-2, hidden=(16,)),
    "INN": lambda module, y: ConditionalINN(module, X, y, steps=10, blocks=2),
    "MINI": lambda module, y: MINI(module),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODULES)
def test_every_method_inverts_any_module_and_leaves_it_alone(name, method):
    module, plain = MODULES[name], copy.deepcopy(MODULES[name]).eval()
    y = plain(X.to(next(module.parameters()))).detach()
    if (name, method) == ("DipDNN", "MINI"):
        with pytest.raises(ValueError, match="single ReLU"):
            MINI(module)
        return
    designs = METHODS[method](module, y)(y[:3])
    assert (plain(designs.x) - y[:3]).square().mean() < 0.05 * y.var(dim=0).mean()
    assert module.training
    for parameter, before in zip(module.parameters(), plain.parameters(), strict=True):
        assert parameter.grad is None and parameter.requires_grad == before.requires_grad
        assert torch.equal(parameter, before)


def test_a_trained_dipdnn_is_searched_where_its_data_was():
    x = 1000 + 50 * X.double()
    with seeded(0):
        model = DipDNN(2)
    train(model, x, X + 0.1 * X**2, Recipe(steps=20))
    torch.testing.assert_close(NeuralAdjoint(model, steps=40)(model(x[:3])).x, x[:3], rtol=1e-4, atol=0)


def test_a_module_that_states_no_width_takes_it_from_a_box_or_from_examples():
    for inverter in (NeuralAdjoint(nn.Tanh(), bounds=([-1, -1], 1)), NeuralAdjoint(Surrogate(nn.Tanh(), X))):
        torch.testing.assert_close(inverter(X[:2].tanh()).x, X[:2], rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match=r"Surrogate\(module, x\)"):
        NeuralAdjoint(nn.Tanh())


def test_a_module_has_a_front_of_certain_designs():
    front = inversion.pareto_front(MODULES["linear"], [0.1], alpha=0, population=20, generations=10)
    assert front.misfit[0] < 1e-3 and not front.uncertainty.any()


def test_an_ensemble_goes_on_from_where_it_was(tmp_path):
    with seeded(0):
        first = inversion.Ensemble(2, 2, hidden=(8,), activations=["elu"] * 2).learn(X, X**2, steps=30)
    first.save(tmp_path / "ensemble")
    again = inversion.Ensemble.load(tmp_path / "ensemble").learn(X + 1, (X + 1) ** 2, steps=1, rate=1e-9)
    torch.testing.assert_close(again(X), first(X))
    assert torch.equal(again.usual_variance, first.usual_variance)
    assert torch.equal(again.x_low, first.x_low) and torch.equal(again.x_high, first.x_high + 1)
