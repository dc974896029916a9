"""Dropout of weights for a bijection, whose two directions must leave out the same ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Direction = Literal["forward", "inverse"]


class SharedDropout(nn.Module):
    """Gives the factors of the weights: 0 for a dropped one. In evaluation mode there are none.

    A draw lasts until the same direction runs twice in a row, or a gradient reaches the weights. So a round trip is
    exact either way, and each training step has a draw of its own.
    """

    factors: Tensor | None

    def __init__(self, share: float) -> None:
        super().__init__()
        if not 0 <= share <= 1:
            raise ValueError(f"dropout must be from 0 to 1, not {share}")
        self.share, self.is_held = share, False
        self.direction: Direction | None = None
        self.register_buffer("factors", None, persistent=False)

    def draw(self, weights: Tensor) -> Tensor | None:
        """New factors, which no other call shares."""
        return functional.dropout(torch.ones_like(weights), self.share) if self.training and self.share else None

    def forward(self, weights: Tensor, direction: Direction | None) -> Tensor | None:
        """The factors for a pass in this direction. Without a direction, they are those of the latest pass."""
        if not (self.training and self.share):
            return None
        direction = None if self.is_held else direction
        if self.factors is None or (direction and direction == self.direction):
            self.factors = self.draw(weights)
        self.direction = direction or self.direction
        return self.factors

    def forget(self, _gradient: Tensor) -> None:
        """End the draw. It is a hook for the weights that it went into."""
        self.factors = None


@contextmanager
def held_dropout(model: nn.Module) -> Iterator[None]:
    """Keep the latest draws, so that an iteration meets the same function at each step."""
    parts = [part for part in model.modules() if isinstance(part, SharedDropout) and not part.is_held]
    for part in parts:
        part.is_held = True
    try:
        yield
    finally:
        for part in parts:
            part.is_held = False
