"""A twin laid out in memory as `kernel/feeder.h` describes it, field for field."""

import math
from collections.abc import Callable

import numpy as np

from gridse.estimation.sparse.analytic import Analytic
from gridse.estimation.sparse.loads import TAIL_DEGREES, WEAK_SHARE
from gridse.estimation.sparse.objective import pairs
from gridse.estimation.sparse.problem import LEAST_EVIDENCE, TIE_PU, WEAK_SOURCE_PU, Problem
from gridse.network.tree import Role

# A step errs by about its square, so these leave a tenth of a good estimate's error, and nothing that float64 shows.
TOLERANCE_PU = {np.float32: 3e-3, np.float64: 1e-6}
# Each sweep shrinks the power flow's error by about the feeder's voltage drop, so it leaves a tenth of its own change.
SWEEP_TOLERANCE_PU, MOST_SWEEPS = {np.float32: 1e-4, np.float64: 1e-9}, 12
# The outputs of a matrix that the kernel sums at once.
PANEL = 8
# Keeps an array where the kernel can read it, and gives its address there.
Place = Callable[[np.ndarray], int]


def packed(problem: Problem, analytic: Analytic | None, real: type[np.floating], place: Place) -> np.ndarray:
    """The words of a `Feeder`."""
    tree, loads = problem.tree, problem.loads
    sources, is_scalar = tree.bus_points[problem.grid.sources], tree.role != Role.branch
    scalars = np.cumsum(is_scalar) - 1
    node, load, column = np.full((3, len(tree.parent)), -1)
    node[problem.node_points], load[tree.load_points] = np.arange(len(problem.nodes)), np.arange(len(loads.buses))
    column[tree.meter_points] = problem.meter_columns
    size, variance = np.zeros((2, len(tree.parent)))
    size[sources], variance[sources] = problem.source_pu, problem.source_variance
    size[tree.meter_points], variance[tree.meter_points] = problem.meter_units, problem.meters.variance
    variance[tree.role == Role.tap] = np.square(problem.grid.tap_std[tree.tap_branches])
    source = np.maximum.accumulate(np.where(tree.role == Role.source, scalars, 0))
    shift = np.full(len(loads.buses), -1)
    shift[problem.shifted_loads] = np.arange(len(tree.tap_branches), problem.shift_count, 2)
    tolerances_pu = TOLERANCE_PU[real], SWEEP_TOLERANCE_PU[real]
    rules = TAIL_DEGREES, WEAK_SHARE, WEAK_SOURCE_PU, LEAST_EVIDENCE, *tolerances_pu, TIE_PU, problem.angle_variance
    channels = np.hstack([problem.std_rules, problem.possible_range])
    tables = [
        _table(
            real,
            [tree.role, tree.parent, source, node, load, scalars, column],
            [pairs(tree.z_pu), pairs(tree.shunt_pu), np.abs(tree.base_pu), np.angle(tree.base_pu), size, variance],
        ),
        _table(real, [problem.voltage_columns], [*problem.usual_range, problem.doubt, problem.load_variance]),
        _table(
            real,
            [tree.load_points, problem.load_columns, shift],
            [loads.mean_mva, loads.own_covariance[:, [0, 0, 1], [0, 1, 1]], loads.loadings_mva.mT, loads.size_mva],
        ),
        _table(real, [tree.ties], [pairs(tree.tie_ratios)]),
        *(np.ascontiguousarray(part, real) for part in (channels, pairs(tree.tie_admittance_pu()), rules)),
    ]
    counts = [len(tree.parent), len(problem.nodes), len(loads.buses), is_scalar.sum(), len(tree.ties)]
    counts += [len(problem.channels), problem.shift_count, MOST_SWEEPS]
    inverse = [0] * 11 if analytic is None else _inverse(analytic, len(problem.nodes), real, place)
    return np.array([*counts, *map(place, tables), *inverse], dtype=np.int64)


def _inverse(analytic: Analytic, nodes: int, real: type[np.floating], place: Place) -> list[int]:
    net, trust = analytic.dipdnn, analytic.trust
    folded, (sums, picks) = net.folded(), net.fixed.substitutions()
    maps = [(net.into, 0), *zip(folded.matrices, folded.offsets, strict=True), (net.out, net.offset)]
    maps += [(trust.directions.T * trust.shares, 0), (trust.directions, 0), (analytic.to_shifts, 0)]
    tables = [
        _table(real, [[nodes, 1] @ analytic.input_states], [net.centre.numpy()]),
        np.concatenate([_panels(np.asarray(matrix), np.asarray(offset)) for matrix, offset in maps]).astype(real),
        np.stack([folded.kinks, folded.gains, folded.roundings], axis=-1).astype(real),
        _table(real, [sums.indices], [sums.data]),
        sums.indptr[1:].astype(np.int32),
        picks.astype(np.int32),
    ]
    counts = net.features, net.core.features, len(folded.kinks), sums.shape[0], len(trust.shares)
    return [*counts, *map(place, tables)]


def _panels(matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    rows = np.pad(np.vstack([offset + np.zeros(matrix.shape[1]), matrix]), ((0, 0), (0, -matrix.shape[1] % PANEL)))
    return rows.reshape(len(rows), rows.shape[1] // PANEL, PANEL).swapaxes(0, 1).ravel()


def _table(real: type[np.floating], indices: list[np.ndarray], figures: list[np.ndarray]) -> np.ndarray:
    """Records of indices and then figures, all of one width."""
    whole, parts = (
        np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in some]) for some in (indices, figures)
    )
    return np.hstack([whole.astype(f"i{real().itemsize}").view(real), parts.astype(real)])
