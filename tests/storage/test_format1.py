"""Files that gridse 0.1.0 wrote keep opening, and keep their accuracy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gridse
from gridse import inversion, invertible
from gridse.evaluation.scores import Voltages, rms
from gridse.simulation.store import READINGS, TRUTH, read_stored

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
MODELS = ["phasor", "smart", "calibrated", "regulated", "three_phase"]
MODULES = ["dipdnn", "autoencoder", "nice", "leaky_coupling", "iresnet", "equation_learner", "parallel_twin"]


@pytest.fixture(scope="module", params=MODELS)
def old(request):
    """The opened model, what was noted of it, and its arrays."""
    path = FIXTURES / f"{request.param}.safetensors"
    noted = json.loads(path.with_suffix(".json").read_text())
    return gridse.load(path, device="cpu"), noted, dict(np.load(path.with_suffix(".npz")))


def estimated(estimator, arrays, case):
    return estimator.estimate_array(arrays[f"{case}_z"].astype(float), arrays[f"{case}_std"].astype(float))


def test_a_model_has_the_same_nodes_channels_and_dipdnn(old):
    estimator, noted, arrays = old
    assert [list(node) for node in estimator.nodes] == noted["nodes"]
    assert [list(channel) for channel in estimator.channels] == noted["channels"]
    voltages = estimator.dipdnn.inverse(torch.tensor(arrays["dipdnn_inputs"])).detach()
    np.testing.assert_allclose(voltages, arrays["dipdnn_voltages"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("case", ["held_out", "pv3"])
def test_a_model_errs_at_most_a_tenth_more_than_it_did(old, case):
    estimator, noted, arrays = old
    estimate, before = estimated(estimator, arrays, case), noted["errors"][case]
    true = Voltages(arrays[f"{case}_vm_pu"].astype(float), arrays[f"{case}_va_degree"].astype(float))
    assert rms(Voltages.of(estimate).distance_pu(true)) <= 1.1 * before["phasor_pu"]
    assert rms(estimate.vm_pu - true.vm_pu) <= 1.1 * before["magnitude_pu"]


def test_a_model_can_be_saved_again(old, tmp_path):
    estimator, _, arrays = old
    estimator.save(tmp_path / "model")
    again = gridse.load(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(estimated(again, arrays, "pv3").vm_pu, estimated(estimator, arrays, "pv3").vm_pu)


def test_a_simulation_opens_and_gives_its_own_hours_again():
    stored = read_stored(FIXTURES / "simulation")
    assert stored.scenario == gridse.Scenario(hours=24, meters="smart", pv_scale=2, seed=3)
    assert (stored.feeder_name, stored.source_buses) == ("bus8", ["1"])
    again = gridse.simulate(stored.feeder(), stored.scenario)
    for name, table in ((TRUTH, again.truth), (READINGS, again.readings)):
        numbers = pd.read_parquet(stored.folder / name).select_dtypes(float)
        np.testing.assert_allclose(table[numbers.columns], numbers, atol=1e-8)


@pytest.mark.parametrize("name", MODULES)
def test_an_invertible_model_gives_what_it_gave(name):
    model, arrays = invertible.load(FIXTURES / "invertible" / f"{name}.safetensors"), np.load(FIXTURES / "modules.npz")
    x = torch.tensor(arrays["x"])
    np.testing.assert_allclose(model(x).detach(), arrays[name], atol=1e-8)
    np.testing.assert_allclose(model.inverse(x).detach(), arrays[f"{name}_inverse"], atol=1e-8)


def test_an_ensemble_gives_what_it_gave():
    ensemble, arrays = inversion.Ensemble.load(FIXTURES / "ensemble.safetensors"), np.load(FIXTURES / "modules.npz")
    predicted = torch.stack(list(ensemble.predict(torch.tensor(arrays["x"]).float())))
    np.testing.assert_allclose(predicted, arrays["ensemble"], rtol=1e-4, atol=1e-6)
