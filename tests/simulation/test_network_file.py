"""pandapower's files are read as tables and plain values, and nothing else."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
from pandapower.control import ContinuousTapControl
from pandapower.io_utils import to_dict_of_dfs

from gridse.errors import InputError
from gridse.network import pandapower_file
from gridse.network.feeder import Feeder, runpp
from gridse.simulation import network_file
from gridse.simulation.network_file import read_net, write_net

NAMES = ["007", "NA", "Süd"]


@pytest.fixture(scope="module")
def net():
    """Three buses, a controller, and a transformer whose impedance comes from a table. Tests leave it unchanged."""
    net = pp.create_empty_network(name="yard", f_hz=60, sn_mva=2)
    for index, (name, vn_kv) in enumerate(zip(NAMES, (20, 0.4, 0.4), strict=True)):
        pp.create_bus(net, vn_kv, name=name, index=10 * index, geodata=(index, 1))
    pp.create_ext_grid(net, 0, vm_pu=1.02)
    pp.create_transformer(net, 0, 10, "0.4 MVA 20/0.4 kV", tap_pos=1)
    pp.create_line(net, 10, 20, 0.2, "NAYY 4x150 SE")
    pp.create_load(net, 20, 0.1, 0.03)
    pp.create_load(net, 20, 0.05, in_service=False)
    row = {"id_characteristic": 0, "step": 1, "voltage_ratio": 1.03, "angle_deg": 0.0}
    net["trafo_characteristic_table"] = pd.DataFrame([row | {"vk_percent": 9.0, "vkr_percent": 2.0}])
    net.trafo["id_characteristic_table"] = pd.array([0], dtype="Int64")
    net.trafo["tap_dependency_table"] = True
    ContinuousTapControl(net, 0, 1.0)
    pp.set_user_pf_options(net, trafo_model="pi")
    runpp(net)
    return net


def write_excel(sheets, path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name)
    return path


def sheets_of(net):
    return {name: sheet.copy() for name, sheet in to_dict_of_dfs(net, True, include_empty_tables=False).items()}


def write_json(net, path, **entries):
    content = json.loads(pp.to_json(net))
    content["_object"].update(entries)
    path.write_text(json.dumps(content))
    return path


def assert_same_voltages(read, original):
    runpp(read)
    columns = ["vm_pu", "va_degree"]
    np.testing.assert_allclose(read.res_bus.loc[original.bus.index, columns], original.res_bus[columns], atol=1e-9)


@pytest.mark.parametrize("ending", [".json", ".xlsx"])
def test_tables_survive_and_controllers_do_not(net, tmp_path, ending):
    path = tmp_path / f"net{ending}"
    read = read_net(write_json(net, path) if ending == ".json" else write_excel(sheets_of(net), path))
    assert (read.name, read.f_hz, read.sn_mva, read.user_pf_options) == ("yard", 60, 2, {"trafo_model": "pi"})
    assert read.controller.empty and read.res_bus.empty
    assert read.bus.name.tolist() == NAMES
    assert read.load.dtypes.equals(net.load.dtypes)
    assert_same_voltages(read, net)
    assert Feeder.from_net(read, "yard").layout()[0]["Süd"] == [2, 1]


@pytest.mark.filterwarnings("ignore:tap_dependency_table is missing")
def test_pandapowers_own_file_reads_as_it_reads_it():
    path = Path(pn.__file__).parent / "mv_oberrhein.json"
    original = pp.from_json(str(path))
    runpp(original)
    assert_same_voltages(read_net(path), original)


def test_written_net_has_no_results_and_reads_back(net, tmp_path):
    write_net(net, tmp_path / "net.json")
    assert len(net.res_bus) == 3 and net.converged
    assert "res_bus" not in (tmp_path / "net.json").read_text()
    assert_same_voltages(read_net(tmp_path / "net.json"), net)
    assert_same_voltages(pp.from_json(str(tmp_path / "net.json")), net)


def test_modules_that_a_file_names_are_not_imported(net, tmp_path, monkeypatch):
    (tmp_path / "site_controls.py").write_text("class Control: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    named = {"_module": "site_controls", "_class": "function", "_object": "Control"}
    bus = json.loads(pp.to_json(net))["_object"]["bus"]
    table = json.loads(bus["_object"])
    table["data"][0][table["columns"].index("zone")] = named
    bus["_object"] = json.dumps(table)
    read = read_net(write_json(net, tmp_path / "net.json", bus=bus, extra=named, name=named))
    assert read.bus.zone[0] is None and "extra" not in read
    sheets = sheets_of(net)
    sheets["controller"]["object"] = sheets["load"]["recycle"] = sheets["bus"]["geo"] = json.dumps(named)
    assert read_net(write_excel(sheets, tmp_path / "net.xlsx")).bus.geo.isna().all()
    assert "site_controls" not in sys.modules


def test_paths_that_a_file_names_are_not_opened(net, tmp_path):
    (tmp_path / "other.json").write_text(net.load.to_json(orient="split"))
    load = {"_module": "pandas", "_class": "DataFrame", "_object": str(tmp_path / "other.json"), "orient": "split"}
    with pytest.raises(InputError, match="damaged"):
        read_net(write_json(net, tmp_path / "net.json", load=load))


def test_cells_typed_into_a_workbook(net, tmp_path):
    sheets = sheets_of(net)
    sheets["load"]["in_service"] = ["TRUE", "false"]
    assert read_net(write_excel(sheets, tmp_path / "good.xlsx")).load.in_service.tolist() == [True, False]
    sheets["load"]["in_service"] = [None, "maybe"]
    sheets["line"]["length_km"] = "0,2 km"
    with pytest.raises(InputError) as caught:
        read_net(write_excel(sheets, tmp_path / "bad.xlsx"))
    assert "load.in_service cannot hold an empty cell: index 0, 1" in str(caught.value)
    assert "line.length_km cannot hold '0,2 km': index 0" in str(caught.value)


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [("line", "to_bus", 99, "line.to_bus is not in the bus table"), ("trafo", "tap_dependent_impedance", True, "tap")],
)
def test_nets_that_cannot_be_solved_as_meant(net, tmp_path, table, column, value, message):
    pp.to_json(pp.pandapowerNet({**net, table: net[table].assign(**{column: value})}), str(tmp_path / "net.json"))
    with pytest.raises(InputError, match=message):
        read_net(tmp_path / "net.json")


def test_newer_format_is_named(net, tmp_path):
    with pytest.raises(InputError, match="newer"):
        read_net(write_json(net, tmp_path / "net.json", version="99.0.0", format_version="99.0.0"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("net.json", None, "does not exist"),
        ("net.json", b"", "is empty"),
        ("net.json", b'{"_module": "pandapower.auxiliary", "_cl', "damaged"),
        ("net.json", b"[" * 100_000, "damaged"),
        ("net.json", b'{"type": "FeatureCollection"}', "no bus table"),
        ("net.json", pickle.dumps({}), "pickle"),
        ("net.p", b"(dp0\n.", "pickle"),
        ("net.dss", b"New Circuit.a", "not a kind of network file"),
        ("net.xlsx", b"bus,name", "not an xlsx workbook"),
        ("net.mat", b"bus,name", "not a MATLAB file"),
        ("net.m", b"#import <Foundation/Foundation.h>\nint main() {}", "not a MATPOWER case"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_name_the_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_net(tmp_path / name)


def test_folders_foreign_workbooks_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="folder"):
        read_net(tmp_path)
    path = write_excel({"readings": pd.DataFrame({"bus": [1]})}, tmp_path / "net.xlsx")
    with pytest.raises(InputError, match="has readings"):
        read_net(path)
    monkeypatch.setattr(pandapower_file, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to"):
        read_net(path)
    monkeypatch.setattr(network_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="more than the limit of 100 for a network"):
        read_net(path)
