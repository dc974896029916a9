"""A model's twin in each configuration and at each time of day, made as it is needed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from gridse.errors import InputError
from gridse.estimation.configured import Configured, configured, with_ties
from gridse.estimation.outages import Group, Groups
from gridse.estimation.twin import Twin
from gridse.model.arrays import row_chunks
from gridse.model.habits import Habits
from gridse.model.problem import POSSIBLE_PU, Figure, Problem, Solution
from gridse.network.grid import Grid
from gridse.network.switching import USUAL, Configuration, Switching
from gridse.solve.estimate import Estimate, Method
from gridse.solve.solver import MOST_STEPS, Solver, is_settled
from gridse.tables.snapshots import Snapshots

# Costs are minus twice a log-likelihood. This is that of a reading which is plainly wrong, as one in 20,000 is.
GROSS_COST = 20.0
# That of a snapshot without a solution.
LOST_COST = 1e6
# Points times snapshots at a time: 50 MB of details.
CHUNK_CELLS = 500_000
# Points in all the twins that are kept for later tables: about 200 MB.
MOST_KEPT_POINTS = 200_000


class Twins:
    """Readings are `known` ones: in the model's channels, and with their deviations."""

    def __init__(self, twin: Twin, habits: Habits, switching: Switching, earlier: Mapping[str, Twin]) -> None:
        self.usual, self.habits, self.switching, self.earlier = twin, habits, switching, earlier
        self._as_usual = Configured.of(twin)
        self._configured: dict[Configuration, Configured | None] = {}
        self._groups: dict[Configuration, Groups] = {}
        self._twins: dict[tuple[Configuration, int], Twin] = {}

    @cached_property
    def whole_grid(self) -> Grid:
        """With the ties after the usual branches."""
        return with_ties(self.usual, self.switching.ties)[0]

    def dark_groups(self, configuration: Configuration, known: Snapshots) -> dict[int, dict[Group, float]]:
        """By snapshot, in what that configuration supplies."""
        found = self.found(configuration)
        if configuration not in self._groups:
            self._make_room(self._groups)
            self._groups[configuration] = Groups(found.twin, found.is_dead)
        return self._groups[configuration](known)

    def configured(self, configuration: Configuration) -> Configured | None:
        """None if no twin can have it."""
        if configuration == USUAL:
            return self._as_usual
        if configuration not in self._configured:
            self._make_room(self._configured)
            try:
                base, rest = self._base(configuration), frozenset(c for c in configuration if c.kind != "earlier")
                found = configured(base, self.switching, rest) if rest else Configured.of(base)
                found = found if base is self.usual else found.beside(self.usual)
                self._configured[configuration] = found if found.twin.problem.tree else None
            except InputError:
                self._configured[configuration] = None
        return self._configured[configuration]

    def estimate(self, configuration: Configuration, known: Snapshots, method: Method) -> Estimate[np.ndarray]:
        """The DipDNN knows only the usual configuration, so any other gets the refined estimate."""
        z, method = self._live(configuration, known), method if configuration == USUAL else "refined"
        parts = [
            (rows, twin.estimate(z[rows], known.stds[rows], method)) for rows, twin in self._each(configuration, known)
        ]
        return Estimate.joined(parts, len(known))

    def flows(self, configuration: Configuration, known: Snapshots) -> dict[str, np.ndarray]:
        """The twin's `flows`, with a column for each branch of the `whole_grid`. One that is open or dead has none.

        The flows of a branch that an earlier twin lacks are NaN.
        """
        found, z, columns = self.found(configuration), self._live(configuration, known), {}
        own, count = found.twin.problem.grid.branches, len(self.whole_grid.labels)
        is_live = ~(found.is_dead[own.from_points] | found.is_dead[own.to_points]) & (found.branches >= 0)
        is_unknown = ~np.isin(np.arange(count), found.branches) & (self._base(configuration) is not self.usual)
        for rows, twin in self._each(configuration, known):
            for name, part in twin.flows(z[rows], known.stds[rows]).items():
                if name not in ("network_loss_mw", "head_surplus_mw") and (configuration or count > part.shape[1]):
                    whole = np.tile(np.where(is_unknown, np.nan, float(name == "from_pu")), (len(part), 1))
                    whole[:, found.branches[is_live]] = part[:, is_live]
                    part = whole
                if name not in columns:
                    columns[name] = np.empty((len(known), part.shape[1]))
                columns[name][rows] = part
        return columns

    def misfits(self, configuration: Configuration, known: Snapshots, *, with_cost: bool) -> np.ndarray:
        """For each snapshot: how many deviations its misfit lies above the usual, and its cost, if that is wanted.

        Each may have one gross error, at its price.
        """
        misfits, found = np.full((2, len(known)), LOST_COST), self.configured(configuration)
        if found is None:
            return misfits
        z, points = self._live(configuration, known), len(found.twin.problem.tree.parent)
        z = np.where(found.twin.problem.is_impossible(z), np.nan, z) if with_cost else z
        for rows, twin in self._each(configuration, known):
            each, solve = np.arange(len(known))[rows], twin.solver("refined").single
            for part in row_chunks(len(each), points, CHUNK_CELLS) if with_cost else [slice(None)]:
                some = part if isinstance(rows, slice) else each[part]
                given = z[some], known.stds[some]
                figures = solve(
                    *given, twin.expected_shifts(*given), most_steps=MOST_STEPS, details=with_cost, columns=()
                ).figures
                with np.errstate(all="ignore"):  # snapshots without a solution
                    chi_square = figures[:, Figure.chi_square] - np.maximum(figures[:, Figure.evidence] - GROSS_COST, 0)
                    degrees = np.maximum(figures[:, Figure.redundancy], 1)
                    both = (
                        (chi_square - degrees) / np.sqrt(2 * degrees),
                        chi_square + figures[:, Figure.log_determinant],
                    )
                misfits[:, some] = np.where(is_settled(figures) & np.isfinite(both), both, LOST_COST)
        if with_cost:
            misfits[1] += self._idle_cost(configuration, known) - found.loop_cost
        return misfits

    def as_inputs(self, known: Snapshots, estimate: Estimate[np.ndarray]) -> Snapshots:
        """Its estimated loads and source voltages as the only readings, so that another configuration can have them."""
        columns, (z, std) = self.usual.layout.input_columns, np.full((2, *known.values.shape), np.nan)
        stds = np.roll(estimate.states, -2, axis=0)  # each figure's deviation lies two places after it
        z[:, columns[columns >= 0]] = self.usual.inputs_of(estimate.states)[:, columns >= 0]
        std[:, columns[columns >= 0]] = self.usual.inputs_of(stds)[:, columns >= 0] + 1e-9
        return replace(known, values=z, stds=std)

    def solution(self, configuration: Configuration, known: Snapshots) -> tuple[Solution, Problem]:
        """With its details, but without the loads' habits or a test for bad data. Also returns what was solved."""
        found, z = self.found(configuration), self._live(configuration, known)
        problem, shifts = found.without_dead_loads(found.twin.problem), found.twin.expected_shifts(z, known.stds)
        return Solver(problem)(z, known.stds, shifts, in_float64=True, details=True), problem

    def _base(self, configuration: Configuration) -> Twin:
        return next((self.earlier[change.label] for change in configuration if change.kind == "earlier"), self.usual)

    def found(self, configuration: Configuration) -> Configured:
        """`configured`, or else an `InputError`."""
        if (found := self.configured(configuration)) is None:
            raise InputError("that configuration feeds a bus on too few phases, or a transformer from its secondary")
        return found

    def _live(self, configuration: Configuration, known: Snapshots) -> np.ndarray:
        """The readings, without those of the dead part."""
        found, problem = self.found(configuration), self._base(configuration).problem
        if not found.is_dead.any():
            return known.values
        dead = (
            problem.voltage_columns[found.is_dead[: len(problem.nodes)]],
            problem.load_columns[found.is_dead[problem.loads.buses]],
        )
        return np.where(np.isin(np.arange(len(known.channels)), np.vstack(dead)), np.nan, known.values)

    def _idle_cost(self, configuration: Configuration, known: Snapshots) -> np.ndarray:
        """Of the readings that the twin does not get: idle meters should read zero, and only dead buses no voltage."""
        found, problem = self.found(configuration), self._base(configuration).problem
        z, std = (part[:, problem.meter_columns[found.idle_meters]] for part in known.arrays)
        variance = np.square(std) + problem.meters.variance[found.idle_meters]
        with np.errstate(all="ignore"):
            cost = np.nansum(np.minimum(np.square(z) / variance, 2 * GROSS_COST) + np.log(variance), axis=1)
        columns = problem.voltage_columns[:, 0]
        vm_pu, is_dead = known.values[:, columns[columns >= 0]], found.is_dead[: len(columns)][columns >= 0]
        return cost + GROSS_COST * np.where(is_dead, vm_pu >= POSSIBLE_PU[0], vm_pu < POSSIBLE_PU[0]).sum(axis=1)

    def _each(self, configuration: Configuration, known: Snapshots) -> Iterator[tuple[np.ndarray | slice, Twin]]:
        """The snapshots that share a prior of the loads, and the twin that has it."""
        found, columns = self.found(configuration), self.usual.problem.load_columns[:, 0]
        columns = columns[(columns >= 0) & self.habits.is_habitual]
        read_shares = (~np.isnan(known.values.take(columns, axis=1))).sum(axis=1) / max(len(columns), 1)
        slots = self.habits.slots(known.timestamps, read_shares)
        if self._base(configuration) is not self.usual:  # the habits are in the usual twin's factors
            slots[:] = -1
        for slot in np.unique(slots).tolist() or [-1]:
            if (configuration, slot) not in self._twins:
                self._make_room(self._twins)
                problem = found.twin.problem if slot < 0 else self.habits.problem(found.twin.problem, slot)
                problem = found.without_dead_loads(problem)
                is_same = problem is found.twin.problem
                self._twins[configuration, slot] = found.twin if is_same else replace(found.twin, problem=problem)
            yield (
                slice(None) if (slots == slot).all() else np.flatnonzero(slots == slot),
                self._twins[configuration, slot],
            )

    def _make_room(self, kept: dict) -> None:
        if len(kept) > max(
            2 * len(self.habits.factor_means), MOST_KEPT_POINTS / len(self.usual.problem.tree.parent), 8
        ):
            del kept[next(iter(kept))]
