import copy
import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_alike, faulty_arrays

from gridse import Estimator, Status
from gridse.estimation.dense import compiled
from gridse.estimation.dense.results import empty_estimate
from gridse.estimation.dense.tuning import Next
from gridse.estimation.trust import Trust
from gridse.evaluation.corruption import one_in_each, spoil


def next_paths(estimator, z, method="refined"):
    z, twin = torch.tensor(z), estimator.twin
    kernel = compiled.Compiled(twin.layout, twin.parts, twin.envelope)
    return kernel(z, None, method, empty_estimate(z, len(estimator.nodes))).numpy()


@pytest.mark.parametrize("method", ["refined", "analytic"])
@pytest.mark.parametrize("meters", ["injections", "smart", "phasor"])
def test_the_kernel_and_float32_hold_to_the_float64_reference(small, meters, method, monkeypatch):
    z, std = faulty_arrays(small, meters)
    reference = small.estimator.estimate_array(z, std, method, reference=True)
    assert_alike(small.estimator.estimate_array(z, std, method), reference)
    monkeypatch.setattr(compiled, "is_available", lambda: False)
    assert_alike(small.estimator.estimate_array(z, std, method), reference)


def test_the_kernel_follows_a_trusted_dipdnn(small):
    twin, nodes = small.estimator.twin, len(small.estimator.nodes)
    level = torch.tensor([[1.0] * nodes + [0.0] * nodes], dtype=torch.float64) / nodes**0.5
    trusting = replace(twin, parts=replace(twin.parts, trust=Trust(level, level.new_tensor([0.7]))))
    estimator = Estimator(replace(small.estimator.learned, model=trusting), "cpu")
    z, std = faulty_arrays(small, count=100)
    for method in ("refined", "analytic"):
        assert (next_paths(estimator, z, method) == Next.done).mean() > 0.5
        assert_alike(*(estimator.estimate_array(z, std, method, reference=r) for r in (False, True)))


def test_the_kernel_keeps_clean_snapshots_and_hands_on_every_decision(small):
    clean = small.held_out.read("smart")
    assert (next_paths(small.estimator, clean.select(small.estimator.channels).values) == Next.done).mean() > 0.99
    few = clean.rows(slice(200))
    z = spoil(few, one_in_each(few, np.random.default_rng(0))).select(small.estimator.channels).values
    reference = small.estimator.estimate_array(z, reference=True)
    decided = (reference.status == Status.suspect) | ~np.isnan(reference.set_aside).all(axis=1)
    assert decided.mean() > 0.8
    assert (next_paths(small.estimator, z)[decided] != Next.done).all()


def test_a_copy_outlives_its_original(small):
    z, std = faulty_arrays(small)
    original = copy.deepcopy(small.estimator)
    expected, other = original.estimate_array(z, std).vm_pu, copy.deepcopy(original)
    del original
    gc.collect()
    np.testing.assert_array_equal(other.estimate_array(z, std).vm_pu, expected)
