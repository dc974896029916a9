import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from gridse import InputError
from gridse.experiments import images, ocean
from gridse.experiments.formulas import FEYNMAN, UNSEEN
from gridse.experiments.sizes import models, parameter_count
from gridse.experiments.summary import mean
from gridse.experiments.tampering import consistent_shift
from gridse.experiments.tuning import best_rate
from gridse.invertible import DipDNN
from gridse.network.feeder import runpp


@pytest.fixture
def one_rate(monkeypatch):
    """A few steps cannot tell rates apart, so a search would only wander."""
    monkeypatch.setattr("gridse.experiments.tuning.MOST_RUNGS", 0)


@pytest.mark.parametrize("best", [1 / 16, 1, 8])
def test_the_best_rate_has_a_worse_one_on_each_side(best):
    rate, tried = best_rate(lambda rate: (abs(math.log(rate / best)), rate), 1)
    assert min(tried) < rate == best < max(tried)


@pytest.mark.parametrize("failed", [1.0, math.nan])
def test_the_search_comes_down_from_rates_that_learn_nothing(failed):
    assert best_rate(lambda rate: (failed if rate > 0.2 else 1 - rate, rate), 1)[0] == 1 / 8


def test_weights_are_counted_as_they_act_and_rivals_get_as_many():
    # Two triangles of 3; for each unit a diagonal, bias, kink, slope and rounding; two ends of 9 + 3.
    assert parameter_count(DipDNN(3, blocks=1)) == 2 * 3 + 6 * 5 + 2 * 12
    counts = {name: parameter_count(build(40)) for name, build in models().items()}
    assert all(1 <= count / counts["DipDNN"] < 1.25 for count in counts.values())


def test_grid(experiment, one_rate):
    results = experiment("grid", "--steps", 4, "--samples", 840)
    ablated = {r["model"]: r["inverse_mse"] for r in results["ablations"] if r["case"] == "held-out"}
    assert ablated["DipDNN"] < 1e-6 < ablated["not preconditioned"] < ablated["as the paper reads"]
    assert mean(results["scores"], "round_trip_mse", model="NICE") < 1e-20
    assert all(record["inverse_microseconds"] > 0 for record in results["scores"])


def test_stability(experiment):
    scores = experiment("stability", "--steps", 5)["scores"]
    assert all(record["amplified"] <= record["bound"] for record in scores)
    deep, shallow = (mean(scores, "propagated", model="slope 0.2", blocks=blocks) for blocks in (10, 2))
    assert deep > 100 * shallow
    assert mean(scores, "propagated", model="learned slopes, penalty") < 1e-10


def test_symbolic(experiment):
    scores = experiment("symbolic", "--steps", 20, "--samples", 300)["scores"]
    assert mean(scores, "recovered", model="with the twin") >= 0.75
    assert (
        mean(scores, "extrapolation", model="with the twin") < mean(scores, "extrapolation", model="DipDNN alone") / 3
    )


def test_the_formulas_are_feynmans(data_dir):
    import pandas as pd
    import sympy

    published = pd.read_csv(data_dir / "ml" / "FeynmanEquations.csv").set_index("Filename")
    for formula in FEYNMAN + UNSEEN:
        row = published.loc[formula.name]
        names = [row[f"v{i + 1}_name"] for i in range(len(formula.variables))]
        low, high = (np.array([row[f"v{i + 1}_{end}"] for i in range(len(names))], float) for end in ("low", "high"))
        symbols = {name: sympy.Symbol(name) for name in names}
        theirs = sympy.lambdify(list(symbols.values()), sympy.sympify(row["Formula"], symbols))
        # The variables are in another order, so the values' distributions are compared.
        values = theirs(*np.random.default_rng(0).uniform(low, high, (100_000, len(names))).T)
        ours = formula.outputs(formula.draw(100_000))[:, 0].numpy()
        shares = [(ours < cut).mean() for cut in np.quantile(values, [0.1, 0.5, 0.9])]
        np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.012, err_msg=formula.name)


def test_sonar_and_its_cache(experiment, one_rate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    results = experiment("sonar", "--steps", 8, "--samples", 60)
    assert mean(results["scores"], "inverse_mse", model="DipDNN") < 1 / 12  # the variance of a uniform setting
    assert min(record["shortfall_db"] for record in results["designs"]) == 0
    shares, maps_db = ocean.data_set(60)
    np.testing.assert_array_equal(maps_db[:1], ocean.maps_db(shares[:1]))
    assert len(list((tmp_path / "cache" / "gridse").iterdir())) == 1


def test_the_sea_keeps_to_acoustics():
    over_gravel, over_silt = (ocean.transmission_loss_db(50, bottom, 1500) for bottom in (2, 0))
    range_m = (np.arange(16) + 0.5) * 250
    # In a waveguide the loss lies between cylindrical and spherical spreading, and a soft bottom adds to it.
    mean_db = -10 * np.log10((10 ** (-over_gravel / 10)).mean(axis=0))
    assert (10 * np.log10(range_m * 50) < mean_db)[1:].all() and (mean_db < 20 * np.log10(range_m))[1:].all()
    assert over_silt[:, -1].mean() > over_gravel[:, -1].mean() + 2
    # Far out only the noise counts: 200 - 2 * 100 + 10, less 50 + 7.5 * 3 - 7.96 + 3.88 + 20.
    assert ocean.ratio_db(np.full((8, 16), 100.0), 9, 1) == pytest.approx(10 - 88.42, abs=0.01)


def pictures_file(tmp_path, **arrays):
    np.savez(tmp_path / "pictures.npz", **arrays)
    return tmp_path / "pictures.npz"


def test_mnist_memorises_and_learns_nothing(experiment, one_rate, tmp_path):
    digits = np.random.default_rng(0).integers(256, size=(200, 28, 28), dtype=np.uint8)
    results = experiment("mnist", "--steps", 4, "--samples", 100, "--data", pictures_file(tmp_path, x_train=digits))
    seen, fresh = (
        mean(results["scores"], "forward_mse", model="DipDNN", case=f"{c} pairs") for c in ("training", "fresh")
    )
    assert seen < results["mean_image_mse"] < fresh
    assert mean(results["scores"], "round_trip_mse", model="DipDNN") < 1e-10


def test_faces_that_are_symmetric_are_completed(experiment, one_rate, tmp_path):
    rng = np.random.default_rng(0)
    left = np.einsum("pk,khw->phw", rng.random((120, 5)), rng.random((5, 64, 32))) / 5
    path = pictures_file(tmp_path, images=np.concatenate([left, left[:, :, ::-1]], axis=2), target=np.arange(120) // 4)
    assert mean(experiment("faces", "--steps", 4, "--data", path)["scores"], "inverse_mse", model="DipDNN") < 1e-8


def test_public_pictures(data_dir):
    digits = images.digits(data_dir / "ml" / "mnist.npz")
    assert (digits - digits.mean(dim=0)).square().mean() == pytest.approx(0.067, abs=0.001)
    pictures, people = images.faces(data_dir / "ml" / "olivetti_faces.npz")
    assert pictures.shape == (400, 64, 64) and people.bincount().tolist() == [10] * 40


def test_pictures_read_alike_in_any_layout(tmp_path):
    digits = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    expected = images.digits(pictures_file(tmp_path, x_train=digits))
    for other in (digits.reshape(3, -1), digits / 255, digits[..., None].astype(">i4")):
        torch.testing.assert_close(images.digits(pictures_file(tmp_path, x_train=other)), expected)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.zeros((3, 28, 28))}, "lacks the array x_train; it has images"),
        ({"x_train": np.zeros((3, 9, 9))}, "28 x 28"),
        ({"x_train": np.full((3, 28, 28), np.nan)}, "28 x 28 numbers"),
        ({"x_train": np.array([{}], dtype=object)}, "Python objects"),
    ],
)
def test_a_wrong_picture_file_is_refused(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=cause):
        images.digits(pictures_file(tmp_path, **arrays))


@pytest.mark.parametrize("name", ["mnist", "faces"])
def test_offline_without_a_file_there_is_a_clear_message(gridse, monkeypatch, name):
    def offline(*_, **__):
        raise OSError("no route")

    for fetcher in ("fetch_openml", "fetch_olivetti_faces"):
        monkeypatch.setattr(f"sklearn.datasets.{fetcher}", offline)
    assert "give an .npz file with --data" in gridse("experiment", name, status=2)
    assert not Path("out").exists()


def test_false_data(experiment):
    scores = experiment("false-data", "--steps", 5)["scores"]
    assert mean(scores, "detected", tampering="none") < 0.03
    random, hidden = (
        mean(scores, "detected", tampering=t, size=0.3, protected="none") for t in ("random", "model-consistent")
    )
    assert hidden < 0.1 and random > 0.5
    assert mean(scores, "detected", protected="feeder head") > 0.7
    assert json.loads(Path("out/false-data/results.json").read_text())["data"] == "synthetic"


def test_a_consistent_shift_is_another_power_flow(short_bus8):
    import copy

    hour, net = short_bus8.rows(slice(1)), copy.deepcopy(short_bus8.feeder.net)
    shift = consistent_shift(hour, hour.exact.channels, 1.0, np.random.default_rng(0))[0]
    read = {
        (c.quantity, c.bus): value for c, value in zip(hour.exact.channels, hour.exact.values[0] + shift, strict=True)
    }
    for quantity in ("p_mw", "q_mvar"):
        net.load[quantity] = [read[quantity, bus] for bus in net.load.name]
    net.ext_grid.vm_pu = read["vm_pu", "1"]
    runpp(net)
    assert np.abs(shift).max() > 0.1
    np.testing.assert_allclose(net.res_bus.vm_pu, [read["vm_pu", bus] for bus in net.bus.name], atol=1e-8)
