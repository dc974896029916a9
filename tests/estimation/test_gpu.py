"""The CUDA kernel: compiled by NVRTC, run thread by thread on the CPU, and run on a GPU where there is one."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import QUICK, assert_alike, faulty_arrays

from gridse import train
from gridse.errors import GridseError
from gridse.estimation.tensors import estimate_on_gpu
from gridse.model.problem import Figure
from gridse.solve import cuda
from gridse.solve.gpu_kernel import GpuKernel
from gridse.solve.solver import Solver

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
ON_THE_HOST = """
#include <math.h>
#define __CUDACC__
#define __global__
#define __device__
#define __noinline__
#define __forceinline__ inline
static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;
#include "gpu.cu"
extern "C" void launch(void (*function)(Job), const Job *job, unsigned blocks, unsigned threads) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) function(*job);
}
"""


def on_host(result):
    return result.converted(lambda array: array.cpu().numpy())


@pytest.fixture(scope="module")
def host_libraries(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("there is no C++ compiler")
    folder, command = tmp_path_factory.mktemp("kernel"), ["g++", "-std=c++17", "-shared", "-fPIC", "-w", "-x", "c++"]
    for name in cuda.C_TYPES.values():
        options = f"-DREAL={name}", "-I", cuda.SOURCE.parent, "-", "-o", folder / name
        subprocess.run([*command, *options], input=ON_THE_HOST, text=True, check=True)
    return {real: ctypes.CDLL(str(folder / name)) for real, name in cuda.C_TYPES.items()}


@pytest.fixture
def on_the_host(host_libraries, monkeypatch):
    """Gives the precisions that were launched."""
    launched = set()

    def launch(name, job, blocks, _, real):
        launched.add(real)
        host_libraries[real].launch(host_libraries[real][name], job.ctypes, blocks, cuda.BLOCK_THREADS)

    monkeypatch.setattr(cuda, "launch", launch)
    monkeypatch.setattr(cuda, "most_blocks", lambda *_: 2)
    return launched


def test_the_kernel_compiles_to_ptx_once(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setattr(cuda, "user_cache_path", lambda _: tmp_path / "cache")
    image = cuda.cached("compute_80", np.float32)
    assert b".entry gridse_estimate" in image
    monkeypatch.delattr(cuda, "compiled")
    assert cuda.cached("compute_80", np.float32) == image


def test_a_card_that_is_too_small_says_so(bus8, on_the_host, monkeypatch):
    monkeypatch.setattr(cuda, "most_blocks", lambda *_: 0)
    with pytest.raises(GridseError, match="more on the GPU"):
        estimate_on_gpu(replace(bus8.estimator.twin), torch.tensor(faulty_arrays(bus8, count=9)[0]), None, "refined")


@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("name", ["bus8", "regulated", "unbalanced"])
def test_its_threads_give_the_cpus_answer(name, method, on_the_host, request):
    world = request.getfixturevalue(name)
    z, std = faulty_arrays(world, count=150)
    z[7], twin = np.nan, replace(world.estimator.twin)  # other tests share the model, and its kernels
    for dtype, stds in ((torch.float64, torch.tensor(std)), (torch.float32, None)):
        values = torch.tensor(z, dtype=dtype)
        found = on_host(estimate_on_gpu(twin, values, stds, method))
        assert_alike(found, on_host(world.estimator.estimate_array(values, stds, method)))
        assert len(found.aside_rows) < len(z) / 2
    assert (np.float64 in on_the_host) == bool(len(found.aside_rows))  # the doubtful ones are solved there too
    usual = values[np.setdiff1d(np.arange(len(z)), found.aside_rows)[:3]]
    assert not len(estimate_on_gpu(twin, usual, None, method).aside_rows)


@pytest.mark.parametrize("name", ["regulated", "unbalanced"])
def test_its_threads_give_the_fit_the_cpus_scores(name, on_the_host, request):
    world = request.getfixturevalue(name)
    problem, known = world.estimator.twin.problem, world.estimator.layout.known(world.held_out.read("smart"))
    z, std = known.values[:70], known.stds[:70]
    shifts, expected = np.zeros((len(z), problem.shift_count)), Solver(problem)(z, std, details=True)
    details = torch.empty(expected.details.shape)
    given = (torch.tensor(part, dtype=torch.float32) for part in (z, std, shifts))
    figures = GpuKernel(problem, np.float32, None, torch.device("cpu")).on_device(*given, details)[1]
    np.testing.assert_allclose(figures[:, Figure.log_determinant], expected.figures[:, Figure.log_determinant], 1e-4)
    for found, wanted in zip(details.numpy(), expected.details, strict=True):
        assert np.linalg.norm(found - wanted) <= 0.01 * np.linalg.norm(wanted)


@needs_cuda
@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("name", ["bus8", "regulated", "unbalanced"])
def test_a_gpu_holds_to_the_reference(name, method, request):
    world = request.getfixturevalue(name)
    z, std = faulty_arrays(world, count=40)
    result = world.estimator.estimate_array(torch.tensor(z).cuda(), torch.tensor(std).cuda(), method)
    assert all(array.is_cuda for array in result.arrays)
    assert_alike(on_host(result), world.estimator.estimate_array(z, std, method, reference=True))


@needs_cuda
def test_a_gpu_trains_as_the_cpu_does(short_bus8):
    on_cpu, on_cuda = (train(short_bus8.read("phasor"), "1", settings=QUICK, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda.branches().r_pu, on_cpu.branches().r_pu, rtol=0.01, atol=1e-6)
    curves = [estimator.notes["curve"]["training"] for estimator in (on_cpu, on_cuda)]
    np.testing.assert_allclose(curves[1], curves[0], rtol=0.2)
