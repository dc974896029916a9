"""The built-in feeders: their tables, built into balanced pandapower nets."""

import json
import math
from importlib.resources import files
from string import ascii_uppercase

import numpy as np
import pandapower as pp
import pandas as pd

from gridse.simulation.regulators import CONTROL_COLUMNS

BUILT_IN = ("bus8", "ieee123", "ieee123x8", "ieee123x80")
LABELS = ("bus", "from_bus", "to_bus", "line", "switch", "regulator", "transformer")
FREQUENCY_HZ = 60.0
FEET_PER_MILE = 5280
KM_PER_FOOT = 0.0003048
TAP_STEP_PERCENT = 0.625
TAP_LIMIT = 16
# The published regulators are ideal, but `runpp` diverges from a flat start where their impedance is much lower.
REGULATOR_MVA = 5.0
REGULATOR_VK_PERCENT = 0.2


def feeder_tables(name: str, *, published_taps: bool = False) -> dict[str, pd.DataFrame]:
    """A built-in feeder's tables, by the kind of element.

    The regulators' taps suit the whole year. The `published_taps` are IEEE's, which suit peak load only.
    """
    if name.startswith("ieee123x"):
        letters = [first + second for first in ["", *ascii_uppercase] for second in ascii_uppercase]
        return _substation(feeder_tables("ieee123", published_taps=published_taps), letters[: int(name.split("x")[1])])
    labels, tables = dict.fromkeys(LABELS, str), {}
    for path in (files("gridse.feeders") / name).iterdir():
        with path.open("rb") as file:
            tables[path.name.removesuffix(".csv")] = pd.read_csv(file, dtype=labels)
    if published_taps and "regulators" in tables:
        tables["regulators"]["tap"] = tables["regulators"].published_tap
    return tables


def _substation(tables: dict[str, pd.DataFrame], letters: list[str]) -> dict[str, pd.DataFrame]:
    """Copies of a feeder on one source bus, side by side on the map. Each has its letter before its labels."""
    source, width = tables["sources"].bus[0], np.ptp(tables["buses"].x)

    def copy(table: pd.DataFrame, place: int) -> pd.DataFrame:
        labels = table.filter(LABELS)
        table = table.assign(**labels.where(labels == source, f"{letters[place]}-" + labels))
        return table.assign(x=table.x + 1.1 * width * place) if "x" in table else table

    shared = ("sources", "configurations")
    copies = {
        kind: pd.concat([copy(table, place) for place in range(len(letters))], ignore_index=True)
        for kind, table in tables.items()
        if kind not in shared
    }
    return tables | copies | {"buses": copies["buses"].drop_duplicates("bus")}


def build_net(name: str, *, published_taps: bool = False) -> pp.pandapowerNet:
    """The balanced pandapower net of a built-in feeder, at its published loads."""
    tables = feeder_tables(name, published_taps=published_taps)
    net = pp.create_empty_network(name=name, f_hz=FREQUENCY_HZ)
    buses = tables["buses"].set_index("bus")
    index = pd.Series(pp.create_buses(net, len(buses), buses.vn_kv.to_numpy(), name=buses.index), index=buses.index)
    net.bus["geo"] = [json.dumps({"type": "Point", "coordinates": [bus.x, bus.y]}) for bus in buses.itertuples()]
    for source in tables["sources"].itertuples():
        pp.create_ext_grid(net, index[source.bus], vm_pu=source.vm_pu)
    loads = tables["loads"].groupby("bus", sort=False)[["p_kw", "q_kvar"]].sum() / 1000
    pp.create_loads(
        net, index[loads.index].to_numpy(), loads.p_kw.to_numpy(), loads.q_kvar.to_numpy(), name=loads.index
    )

    lines = _balanced_lines(tables) if "configurations" in tables else tables["lines"].assign(length_km=1.0)
    pp.create_lines_from_parameters(
        net,
        index[lines.from_bus].to_numpy(),
        index[lines.to_bus].to_numpy(),
        length_km=lines.length_km.to_numpy(),
        r_ohm_per_km=(lines.r_ohm / lines.length_km).to_numpy(),
        x_ohm_per_km=(lines.x_ohm / lines.length_km).to_numpy(),
        c_nf_per_km=(lines.b_us * 1000 / (2 * math.pi * FREQUENCY_HZ) / lines.length_km).to_numpy(),
        max_i_ka=1.0,
        name=lines.line.to_numpy(),
    )
    if "capacitors" in tables:
        for bus, q_kvar in tables["capacitors"].groupby("bus").q_kvar.sum().items():
            pp.create_shunt(net, index[bus], q_mvar=-q_kvar / 1000, name=f"C{bus}")
    if "switches" in tables:
        for switch in tables["switches"].itertuples():
            ends = index[switch.from_bus], index[switch.to_bus]
            pp.create_switch(net, *ends, et="b", closed=switch.closed, name=switch.switch)
    if "regulators" in tables:
        for (label, *ends), bank in tables["regulators"].groupby(["regulator", "from_bus", "to_bus"]):
            taps = {"tap_pos": bank.tap.mean(), "tap_neutral": 0, "tap_min": -TAP_LIMIT, "tap_max": TAP_LIMIT}
            control = bank[CONTROL_COLUMNS].mean().to_dict()
            # With fewer phases, each carries more than the equivalent's current.
            control["ct_primary_a"] *= len(bank) / 3
            changer = {"tap_side": "lv", "tap_step_percent": TAP_STEP_PERCENT, "tap_changer_type": "Ratio"}
            _add_transformer(
                net, label, index[ends], REGULATOR_MVA, 1j * REGULATOR_VK_PERCENT, **taps, **changer, **control
            )
    if "transformers" in tables:
        for row in tables["transformers"].itertuples():
            z_percent = complex(row.r_percent, row.x_percent)
            _add_transformer(net, row.transformer, index[[row.from_bus, row.to_bus]], row.sn_kva / 1000, z_percent)
    return net


def _add_transformer(
    net: pp.pandapowerNet, label: str, ends: pd.Series, sn_mva: float, z_percent: complex, **tap: object
) -> None:
    pp.create_transformer_from_parameters(
        net, *ends, sn_mva, *net.bus.vn_kv[ends], z_percent.real, abs(z_percent), 0.0, 0.0, name=label, **tap
    )


def _balanced_lines(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The three-phase line with the same mean drop as each real one, when its phases share its load evenly."""
    per_mile = {}
    for configuration, entries in tables["configurations"].groupby("configuration"):
        own = (entries.phase == entries.other_phase).to_numpy()
        phases = own.sum()
        # The phases are 120 degrees apart, so each of a mutual term's two appearances counts minus a half.
        r, x, b = np.where(own, 1, -1) @ entries[["r_ohm_per_mile", "x_ohm_per_mile", "b_us_per_mile"]].to_numpy()
        per_mile[configuration] = 3 * r / phases**2, 3 * x / phases**2, b / 3
    lines = tables["lines"]
    totals = np.array([per_mile[c] for c in lines.configuration]) * lines[["length_ft"]].to_numpy() / FEET_PER_MILE
    return lines.assign(
        length_km=lines.length_ft * KM_PER_FOOT, r_ohm=totals[:, 0], x_ohm=totals[:, 1], b_us=totals[:, 2]
    )
