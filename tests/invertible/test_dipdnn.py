import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gridse.invertible import DipDNN, fit
from gridse.invertible.affine import precondition


def shaken(features, blocks, seed=0, slope=None, size=0.3):
    torch.manual_seed(seed)
    net = DipDNN(features, blocks=blocks, slope=slope).double()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += size * torch.randn_like(parameter) * parameter.requires_grad
    return net


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 99), st.sampled_from([None, 0.5]))
def test_round_trips_both_ways(features, blocks, seed, slope):
    net = shaken(features, blocks, seed, slope)
    x = torch.randn(2, 7, features, dtype=torch.float64)
    assert (net.inverse(net(x)) - x).abs().max() < 1e-10
    assert (net(net.inverse(x)) - x).abs().max() < 1e-10


def test_a_layer_is_the_papers():
    net = shaken(4, 1, slope=0.2)
    layers, x = net.layers, torch.randn(9, 4, dtype=torch.float64)
    layers.kink.data.zero_()
    (lower, upper), leaky = layers.weights(), torch.nn.LeakyReLU(0.2)
    assert torch.equal(lower, lower.tril()) and torch.equal(upper, upper.triu())
    assert torch.allclose(net(x), leaky(leaky(x @ lower.T + layers.bias[0]) @ upper.T + layers.bias[1]), atol=1e-6)


def test_diagonals_and_slopes_cannot_reach_zero():
    net = DipDNN(3)
    net.layers.log_diagonal.data.fill_(-1e9)
    net.layers.log_slope.data.fill_(-1e9)
    assert net.layers.weights().diagonal(dim1=1, dim2=2).min() > 0.04
    assert net.layers.slopes().min() > 0.04


def test_the_penalty_is_the_size_of_the_inverse_weights():
    net = shaken(5, 2)
    expected = torch.linalg.inv(net.layers.weights()).square().sum() / (4 * 5)
    assert torch.allclose(net.penalty(), expected)


def test_narrow_inputs_are_padded_with_zeros():
    net, x = shaken(5, 2), torch.randn(6, 3, dtype=torch.float64)
    assert torch.allclose(net.inverse(net(x)), torch.cat([x, torch.zeros(6, 2)], dim=1))
    with pytest.raises(ValueError, match="5 wide"):
        net(torch.zeros(1, 6))


def test_gradients_reach_every_parameter_through_the_inverse():
    net = shaken(4, 2)
    net.inverse(torch.randn(50, 4, dtype=torch.float64)).square().sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in net.parameters())


def test_preconditioning_starts_at_the_linear_fit_despite_constant_and_collinear_columns():
    torch.manual_seed(0)
    y = torch.randn(200, 4, dtype=torch.float64)
    y[:, 1], y[:, 3] = 1.04, 0.5 * y[:, 2]
    slope = torch.randn(4, 4, dtype=torch.float64)
    net = DipDNN(4).double()
    precondition(net.x_end, net.y_end, slope, y @ slope + 3, y)
    assert torch.allclose(net.inverse(y), y @ slope + 3, atol=1e-3)
    assert torch.allclose(net(net.inverse(y)), y, atol=1e-9)


def test_training_learns_a_monotone_function():
    torch.manual_seed(0)
    net, x = DipDNN(2), torch.rand(500, 2) * 4 - 2
    y = torch.stack([x[:, 0] + 0.3 * x[:, 1].abs(), torch.sinh(x[:, 1])], dim=1)

    def loss(x, y):
        return (net.inverse(y) - x).square().mean()

    before = loss(x, y).item()
    curve = fit(net, loss, [x, y], lambda: loss(x, y), steps=400, rate=3e-2)
    assert loss(x, y).item() == pytest.approx(min(curve.validation))
    assert min(curve.validation) < before / 50


def test_training_stops_early_and_keeps_the_best_state():
    line = torch.nn.Linear(1, 1)
    start = line.bias.item()
    data = [torch.zeros(9, 1)]
    curve = fit(line, lambda x: line(x).mean(), data, lambda: (line.bias - start).abs().sum(), steps=400, rate=0.1)
    assert curve.steps[-1] < 400
    assert line.bias.item() == start
