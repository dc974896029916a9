import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from gridse.experiments import arm, inks, strip
from gridse.experiments.options import Options
from gridse.experiments.soft_robot import actuations
from gridse.experiments.summary import mean, where
from gridse.invertible import seeded


@pytest.fixture
def tiny(monkeypatch):
    """Every count of the quick size, cut down further."""
    monkeypatch.setattr(Options, "pick", lambda _, quick, *__: min(quick, 12) if isinstance(quick, int) else quick)


def assert_fair(scores, targets):
    """Five runs, the same targets and both costs for every method, and the paper's costs for UANA."""
    assert {(record["runs"], record["targets"], record["failed"]) for record in scores} == {(5, targets, 0)}
    assert all(record["weights"] > 0 and record["inverting_s"] >= 0 for record in scores)
    assert all(r["hindsight_error"] <= r["true_error"] for r in where(scores, method="NA"))
    assert mean(scores, "paper_weights", method="UANA") > mean(scores, "weights", method="UANA")
    assert mean(scores, "paper_inverting_s", method="UANA") > 1000


def test_the_arm_by_hand():
    x = torch.tensor([[0.3, 0, 0, 0], [0, math.pi / 2, math.pi / 2, math.pi / 2]])
    torch.testing.assert_close(arm.tip(x), torch.tensor([[2, 0.3], [0.5, -0.5]]))


def test_no_ink_is_paper_and_full_inks_are_primaries():
    torch.testing.assert_close(inks.spectra(inks.OVERPRINTS), inks.PRIMARIES)
    assert inks.spectra(torch.zeros(1, 8).double()).flatten().tolist() == pytest.approx([0.9] * 31)
    half_black = torch.eye(8).double()[[inks.INKS.index("K")]] / 2
    assert inks.spectra(half_black)[0, 0] == pytest.approx(((0.9**0.5 + (0.02 + 0.88 * 10**-1.6) ** 0.5) / 2) ** 2)


@given(st.lists(st.floats(0, 1), min_size=8, max_size=8), st.integers(0, 7), st.floats(0, 1))
def test_more_ink_never_reflects_more(coverage, which, more):
    x = torch.tensor([coverage, coverage], dtype=torch.float64)
    x[1, which] += more
    assert (inks.spectra(x).diff(dim=0) <= 1e-12).all()


def test_the_strip_rests_mirrors_and_bends_in_an_arc():
    with seeded(0):
        x = actuations(1)
    bent = torch.tensor([[-0.03] * 20 + [0.03] * 20])
    rest, one, mirrored, arc = strip.shapes(torch.cat([0 * x, x, x.roll(20), bent])).view(4, -1, 2)
    assert rest[strip.TIP].tolist() == pytest.approx([0.25, 10])
    np.testing.assert_allclose(mirrored[strip.TIP], [0.5 - one[strip.TIP, 0], one[strip.TIP, 1]], atol=1e-4)
    radius = 0.5 / 0.06  # the width over the difference of the sides' strains
    from_centre = (arc[1::5] - torch.tensor([0.25 - radius, 0])).norm(dim=1)
    np.testing.assert_allclose(from_centre, radius, rtol=0.02)


def test_the_strip_is_at_its_least_energy_and_unfolded():
    with seeded(0):
        x = actuations(20)
    shapes, rest = strip.shapes(x), strip.rest_lengths(x.numpy())[0]
    assert not strip.has_folded(shapes).any() and strip.has_folded(shapes * torch.tensor([-1, 1] * 103)).all()

    def strains(free):
        points = np.concatenate([shapes[0, :6], free]).reshape(-1, 2)
        return np.sqrt(strip.STIFFNESS) * (np.linalg.norm(np.subtract(*points[strip.SPRINGS.T]), axis=1) - rest)

    assert len(strip.SPRINGS) == 262
    np.testing.assert_allclose(least_squares(strains, shapes[0, 6:].numpy(), max_nfev=5).x, shapes[0, 6:], atol=1e-3)


def test_arm(experiment, tiny):
    scores = experiment("arm", "--steps", 60, "--samples", 500)["scores"]
    assert len({record["method"] for record in scores}) == 9
    assert_fair(scores, 12)
    assert len(where(scores, method="MINI")[0]["status"]) == 12
    assert mean(scores, "true_error", method="NA") > mean(scores, "surrogate_error", method="NA")
    assert mean(scores, "true_error", method="INN, chosen by the simulator") <= mean(scores, "true_error", method="INN")


def test_printer(experiment, tiny):
    results = experiment("printer", "--steps", 20, "--samples", 300)
    assert {record["changed"] for record in results["ablations"]} == {"alpha", "beta", "members", "activations"}
    assert all(0 < record["true_error"] < 0.3 for record in results["scores"])
    assert_fair(results["scores"], 12)


def test_soft_robot(experiment, tiny):
    scores = experiment("soft-robot", "--steps", 20, "--samples", 200)["scores"]
    assert_fair(scores, 8)
    assert mean(scores, "physical", method="tandem") > mean(scores, "physical", method="NA + smoothness, bad start")
