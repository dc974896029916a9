"""The corrections of an OpenDSS circuit: applied to it, and listed as far as the history singles them out."""

from typing import Any

import numpy as np
import pandas as pd

from gridse.network.calibrated import wrong_sigmas
from gridse.network.dss.circuit import Circuit
from gridse.network.phase_network import Changes
from gridse.network.tree_builder import tree_of
from gridse.tables.schema import Node

FIGURES = ("factor", "factor_std", "ohm_given", "ohm", "ohm_std")


def changes_of(corrections: dict[str, Any]) -> Changes:
    """From `estimator.calibration`, whose names are spelled as in the readings."""
    lengths = zip(corrections["line"], corrections["length_factor"], strict=True)
    return Changes(
        lengths={line.lower(): factor for line, factor in lengths if factor != 1},
        ratios={label.lower(): factor for label, factor in corrections["ratios"].items()},
        rehung={label.lower(): Node(bus.lower(), phase) for label, (bus, phase) in corrections["rehung"].items()},
        loads={Node(bus.lower(), phase): other for bus, phase, other in corrections["loads"]},
        capacitors={Node(bus.lower(), phase): mvar for bus, phase, mvar in corrections["capacitors"]},
    )


def changes_table(circuit: Circuit, corrections: dict[str, Any]) -> pd.DataFrame:
    """A row for each thing that was moved or set, and then for each wrong length, the surest first."""
    network, changes = circuit.network, changes_of(corrections)
    grid, nodes = network.grid, network.nodes
    first = {label: branch for branch, label in reversed(list(enumerate(grid.labels)))}
    near, far = tree_of(grid, np.zeros(0, dtype=int), []).ends(grid)

    def row(label: str, change: str, detail: str) -> dict[str, Any]:
        ends = (nodes[end[first[label]]].bus for end in (grid.branches.from_points, grid.branches.to_points))
        return dict(
            zip(("line", "from_bus", "to_bus", "change", "detail"), (label, *ends, change, detail), strict=True)
        )

    # The mean setting of something that moves is no correction.
    rows, moving = [], {name.lower() for name in corrections["moving"]}
    for label, top in changes.rehung.items():
        was, below = nodes[near[first[label]]], nodes[far[first[label]]].bus
        if was.bus == top.bus:
            rows.append(row(label, "phase", f"is on phase {top.phase}, not {was.phase}"))
        else:
            rows.append(row(label, "transformer", f"feeds {below} from {top.bus}, not from {was.bus}"))
    for node, phase in changes.loads.items():
        rows.append(
            {"to_bus": node.bus, "change": "phase", "detail": f"its load is on phase {phase}, not {node.phase}"}
        )
    rows += [
        row(label, "tap", f"raises its secondary by {1 / factor - 1:+.2%}")
        for label, factor in changes.ratios.items()
        if label not in moving
    ]
    for node, mvar in changes.capacitors.items():
        if node.bus in moving:
            continue
        rows.append(
            {
                "to_bus": node.bus,
                "change": "capacitor",
                "detail": f"gives {1000 * mvar:+.0f} kvar on phase {node.phase}",
            }
        )
    factors, stds = np.array(corrections["length_factor"]), np.array(corrections["length_factor_std"])
    sigmas = wrong_sigmas(factors, stds)
    for index in np.argsort(-sigmas, kind="stable")[: np.count_nonzero(sigmas)]:
        label, factor, std = corrections["line"][index].lower(), factors[index], stds[index]
        z_ohm = grid.branches.z_pu[first[label]] * network.base_kv[far[first[label]]] ** 2
        rows.append(row(label, "length", f"is {factor:.2f} times as long") | {"sigmas": sigmas[index]})
        for part, ohm in (("r", z_ohm.real), ("x", z_ohm.imag)):
            rows[-1] |= {
                f"{part}_{name}": value
                for name, value in zip(FIGURES, (factor, std, ohm, ohm * factor, ohm * std), strict=True)
            }
    figures = [f"{part}_{name}" for part in "rx" for name in FIGURES]
    return pd.DataFrame(rows, columns=["line", "from_bus", "to_bus", *figures, "sigmas", "change", "detail"])
