"""Readings as the model's inputs, for the methods that see nothing else."""

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.tensors import Readings
from gridse.estimator import Estimator
from gridse.tables.snapshots import Snapshots


def filled_inputs(
    estimator: Estimator, readings: Snapshots, set_aside: np.ndarray | None = None
) -> tuple[Tensor, Readings]:
    """The inputs with their gaps filled, and the readings behind them, less any that an estimate set aside."""
    layout, twin = estimator.layout, estimator.twin
    known = estimator.prepared(readings)
    values = known.values if set_aside is None else np.where(np.isnan(set_aside), known.values, np.nan)
    z, std = torch.tensor(values), torch.tensor(known.stds)
    return twin.fill(z, std), layout.split(z, std, twin.frame_rad)
