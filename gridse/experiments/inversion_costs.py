"""What an inversion costs in time and weights, here and in "Autoinverse: Uncertainty Aware Inversion of Neural
Networks"."""

import time
from typing import NamedTuple

import torch
from torch import nn

from gridse.inversion import Ensemble, Inverter


class Published(NamedTuple):
    """A method's figures in the paper's appendix: all its networks, and seconds for all targets on a TITAN X."""

    paper_weights: int
    paper_inverting_s: float


# Tables 3 and 4. UA-tandem's inverse network is as printed, though its layers give 113,804, like the tandem's.
ARM = {
    "NA": Published(3_204_302, 374),
    "NA ensemble": Published(10 * 351_802, 426),
    "UANA": Published(10 * (351_802 + 20_902), 1075),
    "tandem": Published(3_204_302 + 113_804, 3.8e-3),
    "UA-tandem": Published(10 * (351_802 + 20_902) + 117_108, 3.8e-3),
    "INN, chosen by the simulator": Published(3_727_416, 1024 * 1.3e-2),
    "MINI": Published(10_802, 2.98e4),
}
# Tables 6 and 7.
PRINTER = {
    "NA": Published(905_931, 300),
    "NA ensemble": Published(10 * 64_531, 563),
    "UANA": Published(10 * (64_531 + 24_231), 1.15e3),
    "tandem": Published(905_931 + 117_108, 1.07e-2),
    "UA-tandem": Published(10 * (64_531 + 24_231) + 117_108, 1.04e-2),
}
# Tables 8 and 9.
SOFT_ROBOT = {
    "NA": Published(45_506_206, 2250),
    "UANA": Published(10 * (3_227_606 + 45_106), 2950),
    "tandem": Published(45_506_206 + 3_227_440, 0.290),
    "UA-tandem": Published(10 * (3_227_606 + 45_106) + 3_227_440, 0.165),
}


def published(figures: dict[str, Published], method: str) -> dict[str, float]:
    """The fields for a method's record, or none if the paper has no figures for it."""
    return figures[method]._asdict() if method in figures else {}


def weight_count(inverter: Inverter) -> int:
    """The weights and biases of its surrogate and of any inverse network, as the paper counts them."""
    modules = [part for part in vars(inverter).values() if isinstance(part, nn.Module)]
    # An ensemble keeps a copy of its means after the first step, which no inversion with it reads.
    unread = [part.first_means for part in modules if isinstance(part, Ensemble) and part.first_means is not None]
    return sum(map(_size, modules)) - sum(map(_size, unread))


def clock_s(device: torch.device) -> float:
    """Process time on one CPU thread, which other programs disturb less. It would misjudge several threads or a GPU."""
    return time.process_time() if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter()


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
