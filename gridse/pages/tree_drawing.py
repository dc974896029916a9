"""A tree as a single-line diagram, in which no two wires cross or overlap.

A bus's column is its depth. Its branches fork from one upright bar, halfway to the next column. Subtrees are packed
against each other's outlines, as in Reingold and Tilford's method, so that short laterals share their rows.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gridse.studies.outline import ROOT

Wire = tuple[Sequence[float], Sequence[float]]


def tree_places(parent: Mapping[str, str]) -> dict[str, list[float]]:
    """The column and row of each bus. In `parent`, every bus comes after the one above it."""
    below, offset = _children(parent), {}
    # For each column of a subtree: how many rows it reaches up from its first bus, and how many down.
    reach: dict[str, np.ndarray] = {}
    for bus in (*reversed(list(parent)), ROOT):
        if not below[bus]:
            reach[bus] = np.zeros((2, 1), dtype=int)
            continue
        # The longest branch goes straight on, so the others lie within its columns.
        longest, *others = sorted(below[bus], key=lambda child: -reach[child].shape[1])
        offset[longest], taken = 0, reach.pop(longest)
        for child in others:
            own = reach.pop(child)
            beside = taken[:, : own.shape[1]]
            up, down = (beside + own[::-1]).max(axis=1) + 1
            offset[child] = up if up <= down else -down
            np.maximum(beside, own + np.array([[offset[child]], [-offset[child]]]), out=beside)
        reach[bus] = np.column_stack([[0, 0], taken])
    places = {ROOT: [0.0, 0.0]}
    for bus, above in parent.items():
        places[bus] = [places[above][0] + 1, places[above][1] + float(offset[bus])]
    return {bus: places[bus] for bus in parent}


def tree_wires(parent: Mapping[str, str], places: Mapping[str, Sequence[float]]) -> list[Wire]:
    """A level wire from each bus to its fork and from there to each bus below, and the upright bar of the fork."""
    wires: list[Wire] = []
    for bus, children in _children(parent).items():
        if bus != ROOT:
            fork, rows = places[bus][0] + 0.5, [places[child][1] for child in children]
            wires += [(places[one], [fork, places[one][1]]) for one in (bus, *children)]
            wires += [([fork, min(rows)], [fork, max(rows)])] if len(rows) > 1 else []
    return wires


def _children(parent: Mapping[str, str]) -> dict[str, list[str]]:
    below = defaultdict(list)
    for bus, above in parent.items():
        below[above].append(bus)
    return below
