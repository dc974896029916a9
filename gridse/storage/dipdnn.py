"""A model's DipDNN, its spread to all nodes and the trust in it, to and from their stored arrays."""

import numpy as np
import torch

from gridse.estimation.analytic_inverse import Spread
from gridse.estimation.learned import Learned
from gridse.estimation.trust import Trust
from gridse.invertible import DipDNN, seeded
from gridse.storage.schema import Arrays, require

# The stored name of each entry of the network's state. A rename in the code changes only the left side.
STATE = {
    "layers.bias": "dipdnn.layers.bias",
    "layers.kink": "dipdnn.layers.kink",
    "layers.log_diagonal": "dipdnn.layers.log_diagonal",
    "layers.log_slope": "dipdnn.layers.log_slope",
    "layers.off_diagonal": "dipdnn.layers.off_diagonal",
    "x_end.centre": "dipdnn.x_end.centre",
    "x_end.matrix": "dipdnn.x_end.matrix",
    "x_end.inverse_matrix": "dipdnn.x_end.inverse_matrix",
    "y_end.centre": "dipdnn.y_end.centre",
    "y_end.matrix": "dipdnn.y_end.matrix",
    "y_end.inverse_matrix": "dipdnn.y_end.inverse_matrix",
}


def dipdnn_arrays(learned: Learned) -> Arrays:
    """By their stored names."""
    spread, trust = learned.spread, learned.model.trust
    return {STATE[key]: tensor.numpy() for key, tensor in learned.dipdnn.state_dict().items()} | {
        "spread.columns": spread.columns.numpy(),
        "spread.matrix": spread.matrix.numpy(),
        "spread.offset": spread.offset.numpy(),
        "forward.twin_weight": np.array(float(learned.twin_weight)),
        "trust.directions": trust.directions.numpy(),
        "trust.shares": trust.shares.numpy(),
    }


def read_dipdnn(arrays: Arrays, slope: float | None) -> tuple[DipDNN, Spread, Trust]:
    """From arrays that fit the schema, and the slope that the network was built with."""

    def tensor(name: str) -> torch.Tensor:
        return torch.tensor(arrays[name])

    layers, features = arrays["dipdnn.layers.bias"].shape
    require(layers and layers % 2 == 0, "its DipDNN must have pairs of layers")
    with seeded(0):
        dipdnn = DipDNN(features, blocks=layers // 2, slope=slope, rounded=False).double()
    dipdnn.load_state_dict({key: tensor(name) for key, name in STATE.items()})
    spread = Spread(columns=tensor("spread.columns"), matrix=tensor("spread.matrix"), offset=tensor("spread.offset"))
    return dipdnn, spread, Trust(directions=tensor("trust.directions"), shares=tensor("trust.shares"))
