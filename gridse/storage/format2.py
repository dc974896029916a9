"""Bring the contents of a model file of format 2 to format 3."""

import numpy as np

from gridse.storage.header import Header
from gridse.storage.schema import DRAWS, Arrays


def as_format_3(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Add what format 3 has beyond format 2, with the values under which the model estimates as it did."""
    # The habits went by UTC if the history's times had any zone.
    added_header = {"timezone": "UTC" if arrays["habit.is_utc"] else None}
    added_arrays = {"remainder.warming": np.zeros(0), "remainder.steps": np.zeros((0, len(header["branches"])))}
    return header | added_header, arrays | added_arrays | _draws(arrays)


def _draws(arrays: Arrays) -> Arrays:
    """Format 2 knows only each branch's own deviations, so they are drawn as if they were independent."""
    stds = np.pad(arrays["branch.stds"][:, None, :2], ((0, len(arrays.get("mutual.z_pu", ()))), (0, 0), (0, 0)))
    return {
        "draw.z_pu": (stds * np.random.default_rng(0).standard_normal((len(stds), DRAWS, 2))).astype(np.float32),
        "draw.drawn_mva": np.zeros((len(arrays["bus.shunt_pu"]), DRAWS, 2), dtype=np.float32),
        "draw.core_loss_mw": np.zeros(DRAWS),
        "draw.source_r_pu": np.zeros((len(arrays["source.mean_pu"]), DRAWS)),
    }
