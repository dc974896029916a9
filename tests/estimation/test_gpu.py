"""The CUDA kernel: compiled by NVRTC, run thread by thread on the CPU, and run on a GPU where there is one."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
import torch
from support import QUICK, assert_alike, faulty_arrays

from gridse import train
from gridse.estimation.twin import Twin
from gridse.model.problem import Figure
from gridse.solve import cuda
from gridse.solve.estimate import Estimate
from gridse.solve.on_gpu import GpuKernel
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
    return Estimate(*(array.cpu().numpy() for array in vars(result).values()))


@pytest.fixture(scope="module")
def host_launch(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("there is no C++ compiler")
    path = tmp_path_factory.mktemp("kernel") / "host.so"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", "-I", cuda.SOURCE.parent, "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=ON_THE_HOST, text=True, check=True)
    library = ctypes.CDLL(str(path))
    return lambda name, job, blocks, _: library.launch(library[name], job.ctypes, blocks, cuda.BLOCK_THREADS)


def test_the_kernel_compiles_to_ptx():
    pytest.importorskip("cuda.bindings")
    assert b".entry gridse_estimate" in cuda.compiled("compute_80")


@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("name", ["bus8", "regulated", "unbalanced"])
def test_its_threads_give_the_cpus_answer(name, method, host_launch, request, monkeypatch):
    monkeypatch.setattr(Twin, "_gpu_kernels", property(lambda _: {}))  # other tests share the model
    monkeypatch.setattr(cuda, "launch", host_launch)
    monkeypatch.setattr(cuda, "most_threads", lambda _: 2 * cuda.BLOCK_THREADS)
    world = request.getfixturevalue(name)
    z, std = faulty_arrays(world, count=150)
    z[7] = np.nan
    for dtype, stds in ((torch.float64, torch.tensor(std)), (torch.float32, None)):
        values = torch.tensor(z, dtype=dtype)
        found = on_host(world.estimator.twin.estimate_on_gpu(values, stds, method))
        assert_alike(found, on_host(world.estimator.estimate_array(values, stds, method)))
        assert len(found.aside_rows) < len(z) / 2
    usual = values[np.setdiff1d(np.arange(len(z)), found.aside_rows)[:3]]
    assert not len(world.estimator.twin.estimate_on_gpu(usual, None, method).aside_rows)


@pytest.mark.parametrize("name", ["regulated", "unbalanced"])
def test_its_threads_give_the_fit_the_cpus_scores(name, host_launch, request, monkeypatch):
    monkeypatch.setattr(cuda, "launch", host_launch)
    monkeypatch.setattr(cuda, "most_threads", lambda _: 2 * cuda.BLOCK_THREADS)
    world = request.getfixturevalue(name)
    problem, known = world.estimator.twin.problem, world.estimator.layout.known(world.held_out.read("smart"))
    z, std = known.values[:70], known.stds[:70]
    shifts, expected = np.zeros((len(z), problem.shift_count)), Solver(problem)(z, std, details=True)
    details = torch.empty(expected.details.shape)
    given = (torch.tensor(part, dtype=torch.float32) for part in (z, std, shifts))
    figures = GpuKernel(problem, None, torch.device("cpu"))(*given, details)[1]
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
    assert all(array.is_cuda for array in vars(result).values())
    assert_alike(on_host(result), world.estimator.estimate_array(z, std, method, reference=True))


@needs_cuda
def test_a_gpu_trains_as_the_cpu_does(short_bus8):
    on_cpu, on_cuda = (train(short_bus8.read("phasor"), "1", settings=QUICK, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda.branches().r_pu, on_cpu.branches().r_pu, rtol=0.01, atol=1e-6)
    curves = [estimator.notes["curve"]["training"] for estimator in (on_cpu, on_cuda)]
    np.testing.assert_allclose(curves[1], curves[0], rtol=0.2)
