"""What any torch module can be asked, whoever wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn


def zero_like(module: nn.Module) -> Tensor:
    """A zero on the module's device and at its precision, or at torch's defaults if it holds no numbers."""
    held = (tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point())
    return next(held, torch.zeros(())).new_zeros(())


def has_finite_weights(module: nn.Module) -> bool:
    """Whether no parameter is NaN or infinite."""
    return all(parameter.isfinite().all() for parameter in module.parameters())


@contextmanager
def in_mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """Train or evaluate for a while, and then give each part the mode that it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.train(training)
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode
