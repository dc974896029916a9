"""From the evidence to a phase for each meter."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from gridse.training.phases.evidence import from_angles, from_drops, from_head, from_likeness
from gridse.training.phases.series import Series, dots

# The log-odds that overrule a label: five deviations, which chance gives to none of some thousand meters.
PLAIN = 12.5
# No model here is exact, so log-odds beyond this grow only as their logarithm, and one source cannot drown another.
TRUSTED = 20.0
# The groups settle in a few rounds; this bounds those that go round in circles.
MOST_ROUNDS = 12
# Directions from which to split the meters into three groups, over the third of a turn that the groups repeat in.
STARTS = 12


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
    head = _tempered(from_head(series, head_mva))
    certain = np.where(is_source, labels, from_angles(va_rad, labels))
    known = head[:, 0] + _favouring(certain, 100 * TRUSTED)
    # The labels of two meters at one site may be those of legs, which say nothing of the primary's phase.
    naming = known + _favouring(np.where(np.bincount(sites)[sites] == 2, -1, labels), PLAIN)
    is_told = (np.ptp(naming, axis=1) > PLAIN / 2) & ~is_source
    phases = _named(series, _grouped(series, sites, naming, is_told), naming * ~is_source[:, None])
    for _ in range(MOST_ROUNDS):
        likeness, drops = _tempered(from_likeness(series, phases, sites)), _tempered(from_drops(series, phases))
        scores = np.where(
            labels[:, None] < 0, head[:, 0] + (likeness + drops[:, 0]) / 2, _against(labels, head, likeness, drops)
        )
        before, phases = phases, _by_site(scores + _favouring(certain, 100 * TRUSTED), sites)
        if (before == phases).all():
            break
    is_second_leg = np.ones(len(sites), dtype=bool)
    is_second_leg[np.unique(3 * sites + phases, return_index=True)[1]] = False
    is_named = (is_told | ((labels == phases) & ~is_source)).any()
    return Phases(phases, is_second_leg, bool(is_named))


def _tempered(evidence: np.ndarray) -> np.ndarray:
    best = evidence.max(axis=tuple(range(1, evidence.ndim)), keepdims=True)
    return -TRUSTED * np.log1p((best - evidence) / TRUSTED)


def _favouring(phases: np.ndarray, log_odds: float) -> np.ndarray:
    return log_odds * (phases[:, None] == np.arange(3))


def _grouped(series: Series, sites: np.ndarray, naming: np.ndarray, is_told: np.ndarray) -> np.ndarray:
    """Three groups of meters whose magnitudes move alike, from what is told if that covers most of them."""
    if is_told.mean() > 0.5 or series.swings.any(axis=0).sum() < 3:
        return naming.argmax(axis=1)
    # Without what they share, the phases' swings lie in a plane, a third of a turn apart.
    products = series.swings.T @ series.swings
    plane = np.linalg.eigh(products)[1][:, -2:] @ [1, 1j]
    groups = []
    for start in np.arange(STARTS) / STARTS:
        phases = np.floor(np.angle(plane) * 3 / (2 * np.pi) + start).astype(int) % 3
        for _ in range(MOST_ROUNDS):
            members = _favouring(phases, 1.0)
            sums = products @ members
            lengths = np.sqrt(np.maximum(dots(members, sums), 1e-9))
            phases = ((sums - members * products.diagonal()[:, None]) / lengths).argmax(axis=1)
        groups.append((-lengths.sum(), start, phases))
    return _by_site(from_likeness(series, min(groups)[2], sites), sites)


def _named(series: Series, groups: np.ndarray, naming: np.ndarray) -> np.ndarray:
    """The names that agree best with what is told. The rotation also shows in how loads act on the other phases."""
    names = [np.array(name)[groups] for name in permutations(range(3))]
    each = np.arange(len(groups))
    rotations = [np.log1p(from_drops(series, phases)[each, 0, phases] / TRUSTED).sum() for phases in names[:2]]
    told = [naming[each, phases].sum() for phases in names]
    return names[int(np.argmax(np.array(rotations)[[0, 1, 1, 0, 0, 1]] + told))]


def _against(labels: np.ndarray, head: np.ndarray, likeness: np.ndarray, drops: np.ndarray) -> np.ndarray:
    """The log-odds of each phase against the label, which is also right for a meter between it and another phase."""
    is_label = labels[:, None] == np.arange(3)
    allowed = np.stack([is_label, ~is_label], axis=1)
    by_head, by_drops = (
        each[:, 0] - np.where(allowed, each, -np.inf).max(axis=(1, 2))[:, None] for each in (head, drops)
    )
    by_likeness = likeness - (likeness * is_label).sum(axis=1, keepdims=True)
    # A regulator can mislead either reading of the magnitudes, so both must agree.
    return np.where(is_label, 0, by_head + np.minimum(by_likeness, by_drops) - PLAIN)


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
