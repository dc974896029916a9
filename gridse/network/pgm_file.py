"""power-grid-model's JSON as a balanced pandapower net. Every element has its id as its index and its name."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd

from gridse.errors import InputError, require
from gridse.network.feeder import Feeder

FREQUENCY_HZ = 50.0
MOST_HALVINGS = 20
# power-grid-model gives a link this admittance in pu on 1 MVA, as real and as imaginary part.
LINK_PU = 1e6
NONE = np.zeros(0)
# The sign of each kind's power, where consumption is positive.
APPLIANCES = {"sym_load": 1, "asym_load": 1, "sym_gen": -1, "asym_gen": -1}


def is_pgm(path: Path) -> bool:
    """Whether a file is one of its datasets, which say whether they are a batch."""
    return path.suffix.lower() == ".json" and b'"is_batch"' in path.read_bytes()


def read_dataset(path: Path) -> dict[str, np.ndarray]:
    """Its arrays, by component."""
    require("power_grid_model", "classical", "a network in power-grid-model's JSON")
    from power_grid_model.errors import PowerGridError
    from power_grid_model.utils import json_deserialize

    try:
        return {getattr(name, "value", name): rows for name, rows in json_deserialize(path.read_bytes()).items()}
    except PowerGridError as error:
        raise InputError(f"{path} is not a dataset that power-grid-model can read: {error}") from error


def pgm_net(data: dict[str, np.ndarray], name: str) -> pp.pandapowerNet:
    """The sources' own impedances are left out, as a state estimate needs none."""
    if len(data.get("asym_line", ())):
        raise InputError(f"{name} has asymmetric lines, which a balanced network cannot hold; give an OpenDSS circuit")
    net = pp.create_empty_network(name=name, f_hz=FREQUENCY_HZ)
    # power-grid-model has half of a transformer's magnetising at each end. pandapower's default has it in the middle.
    pp.set_user_pf_options(net, trafo_model="pi")
    nodes = data.get("node", NONE)
    if not len(nodes):
        raise InputError(f"{name} has no node")
    pp.create_buses(net, len(nodes), nodes["u_rated"] / 1000, index=nodes["id"], name=nodes["id"].astype(str))
    kv, fed = net.bus.vn_kv, set()
    try:
        for one in data.get("source", ()):
            if one["status"] and one["node"] not in fed:
                fed.add(one["node"])
                vm_pu, va_rad = np.nan_to_num(one["u_ref"], nan=1.0), np.nan_to_num(one["u_ref_angle"])
                pp.create_ext_grid(net, one["node"], vm_pu, math.degrees(va_rad))
        for kind, sign in APPLIANCES.items():
            if len(some := data.get(kind, NONE)):
                p_mw, q_mvar = (
                    sign * np.nan_to_num(some[key]).reshape(len(some), -1).sum(axis=1) / 1e6
                    for key in ("p_specified", "q_specified")
                )
                pp.create_loads(net, some["node"], p_mw, q_mvar, in_service=some["status"] > 0, index=some["id"])
        for one in data.get("shunt", ()):
            p_mw, q_mvar = np.array([one["g1"], -one["b1"]]) * kv[one["node"]] ** 2
            pp.create_shunt(net, one["node"], q_mvar, p_mw, in_service=bool(one["status"]), name=str(one["id"]))
        _add_lines(net, data)
        _add_transformers(net, data)
    except (KeyError, UserWarning) as error:
        raise InputError(f"{name} names a node that it lacks ({error})") from error
    # A state estimate needs no specified powers, so they may be any figures, and more than the lines can carry.
    for _ in range(MOST_HALVINGS * bool(fed and len(net.load))):
        with suppress(InputError):
            Feeder.from_net(net, name)
            break
        net.load.scaling /= 2
    return net


def _add_lines(net: pp.pandapowerNet, data: dict[str, np.ndarray]) -> None:
    lines = pd.concat([pd.DataFrame(data[kind]) for kind in ("line", "link") if kind in data] or [pd.DataFrame()])
    if lines.empty:
        return
    lines = lines.reindex(
        columns=["id", "from_node", "to_node", "from_status", "to_status", "r1", "x1", "c1", "tan1", "i_n"]
    )
    link_ohm = net.bus.vn_kv[lines.from_node].to_numpy() ** 2 / (2 * LINK_PU)
    r_ohm, x_ohm = (np.where(lines[key].isna(), link_ohm, lines[key]) for key in ("r1", "x1"))
    c_nf = 1e9 * lines.c1.fillna(0).to_numpy()
    g_us = 2e-3 * math.pi * FREQUENCY_HZ * c_nf * lines.tan1.fillna(0).to_numpy()
    ends, ids = (lines.from_node.to_numpy(), lines.to_node.to_numpy()), lines.id.to_numpy()
    pp.create_lines_from_parameters(
        net,
        *ends,
        1.0,
        r_ohm,
        x_ohm,
        c_nf,
        lines.i_n.to_numpy() / 1000,
        name=ids.astype(str),
        index=ids,
        g_us_per_km=g_us,
    )
    for buses, status in zip(ends, (lines.from_status, lines.to_status), strict=True):
        for bus, line in zip(buses[status == 0], ids[status == 0], strict=True):
            pp.create_switch(net, bus, line, "l", closed=False)


def _add_transformers(net: pp.pandapowerNet, data: dict[str, np.ndarray]) -> None:
    """A tap changes the rated voltage of its side."""

    def rated_kv(one: np.void, sides: str, *, is_reversed: bool) -> list[float]:
        volts = [one[f"u{side}"] for side in sides]
        nominal = 0 if one["tap_nom"] == np.iinfo(np.int8).min else int(one["tap_nom"])
        position = nominal if one["tap_pos"] == np.iinfo(np.int8).min else int(one["tap_pos"])
        volts[one["tap_side"]] += (-1 if is_reversed else 1) * (position - nominal) * one["tap_size"]
        return [float(part) / 1000 for part in volts]

    for one in data.get("transformer", ()):
        kvs, sn_mva = rated_kv(one, "12", is_reversed=one["tap_max"] < one["tap_min"]), one["sn"] / 1e6
        losses = 100 * one["pk"] / one["sn"], 100 * one["uk"], one["p0"] / 1000, 100 * one["i0"]
        is_on = bool(one["from_status"] and one["to_status"])
        pp.create_transformer_from_parameters(
            net,
            one["from_node"],
            one["to_node"],
            sn_mva,
            *kvs,
            *losses,
            shift_degree=30 * int(one["clock"]),
            index=one["id"],
            name=str(one["id"]),
            in_service=is_on,
        )
    for one in data.get("generic_branch", ()):
        kvs = net.bus.vn_kv[[one["from_node"], one["to_node"]]].to_numpy() * [np.nan_to_num(one["k"], nan=1.0), 1]
        z_percent, y_pu = 100 * complex(one["r1"], one["x1"]) / kvs[1] ** 2, complex(one["g1"], one["b1"]) * kvs[1] ** 2
        is_on = bool(one["from_status"] and one["to_status"])
        pp.create_transformer_from_parameters(
            net,
            one["from_node"],
            one["to_node"],
            1.0,
            *kvs,
            z_percent.real,
            math.copysign(abs(z_percent), z_percent.imag),
            0,
            0,
            shift_degree=math.degrees(np.nan_to_num(one["theta"])),
            index=one["id"],
            name=str(one["id"]),
            in_service=is_on,
            df=np.nan_to_num(one["sn"] / 1e6, nan=1e6),
        )
        for node, share in (
            ((one["from_node"], (net.bus.vn_kv[one["from_node"]] / kvs[0]) ** 2 / 2), (one["to_node"], 1 / 2))
            if y_pu
            else ()
        ):
            pp.create_shunt(net, node, -share * y_pu.imag, share * y_pu.real, in_service=is_on)
    for one in data.get("three_winding_transformer", ()):
        kvs, pairs = rated_kv(one, "123", is_reversed=one["tap_max"] < one["tap_min"]), ("12", "23", "13")
        sizes = [one[f"sn_{side}"] for side in "123"]
        least = [min(one[f"sn_{pair[0]}"], one[f"sn_{pair[1]}"]) for pair in pairs]
        impedances = [100 * one[f"uk_{pair}"] for pair in pairs] + [
            100 * one[f"pk_{pair}"] / size for pair, size in zip(pairs, least, strict=True)
        ]
        nodes, shifts = [one[f"node_{side}"] for side in "123"], (30 * int(one["clock_12"]), 30 * int(one["clock_13"]))
        pp.create_transformer3w_from_parameters(
            net,
            *nodes,
            *kvs,
            *(size / 1e6 for size in sizes),
            *impedances,
            one["p0"] / 1000,
            100 * one["i0"],
            *shifts,
            index=one["id"],
            name=str(one["id"]),
        )
        for node, side in zip(nodes, "123", strict=True):
            if not one[f"status_{side}"]:
                pp.create_switch(net, node, one["id"], "t3", closed=False)
