"""The least time that a job's matrix products and memory traffic allow on a device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from gridse.estimation.dense import compiled
from gridse.evaluation.benchmark.timing import times_s

MATRIX_SIZE = {"cpu": 1024, "cuda": 8192}
COPIED_BYTES = 2**28


@dataclass(frozen=True)
class Machine:
    """The best rates that large, plain jobs reach."""

    device: str
    threads: int
    float32_flops: float
    bytes_per_s: float

    @classmethod
    def measure(cls, device: torch.device) -> "Machine":
        """Takes about a second."""
        size = MATRIX_SIZE[device.type]
        matrix = torch.ones(size, size, device=device)
        source, target = torch.ones(2, COPIED_BYTES, dtype=torch.uint8, device=device)
        product_s, copy_s = (min(times_s(job)[0]) for job in (lambda: matrix @ matrix, lambda: target.copy_(source)))
        if device.type == "cpu":  # numpy has another BLAS, which is the faster on some processors
            product_s = min(product_s, *times_s(lambda: matrix.numpy() @ matrix.numpy())[0])
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        return cls(name, torch.get_num_threads(), 2 * size**3 / product_s, 2 * COPIED_BYTES / copy_s)

    def floor_s(self, flops: float, moved_bytes: float) -> float:
        """As if arithmetic and traffic overlapped, and nothing else took time."""
        return max(flops / self.float32_flops, moved_bytes / self.bytes_per_s)


def product_flops(work: Callable[[], object]) -> float:
    """The floating-point operations in a job's matrix products."""
    before = compiled.flops_so_far()
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() + compiled.flops_so_far() - before
