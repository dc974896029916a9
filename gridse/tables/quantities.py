"""Readings and their deviations: standard units, and the faults that show without a model."""

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.tables.columns import KILO_COLUMNS
from gridse.tables.faults import row_faults
from gridse.tables.schema import QUANTITIES, std_column

PLAUSIBLE_VM_PU = (0.75, 1.5)
"""Between 0.69 kV, the highest common low voltage, and 2.4 kV, the lowest common medium voltage."""
DEAD_METER_VM_PU = 0.05
FEWEST_FOR_MAJORITY = 3


def clear_bad_numbers(values: np.ndarray, stds: np.ndarray, names: tuple[str, str], rows: pd.Index) -> list[str]:
    """Blank, in place, infinite readings and unusable deviations, and name them."""
    infinite = np.isinf(values)
    values[infinite] = np.nan
    stds[np.isnan(values)] = np.nan
    unusable = (stds <= 0) | np.isinf(stds)
    stds[unusable] = np.nan
    return [
        *row_faults(f"{names[0]} is infinite", rows, infinite),
        *row_faults(f"the deviation {names[1]} must be positive and finite", rows, unusable),
    ]


def standard_quantities(numbers: dict[str, np.ndarray], rows: pd.Index) -> tuple[dict[str, np.ndarray], list[str]]:
    """The quantities present and then their deviations, in the schema's order and units."""
    readings, deviations, faults = {}, {}, []
    for quantity in QUANTITIES:
        kilo = KILO_COLUMNS.get(quantity, "")
        values, clashes = _in_mega(numbers, quantity, kilo, rows)
        if values is None:
            continue
        stds, std_clashes = _in_mega(numbers, std_column(quantity), std_column(kilo), rows)
        given = quantity if quantity in numbers else kilo
        given_std = std_column(quantity if std_column(quantity) in numbers else kilo)
        faults += clashes + std_clashes
        faults += clear_bad_numbers(
            values, np.full(len(rows), np.nan) if stds is None else stds, (given, given_std), rows
        )
        readings[quantity] = values
        if stds is not None:
            deviations[std_column(quantity)] = stds
    if "closed" in readings:
        is_other = ~np.isin(readings["closed"], (0, 1)) & ~np.isnan(readings["closed"])
        faults += row_faults("closed must be 1 or 0", rows, is_other)
        readings["closed"][is_other] = np.nan
    return readings | deviations, faults


def _in_mega(
    numbers: dict[str, np.ndarray], mega: str, kilo: str, rows: pd.Index
) -> tuple[np.ndarray | None, list[str]]:
    if kilo not in numbers:
        return numbers.get(mega), []
    converted = numbers[kilo] / 1000
    if mega not in numbers:
        return converted, []
    values = numbers[mega]
    clash = ~np.isnan(values) & ~np.isnan(converted) & ~np.isclose(values, converted, rtol=1e-6, atol=0)
    return np.where(np.isnan(values), converted, values), row_faults(f"{mega} and {kilo} disagree", rows, clash)


def voltage_counts(vm_pu: np.ndarray, place: np.ndarray, places: int) -> np.ndarray:
    """By place: the readings, the live ones, those that are off, and their logarithms. Chunks can be added up."""
    (low, high), readings = PLAUSIBLE_VM_PU, np.bincount(place[~np.isnan(vm_pu)], minlength=places)
    odd = np.flatnonzero((vm_pu < low) | (vm_pu > high))
    off = odd[vm_pu[odd] > DEAD_METER_VM_PU]
    odd_counts, off_counts = (np.bincount(place[rows], minlength=places) for rows in (odd, off))
    logarithms = np.bincount(place[off], np.log(vm_pu[off]), places)
    return np.array([readings, readings - odd_counts + off_counts, off_counts, logarithms], dtype=float)


def not_in_pu(by_place: np.ndarray, buses: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The places at a bus most of whose voltages cannot be in pu, and their fault, from `voltage_counts`.

    One wild reading or a dead meter is the estimator's to set aside. So a bus with few readings counts only if most
    buses are off as well.
    """
    if not by_place[2].any():
        return np.zeros(len(buses), dtype=bool), []
    counts = pd.DataFrame(by_place.T, buses, ["readings", "live", "off", "log_off"]).groupby(level=0).sum()
    counts = counts[(counts["live"] > 0) & (counts.index != "")]
    off = 2 * counts["off"] > counts["live"]
    if off.sum() <= len(off) / 2:
        off &= (counts["live"] >= FEWEST_FOR_MAJORITY) & (2 * counts["live"] > counts["readings"])
    if not off.any():
        return np.zeros(len(buses), dtype=bool), []
    typical = np.exp(counts["log_off"] / counts["off"])[off]
    named = listing(f"{name} (about {typical[name]:.4g})" for name in sorted(typical.index, key=lambda n: (len(n), n)))
    return pd.Index(buses).isin(typical.index), [
        "vm_pu looks like kV or volts, not per unit; divide it by the bus's nominal voltage: "
        f"{'bus' if off.sum() == 1 else 'buses'} {named}"
    ]
