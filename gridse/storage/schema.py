"""The tensors of a model file: the one place that says what they are called, and their types, shapes and ranges.

Files outlive the code, so nothing here is derived from a class or a constant elsewhere. Any change is a new format.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]
DRAWS = 32


class DamageError(ValueError):
    """A file's contents break the format."""


class Rule(NamedTuple):
    """What every figure of a tensor must be."""

    words: str
    holds: Callable[[np.ndarray, Mapping[str, int]], np.ndarray]


class Entry(NamedTuple):
    """A named size is the same wherever it appears. The header gives some, and their first use the rest."""

    dtype: str
    shape: tuple[str | int, ...]
    rule: Rule


FINITE = Rule("finite", lambda values, _: np.isfinite(values))
POSITIVE = Rule("finite and positive", lambda values, _: np.isfinite(values) & (values > 0))
NOT_NEGATIVE = Rule("finite and not negative", lambda values, _: np.isfinite(values) & (values >= 0))
LIMIT = Rule("zero or more", lambda values, _: values >= 0)
IF_KNOWN = Rule("zero or more, or NaN for unknown", lambda values, _: ~(values < 0))


def _real(*shape: str | int, rule: Rule = FINITE) -> Entry:
    return Entry("float64", shape, rule)


def _flags(*shape: str | int) -> Entry:
    return Entry("bool", shape, FINITE)


def _indices(*shape: str | int, into: str, least: int = 0) -> Entry:
    rule = Rule(f"indices of the {into}", lambda values, sizes: (values >= least) & (values < sizes[into]))
    return Entry("int64", shape, rule)


# A last size of 2 is a real and an imaginary part, or P and Q, or a magnitude and an angle.
EVERY_MODEL = {
    "forward.twin_weight": _real(),
    "trust.directions": _real("directions", "voltages"),
    "trust.shares": _real("directions", rule=NOT_NEGATIVE),
    "prior.is_read": _flags("inputs"),
}

NARROW_DIPDNN = {
    "dipdnn.centre": _real("inputs"),
    "dipdnn.into": _real("inputs", "width"),
    "dipdnn.out": _real("width", "voltages"),
    "dipdnn.offset": _real("voltages"),
    "dipdnn.fixed.cells": Entry("int64", (2, "entries"), NOT_NEGATIVE),
    "dipdnn.fixed.values": _real("entries"),
    "dipdnn.fixed.picks": Entry("int64", ("voltages",), NOT_NEGATIVE),
    "dipdnn.core.layers.bias": _real("layers", "width"),
    "dipdnn.core.layers.kink": _real("layers", "width"),
    "dipdnn.core.layers.log_diagonal": _real("layers", "width"),
    "dipdnn.core.layers.log_slope": _real("layers", "width"),
    "dipdnn.core.layers.log_rounding": _real("rounded layers", "width"),  # all of them, or none
    "dipdnn.core.layers.off_diagonal": _real("layers", "width", "width"),
    "dipdnn.core.x_end.centre": _real("width"),
    "dipdnn.core.x_end.matrix": _real("width", "width"),
    "dipdnn.core.x_end.inverse_matrix": _real("width", "width"),
    "dipdnn.core.y_end.centre": _real("width"),
    "dipdnn.core.y_end.matrix": _real("width", "width"),
    "dipdnn.core.y_end.inverse_matrix": _real("width", "width"),
}

# Of format 1.
WIDE_DIPDNN = {
    "dipdnn.layers.bias": _real("layers", "inputs"),
    "dipdnn.layers.kink": _real("layers", "inputs"),
    "dipdnn.layers.log_diagonal": _real("layers", "inputs"),
    "dipdnn.layers.log_slope": _real("layers", "inputs"),
    "dipdnn.layers.off_diagonal": _real("layers", "inputs", "inputs"),
    "dipdnn.x_end.centre": _real("inputs"),
    "dipdnn.x_end.matrix": _real("inputs", "inputs"),
    "dipdnn.x_end.inverse_matrix": _real("inputs", "inputs"),
    "dipdnn.y_end.centre": _real("inputs"),
    "dipdnn.y_end.matrix": _real("inputs", "inputs"),
    "dipdnn.y_end.inverse_matrix": _real("inputs", "inputs"),
    "spread.columns": _indices("inputs", into="voltages"),
    "spread.matrix": _real("inputs", "voltages"),
    "spread.offset": _real("voltages"),
}

TWIN = {
    "bus.shunt_pu": _real("buses", 2),
    "source.angle_rad": _real("sources"),
    "source.mean_pu": _real("sources", rule=POSITIVE),
    "source.variance": _real("sources", rule=POSITIVE),
    "branch.ends": _indices("branches", 2, into="buses"),
    "branch.z_pu": _real("branches", 2),
    "branch.shunt_pu": _real("branches", 2),
    "branch.turns": _real("branches", 2),
    "branch.tap_std": _real("branches", rule=NOT_NEGATIVE),
    "branch.stds": _real("branches", 3, rule=NOT_NEGATIVE),
    "branch.ka_per_pu": _real("branches", rule=IF_KNOWN),
    "branch.rated_ka": _real("branches", rule=IF_KNOWN),
    "load.bus": _indices("loads", into="buses"),
    "load.mean_mva": _real("loads", 2),
    "load.loadings_mva": _real("loads", 2, 4),  # four common factors
    "load.own_covariance": _real("loads", 2, 2),
    "load.size_mva": _real("loads", rule=POSITIVE),
    "load.shifted": _indices("shifted loads", into="loads"),
    "habit.factor_means": _real("slots", 4),  # each hour of a working day, then of a weekend; or none
    "habit.factor_roots": _real("slots", 4, 4),
    "habit.own_means_mva": _real("slots", "loads", 2),
    "habit.own_shares": _real("slots", "loads", rule=POSITIVE),
    "habit.is_utc": _flags(),  # whether the history gave no zone but UTC
    "remainder.warming": _real("remainder directions"),
    "remainder.steps": _real("remainder directions", "branches"),
    "draw.z_pu": Entry("float32", ("impedances", DRAWS, 2), FINITE),  # the branches', then the mutual ones
    "draw.drawn_mva": Entry("float32", ("buses", DRAWS, 2), FINITE),
    "draw.core_loss_mw": _real(DRAWS),
    "draw.source_r_pu": _real("sources", DRAWS),
    "trust.to_shifts": _real("directions", "shifts"),
    "meter.channel": _indices("meters", into="channels"),
    "meter.bus": _indices("meters", into="buses"),
    "meter.branch": _indices("meters", into="branches", least=-1),  # -1 is a source's whole infeed
    "meter.unit": _real("meters"),
    "meter.variance": _real("meters", rule=NOT_NEGATIVE),
    "node.doubt": _real("nodes", 2, 16),  # each product of two of 1 and the factors, and the loads' own part
    "node.load_variance": _real("nodes", rule=NOT_NEGATIVE),
    "node.gain": _real("nodes", rule=Rule("between -1 and 1", lambda values, _: np.abs(values) < 1)),
    "node.assumed_pu": _real("nodes", rule=NOT_NEGATIVE),
    "node.noise_pu": _real("nodes", rule=NOT_NEGATIVE),
    "node.blind_variance": _real("nodes", rule=NOT_NEGATIVE),
    "node.stray_share": _real("nodes", rule=NOT_NEGATIVE),
    "envelope.range": _real(2, "nodes", 2),
    "envelope.distance": _real(rule=LIMIT),
}

# The twin of an earlier state of the feeder has these, each behind `earlier.N.`, and those of its phases.
EARLIER_TWIN = {name: entry for name, entry in TWIN.items() if not name.startswith("habit.")} | {
    "prior.is_read": EVERY_MODEL["prior.is_read"]
}

# A three-phase twin has these too. Its buses are single phases, and its branches single conductors.
PHASES = {
    "bus.site": _indices("buses", into="buses"),
    "bus.phase": _indices("buses", into="phases"),
    "branch.bundle": _indices("branches", into="branches"),
    "mutual.branches": _indices("mutuals", 2, into="branches"),
    "mutual.z_pu": _real("mutuals", 2),
    "mutual.y_pu": _real("mutuals", 2),
    "winding.branch": _indices("windings", into="branches"),
    "winding.bus": _indices("windings", into="buses"),
    "winding.share": _real("windings"),
    "shunt.buses": _indices("shunts", 2, into="buses"),
    "shunt.y_pu": _real("shunts", 2),
    "source.unbalance_variance": _real(rule=POSITIVE),
}

# Of format 1.
DENSE_TWIN = {
    "twin.response": _real("nodes", "sources and load nodes", 2),
    "twin.frame_rad": _real("nodes"),
    "twin.loads": _indices("load nodes", into="nodes"),
    "twin.flow_response": _real("flows", "sources and load nodes", 2),
    "twin.flow_nodes": _indices("flows", into="nodes"),
    "twin.flow_ka_per_pu": _real("flows"),
    "prior.mean": _real("inputs"),
    "prior.precision": _real("inputs", "inputs"),
    "prior.scale": _real("inputs", rule=POSITIVE),
    "prior.is_source": _flags("inputs"),
    "sensitivity.jacobian": _real("inputs", "outputs"),
    "sensitivity.centre": _real("voltages"),
    "sensitivity.modes": _real("modes", "outputs"),
    "sensitivity.mode_shares": _real("inputs", "modes"),
    "sensitivity.rest_shares": _real("inputs", "outputs"),
    "error.factors": _real("error factors", "outputs"),
    "error.own_variance": _real("ways of growing", "outputs"),
    "error.factor_growth": _indices("error factors", into="ways of growing"),
    "error.leverage": _real("inputs", 3, "leverage rank"),
    "error.local_variance": _real("load nodes"),
    "error.mean_current": _real("powers"),
    "error.local_columns": _indices("powers", into="voltages"),
    "forward.mean_drive": _real("inputs"),
    "forward.gain": _real("voltages", "powers"),
    "envelope.centre": _real("voltages"),
    "envelope.reach": _real("voltages", rule=NOT_NEGATIVE),
    "envelope.distance": _real(rule=LIMIT),
}

BALANCED = EVERY_MODEL | NARROW_DIPDNN | TWIN
THREE_PHASE = BALANCED | PHASES
FORMAT_1 = EVERY_MODEL | WIDE_DIPDNN | DENSE_TWIN


def known_sizes(*, nodes: int, sources: int, load_nodes: int, flows: int, channels: int) -> dict[str, int]:
    """The sizes that follow from a header's counts."""
    return {
        "nodes": nodes,
        "sources": sources,
        "load nodes": load_nodes,
        "flows": flows,
        "channels": channels,
        "sources and load nodes": sources + load_nodes,
        "powers": 2 * load_nodes,
        "inputs": sources + 2 * load_nodes,
        "voltages": 2 * nodes,
        "outputs": 2 * nodes + 3 * flows,
        "ways of growing": 5,
        "phases": 3,
    }


def check(arrays: Arrays, table: Mapping[str, Entry], known: Mapping[str, int]) -> None:
    """Raise the first way in which the arrays depart from a table."""
    for name in sorted(table.keys() ^ arrays.keys()):
        raise DamageError(f"it lacks the tensor {name}" if name in table else f"it has the unknown tensor {name}")
    sizes = dict(known)
    for name, (dtype, shape, _) in table.items():
        array = arrays[name]
        require(array.dtype == dtype, f"{name} must be {dtype}, not {array.dtype}")
        require(array.ndim == len(shape), f"{name} must have {len(shape)} dimensions, not {array.ndim}")
        wanted = tuple(
            sizes.setdefault(size, found) if isinstance(size, str) else size
            for size, found in zip(shape, array.shape, strict=True)
        )
        require(array.shape == wanted, f"{name} must have the shape {wanted}, not {array.shape}")
    for name, (_, _, rule) in table.items():
        require(rule.holds(arrays[name], sizes).all(), f"the figures of {name} must be {rule.words}")


def require(holds: object, fault: str) -> None:
    """Refuse the file unless something holds."""
    if not holds:
        raise DamageError(fault)


def as_pairs(phasors: np.ndarray) -> np.ndarray:
    """As they are stored."""
    return np.stack([phasors.real, phasors.imag], axis=-1)


def as_phasors(pairs: np.ndarray) -> np.ndarray:
    """A view, since arithmetic would lose the sign of a zero, and the file would then not save to the same bytes."""
    return pairs.view(np.result_type(pairs, np.complex64))[..., 0]
