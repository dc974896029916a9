"""The tuned path on a CPU: the kernel in `native/`, which takes 16 snapshots at a time through every step."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridse.estimation.dense.compiled_model import Affine, kernel_fields
from gridse.estimation.dense.model import Model
from gridse.estimation.envelope import Envelope
from gridse.estimation.estimate import Estimate, Method
from gridse.estimation.layout import Layout
from gridse.estimation.tensors import DUST
from gridse.progress import track
from gridse.tables.schema import Status

LIBRARY = "gridse.estimation.dense._native"
PANEL = 6
# Snapshots for a thread at a time: enough that their few alarms fill a tile.
CHUNK_ROWS = 1024


class Compiled:
    """A model, laid out in memory as the kernel reads it."""

    def __init__(self, layout: Layout, model: Model, envelope: Envelope) -> None:
        self._arrays: list[np.ndarray] = []
        fields = kernel_fields(layout, model, envelope)
        self._model = self._word([self._word(fields[name]) for name in _field_names("model")], np.intp)

    def __call__(self, z: Tensor, std: Tensor | None, method: Method, result: Estimate[Tensor]) -> Tensor:
        """Fill in the usual snapshots, and return each snapshot's `Next`."""
        next_path, std = torch.empty(len(z), dtype=torch.int8), None if std is None else std.to(z)
        job = {name: array.data_ptr() for name, array in (vars(result) | {"next_path": next_path}).items()}
        job |= {"is_refined": method == "refined", "is_double": z.dtype == torch.float64, "channels": z.shape[1]}
        job |= {"extrapolated": Status.extrapolated} | _strided("z", z) | _strided("std", std)
        words = np.array([job[name] for name in _field_names("job")], dtype=np.intp)

        def work(first: int) -> None:
            if _library().gridse_estimate(self._model, words.ctypes.data, first, min(first + size, len(z))):
                raise MemoryError

        threads = torch.get_num_threads() if len(z) > CHUNK_ROWS // 8 else 1
        size = math.ceil(len(z) / threads / math.ceil(len(z) / threads / CHUNK_ROWS))
        if size == len(z):
            work(0)
            return next_path
        pool = ThreadPoolExecutor(threads)
        try:
            for chunk in track([pool.submit(work, first) for first in range(0, len(z), size)], "Estimating"):
                chunk.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return next_path

    def _word(self, value: Any, dtype: type | None = None) -> int:
        """A count as it is; anything else as the address of an array that lives as long as this object."""
        if isinstance(value, int):
            return value
        if isinstance(value, Affine):
            value = [value]
        if isinstance(value, list) and dtype is None:
            return self._word([word for one in value for word in self._map(one)], np.intp)
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = np.where(np.abs(array) < DUST, 0, array)
        self._arrays.append(np.ascontiguousarray(array, dtype or (np.float32 if array.dtype.kind == "f" else np.intp)))
        return self._arrays[-1].ctypes.data

    def _map(self, affine: Affine) -> list[int]:
        """A `Map` of lanes.h."""
        inputs, outputs = affine.matrix.shape
        whole = np.vstack(
            [np.zeros(outputs) if affine.offset is None else affine.offset.numpy(), affine.matrix.numpy()]
        )
        panels = (
            np.pad(whole, ((0, 0), (0, -outputs % PANEL)))
            .reshape(1 + inputs, math.ceil(outputs / PANEL), PANEL)
            .swapaxes(0, 1)
        )
        used = [np.flatnonzero(panel[1:].any(axis=1)) for panel in panels]
        spans = [(rows[0], rows[-1] + 1) if len(rows) else (0, 0) for rows in used]
        kept = [
            part
            for panel, (start, end) in zip(panels, spans, strict=True)
            for part in (panel[:1], panel[1:][start:end])
        ]
        return [inputs, outputs, self._word(np.vstack([np.empty((0, PANEL)), *kept])), self._word(spans, np.intp)]


def _strided(name: str, values: Tensor | None) -> dict[str, int]:
    start, steps = (
        (0, (0, 0)) if values is None else (values.data_ptr(), [s * values.itemsize for s in values.stride()])
    )
    return {name: start, f"{name}_row_step": steps[0], f"{name}_step": steps[1]}


@cache
def is_available() -> bool:
    """Whether the install found a C compiler, and this processor runs what it built."""
    return find_spec(LIBRARY) is not None and bool(_library().gridse_runs_here())


@cache
def _library() -> ctypes.CDLL:
    spec = find_spec(LIBRARY)
    assert spec is not None
    library = ctypes.CDLL(spec.origin)
    library.gridse_estimate.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t]
    return library


@cache
def _field_names(record: str) -> list[str]:
    return bytes(ctypes.c_char_p.in_dll(_library(), f"gridse_{record}_fields").value or b"").decode().split()
