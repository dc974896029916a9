"""Estimates of a user's own arrays, whether numpy's or torch's."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.learned import Learned
from gridse.model.faults import without_faults
from gridse.model.problem import ALL_STATES, State
from gridse.solve.estimate import Estimate, Method
from gridse.solve.solver import Engine, plain
from gridse.solve.tuned import Kernel
from gridse.tables.snapshots import Snapshots


def estimate_arrays(
    learned: Learned,
    z: Any,
    std: Any,
    method: Method,
    *,
    reference: bool,
    columns: Iterable[str] | None,
    out: Estimate | None,
) -> Estimate:
    """As `Estimator.estimate_array`."""
    channels, twin, z = learned.layout.channels, learned.model, _floats(z)
    if z.ndim != 2 or z.shape[1] != len(channels):
        raise InputError(f"z must have the shape (snapshots, {len(channels)}), not {tuple(z.shape)}")
    std = None if std is None else _deviations(std if _is_tensor(z) else _on_host(std), tuple(z.shape))
    if faults := [fault for fault in learned.faults if fault.period.is_open and fault.remedy.channels]:
        stated = np.broadcast_to(np.nan if std is None else _on_host(std), z.shape)
        now = without_faults(Snapshots(pd.DatetimeIndex([pd.NaT] * len(z)), channels, _on_host(z), stated), faults)
        z, std = z.new_tensor(now.values) if _is_tensor(z) else now.values.astype(z.dtype), now.stds
    engine: Engine = plain if reference else Kernel
    wanted, into = _states(columns), None if out is None else _room(out, z, len(learned.layout.nodes))
    if not _is_tensor(z):
        return twin.estimate(z, std, method, engine, wanted, into)
    from gridse.estimation.tensors import estimate_tensors

    stds = std if std is None or _is_tensor(std) else z.new_tensor(std)
    return estimate_tensors(twin, z, stds, method, engine, wanted, into)


def _is_tensor(values: Any) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def _on_host(values: Any) -> np.ndarray:
    return values.numpy(force=True) if _is_tensor(values) else values


def _floats(values: Any) -> Any:
    """In float32 if they are, and otherwise in float64."""
    if _is_tensor(values):
        return values.detach() if values.dtype == sys.modules["torch"].float32 else values.detach().double()
    values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    return values if values.dtype == np.float32 else values.astype(float, copy=False)


def _deviations(std: Any, shape: tuple[int, ...]) -> Any:
    """Those that are the same in every snapshot stay one row."""
    std = _floats(std)
    try:
        whole = std.broadcast_to(shape) if _is_tensor(std) else np.broadcast_to(std, shape)
    except (RuntimeError, ValueError):
        raise InputError(f"std of shape {tuple(std.shape)} does not broadcast to z's {shape}") from None
    return whole[0] if len(whole) and (std.ndim < 2 or len(std) == 1) else whole


def _states(columns: Iterable[str] | None) -> tuple[State, ...]:
    if columns is None:
        return ALL_STATES
    names = [columns] if isinstance(columns, str) else list(columns)
    if unknown := [name for name in names if name not in State.__members__]:
        raise InputError(f"there is no column {listing(unknown)}; choose from {', '.join(State.__members__)}")
    return tuple(State[name] for name in names)


def _room(out: Estimate, z: Any, nodes: int) -> Any:
    """The kernel checks nothing, so this must be just the memory that it would have taken."""
    states = getattr(out, "states", None)
    if states is None or (tuple(states.shape), states.dtype, states.device) != (
        (len(State), len(z), nodes),
        z.dtype,
        z.device,
    ):
        raise InputError("out must be a result for as many snapshots and nodes, with the precision and device of z")
    is_whole = states.is_contiguous() if _is_tensor(states) else states.flags.carray
    return states if is_whole else None
