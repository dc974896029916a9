"""The figures of a twin that a history can correct, as one vector, and the twin that a value of it gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gridse.learn.fit.response import Linearised
from gridse.model.loads import LoadPrior
from gridse.model.objective import metered_flows
from gridse.model.problem import Problem
from gridse.solve.packing import PHASES

# An unmetered load's P and Q each have a mean of their own, and their own share in this many of the factors.
SHAPED_FACTORS = 2
SHAPES = 1 + SHAPED_FACTORS


@dataclass(frozen=True)
class Effects:
    """Each parameter moves the laws in a few places, by a coefficient times a series in time; all (terms, parameters).

    The places count through five scores at each point (the two parts of nu, the ratio's, P's and Q's), and then those
    of the voltmeters and flow meters. The series are the two parts of each point's current, a constant and the shaped
    factors, a typical load's P and Q, and the P of each load without a Q meter.
    Nu and the currents are turned out of the tree's frame, so that a mutual impedance is no more work than two others.
    """

    places: np.ndarray
    series: np.ndarray
    coefficients: np.ndarray

    def of(self, parameters: np.ndarray) -> "Effects":
        """Those of some parameters."""
        return Effects(*(part[:, parameters] for part in vars(self).values()))


@dataclass(frozen=True)
class Parameters:
    """Where each kind lies in the vector, and what does not change."""

    start: Problem
    """With the metered loads alone."""
    load_nodes: np.ndarray
    """The nodes that have a load, metered or not."""
    typical: LoadPrior
    without_q: np.ndarray
    """The nodes whose meter reads P alone."""

    @cached_property
    def _kinds(self) -> list[np.ndarray]:
        grid = self.start.grid
        branches, buses = len(grid.labels), len(grid.shunt_pu)
        sizes = [len(grid.impedances_pu)] * 2 + [branches] + [buses] * 3 + [2 * PHASES * branches, buses * 2 * SHAPES]
        sizes += [len(self.start.nodes), len(self.start.meters.channels), len(self.without_q)]
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    @property
    def impedance(self) -> np.ndarray:
        """The r and the x of each of `Grid.impedances_pu`, shape (2, impedances)."""
        return np.stack(self._kinds[:2])

    @property
    def ratio(self) -> np.ndarray:
        """The logarithm of a factor on each branch's ratio."""
        return self._kinds[2]

    @property
    def shunt(self) -> np.ndarray:
        """A further conductance and susceptance at each bus, shape (2, buses)."""
        return np.stack(self._kinds[3:5])

    @property
    def size(self) -> np.ndarray:
        """Of a typical load without a meter, at each bus."""
        return self._kinds[5]

    @property
    def answer(self) -> np.ndarray:
        """How a ratio follows both parts of its bundle's currents, shape (2, phases, branches). No twin has this."""
        return self._kinds[6].reshape(2, PHASES, -1)

    @property
    def shape(self) -> np.ndarray:
        """What is not typical of an unread P or Q, shape (buses, 2, `SHAPES`)."""
        return self._kinds[7].reshape(-1, 2, SHAPES)

    @property
    def gain(self) -> np.ndarray:
        """Of each node's voltmeter."""
        return self._kinds[8]

    @property
    def flow_gain(self) -> np.ndarray:
        """Of each flow meter."""
        return self._kinds[9]

    @property
    def q_over_p(self) -> np.ndarray:
        """Of each load `without_q`, beyond the usual one."""
        return self._kinds[10]

    @property
    def count(self) -> int:
        """The vector's length."""
        return sum(map(len, self._kinds))

    def zones(self, free: np.ndarray) -> np.ndarray:
        """For each node, the point of the nearest source or free ratio above it, which sets its level."""
        tree = self.start.tree
        return tree.tops(also=tree.branch_points[np.isin(self.ratio, free)])[self.start.node_points]

    def starting(self, **parts: Any) -> "Parameters":
        """With some other parts of `start`."""
        return replace(self, start=replace(self.start, **parts))

    def problem(self, values: np.ndarray, varying: np.ndarray) -> Problem:
        """The twin that a vector gives. The buses `varying` get a load without a meter, even one of no size."""
        grid, metered, typical = self.start.grid, self.start.loads, self.typical
        z_pu, turns = [1, 1j] @ values[self.impedance], grid.branches.turns * np.exp(values[self.ratio])
        shunt_pu = grid.shunt_pu + [1, 1j] @ values[self.shunt]
        grid = replace(grid, shunt_pu=shunt_pu, branches=replace(grid.branches, turns=turns)).with_impedances(z_pu)

        hidden = np.union1d(
            np.flatnonzero(values[self.size]), np.append(np.setdiff1d(self.load_nodes, metered.buses), varying)
        )
        size = values[self.size[hidden]]
        least = np.maximum(np.abs(size), 1e-6 * values[self.size].max() + 1e-9)
        loads = LoadPrior(
            np.append(metered.buses, hidden),
            np.vstack([metered.mean_mva, size[:, None] * typical.mean_mva]),
            np.vstack([metered.loadings_mva, size[:, None, None] * typical.loadings_mva]),
            np.vstack([metered.own_covariance, np.square(least)[:, None, None] * typical.own_covariance]),
            np.append(metered.size_mva, least),
        )
        turns = np.tile(np.eye(2), (len(loads.buses), 1, 1))
        turns[metered.last_at(self.without_q), 1, 0] = values[self.q_over_p]
        loads = loads.turned(turns)
        last = loads.last_at(np.unique(loads.buses))
        shapes = values[self.shape[loads.buses[last]]]
        loads.mean_mva[last] += shapes[..., 0]
        loads.loadings_mva[last, :, :SHAPED_FACTORS] += shapes[..., 1:]
        return replace(
            self.start,
            grid=grid,
            loads=loads.starting_at(self.load_nodes),
            meters=replace(self.start.meters, units=self.start.meters.units * (1 + values[self.flow_gain])),
            node_meters=replace(self.start.node_meters, gains=values[self.gain]),
        )

    def series(self, factors: np.ndarray, p_mw: np.ndarray | None = None) -> np.ndarray:
        """The series that are not currents, shape (series, snapshots).

        `p_mw` are the readings of the loads `without_q`. Where there are none, the factors imply them.
        """
        metered = self.start.loads
        loads = LoadPrior.joined([self.typical, metered.some(metered.last_at(self.without_q))])
        implied_mva = loads.mean_mva[..., None] + loads.loadings_mva @ factors.T
        own_mw = implied_mva[1:, 0] if p_mw is None else np.where(np.isnan(p_mw.T), implied_mva[1:, 0], p_mw.T)
        return np.vstack([np.ones(len(factors)), factors.T[:SHAPED_FACTORS], implied_mva[0], own_mw])

    def effects(self, problem: Problem, usual: Linearised) -> Effects:
        """At the twin as it now is, and its usual state."""
        tree, count = problem.tree, len(problem.tree.parent)
        mutuals = problem.grid.coupling.mutuals
        places, series = np.zeros((2, 4 if len(mutuals) else 2, self.count), dtype=int)
        coefficients = np.zeros(places.shape)
        branches, buses = tree.branch_points, tree.bus_points
        frames, constant = np.abs(tree.frames(problem.grid)), 2 * count
        powers = np.stack([3 * count + buses, 4 * count + buses])

        # More impedance is a voltage of -dz I in series.
        each = np.arange(len(branches))
        one, other = np.vstack([np.column_stack([each, each]), mutuals]).T
        directions = [(slice(2), slice(None), one, other), (slice(2, 4), slice(len(each), None), other, one)]
        for terms, some, dropping, carrying in directions[: len(places) // 2]:
            (r, x), scale = self.impedance[:, some], (frames[one] * frames[other])[some]
            nu, current = (branches[which[some]] + np.array([[0], [count]]) for which in (dropping, carrying))
            places[terms, r], series[terms, r], coefficients[terms, r] = nu, current, -scale
            places[terms, x], series[terms, x], coefficients[terms, x] = nu, current[::-1], (scale, -scale)
        places[0, self.ratio], series[0, self.ratio] = 2 * count + branches, constant
        coefficients[0, self.ratio] = np.where(tree.is_reversed, 1, -1)
        taps = branches[tree.tap_branches]
        beside = np.minimum(tree.first[taps] + np.c_[:PHASES], count - 1)
        is_there = (tree.first[beside] == tree.first[taps]) & (np.diff(beside, axis=0, prepend=-1) > 0)
        answers, currents = self.answer[..., tree.tap_branches], beside + np.array([0, count])[:, None, None]
        places[:2, answers], series[0, answers], series[1, answers] = 2 * count + taps, currents, constant
        coefficients[0, answers], coefficients[1, answers] = is_there, -usual.currents[currents, 0] * is_there
        places[0, self.shunt], series[0, self.shunt] = powers, constant
        coefficients[0, self.shunt] = np.outer([1, -1], np.square(np.abs(usual.v * tree.base_pu))[buses])
        places[:2, self.size], series[:2, self.size] = powers, constant + SHAPES + np.c_[:2]
        coefficients[:2, self.size] = 1
        places[0, self.shape], series[0, self.shape] = powers.T[..., None], constant + np.arange(SHAPES)
        coefficients[0, self.shape] = 1
        places[0, self.q_over_p], coefficients[0, self.q_over_p] = powers[1, self.without_q], 1
        series[0, self.q_over_p] = constant + SHAPES + 2 + np.arange(len(self.q_over_p))
        # A voltmeter's gain is found from the mean alone, and so is that of a meter of several phases' total.
        gains, (flows, slopes) = np.append(self.gain, self.flow_gain), metered_flows(problem, usual.at, usual.state)
        places[:2, gains], series[0, gains] = 5 * count + np.arange(len(gains)), constant
        coefficients[0, self.gain] = np.abs(usual.v * tree.base_pu)[problem.node_points]
        coefficients[0, self.flow_gain] = flows * problem.meter_units
        meters, points = tree.meter_reach
        is_single = np.bincount(meters)[meters] == 1
        meters, points = meters[is_single], points[is_single]
        by_current = slopes[0][2][is_single, 0] @ [1, 1j] * np.sign(tree.base_pu[points]) * problem.meter_units[meters]
        series[:2, self.flow_gain[meters]] = points, count + points
        coefficients[:2, self.flow_gain[meters]] = by_current.real, by_current.imag
        return Effects(places, series, coefficients)
