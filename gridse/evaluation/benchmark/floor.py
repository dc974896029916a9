"""The least time that a job can take on a device: that of reading its inputs and writing its results once."""

from dataclasses import dataclass

import torch

from gridse.evaluation.benchmark.timing import times_s

# Far more than any cache holds.
COPIED_BYTES = 2**28


@dataclass(frozen=True)
class Machine:
    """A device, and the memory traffic that a large, plain copy reaches on it."""

    device: str
    threads: int
    bytes_per_s: float

    @classmethod
    def measure(cls, device: torch.device) -> "Machine":
        """Takes about a second."""
        source, target = torch.ones(2, COPIED_BYTES, dtype=torch.uint8, device=device)
        copy_s = min(times_s(lambda: target.copy_(source))[0])
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        return cls(name, torch.get_num_threads(), 2 * COPIED_BYTES / copy_s)

    def floor_s(self, moved_bytes: float) -> float:
        """As if the arithmetic took no time."""
        return moved_bytes / self.bytes_per_s
