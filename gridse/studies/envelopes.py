"""Operating envelopes: what each flexible customer may export and import in each interval."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import get_args

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.outcome import Outcome
from gridse.estimator import Estimator
from gridse.network.switching import TAP_KINDS, USUAL, Configuration
from gridse.studies.bounds import Bounds
from gridse.studies.corners import Corners
from gridse.studies.equipment import Equipment
from gridse.studies.period import chunks
from gridse.studies.sharing import Rule
from gridse.tables.places import node_table
from gridse.tables.schema import Limits, Status

CAPPED, FULL, UNKNOWN = "its own cap", ", even without any grant", "readings that contradict the model"
# Beyond any rating.
FAR_MW = 1e6
# Of a load's size: small enough to be linear, and far above the power flow's tolerance.
STEP_SHARE = 0.1
# A load's power passes through a rating if this share of it does. Such loads give way before all others, which only
# raise its current by lowering the voltage.
LEAST_FLOW_SHARE = 0.1
# Of a limit's largest slope, or of the least that matters: what the power flow's tolerance leaves between feeders
# that share only their source.
ROUNDING_SHARE, LEAST_SLOPE = 1e-6, 0.01


@dataclass(frozen=True)
class Start:
    """Some intervals before any grant. Each array has a row for each."""

    times: pd.DatetimeIndex
    x: np.ndarray
    excess: np.ndarray
    """These two are as `Bounds.excess` gives them. The excess is NaN where the readings contradict the model."""
    std: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Start":
        """Some of them."""
        return Start(*(part[which] for part in vars(self).values()))

    @staticmethod
    def joined(parts: list["Start"]) -> "Start":
        """Those of several parts."""
        times, *arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return Start(times[0].append(list(times[1:])), *map(np.vstack, arrays))


class Envelopes:
    """The calculation for one model and its flexible customers. It keeps what it needs for later snapshots."""

    def __init__(
        self,
        estimator: Estimator,
        customers: pd.DataFrame,
        limits: Limits,
        ratings: pd.DataFrame | None = None,
        rule: Rule = "equal",
    ) -> None:
        """The tables are those of `read_customers` and `read_ratings`. A bus's phases share its caps evenly."""
        if rule not in get_args(Rule):
            raise InputError(f"the rule must be equal or most, not {rule!r}")
        self.estimator, self.customers, self.rule = estimator, customers, rule
        self.bounds = Bounds(estimator, limits, Equipment.of(estimator, ratings))
        places = self.bounds.loads_of(customers)
        counts, self.flexible = np.array([len(some) for some in places]), np.concatenate(places)
        self.nodes = [estimator.nodes[self.bounds.loads[place]] for place in self.flexible]
        if (is_twice := pd.Index(self.flexible).duplicated()).any():
            raise InputError(f"the customers name bus {listing(self.nodes[n] for n in np.flatnonzero(is_twice))} twice")
        self.caps_mw = (customers[["export_kw", "import_kw"]].to_numpy().T / counts).repeat(counts, 1).ravel() / 1000
        self._other: dict[Configuration, Envelopes] = {}

    def of_outcome(self, outcome: Outcome) -> pd.DataFrame:
        """The envelopes table of some estimated snapshots, each in the configuration that it was in."""
        parts = outcome.situation.likeliest.items()
        tables = [self._in(one, outcome).table(self.start(outcome, one).rows(rows)) for one, rows in parts]
        return pd.concat(tables).sort_values("timestamp", kind="stable", ignore_index=True)

    def start(self, outcome: Outcome, configuration: Configuration = USUAL) -> Start:
        """From the estimates, with the limits of one configuration."""
        bounds, estimate, flows = self._in(configuration, outcome).bounds, outcome.estimate, {}
        if len(bounds.rated):
            branches = outcome.situation.twins.found(configuration).branches
            flows = {name: part.take(branches, axis=1, mode="clip") for name, part in outcome.situation.flows().items()}
        excess, std = bounds.excess(estimate.states, flows)
        excess[estimate.status == Status.suspect] = np.nan
        return Start(outcome.timestamps, bounds.response.inputs(estimate), excess, std)

    def idle(self, start: Start) -> Start:
        """The same intervals if the flexible customers neither drew nor gave any power."""
        x, columns = start.x.copy(), self.bounds.power_columns[self.flexible]
        x[:, columns] = 0
        return Start(start.times, x, *self._excess(start, np.arange(len(x)), x[:, columns]))

    def table(self, start: Start) -> pd.DataFrame:
        """The envelopes table of some intervals."""
        # An overload that no flexible customer feeds would otherwise stop all imports, and be no less for it.
        is_remote = (self.corners.groups < 0) & (np.abs(self.corners.slopes).max(axis=0) <= LEAST_FLOW_SHARE)
        start = replace(start, excess=np.where(is_remote & (start.excess > 0), -FAR_MW, start.excess))
        grants_mw, binding, is_full = self.corners.grants(partial(self._excess, start), len(start.times))
        is_there = np.take_along_axis(is_full, binding, axis=1) & (binding >= 0)
        distinct, codes = np.unique(2 * binding + is_there, return_inverse=True)
        names = [CAPPED if n < 0 else self.bounds.name(n // 2) + FULL * (n % 2) for n in distinct]
        table = node_table(self.nodes).iloc[np.tile(np.arange(len(self.nodes)), len(start.times))]
        table = pd.concat(
            [pd.DataFrame({"timestamp": start.times.repeat(len(self.nodes))}), table.reset_index(drop=True)], axis=1
        )
        # Rounded down to whole watts, after what rounding did to a cap is undone.
        sizes_kw, limits = np.floor(1e6 * grants_mw + 1e-6) / 1000, np.array(names, dtype=object)[codes]
        limits[np.isnan(start.excess).any(axis=1)] = UNKNOWN
        for ending, both in (("kw", sizes_kw), ("limit", limits)):
            table[f"export_{ending}"], table[f"import_{ending}"] = (half.ravel() for half in np.hsplit(both, 2))
        return table

    @cached_property
    def corners(self) -> Corners:
        """With the slopes at the usual load."""
        bounds, twin, parts = self.bounds, self.estimator.twin, []
        for rows in chunks(self.estimator, len(self.flexible)):
            steps_mw = STEP_SHARE * twin.problem.loads.size_mva[self.flexible[rows], None]
            added_mw = steps_mw * (self.flexible[rows, None] == np.arange(len(bounds.loads)))
            parts.append(bounds.moved(twin.prior.mean[None], np.zeros(len(added_mw), int), added_mw)[0] / steps_mw)
        if np.isnan(slopes := np.vstack(parts)).any():
            raise InputError("the feeder has no power flow at its usual load, so nothing can be granted")
        steepest = np.abs(slopes).max(axis=0)
        is_passed_through = (np.arange(len(bounds)) >= bounds.voltage_count) & (steepest > LEAST_FLOW_SHARE)
        least = np.where(is_passed_through, LEAST_FLOW_SHARE, ROUNDING_SHARE * np.maximum(steepest, LEAST_SLOPE))
        phases = twin.problem.grid.coupling.phases[bounds.loads]
        groups = np.concatenate([2 * phases, 2 * phases + 1, np.full(2 * len(bounds.rated), -1)])
        return Corners(np.where(np.abs(slopes) > least, slopes, 0), groups, self.caps_mw, self.rule)

    def _excess(self, start: Start, rows: np.ndarray, powers_mw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        added_mw = np.zeros((len(rows), len(self.bounds.loads)))
        added_mw[:, self.flexible] = powers_mw - start.x[rows][:, self.bounds.power_columns[self.flexible]]
        moved, std = self.bounds.moved(start.x, rows, added_mw)
        return start.excess[rows] + moved, np.hypot(start.std[rows], std)

    def _in(self, configuration: Configuration, outcome: Outcome) -> "Envelopes":
        """The calculation on the twin of a configuration. A tap changes the slopes too little to need one."""
        if not (switched := frozenset(change for change in configuration if change.kind not in TAP_KINDS)):
            return self
        if switched not in self._other:
            twins, usual = outcome.situation.twins, self.bounds.equipment
            found, count = twins.found(switched), len(usual.signs)
            twin = replace(found.twin, problem=found.without_dead_loads(found.twin.problem))
            other = Envelopes(self.estimator.allowing_for((), twin), self.customers, self.bounds.limits, rule=self.rule)
            own, is_usual = other.bounds.equipment, (found.branches >= 0) & (found.branches < count)
            own.rated_mva[np.flatnonzero(is_usual)] = usual.rated_mva[found.branches[is_usual]]
            own.rated_mva[len(own.signs) :] = usual.rated_mva[count:]
            other.bounds = Bounds(other.estimator, self.bounds.limits, own)
            self._other = {switched: other}
        return self._other[switched]
