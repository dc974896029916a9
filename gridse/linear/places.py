"""The places at which a twin can be in error, and the ways in which an error can last."""

from dataclasses import dataclass

import numpy as np

from gridse.model.loads import FACTORS
from gridse.model.problem import Detail, Problem
from gridse.network.tree_builder import grouped

# A lasting error is a size times one of these series: a constant, one of the loads' factors, or a scale. The scale is
# the reading at a meter, which makes the error a gain, and the squared voltage at a P or Q, which makes it a shunt.
MEAN, FOLLOWING, SCALED = 0, slice(1, 1 + FACTORS), 1 + FACTORS
LEVELS, SERIES = 1 + FACTORS, 2 + FACTORS


@dataclass(frozen=True)
class Places:
    """The numbers of the places of each kind, in one list."""

    step: np.ndarray
    """A share by which each branch raises the voltage, away from the source."""
    power: np.ndarray
    """A P and a Q that each bus draws; shape (2, buses)."""
    voltage: np.ndarray
    """What each node's meters read beyond its magnitude and its angle [rad]; shape (2, nodes)."""
    flow: np.ndarray
    """The same for each flow meter."""
    count: int

    @classmethod
    def of(cls, problem: Problem) -> "Places":
        """Those of a twin. They stay the same when it gets further taps or loads."""
        grid = problem.grid
        ends = np.cumsum([len(grid.labels), 2 * len(grid.shunt_pu), 2 * len(problem.nodes), len(problem.meters.units)])
        step, power, voltage, flow = np.split(np.arange(ends[-1]), ends[:-1])
        return cls(step, power.reshape(2, -1), voltage.reshape(2, -1), flow, int(ends[-1]))


def points_by_kind(problem: Problem) -> list[np.ndarray]:
    """The tree's point at each of the `Places`."""
    tree = problem.tree
    return [tree.branch_points, *[tree.bus_points] * 2, *[problem.node_points] * 2, tree.meter_points]


def score_cells(problem: Problem) -> np.ndarray:
    """Where each place's score is, among the details of all points."""
    kinds = Detail.ratio_score, Detail.p_score, Detail.q_score, Detail.vm_score, Detail.va_score, Detail.meter_score
    return np.concatenate(list(map(np.add, len(problem.tree.parent) * np.array(kinds), points_by_kind(problem))))


def meter_tops(problem: Problem) -> np.ndarray:
    """For each flow meter's channel, the first point among all the channels at that end of a branch."""
    meters, points = problem.meters, problem.tree.meter_points
    ends = np.unique(np.column_stack([meters.buses, meters.branches]), axis=0, return_inverse=True)[1]
    tops = np.full(len(points), len(problem.tree.parent))
    np.minimum.at(tops, ends, points)
    return tops[ends]


def channels_by_meter(problem: Problem) -> np.ndarray:
    """A `padded` row of channels for each end of a branch that has a flow meter."""
    return padded(list(grouped(meter_tops(problem)).values()))


def padded(rows: list[list[int]]) -> np.ndarray:
    """A table, filled up with -1."""
    width = max(map(len, rows), default=1)
    return np.array([row + [-1] * (width - len(row)) for row in rows], dtype=int).reshape(len(rows), width)
