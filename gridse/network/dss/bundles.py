"""From a bank's admittances to the law of its conductors: `V_far = T V_near - Z I`, with a real T."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gridse.network.dss.banks import ROUNDING_SHARE, Bank
from gridse.network.dss.wiring import WOUND, Element, Wiring
from gridse.tables.schema import Node

# OpenDSS leaves 1e-12 S at an open conductor.
LEAST_PU = 1e-7
# Rounding makes the ratio of a line exactly 1, and takes out the phases that a winding does not span.
RATIO_DIGITS, LINE_RATIO_DIGITS = 10, 6
# Charging moves an unearthed system's neutral by a few percent. More than this is the work of loads to earth.
MAX_NEUTRAL_SHIFT_PU = 0.1


@dataclass(frozen=True)
class Bundle:
    """Conductors between two buses, one for each far node."""

    elements: list[Element]
    near: list[Node]
    far: list[Node]
    ratios: np.ndarray
    """T."""
    z_pu: np.ndarray
    charging_pu: np.ndarray


def bundles(bank: Bank, wiring: Wiring) -> tuple[list[Bundle], np.ndarray]:
    """One for each pair of its buses, and the admittances between the bank's nodes that they leave over."""
    y_pu, is_wound = bank.series_pu, any(part.kind in WOUND for part in bank.elements)
    reached = [index for index in range(len(y_pu)) if abs(y_pu[index, index]) > LEAST_PU]
    buses = list(dict.fromkeys(bank.nodes[index].bus for index in reached))
    if len(buses) < 2:
        return [], bank.shunt_pu
    buses.sort(key=wiring.rank.__getitem__ if is_wound else bank.elements[0].buses.index)
    sites = [sorted((i for i in reached if bank.nodes[i].bus == bus), key=bank.nodes.__getitem__) for bus in buses]
    v_pu = np.array([wiring.phasor_v(node) / (1000 * wiring.base_kv[node]) for node in bank.nodes])
    idle_pu = _unloaded(y_pu, v_pu, sites) if len(sites) > 2 else None

    found, rest_pu, shunt_pu = [], y_pu.copy(), bank.shunt_pu.copy()
    for near, far in combinations(sites, 2):
        own_pu = y_pu[np.ix_(far, far)]
        z_pu = np.linalg.pinv(own_pu, rcond=ROUNDING_SHARE)
        ratios = -z_pu @ y_pu[np.ix_(far, near)]
        # Three windings are a triangle of three bundles, which share each winding's admittance.
        share = 1 if idle_pu is None else np.vdot(idle_pu[far], ratios @ idle_pu[near]) / np.vdot(*[idle_pu[far]] * 2)
        if abs(share) < LEAST_PU:
            continue
        ratios = (ratios / share).real
        law = np.zeros((len(far), len(y_pu)))
        law[:, near], law[:, far] = ratios, -np.eye(len(far))
        rest_pu -= law.T @ (share * own_pu) @ law
        charging_pu = 2 * shunt_pu[np.ix_(far, far)] * (not is_wound)
        shunt_pu[np.ix_(far, far)] -= charging_pu / 2
        shunt_pu[np.ix_(near, near)] -= ratios.T @ charging_pu @ ratios / 2
        z_pu = z_pu / share
        if is_wound:
            ratios, z_pu = _earthed(ratios, z_pu, own_pu, v_pu[far])
        ratios = ratios.round(RATIO_DIGITS if is_wound else LINE_RATIO_DIGITS)
        starts, ends = ([bank.nodes[index] for index in site] for site in (near, far))
        found.append(Bundle(bank.elements, starts, ends, ratios, z_pu, charging_pu))
    # What is left of a transformer is its path to earth, as in a wye winding whose partner is a delta.
    rest_pu[np.abs(rest_pu) < 100 * ROUNDING_SHARE * np.abs(y_pu).max()] = 0
    shunt_pu[np.abs(shunt_pu) < 1e-4 * ROUNDING_SHARE * np.abs(y_pu).max()] = 0
    return found, shunt_pu + rest_pu * is_wound


def _unloaded(y_pu: np.ndarray, v_pu: np.ndarray, sites: list[list[int]]) -> np.ndarray:
    """The voltages when only the first bus carries current."""
    others, idle_pu = [index for site in sites[1:] for index in site], v_pu.copy()
    driven = y_pu[np.ix_(others, sites[0])] @ v_pu[sites[0]]
    idle_pu[others] = -np.linalg.pinv(y_pu[np.ix_(others, others)], rcond=ROUNDING_SHARE) @ driven
    for site in sites:  # the positive sequence is what every winding passes
        idle_pu[site] -= idle_pu[site].mean() * (len(site) == 3)
    return idle_pu


def _earthed(
    ratios: np.ndarray, z_pu: np.ndarray, own_pu: np.ndarray, v_pu: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give unearthed windings a neutral, where the rest of the circuit holds it at the rated loads.

    Their currents sum to zero, so the impedance to that neutral changes nothing, and it makes Z invertible.
    """
    sizes, directions = np.linalg.eigh((own_pu / np.trace(own_pu)).real)
    free = directions[:, np.abs(sizes) < ROUNDING_SHARE]
    if not free.size:
        return ratios, z_pu
    shift_pu = free.T @ v_pu
    held_pu = v_pu - free @ shift_pu
    moved = np.eye(len(v_pu))
    if LEAST_PU < np.abs(free @ shift_pu).max() < MAX_NEUTRAL_SHIFT_PU:
        weights = np.linalg.lstsq([held_pu.real, held_pu.imag], [shift_pu.real, shift_pu.imag], rcond=1e-3)[0]
        moved += free @ weights.T
    return moved @ ratios, moved @ z_pu @ moved.T + free @ free.T * np.trace(z_pu) / (len(v_pu) - free.shape[1])
