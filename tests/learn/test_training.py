from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import loadmat
from support import QUICK, assert_honest, changed, phasors, scored

from gridse import Conventions, InputError, Scenario, Settings, UnfitWarning, load, simulate, train
from gridse.evaluation.corruption import drop_readings, spoil
from gridse.evaluation.learned_baselines import train_baselines
from gridse.evaluation.scores import Voltages, rms
from gridse.invertible import Curve
from gridse.simulation.operation import operate
from gridse.simulation.powerflow import ratings, solve
from gridse.simulation.truth import exact_channels
from gridse.tables.weeks import Span


def test_exact_readings_give_the_true_impedances(bus8, exact_bus8):
    net, found = bus8.history.feeder.net, exact_bus8.branches().set_index("branch")
    lines, names = net.line, net.bus.name.astype(str)
    true_pu = lines[["r_ohm_per_km", "x_ohm_per_km"]].mul(lines.length_km, axis=0) / net.bus.vn_kv[0] ** 2
    labels = names[lines.from_bus].to_numpy() + ">" + names[lines.to_bus].to_numpy()
    assert sorted(found.index) == sorted(labels)
    np.testing.assert_allclose(found.loc[labels, ["r_pu", "x_pu"]], true_pu, atol=1e-8)


def test_an_exact_model_is_exact_beyond_its_history(bus8, exact_bus8):
    assert scored(exact_bus8, bus8.pv3, bus8.pv3.read("injections", noise=0))["error_pu"] < 1e-8
    truth = bus8.pv3.truth.dropna(subset="bus")
    powers = exact_bus8.forward(truth).merge(truth, on=["timestamp", "bus"], suffixes=("", "_true"))
    assert len(powers) == 7 * len(bus8.pv3.exact)
    np.testing.assert_allclose(powers[["p_mw", "q_mvar"]], powers[["p_mw_true", "q_mvar_true"]], atol=1e-4)


def test_the_taught_inverse_beats_regression_and_the_untaught_one_beyond_the_history(bus8):
    history = bus8.history.read("phasor", noise=0)
    estimator = train(history, "1", settings=Settings(steps=400))
    rivals = train_baselines(estimator, history.rows(~estimator.held_out(history.timestamps)))
    stressed = simulate("bus8", Scenario(hours=500, pv_scale=2, load_scale=2))
    readings, true = stressed.read("injections", noise=0), Voltages.read(stressed.exact, estimator.nodes)
    errors = {name: rms(method(readings).distance_pu(true)) for name, method in rivals.items()}
    ours = scored(estimator, stressed, readings, "analytic")["error_pu"]
    assert ours < errors["regression"] / 4
    assert ours < errors["untaught"] / 2
    assert errors["mlp"] < errors["regression"]


def test_the_analytic_estimate_is_the_dipdnns_inverse(ieee123):
    estimator, readings = ieee123.estimator, ieee123.held_out.read("injections")
    layout, dipdnn = estimator.layout, estimator.dipdnn
    x = torch.tensor(readings.select(layout.inputs).values)
    with torch.no_grad():
        voltages = dipdnn.inverse(x)
        assert (dipdnn.inverse(dipdnn(voltages)) - voltages).abs().max() < 1e-10
        # Powers follow from tiny differences of voltage, which magnifies rounding about a million times.
        assert (dipdnn(voltages) - x).abs().max() < 1e-8
        assert (dipdnn.inverse(dipdnn(voltages)) - voltages).abs().max() < 1e-10
    assert dipdnn.features == 171
    vm_pu = estimator.assess(readings, "analytic").estimate.vm_pu
    np.testing.assert_allclose(vm_pu[:, layout.loads], voltages[:, 1:86], atol=1e-6)


def test_the_real_bus8_states_train_with_their_constant_source(data_dir):
    states = loadmat(data_dir / "feeders/bus8/Node8_randPF_solar.mat")
    sign = np.array([-1, *[1] * 7])
    columns = {
        "p_mw": states["P_vec"] * sign,
        "q_mvar": states["Q_vec"] * sign,
        "vm_pu": states["v_vec"],
        "va_degree": states["theta_vec"],
    }
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    table = table.assign(
        timestamp=pd.date_range("2017", periods=8760, freq="h").repeat(8), bus=np.tile(range(1, 9), 8760)
    )
    estimator = train(table, 1, settings=QUICK)
    held_out = table[estimator.held_out(pd.DatetimeIndex(table.timestamp))]
    injections = held_out.drop(columns="va_degree").assign(vm_pu=held_out.vm_pu.where(held_out.bus == 1))
    assert np.abs(phasors(estimator.estimate(injections)) - phasors(held_out)).max() < 1e-6


def test_held_out_weeks_play_no_part_and_the_seed_fixes_the_model(short_bus8, tmp_path):
    history = short_bus8.read("phasor")
    week = np.arange(len(history)) // 168
    poisoned = replace(history, values=np.where(week[:, None] == 4, 1.2 * history.values, history.values))
    train(history, "1", settings=QUICK).save(tmp_path / "plain")
    with pytest.warns(UnfitWarning):
        unfit = train(poisoned, "1", settings=QUICK)
    del unfit.notes["misfit"]  # the verdict is all that those weeks decide
    unfit.save(tmp_path / "poisoned")
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "poisoned").read_bytes()


def test_every_fifth_whole_week_is_held_out():
    hours = pd.date_range("2017-01-01", periods=8760, freq="h")
    weeks = np.arange(8760) // 168
    assert np.array_equal(Span.of(hours).held_out(hours), weeks % 5 == 4)
    assert Span.of(hours[:100]).held_out(hours[:100]).tolist() == [False] * 80 + [True] * 20
    assert Span.of(hours[:100]).unseen(hours[100:]).all()


def test_gaps_and_gross_errors_do_not_spoil_the_fit(bus8):
    rng, history = np.random.default_rng(0), bus8.history.read("phasor")
    dirty = drop_readings(spoil(history, rng.random(history.values.shape) < 0.005), 0.05, rng)
    estimator, readings = train(dirty, "1", settings=QUICK), bus8.pv3.read("smart")
    record = scored(estimator, bus8.pv3, readings)
    assert record["error_pu"] < 1.1 * scored(bus8.estimator, bus8.pv3, readings)["error_pu"]
    assert_honest(record)


def replayed(simulation, change):
    """The simulation with its operation changed."""
    feeder = simulation.feeder
    operation = change(operate(ratings(feeder), simulation.scenario))
    return replace(
        simulation, exact=exact_channels(feeder.network, solve(feeder, operation), feeder.head, operation.timestamps)
    )


NARROW = {
    "fixed power factor": lambda o: replace(o, load_mva=o.load_mva.real * (1 + 0.3j), pv_mw=0 * o.pv_mw),
    "no Q": lambda o: replace(o, load_mva=o.load_mva.real + 0j),
    "constant source": lambda o: replace(o, source_vm_pu=0 * o.source_vm_pu + 1.02),
    "an empty bus": lambda o: replace(
        o, load_mva=o.load_mva * (np.arange(7) != 4), pv_mw=o.pv_mw * (np.arange(7) != 4)
    ),
    "one curve for all": lambda o: replace(
        o, load_mva=o.load_mva[:, :1] * o.load_mva.mean(axis=0) * 2, pv_mw=0 * o.pv_mw
    ),
}


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("narrowing", NARROW)
def test_a_narrow_history_trains_and_is_never_confidently_wrong_outside_it(short_bus8, narrowing, noise):
    narrow = replayed(short_bus8, NARROW[narrowing])
    estimator = train(narrow.read("phasor", noise=noise), "1", settings=QUICK)
    # One curve identifies no network, so the estimate can only be about as good as a voltmeter.
    limit_pu = 2.5e-3 if narrowing == "one curve for all" else 1e-3
    assert scored(estimator, narrow, narrow.read("smart"))["error_pu"] < limit_pu
    for meters in ("injections", "smart"):
        record = scored(estimator, short_bus8, short_bus8.read(meters))
        assert min(record["vm_coverage"], record["va_coverage"]) > 0.85


@pytest.mark.parametrize("noise_seed", range(1, 5))
def test_loads_that_follow_one_curve_train_with_wide_bars_whatever_the_noise(short_bus8, noise_seed):
    varied = replace(short_bus8, scenario=replace(short_bus8.scenario, noise_seed=noise_seed))
    estimator = train(replayed(varied, NARROW["one curve for all"]).read("smart"), "1", settings=Settings(steps=1))
    assert_honest(scored(estimator, varied, varied.read("smart")), low=0.85, high=1)


def test_few_hours_widen_the_bars_and_too_few_are_refused(bus8):
    history, readings = bus8.history.read("phasor"), bus8.pv3.read("injections", noise=0)
    brief = train(history.rows(slice(72)), "1", settings=QUICK)
    assert scored(brief, bus8.pv3, readings)["vm_coverage"] > 0.85
    bars = [estimator.assess(readings).estimate.vm_pu_std.mean() for estimator in (brief, bus8.estimator)]
    assert bars[0] > 5 * bars[1]
    with pytest.raises(InputError, match="too few hours"):
        train(history.rows(slice(20)), "1")


def test_faults_of_a_history_are_named(short_bus8):
    table = short_bus8.readings
    powers = ["p_mw", "q_mvar", "p_mw_std", "q_mvar_std"]
    in_kw, flipped = table.assign(**(table[powers] * 1000)), table.assign(**-table[powers[:2]])
    for readings, source, cause in (
        (table, "99", "source bus 99 is not in the readings"),
        (short_bus8.read("injections"), "1", "no voltage magnitude at any bus but the source"),
        (in_kw, "1", "kW given as MW"),
        (flipped, "1", "signs look flipped"),
        (
            changed(short_bus8.read("phasor"), "va_degree", "1", lambda va: np.arange(len(va)) % 90),
            "1",
            "relative to the source",
        ),
    ):
        with pytest.raises(InputError, match=cause):
            train(readings, source, settings=QUICK)
    settled = train(in_kw, "1", settings=QUICK, conventions=Conventions(power_unit="kw"))
    assert scored(settled, short_bus8, short_bus8.read("smart"))["error_pu"] < 1e-3


def test_what_training_found_has_public_names_and_stays_under_learned(bus8):
    estimator, times = bus8.estimator, bus8.history.exact.timestamps
    assert estimator.summary() == estimator.learned.summary()
    assert np.array_equal(estimator.held_out(times), estimator.learned.span.held_out(times))
    assert estimator.dipdnn_share == estimator.learned.model.trust.main_share
    assert estimator.calibration == {} and 0 <= estimator.twin_weight <= 1


def test_a_dipdnn_that_validation_rejects_is_its_linear_map_and_the_summary_says_so(short_bus8, monkeypatch, tmp_path):
    def ruined(core, *_):
        core.layers.bias.data += 100
        return Curve()

    monkeypatch.setattr("gridse.learn.dipdnn.narrowing._train_core", ruined)
    train(short_bus8.read("phasor"), "1", settings=QUICK).save(tmp_path / "model")
    estimator = load(tmp_path / "model")
    assert "only its linear map" in " ".join(estimator.summary())
    assert scored(estimator, short_bus8, short_bus8.read("injections", noise=0), "analytic")["error_pu"] < 2e-3
    y = torch.tensor(estimator.twin.prior.mean * [[0.5], [1.0], [1.5]])
    torch.testing.assert_close(estimator.dipdnn.inverse(y).mean(dim=0), estimator.dipdnn.inverse(y)[1])
