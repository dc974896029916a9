"""Faults that stood so long in a history that the twin has taken them in. They show in its figures."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.auditing.balance import Balance
from gridse.auditing.examiner import Change, Examiner, without_source_prior
from gridse.auditing.feeding import feeding_periods, powers_mw
from gridse.auditing.scan import SIGNIFICANT
from gridse.auditing.stories import Story, meter_of, sample_of
from gridse.auditing.telling import bias_words, energy_kwh, told
from gridse.model.faults import Fault, Period, Remedy
from gridse.model.node_meters import OUTLIER_LIMITS
from gridse.model.problem import Problem
from gridse.tables.schema import POWERS, Channel
from gridse.tables.snapshots import Snapshots

# A gain is named from this many times the median one: 4.5 deviations.
OUTLIER_MEDIANS = 6.7
# A reversed meter misses twice its reading, of which the twin has taken in up to three quarters. A generator's misses
# none.
REVERSED_SIZE = -0.3
# A learned graph makes up for its faults with small loads. They are named from this share of a usual customer's, and
# if together they draw this share of the whole, which is more than a feeder's losses are in doubt by.
LEAST_LOAD_SHARE, LEAST_TOTAL_SHARE = 0.5, 0.03
# If together they miss what a flow meter shows by more than this share, they make up for the graph too.
MOST_MISS_SHARE = 0.5


def reversed_meters(problem: Problem, readings: Snapshots) -> list[Fault]:
    """Those that mostly feed in for a time, but whose own ups and downs the other meters then see as consumption."""
    examiner = Examiner(without_source_prior(problem), ~np.isnan(readings.values).all(axis=0))
    p_mw = powers_mw(examiner, readings)
    periods = {place: slice(0, len(readings)) for place, read_mw in enumerate(p_mw) if np.nansum(read_mw) < 0}
    periods |= feeding_periods(p_mw, readings.timestamps)
    if not periods:
        return []
    sample, faults = sample_of(examiner, slice(0, len(readings))), []
    (scores, variances), p_mw = examiner.terms(*readings.rows(sample).arrays).changes[Change.load], p_mw[:, sample]
    for place, rows in periods.items():
        is_read = ~np.isnan(p_mw[place]) & (sample >= rows.start) & (sample < rows.stop)
        others = np.column_stack([np.ones(len(sample)), np.nansum(p_mw, axis=0) - p_mw[place]])[is_read]
        own_mw = p_mw[place, is_read] - others @ np.linalg.lstsq(others, p_mw[place, is_read])[0]
        a, b = scores[place, is_read] @ own_mw, variances[place, is_read] @ np.square(own_mw)
        if a < REVERSED_SIZE * b and a**2 > SIGNIFICANT * b:
            powers = examiner.channels_at(examiner.buses[place], *POWERS)
            story = Story("reversed", None, place, (meter_of(powers),), -2, 0, Remedy(powers, -1))
            faults.append(told(examiner, readings, story, rows, 1.0))
    return faults


def with_biases(problem: Problem, faults: list[Fault], times: pd.DatetimeIndex) -> tuple[Problem, list[Fault]]:
    """The gains that no class allows become faults of their own, which can end when the meter is repaired."""
    meters, gains, faults = problem.node_meters, problem.node_meters.gains.copy(), list(faults)
    usual = np.median(np.abs(gains[meters.noise_pu > 0])) if meters.noise_pu.any() else 0.0
    for node in np.flatnonzero(np.abs(gains) > np.clip(OUTLIER_MEDIANS * usual, *OUTLIER_LIMITS)).tolist():
        channel, gain, period = (
            problem.nodes[node].channel("vm_pu"),
            gains[node],
            Period.of(times, slice(0, len(times))),
        )
        gains[node] = 0
        for step in [one for one in faults if (one.kind, one.places) == ("voltage-bias", (channel,))][:1]:
            # A step that takes the gain away was a repair.
            if step.period.is_open and abs(after := (1 + gain) / step.remedy.factor - 1) < abs(gain) / 2:
                gain, gains[node] = step.remedy.factor - 1, after
                period = Period.of(times, slice(0, max(int(times.searchsorted(step.period.start)), 1)))
                faults.remove(step)
        size, unit, detail = bias_words(gain)
        if meters.blind_variance[node] > (gain / 2) ** 2:
            detail += " Or else the tap of its transformer is off, and the bars allow for both."
        faults.append(
            Fault("voltage-bias", (channel,), period, size, unit, 1.0, detail, Remedy((channel,), 1 / (1 + gain)))
        )
    return replace(problem, node_meters=replace(meters, gains=gains)), faults


def hidden_loads(problem: Problem, z: np.ndarray, metered: int, times: pd.DatetimeIndex) -> list[Fault]:
    """The loads that the twin has beyond the first `metered`, where a flow meter bears them out. Else its gap."""
    balance, mean_mw = Balance.of(problem, z), problem.loads.mean_mva[:, 0]
    names, is_hidden = problem.grid.bus_labels(problem.nodes)[problem.loads.buses], np.arange(len(mean_mw)) >= metered
    least_mw, faults = LEAST_LOAD_SHARE * np.median(np.abs(mean_mw[:metered])), []

    def fault(place: Channel, power_mw: float, probability: float, where: str) -> Fault:
        detail = f"{abs(1000 * power_mw):.3g} kW on average is {'drawn' if power_mw > 0 else 'fed in'} without a meter"
        period, kwh = Period.of(times, slice(0, len(times))), energy_kwh(times, power_mw)
        return Fault("unmetered-load", (place,), period, kwh, "kWh", probability, f"{detail} {where}")

    is_told = np.zeros(len(mean_mw), dtype=bool)
    for place in np.argsort(-balance.is_below.sum(axis=1), kind="stable"):
        is_below, gap_mw = balance.is_below[place], np.ma.masked_invalid(balance.gaps_mw[place]).mean()
        found_mw, least_total_mw = (
            mean_mw[is_below & is_hidden],
            LEAST_TOTAL_SHARE * np.abs(mean_mw[is_below & ~is_hidden]).sum(),
        )
        if (is_below & is_told).any() or gap_mw is np.ma.masked:
            continue
        is_told |= is_below
        if abs(found_mw.sum()) <= least_total_mw:
            continue
        if abs(found_mw.sum() - gap_mw) <= MOST_MISS_SHARE * abs(gap_mw) + least_total_mw:
            by_bus = pd.Series(found_mw).groupby(names[is_below & is_hidden]).sum()
            # That it is there is sure, but its place is only the likeliest.
            faults += [
                fault(Channel("", str(bus)), power_mw, 0.5, "near here. The model allows for it.")
                for bus, power_mw in by_bus[by_bus.abs() > least_mw].items()
            ]
        elif abs(gap_mw) > 2 * least_total_mw:
            where = "somewhere beyond this one, losses included. The model could not place it."
            faults.append(fault(balance.channels[place], float(gap_mw), 1.0, where))
    return faults
