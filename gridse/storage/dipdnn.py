"""A model's DipDNN and the trust in it, to and from their stored arrays."""

import numpy as np
from scipy import sparse

from gridse.estimation.learned import Learned
from gridse.model.inverse import ROUNDING, Inverse
from gridse.model.layout import Layout
from gridse.model.trust import Trust
from gridse.storage.schema import NARROW_DIPDNN, WIDE_DIPDNN, Arrays, require


def dipdnn_arrays(learned: Learned) -> Arrays:
    """By their stored names. Saving checks these against the schema, so a rename in the code cannot slip through."""
    trust, state = learned.model.trust, learned.model.analytic.dipdnn.state
    return {
        **{f"dipdnn.{name}": array for name, array in state.items() if name != "columns"},
        "forward.twin_weight": np.array(float(learned.twin_weight)),
        "trust.directions": trust.directions,
        "trust.shares": trust.shares,
    }


def read_dipdnn(layout: Layout, arrays: Arrays) -> tuple[Inverse, Trust]:
    """From arrays that fit the schema."""
    (layers, width), (rows, columns) = arrays["dipdnn.core.layers.bias"].shape, arrays["dipdnn.fixed.cells"]
    inputs, unknowns, picks = len(layout.inputs), len(np.unique(rows)), arrays["dipdnn.fixed.picks"]
    require(layers and layers % 2 == 0 and 0 < width <= inputs, "its DipDNN must have pairs of layers")
    require(len(arrays[f"dipdnn.{ROUNDING}"]) in (0, layers), "all of its DipDNN's layers must be rounded, or none")
    is_inside = (rows < unknowns).all() and (columns < unknowns + inputs).all() and (picks < unknowns).all()
    require(is_inside, "its DipDNN's fixed map must have an equation for each unknown")
    state = {name.removeprefix("dipdnn."): arrays[name] for name in NARROW_DIPDNN}
    dipdnn = Inverse(state | {"columns": layout.dipdnn_columns})
    dipdnn.fixed(state["centre"][None])  # a singular map is damage, and is found now
    return dipdnn, Trust(arrays["trust.directions"], arrays["trust.shares"])


def narrow_arrays(arrays: Arrays) -> Arrays:
    """The arrays of format 1, with its wide DipDNN as the core of one that leaves out no direction."""
    spread = arrays["spread.matrix"]
    fixed = sparse.coo_array(np.hstack([np.eye(spread.shape[1]), -spread.T]))
    return {
        **{name: array for name, array in arrays.items() if name not in WIDE_DIPDNN},
        **{name.replace(".", ".core.", 1): arrays[name] for name in WIDE_DIPDNN if name.startswith("dipdnn.")},
        "dipdnn.fixed.cells": np.array(fixed.coords, dtype=np.int64),
        "dipdnn.fixed.values": fixed.data,
        "dipdnn.fixed.picks": np.arange(spread.shape[1]),
        "dipdnn.centre": np.zeros(len(spread)),
        "dipdnn.into": np.eye(len(spread)),
        "dipdnn.out": spread,
        "dipdnn.offset": arrays["spread.offset"],
        f"dipdnn.{ROUNDING}": np.zeros((0, len(spread))),
    }
