"""MATPOWER cases give MATPOWER's power flow, or are refused."""

import numpy as np
import pandapower.networks as pn
import pytest
import scipy.io
from pandapower.converter.matpower import to_mpc

from gridse.errors import InputError
from gridse.network.feeder import Feeder, runpp
from gridse.simulation.builtin import build_net
from gridse.simulation.network_file import read_net

TO_PER_UNIT = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X] = idx_brch;
volts = mpc.bus(1, BASE_KV) * 1e3;  % the source's
va = mpc.baseMVA * 1e6;
mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (volts^2 / va);
mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / 1e3;
"""


def bus_row(number, kind=1, p=0.0, q=0.0, base_kv=10.0):
    return [number, kind, p, q, 0, 0, 1, 1, 0, base_kv, 1, 1.1, 0.9]


def gen_row(bus, vm_pu=1.0, status=1):
    return [bus, 0, 0, 10, -10, vm_pu, 10, status, 10, 0]


def branch_row(start, end, r=0.01, x=0.02, b=0.0, tap=0.0, shift=0.0, status=1):
    return [start, end, r, x, b, 0, 0, 0, tap, shift, status]


def small_case(**changes):
    bus = [bus_row(400, 3), bus_row(7, p=2, q=1)]
    return {"bus": bus, "gen": [gen_row(400)], "branch": [branch_row(400, 7)]} | changes


def case_text(case, tail=""):
    lines = ["function mpc = feeder", "mpc.version = '2';", "mpc.baseMVA = 10;"]
    for name, rows in case.items():
        lines += [f"mpc.{name} = [ % it's a matrix; see ]", *("\t".join(map(str, row)) + ";" for row in rows), "];"]
    return "\n".join([*lines, tail])


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "feeder.m").write_bytes(text.encode("latin-1"))
        return read_net(tmp_path / "feeder.m")

    return read_text


def voltages_pu(net):
    runpp(net)
    return (net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))).to_numpy()


def test_ohms_and_kilowatts_give_baran_and_wus_losses(read):
    known = pn.case33bw()
    load_kw = (known.load.set_index("bus")[["p_mw", "q_mvar"]] * 1e3).reindex(known.bus.index, fill_value=0)
    case = {
        "bus": [bus_row(bus + 1, 1 if bus else 3, p, q, 12.66) for bus, p, q in load_kw.itertuples()],
        "gen": [gen_row(1)],
        "branch": [
            branch_row(row.from_bus + 1, row.to_bus + 1, row.r_ohm_per_km, row.x_ohm_per_km, status=int(row.in_service))
            for row in known.line.itertuples()
        ],
    }
    net = read(case_text(case, TO_PER_UNIT))
    np.testing.assert_allclose(voltages_pu(net), voltages_pu(known), atol=1e-8)
    assert net.res_line.pl_mw.sum() == pytest.approx(0.20268, abs=1e-5)


@pytest.mark.parametrize(
    ("tail", "load_mva"),
    [
        (
            "define_constants; pf = 0.8;\nmpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(pf));\n"
            "mpc.bus(:, PD) = mpc.bus(:, PD) * pf;",
            1.6 + 1.2j,
        ),
        ("mpc.bus(2, [3 4]) = [1/4 -2^2];", 0.25 - 4j),
        ("mpc.bus(:, 3) = mpc.bus(:, 3) .* mpc.bus(:, 3) ./ 8", 0.5 + 1j),
        ("%{\nmpc.bus(2, 3) = 9;\n%}\n% M\xfcller\nreturn\nmpc.bus(2, 3) = 9;", 2 + 1j),
        ("mpc.bus_name = {\n'a; 50% ]';\n'it''s'};\nmpc.gencost(1, :) = costs(3);\ndisp('a = 1');\nend", 2 + 1j),
    ],
)
def test_statements_that_are_followed(read, tail, load_mva):
    load = read(case_text(small_case(), tail)).load
    assert complex(load.p_mw[0], load.q_mvar[0]) == pytest.approx(load_mva)


@pytest.mark.parametrize(
    "tail",
    [
        "mpc = scale_load(2, mpc);",
        "[mpc, ok] = tune(mpc);",
        "convert_units",
        "for k = 1:2, mpc.bus(k, 3) = 0; end",
        "if(0) mpc.bus(2, 3) = 0; end",
        "k = 2; k = factor_of(mpc); mpc.bus(:, 3) = mpc.bus(:, 3) * k;",
        "mpc.bus(:, 3) = mpc.bus(:, 3) / mpc.bus(:, 4);",
        "mpc.bus(:, 3) = mpc.bus(:, 3)';",
        "mpc.bus(2, 3) *= 2;",
        "mpc.bus(2, 3) = 2^3^2;",
        "mpc.bus(3, 3) = 1;",
        "mpc.bus(6) = 1;",
        "mpc.branch(1, :) = [];",
        "mpc.('bus')(2, 3) = 1;",
        "mpc(1).baseMVA = 1;",
        "mpc.gen = [1 2 3; 4 5];",
        "mpc.gen = [1 2 3",
    ],
)
def test_other_changes_are_refused_with_the_line_and_a_way_out(read, tail):
    with pytest.raises(InputError, match=r"line 14: .* cannot be followed.*loadcase"):
        read(case_text(small_case(), tail))


@pytest.mark.parametrize(
    ("base_kv", "tap", "shift"),
    [((0, 0), 0, 0), ((0, 20), 1.05, 0), ((20, 0.4), 0, 0), ((20, 0.4), 0.95, 30), ((0.4, 20), 0.95, 30)],
)
def test_branches_obey_matpowers_equations(read, base_kv, tap, shift):
    case = {
        "bus": [bus_row(400, 3, base_kv=base_kv[0]), bus_row(7, p=2, q=1, base_kv=base_kv[1])],
        "gen": [gen_row(400, 0.9, status=0), gen_row(400, 1.03)],
        "branch": [branch_row(400, 7, b=0.1, tap=tap, shift=shift), branch_row(400, 7, b=0.3, status=0)],
    }
    net = read(case_text(case))
    source_pu, end_pu = voltages_pu(net)
    behind_tap_pu = source_pu / ((tap or 1) * np.exp(1j * np.radians(shift)))
    current_pu = (behind_tap_pu - end_pu) / (0.01 + 0.02j) - 0.05j * end_pu
    assert source_pu == pytest.approx(1.03)
    assert end_pu * current_pu.conjugate() == pytest.approx(0.2 + 0.1j, abs=1e-7)
    assert net.bus.name.tolist() == ["400", "7"]


def test_other_spellings_of_a_case(read):
    text = case_text(small_case())
    expected = voltages_pu(read(text))
    format_1 = text.replace("function mpc", "function [baseMVA, bus, gen, branch]").replace("mpc.", "")
    for other in (
        format_1,
        text.replace("mpc", "s").replace("\t", ", ").replace("\n", "\r\n").replace("= 10", "=30/3"),
    ):
        np.testing.assert_allclose(voltages_pu(read(other)), expected)


def test_faulty_rows_are_listed_together(read):
    case = small_case(bus=[bus_row(400, 3), bus_row(7, p="NaN"), bus_row(7)], branch=[branch_row(400, 8, 0, 0)])
    with pytest.raises(InputError) as caught:
        read(case_text(case))
    assert [fault.partition("feeder.m: ")[2] for fault in caught.value.faults] == [
        "a value is not a finite number: bus row 2",
        "the bus number is used twice: bus rows 2, 3",
        "an end is not in the bus matrix: branch row 1",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"gen": []}, "has no gen"), ({"gen": [[400, 0]]}, "gen has 2 columns"), ({"dcline": [[400, 7, 1]]}, "dcline")],
)
def test_incomplete_cases(read, changes, message):
    with pytest.raises(InputError, match=message):
        read(case_text(small_case(**changes)))


def test_mat_files(read, tmp_path):
    path, case = tmp_path / "case.mat", small_case(baseMVA=10)
    expected = voltages_pu(read(case_text(small_case())))
    for content in ({"mine": case, "other": [1, 2]}, case):
        scipy.io.savemat(path, content)
        np.testing.assert_allclose(voltages_pu(read_net(path)), expected)
    for content, message in (({"a": case, "b": case}, "several cases"), ({"x": 1}, "has no baseMVA, bus")):
        scipy.io.savemat(path, content)
        with pytest.raises(InputError, match=message):
            read_net(path)


def test_pandapowers_export_reads_back(tmp_path):
    known = pn.simple_four_bus_system()
    to_mpc(known, str(tmp_path / "case.mat"), init="flat", calculate_voltage_angles=True)
    np.testing.assert_allclose(voltages_pu(read_net(tmp_path / "case.mat")), voltages_pu(known), atol=1e-7)


@pytest.mark.parametrize("name", ["case8_stanford.m", "Node8_randPF_solar.mat"])
def test_public_case_is_the_built_in_feeder(data_dir, name):
    net = read_net(data_dir / "feeders" / "bus8" / name)
    np.testing.assert_allclose(voltages_pu(net), voltages_pu(build_net("bus8")), atol=1e-7)
    assert Feeder.from_net(net, name).bus_labels.tolist() == list("12345678")
