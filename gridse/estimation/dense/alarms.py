"""Cheap signs that a snapshot needs a closer look. About one clean snapshot in twenty raises one."""

import torch
from torch import Tensor

ALARM_SIGMAS = {"voltage": 3.9, "flow": 2.9, "prior": 7.0, "fit": 2.4, "input": 3.6}


def rough_input_squares(slopes: Tensor, weight: Tensor, weighed: Tensor, source_std: Tensor) -> Tensor:
    """About each input's squared normalised residual, from the voltages and the first source's noise alone."""
    weighted = weight * slopes[0]
    source = weighted @ slopes[0] + source_std.clamp_min(1e-15) ** -2
    sharpness = torch.addmm((weighted @ slopes.T).square_().div_(-source[:, None]), weight, slopes.square().T)
    return (weighed @ slopes.T).square_().div_(sharpness.clamp_min_(1e-30))


def chi_square_sigmas(chi_square: Tensor, degrees: Tensor) -> Tensor:
    """The standard normal value of the same tail probability (Wilson and Hilferty)."""
    variance = 2 / (9 * degrees.clamp_min(1).to(chi_square.dtype))
    return ((4.5 * variance * chi_square).pow(1 / 3) - 1 + variance) / variance.sqrt()
