"""Bring the contents of a model file of format 2 to format 3."""

import numpy as np

from gridse.storage.header import Header
from gridse.storage.schema import Arrays


def as_format_3(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Add what format 3 has beyond format 2, with the values under which the model estimates as it did."""
    # The habits went by UTC if the history's times had any zone.
    added_header = {"timezone": "UTC" if arrays["habit.is_utc"] else None}
    added_arrays = {"remainder.warming": np.zeros(0), "remainder.steps": np.zeros((0, len(header["branches"])))}
    return header | added_header, arrays | added_arrays
