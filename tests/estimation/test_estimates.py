from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_honest, changed, column, scored

from gridse import Status
from gridse.evaluation.corruption import drop_readings, one_in_each, silence_meters, spoil
from gridse.evaluation.least_squares.balanced import LeastSquares
from gridse.evaluation.scores import Voltages, rms


@pytest.mark.parametrize("case", ["held_out", "pv3"])
def test_it_matches_least_squares_on_the_true_network_with_honest_bars(world, case):
    simulation = getattr(world, case)
    readings, nodes = simulation.read("smart"), world.estimator.nodes
    classical = rms(
        LeastSquares(simulation.feeder, nodes)(readings).distance_pu(Voltages.read(simulation.exact, nodes))
    )
    record = scored(world.estimator, simulation, readings)
    assert record["error_pu"] < 1.5 * classical
    assert_honest(record)
    assert np.isin(record["status"], [Status.corrected, Status.suspect]).mean() < 0.01


def test_with_an_exact_model_it_is_least_squares(bus8, exact_bus8):
    readings = bus8.held_out.read("smart")
    readings = readings.select([channel for channel in readings.channels if channel.quantity != "i_ka"])
    classical = LeastSquares(bus8.history.feeder, exact_bus8.nodes)(readings)
    assert rms(Voltages.of(exact_bus8.assess(readings).estimate).distance_pu(classical)) < 1e-4


def test_each_kind_of_reading_tightens_the_estimate(bus8):
    phasor = bus8.held_out.read("phasor")

    def angle_error(keep):
        channels = [c for c in phasor.channels if keep(c) or (c.quantity, c.bus) == ("vm_pu", "1")]
        return scored(bus8.estimator, bus8.held_out, phasor.select(channels))["va_rms_degree"]

    nothing = angle_error(lambda c: False)
    for quantity in ("vm_pu", "va_degree", "i_ka"):
        assert angle_error(lambda c, quantity=quantity: c.quantity == quantity) < 0.8 * nothing
    assert angle_error(lambda c: c.line is not None and c.quantity == "p_mw") < 0.5 * nothing


def test_readings_count_by_their_deviations(bus8):
    readings = bus8.held_out.read("smart")
    index, stds = column(readings, "vm_pu", "6"), readings.stds.copy()
    stds[:, index] = 1e6
    vague = bus8.estimator.assess(replace(readings, stds=stds)).estimate
    absent = bus8.estimator.assess(changed(readings, "vm_pu", "6", lambda vm: np.nan)).estimate
    np.testing.assert_allclose(vague.vm_pu, absent.vm_pu, atol=1e-6)
    stds[:, index] = 1e-12
    exact = bus8.held_out.exact.values[:, column(bus8.held_out.exact, "vm_pu", "6")]
    pinned = bus8.estimator.assess(replace(changed(readings, "vm_pu", "6", lambda vm: exact), stds=stds)).estimate
    gain = bus8.estimator.twin.problem.node_meters.gains[5]
    assert np.median(np.abs(pinned.vm_pu[:, 5] * (1 + gain) - exact)) < 1e-7


@pytest.mark.parametrize("method", ["refined", "analytic"])
def test_silent_meters_widen_the_bars_honestly(world, method):
    silent = silence_meters(world.pv3.read("smart"), 0.2, np.random.default_rng(0))
    assert_honest(scored(world.estimator, world.pv3, silent, method))


def test_one_gross_error_a_snapshot_is_named_and_set_aside(world):
    readings = world.held_out.read("smart")
    wrong = one_in_each(readings, np.random.default_rng(0))
    spoiled = spoil(readings, wrong)
    record = scored(world.estimator, world.held_out, spoiled)
    assert record["error_pu"] < 1.6 * scored(world.estimator, world.held_out, readings)["error_pu"]
    assert_honest(record)
    aside = ~np.isnan(world.estimator.assess(spoiled).estimate.set_aside)
    named = aside[:, [world.estimator.channels.index(channel) for channel in readings.channels]]
    assert (named == wrong).all(axis=1).mean() > 0.9
    assert (record["status"] != Status.ok).mean() > 0.9


def test_an_unusual_reading_that_physics_confirms_is_kept(bus8):
    record = scored(bus8.estimator, bus8.pv3, bus8.pv3.read("smart"))
    outside = record["status"] == Status.extrapolated
    assert 0.05 < outside.mean() < 0.5
    assert not outside[bus8.pv3.exact.timestamps.hour < 5].any()
    assert len(record["rejected"]) < 0.005 * len(outside)


def test_clean_held_out_snapshots_are_ok(bus8):
    assert (scored(bus8.estimator, bus8.held_out, bus8.held_out.read("smart"))["status"] != Status.ok).mean() < 0.01


def test_without_redundancy_nothing_is_rejected_and_the_summary_says_why(bus8):
    outcome = bus8.estimator.assess(changed(bus8.held_out.read("injections"), "p_mw", "5", lambda p: 5 * p, rows=0))
    assert outcome.rejected.empty
    assert outcome.estimate.status[0] == Status.extrapolated
    assert "no redundancy to test with" in " ".join(outcome.summary())


@given(
    st.integers(0, 24),
    st.sampled_from([0.0, -1.0, 1e3, -1e30, 1e300, np.inf, np.nan]),
    st.sampled_from(["refined", "analytic"]),
)
def test_one_bad_snapshot_never_affects_another(bus8, index, value, method):
    readings = drop_readings(bus8.held_out.read("smart").rows(slice(20)), 0.1, np.random.default_rng(0))
    values = readings.values.copy()
    values[7, index] = value
    clean, spoiled = (
        bus8.estimator.assess(replace(readings, values=v), method).estimate for v in (readings.values, values)
    )
    others = np.arange(20) != 7
    for name in ("vm_pu", "va_degree", "vm_pu_std", "status"):
        np.testing.assert_allclose(
            getattr(spoiled, name)[others], getattr(clean, name)[others], atol=1e-5 if name == "va_degree" else 5e-7
        )
        assert np.isfinite(getattr(spoiled, name)).all()


def test_snapshots_that_no_state_explains_are_suspect_with_wide_bars(bus8):
    readings = bus8.held_out.read("smart").rows(slice(3))
    is_power = np.array([channel.quantity in ("p_mw", "q_mvar") for channel in readings.channels])
    values = readings.values.copy()
    values[0, is_power] *= 30
    values[1, is_power] *= -1
    values[2] = np.nan
    estimate = bus8.estimator.assess(replace(readings, values=values)).estimate
    assert (estimate.status == Status.suspect).all()
    assert (estimate.vm_pu_std[:, 5] > 0.005).all()
    assert (estimate.residual[:2] > 0.01).all()


def test_arrays_keep_their_library_and_take_any_broadcast_deviation(bus8):
    estimator = bus8.estimator
    z = bus8.held_out.read("smart").select(estimator.channels).values[:50]
    before = z.copy()
    from_numpy, from_torch = estimator.estimate_array(z), estimator.estimate_array(torch.tensor(z, dtype=torch.float32))
    np.testing.assert_array_equal(z, before)
    assert isinstance(from_numpy.vm_pu, np.ndarray) and from_torch.vm_pu.dtype == torch.float32
    np.testing.assert_allclose(from_torch.vm_pu, from_numpy.vm_pu, atol=1e-5)
    assert (estimator.estimate_array(z, 0.02).vm_pu_std > from_numpy.vm_pu_std).all()
    assert estimator.estimate_array(z[:0]).vm_pu.shape == (0, 8)
    for bad, cause in (
        ({"z": z[:, 1:]}, "shape"),
        ({"z": z, "std": 0.0}, "positive"),
        ({"z": z, "method": "x"}, "method"),
    ):
        with pytest.raises(ValueError, match=cause):
            estimator.estimate_array(**bad)
