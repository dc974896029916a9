"""Histories on which a twin that knows nothing of wires goes wrong."""

import numpy as np
import pandapower.networks as pn
import pandas as pd
import pytest

from gridse import Settings, train
from gridse.network.feeder import runpp
from gridse.studies.what_if import Additions, predict_change
from gridse.tables.readings import validate_readings
from gridse.tables.snapshots import Snapshots

BRIEF = Settings(steps=10)


@pytest.fixture(scope="module")
def mesh():
    """The WSCC 9-bus ring: its net, exact states, and readings with fine power meters but coarse voltmeters."""
    net, rng, hours = pn.case9(), np.random.default_rng(0), []
    rated, generated_mw = net.load[["p_mw", "q_mvar"]].to_numpy(), net.gen.p_mw.to_numpy()
    for timestamp in pd.date_range("2025-03-03", periods=200, freq="h"):
        net.load[["p_mw", "q_mvar"]] = rated * rng.uniform(0.6, 1.1, rated.shape)
        net.gen.p_mw = generated_mw * rng.uniform(0.6, 1.0, len(generated_mw))
        net.ext_grid.vm_pu = rng.normal(1, 0.004)
        runpp(net, recycle={"bus_pq": True, "gen": True, "trafo": False})
        hours.append(net.res_bus.assign(timestamp=timestamp, bus=net.bus.name.astype(str)))
    truth = pd.concat(hours, ignore_index=True)
    readings = truth.drop(columns="va_degree").assign(vm_pu_std=0.01, p_mw_std=0.05, q_mvar_std=0.05)
    for name in ("vm_pu", "p_mw", "q_mvar"):
        readings[name] += rng.normal(0, readings[f"{name}_std"])
    return pn.case9(), truth, readings


@pytest.mark.parametrize("has_network", [True, False])
def test_coarse_voltmeters_beside_fine_power_meters_on_a_mesh(mesh, has_network):
    net, truth, readings = mesh
    is_new = readings.timestamp >= readings.timestamp.unique()[-100]
    estimator = train(readings[~is_new], "1", network=net if has_network else None, settings=BRIEF)
    states = estimator.estimate(readings[is_new]).merge(truth, on=["timestamp", "bus"], suffixes=("", "_true"))
    assert (states.status == "suspect").mean() < 0.1
    # Without its network and without angles, the ring is learned as a tree, whose magnitudes' bars are a little narrow.
    for name, limit in (("vm_pu", 0.005), ("va_degree", 0.2 if has_network else np.inf)):
        misses = states[name] - states[f"{name}_true"]
        assert np.sqrt(np.mean(misses**2)) < limit, name
        assert (misses.abs() < 1.96 * states[f"{name}_std"]).mean() > (0.9 if has_network else 0.8), name


def test_generators_that_answer_a_coarsely_read_source_do_not_bend_a_correct_network(mesh):
    net, _, readings = mesh
    corrections = train(readings, "1", network=net, settings=BRIEF).calibration
    assert (np.abs(np.subtract(corrections["x_factor"], 1)) < 3 * np.array(corrections["x_factor_std"])).all()


def one_house(r_pu_per_kw, source_pu_per_kw):
    """A house behind an unmetered transformer, whose voltage follows the street's load, and so the house's own."""
    rng, times = np.random.default_rng(0), pd.date_range("2025-06-02", periods=600, freq="30min")
    usual_kw = 3 + 2 * np.sin(2 * np.pi * (times.hour - 12) / 24).to_numpy()
    p_kw = usual_kw * rng.lognormal(0, 0.3, len(times))
    q_kvar = p_kw * rng.uniform(0.2, 0.4, len(times))
    vm_pu = 1.02 + source_pu_per_kw * usual_kw - r_pu_per_kw * (p_kw + 0.3 * q_kvar) + rng.normal(0, 5e-4, len(times))
    table = pd.DataFrame({"timestamp": times, "bus": "house", "p_kw": p_kw, "q_kvar": q_kvar, "vm_pu": vm_pu})
    return Snapshots.from_table(validate_readings(table))


@pytest.mark.parametrize(("source_pu_per_kw", "least_pu"), [(0.0, 0.015), (0.002, 0.0)])
def test_pv_never_lowers_a_voltage(source_pu_per_kw, least_pu):
    readings = one_house(0.001, source_pu_per_kw)
    estimator = train(readings, "street", unmetered_source=True, settings=BRIEF)
    change = predict_change(estimator, readings, Additions(export_kw={"house": 20}))
    house = [node.bus for node in estimator.nodes].index("house")
    rise_pu = (change.outcome.estimate.vm_pu - change.before.vm_pu)[:, house]
    assert least_pu - 1e-6 < rise_pu.min() and rise_pu.max() < 0.03
    drop_mw = estimator.assess(readings).estimate.p_mw - change.outcome.estimate.p_mw
    np.testing.assert_allclose(drop_mw[:, house], 0.02, atol=1e-5)
