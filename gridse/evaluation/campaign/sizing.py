"""Size a feeder's trunk for its loads, as a planner would."""

from dataclasses import replace

import numpy as np

from gridse.evaluation.campaign.design import SOURCE, Design
from gridse.evaluation.campaign.hours import Hours


def with_sized_trunk(design: Design, hours: Hours, drop_pu: float) -> Design:
    """The trunk's impedances, scaled until the loads' largest drop along it is `drop_pu`."""
    scale = drop_pu / _largest_drop_pu(design, hours)
    lines = [replace(line, z_ohm=scale * line.z_ohm) if line.is_trunk else line for line in design.lines]
    return replace(design, lines=lines)


def _largest_drop_pu(design: Design, hours: Hours) -> float:
    """At any bus, phase and hour, by the linear estimate."""
    feeding, buses = design.feeding, list(design.base_kv)[1:]
    through_kva = {bus: np.zeros((len(hours.timestamps), design.phases), dtype=complex) for bus in design.base_kv}
    for customer, load_kva in zip(design.customers, hours.load_kva.T, strict=True):
        through_kva[customer.bus][:, customer.conductor - 1] = load_kva
    for bus in reversed(buses):
        through_kva[feeding[bus]] += through_kva[bus]

    turns, base_kv = np.exp(-2j * np.pi / 3 * np.arange(design.phases)), design.base_kv[SOURCE]
    z_ohm = {line.far: line.without_neutral().z_ohm for line in design.lines if line.is_trunk}
    drops_pu = {SOURCE: np.zeros(through_kva[SOURCE].shape)}
    for bus in buses:
        drops_pu[bus] = drops_pu[feeding[bus]]
        if bus in z_ohm:
            i_a = through_kva[bus].conj() * turns / base_kv
            drops_pu[bus] = drops_pu[bus] + (i_a @ z_ohm[bus] / turns).real / (1000 * base_kv)
    return max(float(drop_pu.max()) for drop_pu in drops_pu.values())
