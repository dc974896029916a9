"""The one scorer: every method's voltages against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import norm

from gridse.tables.schema import VOLTAGES, Limits, Node
from gridse.tables.snapshots import Snapshots

Record = dict[str, Any]


@dataclass(frozen=True)
class Voltages:
    """Arrays of shape (snapshots, nodes), NaN where there is no value. Only some methods give deviations."""

    vm_pu: np.ndarray
    va_degree: np.ndarray
    vm_pu_std: np.ndarray | None = None
    va_degree_std: np.ndarray | None = None

    @classmethod
    def read(cls, snapshots: Snapshots, nodes: Sequence[Node]) -> "Voltages":
        """The voltages that a table gives for these nodes. A node on a phase that its bus lacks is still compared."""
        places = {channel.node for channel in snapshots.channels if channel.node and channel.quantity in VOLTAGES}
        spare = {place.bus: place for place in sorted(places - set(nodes), key=str)}
        nodes = [node if node in places else spare.get(node.bus, node) for node in nodes]
        vm_pu, va_degree = (snapshots.select([node.channel(name) for node in nodes]).values for name in VOLTAGES)
        va_degree[vm_pu == 0] = vm_pu[vm_pu == 0] = np.nan  # a bus without supply has no voltage to miss
        return cls(vm_pu, va_degree)

    @classmethod
    def of(cls, estimate: Any) -> "Voltages":
        """The voltages of an estimator's result."""
        return cls(estimate.vm_pu, estimate.va_degree, estimate.vm_pu_std, estimate.va_degree_std)

    def errors(self, truth: "Voltages") -> tuple[np.ndarray, np.ndarray]:
        """The errors of magnitude [pu] and of angle [degrees]."""
        return self.vm_pu - truth.vm_pu, (self.va_degree - truth.va_degree + 180) % 360 - 180

    def distance_pu(self, truth: "Voltages") -> np.ndarray:
        """The length of each complex error."""
        return np.abs(self.vm_pu * np.exp(1j * np.radians(self.va_degree - truth.va_degree)) - truth.vm_pu)

    def coverage(self, truth: "Voltages", level: float = 0.95) -> tuple[float | None, float | None]:
        """The shares of magnitudes and of angles whose truth lies inside the bar of this level."""
        if self.vm_pu_std is None or self.va_degree_std is None:
            return None, None
        vm_error, va_error = self.errors(truth)
        width = norm.ppf((1 + level) / 2)
        return _share_within(vm_error, width * self.vm_pu_std), _share_within(va_error, width * self.va_degree_std)


def score(estimate: Voltages, truth: Voltages, limits: Limits) -> Record:
    """Errors, coverage, and violations counted by node and snapshot. Snapshots that a method failed on are counted."""
    vm_error, va_error = estimate.errors(truth)
    compared = ~np.isnan(vm_error)
    true, found = limits.violated(truth.vm_pu) & compared, limits.violated(estimate.vm_pu) & compared
    vm_coverage, va_coverage = estimate.coverage(truth)
    return {
        "error_pu": rms(estimate.distance_pu(truth)),
        "vm_rms_pu": rms(vm_error),
        "vm_worst_pu": _worst(vm_error),
        "va_rms_degree": rms(va_error),
        "va_worst_degree": _worst(va_error),
        "vm_coverage": vm_coverage,
        "va_coverage": va_coverage,
        "violations": int(true.sum()),
        "missed_violations": int((true & ~found).sum()),
        "false_violations": int((found & ~true).sum()),
        "snapshots": len(vm_error),
        "failed_snapshots": int(np.isnan(estimate.vm_pu).all(axis=1).sum()),
    }


def rms(values: np.ndarray) -> float | None:
    """The root mean square of the values that there are."""
    present = values[~np.isnan(values)]
    return float(np.sqrt(np.mean(np.square(present)))) if present.size else None


def _worst(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmax(np.abs(values)))


def _share_within(errors: np.ndarray, bars: np.ndarray) -> float | None:
    present = ~np.isnan(errors)
    return float((np.abs(errors) <= bars)[present].mean()) if present.any() else None
