"""From the evidence to a phase for each meter."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from gridse.learn.start.phases.evidence import (
    favouring,
    from_angles,
    from_drops,
    from_head,
    from_likeness,
    has_double,
    tempered,
)
from gridse.learn.start.phases.groups import MOST_ROUNDS, first_phases
from gridse.learn.start.phases.series import Series

# The log-odds that overrule a label: five deviations, which chance gives to none of some thousand meters.
PLAIN = 12.5
# Few meters are between two phases, so three deviations rule that out.
PLAIN_BETWEEN = 4.5
# The drops repeat much of what the likeness says, and regulators mislead them. They decide for a meter without likes.
DROPS_SHARE = 0.25
# The log-odds of a source's label, and of what an angle shows: beyond all tempered evidence.
CERTAIN = 1e4


@dataclass(frozen=True)
class Phases:
    """The phase of each meter."""

    phases: np.ndarray
    """0, 1 or 2 for a, b or c."""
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
    head_mva: np.ndarray,
) -> Phases:
    """Each meter's phase. A label is overruled only where the evidence is plain.

    Args:
        vm_pu: Magnitudes, shape (snapshots, meters). NaN where not read, and without gross errors.
        va_rad: Angles likewise, from the source's phase a and with any shifts of transformers.
        s_mva: Complex consumption, without gaps; zero at meters that read no power.
        labels: The phase that each meter is said to be on, or -1.
        sites: A number that the meters of one bus share. They get different phases, unless they are a centre tap's.
        sources: The meters that supply the feeder. Their labels are right.
        head_mva: What each phase supplies, shape (snapshots, 3). NaN where not read.
    """
    labels, sites = np.asarray(labels), np.unique(sites, return_inverse=True)[1]
    is_source = np.isin(np.arange(len(labels)), sources)
    series = Series.of(vm_pu, s_mva * ~is_source, np.flatnonzero(is_source))
    head = tempered(from_head(series, head_mva))
    certain = favouring(np.where(is_source, labels, from_angles(va_rad, labels)), CERTAIN)
    # The labels of two meters at one site may be those of legs, which say nothing of the primary's phase.
    told = head[:, 0] + certain + favouring(np.where(np.bincount(sites)[sites] == 2, -1, labels), PLAIN)
    told[is_source] = 0
    phases = first_phases(series, told)
    for _ in range(MOST_ROUNDS):
        likeness, drops = tempered(from_likeness(series, phases, sites)), tempered(from_drops(series, phases))
        against = _against(labels, head, likeness, drops, has_double(series, phases, sites))
        scores = np.where(labels[:, None] < 0, head[:, 0] + likeness + DROPS_SHARE * drops[:, 0], against)
        before, phases = phases, _by_site(scores + certain, sites)
        if (before == phases).all():
            break
    is_second_leg = np.ones(len(sites), dtype=bool)
    is_second_leg[np.unique(3 * sites + phases, return_index=True)[1]] = False
    agreements = [told[np.arange(len(sites)), (phases + turn) % 3].sum() for turn in range(3)]
    is_named = agreements[0] - max(agreements[1:]) > PLAIN / 2 or ((labels == phases) & ~is_source).any()
    return Phases(phases, is_second_leg, bool(is_named))


def _against(
    labels: np.ndarray, head: np.ndarray, likeness: np.ndarray, drops: np.ndarray, is_double: np.ndarray
) -> np.ndarray:
    """The log-odds of each phase against the label, which is also right for a meter between it and another phase."""
    is_label = labels[:, None] == np.arange(3)
    by_head, by_likeness, by_drops = (
        each - (each * is_label).sum(axis=1, keepdims=True) for each in (head[:, 0], likeness, drops[:, 0])
    )
    head_between, drops_between = (
        each[:, 0] - np.where(is_label, -np.inf, each[:, 1]).max(axis=1, keepdims=True) for each in (head, drops)
    )
    # A meter between two phases may be most like the wrong one, which the drops reveal. But a regulator can undo
    # the drops, so they only limit what the likeness counts for, and not at all for a double of another meter.
    least = np.where(is_double, np.inf, 0)
    against_label = by_head + np.minimum(by_likeness, np.maximum(by_drops, least))
    against_between = head_between + np.minimum(by_likeness, np.maximum(drops_between, least))
    return np.where(is_label, 0, np.minimum(against_label - PLAIN, against_between - PLAIN_BETWEEN))


def _by_site(scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """The best phases that differ within each site, unless its two meters are plainly on one."""
    phases, sizes, order = scores.argmax(axis=1), np.bincount(sites), np.argsort(sites, kind="stable")
    for size, choices in (
        (2, np.array(list(product(range(3), repeat=2)))),
        (3, np.array(list(permutations(range(3))))),
    ):
        meters = order[sizes[sites[order]] == size].reshape(-1, size)
        totals = scores[meters[:, None], choices].sum(axis=2) - PLAIN / 2 * (choices[:, 0] == choices[:, 1])
        phases[meters] = choices[totals.argmax(axis=1)]
    return phases
