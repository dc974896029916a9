"""Turn the phases of whole subtrees for as long as the likelihood grows, and say how sure each phase then is."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, logsumexp

from gridse.learn.start.graph.mutuals import SHARE_SPREAD
from gridse.learn.start.phases.connections import BACK, STEPS
from gridse.learn.start.phases.joining import joined
from gridse.learn.start.phases.slopes import FIRST_COUPLING, Model, Slopes

# Each proposed tree starts from cleaner slopes than the last. Behind a fast regulator it takes five to settle.
PROPOSALS = 8
# The log-odds with which a proposal keeps to the phases so far. More would keep their faults as well.
KEEPING = 1.0
# Enough for a label to outweigh what any one join shows.
INSISTING = 1000.0
# A proposal needs a few turns at most; this bounds those that go round in circles.
MOST_TURNS = 20
# A smaller gain in log-likelihood is a tie.
LEAST_GAIN = 0.01


def group_phases(slopes: Slopes, told: np.ndarray, is_source: np.ndarray, own_z_pu: float) -> tuple[np.ndarray, bool]:
    """The log-probability of each group's phases, given the log-odds from elsewhere; and whether they are named.

    If nothing names the phases, the probabilities are relative to the largest part of the feeder.
    """
    coupling = FIRST_COUPLING
    rows = slopes.referred(is_source)
    known = told
    best = None
    regression = slopes
    for number in range(PROPOSALS):
        # Two meters share less than all of their own impedance.
        subtrees, phases = joined(*rows, slopes.information, coupling, known, own_z_pu / 2)
        model = _turned(slopes, Model.fitted(slopes, subtrees, phases, coupling), told)
        model = Model.fitted(slopes, subtrees, model.phases, model.likeliest_coupling(slopes))
        best = min(best or model, model, _mirrored(model, told), key=lambda one: _cost(slopes, one, told))
        coupling = best.coupling
        slopes = regression.allowing_for(best.z_pu)
        rows = slopes.cleaned(best.z_pu)
        # Every other proposal keeps to what is told, so that labels are overruled only by a tree that beats theirs.
        known = told * (INSISTING if number % 2 else 1) + KEEPING * np.eye(3)[best.phases]
    assert best is not None
    return _marginals(best, best.turn_evidence(slopes), told)


def _cost(slopes: Slopes, model: Model, told: np.ndarray) -> float:
    """The negative log-likelihood, with a noise that may be larger than the regression's."""
    dispersion = slopes.misfit(model.z_pu) / slopes.count
    misfit = slopes.count * (min(dispersion, 1) + np.log(max(dispersion, 1)))
    oddness = np.abs(model.coupling / model.coupling[0] - FIRST_COUPLING / FIRST_COUPLING[0]) / SHARE_SPREAD
    return (misfit + oddness @ oddness) / 2 - _by_turn(told, model.phases)[:, 0].sum()


def _mirrored(model: Model, told: np.ndarray) -> Model:
    """With two phases exchanged throughout. The slopes stay the same, so only the coupling's prior tells them apart."""
    steps = _by_turn(told, -model.phases).sum(axis=0).argmax()
    return replace(model, phases=(steps - model.phases) % 3, coupling=model.coupling[BACK])


def _by_turn(told: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Log-odds by phase, as log-odds by the steps after these phases."""
    return np.take_along_axis(told, (phases[:, None] + np.arange(3)) % 3, axis=1)


def _turned(slopes: Slopes, model: Model, told: np.ndarray) -> Model:
    """Make the best turns. Each is judged with the rest at rest, so only a third of the groups turn at once."""
    subtrees = model.subtrees
    for _ in range(MOST_TURNS):
        scores = model.turn_evidence(slopes) + subtrees @ _by_turn(told, model.phases)
        gains = scores.max(axis=1) - scores[:, 0]
        if gains.max() < LEAST_GAIN:
            break
        steps = np.zeros(len(told), dtype=int)
        for subtree in np.argsort(-gains)[: np.sum(gains >= max(gains.max() / 3, LEAST_GAIN))]:
            members = subtrees[subtree]
            if not steps.any() or (not steps[members].any() and np.mean(members | (steps > 0)) < 1 / 3):
                steps[members] = scores[subtree].argmax()
        model = Model.fitted(slopes, subtrees, (model.phases + steps) % 3, model.coupling)
    return model


def _marginals(model: Model, evidence: np.ndarray, told: np.ndarray) -> tuple[np.ndarray, bool]:
    """Sum over the turns of every subtree against the one above it, by a pass up the tree and a pass down."""
    groups = len(told)
    sizes = model.subtrees.sum(axis=1)
    parents = np.full(len(sizes), -1)
    tops = np.arange(groups)
    links = log_softmax(evidence, axis=1)
    for fork in range(groups, len(sizes)):
        children = np.unique(tops[model.subtrees[fork]])
        parents[children] = tops[model.subtrees[fork]] = fork
        # A fork has one relative turn, which its smaller side stands for.
        if (larger := children[sizes[children].argmax()]) >= groups:
            links[larger] = [0, -np.inf, -np.inf]
    beliefs = np.pad(_by_turn(told, model.phases), ((0, groups - 1), (0, 0)))
    upwards = np.zeros_like(beliefs)
    for subtree, parent in enumerate(parents[:-1]):
        upwards[subtree] = log_softmax(logsumexp(links[subtree][STEPS] + beliefs[subtree], axis=1))
        beliefs[parent] += upwards[subtree]
    is_named = log_softmax(beliefs[-1]).max() > np.log(0.9)
    if not is_named:
        beliefs[-1, np.arange(3) != beliefs[-1].argmax()] = -np.inf
    for subtree, parent in reversed(list(enumerate(parents[:-1]))):
        above = log_softmax(beliefs[parent] - upwards[subtree])
        beliefs[subtree] += logsumexp(links[subtree][STEPS] + above[:, None], axis=0)
    return log_softmax(_by_turn(beliefs[:groups], -model.phases), axis=1), bool(is_named)
