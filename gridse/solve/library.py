"""The compiled kernel, which `setup.py` builds once for each width of vector."""

import ctypes
import sys
from functools import cache
from pathlib import Path

from gridse.errors import GridseError

WIDEST_BYTES, NARROWEST_BYTES = 64, 16


@cache
def library(most_bytes: int) -> ctypes.CDLL:
    """The widest that this processor runs, up to a width."""
    found = _loaded(min(_loaded(NARROWEST_BYTES).gridse_vector_bytes(), most_bytes))
    found.gridse_memory_bytes.restype = ctypes.c_int64
    found.gridse_estimate.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    return found


def _loaded(vector_bytes: int) -> ctypes.CDLL:
    path = Path(__file__).with_name(f"_kernel{vector_bytes}{'.dll' if sys.platform == 'win32' else '.so'}")
    if not path.is_file():
        raise GridseError(f"the kernel {path} was never built; install gridse with pip")
    return ctypes.CDLL(str(path))
