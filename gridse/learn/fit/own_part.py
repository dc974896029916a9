"""What each load's own variation shows of the impedances and of the flow meters' gains, in a form that is sparse.

Loads vary by themselves independently, so two lines are coupled only if one feeds the other, and that coupling fades
along the way. The curvature is then diagonal in `sums[k] = change[k] + shares[k] @ sums[above k]`. This is exact where
only voltmeters and taps err, and near enough elsewhere, since the slope of the fit is always the exact one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridse.learn.fit.likelihood import Likelihood
from gridse.learn.fit.priors.impedances import ImpedancePrior
from gridse.linear.elimination import Elimination
from gridse.linear.places import Places, channels_by_meter, padded
from gridse.linear.usual import Linear, front_groups
from gridse.model.entries import Entries
from gridse.network.tree_builder import grouped

# Lines times snapshots at a time.
CHUNK_CELLS = 500_000
# A line's coupling is left out in any direction in which its own curvature is below its prior's, or is rounding.
LEAST_CURVATURE, LEAST_SHARE = 1.0, 1e-9


@dataclass(frozen=True)
class Lines:
    """The fitted bundles. Their tables are padded with -1."""

    branches: np.ndarray
    parameters: np.ndarray
    above: np.ndarray
    """The nearest one on the way to the source, or -1."""

    @classmethod
    def of(cls, usual: Linear, prior: ImpedancePrior) -> "Lines":
        """Of a twin."""
        tree, by_bundle, parameters = (
            usual.problem.tree,
            grouped(usual.problem.grid.coupling.bundles),
            grouped(prior.bundles),
        )
        branches = padded([by_bundle[bundle] for bundle in parameters])
        lines, places = np.nonzero(branches >= 0)
        points, line_at = tree.branch_points[branches[lines, places]], np.full(len(tree.parent), -1)
        line_at[points] = lines
        above = line_at[tree.tops(also=points)[tree.parent[tree.branch_points[branches[:, 0]]]]]
        return cls(branches, padded(list(parameters.values())), above)

    def series_pairs(self, branches: int) -> tuple[np.ndarray, np.ndarray]:
        """Columns of `Linear.series`, for each line with itself and with that above; shape (2, lines, parts, parts)."""
        own = np.where(np.tile(self.branches >= 0, 2), np.hstack([self.branches, branches + self.branches]), -1)
        others = np.stack([own, np.where(self.above[:, None] >= 0, own[self.above], -1)])
        left, right = np.broadcast_arrays(own[None, :, :, None], others[:, :, None])
        return left, right


def factored(usual: Linear, lines: Lines) -> Elimination:
    """The usual snapshot's system, ready to couple each line with the one above."""
    left, right = lines.series_pairs(len(usual.problem.grid.labels))
    rows, is_there = sparse.csc_array(usual.series).indices, (left >= 0) & (right >= 0)
    pairs = rows[np.array([left[is_there], right[is_there]])]
    return Elimination(usual.matrix, front_groups(usual.problem, 1)[usual.points], pairs)


@dataclass(frozen=True)
class OwnPart:
    """Its matrices have a row and a column for each of the impedances' parameters."""

    from_sums: sparse.csr_array
    root: sparse.csr_array
    """The curvature in the sums is this times its transpose."""
    points: np.ndarray
    """Of each parameter, or -1."""

    @classmethod
    def of(
        cls, usual: Linear, system: Elimination, lines: Lines, prior: ImpedancePrior, currents: np.ndarray, count: int
    ) -> "OwnPart":
        """`currents` are a sample of the branches' own parts, from a history of `count` snapshots."""
        left, right = lines.series_pairs(len(currents))
        is_there, information, columns = (left >= 0) & (right >= 0), np.zeros(left.shape), usual.series.T.tocsr()
        information[is_there] = -system.between(columns[left[is_there]], columns[right[is_there]])
        parts, products = np.vstack([currents.real, currents.imag]), np.zeros(left.shape)
        for some in np.array_split(
            np.arange(len(lines.above)), 1 + left[0, ..., 0].size * parts.shape[1] // CHUNK_CELLS
        ):
            products[:, some] = parts[left[0, some, :, 0]].astype(float) @ parts[right[:, some, 0]].mT
        drops = _drops(usual, lines, prior)
        weighed = information[:, :, None].mT @ drops @ (products * count / parts.shape[1])[:, :, None]
        flat = drops.reshape(*drops.shape[:2], -1)
        own, coupling = weighed.reshape(2, *flat.shape) @ np.stack([flat, flat[lines.above]]).mT

        least = LEAST_CURVATURE + LEAST_SHARE * np.abs(np.diagonal(own, axis1=1, axis2=2))
        shares = np.linalg.solve(own + least[..., None] * np.eye(least.shape[1]), coupling)
        np.subtract.at(own, lines.above[lines.above >= 0], (shares.mT @ own @ shares)[lines.above >= 0])
        scale = np.sqrt(least / LEAST_SHARE)
        values, vectors = np.linalg.eigh(own / scale[:, :, None] / scale[:, None])
        root = scale[:, :, None] * vectors * np.sqrt(values.clip(0))[:, None]

        size, points = len(prior.start), np.full(len(prior.start) + 1, -1)
        points[lines.parameters] = usual.problem.tree.branch_points[lines.branches[:, :1]]
        above = np.where(lines.above[:, None] >= 0, lines.parameters[lines.above], -1)
        from_sums = sparse.eye_array(size) - _blocks(shares, lines.parameters, above, size)
        # A line with fewer parameters than the most has its curvature in the last of its eigenvectors.
        return cls(from_sums, _blocks(root[..., ::-1], lines.parameters, lines.parameters, size), points[:-1])


def flow_gains(usual: Linear, system: Elimination, found: Likelihood) -> tuple[np.ndarray, sparse.csr_array]:
    """The slope in each flow meter's gain, and a root of the curvature. It joins only the channels of one meter."""
    problem = usual.problem
    per_current = usual.metered(np.outer(np.ones(len(usual.v)), [1, 1j]))
    channels = channels_by_meter(problem)
    left, right = np.broadcast_arrays(channels[:, :, None], channels[:, None])
    is_there, information = (left >= 0) & (right >= 0), np.zeros(left.shape)
    errors = usual.errors[:, Places.of(problem).flow].T.tocsr()
    information[is_there] = -system.between(errors[left[is_there]], errors[right[is_there]])
    flows = np.einsum("ma,amt->mt", per_current, found.meter_currents)[channels]
    values, vectors = np.linalg.eigh(information * (flows @ flows.mT) * found.count / len(found.sample))
    root = (vectors * np.sqrt(values.clip(0))[:, None])[..., ::-1]
    return np.vecdot(per_current, found.gain_scores), _blocks(root, channels, channels, len(per_current))


def _drops(usual: Linear, lines: Lines, prior: ImpedancePrior) -> np.ndarray:
    """From a line's currents to its drops, for each of its parameters; shape (lines, parameters, parts, parts)."""
    entries, (count, width) = Entries.of(usual.problem), lines.branches.shape
    cells = sparse.coo_array(prior.basis_pu[entries.impedances] * entries.frames[:, None])
    conductor, rank, line = np.zeros(len(entries.frames) + 1, int), *np.zeros((2, len(prior.start) + 1), int)
    conductor[lines.branches], rank[lines.parameters] = np.arange(width), np.arange(lines.parameters.shape[1])
    line[lines.parameters] = np.arange(count)[:, None]
    z_pu = np.zeros((*lines.parameters.shape, width, width), dtype=complex)
    dropping, carrying = conductor[entries.dropping[cells.row]], conductor[entries.carrying[cells.row]]
    z_pu[line[cells.col], rank[cells.col], dropping, carrying] = cells.data
    return np.block([[z_pu.real, -z_pu.imag], [z_pu.imag, z_pu.real]])


def _blocks(blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_array:
    rows, columns = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    is_there = (rows >= 0) & (columns >= 0)
    return sparse.csr_array((blocks[is_there], (rows[is_there], columns[is_there])), (size, size))
