"""A twin laid out in memory as `kernel/feeder.h` describes it, field for field."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from gridse.model.loads import CHANCE_SIGMAS, TAIL_DEGREES, WEAK_SHARE
from gridse.model.objective import pairs
from gridse.model.problem import LEAST_EVIDENCE, TIE_PU, WEAK_SOURCE_PU, Problem, State
from gridse.network.tree import Role, Tree
from gridse.solve.analytic import Analytic

# A step errs by a few times its square: at worst a fifth of a good estimate's error, and nothing that float64 shows.
TOLERANCE_PU = {np.float32: 3e-3, np.float64: 1e-6}
# Each sweep shrinks the power flow's error by about the feeder's voltage drop, so it leaves a tenth of its own change.
SWEEP_TOLERANCE_PU, MOST_SWEEPS = {np.float32: 1e-4, np.float64: 1e-9}, 12
# The outputs of a matrix that the kernel sums at once.
PANEL = 8
PHASES = 3
# Keeps an array where the kernel can read it, and gives its address there.
Place = Callable[[np.ndarray], int]


def packed(problem: Problem, analytic: Analytic | None, real: type[np.floating], place: Place) -> np.ndarray:
    """The words of a `Feeder`."""
    tree, loads = problem.tree, problem.loads
    sources, is_scalar = tree.bus_points[problem.grid.sources], ~np.isin(tree.role, [Role.branch, Role.winding])
    scalars = np.cumsum(is_scalar) - 1
    node, load, column = np.full((3, len(tree.parent)), -1)
    node[problem.node_points], load[tree.load_points] = np.arange(len(problem.nodes)), np.arange(len(loads.buses))
    column[tree.meter_points] = problem.meter_columns
    size, variance = np.zeros((2, len(tree.parent)))
    size[sources], variance[sources] = problem.source_pu, problem.source_variance * problem.source_phases.sum(axis=1)
    size[tree.meter_points], variance[tree.meter_points] = problem.meter_units, problem.meters.variance
    variance[tree.role == Role.tap] = np.square(problem.grid.tap_std[tree.tap_branches])
    shift = np.full(len(loads.buses), -1)
    shift[problem.shifted_loads] = np.arange(len(tree.tap_branches), problem.shift_count, 2)
    tolerances_pu = TOLERANCE_PU[real], SWEEP_TOLERANCE_PU[real]
    rules: tuple[float, ...] = TAIL_DEGREES, CHANCE_SIGMAS, WEAK_SHARE, WEAK_SOURCE_PU, LEAST_EVIDENCE, *tolerances_pu
    rules += TIE_PU, problem.unbalance_variance
    remainder = np.column_stack([problem.remainder.warming, problem.remainder_steps])
    bundle, bundles = _bundles(tree, real)
    # A sweep takes the phases of a place to have one voltage, since an earthing transformer would make it diverge.
    shunt_pu = tree.shunt_pu + tree.mutual_shunt_pu.sum(axis=1)
    channels = np.hstack([problem.std_rules, problem.possible_range, problem.corrections])
    own, blind = loads.own_covariance[:, [0, 0, 1], [0, 1, 1]], problem.node_meters.blind_variance
    tables = [
        _table(
            real,
            [tree.role, tree.parent, scalars[tree.tops()], node, load, scalars, column, bundle],
            [pairs(tree.z_pu), pairs(shunt_pu), np.abs(tree.base_pu), np.angle(tree.base_pu), size, variance],
        ),
        _table(real, [problem.voltage_columns], [*problem.usual_range, problem.doubt, problem.load_variance, blind]),
        _table(
            real,
            [tree.load_points, problem.load_columns, shift],
            [loads.mean_mva, own, loads.loadings_mva.mT, loads.size_mva, problem.stray_variance],
        ),
        _table(real, [tree.ties], [pairs(tree.tie_ratios)]),
        bundles,
        *(np.ascontiguousarray(part, real) for part in (channels, pairs(tree.tie_admittance_pu()), remainder, rules)),
    ]
    counts = [len(tree.parent), len(problem.nodes), len(loads.buses), is_scalar.sum(), len(tree.ties)]
    counts += [len(bundles), len(problem.channels), problem.shift_count, len(remainder), MOST_SWEEPS]
    inverse = [0] * 11 if analytic is None else _inverse(analytic, len(problem.nodes), real, place)
    return np.array([*counts, *map(place, tables), *inverse], dtype=np.int64)


def state_bits(states: Iterable[State]) -> int:
    """A job's `wanted`."""
    return sum({1 << state for state in states})


def _bundles(tree: Tree, real: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
    """Each point's bundle, or -1 for one that is solved alone; and the bundles' table."""
    sizes = np.bincount(tree.first, minlength=len(tree.first))
    firsts = np.flatnonzero((sizes > 1) | ((sizes == 1) & (tree.role == Role.winding)))
    number, place = np.full(len(sizes), -1), np.arange(len(sizes)) - tree.first
    number[firsts] = np.arange(len(firsts))
    bundle = number[tree.first]
    z_pu, shunt_pu, feeds = matrices = np.zeros((3, len(firsts) + 1, PHASES, PHASES), dtype=complex)
    for matrix, entries in zip(matrices, (tree.mutual_z_pu, tree.mutual_shunt_pu, tree.feeds), strict=True):
        np.add.at(matrix, (bundle[entries.row], place[entries.row], place[entries.col]), entries.data)
    z_pu[bundle, place, place] += tree.z_pu
    acting, is_total = np.full((2, len(firsts) + 1), [[-1], [0]])
    acting[bundle[tree.role >= Role.tap]] = place[tree.role >= Role.tap]
    is_total[bundle[tree.meter_points]] = np.bincount(tree.meter_reach[0]) > 1
    above = tree.first[tree.parent[firsts]]
    indices: list[np.ndarray] = [
        firsts,
        sizes[firsts],
        above,
        sizes[above],
        acting[:-1],
        is_total[:-1],
        *(np.count_nonzero(matrices[:2, :-1], axis=(2, 3)) > 0),
    ]
    return bundle, _table(real, indices, [pairs(matrix[:-1]) for matrix in (z_pu, shunt_pu, feeds)])


def _inverse(analytic: Analytic, nodes: int, real: type[np.floating], place: Place) -> list[int]:
    net, folded, trust = analytic.dipdnn.state, analytic.dipdnn.folded, analytic.trust
    sums, unknowns = analytic.dipdnn.fixed.substitutions()
    maps = [(net["into"], 0), *zip(folded.matrices, folded.offsets, strict=True), (net["out"], net["offset"])]
    maps += [(trust.directions.T * trust.shares, 0), (trust.directions, 0), (analytic.to_shifts, 0)]
    tables = [
        _table(real, [[nodes, 1] @ analytic.input_states], [net["centre"]]),
        np.concatenate([_panels(np.asarray(matrix), np.asarray(offset)) for matrix, offset in maps]).astype(real),
        np.stack([folded.kinks, folded.gains, folded.roundings], axis=-1).astype(real),
        _table(real, [sums.indices], [sums.data]),
        sums.indptr[1:].astype(np.int32),
        unknowns[net["fixed.picks"]].astype(np.int32),
    ]
    counts = *net["into"].shape, len(folded.kinks), sums.shape[0], len(trust.shares)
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
