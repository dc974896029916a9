"""The sensors of power-grid-model's JSON as a balanced readings table."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gridse.network.pgm_file import APPLIANCES
from gridse.tables.schema import POWERS, Channel, std_column

# Its `measured_terminal_type`: a branch's side, a source, a shunt, a load, a generator, a winding, and a node.
SIDES, SOURCE, SHUNT, WINDINGS, NODE = (
    {0: "from", 1: "to"},
    2,
    3,
    {6: ("hv", "from"), 7: ("mv", "to"), 8: ("lv", "to")},
    9,
)
LOCAL_ANGLE = 0
# Of a voltage that no sensor at its node reads.
UNREAD_STD_PU = 0.02
# A deviation beyond this says that there is no reading.
VAGUE = 1e30
# A channel, a value and its deviation.
Reading = tuple[Channel, float, float]
Dataset = dict[str, np.ndarray]


def pgm_readings(data: Dataset) -> pd.DataFrame:
    """Phases are averaged or summed, sensors of one figure are weighed, and a node's appliances are added up."""
    voltages = _voltages(data)
    sources = [source for source in data.get("source", ()) if source["status"]]
    at_source = Channel("va_degree", str(sources[0]["node"])) if sources else None
    # gridse's angles are to the first source.
    zero_degree = (
        voltages[at_source][0]
        if at_source in voltages
        else math.degrees(np.nan_to_num(sources[0]["u_ref_angle"]))
        if sources
        else 0
    )
    readings = voltages | _merged([*_powers(data), *_currents(data, voltages)])
    rows: dict[tuple, dict] = defaultdict(dict)
    for channel, (value, std) in readings.items():
        value -= zero_degree if channel.quantity.endswith("degree") else 0
        rows[channel[1:4]] |= {channel.quantity: value, std_column(channel.quantity): std}
    return pd.DataFrame([dict(zip(("bus", "line", "side"), place, strict=True)) | row for place, row in rows.items()])


def _merged(readings: list[Reading]) -> dict[Channel, tuple[float, float]]:
    sums: dict[Channel, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for channel, value, std in readings:
        if math.isfinite(value) and 0 < std < VAGUE:
            sums[channel] += np.array([value, 1]) / std**2
    return {channel: (total / weight, weight**-0.5) for channel, (total, weight) in sums.items()}


def _sensors(data: Dataset, kind: str) -> Iterator[tuple[np.void, int]]:
    """Each with its number of phases."""
    for prefix, phases in (("sym", 1), ("asym", 3)):
        yield from ((sensor, phases) for sensor in data.get(f"{prefix}_{kind}_sensor", ()))


def _positive_sequence(sizes: np.ndarray, angles_rad: np.ndarray) -> complex:
    return complex(np.mean(sizes * np.exp(1j * (angles_rad + 2 * math.pi / 3 * np.arange(np.size(sizes))))))


def _voltages(data: Dataset) -> dict[Channel, tuple[float, float]]:
    """Phasors are weighed as phasors. A node with any sensor that lacks an angle has only its magnitude."""
    read = defaultdict(list)
    rated_v = dict(zip(data["node"]["id"].tolist(), data["node"]["u_rated"], strict=True))
    for one, phases in _sensors(data, "voltage"):
        node = int(one["measured_object"])
        base_v, phasor = (
            rated_v[node] / math.sqrt(phases),
            _positive_sequence(one["u_measured"], one["u_angle_measured"]),
        )
        size_v, std_pu = np.mean(one["u_measured"]) if np.isnan(phasor) else abs(phasor), one["u_sigma"] / base_v
        if np.isfinite(size_v) and 0 < std_pu < VAGUE:
            read[str(node)].append((size_v / base_v, phasor / base_v, std_pu**-2))
    found = {}
    for bus, some in read.items():
        sizes_pu, phasors_pu, weights = map(np.array, zip(*some, strict=True))
        phasor_pu, std_pu = np.average(phasors_pu, weights=weights), weights.sum() ** -0.5
        found[Channel("vm_pu", bus)] = (
            np.average(sizes_pu, weights=weights) if np.isnan(phasor_pu) else abs(phasor_pu),
            std_pu,
        )
        if not np.isnan(phasor_pu):
            found[Channel("va_degree", bus)] = float(np.angle(phasor_pu, deg=True)), math.degrees(std_pu)
    return found


def _end(data: Dataset, one: np.void) -> Channel:
    """The line end that a sensor is at."""
    number, terminal = int(one["measured_object"]), int(one["measured_terminal_type"])
    if terminal in WINDINGS:
        return Channel("", None, f"trafo3w {number} {WINDINGS[terminal][0]}", WINDINGS[terminal][1])
    is_line = any(number in data[kind]["id"] for kind in ("line", "link") if kind in data)
    return Channel("", None, str(number) if is_line else f"trafo {number}", SIDES[terminal])


def _powers(data: Dataset) -> Iterator[Reading]:
    # By node, each appliance in service and the sign of its consumption.
    signs: dict[int, dict[int, int]] = defaultdict(dict)
    for kind, sign in (APPLIANCES | {"source": -1}).items():
        for one in data.get(kind, ()):
            signs[int(one["node"])] |= {int(one["id"]): sign} if one["status"] else {}
    at_appliances: list[Reading] = []
    for one, phases in _sensors(data, "power"):
        number, terminal = int(one["measured_object"]), int(one["measured_terminal_type"])
        for quantity, part in zip(POWERS, "pq", strict=True):
            stds = np.where(np.isnan(one[f"{part}_sigma"]), one["power_sigma"] / math.sqrt(2), one[f"{part}_sigma"])
            value, std = (
                np.sum(one[f"{part}_measured"]) / 1e6,
                math.sqrt(phases * np.mean(np.square(np.minimum(stds, VAGUE**2)))) / 1e6,
            )
            if terminal in SIDES or terminal in WINDINGS:
                yield _end(data, one)._replace(quantity=quantity), value, std
            elif terminal == NODE and not signs[number]:  # a node without appliances draws nothing, whatever is read
                continue
            elif terminal == NODE:
                yield Channel(quantity, str(number)), -value, std
            elif terminal != SHUNT:  # a shunt is a part of the network
                at_appliances.append((Channel(quantity, str(number)), value, std))
    read = _merged(at_appliances)
    for node, own in signs.items():
        for quantity in POWERS:
            if own and all(Channel(quantity, str(number)) in read for number in own):
                values, stds = np.array([read[Channel(quantity, str(number))] for number in own]).T
                yield Channel(quantity, str(node)), values @ list(own.values()), float(np.linalg.norm(stds))


def _currents(data: Dataset, voltages: dict[Channel, tuple[float, float]]) -> Iterator[Reading]:
    """One whose angle is to its own voltage is a power, at the voltage that is read there."""
    rated_v = dict(zip(data["node"]["id"].tolist(), data["node"]["u_rated"], strict=True))
    branches = {
        int(one["id"]): one
        for rows in data.values()
        if {"from_node", "node_1"} & set(rows.dtype.names or ())
        for one in rows
    }
    for one, _ in _sensors(data, "current"):
        end, terminal = _end(data, one), int(one["measured_terminal_type"])
        if one["angle_measurement_type"] != LOCAL_ANGLE:
            phasor_a = _positive_sequence(one["i_measured"], one["i_angle_measured"])
            yield end._replace(quantity="i_ka"), abs(phasor_a) / 1000, one["i_sigma"] / 1000
            yield (
                end._replace(quantity="ia_degree"),
                float(np.angle(phasor_a, deg=True)),
                math.degrees(one["i_angle_sigma"]),
            )
            continue
        node = int(
            branches[int(one["measured_object"])][
                f"{SIDES[terminal]}_node" if terminal in SIDES else f"node_{terminal - 5}"
            ]
        )
        vm_pu, std_pu = voltages.get(Channel("vm_pu", str(node)), (1.0, UNREAD_STD_PU))
        per_a = math.sqrt(3) * vm_pu * rated_v[node] / 1e6
        s_mva = per_a * complex(np.mean(one["i_measured"] * np.exp(1j * one["i_angle_measured"])))
        along, across = (
            np.sign(s_mva or 1) * math.hypot(per_a * one["i_sigma"], abs(s_mva) * std_pu),
            1j * s_mva * one["i_angle_sigma"],
        )
        yield end._replace(quantity="p_mw"), s_mva.real, math.hypot(along.real, across.real)
        yield end._replace(quantity="q_mvar"), s_mva.imag, math.hypot(along.imag, across.imag)
