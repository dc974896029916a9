"""The audit: take the strongest lead, find its best story, correct the readings by it, and look again."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from gridse.auditing.examiner import Change, Examiner, lifted
from gridse.auditing.scan import BLOCKS, END_PRICE, LEAST_SNAPSHOTS, SIGNIFICANT, START_PRICE, Lead, leads
from gridse.auditing.spikes import examinable
from gridse.auditing.stories import DRIFT_PRICE, Inquiry, Story, sample_of
from gridse.auditing.telling import SWITCHING, told
from gridse.model.faults import Fault, Remedy
from gridse.model.problem import Problem
from gridse.progress import track
from gridse.tables.snapshots import Snapshots

# No period counts for more snapshots than this, or than half of those that the twin was fitted to.
MOST_SATURATION = 500.0
# Plain faults show in this many snapshots, and are taken out before all are looked at.
ROUGH_SNAPSHOTS = 1500
MOST_ROUNDS, ROUNDS_PER_METER = 20, 0.05
# No one snapshot moves the start of a fault by more chi-square than this.
MOST_GAIN = 25.0
# A story has paid its prices, and was tried on a sample, so it need not reach what a lead must.
BORNE_OUT = 0.6 * SIGNIFICANT
MONTH = pd.Timedelta(days=30)
# Meters fail one by one. So many findings that begin together, or two if one is of the network, are a switching.
TOGETHER, MOST_TOGETHER = pd.Timedelta(days=1), 3


def saturation_of(fitted_snapshots: int) -> float:
    """For `leads`."""
    return min(MOST_SATURATION, fitted_snapshots / 2)


def find_faults(problem: Problem, readings: Snapshots, fitted_snapshots: int) -> list[Fault]:
    """What the readings show against a twin, in the order found."""
    if len(readings) < LEAST_SNAPSHOTS:
        return []
    search = _Search(problem, examinable(problem, readings), saturation_of(fitted_snapshots))
    steps = sorted({1 + len(readings) // ROUGH_SNAPSHOTS | 1 if len(readings) > ROUGH_SNAPSHOTS else 1, 1})
    for _ in track(range(MOST_ROUNDS + int(ROUNDS_PER_METER * len(problem.loads.buses))), "Auditing"):
        while steps and not (found := search.leads(steps[-1])):
            steps.pop()
        if not steps:
            break
        search.follow(found[0])
    return search.faults


class _Search:
    def __init__(self, problem: Problem, readings: Snapshots, saturation: float) -> None:
        self.readings, self.saturation = readings, saturation
        self.examiner = Examiner(lifted(problem), ~np.isnan(readings.values).all(axis=0))
        self.faults: list[Fault] = []
        self._faults_at_small_lead = -1
        self._followed: set[tuple[Change, int]] = set()

    def leads(self, step: int) -> list[Lead]:
        """Each is followed only once. Small ones may be of swapped meters, and count until one comes to nothing."""
        found = leads(self.examiner, self.readings, step=step, saturation=self.saturation)
        found = [lead for lead in found if (lead.change, lead.place) not in self._followed]
        if any(lead.is_material for lead in found):
            return found
        if step > 1 or self._faults_at_small_lead == len(self.faults):
            return []
        self._faults_at_small_lead = len(self.faults)
        return found

    def follow(self, lead: Lead) -> None:
        """A change that is too small to report is corrected all the same, or it would be blamed on something else."""
        inquiry = Inquiry(self.examiner, self.readings, lead.rows)
        if stories := inquiry.stories():
            rows = self._refined(inquiry, stories[0], lead.rows)
            if abs(rows.start - lead.rows.start) + abs(rows.stop - lead.rows.stop) > (rows.stop - rows.start) / 20:
                inquiry = Inquiry(self.examiner, self.readings, rows)
                stories = inquiry.stories()
        count = rows.stop - rows.start if stories else 0
        evidence = stories[0].gain * count / len(inquiry.sample) / (1 + count / self.saturation) if stories else 0
        if evidence < BORNE_OUT:
            self._followed.add((lead.change, lead.place))
            return
        story, tempering = stories[0], 1 + len(inquiry.sample) / self.saturation
        gains = np.array([one.gain for one in stories]) / tempering
        is_here = [set(one.places) == set(story.places) or one.places[0].bus == story.places[0].bus for one in stories]
        probability = float(expit((evidence - BORNE_OUT) / 4) * softmax(gains / 2)[is_here].sum())
        if story.kind == "voltage-bias":
            story, rows = self._drifting(inquiry, story, rows)
        is_again = any(
            one.places == story.places and one.period.holds(self.readings.timestamps[rows]).any() for one in self.faults
        )
        if story.is_material and not is_again:
            self.faults.append(told(self.examiner, self.readings, story, rows, probability))
        if story.patch is None:
            self.examiner = self.examiner.freed(story.place)
        else:
            columns = [self.readings.channels.index(channel) for channel in story.patch.channels]
            # If a meter's first story left much over, nothing is known of what it reads.
            self.readings.values[rows, columns] = np.nan if is_again else story.patch.values[rows]
            self.readings.stds[rows, columns] = story.patch.stds[rows]
        self._merge_switching(rows)

    def _refined(self, inquiry: Inquiry, story: Story, rows: slice) -> slice:
        """To the snapshot, within a few blocks of the scan's."""
        count, middle = len(self.readings), (rows.start + rows.stop) // 2
        reach = max(3 * count // BLOCKS, 72)
        before = slice(max(rows.start - reach, 0), min(rows.start + reach, middle))
        after = slice(max(rows.stop - reach, middle), min(rows.stop + reach, count))
        # Leaving readings out gains nothing where they are sound, so each snapshot must gain a part of the usual.
        least = 0 if story.patch is None or not np.isnan(story.patch.values[middle]).any() else 0.5
        early, late = (np.clip(inquiry.gains(story, some) - least, -MOST_GAIN, MOST_GAIN) for some in (before, after))
        early, late = np.append(early[::-1].cumsum()[::-1], 0), np.append(0, late.cumsum())
        early[0] += START_PRICE * (before.start == 0)
        late[-1] += END_PRICE * (after.stop == count)
        start, stop = before.start + int(early.argmax()), after.start + int(late.argmax())
        return slice(start, stop) if stop - start >= LEAST_SNAPSHOTS else rows

    def _drifting(self, inquiry: Inquiry, story: Story, rows: slice) -> tuple[Story, slice]:
        """The same, or the ramp that fits plainly better."""
        sample = sample_of(self.examiner, slice(max(3 * rows.start - 2 * rows.stop, 0), rows.stop))
        terms = self.examiner.terms(self.readings.values[sample], self.readings.stds[sample])
        (a, b), times = terms.changes[Change.bias][:, story.place], self.readings.timestamps
        months = np.asarray((times - times[sample[0]]) / MONTH)
        onsets = np.linspace(-1, 0.9, 400) * months[rows.stop - 1]
        ramps, is_inside = np.maximum(months[sample] - onsets[:, None], 0), sample >= rows.start
        rates = ramps @ a / np.maximum(np.square(ramps) @ b, 1e-300)
        best = int((rates * (ramps @ a)).argmax())
        if rates[best] * (ramps[best] @ a) < a[is_inside].sum() ** 2 / max(b[is_inside].sum(), 1e-300) + DRIFT_PRICE:
            return story, rows
        assert story.patch is not None
        remedy, patch = Remedy(story.remedy.channels), self.readings.select(story.patch.channels)
        remedy.apply(patch, np.ones(len(patch), dtype=bool))
        drift = replace(story, kind="drift", size=float(rates[best]), remedy=remedy, patch=patch)
        return drift, slice(int(months.searchsorted(onsets[best])), rows.stop)

    def _merge_switching(self, rows: slice) -> None:
        """After a switching the twin is of another feeder, and nothing more can be said of that period."""
        start = self.readings.timestamps[rows.start]
        together = [fault for fault in self.faults if abs(fault.period.start - start) <= TOGETHER]
        network = [fault for fault in together if fault.kind == "network-changed"]
        # Faults from before the readings all seem to begin together.
        most = (2 if network else np.inf) if rows.start == 0 else 1 if network else MOST_TOGETHER
        if len(together) > most:
            first = (network or together)[0]
            period = together[0].period
            merged = Fault("network-changed", first.places[:1], period, None, None, 1.0, SWITCHING)
            self.faults = [merged, *(fault for fault in self.faults if fault not in together)]
            self.readings.values[period.holds(self.readings.timestamps)] = np.nan
