"""From all the evidence to a phase for each meter, and its probability."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from scipy.special import softmax

from gridse.learn.start.phases.direct import from_angles, from_flows
from gridse.learn.start.phases.groups import Groups
from gridse.learn.start.phases.series import LEAST_SNAPSHOTS, Series
from gridse.learn.start.phases.slopes import Slopes
from gridse.learn.start.phases.turning import group_phases

# Of a label's phase against each other one: about one label in twenty is wrong in a utility's records.
LABEL_LOG_ODDS = np.log(0.95 / 0.025)
# A label is overruled only if another phase is this much likelier. Chance then overrules one true label in a million.
OVERRULING_LOG_ODDS = np.log(1e4)
# Less than a week of hours measures its own noise too poorly, and counts only in proportion.
TRUSTED_SNAPSHOTS = 168
# The log-odds of what an angle shows: beyond all other evidence.
CERTAIN = 1e9


@dataclass(frozen=True)
class Phases:
    """The phase of each meter."""

    phases: np.ndarray
    """0, 1 or 2 for a, b or c."""
    probabilities: np.ndarray
    """That each phase is right. If the phases are not named, that it is right relative to most other meters'."""
    is_second_leg: np.ndarray
    """Whether it is the second of two legs of a centre tap, which both have the phase of their primary."""
    is_named: bool
    """If not, the phases are in the right rotation, but any of them may be the one that the utility calls a."""


def find_phases(
    vm_pu: np.ndarray,
    va_rad: np.ndarray,
    s_mva: np.ndarray,
    labels: np.ndarray,
    sites: np.ndarray,
    sources: np.ndarray,
    flows_mw: np.ndarray,
) -> Phases:
    """Each meter's phase. A label is overruled only where the evidence is plain.

    Args:
        vm_pu: Magnitudes in time order, shape (snapshots, meters). NaN where not read, and without gross errors.
        va_rad: Angles likewise, from the source's phase a and with any shifts of transformers.
        s_mva: Complex consumption, without gaps; zero at meters that read no power.
        labels: The phase that each meter is said to be on, or -1.
        sites: A number that the meters of one bus share. They get different phases, unless they are a centre tap's.
        sources: The meters that supply the feeder. Their labels are right.
        flows_mw: What any meters of a source or a line read by phase, shape (snapshots, meters, 3). NaN where not read.
    """
    labels = np.asarray(labels)
    sites = np.unique(sites, return_inverse=True)[1]
    is_source = np.isin(np.arange(len(labels)), sources)
    by_angle = from_angles(va_rad, labels)
    # The labels of two meters at one site may be those of legs, which say nothing of the primary's phase.
    by_label = LABEL_LOG_ODDS * _one_hot(np.where(np.bincount(sites)[sites] == 2, -1, labels))
    told = by_label - CERTAIN * (1 - _one_hot(by_angle)) * (by_angle >= 0)[:, None]
    # A source's voltmeters name no phase, since a transformer's shift and its X/R can together mimic any turn.
    told[is_source] = 0
    log_odds = told
    is_named = False
    if len(vm_pu) >= LEAST_SNAPSHOTS:
        s_mva = s_mva * ~(is_source | _is_share_of_total(s_mva, sites))
        log_odds, is_named = _from_history(Series.of(vm_pu, s_mva, flows_mw), told, is_source)
        log_odds = told + min(len(vm_pu) / TRUSTED_SNAPSHOTS, 1) * (log_odds - told)
    phases, probabilities = _by_site(log_odds - by_label, labels, sites)
    phases[is_source] = labels[is_source]
    probabilities[is_source] = 1
    is_second_leg = np.ones(len(sites), dtype=bool)
    is_second_leg[np.unique(3 * sites + phases, return_index=True)[1]] = False
    is_named |= bool((((labels == phases) | (by_angle >= 0)) & ~is_source).any())
    return Phases(phases, probabilities, is_second_leg, is_named)


def _one_hot(phases: np.ndarray) -> np.ndarray:
    """A row of zeros for the phase -1."""
    return (phases[:, None] == np.arange(3)).astype(float)


def _is_share_of_total(s_mva: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Whether all the meters of a site have one power, which then says nothing of their phases."""
    sizes = np.abs(s_mva).sum(axis=0)
    counts = np.bincount(sites)[sites]
    return (counts > 1) & np.isclose(counts * sizes, np.bincount(sites, sizes)[sites], rtol=1e-6, atol=0)


def _from_history(series: Series, told: np.ndarray, is_source: np.ndarray) -> tuple[np.ndarray, bool]:
    """The log-odds of each meter's phases, what is `told` included; and whether the phases are named."""
    told = told + from_flows(series)
    groups = Groups.of(series, is_source)
    members = groups.members
    pq = np.hstack([series.p_mw @ members, series.q_mvar @ members])
    voltmeters = np.maximum(series.drops.any(axis=0) @ members, 1)
    slopes = Slopes.of(series.drops @ members / voltmeters, pq, series.factors)
    log_probabilities, is_named = group_phases(slopes, members.T @ told, is_source @ members > 0, series.own_z_pu)
    return groups.meter_phases(log_probabilities, told), is_named


def _by_site(evidence: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest phases and their probabilities. Those of one site differ, unless its two meters are legs."""
    phases = np.empty(len(sites), dtype=int)
    probabilities = np.empty(len(sites))
    sizes = np.bincount(sites)[sites]
    order = np.argsort(sites, kind="stable")
    for size in np.unique(sizes):
        together = size if size <= 3 else 1
        choices = np.array(list(permutations(range(3)) if size == 3 else product(range(3), repeat=together)))
        meters = order[sizes[order] == size].reshape(-1, together)
        is_legs = (size == 2) & (choices[:, 0] == choices[:, -1])
        wrong_labels = ((labels[meters][:, None] != choices) & (labels[meters][:, None] >= 0)).sum(axis=2)
        # Legs are taken to be as rare as a wrong label, and need half as much proof.
        scores = evidence[meters[:, None], choices].sum(axis=2) - LABEL_LOG_ODDS * np.where(is_legs, 1, wrong_labels)
        best = (scores - OVERRULING_LOG_ODDS * np.where(is_legs, 0.5, wrong_labels > 0)).argmax(axis=1)
        phases[meters] = choices[best]
        agrees = choices == choices[best][:, None]
        probabilities[meters] = (softmax(scores, axis=1)[..., None] * agrees).sum(axis=1)
    return phases, probabilities
