"""The objective's curvature in the impedances and the lasting errors. It is dense, but is never formed.

    [ K  E ] [ states ]   [   0   ]      K: the systems of the `Standin`'s snapshots
    [ E' P ] [ change ] = [ slope ]      E: the parameters' effects on them
                                         P: the priors' precision, and the curvature of the `OwnPart`

Eliminating the states would leave the curvature. Eliminating along the tree takes time in proportion to its size.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from gridse.learn.fit.guess import Guess, Priors
from gridse.learn.fit.standin import Standin
from gridse.linear.elimination import Elimination
from gridse.linear.places import meter_tops, points_by_kind
from gridse.linear.switches import Switches
from gridse.linear.usual import front_groups
from gridse.model.entries import drops_at

# A pinned step is met to about this share of itself, unless the history is surer still.
PIN_SHARE = 1e-3


class Curvature:
    """At one guess of the values and the variances. Its parameters are the impedances', then the lasting errors."""

    def __init__(
        self,
        priors: Priors,
        standin: Standin,
        guess: Guess,
        damping: tuple[float, float] = (0, 0),
        pinned: dict[int, float] | None = None,
    ) -> None:
        """The priors' precision counts `1 + damping` times, which shortens the step as in Levenberg's method.

        `pinned` gives the step of some of the impedances' parameters. The others then make up for them.
        """
        self.standin, self.priors, own = standin, priors, standin.own
        variance, (misfits, slopes) = guess.lasting_variance(priors), priors.impedances.misfits(guess.impedances)
        self.split, self._is_free = len(misfits), variance > 0
        eye = sparse.eye_array(len(variance), format="csr")
        self._from_unknowns = sparse.block_diag([own.from_sums, eye[:, self._is_free]], format="csr")
        self._prior_slopes = sparse.block_diag([slopes, eye[self._is_free]], format="csr") @ self._from_unknowns
        self._misfits = np.append(misfits, (guess.lasting - guess.centres)[self._is_free])
        self._variance = np.append(guess.impedance_variance(priors), variance[self._is_free])
        self._dropped = np.append(np.zeros(self.split), (guess.centres - guess.lasting) * ~self._is_free)
        self._effects = sparse.vstack([*standin.effects, standin.own_effects], format="csc")

        self._own_root = sparse.vstack([own.root, sparse.csr_array((self._is_free.sum(), self.split))], format="csr")
        precision = (
            self._prior_slopes.T * ((1 + np.repeat(damping, [self.split, self._is_free.sum()])) / self._variance)
        ) @ self._prior_slopes
        steps = np.array(list((pinned := pinned or {}).values()))
        pins = self._from_unknowns[list(pinned)] / (PIN_SHARE * steps[:, None])
        precision += self._own_root @ self._own_root.T + pins.T @ pins
        self._pull = pins.sum(axis=0) / PIN_SHARE
        effects, usual, copies = self._effects @ self._from_unknowns, standin.usual, len(standin.effects)
        meters = meter_tops(usual.problem)
        states = sparse.block_diag([*[usual.matrix] * copies, -sparse.eye_array(len(meters))])
        errors = np.concatenate([*points_by_kind(usual.problem)[:-1], meters, [-1]])[priors.lasting.places]
        points = np.concatenate([np.tile(usual.points, copies), meters, own.points, errors[self._is_free]])
        matrix = sparse.block_array([[states, effects], [effects.T, precision]])
        self._system = Elimination(matrix, front_groups(usual.problem, 1 + copies)[points])
        self._states = states.shape[0]
        self._log_volume = np.log(self._variance).sum() + 2 * np.log(guess.impedances[priors.impedances.firsts]).sum()

    @property
    def cost(self) -> float:
        """The prior's, and Occam's: the logarithm of how far the history narrows the prior's volume."""
        without = len(self.standin.effects) * self.standin.system.log_determinant
        return float(
            self._misfits**2 @ (1 / self._variance) + self._log_volume + self._system.log_determinant - without
        )

    @cached_property
    def _right(self) -> np.ndarray:
        slope = self._from_unknowns.T @ self.standin.slope - self._prior_slopes.T @ (self._misfits / self._variance)
        return np.append(-self._effects @ self._dropped, slope + self._pull)

    @cached_property
    def _solution(self) -> np.ndarray:
        return self._system.solve_closely(self._right)

    def step(self, reach: float) -> np.ndarray:
        """A share of Gauss-Newton's, bent to allow for each change of an impedance times that of its current."""
        usual, unknowns, right = self.standin.usual, self._solution[self._states :], np.zeros(len(self._solution))
        z_pu = reach * self.priors.impedances.basis_pu @ (self._from_unknowns @ unknowns)[: self.split]
        currents = usual.currents(self._by_snapshot(self._solution))
        drops = np.transpose([drops_at(usual.problem, current) @ z_pu for current in currents.T])
        self._by_snapshot(right)[:] = usual.in_series(drops).toarray()
        bend = self._system.solve_closely(right)[self._states :]
        return reach * (self._from_unknowns @ (unknowns + bend) + self._dropped)

    def _by_snapshot(self, solution: np.ndarray) -> np.ndarray:
        return solution[: self.standin.responses.size].reshape(self.standin.responses.shape, order="F")

    @property
    def gain(self) -> float:
        """How far that step should lower the cost."""
        return max(float(self._right @ self._solution), 0.0)

    @cached_property
    def _lasting(self) -> sparse.csr_array:
        """A row for each lasting error's effect."""
        effects = self._effects[:, self.split :].T
        return sparse.hstack([effects, sparse.csr_array((effects.shape[0], len(self._misfits)))], format="csr")

    @cached_property
    def _inverse(self) -> np.ndarray:
        """Between each of the impedances' misfits and itself, and then each lasting error's effect and itself."""
        misfits = sparse.hstack([sparse.csr_array((self.split, self._states)), self._prior_slopes[: self.split]])
        lasting = self.priors.lasting
        rows = sparse.vstack([misfits, sparse.diags_array(1.0 * (lasting.places >= 0)) @ self._lasting], format="csr")
        inverse = self._system.between(rows, rows)
        # An error that is spread over the feeder takes a solve of its own, and needs one only if it can become wide.
        spread = np.flatnonzero((lasting.places < 0) & (lasting.wide > 0))
        columns = self._lasting[spread].T.toarray()
        inverse[self.split + spread] = (columns * self._system.solve(columns)).sum(axis=0)
        return inverse

    def impedance_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """After the step: the squared score of each of the impedances' misfits, and its information."""
        misfits = (self._misfits + self._prior_slopes @ self._solution[self._states :])[: self.split]
        variance = self._variance[: self.split]
        return np.square(misfits / variance), np.maximum(variance - self._inverse[: self.split], 0) / variance**2

    def switches(self) -> Switches:
        """The lasting errors, after the step."""
        lasting = self._lasting

        def columns(errors: np.ndarray) -> np.ndarray:
            return -(lasting @ self._system.solve(lasting[errors].T.toarray())).T

        scores = self.standin.slope[self.split :] - lasting @ self._solution
        return Switches(scores[:, None], -self._inverse[self.split :], columns)

    def left_over(self, shifts: np.ndarray) -> np.ndarray:
        """Each snapshot's solution after the step, if the lasting errors' priors are so shifted."""
        solution = self._solution - (self._system.solve_closely(self._lasting.T @ shifts) if shifts.any() else 0)
        return self.standin.responses + self._by_snapshot(solution)

    def changes(self, shifts: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """What each column of shifts of the lasting errors' priors adds to the step. `rng` adds a draw."""
        right = -self._lasting.T @ shifts
        if rng is not None:
            noise = [self.standin.usual.noise(shifts.shape[1], rng) for _ in self.standin.effects]
            noise.append(rng.standard_normal((self.standin.own_effects.shape[0], shifts.shape[1])))
            roots = sparse.hstack([self._prior_slopes.T / np.sqrt(self._variance), self._own_root])
            right += np.vstack([*noise, roots @ rng.standard_normal((roots.shape[1], shifts.shape[1]))])
        found = self._from_unknowns @ self._system.solve_closely(right)[self._states :]
        found[self.split :] += shifts
        return found
