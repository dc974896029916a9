"""The least time that a job's matrix products and memory traffic allow on this CPU."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

MATRIX_SIZE = 1024
COPIED_BYTES = 2**28


@dataclass(frozen=True)
class Machine:
    """The best rates that large, plain jobs reach with torch's threads."""

    threads: int
    float32_flops: float
    bytes_per_s: float

    @classmethod
    def measure(cls) -> "Machine":
        """Takes about a second."""
        matrix, (source, target) = torch.ones(MATRIX_SIZE, MATRIX_SIZE), torch.ones(2, COPIED_BYTES, dtype=torch.uint8)
        product_s, copy_s = (
            min(timeit.repeat(job, number=1, repeat=7))
            for job in (lambda: matrix @ matrix, lambda: target.copy_(source))
        )
        return cls(torch.get_num_threads(), 2 * MATRIX_SIZE**3 / product_s, 2 * COPIED_BYTES / copy_s)

    def floor_s(self, flops: float, moved_bytes: float) -> float:
        """As if arithmetic and traffic overlapped, and nothing else took time."""
        return max(flops / self.float32_flops, moved_bytes / self.bytes_per_s)


def product_flops(work: Callable[[], object]) -> float:
    """The floating-point operations in a job's matrix products."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()
