"""The tables and the summary that are made from an estimate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.estimation.checks import unused_reason
from gridse.estimation.flows_table import with_text
from gridse.estimation.learned import Learned
from gridse.estimation.summary import Summary, ranked, rejections
from gridse.solve.estimate import Estimate
from gridse.tables.schema import PLACE_COLUMNS, POWERS, Node, Status
from gridse.tables.snapshots import Snapshots

STATE_COLUMNS = ("vm_pu", "va_degree", "vm_pu_std", "va_degree_std")
POWER_COLUMNS = ("p_mw", "q_mvar", "p_mw_std", "q_mvar_std")
# An injection that the model has no place for matters from this share of the feeder's usual load.
MATERIAL_SHARE = 0.005
# A figure that is exact, as the source's angle is, still gets a bar: the readers take only positive deviations.
LEAST_STD = 1e-9


@dataclass(frozen=True)
class Outcome:
    """The estimate of a readings table."""

    timestamps: pd.DatetimeIndex
    nodes: tuple[Node, ...]
    estimate: Estimate[np.ndarray]
    rejected: pd.DataFrame
    """One row for each reading that was not used, with the reason."""
    explain: Callable[[], list[str]]
    """Audits the readings, should many of them contradict the model."""

    @classmethod
    def of(
        cls,
        learned: Learned,
        readings: Snapshots,
        known: Snapshots,
        estimate: Estimate[np.ndarray],
        explain: Callable[[], list[str]],
    ) -> "Outcome":
        """List the readings that were set aside, left out of the `known` ones, or have no channel in the model."""
        layout, prior = learned.layout, learned.model.prior
        position = {channel: index for index, channel in enumerate(layout.channels)}
        material_mva = MATERIAL_SHARE * float(prior.scale[~prior.is_source].sum()) / 2
        loads = {*(layout.nodes[index] for index in (*layout.loads, *layout.sources)), *map(Node, layout.source_buses)}
        is_listed, reasons = np.zeros(readings.values.shape, dtype=bool), []
        # Most channels have nothing to list, which shows at one go.
        has_aside = ~np.isnan(estimate.expected).all(axis=0)
        for column, (channel, values) in enumerate(zip(readings.channels, readings.values.T, strict=True)):
            reasons.append("contradicts the other readings" if channel in position else unused_reason(channel, layout))
            if channel not in position:
                is_new_load = (
                    channel.quantity in POWERS and channel.bus in layout.wiring.at_bus and channel.node not in loads
                )
                # A zero at a bus that never had a load is no news.
                is_listed[:, column] = ~np.isnan(values) & ~(is_new_load & (values == 0))
                if is_new_load:
                    estimate.status[np.abs(values) > material_mva] = Status.suspect
            elif has_aside[position[channel]]:
                is_listed[estimate.aside_rows, column] = ~np.isnan(estimate.expected[:, position[channel]])
            if channel in position and learned.faults:
                is_listed[:, column] |= np.isnan(known.values[:, position[channel]]) & ~np.isnan(values)
        rows, columns = np.divmod(np.flatnonzero(is_listed), len(readings.channels))
        sources = np.array([position.get(channel, -1) for channel in readings.channels], dtype=int)[columns]
        table = {"timestamp": readings.timestamps[rows]}
        for name in (*PLACE_COLUMNS, "quantity"):
            table[name] = np.array([getattr(channel, name) for channel in readings.channels], dtype=object)[columns]
        table["value"] = readings.values[rows, columns]
        table["expected"] = np.where(sources < 0, np.nan, estimate.set_aside[rows, sources])
        table["reason"] = np.array(reasons, dtype=object)[columns]
        table["reason"][(sources >= 0) & np.isnan(known.values[rows, sources])] = "the audit found its meter faulty"
        rejected = pd.DataFrame(table).sort_values("timestamp", kind="stable", ignore_index=True)
        return cls(readings.timestamps, layout.nodes, estimate, rejected, explain)

    def states(self) -> pd.DataFrame:
        """The states table."""
        return with_text(self.compact_states())

    def compact_states(self) -> pd.DataFrame:
        """The states table with its text as categories, which is quicker to make and to write."""
        estimate, count = self.estimate, len(self.nodes)
        node = np.tile(np.arange(count), len(self.timestamps))
        buses, phases = zip(*self.nodes, strict=True)
        table = {"timestamp": self.timestamps.repeat(count), "bus": pd.Categorical(buses)[node]}
        if any(phases):
            table["phase"] = pd.Categorical(phases)[node]
        table |= self._columns(STATE_COLUMNS)
        status = pd.Categorical.from_codes(estimate.status.repeat(count), [status.name for status in Status])
        table |= {"residual": estimate.residual.repeat(count), "status": status}
        return pd.DataFrame(table | self._columns(POWER_COLUMNS), copy=False)

    def _columns(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        parts = {name: getattr(self.estimate, name).ravel() for name in names}
        return {
            name: np.maximum(part, LEAST_STD) if name.endswith("_std") else part.copy() for name, part in parts.items()
        }

    def summary(self) -> list[str]:
        """What a user should know, one sentence a line."""
        summary = Summary(len(self.nodes))
        summary.add(self.estimate, self.rejected)
        return summary.sentences(self.explain)


def most_rejected(rejected: pd.DataFrame) -> pd.Series:
    """How often each meter's readings were set aside, most often first."""
    return ranked(rejections(rejected))
