"""Faults that stood so long in a history that the twin has taken them in. They show in its figures."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr

from gridse.auditing.telling import bias_words, unmetered_words
from gridse.claims import beyond_chance, is_claimed
from gridse.estimation.twin import Twin
from gridse.model.faults import Fault, Period, Remedy
from gridse.model.node_meters import CLASS_LIMIT, CLASS_STD
from gridse.model.problem import Detail, Problem, State
from gridse.solve.solver import Solver, is_settled
from gridse.tables.schema import Channel

# Enough for the mean of a flow and of its losses.
SNAPSHOTS = 200
# Transformers' cores draw up to a few percent of the load, and a learned graph's losses can be off by a third.
CORE_SHARE, LOSS_SHARE = 0.015, 0.3
# Without the source's voltmeter, the trunk's losses are a guess.
UNSEEN_LOSS_SHARE = 0.8
# A twin's loads without a meter are named from this share of a usual customer's, if they miss what a flow meter
# shows by less than the second. Otherwise they make up for faults of its graph too.
LEAST_LOAD_SHARE, MOST_MISS_SHARE = 0.5, 0.5
# That such a load is at its likeliest bus, and not at a neighbour's.
PLACE_PROBABILITY = 0.5


def with_biases(problem: Problem, faults: list[Fault], times: pd.DatetimeIndex) -> tuple[Problem, list[Fault]]:
    """The gains that no class allows become faults of their own, which can end when the meter is repaired."""
    meters, gains, faults = problem.node_meters, problem.node_meters.gains.copy(), list(faults)
    stds = np.sqrt(meters.blind_variance + problem.doubt[:, 0, 0]) + 1e-9
    probabilities = np.minimum(
        ndtr((np.abs(gains) - CLASS_LIMIT) / stds), beyond_chance(np.abs(gains) / stds, len(gains))
    )
    for node in np.flatnonzero(is_claimed(probabilities)).tolist():
        channel, gain = problem.nodes[node].channel("vm_pu"), gains[node]
        period, gains[node] = Period.of(times, slice(0, len(times))), 0
        for step in [one for one in faults if (one.kind, one.places) == ("voltage-bias", (channel,))][:1]:
            # A step that takes the gain away was a repair.
            if step.period.is_open and abs(after := (1 + gain) / step.remedy.factor - 1) < abs(gain) / 2:
                gain, gains[node] = step.remedy.factor - 1, after
                period = Period.of(times, slice(0, max(int(times.searchsorted(step.period.start)), 1)))
                faults.remove(step)
        (size, unit, detail), remedy = bias_words(gain), Remedy((channel,), 1 / (1 + gain))
        faults.append(
            Fault("voltage-bias", (channel,), period, size, unit, round(probabilities[node], 3), detail, remedy)
        )
    return replace(problem, node_meters=replace(meters, gains=gains)), faults


def hidden_loads(twin: Twin, z: np.ndarray, std: np.ndarray, times: pd.DatetimeIndex) -> list[Fault]:
    """What a flow meter reads beyond the known loads and the losses below it, at the buses where the twin has it."""
    problem, known, period = twin.problem, len(twin.layout.loads), Period.of(times, slice(0, len(times)))
    tree, mean_mw, faults = problem.tree, problem.loads.mean_mva[:, 0], []
    names, is_hidden = problem.grid.bus_labels(problem.nodes)[problem.loads.buses], np.arange(len(mean_mw)) >= known
    is_told, least_mw = np.zeros(len(tree.parent), dtype=bool), LEAST_LOAD_SHARE * np.median(np.abs(mean_mw[:known]))

    def add(place: Channel, power_mw: float, probability: float, ending: str) -> None:
        size, unit, detail = unmetered_words(times, power_mw, ending)
        faults.append(Fault("unmetered-load", (place,), period, size, unit, round(probability, 3), detail))

    is_seen = (problem.voltage_columns[problem.grid.sources, 0] >= 0).all()
    loss_share = LOSS_SHARE if is_seen else UNSEEN_LOSS_SHARE
    stride = len(z) // SNAPSHOTS | 1
    for channel, is_below, gap_mw, loss_mw in _balances(problem, z[::stride], std[::stride], known):
        if (is_below & is_told).any():
            continue
        is_told |= is_below
        is_own = is_below[tree.load_points]
        doubt_mw = np.hypot(np.hypot(CLASS_STD, CORE_SHARE) * np.abs(mean_mw[is_own]).sum(), loss_share * loss_mw)
        if not is_claimed(probability := float(beyond_chance(abs(gap_mw) / (doubt_mw + 1e-30), tried=20))):
            continue
        by_bus = pd.Series(mean_mw[is_own & is_hidden]).groupby(names[is_own & is_hidden]).sum()
        if abs(by_bus.sum() - gap_mw) > MOST_MISS_SHARE * abs(gap_mw) or not (by_bus.abs() > least_mw).any():
            add(channel, gap_mw, probability, " somewhere beyond this one. The model could not place it.")
            continue
        for bus, power_mw in by_bus[by_bus.abs() > least_mw].items():
            add(
                Channel("", str(bus)), power_mw, PLACE_PROBABILITY * probability, " near here. The model allows for it."
            )
    return faults


def _balances(problem: Problem, z: np.ndarray, std: np.ndarray, known: int) -> list[tuple]:
    """For each place whose flow of P is read, the largest first: its channel, the points below, its gap, their loss."""
    tree, meters, places = problem.tree, problem.meters, dict[tuple, list[int]]()
    for meter, channel in enumerate(meters.channels):
        if channel.quantity == "p_mw":
            places.setdefault((channel._replace(phase=None), channel.phase is None), []).append(meter)
    if not places:
        return []
    solution = Solver(problem)(z, std, details=True)
    i = solution.phasor(Detail.i)
    lost_mw = (tree.drops(i) * i.conj()).real
    drawn_mw = np.zeros(lost_mw.shape)
    drawn_mw[tree.load_points[:known]] = solution.states[State.p_mw][:, problem.loads.buses[:known]].T
    read_mw = z[:, problem.meter_columns] * tree.meter_signs / meters.units
    found = []
    for (channel, _), some in places.items():
        is_below = np.isin(tree.first, tree.first[tree.meter_points[some]])
        for point in np.flatnonzero(tree.parent >= 0):
            is_below[point] |= is_below[tree.parent[point]]
        gaps_mw = read_mw[:, some].sum(axis=1) - is_below @ (drawn_mw + lost_mw)
        if (is_kept := np.isfinite(gaps_mw) & is_settled(solution.figures)).any():
            found.append((channel, is_below, gaps_mw[is_kept].mean(), (is_below @ lost_mw)[is_kept].mean()))
    return sorted(found, key=lambda one: -one[1].sum())
