"""The audit: follow the strongest lead, correct the readings by its best story, and look again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.auditing.bands import DOUBTED_SHARE, VARYING_SHARE, Bands, doubted, freed, lifted
from gridse.auditing.evidence import Evidence
from gridse.auditing.inquiry import Inquiry, Weighed
from gridse.auditing.meters import Meters
from gridse.auditing.scan import Scan
from gridse.auditing.spikes import LEAST_SNAPSHOTS, examinable
from gridse.auditing.stories import pattern_of
from gridse.auditing.switching import with_switching
from gridse.auditing.telling import told
from gridse.claims import is_claimed
from gridse.model.faults import Fault, Remedy
from gridse.model.problem import Problem
from gridse.progress import track
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step
from gridse.threads import one_blas_thread

# The periods that are tried begin and end at so many points. The chosen one is then refined.
BLOCKS = 32
# Anything shorter is for the estimator's own test of each snapshot.
LEAST_PERIOD = pd.Timedelta(hours=12)
# Points times snapshots, whose scores take 400 MB. Of more snapshots a sample is audited.
MOST_CELLS = 10_000_000
MOST_ROUNDS, ROUNDS_PER_METER = 20, 0.05
# Suspects need only show when the first large fault began.
SUSPECT_ROUNDS, SUSPECT_SNAPSHOTS = 8, 2000
# A weak lead may be the trace of a swap. The search ends when so many in a row have shown no fault.
# One round follows leads in up to so many periods.
MOST_FRUITLESS, MOST_LEADS = 2, 4
# The probability of a fault below which a story is not worth trying again.
LEAST_RETRIED = 0.1
# A size is corrected while its steps halve and exceed one deviation, but no more than so many times.
MOST_RESIZINGS = 3
# A fault's shadow raises every voltmeter's misfit. Until all are found, no more than this is put down to the twin.
MOST_FIRST_LEVEL = 2.0
# Of the default deviations. Against finer readings, the twin's last digits would pass for faults.
FINEST_SHARE = 0.05
SIZELESS = ("reversed", "swapped", "clock", "noisy")


def find_faults(problem: Problem, readings: Snapshots, fitted_snapshots: int) -> list[Fault]:
    """What the readings show against a twin, in the order found. Without `fitted_snapshots` they are its history."""
    if len(readings) < LEAST_SNAPSHOTS:
        return []
    with one_blas_thread():
        search = _Search(lifted(problem), readings, fitted_snapshots, VARYING_SHARE, len(readings))
        search.run(MOST_ROUNDS + int(ROUNDS_PER_METER * len(problem.loads.buses)))
        # Each story was chosen while other faults were still in the readings, and is now tried without them.
        search.retry([one for one in search.found if one.is_fault > LEAST_RETRIED])
        if len(search.claimed) < len(search.found):
            search.use(search.claimed)
            search.retry(search.claimed)
    return search.faults()


def find_suspects(problem: Problem, history: Snapshots) -> list[Fault]:
    """What a twin may have taken in from its history, as a moving tap or as a load without a meter."""
    with one_blas_thread():
        search = _Search(doubted(problem), history, 0, DOUBTED_SHARE, SUSPECT_SNAPSHOTS)
        search.run(SUSPECT_ROUNDS)
    return search.faults()


class _Search:
    def __init__(
        self, problem: Problem, readings: Snapshots, fitted_snapshots: int, varying_share: float, most_snapshots: int
    ) -> None:
        self.problem, self.whole, self._varying_share = problem, readings, varying_share
        stride = (len(readings) - 1) // max(min(most_snapshots, MOST_CELLS // len(problem.tree.parent)), 1) + 1 | 1
        self.sample = sample = examinable(problem, readings.rows(slice(None, None, stride)))
        # A power near zero states a tiny deviation, but the twin is no finer there than usual.
        usual = problem.default_stds(sample.values)
        stds = np.where(np.isnan(sample.stds), usual, np.maximum(sample.stds, FINEST_SHARE * usual))
        self._stds = np.ma.median(np.ma.masked_array(stds, np.isnan(sample.values)), axis=0).filled(np.nan)
        np.fmax(stds, self._stds, out=sample.stds)
        least = max(LEAST_SNAPSHOTS, LEAST_PERIOD // usual_step(sample.timestamps))
        self._blocks = np.arange(len(sample)) * np.clip(len(sample) // least, 1, BLOCKS) // len(sample)
        self._fitted_share = len(sample) / fitted_snapshots if fitted_snapshots else 0.0
        self._meters, self._bands = Meters(problem, ~np.isnan(self._stds)), dict[tuple, Bands]()
        self._dropped: set[tuple] = set()
        self._fruitless = 0
        self.levels: np.ndarray | None = None
        """Those of `Evidence`, once they are no longer the shadows of faults."""
        self.use([])

    @property
    def claimed(self) -> list[Weighed]:
        """The others are corrected all the same, or they would be blamed on something else."""
        return [one for one in self.found if is_claimed(one.is_fault)]

    def use(self, found: list[Weighed]) -> None:
        """Estimate again, with these corrected. Where the network has changed, the twin is set free."""
        self.found, readings = (
            found,
            replace(self.sample, values=self.sample.values.copy(), stds=self.sample.stds.copy()),
        )
        for story in (one.story for one in found):
            story.remedy.apply(readings, np.isin(np.arange(len(readings)), np.arange(len(readings))[story.rows]))
        free = tuple(place for one in found if not one.story.remedy.channels for place in one.story.pattern.places)
        if free not in self._bands:
            self._bands = {
                free: Bands(freed(self.problem, np.array(free)), self._stds, self._blocks, self._varying_share)
            }
        self.evidence = Evidence(self._bands[free], readings, self._fitted_share)
        self.evidence.temper(self.evidence.levels().clip(max=MOST_FIRST_LEVEL) if self.levels is None else self.levels)

    def retry(self, some: list[Weighed]) -> None:
        """Put the best story in the place of each, or none. What is left of the misfit is now the twin's own."""
        self.levels = self.evidence.levels()
        for one in some:
            # What its remedy left over goes with it.
            self.use(
                [other for other in self.found if other is not one and (other.is_fault or not _overlap(one, other))]
            )
            if best := Inquiry(Scan(self.evidence), self._meters, self.whole).follow(one.story.rows):
                self._add(best)

    def run(self, rounds: int) -> None:
        """Follow the leads until none is left."""
        for _ in track(range(rounds), "Auditing"):
            if not self._add_next():
                break

    def faults(self) -> list[Fault]:
        """The findings so far."""
        return with_switching([told(self.problem, self.sample, one) for one in self.claimed], self.evidence)

    def _add_next(self) -> bool:
        """Whether any lead was left to follow."""
        scan = Scan(self.evidence)
        leads = [lead for lead in scan.leads() if (lead.change, lead.row) not in self._dropped]
        if not leads or (self._fruitless >= MOST_FRUITLESS and not any(lead.is_wide for lead in leads)):
            return False
        # The scan overrates some leads, so the next ones are followed for as long as they promise much more.
        inquiry, best, followed = Inquiry(scan, self._meters, self.whole), None, set[tuple[int, int]]()
        for lead in leads:
            if len(followed) == MOST_LEADS or (followed and lead.gain < 2 * (best.surplus if best else 0)):
                break
            if lead.blocks not in followed:
                followed.add(lead.blocks)
                found = inquiry.follow(slice(*self.evidence.bands.edges[list(lead.blocks)].tolist()))
                best = max(filter(None, (best, found)), key=lambda one: one.surplus, default=None)
        self._fruitless = 0 if best and is_claimed(best.is_fault) else self._fruitless + 1
        if self._fruitless:
            self._dropped.add((leads[0].change, leads[0].row))
        if best:
            self._add(best)
        return True

    def _add(self, best: Weighed) -> None:
        before, step, reach = self.found, best.size, self.evidence.bands.counts[0]
        for one in self.claimed:
            # A fault without a size may be found in two parts.
            (a, b), (c, d) = sorted((some.story.rows.start, some.story.rows.stop) for some in (one, best))
            if one.story.key == best.story.key and best.story.kind in SIZELESS and 0 <= c - b <= reach:
                before = [other for other in before if other is not one]
                best = replace(one, story=replace(one.story, rows=slice(a, d)))
        if any(_overlap(one, best) for one in before if is_claimed(one.is_fault)):
            # If a meter's first story left much over, nothing is known of what it reads.
            story = replace(best.story, change=None, remedy=Remedy(best.story.remedy.channels))
            best = replace(best, story=story, is_fault=0.0)
        for _ in range(MOST_RESIZINGS):
            story = best.story.resized(step)
            is_fixed, best = story is best.story, replace(best, story=story)
            self.use([*before, best])
            if is_fixed or story.change is None:
                return
            pattern = pattern_of(self.evidence, self._meters, story.change, story.remedy.channels)
            a, b = self.evidence.weigh(pattern, story.rows, self.evidence.bands.covariances(pattern.places))
            last, step = step, a / b
            if step * a < 1 or abs(step) > min(abs(last), 1) / 2:
                return


def _overlap(one: Weighed, other: Weighed) -> bool:
    first, second = one.story, other.story
    is_together = max(first.rows.start, second.rows.start) < min(first.rows.stop, second.rows.stop)
    return is_together and bool(set(first.remedy.channels) & set(second.remedy.channels))
