"""A three-phase feeder of over 500 meters, learned without a circuit and without the customers' phases."""

import numpy as np
import pytest

from gridse import Scenario, Settings, simulate, train
from gridse.evaluation.scores import rms
from gridse.network.dss.circuit import Circuit

POLES, HOUSES = 85, 6


def suburb():
    """A 12.47 kV trunk with branches. Each pole has a single-phase transformer for its houses."""
    rng = np.random.default_rng(0)
    lines = [
        "New Circuit.suburb bus1=p0 basekv=12.47 pu=1.03 r1=0 x1=1e-5 r0=0 x0=1e-5",
        "New LineCode.wire rmatrix=[.46|.16 .47|.15 .16 .46] xmatrix=[1.08|.5 1.05|.38 .42 1.07] cmatrix=[0|0 0|0 0 0]",
    ]
    for pole in range(1, POLES + 1):
        above, phase = rng.integers(max(pole - 4, min(pole - 1, 1)), pole), rng.integers(1, 4)
        lines += [
            f"New Line.p{pole} bus1=p{above} bus2=p{pole} linecode=wire length={rng.uniform(0.1, 0.3)}",
            f"New Transformer.t{pole} phases=1 buses=[p{pole}.{phase} t{pole}.1] kvs=[7.2 .24] kvas=[50 50] xhl=2",
        ]
        for house in (f"h{pole}_{number}" for number in range(HOUSES)):
            service = f"rmatrix=[{rng.uniform(0.02, 0.08)}] xmatrix=[.01] cmatrix=[0]"
            lines += [
                f"New Line.{house} phases=1 bus1=t{pole}.1 bus2={house}.1 {service}",
                f"New Load.{house} phases=1 bus1={house}.1 kv=.24 kw={rng.uniform(4, 9)} pf=.95 vminpu=.5 vmaxpu=1.5",
            ]
    return Circuit.from_script("\n".join([*lines, "Set VoltageBases=[12.47 0.41569]", "CalcVoltageBases"]), "suburb")


@pytest.fixture(scope="module")
def houses():
    """A row for each house and held-out hour: its estimate, its truth and what its meter read."""
    history = simulate(suburb(), Scenario(hours=5 * 168, meters="smart"))
    readings = history.readings
    readings.loc[readings.bus.str.startswith("h", na=False), "phase"] = None
    estimator = train(readings, "p0", settings=Settings(steps=1))
    assert len(estimator.nodes) > 500 and estimator.findings().empty

    is_held_out = estimator.held_out(history.exact.timestamps)
    readings = readings[readings.timestamp.isin(history.exact.timestamps[is_held_out])]
    states = estimator.estimate(readings).query("bus != 'p0'")
    states = states.merge(history.rows(is_held_out).truth, on=["timestamp", "bus"], suffixes=("", "_true"))
    return states.merge(readings, on=["timestamp", "bus"], suffixes=("", "_read"))


def test_nearly_every_house_is_on_its_phase(houses):
    assert houses.bus.nunique() == POLES * HOUSES
    assert (houses.phase == houses.phase_true).mean() >= 0.98


def test_the_voltages_err_half_as_much_as_the_meters(houses):
    error_pu, raw_pu = (rms((houses[name] - houses.vm_pu_true).to_numpy()) for name in ("vm_pu", "vm_pu_read"))
    assert error_pu < 0.5 * raw_pu
    assert houses.status.isin(["corrected", "suspect"]).mean() < 0.05


def test_the_bars_are_honest_house_by_house_and_no_wider_than_needed(houses):
    errors_pu = houses.vm_pu - houses.vm_pu_true
    is_covered = errors_pu.abs() < 1.96 * houses.vm_pu_std
    assert is_covered.mean() > 0.9
    # Half of a house's variance is a lasting error, which puts one honest bar in 200 beside the truth for good.
    assert (is_covered.groupby(houses.bus).mean() < 0.5).mean() < 0.01
    assert houses.vm_pu_std.median() < 1.5 * rms(errors_pu.to_numpy())
