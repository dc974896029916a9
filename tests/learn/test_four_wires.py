"""A street whose neutral is earthed at every house. Its meters read from phase to neutral."""

import numpy as np
import pytest
from network.zoo import plain_volts

import gridse
from gridse.network.dss.circuit import Circuit

MAIN = "rmatrix=(.2|.05 .2|.05 .05 .2|.05 .05 .05 .2) xmatrix=(.78|.71 .78|.69 .71 .78|.71 .69 .71 .78)"
HOUSES = 12


def street(earth_ohm):
    lines = [
        "Set DefaultBaseFrequency=50\nNew Circuit.street basekv=0.4 bus1=p0 isc3=1e7 isc1=1e7",
        f"New LineCode.main nphases=4 units=km {MAIN}",
        "New LineCode.drop nphases=2 units=km rmatrix=(1.2|.05 1.2) xmatrix=(.85|.76 .85)",
    ]
    for k in range(HOUSES):
        lines += [
            f"New Line.m{k} bus1=p{k}.1.2.3.{4 * (k > 0)} bus2=p{k + 1}.1.2.3.4 linecode=main length=.04 units=km",
            f"New Line.s{k} bus1=p{k + 1}.{k * k % 5 % 3 + 1}.4 bus2=h{k}.1.4 linecode=drop length=.02 units=km",
            f"New Reactor.e{k} phases=1 bus1=h{k}.4 r={earth_ohm} x=0",
            f"New Load.h{k} bus1=h{k}.1.4 phases=1 kv=0.23 kw=3 vminpu=0.5 vmaxpu=1.5",
        ]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def simulation():
    return gridse.simulate(Circuit.from_script(street(10), "street"), gridse.Scenario(hours=500, meters="smart"))


def test_a_simulated_meter_reads_to_the_neutral(simulation):
    truth = simulation.truth
    hour = truth[truth.timestamp == truth.timestamp.unique()[18]].dropna(subset="bus").groupby("bus").first()
    edits = [f"Edit Load.h{k} kw={1e3 * hour.p_mw[f'h{k}']} kvar={1e3 * hour.q_mvar[f'h{k}']}" for k in range(HOUSES)]
    volts = plain_volts("\n".join([street(10), *edits, f"Edit Vsource.source pu={hour.vm_pu['p0']}"]))
    assert hour.vm_pu["h11"] == pytest.approx(abs(volts["h11.1"] - volts["h11.4"]) * 3**0.5 / 400, abs=1e-5)


def test_the_earths_share_is_named_and_in_the_bars(simulation):
    assert not Circuit.from_script(street(1e6), "street").network.notes
    model = gridse.train(simulation.readings, network=simulation.feeder, settings=gridse.Settings(steps=10))
    assert "the earth shares the neutral's current" in " ".join(model.summary()) and model.findings().empty
    both = model.estimate(simulation.readings).merge(simulation.truth, on=["timestamp", "bus", "phase"])
    misses_pu = (both.vm_pu_x - both.vm_pu_y).abs()
    assert np.sqrt(misses_pu.pow(2).mean()) < 1.2e-3 and (misses_pu < 2 * both.vm_pu_std).mean() > 0.9
