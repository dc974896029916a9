"""A bar that covers the truth is still useless if it is far wider than the error. Other tests hold bars from below."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from circuits import BASES, LATERALS, TRUNK
from support import phasors

from gridse import Scenario, Settings, simulate, train
from gridse.network.dss.circuit import Circuit
from gridse.simulation.radial import radial_net

HOURS = 10 * 168
# At the median place, a bar may be this many times the error. Wider ones would waste half of a planner's margin.
USUAL_WIDTH = 2.0
# The same for the widest bar of a feeder, against the error of its worst place.
WIDEST_WIDTH = 3.0
# A loss, or an angle without phasor meters, errs by one draw of a few impedances' errors, which may be small by luck.
IMPEDANCE_LUCK = 3.0
# An error below this is rounding, as at the source's angle or at a bus without load.
ROUNDING = 1e-8


@dataclass(frozen=True)
class Case:
    is_three_phase: bool
    has_network: bool
    scenario: Scenario


CASES = {
    "learned": Case(False, False, Scenario(HOURS, "smart")),
    "learned from phasors": Case(False, False, Scenario(HOURS, "phasor")),
    "learned with class errors": Case(False, False, Scenario(HOURS, "smart", meter_class=0.5)),
    "network": Case(False, True, Scenario(HOURS, "smart")),
    "network with unmetered loads": Case(False, True, Scenario(HOURS, "smart", unmetered=0.2)),
    "three phases from phasors": Case(True, False, Scenario(HOURS, "phasor")),
    "circuit": Case(True, True, Scenario(HOURS, "smart")),
}
BALANCED = [name for name, case in CASES.items() if not case.is_three_phase]


@pytest.fixture(scope="module")
def trained(request):
    """An estimator, and the weeks that it held out."""
    case = CASES[request.param]
    feeder = Circuit.from_script(TRUNK + LATERALS + BASES, "small") if case.is_three_phase else radial_net(25, 5)
    history = simulate(feeder, case.scenario)
    network = history.feeder if case.has_network else None
    estimator = train(history.readings, history.feeder.source_buses, network=network, settings=Settings(steps=1))
    return estimator, history.rows(estimator.held_out(history.exact.timestamps))


def assert_narrow(table, quantity, luck=1.0, pooled=False):
    """`table` has the quantity, its deviation and its true value."""
    squares = pd.DataFrame({"error": table[quantity] - table[f"{quantity}_true"], "bar": table[f"{quantity}_std"]}) ** 2
    places = [table[name] for name in ("bus", "phase", "from_bus", "to_bus") if name in table]
    by_place = np.sqrt(squares.groupby(places).mean()).query("error > @ROUNDING")
    width = by_place.bar.mean() / by_place.error.mean() if pooled else (by_place.bar / by_place.error).median()
    assert width < luck * USUAL_WIDTH
    assert by_place.bar.max() < luck * WIDEST_WIDTH * by_place.error.max()


def states_and_truth(estimator, simulation):
    states = estimator.estimate(simulation.read("smart").to_table())
    keys = [name for name in ("timestamp", "bus", "phase") if name in states]
    return states.merge(simulation.truth, on=keys, suffixes=("", "_true"))


@pytest.mark.parametrize("trained", CASES, indirect=True)
def test_the_bars_of_the_states_are_near_their_errors(trained):
    estimator, held_out = trained
    states = states_and_truth(estimator, held_out)
    for quantity in ("vm_pu", "p_mw", "q_mvar"):
        assert_narrow(states, quantity)
    if held_out.scenario.meters == "phasor":
        assert_narrow(states, "va_degree")
    elif estimator.calibration:
        assert_narrow(states, "va_degree", IMPEDANCE_LUCK)
    else:
        # Neither the readings nor a network tell the angles, but the 95% bar must still tell which way they turn.
        assert 1.96 * states.va_degree_std.median() < states.va_degree_true.abs().median()


def true_flows(simulation):
    """At the from end of each line of a feeder without shunts, by Ohm's law from the true voltages."""
    net, truth = simulation.feeder.net, simulation.truth.dropna(subset="bus")
    v_pu = truth.assign(v_pu=phasors(truth)).pivot(index="timestamp", columns="bus", values="v_pu")
    parts = []
    for line in net.line.itertuples():
        kv, near, far = net.bus.vn_kv[line.from_bus], str(line.from_bus), str(line.to_bus)
        z_pu = complex(line.r_ohm_per_km, line.x_ohm_per_km) * line.length_km / kv**2
        i_pu = ((v_pu[near] - v_pu[far]) / z_pu).to_numpy()
        s_mva = v_pu[near].to_numpy() * i_pu.conj()
        flows = {"p_mw": s_mva.real, "q_mvar": s_mva.imag, "i_ka": np.abs(i_pu) / (np.sqrt(3) * kv)}
        flows["loss_mw"] = np.abs(i_pu) ** 2 * z_pu.real
        parts.append(pd.DataFrame({"timestamp": v_pu.index, "from_bus": near, "to_bus": far, **flows}))
    return pd.concat(parts)


@pytest.mark.parametrize("trained", BALANCED, indirect=True)
def test_the_bars_of_the_flows_are_near_their_errors(trained):
    """Of a learned feeder, only those branches are compared that join the same buses as a true line."""
    estimator, held_out = trained
    ends = estimator.branches().rename(columns={"branch": "line"})[["line", "from_bus", "to_bus"]]
    flows = estimator.flows(held_out.read("smart").to_table()).merge(ends)
    flows = flows.merge(true_flows(held_out), on=["timestamp", "from_bus", "to_bus"], suffixes=("", "_true"))
    assert flows.line.nunique() >= 3
    assert_narrow(flows, "p_mw")
    assert_narrow(flows, "q_mvar")
    # Each line's loss errs by one draw of its resistance, and a learned feeder may have only six lines to compare.
    assert_narrow(flows, "loss_mw", IMPEDANCE_LUCK, pooled=True)
    if estimator.calibration:
        assert_narrow(flows, "i_ka")
