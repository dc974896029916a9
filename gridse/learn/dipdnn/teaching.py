"""Operating points beyond the history, with the voltages that the twin gives them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.twin import Twin
from gridse.learn.dipdnn.answers import Answers

# At most, and in all no more inputs than the second figure, since each lesson costs a power flow.
LESSONS, LESSON_CELLS = 16_000, 40_000_000
# Inputs at a time, so that a large feeder's lessons need not all be held.
CHUNK_CELLS = 4_000_000
# Multiples of a snapshot, and of the difference between two. A year at 3x PV lies within them.
LEVEL_RANGE, SWING_RANGE = (0.0, 3.5), (0.0, 2.5)
PLAUSIBLE_PU = (0.7, 1.3)
# After the sweeps, a power flow that needs more steps than this is too near the feeder's collapse to teach anything.
LESSON_STEPS = 5


@dataclass(frozen=True)
class Examples:
    """Inputs, and the magnitudes and angles that go with them."""

    x: Tensor
    voltages: Tensor

    @classmethod
    def of(cls, x: np.ndarray, voltages: np.ndarray) -> "Examples":
        """From arrays, which it shares."""
        return cls(torch.from_numpy(x), torch.from_numpy(voltages))

    def rows(self, which: Tensor | slice) -> "Examples":
        """Some of them."""
        return Examples(self.x[which], self.voltages[which])


def lessons(twin: Twin, answers: Answers | None, history: Tensor) -> Iterator[Examples]:
    """In parts. They are set from the history alone: a snapshot scaled, plus a scaled difference of two others."""
    prior, inputs = twin.prior, history.shape[1]
    is_source, scale = torch.tensor(prior.is_source), torch.tensor(prior.scale * prior.is_read)
    count, size = min(LESSONS, LESSON_CELLS // inputs, 4 * len(history)), 1 + CHUNK_CELLS // inputs
    for rows in torch.randint(len(history), (3, count)).split(size, dim=1):
        first, second, third = history[rows]
        reach = torch.rand(len(first), 1, dtype=history.dtype).sqrt()
        level = 1 + reach * (torch.empty_like(reach).uniform_(*LEVEL_RANGE) - 1)
        swing = reach * torch.empty_like(reach).uniform_(*SWING_RANGE)
        x = torch.where(is_source, first, level * first) + swing * (second - third)
        # Some independent variation too, for the directions that the history never took.
        x += 0.1 * reach * scale * torch.randn_like(x)
        voltages, solved = map(torch.from_numpy, twin.power_flow(x.numpy(), LESSON_STEPS))
        voltages = answers.added(x, voltages) if answers else voltages
        vm_pu = voltages.chunk(2, dim=1)[0]
        is_plausible = ((vm_pu > PLAUSIBLE_PU[0]) & (vm_pu < PLAUSIBLE_PU[1])).all(dim=1)
        yield Examples(x, voltages).rows(solved & is_plausible)
