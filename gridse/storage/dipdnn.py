"""A model's DipDNN and the trust in it, to and from their stored arrays."""

import numpy as np
import torch

from gridse.estimation.learned import Learned
from gridse.invertible import seeded
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.sparse_map import SparseMap
from gridse.model.layout import Layout
from gridse.model.trust import Trust
from gridse.storage.schema import NARROW_DIPDNN, WIDE_DIPDNN, Arrays, require

ROUNDING = "dipdnn.core.layers.log_rounding"


def dipdnn_arrays(learned: Learned) -> Arrays:
    """By their stored names. Saving checks these against the schema, so a rename in the code cannot slip through."""
    trust, state = learned.model.trust, learned.dipdnn.state_dict()
    return {
        ROUNDING: np.zeros((0, learned.dipdnn.core.features)),
        **{f"dipdnn.{name}": tensor.numpy() for name, tensor in state.items() if name != "columns"},
        "forward.twin_weight": np.array(float(learned.twin_weight)),
        "trust.directions": trust.directions.numpy(),
        "trust.shares": trust.shares.numpy(),
    }


def read_dipdnn(layout: Layout, arrays: Arrays, slope: float | None) -> tuple[NarrowDipDNN, Trust]:
    """From arrays that fit the schema, and the slope that the network was built with."""
    (layers, width), (rows, columns) = arrays["dipdnn.core.layers.bias"].shape, arrays["dipdnn.fixed.cells"]
    inputs, unknowns, picks = len(layout.inputs), len(np.unique(rows)), arrays["dipdnn.fixed.picks"]
    require(layers and layers % 2 == 0 and 0 < width <= inputs, "its DipDNN must have pairs of layers")
    is_inside = (rows < unknowns).all() and (columns < unknowns + inputs).all() and (picks < unknowns).all()
    require(is_inside, "its DipDNN's fixed map must have an equation for each unknown")
    core = {"features": width, "blocks": layers // 2, "slope": slope, "rounded": bool(len(arrays[ROUNDING]))}
    with seeded(0):
        dipdnn = NarrowDipDNN(inputs, outputs=len(picks), unknowns=unknowns, entries=len(rows), core=core)
    state = {name.removeprefix("dipdnn."): torch.tensor(arrays[name]) for name in NARROW_DIPDNN if len(arrays[name])}
    dipdnn.load_state_dict(state | {"columns": layout.dipdnn_columns})
    dipdnn.fixed(dipdnn.centre)  # a singular map is damage, and is found now
    return dipdnn.eval(), Trust(*(torch.tensor(arrays[name]) for name in ("trust.directions", "trust.shares")))


def narrow_arrays(arrays: Arrays) -> Arrays:
    """The arrays of format 1, with its wide DipDNN as the core of one that leaves out no direction."""
    spread = arrays["spread.matrix"]
    fixed = SparseMap.dense(torch.tensor(spread)).state_dict()
    return {
        **{name: array for name, array in arrays.items() if name not in WIDE_DIPDNN},
        **{name.replace(".", ".core.", 1): arrays[name] for name in WIDE_DIPDNN if name.startswith("dipdnn.")},
        **{f"dipdnn.fixed.{name}": tensor.numpy() for name, tensor in fixed.items()},
        "dipdnn.centre": np.zeros(len(spread)),
        "dipdnn.into": np.eye(len(spread)),
        "dipdnn.out": spread,
        "dipdnn.offset": arrays["spread.offset"],
        ROUNDING: np.zeros((0, len(spread))),
    }
