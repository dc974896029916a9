"""Compile `kernel/gpu.cu` with NVRTC, and launch it on torch's stream. torch's CUDA build brings both libraries."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path

from gridse.errors import GridseError
from gridse.files import atomic
from gridse.progress import log

SOURCE = Path(__file__).parent / "kernel" / "gpu.cu"
BLOCK_THREADS = 64
# A thread needs 128 registers in float32, so a multiprocessor holds this many threads.
RESIDENT_THREADS = 512
# The threads' memory takes at most this share of what is free, which leaves room for the caller's next tensors.
MEMORY_SHARE = 0.8
C_TYPES = {np.float32: "float", np.float64: "double"}


def is_available() -> bool:
    """Whether torch runs on CUDA, and NVIDIA's Python bindings are installed."""
    return bool(torch.version.cuda and find_spec("cuda") and find_spec("cuda.bindings"))


def compiled(architecture: str, real: type[np.floating]) -> bytes:
    """PTX for an architecture such as `compute_80`, or machine code for one such as `sm_90`. It needs no GPU."""
    from cuda.bindings import nvrtc

    program = _checked(nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], []))
    # NVRTC 12 takes a generic lambda for host code unless told otherwise.
    flags = "--std=c++17", "--device-as-default-execution-space", f"--gpu-architecture={architecture}"
    options = [text.encode() for text in (*flags, f"-DREAL={C_TYPES[real]}", f"-I{SOURCE.parent}")]

    def fetched(part: str) -> bytes:
        buffer = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, buffer))
        return bytes(buffer)

    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0].value:
            raise GridseError(f"the CUDA kernel does not compile:\n{fetched('ProgramLog').decode()}")
        return fetched("CUBIN" if architecture.startswith("sm") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached(architecture: str, real: type[np.floating]) -> bytes:
    """`compiled`, kept in the user's cache folder for as long as the source and torch's CUDA stay the same."""
    digest = hashlib.sha256(str(torch.version.cuda).encode())
    for path in (Path(__file__), *sorted(SOURCE.parent.iterdir())):
        digest.update(path.read_bytes())
    path = user_cache_path("gridse") / f"kernel-{architecture}-{C_TYPES[real]}-{digest.hexdigest()[:16]}"
    if path.is_file():
        return path.read_bytes()
    log.info("Compiling the CUDA kernel, once")
    image = compiled(architecture, real)
    with suppress(OSError, GridseError), atomic(path) as scratch:  # a container's home may be read-only
        scratch.write_bytes(image)
    return image


def most_blocks(device: torch.device, block_bytes: int) -> int:
    """How many run at once, and fit in the memory that is free or that torch holds in reserve."""
    reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    fitting = int(MEMORY_SHARE * (torch.cuda.mem_get_info(device)[0] + reserve) / block_bytes)
    multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count
    return min(fitting, multiprocessors * RESIDENT_THREADS // BLOCK_THREADS)


def launch(name: str, job: np.ndarray, blocks: int, device: torch.device, real: type[np.floating]) -> None:
    """Start a function of the kernel, whose one argument is these words."""
    from cuda.bindings import driver

    with torch.cuda.device(device):
        stream, arguments = torch.cuda.current_stream(), np.array([job.ctypes.data], dtype=np.uint64)
        stream.query()  # the driver needs this thread to have a context, which a call of the runtime gives it
        function = _checked(
            driver.cuModuleGetFunction(_module(torch.cuda.current_device(), np.dtype(real)), name.encode())
        )
        shape = blocks, 1, 1, BLOCK_THREADS, 1, 1
        _checked(driver.cuLaunchKernel(function, *shape, 0, stream.cuda_stream, arguments.ctypes.data, 0))


@cache
def _module(index: int, real: np.dtype) -> Any:
    from cuda.bindings import driver

    image = np.frombuffer(cached("sm_{}{}".format(*torch.cuda.get_device_capability(index)), real.type), np.uint8)
    return _checked(driver.cuModuleLoadData(image.ctypes.data))


def _checked(result: tuple) -> Any:
    """Each call of the bindings returns its status first."""
    if result[0].value:
        raise GridseError(f"CUDA failed with {result[0].name}; use --device cpu")
    return result[-1]
