import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gridse.experiments.looped import looped_designs
from gridse.inversion import (
    MINI,
    UANA,
    ConditionalINN,
    Ensemble,
    NeuralAdjoint,
    Tandem,
    UATandem,
    boundary,
    ink,
    pareto_front,
    single_network,
    smoothness,
    tune,
)
from gridse.inversion.descent import adam, bfgs
from gridse.inversion.within import cheapest_within
from gridse.invertible import seeded

NAN = math.nan


def process(x):
    return torch.stack([x[:, 0] + x[:, 1], x[:, 2] ** 2 + 0.5 * x[:, 0]], dim=1)


with seeded(0):
    X = torch.rand(3000, 3)
    Y = process(X)
    NOISY = Y + 0.2 * torch.randn_like(Y) * (X[:, [0]] > 0.6)


@pytest.fixture(scope="module")
def ensemble():
    with seeded(0):
        return Ensemble(3, 2, hidden=(24, 24), variance_hidden=(16,)).learn(X, NOISY, steps=500)


@pytest.fixture(scope="module")
def single():
    with seeded(0):
        return single_network(3, 2, (10, 10)).learn(X, Y, steps=600, rate=2e-2)


def test_the_uncertainties_are_where_they_belong(ensemble):
    quiet, noisy, unknown = map(ensemble.predict, (X[X[:, 0] < 0.4], X[X[:, 0] > 0.6], X + 3))
    assert noisy.aleatoric.mean() == pytest.approx(0.2**2, rel=0.3)
    assert quiet.aleatoric.mean() < noisy.aleatoric.mean() / 20
    assert unknown.epistemic.mean() > 30 * quiet.epistemic.mean()


def test_the_papers_sizes_give_its_parameter_count():
    inverse = single_network(2, 4, (100, 250, 250, 100))
    assert sum(parameter.numel() for parameter in inverse.parameters()) == 113_804


def test_the_batch_is_the_loop_over_members_and_restarts(ensemble):
    uana = UANA(ensemble.members(range(10)).double(), restarts=3, steps=8)
    torch.testing.assert_close(uana(Y[:4]).x, looped_designs(uana, Y[:4]))


def methods(ensemble, single, y, fixed):
    held = [] if fixed is None else [1]
    return {
        "NA": lambda: NeuralAdjoint(single, steps=40),
        "NA by Adam": lambda: NeuralAdjoint(single, steps=100, descent="adam"),
        "NA ensemble": lambda: NeuralAdjoint(ensemble.without_uncertainty(), steps=40, restarts=2, bounds=(0, 1)),
        "UANA": lambda: UANA(ensemble, alpha=0.01, beta=0.1, steps=40, restarts=2),
        "tandem": lambda: Tandem(single, y, fixed, steps=200, hidden=(32, 32), regularisers=[boundary(0, 1)]),
        "UA-tandem": lambda: UATandem(ensemble, y, fixed, alpha=0.01, beta=0.1, steps=150, hidden=(32, 32)),
        "INN": lambda: ConditionalINN(single, X, y, fixed_inputs=held, steps=100, blocks=2, draws=128),
        "MINI": lambda: MINI(single),
    }


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize("name", methods(None, None, None, None))
def test_every_method_inverts_with_fixed_inputs_and_masked_outputs(ensemble, single, name, is_constrained):
    y, fixed = (Y * torch.tensor([1, NAN]), X * torch.tensor([NAN, 1, NAN])) if is_constrained else (Y, None)
    inverter = methods(ensemble, single, y, fixed)[name]()
    asked = y[:6].numpy(), None if fixed is None else fixed[:6]
    designs = inverter(*asked)
    assert (process(designs.x) - y[:6]).square().nanmean() < 0.02 * Y.var()
    assert fixed is None or torch.equal(designs.x[:, 1], X[:6, 1])
    assert torch.equal(inverter(*asked).x, designs.x)
    assert designs.status == (["optimal"] * 6 if name == "MINI" else [])


def test_uana_keeps_out_of_the_noisy_range_where_it_can(ensemble):
    targets = [[first, NAN] for first in np.linspace(0.9, 1.3, 20)]
    plain, aware = (
        method(ensemble, restarts=3, steps=40, bounds=(0, 1))(targets).x for method in (NeuralAdjoint, UANA)
    )
    assert (plain[:, 0] > 0.6).any() and (aware[:, 0] < 0.6).all()


def test_mini_finds_the_global_optimum_of_an_unreachable_target(single):
    target, grid = torch.tensor([3.0, -1.0]), torch.tensor(list(itertools.product(np.linspace(0, 1, 21), repeat=3)))
    found = MINI(single, bounds=(0, 1))(target)
    assert (single(found.x) - target).abs().sum() <= (single(grid.float()) - target).abs().sum(dim=1).min() + 1e-4


def test_mini_says_when_its_time_ran_out():
    with seeded(0):
        large = single_network(3, 2, (60, 60)).learn(X, Y, steps=10)
    found = MINI(large, time_limit_s=1e-4)(Y[:1])
    assert found.status[0].startswith("time limit")
    assert found.x.isnan().all() == found.status[0].endswith("no design")


def test_the_flow_inverts_and_knows_its_determinant(single):
    flow = ConditionalINN(single, X, Y, steps=20, blocks=3).flow.double()
    x, condition = X[:1].double(), Y[:1].double()
    z, log_determinant = flow(x, condition)
    torch.testing.assert_close(flow.inverse(z, condition), x)
    slopes = torch.autograd.functional.jacobian(lambda x: flow(x, condition)[0], x)[0, :, 0]
    torch.testing.assert_close(torch.linalg.slogdet(slopes)[1], log_determinant[0])


@given(st.integers(1, 6), st.integers(0, 99), st.sampled_from([adam, bfgs]))
def test_both_descents_find_the_nearest_point_of_a_box(width, seed, descent):
    with seeded(seed):
        centres, weights = 2 * torch.randn(4, width).double(), 0.2 + torch.rand(width)
    low, high = -torch.ones(width).double(), torch.ones(width).double()
    found = descent(lambda x: ((x - centres).square() * weights).sum(dim=1), 0 * centres, low, high, 80)
    torch.testing.assert_close(found, centres.clamp(-1, 1), atol=1e-2, rtol=0)


def test_the_regularisers_by_hand():
    x = torch.tensor([[-0.5, 0.0, 1.5, 0.2, 0.4, 0.6]])
    assert boundary(0, 1, 3)(x).item() == pytest.approx(0.5)
    assert ink(2, [0, 2])(x).item() == pytest.approx(2)
    assert smoothness(1, chains=2)(x).item() == pytest.approx(0.25)


def test_tuning_takes_five_runs_and_refines_the_best():
    tuned = tune(lambda alpha, beta: abs(math.log(alpha / 3)) if alpha > 0.1 else NAN)
    assert len(tuned.errors) == 5
    assert (tuned.alpha, tuned.beta) == pytest.approx((10**0.5, 10**1.5))


def test_the_pareto_front_trades_misfit_for_certainty(ensemble):
    front = pareto_front(ensemble, [1.9, NAN], [NAN, NAN, 0.5], population=30, generations=25)
    assert (front.uncertainty.diff() <= 0).all() and (front.x[:, 2] == 0.5).all()
    assert front.misfit[0] < 1e-3 and front.x[0, 0] > 0.8 and front.x[-1, 0] < 0.6


def test_the_cheapest_design_within_limits_by_hand():
    def predict(x):
        return 2 - x[:, :1] - 3 * x[:, 1:], torch.full_like(x[:, :1], 0.1**2)

    options = {"costs": torch.tensor([1.0, 10.0]).double(), "sigmas": 2, "tolerance": 1e-6}
    found = cheapest_within(predict, (0, 1), torch.tensor([0.9, 1.0]).double(), **options)
    assert found.is_within and found.x.tolist() == pytest.approx([0.9, 0.1], abs=1e-5)
    short = cheapest_within(predict, (0, 1), torch.tensor([0.5, 0.1]).double(), **options)
    assert not short.is_within and short.x.tolist() == pytest.approx([0.5, 0.1])


def test_an_ensemble_is_saved_whole(ensemble, tmp_path):
    for original in (ensemble, ensemble.without_uncertainty()):
        original.save(tmp_path / "ensemble")
        assert all(map(torch.equal, Ensemble.load(tmp_path / "ensemble").predict(X), original.predict(X)))


def test_faults_are_named(ensemble, single):
    tandem = Tandem(single, Y, steps=1)
    for work, cause in (
        (lambda: tandem(Y[:2], [0.5, NAN, NAN]), "other inputs fixed"),
        (lambda: tandem(X), r"shape \(rows, 2\)"),
        (lambda: tandem([NAN, NAN]), "asks for nothing"),
        (lambda: UANA(single), "variance networks"),
        (lambda: MINI(ensemble), "single ReLU"),
        (lambda: Ensemble(3, 2).learn(X, Y * NAN), "no missing value"),
    ):
        with pytest.raises(ValueError, match=cause):
            work()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_it_all_runs_on_cuda():
    with seeded(0):
        ensemble = Ensemble(3, 2, hidden=(24, 24)).cuda().learn(X, Y, steps=500)
    for inverter in (UANA(ensemble, alpha=0.01, beta=0.1), UATandem(ensemble, Y, alpha=0.01, beta=0.1, steps=300)):
        x = inverter(Y[:20]).x
        assert x.is_cuda and (process(x.cpu()) - Y[:20]).square().mean() < 0.02 * Y.var()
