import copy
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_alike, faulty_arrays

from gridse.errors import InputError

# The reference takes up to 50 ms a snapshot. This many fill one tile of the kernel, and part of a second.
FEW = 20


@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("meters", ["injections", "smart", "phasor"])
def test_the_tuned_path_holds_to_the_float64_reference(world, meters, method):
    z, std = faulty_arrays(world, meters, FEW)
    assert_alike(*(world.estimator.estimate_array(z, std, method, reference=r) for r in (False, True)))


def test_complete_inputs_get_the_references_analytic_estimate_too(world):
    known = world.pv3.rows(slice(FEW)).read("smart").select(world.estimator.channels)
    assert_alike(
        *(world.estimator.estimate_array(known.values, known.stds, "analytic", reference=r) for r in (False, True))
    )


@pytest.mark.parametrize("method", ["refined", "analytic"])
def test_columns_are_chosen_and_a_result_is_reused(regulated, method):
    estimator, (z, std) = regulated.estimator, faulty_arrays(regulated, count=FEW)
    whole, earlier = estimator.estimate_array(z, std, method), estimator.estimate_array(z[::-1], std[::-1], method)
    some = estimator.estimate_array(z, std, method, columns=["vm_pu", "q_mvar_std"], out=earlier)
    assert np.shares_memory(some.vm_pu, earlier.vm_pu) and not hasattr(some, "p_mw")
    for name in ("vm_pu", "q_mvar_std", "status", "residual", "set_aside"):
        np.testing.assert_array_equal(getattr(some, name), getattr(whole, name))
    for wrong in (z[1:], z.astype(np.float32)):
        with pytest.raises(InputError, match="out must be a result"):
            estimator.estimate_array(wrong, out=earlier)
    with pytest.raises(InputError, match="no column volts"):
        estimator.estimate_array(z, columns=["volts"])


def test_the_stored_inverse_is_the_torch_modules(regulated):
    twin = regulated.estimator.twin
    x = twin.prior.mean + twin.prior.scale * np.random.default_rng(0).normal(size=(9, len(twin.prior.mean)))
    expected = regulated.estimator.dipdnn.outputs(torch.tensor(x)).detach()
    np.testing.assert_allclose(twin.analytic.dipdnn(x), expected, atol=1e-10)


def test_estimating_loads_no_torch(regulated, tmp_path):
    regulated.estimator.save(tmp_path / "model")
    regulated.held_out.rows(slice(2)).read("smart").to_table().to_csv(tmp_path / "in.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "gridse", "estimate", "model", "in.csv", "--out", "out.csv"]
    done = subprocess.run([*command, "--flows", "flows.csv"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "gridse.estimator" in done.stderr and "torch" not in done.stderr


def test_the_tuned_path_follows_a_trusted_dipdnn(regulated):
    world = regulated
    assert len(world.estimator.twin.trust.shares)
    z, std = faulty_arrays(world, count=FEW)
    for method in ("refined", "analytic"):
        assert_alike(*(world.estimator.estimate_array(z, std, method, reference=r) for r in (False, True)))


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
    z, std = faulty_arrays(bus8, count=FEW)
    original = copy.deepcopy(bus8.estimator)
    expected, other = original.estimate_array(z, std).vm_pu, copy.deepcopy(original)
    del original
    gc.collect()
    np.testing.assert_array_equal(other.estimate_array(z, std).vm_pu, expected)
