"""What a model costs, and rivals that cost as many weights as a DipDNN."""

import bisect
import time
from collections.abc import Callable, Mapping
from functools import cache, partial

import torch
from torch import Tensor, nn

from gridse.invertible import NICE, Autoencoder, DipDNN, IResNet, TwoWay, seeded
from gridse.invertible.affine import Affine

Build = Callable[[int], TwoWay]
# Depths were chosen on two feeders: one or two hidden layers, and one, three or six residual blocks.
RIVALS: dict[str, Callable[..., TwoWay]] = {
    "autoencoder": Autoencoder,
    "NICE": partial(NICE, depth=2),
    "i-ResNet": IResNet,
}
# Enough rows to hide the cost of a call, and enough time for a coarse clock.
TIMED_ROWS, TIMED_SECONDS = 1000, 0.05


def parameter_count(model: nn.Module) -> int:
    """The weights that act in a trained model: its layers without a mask's zeros, and the maps at its two ends."""
    masked = sum(int((~mask).sum()) for name, mask in model.named_buffers() if name.endswith("mask"))
    ends = sum(end.matrix.numel() + end.centre.numel() for end in model.modules() if isinstance(end, Affine))
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) - masked + ends


@torch.no_grad()
def inverse_microseconds(inverse: Callable[[Tensor], Tensor], y: Tensor, batch: int = TIMED_ROWS) -> float:
    """The CPU time for each row of a batch. The rows repeat if there are too few."""
    rows, calls = y[torch.arange(batch) % len(y)], 0
    start = time.process_time()
    while (seconds := time.process_time() - start) < TIMED_SECONDS:
        inverse(rows)
        calls += 1
    return 1e6 * seconds / (calls * batch)


def models(blocks: int = 3, rivals: Mapping[str, Callable[..., TwoWay]] = RIVALS) -> dict[str, Build]:
    """A DipDNN and its rivals."""
    return {name: matched(kind, blocks) for name, kind in rivals.items()} | {"DipDNN": partial(DipDNN, blocks=blocks)}


def matched(kind: Callable[..., TwoWay], blocks: int = 3) -> Build:
    """Builds a rival with the `hidden` width at which it trains as many weights as a DipDNN of these blocks."""
    return lambda features: kind(features, hidden=_width(kind, features, blocks))


@cache
def _width(kind: Callable[..., TwoWay], features: int, blocks: int) -> int:
    with seeded(0):  # leaves the caller's random numbers alone
        # Tied training also learns one end, so a rival gets that many weights more in its layers.
        wanted = parameter_count(DipDNN(features, blocks=blocks)) + features * (features + 1)
        widths = range(1, 4 * blocks * (features + 8))
        return widths[bisect.bisect_left(widths, wanted, key=lambda n: parameter_count(kind(features, hidden=n)))]
