"""The switches, ties, capacitors and taps of a pandapower net."""

import math
from collections.abc import Iterator

import numpy as np
import pandapower as pp
import pandas as pd

from gridse.network.switching import Capacitor, Switching, Tap, Tie
from gridse.tables.schema import Node


def net_switching(net: pp.pandapowerNet, labels: dict[str, pd.Series], turns: dict[str, float]) -> Switching:
    """`labels` are those of its tables, by index. `turns` is the ratio of each energised branch, by its label."""
    live = labels["bus"][net.res_bus.vm_pu.notna()]
    switches = net.switch.assign(label=_switch_labels(labels), closed=net.switch.closed.astype(bool))
    on_lines, on_units = switches[switches.et == "l"], switches[switches.et == "t"]
    operated = dict(zip(on_lines.index, labels["line"][on_lines.element], strict=True))
    operated |= {one.Index: f"trafo {one.element}" for one in on_units.itertuples()}
    is_open = ~net.line.in_service.astype(bool) | net.line.index.isin(on_lines.element[~on_lines.closed])
    ties = []
    for line in net.line[is_open & net.line.from_bus.isin(live.index) & net.line.to_bus.isin(live.index)].itertuples():
        z_ohm = complex(line.r_ohm_per_km, line.x_ohm_per_km) * line.length_km / line.parallel
        rated_ka = line.max_i_ka * line.df * line.parallel
        ties.append(_tie(net, live, labels["line"][line.Index], (line.from_bus, line.to_bus), z_ohm, rated_ka))
    between = switches[(switches.et == "b") & switches.bus.isin(live.index) & switches.element.isin(live.index)]
    for one in between[~between.closed].itertuples():
        ties.append(_tie(net, live, one.label, (one.bus, one.element), 0, getattr(one, "in_ka", math.nan)))
    closed = {label: label for label in operated.values()}
    closed |= {one.label: f"switch {labels['switch'][one.Index]}" for one in between[between.closed].itertuples()}
    aliases = {name: operated.get(index, switches.label[index]) for name, index in switch_names(net, labels).items()}
    aliases |= {name: labels["line"][index] for index, name in _own_names(net.line).items()}
    aliases |= {name: f"trafo {index}" for index, name in _own_names(net.trafo).items()}
    lines, tied = set(labels["line"]), {tie.label for tie in ties}
    return Switching(
        switches={name: label for name, label in closed.items() if label in turns and name not in tied},
        ties=tuple(ties),
        capacitors=tuple(_capacitors(net, live, labels["shunt"])),
        taps=tuple(_taps(net, turns)),
        aliases={name: label for name, label in aliases.items() if name != label and name not in lines},
        dead_buses=tuple(labels["bus"].drop(live.index)),
    )


def switch_names(net: pp.pandapowerNet, labels: dict[str, pd.Series]) -> dict[str, int]:
    """The index of the switch that each name means."""
    every = labels["switch"], _switch_labels(labels), _own_names(net.switch)
    return {name: index for names in every for index, name in zip(names.index, names, strict=True)}


def _switch_labels(labels: dict[str, pd.Series]) -> pd.Series:
    """Switches and lines share the column `line`, so an index or a line's name says that it is a switch's."""
    own = labels["switch"].astype(object)
    return own.mask((own == own.index.astype(str)) | own.isin(labels["line"]), "switch " + own)


def _own_names(table: pd.DataFrame) -> pd.Series:
    """Those that only one element has, even if others have none."""
    return table["name"].dropna().astype(str).drop_duplicates(keep=False)


def fused_switches(net: pp.pandapowerNet, labels: dict[str, pd.Series], live: pd.Index) -> dict[str, tuple[int, int]]:
    """The two nodes of each closed switch between buses."""
    some = net.switch[(net.switch.et == "b") & net.switch.closed.astype(bool)]
    some = some[some.bus.isin(live) & some.element.isin(live)]
    own = _switch_labels(labels)
    return {own[one.Index]: (live.get_loc(one.bus), live.get_loc(one.element)) for one in some.itertuples()}


def end_buses(net: pp.pandapowerNet, is_branch: np.ndarray) -> dict[str, np.ndarray]:
    """Where each kind's branches begin and end, in pandapower's order. A three-winding unit's star point is -1."""
    three, star = net.trafo3w, np.full(len(net.trafo3w), -1)
    return {
        "line": net.line[["from_bus", "to_bus"]].to_numpy(int),
        "trafo": net.trafo[["hv_bus", "lv_bus"]].to_numpy(int),
        "trafo3w": np.column_stack([np.r_[three.hv_bus, star, star], np.r_[star, three.mv_bus, three.lv_bus]]),
        "impedance": net.impedance[["from_bus", "to_bus"]].to_numpy(int),
        "switch": net.switch.loc[is_branch, ["bus", "element"]].to_numpy(int),
    }


def _tie(net: pp.pandapowerNet, live: pd.Series, label: str, buses: tuple, z_ohm: complex, rated_ka: float) -> Tie:
    kv, ends = float(net.bus.vn_kv[buses[0]]), (Node(live[buses[0]]), Node(live[buses[1]]))
    return Tie(label, (ends,), np.array([[z_ohm / kv**2]], dtype=complex), 1 / (math.sqrt(3) * kv), float(rated_ka))


def _capacitors(net: pp.pandapowerNet, live: pd.Series, labels: pd.Series) -> Iterator[Capacitor]:
    for one in net.shunt[net.shunt.bus.isin(live.index) & (net.shunt.q_mvar < 0)].itertuples():
        is_on, kv = bool(one.in_service and one.step), net.bus.vn_kv[one.bus]
        mvar = -one.q_mvar * (one.step or one.max_step) * (kv / one.vn_kv if one.vn_kv > 0 else 1) ** 2
        label = labels[one.Index] if labels[one.Index] != str(one.Index) else f"shunt {one.Index}"
        yield Capacitor(label, (Node(live[one.bus]),), float(mvar), is_on)


def _taps(net: pp.pandapowerNet, turns: dict[str, float]) -> Iterator[Tap]:
    for one in net.trafo.dropna(subset=["tap_pos", "tap_step_percent"]).itertuples():
        if (label := f"trafo {one.Index}") in turns and one.tap_side in ("hv", "lv"):
            step, neutral, power = (
                one.tap_step_percent / 100,
                np.nan_to_num(one.tap_neutral),
                1 - 2 * (one.tap_side == "lv"),
            )
            at_neutral = turns[label] / (1 + step * (one.tap_pos - neutral)) ** power
            yield Tap(label, float(at_neutral), float(step), float(neutral), float(power))
