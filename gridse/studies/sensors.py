"""Which meters should report in real time next, so that the voltages near their limits are best known."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from gridse.errors import InputError, listing
from gridse.estimation.checks import sample_of
from gridse.estimator import Estimator
from gridse.invertible import seeded
from gridse.model.loads import FACTORS
from gridse.model.problem import State
from gridse.progress import track
from gridse.studies.change import Response
from gridse.studies.period import Peaks, agreeing, chunks, parts
from gridse.tables.places import node_table
from gridse.tables.schema import Channel, Limits
from gridse.tables.snapshots import Snapshots

# Each deviation is then within 2% of what endless draws would give, as long as there are several for each reading.
LEAST_DRAWS, DRAWS_PER_READING = 2000, 4
MOST_COUNT = 200
# A customer that stays this far inside the limits counts half as much as one that reaches them.
NEAR_PU = 0.02
# The voltages' errors are compared in so many directions, which hold nearly all of them.
DIRECTIONS = 200
# Customers whose errors are correlated this closely are one part of the feeder.
ALIKE, MOST_PARTS = 0.7, 5


@dataclass(frozen=True)
class Placement:
    """The sensors table, and what is known of the voltages with and without those meters."""

    table: pd.DataFrame
    seen: pd.DataFrame
    """By node: `vm_pu_std_now` and `vm_pu_std_after`."""
    poorly_seen: pd.DataFrame
    """The worst of those rows in each part of the feeder, with the number of that part's `customers`."""
    live: list[str]


def place(
    estimator: Estimator, readings: Snapshots, limits: Limits, count: int, live: Collection[str] = ()
) -> Placement:
    """The head and the `live` buses report already. The readings say which customers come near the limits.

    The twin is solved on draws from its own prior of the loads. What some meters leave unknown is then the residual of
    a regression on their noisy readings, and each next meter is the one that lowers it most.
    """
    layout, live = estimator.layout, list(dict.fromkeys(str(bus).strip() for bus in live))
    meters, loads = _meters(estimator), list(layout.loads)
    if unknown := [bus for bus in live if bus not in meters]:
        raise InputError(f"--live names bus {listing(unknown)}, which the model does not know")
    buses = [bus for bus in dict.fromkeys(layout.nodes[load].bus for load in loads) if bus not in live]
    if not 1 <= count <= MOST_COUNT or not buses:
        raise InputError(f"--count must be from 1 to {MOST_COUNT}, not {count}" if buses else "every customer is live")
    estimator = agreeing(estimator, readings)
    reporting = [channel for bus in dict.fromkeys([*layout.source_buses, *live]) for channel in meters[bus]]
    reporting += estimator.twin.problem.meters.channels
    width = max(len(meters[bus]) for bus in buses)
    offered = [channel for bus in buses for channel in (*meters[bus], *[None] * (width - len(meters[bus])))]
    draws = max(LEAST_DRAWS, DRAWS_PER_READING * (len(reporting) + width * min(count, len(buses))))
    errors_pu, read = _draws(
        estimator.with_usual_spread(), _voltmeter_noise_pu(estimator, readings), [*reporting, *offered], draws
    )
    weights, blind = _nearness(estimator, readings, limits), estimator.twin.problem.node_meters.blind_variance
    blind, used = blind + estimator.twin.problem.doubt[:, 0, 0], 1

    def learn(readings: torch.Tensor) -> np.ndarray:
        """Take out what they show, and return each node's deviation."""
        nonlocal used
        left, sizes, _ = torch.linalg.svd(readings, full_matrices=False)
        basis = left[:, sizes > 1e-4 * draws**0.5]
        for part in (errors_pu, read):
            part -= basis @ (basis.T @ part)
        used += basis.shape[1]
        return np.sqrt(errors_pu.square().sum(dim=0).numpy() / (len(errors_pu) - used) + blind)

    now = after = learn(read[:, : len(reporting)].clone())
    poorly_seen, rows = _parts(errors_pu[:, loads].numpy(), now[loads]), list[tuple]()
    for rank in track(range(1, 1 + min(count, len(buses))), "Placing meters"):
        with seeded(0):
            weighed = errors_pu[:, loads] * torch.tensor(weights**0.5, dtype=torch.float32)
            left, sizes, _ = torch.svd_lowrank(weighed, min(DIRECTIONS, len(loads)))
        candidates = read[:, len(reporting) :].unflatten(1, (len(buses), width))
        shown = (read[:, len(reporting) :].T @ (left * sizes)).unflatten(0, (len(buses), width)).double()
        products = torch.einsum("dbi,dbj->bij", candidates, candidates).double() + 1e-8 * draws * torch.eye(width)
        gains = (shown * torch.linalg.solve(products, shown)).sum(dim=(1, 2))
        gains[[buses.index(row[1]) for row in rows]] = -1
        before, after = after, learn(candidates[:, best := int(gains.argmax())].clone())
        was_pu, is_pu = (np.sqrt(weights @ np.square(stds[loads])) for stds in (before, after))
        rows.append((rank, buses[best], max(100 * (1 - is_pu / was_pu), 0.0), was_pu, is_pu))
    table = pd.DataFrame(rows, columns=["rank", "bus", "gain_percent", "vm_pu_std_before", "vm_pu_std"])
    seen = node_table(layout.nodes).assign(vm_pu_std_now=now, vm_pu_std_after=after)
    worst = seen.iloc[loads].iloc[list(poorly_seen)].assign(customers=list(poorly_seen.values()))
    return Placement(table, seen, worst.reset_index(drop=True), live)


def _meters(estimator: Estimator) -> dict[str, list[Channel]]:
    """What a live meter at each bus would read: the powers that its history has, and the magnitude."""
    layout, meters = estimator.layout, dict[str, list[Channel]]()
    for node in layout.nodes:
        meters.setdefault(node.bus, []).extend([node.channel("vm_pu")] * (node.bus not in layout.source_buses))
    for channel, column in zip(layout.inputs, layout.input_columns.tolist(), strict=True):
        meters[str(channel.bus)].extend([channel] * (column >= 0))
    return meters


def _voltmeter_noise_pu(estimator: Estimator, readings: Snapshots) -> np.ndarray:
    """By node: as in these readings, or else as in the history; zero where neither has a voltmeter."""
    problem, known = estimator.twin.problem, estimator.layout.known(sample_of(readings))
    stds = pd.DataFrame(problem.stds(*known.arrays)).where(~np.isnan(known.values)).median().to_numpy()
    stated_pu = np.append(stds, np.nan)[problem.voltage_columns[:, 0]]
    return np.where(np.isnan(stated_pu), problem.node_meters.noise_pu, stated_pu)


def _draws(
    estimator: Estimator, noise_pu: np.ndarray, channels: Sequence[Channel | None], count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Every magnitude less its mean, and the channels' noisy readings in units of their spread; zero for None."""
    response, problem, rng = Response(estimator), estimator.twin.problem, np.random.default_rng(0)
    loads, metered, nodes = problem.loads, len(estimator.layout.loads), problem.nodes
    places = [node.channel(name) for name in ("vm_pu", "p_mw", "q_mvar") for node in nodes]
    position = {channel: column for column, channel in enumerate([*places, *problem.meters.channels])}
    is_real = np.array([channel is not None for channel in channels])
    real = [channel for channel in channels if channel is not None]
    columns, (shares, floors) = [position[channel] for channel in real], problem.std_rules[problem.columns(real)].T
    measured_pu = np.append(noise_pu, np.zeros(2 * len(nodes) + len(problem.meters.channels)))[columns]
    floors, sites = np.where(measured_pu > 0, measured_pu, floors), problem.source_phases.argmax(axis=1)
    vm_pu, read = np.empty((count, len(nodes)), np.float32), np.zeros((count, len(channels)), np.float32)
    for rows in track(chunks(estimator, count), "Drawing loads"):
        size = len(vm_pu[rows])
        own_mva = np.matvec(np.linalg.cholesky(loads.own_covariance), rng.standard_normal((size, len(loads.buses), 2)))
        drawn_mva = loads.mean_mva + np.tensordot(rng.standard_normal((size, FACTORS)), loads.loadings_mva, (1, 2))
        source_pu = problem.source_pu + problem.source_variance**0.5 * rng.standard_normal((size, len(sites)))[:, sites]
        x = np.hstack([source_pu, (drawn_mva + own_mva)[:, :metered].mT.reshape(size, -1)])
        tap_std = problem.grid.tap_std[problem.tree.tap_branches]
        strays = np.hstack(
            [tap_std * rng.standard_normal((size, len(tap_std))), own_mva[:, metered:].reshape(size, -1)]
        )
        flow = response.flow(x, strays=strays, with_branches=True)
        exact = np.hstack([*flow.states[[State.vm_pu, State.p_mw, State.q_mvar]], flow.branches["metered"]])[:, columns]
        noise = np.maximum(shares * np.abs(exact), floors) * rng.standard_normal(exact.shape)
        vm_pu[rows], read[rows, is_real] = flow.states[State.vm_pu] - 1, exact + noise
    is_solved = ~np.isnan(vm_pu[:, 0])
    vm_pu, read = (
        part[is_solved] - part[is_solved].mean(axis=0, dtype=float).astype(np.float32) for part in (vm_pu, read)
    )
    return torch.from_numpy(vm_pu), torch.from_numpy(read / np.maximum(read.std(axis=0), 1e-30))


def _nearness(estimator: Estimator, readings: Snapshots, limits: Limits) -> np.ndarray:
    """Each customer's weight. They add up to 1."""
    loads = list(estimator.layout.loads)
    excess = Peaks(np.zeros(len(loads)))
    for part in parts(estimator, readings):
        vm_pu = part.estimate.vm_pu[:, loads]
        beyond_pu = np.maximum(vm_pu - limits.high_pu, limits.low_pu - vm_pu)
        excess.add(beyond_pu, part.estimate.vm_pu_std[:, loads], part)
    weights = 1 / (1 + np.square(np.clip(excess.high, -1, 0) / NEAR_PU))
    return weights / weights.sum()


def _parts(errors_pu: np.ndarray, stds: np.ndarray) -> dict[int, int]:
    """The worst-seen customer of each part, and how many the part has."""
    units, is_left, found = (
        errors_pu / (np.linalg.norm(errors_pu, axis=0) + 1e-30),
        np.ones(len(stds), bool),
        dict[int, int](),
    )
    while is_left.any() and len(found) < MOST_PARTS:
        is_alike = is_left & (units[:, worst := int((stds * is_left).argmax())] @ units > ALIKE)
        is_alike[worst] = True
        found[worst], is_left = int(is_alike.sum()), is_left & ~is_alike
    return found
