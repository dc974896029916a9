"""A story as a finding that an engineer can act on."""

import numpy as np
import pandas as pd

from gridse.auditing.examiner import Change, Examiner
from gridse.auditing.stories import Story
from gridse.model.faults import Fault, Period
from gridse.tables.schema import PHASES
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

TRAIN_AGAIN = "Check the switch states, and train again with readings from after the change."
CHANGED = "The network has probably changed"
SWITCHING = f"{CHANGED}: many readings contradict the model at once. {TRAIN_AGAIN}"


def told(examiner: Examiner, readings: Snapshots, story: Story, rows: slice, probability: float) -> Fault:
    """`readings` still have the fault in them."""
    period = Period.of(readings.timestamps, rows)
    size, unit, detail = _in_words(examiner, readings.rows(rows), story)
    return Fault(story.kind, story.places, period, size, unit, round(probability, 3), detail, story.remedy)


def bias_words(share: float) -> tuple[float, str, str]:
    """The size, its unit and the detail of a voltmeter's bias."""
    return 100 * share, "%", f"The voltmeter reads {abs(share):.2%} {'high' if share > 0 else 'low'}."


def energy_kwh(times: pd.DatetimeIndex, mean_mw: float) -> float:
    """From the first to the last of some snapshots, gaps included."""
    return 1000 * mean_mw * ((times[-1] - times[0] + usual_step(times)) / pd.Timedelta(hours=1))


def _in_words(examiner: Examiner, readings: Snapshots, story: Story) -> tuple[float | None, str | None, str]:
    size = story.size
    match story.kind, story.change:
        case "voltage-bias", _:
            return bias_words(size)
        case "drift", _:
            detail = f"The voltmeter drifts {'up' if size > 0 else 'down'} by {abs(size):.2%} in 30 days."
            return 100 * size, "% in 30 days", detail
        case "noisy", _:
            return (1 + size) ** 0.5, "times", "The voltmeter strays far more than it did, and follows no other bus."
        case "reversed", _:
            return None, None, "Its power has the wrong sign, as from a reversed current transformer."
        case "swapped", _:
            return None, None, f"The meters of buses {story.places[0].bus} and {story.places[1].bus} are swapped."
        case "wrong-phase", _:
            if len(story.places) > 1:
                return None, None, f"Its phases {story.places[0].phase} and {story.places[1].phase} are swapped."
            return None, None, f"The customer is now on phase {PHASES[int(size)]}. Train again to move it there."
        case "clock", _:
            return size, "h", f"Its readings are stamped {abs(size):g} h too {'late' if size > 0 else 'early'}."
        case "dead", _:
            return None, None, "The meter reads no power, but the other meters show that the load is still there."
        case "power-bias", _:
            error = size if story.change is Change.flow else 1 / (1 + size + 1e-9) - 1
            return 100 * error, "%", f"The meter reads {1 + error:.3g} times what flows. Check its multiplier."
        case "unmetered-load", change:
            active = [channel for channel in story.remedy.channels if channel.quantity == "p_mw"]
            read_mw = float(np.nanmean(readings.select(active).values.sum(axis=1)))
            mean_mw = size * (read_mw if change is Change.scale else len(active))
            detail = (
                f"{abs(1000 * mean_mw):.3g} kW on average is {'drawn' if mean_mw > 0 else 'fed in'} without a meter"
            )
            detail += f": {size / (1 + size):.0%} of this customer's load." if change is Change.scale else " near here."
            return energy_kwh(readings.timestamps, mean_mw), "kWh", detail
        case _, Change.reactive:
            kvar = 1000 * size * len(examiner.channels_at(story.places[0].bus, "q_mvar"))
            return (
                kvar,
                "kvar",
                f"{CHANGED}: {kvar:+.3g} kvar are drawn near here, as by a capacitor's switching.",
            )
        case _, Change.ratio:
            return (
                100 * size,
                "%",
                f"{CHANGED}: the voltage beyond moved by {size:+.2%}, as from a tap. {TRAIN_AGAIN}",
            )
    problem, branch = examiner.problem, examiner.branch(story.place)
    size /= problem.tree.z_scales(problem.grid)[branch]
    was_pu = abs(problem.grid.branches.z_pu[branch])
    detail = f"its impedance is {size:+.3g} pu from the {was_pu:.3g} pu that it had"
    return size, "pu", f"{CHANGED} on or near this line: {detail}. {TRAIN_AGAIN}"
