"""A twin in another configuration: with ties closed, branches open, capacitors switched or taps moved."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gridse.estimation.twin import Twin
from gridse.model.draws import COUNT
from gridse.model.problem import Detail, Meters, Problem
from gridse.model.remainder import Remainder
from gridse.model.shared_errors import with_shared_errors
from gridse.model.trust import Trust
from gridse.network.arrays import Branches
from gridse.network.grid import Grid, places
from gridse.network.switching import Configuration, Switching, Tie
from gridse.solve.solver import Solver

# No history has shown a tie's impedance, so it is as unsure as any given line's.
TIE_STD = 0.2
# The DipDNN knows the taps only in the usual configuration. Elsewhere they may stand a step or two away.
LOOSE_TAP_STD = 0.01
# A tap that nobody reads lies anywhere in a range of 10% either way, and mostly near its middle.
UNREAD_TAP_STD = 0.04
# Of a step: what a reading of its position leaves open, since the twin's ratio also holds its voltmeters' errors.
READ_TAP_STEPS = 0.25
# What is left of a dead load, so that its prior stays a proper one.
DEAD_SHARE = 1e-6


@dataclass(frozen=True)
class Configured:
    """The twin keeps its dead part, with no load on it, so that every node keeps its place."""

    twin: Twin
    branches: np.ndarray
    """For each of the twin's branches, its place among the usual ones and then the ties, or -1."""
    is_dead: np.ndarray
    """By bus."""
    idle_meters: np.ndarray
    """Which of the flow meters of the twin that it was made from carry nothing."""

    @classmethod
    def of(cls, twin: Twin) -> "Configured":
        """As it is."""
        grid, meters = twin.problem.grid, twin.problem.meters
        is_dead, is_idle = np.zeros(len(grid.shunt_pu), bool), np.zeros(len(meters.channels), bool)
        return cls(twin, np.arange(len(grid.labels)), is_dead, is_idle)

    def beside(self, usual: Twin) -> "Configured":
        """For a twin with a graph of its own. Two branches are the same one if they feed the same nodes."""
        places = {fed: branch for branch, fed in enumerate(_fed_nodes(usual.problem))}
        return replace(self, branches=np.array([places.get(fed, -1) for fed in _fed_nodes(self.twin.problem)]))

    @cached_property
    def loop_branches(self) -> np.ndarray:
        """The twin's branches that lie in a loop."""
        tree = self.twin.problem.tree
        return np.flatnonzero(np.abs(tree.tie_shares()[tree.branch_points]).sum(axis=1) > 1e-9)

    @cached_property
    def loop_cost(self) -> float:
        """The part of a solution's log-determinant that is the loops' own laws, and no likelihood of readings."""
        return -4 * float(np.linalg.slogdet(self.twin.problem.tree.tie_admittance_pu())[1])

    def without_dead_loads(self, problem: Problem) -> Problem:
        """For the twin's problem, with any prior of the loads."""
        if not self.is_dead.any():
            return problem
        shares = np.where(self.is_dead[problem.loads.buses], DEAD_SHARE, 1.0)
        return replace(problem, loads=problem.loads.turned(shares[:, None, None] * np.eye(2)))


def with_ties(twin: Twin, ties: tuple[Tie, ...]) -> tuple[Grid, list[np.ndarray]]:
    """The grid with all of them closed, and the branches of each."""
    grid, index, spans = twin.problem.grid, {node: place for place, node in enumerate(twin.layout.nodes)}, []
    for tie in ties:
        ends, z_pu, label = np.array([[index[node] for node in pair] for pair in tie.ends]).T, tie.z_pu, tie.label
        if label in grid.labels:  # the line hangs from one end already, so only its switch is added
            own = grid.labels.index(label)
            near, far = sorted([grid.branches.from_points[own], grid.branches.to_points[own]])
            ends, z_pu, label = np.array([[far], [ends.sum() - near]]), 0 * z_pu, f"switch of {label}"
        first, ones, pairs, coupling = (
            len(grid.labels),
            np.ones(len(z_pu)),
            np.triu_indices(len(z_pu), 1),
            grid.coupling,
        )
        added = ends[0], ends[1], z_pu.diagonal(), 0j * ones, ones + 0j
        spans.append(first + np.arange(len(ones)))
        grid = replace(
            grid,
            branches=Branches(*map(np.append, vars(grid.branches).values(), added)),
            labels=(*grid.labels, *[label] * len(ones)),
            ka_per_pu=np.append(grid.ka_per_pu, tie.ka_per_pu * ones),
            rated_ka=np.append(grid.rated_ka, tie.rated_ka * ones),
            tap_std=np.append(grid.tap_std, 0 * ones),
            coupling=replace(
                coupling,
                bundles=np.append(coupling.bundles, [coupling.bundles.max() + 1] * len(ones)),
                mutuals=np.vstack([coupling.mutuals, first + np.column_stack(pairs)]),
                mutual_z_pu=np.append(coupling.mutual_z_pu, z_pu[pairs]),
                mutual_y_pu=np.append(coupling.mutual_y_pu, 0 * z_pu[pairs]),
            ),
        )
    return grid, spans


def configured(twin: Twin, switching: Switching, configuration: Configuration) -> Configured:
    """Raises an `InputError` if no twin can have that configuration."""
    usual, (grid, spans) = twin.problem, with_ties(twin, switching.ties)
    labels, count, ties = np.array(grid.labels), len(usual.grid.labels), [tie.label for tie in switching.ties]
    is_closed, shunt_pu, turns = np.arange(len(labels)) < count, grid.shunt_pu + 0j, grid.branches.turns + 0j
    z_pu, tap_std, is_told = grid.branches.z_pu.copy(), grid.tap_std.copy(), np.zeros(len(labels), bool)
    for change in sorted(configuration):
        if change.kind == "loose":
            tap_std[labels == change.label] = UNREAD_TAP_STD
        elif change.kind == "tap":
            tap, own = next(tap for tap in switching.taps if tap.label == change.label), labels == change.label
            factor = tap.turns * (1 + tap.step * (change.position - tap.neutral)) ** tap.power / np.abs(turns[own])
            turns[own] *= factor
            z_pu[own] /= factor**2 if tap.power < 0 else 1  # the impedance lies on the far side, and follows its tap
            tap_std[own], is_told[own] = np.minimum(tap_std[own], READ_TAP_STEPS * abs(tap.step)), True
        elif bank := next((one for one in switching.capacitors if one.label == change.label), None):
            shunt_pu[[twin.layout.nodes.index(node) for node in bank.nodes]] += (-1j if bank.is_on else 1j) * bank.mvar
        elif change.kind == "closed":
            is_closed[spans[ties.index(change.label)]] = True
        else:
            is_cut = np.isin(grid.branch_phases, list(change.phases))
            is_closed[(labels == switching.switches.get(change.label, change.label)) & is_cut] = False
    is_dead, kept = _supplied(grid, is_closed)
    alive = 1.0 * ~is_dead
    grid = replace(
        grid,
        shunt_pu=shunt_pu * alive,
        tap_std=tap_std,
        branches=replace(
            grid.branches, z_pu=z_pu, turns=turns, y_shunt_pu=grid.branches.y_shunt_pu * alive[grid.branches.to_points]
        ),
    )
    meters, is_usual_tree = usual.meters, np.array_equal(kept, np.arange(count))
    is_idle = ~np.append(is_closed, True)[meters.branches] | is_dead[meters.buses]
    problem = replace(
        usual,
        grid=grid.among(np.arange(len(is_dead)), kept),
        meters=Meters(
            tuple(channel for channel, idle in zip(meters.channels, is_idle, strict=True) if not idle),
            meters.buses[~is_idle],
            np.append(places(kept, len(labels)), -1)[meters.branches[~is_idle]],
            meters.units[~is_idle],
            meters.variance[~is_idle],
        ),
        _trees=[],
    )
    if not is_usual_tree:
        return Configured(_rerouted(twin, problem, grid, kept), kept, is_dead, is_idle)
    moving, loads = problem.tree.tap_branches, usual.loads.buses[usual.shifted_loads]
    sources = np.where(is_told[moving], -1, places(usual.tree.tap_branches, count)[moving])
    of_loads = len(usual.tree.tap_branches) + np.arange(2 * len(loads))
    sources = np.append(sources, np.where(is_dead[loads].repeat(2), -1, of_loads))
    twin = replace(twin, problem=problem, other_shifts=partial(_as_usual, twin, sources))
    return Configured(twin, kept, is_dead, is_idle)


def _as_usual(twin: Twin, sources: np.ndarray, *readings: Any) -> np.ndarray | None:
    """The usual twin's shifts in these columns. A dead load and a tap that is read have the column -1, and none."""
    shifts = twin.expected_shifts(*readings)
    return None if shifts is None else np.pad(shifts, ((0, 0), (0, 1))).take(sources, axis=1)


def _fed_nodes(problem: Problem) -> list[float]:
    """For each branch, a figure that stands for the nodes below it. One that feeds none, or lies in a loop, has NaN."""
    tree, keys = problem.tree, np.zeros(len(problem.tree.parent))
    keys[problem.node_points] = np.random.default_rng(0).integers(1, 2**32, len(problem.nodes))
    keys[tree.ties.ravel()] = np.nan
    for point in np.flatnonzero(tree.parent >= 0)[::-1].tolist():
        keys[tree.parent[point]] += keys[point]
    return (np.where(tree.is_reversed, -1, 1) * np.where(keys > 0, keys, np.nan)[tree.branch_points]).tolist()


def _supplied(grid: Grid, is_closed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which buses are dead, and the branches to keep: the closed ones, and one way into each dead island."""
    ends, bundles, count = (
        (grid.branches.from_points, grid.branches.to_points),
        grid.coupling.bundles,
        len(grid.shunt_pu),
    )

    def is_reached(is_kept: np.ndarray) -> np.ndarray:
        joins = sparse.coo_array((np.ones(is_kept.sum()), (ends[0][is_kept], ends[1][is_kept])), (count, count))
        islands = connected_components(joins, directed=False)[1]
        return np.isin(islands, islands[grid.sources])

    is_dead, is_kept = ~is_reached(is_closed), np.isin(bundles, bundles[is_closed])
    while not (is_fed := is_reached(is_kept)).all():
        is_kept |= bundles == bundles[(is_fed[ends[0]] != is_fed[ends[1]]).argmax()]
    return is_dead, np.flatnonzero(is_kept)


def _rerouted(twin: Twin, problem: Problem, whole: Grid, kept: np.ndarray) -> Twin:
    """Other currents now flow through the twin's errors, which the history could only show for the usual ones."""
    usual, rng, count = twin.problem, np.random.default_rng(0), len(twin.problem.grid.labels)
    added = len(whole.labels) - count
    own, mutual = np.split(twin.draws.z_pu, [count])
    errors = TIE_STD * rng.standard_normal(COUNT)
    new_own, new_mutual = whole.branches.z_pu[count:], whole.coupling.mutual_z_pu[len(mutual) :]
    mutual = np.vstack([mutual, np.outer(new_mutual, errors)])[np.isin(whole.coupling.mutuals[:, 0], kept)]
    draws = replace(twin.draws, z_pu=np.vstack([np.vstack([own, np.outer(new_own, errors)])[kept], mutual]))
    stds = np.vstack([twin.branch_stds, TIE_STD * np.abs([new_own.real, new_own.imag, 0 * new_own]).T])
    steps = np.pad(usual.remainder.steps.reshape(len(usual.remainder.warming), count), ((0, 0), (0, added)))
    grid = problem.grid
    if len(twin.trust.shares):
        grid = replace(grid, tap_std=np.where(grid.tap_std > 0, np.maximum(grid.tap_std, LOOSE_TAP_STD), 0))
    remainder = Remainder(usual.remainder.warming, steps[:, kept])
    problem = replace(problem, grid=grid, remainder=remainder, shifted_loads=usual.shifted_loads[:0])
    ratios = stds[:, 2:] * rng.standard_normal((len(stds), COUNT))
    moves_pu = draws.moves_pu(problem, mean_currents(problem), ratios[kept])
    moves_pu -= twin.draws.moves_pu(usual, mean_currents(usual), ratios[:count])
    return replace(
        twin,
        problem=with_shared_errors(problem, moves_pu),
        branch_stds=stds[kept],
        draws=draws,
        trust=Trust.none(2 * len(usual.nodes)),
        to_shifts=np.zeros((0, problem.shift_count)),
    )


def mean_currents(problem: Problem) -> np.ndarray:
    """In each point's branch, at the mean load. They are zero if that has no power flow."""
    solution = Solver(problem)(np.full((1, len(problem.channels)), np.nan), None, in_float64=True, details=True)
    return np.nan_to_num(solution.phasor(Detail.i)[:, 0], posinf=0, neginf=0)
