"""How far the refined estimate follows the DipDNN, in each direction in which the twin is known to be wrong."""

from dataclasses import dataclass

import numpy as np

# The DipDNN is trusted only where its gain on validation data is this many standard errors.
TRUST_SIGMAS = 3.0
ALIKE_SNAPSHOTS = 24


@dataclass(frozen=True, eq=False)
class Trust:
    """Orthonormal directions of the voltages, shape (directions, voltages), and the DipDNN's share in each."""

    directions: np.ndarray
    shares: np.ndarray

    @classmethod
    def none(cls, voltages: int) -> "Trust":
        """The twin alone."""
        return cls(np.zeros((0, voltages)), np.zeros(0))

    @classmethod
    def earned(cls, directions: np.ndarray, reach: np.ndarray, gap: np.ndarray, misfit: np.ndarray) -> "Trust":
        """The least-squares share of the DipDNN's `gap` to the twin that the twin's validation `misfit` bears out.

        It is no more than taps and loads can do: one deviation of them moves the voltages by `reach`.
        """
        gap, misfit = gap @ directions.T, misfit @ directions.T
        gain, size = gap * misfit, np.square(gap)
        with np.errstate(all="ignore"):  # a DipDNN that is the twin earns nothing
            shares = gain.sum(axis=0) / size.sum(axis=0)
            by_day = np.add.reduceat(gain - shares * size, np.arange(0, len(gap), ALIKE_SNAPSHOTS))
            is_earned = shares > TRUST_SIGMAS * np.linalg.norm(by_day, axis=0) / size.sum(axis=0)
            shares = np.minimum(shares, reach / gap.std(axis=0)).clip(max=1.0)
        return cls(directions[is_earned], shares[is_earned])

    @property
    def main_share(self) -> float:
        """The share in the direction that matters most."""
        return float(self.shares[0]) if len(self.shares) else 0.0

    def part_of(self, gap: np.ndarray) -> np.ndarray:
        """The trusted part of the DipDNN's voltages less the twin's."""
        return (gap @ self.directions.T * self.shares) @ self.directions
