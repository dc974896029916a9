import copy
import gc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, World

from gridse import Scenario, Status, train
from gridse.estimation.dense import compiled
from gridse.estimation.dense.results import empty_estimate
from gridse.estimation.dense.tuning import Next
from gridse.estimation.estimate import Estimate
from gridse.evaluation.corruption import drop_readings, one_in_each, spoil
from gridse.evaluation.scores import Voltages

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def arrays(world, meters="smart", count=300):
    rng, readings = np.random.default_rng(0), world.pv3.rows(slice(-count, None)).read(meters)
    known = drop_readings(spoil(readings, rng.random(readings.values.shape) < 0.001), 0.002, rng)
    known = known.select(world.estimator.channels)
    return known.values, known.stds


def assert_alike(tuned, reference):
    same = tuned.status == reference.status
    assert same.mean() > 0.995
    assert Voltages.of(tuned).distance_pu(Voltages.of(reference))[same].max() < 2e-5
    for name in ("vm_pu_std", "va_degree_std", "residual", "redundancy", "set_aside"):
        np.testing.assert_allclose(getattr(tuned, name)[same], getattr(reference, name)[same], rtol=0.01, atol=1e-5)


def next_paths(estimator, z, method="refined"):
    z, twin = torch.tensor(z), estimator.twin
    kernel = compiled.Compiled(twin.layout, twin.parts, twin.envelope)
    return kernel(z, None, method, empty_estimate(z, len(estimator.nodes))).numpy()


@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("meters", ["injections", "smart", "phasor"])
def test_the_kernel_and_float32_hold_to_the_float64_reference(world, meters, method, monkeypatch):
    z, std = arrays(world, meters)
    reference = world.estimator.estimate_array(z, std, method, reference=True)
    assert_alike(world.estimator.estimate_array(z, std, method), reference)
    monkeypatch.setattr(compiled, "is_available", lambda: False)
    assert_alike(world.estimator.estimate_array(z, std, method), reference)


def test_the_kernel_follows_a_trusted_dipdnn():
    world = World.of("ieee123", Scenario(hours=1200, regulators="active"))
    assert len(world.estimator.twin.trust.shares)
    z, std = arrays(world, count=100)
    for method in ("refined", "analytic"):
        assert (next_paths(world.estimator, z, method) == Next.done).mean() > 0.5
        assert_alike(*(world.estimator.estimate_array(z, std, method, reference=r) for r in (False, True)))


def test_the_kernel_keeps_clean_snapshots_and_hands_on_every_decision(world):
    clean = world.held_out.read("smart")
    assert (next_paths(world.estimator, clean.select(world.estimator.channels).values) == Next.done).mean() > 0.99
    few = clean.rows(slice(200))
    z = spoil(few, one_in_each(few, np.random.default_rng(0))).select(world.estimator.channels).values
    reference = world.estimator.estimate_array(z, reference=True)
    decided = (reference.status == Status.suspect) | ~np.isnan(reference.set_aside).all(axis=1)
    assert decided.mean() > 0.8
    assert (next_paths(world.estimator, z)[decided] != Next.done).all()


@given(st.lists(st.integers(0, 299), min_size=1, max_size=200), st.sampled_from([np.float32, np.float64]))
def test_a_snapshot_does_not_depend_on_its_batch_or_the_arrays_layout(bus8, rows, dtype):
    z = bus8.held_out.read("smart").select(bus8.estimator.channels).values[:300].astype(dtype)
    std = np.where([channel.quantity == "vm_pu" for channel in bus8.estimator.channels], 0.003, np.nan).astype(dtype)
    whole = bus8.estimator.estimate_array(z, np.tile(std, (300, 1)))
    some = bus8.estimator.estimate_array(torch.tensor(z[rows].T.copy()).T, std)
    np.testing.assert_allclose(some.vm_pu, whole.vm_pu[rows], atol=1e-12)
    np.testing.assert_allclose(some.va_degree_std, whole.va_degree_std[rows], atol=1e-12)


@given(st.integers(0, 10_000), st.floats(), st.floats(min_value=0, exclude_min=True) | st.just(np.nan))
def test_any_one_reading_gets_the_references_answer(bus8, place, value, deviation):
    known = bus8.held_out.read("smart").select(bus8.estimator.channels)
    z, std = known.values[:1].copy(), known.stds[:1].copy()
    place %= z.shape[1]
    z[0, place], std[0, place] = (
        np.clip(value, -720, 720) if known.channels[place].quantity == "va_degree" else value,
        deviation,
    )
    assert_alike(*(bus8.estimator.estimate_array(z, std, reference=r) for r in (False, True)))


def test_a_copy_outlives_its_original(bus8):
    z, std = arrays(bus8)
    original = copy.deepcopy(bus8.estimator)
    expected, other = original.estimate_array(z, std).vm_pu, copy.deepcopy(original)
    del original
    gc.collect()
    np.testing.assert_array_equal(other.estimate_array(z, std).vm_pu, expected)


@needs_cuda
@pytest.mark.parametrize("method", ["refined", "analytic"])
def test_cuda_holds_to_the_reference(bus8, method):
    z, std = arrays(bus8)
    result = bus8.estimator.estimate_array(torch.tensor(z).cuda(), torch.tensor(std).cuda(), method)
    assert all(array.is_cuda for array in vars(result).values())
    on_host = Estimate(*(array.cpu().numpy() for array in vars(result).values()))
    assert_alike(on_host, bus8.estimator.estimate_array(z, std, method, reference=True))


@needs_cuda
def test_the_captured_training_step_learns_as_the_cpus_does(short_bus8):
    on_cpu, on_cuda = (train(short_bus8.read("phasor"), "1", settings=QUICK, device=d) for d in ("cpu", "cuda"))
    curves = [estimator.notes["curve"]["training"] for estimator in (on_cpu, on_cuda)]
    np.testing.assert_allclose(curves[1][:8], curves[0][:8], rtol=0.1)
