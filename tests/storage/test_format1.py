"""Files that gridse 0.1.0 wrote keep opening, and keep their accuracy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open

import gridse
from gridse import inversion, invertible
from gridse.evaluation.scores import Voltages, rms
from gridse.simulation.store import READINGS, TRUTH, read_stored
from gridse.storage import migration
from gridse.tables.schema import Status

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


@pytest.mark.parametrize("case", ["held_out", "pv3"])
def test_its_bars_are_still_honest(old, case):
    """Angle bars may be wide: after smart meters or behind a regulator, they were."""
    estimator, _, arrays = old
    estimate = estimated(estimator, arrays, case)
    assert 0.92 <= np.mean(np.abs(estimate.vm_pu - arrays[f"{case}_vm_pu"]) <= 1.96 * estimate.vm_pu_std) <= 0.98
    loads = list(estimator.layout.loads)
    misses = np.abs(estimate.va_degree - arrays[f"{case}_va_degree"])[:, loads]
    assert np.mean(misses <= 1.96 * estimate.va_degree_std[:, loads]) >= 0.92


def test_it_still_knows_what_its_history_covered(old):
    estimator, _, arrays = old
    usual, sunny = (estimated(estimator, arrays, case).status for case in ("held_out", "pv3"))
    assert np.mean(usual == Status.ok) > 0.95
    assert np.mean(sunny == Status.extrapolated) > 0.1


def test_a_model_gets_a_read_twin_with_its_span_and_notes(old, request):
    estimator, name = old[0], request.node.callspec.params["old"]
    with safe_open(FIXTURES / f"{name}.safetensors", "np") as file:
        header = json.loads(file.metadata()["gridse"])
    span, twin = estimator.learned.span, estimator.learned.model
    assert (estimator.notes, [span.first.isoformat(), span.last.isoformat()]) == (header["notes"], header["span"])
    assert twin.problem.grid.tap_std.any() == (name == "regulated")
    assert twin.trust.main_share == pytest.approx(float(name == "regulated"), abs=0.1)
    assert len(twin.problem.meters.channels) == (9 if name == "three_phase" else 3)


def test_the_same_file_gives_the_same_model(tmp_path):
    for name in "ab":
        gridse.load(FIXTURES / "calibrated.safetensors").save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_model_that_no_feeder_fits_says_what_to_do(monkeypatch):
    def fail(*_, **__):
        raise gridse.InputError("no power flow fits the history")

    monkeypatch.setattr(migration, "fit_twin", fail)
    with pytest.raises(gridse.InputError, match=r"has format 1.*train it again"):
        gridse.load(FIXTURES / "phasor.safetensors")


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
