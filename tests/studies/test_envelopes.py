"""Envelopes and applications, tried in OpenDSS and pandapower."""

import copy
from itertools import product
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from circuits import BASES, TRUNK
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import gridse as api
from gridse import InputError, Scenario, Settings, simulate, train
from gridse.network.dss.circuit import Circuit
from gridse.network.dss.engine import SOLVER, magnitudes_pu, new_engine
from gridse.simulation.radial import radial_net
from gridse.studies.corners import Corners
from gridse.studies.sharing import equal, most
from gridse.tables.connections import read_applications, read_customers

HISTORY = 28 * 24
BAND = {"vm_min": 0.9, "vm_max": 1.05}


@pytest.fixture(scope="module")
def town():
    net = radial_net(15, 3)
    net.line["max_i_ka"] = 0.25
    return simulate(net, Scenario(HISTORY + 24, "smart", meter_class=0.2))


@pytest.fixture(scope="module")
def model(town):
    return train(town.rows(slice(HISTORY)).readings, network=town.feeder, settings=Settings(steps=1))


@pytest.fixture(scope="module")
def customers(model):
    buses = [model.nodes[load].bus for load in model.layout.loads][-3:]
    return pd.DataFrame({"bus": buses, "export_kw": 9000.0, "import_kw": [9000.0, 9000.0, 40.0]})


def nearness(simulation, hour, net_kw=None, added_kw=None, net=None):
    """How near the worst limit is by pandapower, as a share of 0.05 pu or of a rating. Above 0 it is passed."""
    feeder, truth = (
        simulation.feeder,
        simulation.rows(slice(hour, hour + 1)).truth.dropna(subset="bus").set_index("bus"),
    )
    net, index = copy.deepcopy(net or feeder.net), {label: bus for bus, label in feeder.bus_labels.items()}
    net.load["in_service"] = net.sgen["in_service"] = False
    net.ext_grid["vm_pu"] = truth.vm_pu[feeder.source_buses[0]]
    loads = truth.drop(feeder.source_buses).query("p_mw != 0")
    for bus, row in loads.iterrows():
        p_kw = (net_kw or {}).get(bus, 1000 * row.p_mw) + (added_kw or {}).get(bus, 0)
        pp.create_load(net, index[bus], p_kw / 1000, row.q_mvar)
    pp.runpp(net, numba=False)
    vm_pu, loading = net.res_bus.vm_pu[loads.index.map(index)], net.res_line.loading_percent.max() / 100
    return max((vm_pu.max() - BAND["vm_max"]) / 0.05, (BAND["vm_min"] - vm_pu.min()) / 0.05, loading - 1)


def worst_corner(simulation, hour, table, net=None):
    rows = table[table.timestamp == simulation.exact.timestamps[hour]]
    corners = product(*zip(-rows.export_kw, rows.import_kw, strict=True))
    return max(nearness(simulation, hour, dict(zip(rows.bus, one, strict=True)), net=net) for one in corners)


@pytest.mark.parametrize("rule", ["equal", "most"])
def test_every_corner_holds_and_little_room_is_left(town, model, customers, rule):
    table = api.envelopes(model, town.rows(slice(HISTORY, None)).readings, customers, rule=rule, **BAND)
    assert list(table) == ["timestamp", "bus", "export_kw", "import_kw", "export_limit", "import_limit"]
    for hour in (12, 19):
        assert -0.2 < worst_corner(town, HISTORY + hour, table) <= 0
    if rule == "equal":
        assert (table.import_kw[2::3] == 40).all() and (table.import_limit[2::3] == "its own cap").all()
        assert (table.import_kw[::3] > 40).all()


def test_a_forecast_holds_without_the_days_readings_and_grants_less(town, model, customers):
    day, past = town.exact.timestamps[HISTORY], town.rows(slice(HISTORY)).readings
    ahead = api.envelopes(model, past, customers, day=f"{day:%d %B %Y}", **BAND)
    assert ahead.timestamp.unique().tolist() == pd.date_range(day, periods=288, freq="5min").tolist()
    assert all(-0.6 < worst_corner(town, HISTORY + hour, ahead) <= 0 for hour in (12, 19))
    live = api.envelopes(model, town.rows(slice(HISTORY, None)).readings, customers, **BAND)
    # The source wanders by 0.005 pu, and 2.6 times that is some 40% of the room for export.
    assert 0.5 < ahead.export_kw.mean() / live.export_kw.mean() < 1
    with pytest.raises(InputError, match="within 31 days"):
        api.envelopes(model, past, customers, day=day + pd.Timedelta(days=100))


def test_on_three_phases_a_neighbours_import_counts_against_an_export():
    script = TRUNK + BASES
    engine = new_engine([*script.splitlines(), SOLVER, "Solve"])
    rows = [{"bus": "s", "phase": p, "vm_pu": magnitudes_pu(engine)[f"s.{n}"]} for n, p in enumerate("abc", 1)]
    for bus, (n, phase) in product("12345", enumerate("abc", 1)):
        powers = {"p_mw": 0.15 - 0.03 * n, "q_mvar": 0.04}
        rows.append({"bus": bus, "phase": phase, "vm_pu": magnitudes_pu(engine)[f"{bus}.{n}"], **powers})
    customers = pd.DataFrame({"bus": ["5"], "export_kw": 9000, "import_kw": 9000})
    given = api.from_network(Circuit.from_script(script, "small"))
    table = api.envelopes(given, pd.DataFrame(rows), customers, vm_min=0.9, vm_max=1.01)
    excess_pu = {}
    for signs in product((0, 1), repeat=3):
        sizes_kw = np.where(signs, table.import_kw, -table.export_kw)
        engine.Commands([*(f"Edit Load.5{n} kw={kw} kvar=40 vmaxpu=2" for n, kw in enumerate(sizes_kw, 1)), "Solve"])
        vm_pu = [value for node, value in magnitudes_pu(engine).items() if node[0] != "s"]
        excess_pu[signs] = max(max(vm_pu) - 1.01, 0.9 - min(vm_pu))
    assert -0.015 < max(excess_pu.values()) <= 0
    assert 0 < sum(max(excess_pu, key=excess_pu.get)) < 3


def test_a_switched_feeder_gets_the_envelopes_of_its_configuration():
    days = simulate("ieee123", Scenario(2, "smart", open_switches=("Sw5",), close_switches=("Sw7",), switch_hour=1))
    customers = pd.DataFrame({"bus": ["104", "114"], "export_kw": 5000, "import_kw": 5000})
    table = api.envelopes(api.from_network("ieee123"), days.readings, customers, **BAND)
    assert -0.3 < worst_corner(days, 1, table, days.feeder.switched(("Sw5",), ("Sw7",)).net) <= 0


def test_readings_that_contradict_the_model_grant_nothing(town, model, customers):
    readings = town.rows(slice(HISTORY, None)).read("smart")
    is_voltage = np.array([channel.quantity == "vm_pu" for channel in readings.channels])
    readings.values[5, is_voltage] += np.resize([0.03, -0.03], is_voltage.sum())
    table = api.envelopes(model, readings.to_table(), customers, **BAND).set_index("timestamp")
    assert table.index[table.export_limit.str.contains("contradict")].unique().tolist() == [readings.timestamps[5]]
    assert not table.loc[readings.timestamps[5], ["export_kw", "import_kw"]].any(axis=None)


def test_a_queue_is_judged_in_order(town, model, customers):
    day, bus = town.rows(slice(HISTORY, None)), customers.bus[0]
    alone = api.hosting(model, day.readings, **BAND).set_index("bus").loc[bus]
    sizes_kw = np.array([0.6, 0.6, 0.25, np.nan]) * alone.pv_kw
    queue = pd.DataFrame({"bus": bus, "pv_kw": sizes_kw, "load_kw": [np.nan, 1, np.nan, alone.load_kw]})
    found = api.applications(model, day.readings, queue, **BAND)
    assert found.fits.tolist() == ["yes", "no", "yes", "unsure"]
    assert found.fit_pv_kw[0] == sizes_kw[0] and found.limit[1] == alone.limit

    def nearest(kw):
        return max(nearness(day, hour, added_kw={bus: -kw}) for hour in range(9, 16))

    assert nearest(sizes_kw[0] + found.fit_pv_kw[1]) <= 0 < nearest(sizes_kw[:2].sum())


def test_the_commands(gridse, town, model, customers):
    model.save("model"), customers.to_csv("flexible.csv", index=False)
    town.rows(slice(48)).readings.to_csv("days.csv", index=False)
    words = "envelopes", "model", "days.csv", "--customers", "flexible.csv", "--csip-aus"
    assert "--timezone" in gridse(*words, status=2)
    assert "may export" in gridse(*words, "--timezone", "Australia/Adelaide")
    table, csip = (pd.read_csv(f"out/envelopes/{name}.csv") for name in ("envelopes", "csip_aus"))
    np.testing.assert_allclose(csip.export_limit_watts, 1000 * table.export_kw)
    assert (csip.duration_seconds == 3600).all() and csip.start_time.equals(table.timestamp)
    Path("queue.csv").write_text(f"bus,pv_kw,load_kw\n{customers.bus[0]},1,\n{customers.bus[0]},90000,\n")
    assert "1 yes, 0 unsure and 1 no" in gridse("hosting", "model", "days.csv", "--applications", "queue.csv")
    assert pd.read_csv("out/hosting/applications.csv").fits.tolist() == ["yes", "no"]


@given(st.integers(0, 10_000))
def test_the_rules_are_what_they_say(seed):
    rng = np.random.default_rng(seed)
    use = rng.random((12, 60)) * (rng.random((12, 60)) < 0.15)
    room, caps = rng.random(60) * (rng.random(60) > 0.03), rng.choice([0, 0.2, 1, 5], 12) + np.eye(12)[0]
    (fair, binding), (largest, _) = equal(use, room, caps), most(use, room, caps)
    assert all((grants @ use <= room + 1e-6).all() and (grants <= caps).all() for grants in (fair, largest))
    assert largest.sum() == pytest.approx(
        -linprog(-np.ones(12), use.T, room, bounds=list(zip(0 * caps, caps, strict=True))).fun, abs=1e-5
    )
    # No grant can grow but at the cost of one that is no larger.
    for own, limit in enumerate(binding):
        if limit < 0:
            assert fair[own] == caps[own]
        else:
            assert (
                fair @ use[:, limit] == pytest.approx(room[limit])
                and fair[own] >= fair[use[:, limit] > 0].max() - 1e-12
            )


def test_the_tables_are_read_as_users_save_them(tmp_path):
    (path := tmp_path / "one.csv").write_text(
        "Flexible sites\n\nBus ID;Max export (W);Import limit [kW]\n007;1500;14,5\n;;\nTotal;1500;14,5\n"
    )
    assert read_customers(path)[["bus", "export_kw", "import_kw"]].values.tolist() == [["007", 1.5, 14.5]]
    assert read_applications(pd.DataFrame({"Bus": [7], "PV (MW)": [0.1]})).load_kw.isna().all()


@pytest.mark.parametrize(
    ("read", "columns", "words"),
    [
        (read_customers, {"export_kw": [5, None], "import_kw": 1}, "export_kw is missing"),
        (read_customers, {"export_kw": [5, 6], "import_kw": 1}, "has two rows"),
        (read_customers, {"export_kw": -5, "import_kw": 1}, "must be from 0"),
        (read_applications, {"pv_kw": 5, "load": 7}, "needs its unit"),
    ],
)
def test_a_faulty_table_is_refused(read, columns, words):
    with pytest.raises(InputError, match=words):
        read(pd.DataFrame({"bus": ["1", "1"]} | columns))


def test_a_rating_holds_although_no_flexible_customer_is_below_it(town, model, customers):
    """Imports elsewhere lower the voltage, and so raise its current."""
    net, evening = copy.deepcopy(town.feeder.net), town.rows(slice(HISTORY + 19, HISTORY + 20)).readings
    index, flows = town.feeder.bus_labels.isin(customers.bus), model.flows(evening).set_index("line")
    is_leaf = ~net.line.to_bus.isin(net.line.from_bus) & ~net.line.to_bus.isin(net.bus.index[index])
    line = max(net.line.index[is_leaf], key=lambda one: net.line.to_bus[one])
    label, net.line["max_i_ka"] = town.feeder.line_labels[line], 9.0
    net.line.loc[line, "max_i_ka"] = 1.04 * flows.i_ka[label]
    ratings = pd.DataFrame({"line": town.feeder.line_labels, "ka": net.line.max_i_ka})
    table = api.envelopes(model, evening, customers, ratings=ratings, **BAND)
    assert table.import_limit[0] == f"overload of {label}" and worst_corner(town, HISTORY + 19, table, net) <= 0
    overloaded = ratings.assign(ka=ratings.ka.where(ratings.line != label, 0.5 * flows.i_ka[label]))
    assert "voltage" in api.envelopes(model, evening, customers, ratings=overloaded, **BAND).import_limit[0]


def test_when_the_rounds_run_out_only_those_who_use_a_passed_limit_are_cut(monkeypatch):
    def excess(rows, powers_mw):
        """Each customer has a limit of its own. The first one's rises twice as fast as its slope says."""
        return -powers_mw * [2, 1] - 1, np.zeros(powers_mw.shape)

    monkeypatch.setattr("gridse.studies.corners.MOST_ROUNDS", 1)
    grants, binding, _ = Corners(-np.eye(2), np.zeros(2, int), np.array([9, 0.5, 0, 0]), "most").grants(excess, 1)
    assert grants[0, :2] == pytest.approx([0.5, 0.5]) and binding[0, :2].tolist() == [0, -1]
