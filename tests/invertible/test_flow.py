"""The DipDNN in a user's own loop: dropout, the log-determinant and the transform."""

import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, TransformedDistribution
from torch.testing import assert_close

from gridse.invertible import DipDNN, DipDNNTransform, ParallelTwin, Recipe, errors, load, save, seeded, train
from gridse.invertible.newton import jacobians

with seeded(0):
    X = torch.randn(24, 4, dtype=torch.float64)
NORMAL = Normal(torch.zeros(4, dtype=torch.float64), 1.0)


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def bent(**options):
    """Neither its ends nor its layers are the identity."""
    model = DipDNN(4, blocks=2, **options)
    train(model, X, 3 * X + X.roll(1, dims=1).sin(), Recipe(steps=1))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def test_dropout_follows_the_mode(tmp_path):
    model = bent(dropout=0.5)
    plain, scores = model(X), errors(model, X, X)
    assert DipDNN(4, dropout=0.5).training and torch.equal(model(X), plain)
    model.train()
    assert not torch.allclose(model(X), model(X)) and not torch.allclose(model.inverse(X), model.inverse(X))
    assert errors(model, X, X) == scores and model.training
    save(model, tmp_path / "model")
    assert torch.equal(load(tmp_path / "model")(X), plain) and torch.equal(model.eval()(X), plain)


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: ParallelTwin(model, lambda x: 3 * x).double()])
def test_round_trips_are_exact_under_dropout(wrap):
    model = wrap(bent(dropout=0.3)).train()
    for _ in range(2):
        assert_close(model.inverse(model(X)), X)
        assert_close(model(model.inverse(X)), X)


def test_each_step_of_a_loop_over_both_directions_drops_other_weights():
    model, dropped = bent(dropout=0.5).train(), []
    for _ in range(2):
        model.zero_grad()
        (model(X).square().sum() + model.inverse(X).square().sum()).backward()
        dropped.append(model.layers.off_diagonal.grad == 0)
    assert not torch.equal(*dropped)


@pytest.mark.parametrize("options", [{}, {"slope": 0.3}, {"dropout": 0.5}])
def test_the_log_determinant_is_autograds(options):
    model = bent(**options).train()
    expected = torch.linalg.slogdet(jacobians(model, X)[1])[1]
    assert_close(model.log_det(X), expected)
    y, log_det = model.forward_with_log_det(X)
    assert_close(log_det, -torch.linalg.slogdet(jacobians(model.inverse, y)[1])[1])


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_the_transform_takes_any_batch_shape(shape):
    transform, x = DipDNNTransform(bent()), NORMAL.sample(shape)
    y = transform(x)
    assert_close(transform.with_cache().inv(y), x)
    assert transform.log_abs_det_jacobian(x, y).shape == shape
    flow = TransformedDistribution(NORMAL, transform)
    assert flow.event_shape == (4,) and flow.log_prob(flow.rsample(shape)).shape == shape
    with pytest.raises(ValueError, match=r"\(\*, 4\)"):
        transform(x[..., :3])


def test_a_flows_density_and_its_gradients_are_autograds():
    model = bent()
    flow = TransformedDistribution(MultivariateNormal(NORMAL.mean, torch.eye(4).double()), DipDNNTransform(model))
    slopes = torch.autograd.functional.jacobian(model.inverse, X[0], create_graph=True)
    found, expected = flow.log_prob(X[0]), NORMAL.log_prob(model.inverse(X[0])).sum() + slopes.slogdet()[1]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(value, list(model.parameters())) for value in (found, expected)))
