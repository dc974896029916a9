"""Readings of single-phase customers that do not say so, beside a balanced network."""

from dataclasses import replace

import numpy as np

from gridse.estimation.twin import Twin
from gridse.network.grid import Grid

# On one phase, a load drops its own voltage at least three times as far as it would on three. The rest is for noise.
OWN_RATIO = 2.5
# All loads together, spread over the phases, drop it much as a balanced network says. Wrong units would not.
COMMON_SHARE = 0.7
MOST_CUSTOMERS = 0.75


def look_single_phase(given: Grid, twin: Twin, z: np.ndarray) -> bool:
    """Whether most customers' own loads drop their voltages far more than the network says, while all loads do not."""
    problem, loads = twin.problem, np.array(twin.layout.loads)
    columns = np.column_stack([problem.voltage_columns[loads, 0], problem.load_columns[: len(loads)]])
    is_read = np.append(np.isnan(z).mean(axis=0) < 0.5, False)[columns[:, :2]].all(axis=1)
    if is_read.sum() < 3:
        return False
    # The network's own impedances, from the source to each customer and between all of them.
    tree = replace(problem, grid=replace(given, tap_std=0 * given.tap_std)).tree
    points, swings = tree.load_points[: len(loads)][is_read], _swings(z, columns[is_read])
    vm_pu, s_mva = swings[..., 0], swings[..., 1] + 1j * swings[..., 2]
    along_pu, drawn = tree.z_pu.copy(), np.zeros((len(tree.parent), 1), dtype=complex)
    drawn[points, 0] = (s_mva.conj() * s_mva.real.sum(axis=1, keepdims=True)).mean(axis=0)
    common_pu = tree.drops(tree.currents(drawn))[:, 0]
    for point in np.flatnonzero(tree.parent >= 0):
        along_pu[point] += along_pu[tree.parent[point]]
        common_pu[point] += common_pu[tree.parent[point]]
    source_pu = _swings(z, problem.voltage_columns[problem.grid.sources[:1], 0])
    drop_pu, total_mw = source_pu - vm_pu, s_mva.real.sum(axis=1)
    common_ratio = (total_mw @ drop_pu).sum() / len(z) / (common_pu[points].real.sum() + 1e-300)
    # What is a customer's own is what the other customers' total does not explain.
    others_mw = total_mw[:, None] - s_mva.real
    own_mw = s_mva.real - others_mw * np.vecdot(others_mw.T, s_mva.real.T) / (
        np.vecdot(others_mw.T, others_mw.T) + 1e-300
    )
    expected = np.vecdot(own_mw.T, (along_pu[points] * s_mva.conj()).real.T)
    ratios = np.vecdot(own_mw.T, drop_pu.T) / (expected + 1e-300)
    return bool(np.mean(ratios > OWN_RATIO) >= MOST_CUSTOMERS and common_ratio < COMMON_SHARE * np.median(ratios))


def _swings(z: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """About each channel's mean, which a gap or an absent channel is taken to be at."""
    values = np.ma.masked_invalid(np.where(columns >= 0, z[:, columns], np.nan))
    return (values - values.mean(axis=0)).filled(0)
