"""A story as a finding that an engineer can act on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.auditing.changes import Change
from gridse.auditing.inquiry import Weighed
from gridse.model.faults import Fault, Period
from gridse.model.problem import Problem
from gridse.tables.schema import PHASES
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

TRAIN_AGAIN = "Check the switch states, and train again with readings from after the change."
CHANGED = "The network has probably changed"
SWITCHING = f"{CHANGED}: many readings contradict the model at once. {TRAIN_AGAIN}"
REVERSED = "Its power has the wrong sign, as from a reversed current transformer."


def told(problem: Problem, readings: Snapshots, found: Weighed) -> Fault:
    """`readings` still have the fault in them."""
    story, probability = found.story, round(float(found.probability), 3)
    if story.change is Change.scale and story.remedy.factor > 1:
        found = replace(found, story=(story := replace(story, kind="unmetered-load")))
    size, unit, detail = _in_words(problem, readings.rows(story.rows), found)
    period = Period.of(readings.timestamps, story.rows)
    return Fault(story.kind, story.where, period, size, unit, probability, detail, story.remedy)


def bias_words(share: float) -> tuple[float, str, str]:
    """The size, its unit and the detail of a voltmeter's bias."""
    return 100 * share, "%", f"The voltmeter reads {abs(share):.2%} {'high' if share > 0 else 'low'}."


def unmetered_words(times: pd.DatetimeIndex, mean_mw: float, ending: str) -> tuple[float, str, str]:
    """The same for a load without a meter, from the first to the last of some snapshots."""
    hours = (times[-1] - times[0] + usual_step(times)) / pd.Timedelta(hours=1)
    detail = f"{abs(1000 * mean_mw):.3g} kW on average is {'drawn' if mean_mw > 0 else 'fed in'} without a meter"
    return 1000 * mean_mw * hours, "kWh", detail + ending


def _in_words(problem: Problem, readings: Snapshots, found: Weighed) -> tuple[float | None, str | None, str]:
    story, size, remedy = found.story, found.size, found.story.remedy
    match story.kind, story.change:
        case "voltage-bias", _:
            return bias_words(1 / remedy.factor - 1)
        case "drift", _:
            detail = f"The voltmeter drifts {'up' if size > 0 else 'down'} by {abs(size):.2%} in 30 days."
            return 100 * size, "% in 30 days", detail
        case "noisy", _:
            return size**0.5, "times", "The voltmeter strays far more than it did, and follows no other bus."
        case "reversed", _:
            return None, None, REVERSED
        case "swapped", _:
            return None, None, f"The meters of buses {story.where[0].bus} and {story.where[1].bus} are swapped."
        case "wrong-phase", _:
            if len(story.where) > 1:
                return None, None, f"Its phases {story.where[0].phase} and {story.where[1].phase} are swapped."
            return (
                None,
                None,
                f"The customer is now on phase {PHASES[int(story.figure)]}. Train again to move it there.",
            )
        case "clock", _:
            hours = story.figure
            return hours, "h", f"Its readings are stamped {abs(hours):g} h too {'late' if hours > 0 else 'early'}."
        case "dead", _:
            return None, None, "The meter reads no power, but the other meters show that the load is still there."
        case "power-bias", _:
            detail = f"The meter reads {1 / remedy.factor:.3g} times what flows. Check its multiplier."
            return 100 * (1 / remedy.factor - 1), "%", detail
        case "unmetered-load", Change.load:
            return unmetered_words(readings.timestamps, remedy.offset * len(remedy.channels), " near here.")
        case "unmetered-load", _:
            read_mw = readings.select([channel for channel in remedy.channels if channel.quantity == "p_mw"]).values
            ending = f": {1 - 1 / remedy.factor:.0%} of this customer's load."
            return unmetered_words(readings.timestamps, (remedy.factor - 1) * np.nanmean(read_mw, axis=0).sum(), ending)
        case _, Change.reactive:
            kvar = 1000 * size * len(story.pattern.places)
            return kvar, "kvar", f"{CHANGED}: {kvar:+.3g} kvar are drawn near here, as by a capacitor's switching."
        case _, Change.ratio:
            detail = f"{CHANGED}: the voltage beyond moved by {size:+.2%}, as from a tap. {TRAIN_AGAIN}"
            return 100 * size, "%", detail
    branch = story.pattern.places[0]
    size /= problem.tree.z_scales(problem.grid)[branch]
    detail = f"its impedance is {size:+.3g} pu from the {abs(problem.grid.branches.z_pu[branch]):.3g} pu that it had"
    return size, "pu", f"{CHANGED} on or near this line: {detail}. {TRAIN_AGAIN}"
