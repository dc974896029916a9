"""The parts of the fit, against dense algebra, differences of the cost, and a function with a known least."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gridse.device import CPU
from gridse.learn.fit.guess import Guess
from gridse.learn.fit.objective import Objective
from gridse.learn.fit.optimiser import MOST_ROUNDS, Stop, minimise
from gridse.learn.start.first_twin import from_history
from gridse.learn.start.readings import Readings
from gridse.linear.elimination import Elimination, subtree_groups
from gridse.linear.places import SCALED
from gridse.linear.switches import Switches, gain_of

quick = settings(max_examples=25, deadline=None, derandomize=True)


@quick
@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 8))
def test_an_elimination_along_any_tree_is_that_of_the_dense_matrix(seed, count, front):
    rng = np.random.default_rng(seed)
    parents = np.append(-1, rng.integers(np.arange(1, count)))
    dense = np.diag(rng.choice([-1, 1], count) * rng.uniform(count, 2 * count, count))
    dense[np.arange(1, count), parents[1:]] = dense[parents[1:], np.arange(1, count)] = rng.uniform(0.5, 1, count - 1)
    scale = 10 ** rng.uniform(-6, 6, count)
    matrix, inverse = dense * np.outer(scale, scale), np.linalg.inv(dense) / np.outer(scale, scale)
    system = Elimination(sparse.csr_array(matrix), subtree_groups(parents, np.ones(count), front))

    right, eye = rng.normal(size=count) * scale, sparse.eye_array(count, format="csr")
    np.testing.assert_allclose(system.solve_closely(right), inverse @ right, rtol=1e-8)
    np.testing.assert_allclose(system.between(eye[1:], eye[parents[1:]]), inverse[np.arange(1, count), parents[1:]])
    assert system.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1] + 2 * np.log(scale).sum())


def linear_model(rng, readings):
    """Eight errors that show in twelve readings, and minus twice the log-evidence as a function of their variances."""
    effects = rng.normal(size=(12, 8))
    z = readings(effects) + rng.normal(size=12)

    def cost(variances):
        covariance = np.eye(12) + effects * variances @ effects.T
        return z @ np.linalg.solve(covariance, z) + np.linalg.slogdet(covariance)[1]

    gram = effects.T @ effects
    return Switches((z @ effects)[:, None], gram.diagonal(), gram.__getitem__), cost


@quick
@given(st.integers(0, 10**6))
def test_what_an_error_gains_after_others_is_the_fall_of_the_evidences_cost(seed):
    rng = np.random.default_rng(seed)
    switches, cost = linear_model(rng, lambda effects: effects @ rng.normal(size=8))
    variances, more = rng.uniform(0.1, 5, 8) * (np.arange(8) < 3), rng.uniform(0.1, 5, 8)
    falls = [cost(variances) - cost(variances + one) for one in np.diag(more)]
    np.testing.assert_allclose(gain_of(more, *switches.given(dict(enumerate(variances[:3])))), falls, atol=1e-9)


def test_the_draws_share_an_error_between_two_places_that_fit_alike():
    def twins(effects):
        effects[:, 1] = effects[:, 0]
        return 5 * effects[:, 0]

    rng = np.random.default_rng(0)
    switches, _ = linear_model(rng, twins)
    prices = 20 + 2 * np.log(3) * (np.arange(8) == 1)
    drawn = switches.draws(np.zeros(8, dtype=bool), np.full(8, 25.0), prices, 400, rng)
    shares = np.bincount([error for changes in drawn for error in changes], minlength=8) / len(drawn)
    np.testing.assert_allclose(shares, [0.75, 0.25, 0, 0, 0, 0, 0, 0], atol=0.07)


@dataclass(frozen=True)
class Bowl:
    """x squared, whose steps are `length` times too long."""

    x: float
    length: float
    tolerance = 1e-6

    @property
    def cost(self):
        return self.x**2

    promise = hope = cost

    def stepped(self, reach):
        return replace(self, x=self.x * (1 - reach * self.length))

    def corrected(self, count):
        return None


@pytest.mark.parametrize(
    ("length", "stop"), [(1, Stop.converged), (4, Stop.converged), (-1, Stop.stalled), (0.01, Stop.exhausted)]
)
def test_the_optimiser_never_lets_the_cost_rise_and_says_why_it_stopped(length, stop):
    descent = minimise(Bowl(1.0, length), "")
    assert descent.stop is stop
    assert (np.diff(descent.costs) < 0).all() and len(descent.costs) <= MOST_ROUNDS + 1
    assert (descent.best.cost < 1e-5) == (stop is Stop.converged)


@pytest.fixture(scope="module")
def objective(bus8):
    """At the least."""
    layout = bus8.estimator.layout
    known = layout.known(bus8.history.rows(slice(1000)).read("phasor"))
    priors = from_history(Readings.screened(layout, known.values, known.stds), None, CPU)
    return minimise(Objective.at(priors, Guess.first(priors)), "").best


@pytest.mark.parametrize("kind", ["impedance", "voltmeter", "flow meter"])
def test_the_step_undoes_a_disturbance_and_gains_what_it_promised(objective, kind):
    priors, guess, places = objective.priors, objective.guess, objective.priors.equipment.places
    if kind == "impedance":
        guess = replace(guess, impedances=guess.impedances * np.where(np.arange(len(guess.impedances)) == 2, 1.1, 1))
    else:
        place = places.voltage[0, 3:4] if kind == "voltmeter" else places.flow[:1]
        error = priors.lasting.at(place, SCALED).indices[0]
        guess = replace(guess, lasting=guess.lasting + 0.002 * (np.arange(len(guess.lasting)) == error))
    disturbed = Objective.at(priors, guess)
    rise = disturbed.cost - objective.cost
    assert rise > 30
    assert disturbed.promise == pytest.approx(rise, rel=0.25)
    assert disturbed.corrected(0).cost - objective.cost < 0.1 * rise
