"""Many elements of an engine at once, through OpenDSS's C interface, which OpenDSSDirect does not wrap."""

from typing import Any

import numpy as np

from gridse.network.dss.engine import activate


class Batch:
    """Some elements of one engine."""

    def __init__(self, engine: Any, labels: list[str]) -> None:
        from dss_python_backend import ffi, lib

        self.engine, self.ffi, self.lib, self.count = engine, ffi, lib, len(labels)
        self.handles = ffi.new("void*[]", self.count)
        for index, label in enumerate(labels):
            activate(engine, label)
            self.handles[index] = lib.ctx_DSSElement_Get_Pointer(engine._api_util.ctx)

    def set(self, key: str, values: np.ndarray) -> None:
        """A property of each. The admittance matrix is kept, and so are its factors."""
        from dss.enums import SetterFlags

        data = self.ffi.from_buffer("double[]", np.ascontiguousarray(values, dtype=float))
        self.lib.Batch_Float64ArrayS(
            self.handles, self.count, key.encode(), self.lib.BatchOperation_Set, data, SetterFlags.AvoidFullRecalc
        )

    def powers_kva(self) -> np.ndarray:
        """Into each conductor of each element."""
        data, sizes = self.ffi.new("double**"), self.ffi.new("int32_t[4]")
        self.lib.Alt_CEBatch_Get_Powers(data, sizes, self.handles, self.count)
        values = np.frombuffer(self.ffi.buffer(data[0], 8 * sizes[0]), dtype=complex).copy()
        self.lib.DSS_Dispose_PDouble(data)
        return values
