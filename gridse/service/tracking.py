"""Estimate one snapshot after another, with what the earlier ones showed of switching and outages."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gridse.estimation.operated import Carried
from gridse.estimation.outcome import Outcome
from gridse.estimation.situation import Situation
from gridse.estimator import Estimator
from gridse.network.switching import USUAL, Change
from gridse.service.rules import WINDOW
from gridse.tables.schema import STATES, Channel, Deviations
from gridse.tables.snapshots import Snapshots

# A configuration is followed while it reaches this probability in the window: ten times that of one with no evidence.
LEAST_FOLLOWED = 1e-3
# Repaired meters and the readings' noise are looked at again after so many snapshots, and sooner at the start.
SUITED_SNAPSHOTS = 500


@dataclass(frozen=True)
class Belief:
    """What one snapshot hands to the next, in a form that JSON can hold."""

    before: list = field(default_factory=lambda: [[[], 1.0]])
    """Each followed configuration's changes, and its probability just before the window."""
    unexplained: int = 0
    """For how many snapshots in a row no configuration has fitted."""


class Tracker:
    """A model, kept suited to a live feed."""

    def __init__(self, model: Estimator, deviations: Deviations) -> None:
        self.model, self.suited, self._deviations = model, model, deviations
        self._twins, self._channels = model.learned.twins(), set[Channel]()
        self._count = 0

    def assess(self, window: Snapshots, belief: Belief) -> tuple[Outcome, Belief]:
        """The outcome of the last of some snapshots, and the belief for the window that follows."""
        window = _without_unread(window)
        self._suit(window)
        suited, before = self.suited, {frozenset(Change(*c) for c in some): share for some, share in belief.before}
        # A search is slow. While it finds nothing, it is tried after 1, 2, 4 and so on snapshots, and once a window.
        carried = Carried(before, may_search=(belief.unexplained % WINDOW).bit_count() <= 1)
        known = suited.prepared(window, self._deviations)
        whole = Situation.of(self._twins, known, window.of_quantities(STATES), carried)
        situation, found = whole.latest(), whole.operated
        readings = suited.layout.wiring.by_node(window.rows(slice(-1, None)))
        explain = partial(suited.explain, window, self._deviations)
        outcome = Outcome.of(suited.learned, readings, situation, situation.estimate("refined"), explain, list)
        if (found.is_unexplained and carried.may_search) or not before.keys() >= set(found.configurations):
            self._twins = suited.learned.twins()  # a search leaves 200 MB of twins behind on 1,000 nodes
        before = dict(found.after_first) if len(window) == WINDOW else before
        followed = [
            [sorted(one), before.get(one, 0.0)]
            for one, most in zip(found.configurations, found.probabilities.max(axis=0), strict=True)
            if one == USUAL or most > LEAST_FOLLOWED
        ]
        return outcome, Belief(followed, belief.unexplained + 1 if found.is_unexplained else 0)

    def _suit(self, window: Snapshots) -> None:
        self._count += 1
        is_time = self._count % SUITED_SNAPSHOTS == 0 or (self._count <= WINDOW and self._count.bit_count() == 1)
        if is_time or not self._channels.issuperset(window.channels):
            self.suited = self.model.suited_to(window, self._deviations)
            self._twins, self._channels = self.suited.learned.twins(), set(window.channels)


def _without_unread(window: Snapshots) -> Snapshots:
    """A switch keeps its channel, since many report only when they change."""
    is_kept = ~np.isnan(window.values).all(axis=0)
    if is_kept.all():
        return window
    columns = [n for n, channel in enumerate(window.channels) if is_kept[n] or channel.quantity in STATES]
    return window.columns(columns)
