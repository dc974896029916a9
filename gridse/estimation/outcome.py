"""The tables and the summary that are made from an estimate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.estimation.checks import unused_reason
from gridse.estimation.estimate import Estimate
from gridse.estimation.learned import Learned
from gridse.tables.schema import POWERS, Channel, Node, Status
from gridse.tables.snapshots import Snapshots

STATE_COLUMNS = ("vm_pu", "va_degree", "vm_pu_std", "va_degree_std")
# An injection that the model has no place for matters from this share of the feeder's usual load.
MATERIAL_SHARE = 0.005
CHANGED_SHARE, CHANGED_EXCESS = 0.3, 4.0


@dataclass(frozen=True)
class Outcome:
    """The estimate of a readings table."""

    timestamps: pd.DatetimeIndex
    nodes: tuple[Node, ...]
    estimate: Estimate[np.ndarray]
    rejected: pd.DataFrame
    """One row for each reading that was not used, with the reason."""

    @classmethod
    def of(cls, learned: Learned, readings: Snapshots, estimate: Estimate[np.ndarray]) -> "Outcome":
        """List the readings that were set aside, and those that the model has no channel for."""
        layout, prior = learned.layout, learned.model.prior
        position = {channel: index for index, channel in enumerate(layout.channels)}
        material_mva = MATERIAL_SHARE * float(prior.scale[~prior.is_source].sum()) / 2
        loads = {layout.nodes[index] for index in (*layout.loads, *layout.sources)}
        parts = [_listed(readings.timestamps[:0], Channel("p_mw"), np.empty(0), np.nan, "")]
        for channel, values in zip(readings.channels, readings.values.T, strict=True):
            if channel in position:
                expected = estimate.set_aside[:, position[channel]]
                rows = ~np.isnan(expected)
                reason, expected = "contradicts the other readings", expected[rows]
            else:
                is_new_load = channel.quantity in POWERS and channel.node is not None and channel.node not in loads
                # A zero at a bus that never had a load is no news.
                rows = ~np.isnan(values) & ~(is_new_load & (values == 0))
                reason, expected = unused_reason(channel), np.full(rows.sum(), np.nan)
                if is_new_load:
                    estimate.status[np.abs(values) > material_mva] = Status.suspect
            if rows.any():
                parts.append(_listed(readings.timestamps[rows], channel, values[rows], expected, reason))
        rejected = pd.concat(parts[1:] or parts, ignore_index=True).sort_values(
            "timestamp", kind="stable", ignore_index=True
        )
        return cls(readings.timestamps, layout.nodes, estimate, rejected)

    def states(self) -> pd.DataFrame:
        """The states table."""
        estimate, count, snapshots = self.estimate, len(self.nodes), len(self.timestamps)
        buses, phases = (np.array(labels, dtype=object) for labels in zip(*self.nodes, strict=True))
        table = {"timestamp": self.timestamps.repeat(count), "bus": np.tile(buses, snapshots)}
        if any(phases):
            table["phase"] = np.tile(phases, snapshots)
        table |= {name: getattr(estimate, name).ravel() for name in STATE_COLUMNS}
        names = np.array([status.name for status in Status], dtype=object)
        return pd.DataFrame(
            table | {"residual": estimate.residual.repeat(count), "status": names[estimate.status].repeat(count)}
        )

    def summary(self) -> list[str]:
        """What a user should know, one sentence a line."""
        estimate, total = self.estimate, len(self.timestamps)
        counts = ", ".join(f"{(estimate.status == status).sum():,} {status.name}" for status in Status)
        lines = [f"{total:,} snapshots of {len(self.nodes):,} nodes: {counts}."]
        if untested := int((estimate.redundancy == 0).sum()):
            lines.append(
                f"{untested:,} snapshots had no redundancy to test with, so a bad reading there goes unnoticed."
            )
        if (stretch := _suspect_stretch(estimate.status == Status.suspect)) is not None:
            share, ongoing = np.mean(estimate.status[stretch] == Status.suspect), stretch.stop == total
            period = f"since {self.timestamps[stretch.start]}" + (
                "" if ongoing else f" until {self.timestamps[stretch.stop - 1]}"
            )
            lines.append(
                f"The network has probably changed: {period}, {share:.0%} of the snapshots contradict the model. "
                "Check the switch states, and train again on readings from after the change."
            )
        for reason, group in self.rejected.groupby("reason"):
            worst = ", ".join(f"{name} ({count:,})" for name, count in most_rejected(group).head(3).items())
            lines.append(f"{len(group):,} readings were set aside ({reason}), most often {worst}.")
        return lines


def _suspect_stretch(suspect: np.ndarray) -> slice | None:
    """The run of snapshots in which suspect ones most exceed their usual share, if that is too much for chance."""
    total = np.append(0, np.cumsum(suspect - CHANGED_SHARE))
    rise = total - np.minimum.accumulate(total)
    if rise.max() < CHANGED_EXCESS:
        return None
    stop = int(rise.argmax())
    # A few quiet snapshots at the end are no sign that the network changed back.
    return slice(int(total[:stop].argmin()), len(suspect) if total[stop] - total[-1] < CHANGED_EXCESS else stop)


def most_rejected(rejected: pd.DataFrame) -> pd.Series:
    """How often each meter's readings were set aside, most often first."""
    counts = rejected.groupby(list(Channel._fields), dropna=False).size().sort_values(ascending=False, kind="stable")
    return counts.set_axis(
        [str(Channel._make(None if pd.isna(part) else part for part in key)) for key in counts.index]
    )


def _listed(
    timestamps: pd.DatetimeIndex, channel: Channel, values: np.ndarray, expected: object, reason: str
) -> pd.DataFrame:
    place = {name: getattr(channel, name) for name in ("bus", "line", "side", "phase", "quantity")}
    return pd.DataFrame({"timestamp": timestamps, **place, "value": values, "expected": expected, "reason": reason})
