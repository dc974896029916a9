"""Each node's frame: the angle that its voltage would have without load."""

import math

import torch
from torch import Tensor

from gridse.model.tensors import column_means, wrapped

SHIFT_STEP_RAD = math.radians(30)
SOURCE_OFFSET_RAD = 1e-3


def frames(y: Tensor, nominal_rad: Tensor, sources: Tensor) -> Tensor:
    """Each node's nominal angle, plus the transformer shifts that the voltage readings `y` show."""
    nodes = len(nominal_rad)
    mean_rad = torch.atan2(y[:, nodes:].sin().nanmean(dim=0), y[:, nodes:].cos().nanmean(dim=0))
    shift_rad = SHIFT_STEP_RAD * torch.round(wrapped(mean_rad - nominal_rad) / SHIFT_STEP_RAD)
    has_angle = ~mean_rad.isnan()
    if has_angle.any():
        # A node without angles is behind the same transformers as the one whose magnitude moves most like its own.
        nearest = most_alike(y[:, :nodes], y[:, :nodes][:, has_angle])
        shift_rad = torch.where(has_angle, shift_rad, shift_rad[has_angle][nearest])
    # A source's angle is its frame. The first is the reference; another may keep a steady angle to it.
    offset_rad = wrapped(mean_rad - nominal_rad)[sources].nan_to_num(0.0)
    shift_rad[sources] = offset_rad * (offset_rad.abs() > SOURCE_OFFSET_RAD)
    return nominal_rad + shift_rad.nan_to_num(0.0)


def most_alike(vm_pu: Tensor, others_pu: Tensor) -> Tensor:
    """For each node, the other node whose magnitude moves most like its own."""
    swing, other_swing = ((part - column_means(part)).nan_to_num(0.0).T for part in (vm_pu, others_pu))
    return torch.cdist(swing, other_swing).argmin(dim=1)
