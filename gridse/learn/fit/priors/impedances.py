"""The prior of the impedances. Each line has a factor on its resistances and one on its reactances."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.learn.fit.priors.widths import Classes
from gridse.network.grid import Grid

# Of a Student-t: one line may be far more wrong than the rest.
TAIL_DEGREES = 4.0
# Of the logarithms of a line's length and of its X/R. A given network's are off by tens of percent, a circuit's line
# keeps its geometry, and a learned branch is within a factor of two or three of its likes.
GIVEN_STDS, CIRCUIT_STDS, LEARNED_STDS = (0.2, 0.2), (0.2, 1e-3), (0.8, 0.5)
# The usual length and the usual X/R of a learned graph are within a factor of two of the guess.
COMMON_STD = 0.6
# That of a figure that is held. A tighter one would make each step stumble over the logarithm's bend.
HELD_STD = 0.1
# The same for the X/R that all lines share. It is tighter, since the priors of unread Q all pull X upwards.
HELD_COMMON_STD = 0.03
# As shares of a learned line's impedance: how far its mutual impedances stray together, and each entry by itself.
# They are about those of IEEE's test feeders.
MUTUAL_STD, ENTRY_STD = 0.12, 0.03
# Of the logarithm of a factor on each of those variances, and that factor's bounds.
WIDTH = 2.0, 1e-3, 25.0
# A step leaves at least this share of a factor, which so stays positive.
LEAST_SHARE = 0.15


@dataclass(frozen=True)
class ImpedancePrior:
    """The parameters are the lines' factors on R, those on X, further entries, and two logarithms that all share."""

    fixed_pu: np.ndarray
    basis_pu: sparse.csr_array
    """`Grid.impedances_pu` are `fixed_pu`, plus this matrix times the parameters."""
    bundles: np.ndarray
    """The bundle of each parameter but the last two, which are of a common length and a common X/R."""
    lines: int
    start: np.ndarray
    classes: Classes
    """Of the `misfits`."""
    is_x_over_r_held: bool = False
    held: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """The lines that stay as they were guessed."""

    @classmethod
    def given(
        cls, grid: Grid, branches: np.ndarray, spreads: np.ndarray, stds: tuple[float, float]
    ) -> "ImpedancePrior":
        """Around a network's own figures for some `branches`. `spreads` are as in `PhaseNetwork`."""
        bundles, firsts = np.unique(grid.coupling.bundles[branches], return_index=True)
        members = _members(grid, bundles)
        basis_pu = _by_part(members * grid.impedances_pu[:, None])
        fixed_pu = grid.impedances_pu * (members.sum(axis=1) == 0)
        variances = np.square(np.outer(stds, spreads[branches[firsts]]))
        start = np.pad(np.ones(2 * len(bundles)), (0, 2))
        return cls(
            fixed_pu,
            _closed(basis_pu),
            np.tile(bundles, 2),
            len(bundles),
            start,
            _classes(*variances, common_stds=(1e-3, 1e-3)),
        )

    @classmethod
    def learned(
        cls, grid: Grid, usual_pu: np.ndarray, mutual_share: tuple[float, float], *, has_q: bool, is_trunk: np.ndarray
    ) -> "ImpedancePrior":
        """Around what is usual for each branch, starting from the impedances that the graph's search found.

        Without Q or angles X/R shows only in how the drops bend with the load, and so does the trunk below a source
        without a voltmeter. Whatever else the twin lacks bends them too. So both are held, and stay in doubt.
        """
        bundles, firsts = np.unique(grid.coupling.bundles, return_index=True)
        members, usual_pu, found_pu = _members(grid, bundles), usual_pu[firsts], grid.branches.z_pu[firsts]
        is_mutual = np.arange(members.shape[0]) >= len(grid.labels)
        shares = np.where(is_mutual[:, None], mutual_share, 1)
        factors = [members * shares[:, :1] * usual_pu.real, members * shares[:, 1:] * 1j * usual_pu.imag]
        start = np.maximum([found_pu.real / usual_pu.real, found_pu.imag / usual_pu.imag], 0)
        start = np.maximum(start, LEAST_SHARE * np.maximum(start.max(axis=0), LEAST_SHARE))
        start[:, is_trunk[firsts]] = 1
        start = start if has_q else np.tile(start.mean(axis=0), (2, 1))

        sizes_pu = np.hypot(start[0] * usual_pu.real, start[1] * usual_pu.imag)
        coupled = np.flatnonzero(is_mutual @ members)
        entries, owners = sparse.coo_array(members[:, coupled]).coords
        mutuals = members[:, coupled] * is_mutual[:, None] * sizes_pu[coupled] * (1 + 1j)
        each = sparse.eye_array(len(is_mutual), format="csr")[:, entries] * sizes_pu[coupled[owners]] * (1 + 1j)
        basis_pu = _closed(sparse.hstack([*factors, _by_part(mutuals), _by_part(each)]))
        of_parameters = np.concatenate([np.tile(bundles[some], 2) for some in (slice(None), coupled, coupled[owners])])
        stds = *LEARNED_STDS, MUTUAL_STD, ENTRY_STD
        counts = len(bundles), len(bundles), 2 * len(coupled), 2 * len(entries)
        variances, held = list(map(np.full, counts, np.square(stds))), np.flatnonzero(is_trunk[firsts])
        variances[0][held] = variances[1][held if has_q else slice(None)] = HELD_STD**2
        classes = _classes(*variances, common_stds=(COMMON_STD, COMMON_STD if has_q else HELD_COMMON_STD))
        start = np.pad(start.ravel(), (0, basis_pu.shape[1] - start.size))
        return cls(
            np.zeros(len(is_mutual), dtype=complex),
            basis_pu,
            of_parameters,
            len(bundles),
            start,
            classes,
            not has_q,
            held,
        )

    def impedances_pu(self, values: np.ndarray) -> np.ndarray:
        """As in `Grid`."""
        return self.fixed_pu + self.basis_pu @ values

    def misfits(self, values: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """What should be near zero, and its slopes: the logarithm of each length, that of each X/R, and the rest."""
        count = self.lines
        eye, rest = sparse.eye_array(count), sparse.eye_array(len(values) - 2 * count)
        common = [-rest.tocsr()[np.full(count, row)] for row in (-2, -1)]
        mixing = sparse.block_array(
            [[eye / 2, eye / 2, common[0]], [-eye, eye, common[1]], [None, None, rest]], format="csr"
        )
        logarithms = np.append(np.log(values[: 2 * count]), values[2 * count :])
        return mixing @ logarithms, sparse.csr_array(mixing * np.append(1 / values[: 2 * count], rest.diagonal()))

    def moved(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """After a step."""
        least = np.where(np.arange(len(values)) < 2 * self.lines, LEAST_SHARE * values, -np.inf)
        return np.maximum(values + change, least)

    def unseen(self, values: np.ndarray, q_over_p: float, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the changes of what is held. That of X/R leaves each drop as it is, at this ratio of the powers."""
        r_pu, x_pu = (values * abs(self.basis_pu).sum(axis=0))[self.firsts]
        share, draws = q_over_p * x_pu / (r_pu + q_over_p * x_pu), np.zeros((len(values), count))
        ratios = rng.normal(0, COMMON_STD, count) + rng.normal(0, LEARNED_STDS[1], (self.lines, count))
        draws[self.firsts] = self.is_x_over_r_held * np.array([-share, 1 - share])[..., None] * ratios
        draws[self.firsts[:, self.held]] += rng.normal(0, LEARNED_STDS[0], (len(self.held), count))
        return draws * values[:, None]

    def length_spread(self, factors: np.ndarray) -> float:
        """By what share a given network's lines are off, at these factors of the classes."""
        return GIVEN_STDS[0] * float(np.sqrt(factors[0]))

    @cached_property
    def firsts(self) -> np.ndarray:
        """Where each line's two factors are, shape (2, lines)."""
        return np.arange(2 * self.lines).reshape(2, -1)


def tail_cost(tails: np.ndarray) -> float:
    """Each misfit's variance is that of its class times its own factor among `tails`, which has a Gamma prior."""
    return TAIL_DEGREES * float(np.sum(1 / tails + np.log(tails) - 1))


def updated_tails(tails: np.ndarray, variance: np.ndarray, squares: np.ndarray, information: np.ndarray) -> np.ndarray:
    """By MacKay's rule under that prior."""
    return (TAIL_DEGREES + tails * variance * squares) / (TAIL_DEGREES + np.clip(variance * information, 0, 1))


def _members(grid: Grid, bundles: np.ndarray) -> sparse.csr_array:
    """Whether each of `Grid.impedances_pu` is of each of some bundles."""
    own = np.append(grid.coupling.bundles, grid.coupling.bundles[grid.coupling.mutuals[:, 0]])
    return sparse.eye_array(own.max(initial=0) + 1, format="csr")[own][:, bundles]


def _by_part(z_pu: sparse.sparray) -> sparse.csr_array:
    return sparse.hstack([z_pu.real + 0j * z_pu, 1j * z_pu.imag], format="csr")


def _closed(basis_pu: sparse.sparray) -> sparse.csr_array:
    """With columns for the common figures, which act through the prior alone."""
    return sparse.hstack([basis_pu, sparse.csr_array((basis_pu.shape[0], 2))], format="csr")


def _classes(*variances: np.ndarray, common_stds: tuple[float, float]) -> Classes:
    patterns = sparse.block_diag([part[None] for part in (*variances, np.square(common_stds))]).toarray()
    return Classes.of(*((pattern, *WIDTH) for pattern in patterns[:-1]), (patterns[-1], 1.0, 1.0, 1.0))
