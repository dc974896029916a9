"""The tables and the summary that are made from an estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gridse.estimation.events import Events
from gridse.estimation.flows_table import tiled
from gridse.estimation.learned import Learned
from gridse.estimation.rejected import new_load_columns, rejected_table
from gridse.estimation.situation import Situation
from gridse.estimation.summary import Summary, ranked, rejections
from gridse.solve.estimate import Estimate
from gridse.tables.schema import Node, Status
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
    explain: Callable[[], list[str]]
    """Audits the readings, should many of them contradict the model."""
    list_rejected: Callable[[], pd.DataFrame]
    situation: Situation
    caveats: Callable[[], list[str]]

    @classmethod
    def of(
        cls,
        learned: Learned,
        readings: Snapshots,
        situation: Situation,
        estimate: Estimate[np.ndarray],
        explain: Callable[[], list[str]],
        caveats: Callable[[], list[str]],
    ) -> "Outcome":
        """A snapshot is suspect if it reads a large power where the model has no load."""
        layout, prior = learned.layout, learned.model.prior
        material_mva = MATERIAL_SHARE * float(prior.scale[~prior.is_source].sum()) / 2
        is_material = np.abs(readings.values[:, new_load_columns(layout, readings)]) > material_mva
        estimate.status[is_material.any(axis=1)] = Status.suspect
        rejected = partial(rejected_table, layout, readings, situation, estimate)
        return cls(readings.timestamps, layout.nodes, estimate, explain, rejected, situation, caveats)

    @cached_property
    def rejected(self) -> pd.DataFrame:
        """One row for each reading that was not used, with the reason."""
        return self.list_rejected()

    def states(self, *, compact: bool = False) -> pd.DataFrame:
        """The states table, which shares the estimate's memory. A `compact` one has its text as categories."""
        estimate, count = self.estimate, len(self.nodes)
        buses, phases = zip(*self.nodes, strict=True)
        table = {"timestamp": self.timestamps.repeat(count), "bus": tiled(buses, len(self.timestamps), compact)}
        if any(phases):
            table["phase"] = tiled(phases, len(self.timestamps), compact)
        table |= self._columns(STATE_COLUMNS)
        names = np.array([status.name for status in Status], dtype=object)
        status = pd.Categorical.from_codes(estimate.status, names) if compact else names[estimate.status]
        table |= {"residual": estimate.residual.repeat(count), "status": status.repeat(count)}
        table |= self._columns(POWER_COLUMNS) | {"energised": self.situation.energised.ravel()}
        if not self.situation.is_usual.all() and (is_dead := table["energised"] < 0.5).any():
            table |= {name: np.where(is_dead, 0.0, table[name]) for name in ("vm_pu", "p_mw", "q_mvar")}
        return pd.DataFrame(table, copy=False)

    def events(self) -> pd.DataFrame:
        """The events table."""
        return Events().add(self.situation, self.estimate.status).table()

    def _columns(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        parts = {name: getattr(self.estimate, name).ravel() for name in names}
        return {name: np.maximum(part, LEAST_STD, out=part) if "_std" in name else part for name, part in parts.items()}

    def summary(self) -> list[str]:
        """What a user should know, one sentence a line."""
        summary = Summary(len(self.nodes))
        summary.add(self.estimate, self.rejected)
        return (
            summary.sentences(self.explain)
            + Events().add(self.situation, self.estimate.status).sentences()
            + self.caveats()
        )


def most_rejected(rejected: pd.DataFrame) -> pd.Series:
    """How often each meter's readings were set aside, most often first."""
    return ranked(rejections(rejected))
