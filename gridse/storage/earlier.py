"""The twins of a feeder's earlier states, to and from a model's file."""

import numpy as np

from gridse.estimation.twin import Twin
from gridse.model.layout import Layout
from gridse.model.trust import Trust
from gridse.storage.header import sizes_of
from gridse.storage.schema import EARLIER_TWIN, PHASES, Arrays, check
from gridse.storage.twin import read_twin, twin_arrays

# Each twin's date, and the labels of its branches.
Record = list[tuple[str, list[str]]]


def earlier_parts(earlier: dict[str, Twin]) -> tuple[Record, Arrays]:
    """For the header, and the tensors."""
    arrays: Arrays = {}
    for number, twin in enumerate(earlier.values()):
        own = {name: np.asarray(array, order="C") for name, array in twin_arrays(twin).items()}
        _check(twin.layout, own)
        arrays |= {f"earlier.{number}.{name}": array for name, array in own.items()}
    return [(date, list(twin.problem.grid.labels)) for date, twin in earlier.items()], arrays


def read_earlier(layout: Layout, record: Record, arrays: Arrays) -> tuple[dict[str, Twin], Arrays]:
    """Also returns the tensors that are not theirs."""
    earlier, rest = {}, dict(arrays)
    for number, (date, labels) in enumerate(record):
        prefix = f"earlier.{number}."
        own = {name.removeprefix(prefix): rest.pop(name) for name in arrays if name.startswith(prefix)}
        _check(layout, own)
        earlier[str(date)] = read_twin(layout, own, labels, Trust.none(2 * len(layout.nodes)), None)
    return earlier, rest


def _check(layout: Layout, arrays: Arrays) -> None:
    check(arrays, EARLIER_TWIN | ({} if layout.is_balanced else PHASES), sizes_of(layout) | {"directions": 0})
