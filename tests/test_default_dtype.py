"""A caller may change torch's default dtype, and gets the same results."""

import numpy as np
import pytest
import torch

from gridse import Plant, Settings, load, propose, train
from gridse.evaluation.corruption import drop_readings, one_in_each, spoil
from gridse.evaluation.learned_baselines import train_baselines
from gridse.evaluation.panel import wrong_network


def results(simulation, meters, network, path):
    rng, history = np.random.default_rng(0), simulation.read(meters)
    train(drop_readings(history, 0.01, rng), "1", network=network, settings=Settings(steps=10)).save(path)
    estimator, clean = load(path), history.rows(slice(40))
    spoiled = drop_readings(spoil(clean, one_in_each(clean, rng)), 0.1, rng)
    found = []
    for readings in (clean, spoiled):
        z = readings.select(estimator.channels).values
        for method in ("refined", "analytic"):
            for values, reference in ((z, False), (z, True), (z.astype(np.float32), False)):
                found += estimator.estimate_array(values, None, method, reference=reference).arrays
    found.append(estimator.forward(estimator.estimate(clean.to_table())).p_mw)
    found.append(propose(estimator, clean.rows(slice(1)), {"6": Plant(0.1, 0.5)}, vm_min_pu=0.99).voltages.vm_pu)
    return found + [rival(spoiled).vm_pu for rival in train_baselines(estimator, history).values()]


@pytest.mark.parametrize(("meters", "has_network"), [("phasor", False), ("smart", False), ("smart", True)])
def test_nothing_depends_on_the_default_dtype(short_bus8, meters, has_network, tmp_path):
    job = short_bus8, meters, wrong_network(short_bus8.feeder) if has_network else None, tmp_path / "model"
    usual = results(*job)
    torch.set_default_dtype(torch.float64)
    try:
        other = results(*job)
    finally:
        torch.set_default_dtype(torch.float32)
    for expected, found in zip(usual, other, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
