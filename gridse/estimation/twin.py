"""The twin, the physical model of a feeder, as the rest of gridse uses it.

Arrays are float64, with one row a snapshot, unless a method says otherwise.

- `z`, `std`: readings and their deviations, in the order of `Layout.channels` and the tables' units. NaN is absent.
- `x`: the inputs, in the order of `Layout.inputs`: the sources' magnitudes [pu], then P [MW], then Q [Mvar].
- `voltages`: every node's magnitude [pu], then every node's angle [rad] less its `frame_rad`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from gridse.claims import beyond_chance, is_claimed
from gridse.errors import listing
from gridse.model.arrays import row_chunks, wrapped
from gridse.model.draws import Draws
from gridse.model.inverse import Inverse
from gridse.model.layout import Layout
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import ALL_STATES, Detail, Figure, Problem, Solution, State
from gridse.model.trust import Trust
from gridse.network.grid import BRANCH_COLUMNS
from gridse.solve.analytic import NO_SOLUTION_PU, Analytic
from gridse.solve.bad_data import Judged, judge
from gridse.solve.estimate import Estimate, Method
from gridse.solve.flows import balance, branch_flows
from gridse.solve.solver import MOST_STEPS, Engine, Solver, is_settled, plain
from gridse.solve.sweep import linear_equations
from gridse.solve.tuned import Kernel
from gridse.tables.schema import Channel, Status

# The deviation of a figure that is given as exact.
EXACT_STD = 1e-12
# What counts as a source magnitude's size, beside a load's.
SOURCE_SCALE_PU = 0.1
# A twin makes up for what it lacks with loads of this share of a usual customer's, and with ratios that move so far.
STAND_IN_LOAD_SHARE, STAND_IN_TAP_STD = 0.1, 0.0005
# Of a shift's deviation: small enough to be linear, and far above the power flow's tolerance.
STEP_SHARE = 0.01
# Snapshots times nodes in one power flow, whose states take four times the memory of its voltages.
CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Inputs:
    """The usual inputs."""

    mean: np.ndarray
    scale: np.ndarray
    is_source: np.ndarray
    is_read: np.ndarray


@dataclass(frozen=True, eq=False)
class Twin:
    """A feeder as buses and branches. Its loads begin with those of the layout, in that order."""

    layout: Layout
    problem: Problem
    is_read: np.ndarray
    """For each input, whether anything is known of it."""
    branch_stds: np.ndarray
    """Of each branch's r, x and ratio."""
    draws: Draws
    usual_distance: float
    """The largest usual distance of the loads from their mean."""
    trust: Trust
    dipdnn: Inverse | None = None
    """A twin lacks it only while it is trained."""
    to_shifts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """As in `Analytic`."""
    other_shifts: Callable[..., np.ndarray | None] | None = None
    """If given, it takes the place of `expected_shifts`."""

    @cached_property
    def frame_rad(self) -> np.ndarray:
        """The angle that each node's voltage would have without load."""
        return np.angle(self.problem.tree.base_pu[self.problem.node_points])

    @cached_property
    def prior(self) -> Inputs:
        """What the history says of each input."""
        problem, count, sources = self.problem, len(self.layout.loads), len(self.layout.sources)
        mean = np.append(problem.source_pu, problem.loads.mean_mva[:count].T)
        scale = np.append(np.full(sources, SOURCE_SCALE_PU), np.tile(problem.loads.size_mva[:count], 2))
        return Inputs(mean, scale, np.arange(len(mean)) < sources, self.is_read)

    def estimate(
        self,
        z: np.ndarray,
        std: np.ndarray | None,
        method: Method,
        engine: Engine = Kernel,
        columns: Sequence[State] = ALL_STATES,
        out: np.ndarray | None = None,
    ) -> Estimate[np.ndarray]:
        """The result has the precision of `z`. Where `std` is None or NaN the default deviations apply.

        `std` has the shape of `z` or of one row. The CPU's kernel writes only the `columns`, and to `out` if any.
        """
        written = {"columns": columns, "out": out} if engine is Kernel else {}
        if method == "refined":
            judged = self._refined(z, std, engine, **written)
        else:
            judged = self._analytic(z, std, engine, **written)[0]
        figures, status = judged.figures, np.zeros(len(z), np.int8)
        if len(judged.aside_rows):
            status[judged.aside_rows[~np.isnan(judged.expected).all(axis=1)]] = Status.corrected
        is_outside = (figures[:, Figure.beyond] > 0) | (figures[:, Figure.distance] > self.usual_distance)
        status[is_outside], status[judged.is_suspect] = Status.extrapolated.value, Status.suspect.value
        redundancy = np.fmax(figures[:, Figure.redundancy], 0).astype(int)
        if len(untested := (redundancy == 0).nonzero()[0]) and np.isnan(z[untested, 0]).any():
            status[untested[np.isnan(z[untested]).all(axis=1)]] = Status.suspect
        residual = figures[:, Figure.residual].astype(z.dtype)
        return Estimate(judged.states, residual, status, redundancy, judged.aside_rows, judged.expected, tuple(columns))

    def flows(self, read: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
        """The `branch_flows` and the `balance` of the refined estimate."""
        judged = self._refined(read, std, columns=())
        z = judged.without_bad(read)
        solution = self.solver("refined")(z, std, self.expected_shifts(z, std), in_float64=True, details=True)
        with np.errstate(all="ignore"):  # snapshots without a solution
            flows = branch_flows(self.problem, solution, self.branch_stds[:, :2]) | balance(
                self.problem, solution, read
            )
        for name, column in flows.items():
            column *= judged.widening[:, None] if name.endswith("_std") else 1
            column[~is_settled(solution.figures)] = np.nan
        return flows

    def branches(self) -> pd.DataFrame:
        """The branches table."""
        grid, names = self.problem.grid, self.problem.grid.bus_labels(self.layout.nodes)
        ends = names[grid.branches.from_points], names[grid.branches.to_points]
        figures = grid.branches.z_pu.real, grid.branches.z_pu.imag, np.abs(grid.branches.turns)
        stds = *self.branch_stds.T[:2], np.hypot(self.branch_stds[:, 2], grid.tap_std * figures[2])
        phases = "abc" if self.layout.is_balanced else grid.branch_phases
        return pd.DataFrame(dict(zip(BRANCH_COLUMNS, (grid.labels, *ends, phases, *figures, *stds), strict=True)))

    def fill(self, z: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The inputs as read, with their gaps filled from the other inputs."""
        return self.inputs_of(self.solver("inputs")(z, std, in_float64=True).states)

    def beyond_flow_pu(self, z: np.ndarray, std: np.ndarray) -> np.ndarray:
        """What each node's voltmeter reads beyond the power flow of the inputs, or NaN."""
        columns, solution = self.problem.voltage_columns[:, 0], self.solver("inputs")(z, std)
        read_pu = np.where(self.problem.is_impossible(z), np.nan, z)[:, columns] / (1 + self.problem.node_meters.gains)
        is_known = is_settled(solution.figures)[:, None] & (columns >= 0)
        return np.where(is_known, read_pu - solution.states[State.vm_pu], np.nan)

    def power_flow(self, x: np.ndarray, most_steps: int = MOST_STEPS) -> tuple[np.ndarray, np.ndarray]:
        """The voltages that exact inputs give, and which snapshots have a solution."""
        voltages, is_solved = np.empty((len(x), 2 * len(self.layout.nodes))), np.empty(len(x), dtype=bool)
        solver, std = self.solver("exact"), np.full(x.shape[1], EXACT_STD)
        for rows in row_chunks(len(x), len(self.layout.nodes), CHUNK_CELLS):
            solution = solver(x[rows], std, in_float64=True, most_steps=most_steps)
            voltages[rows], is_solved[rows] = self.voltages_of(solution.states), is_settled(solution.figures)
        return np.where(np.isfinite(voltages), voltages, 0.0), is_solved

    def powers(self, voltages: np.ndarray) -> np.ndarray:
        """The loads that explain exact voltages, which is the estimate from those alone."""
        vm_pu, va_rad = np.hsplit(voltages, 2)
        z = np.hstack([vm_pu, np.degrees(va_rad + self.frame_rad)])
        solution = self.solver("voltages")(z, np.full(z.shape[1], EXACT_STD), in_float64=True)
        x = np.where(is_settled(solution.figures)[:, None], self.inputs_of(solution.states), self.prior.mean)
        return x[:, len(self.layout.sources) :]

    def summary(self) -> list[str]:
        """What a user should know of this twin in particular."""
        grid, names = self.problem.grid, self.problem.grid.bus_labels(self.layout.nodes)
        tree, junctions = self.problem.tree, len(set(names) - {node.bus for node in self.layout.nodes})
        lines = [
            f"The twin has {len(set(grid.coupling.bundles)):,} branches, {junctions:,} junctions and "
            f"{len(set(tree.first[tree.ties[:, 0]])):,} loops."
        ]
        loads, count = self.problem.loads, len(self.layout.loads)
        shares = np.abs(loads.mean_mva[count:, 0]) / (np.median(loads.size_mva[:count]) if count else np.inf)
        hidden = loads.buses[count:][is_claimed(beyond_chance(shares / STAND_IN_LOAD_SHARE, len(names)))]
        # A meter of the flow shows such a load better, and the audit then tells of it.
        if len(hidden) and all(channel.quantity != "p_mw" for channel in self.problem.meters.channels):
            lines.append(f"The voltages show load without a meter near bus {listing(dict.fromkeys(names[hidden]), 5)}.")
        if len(moving := np.flatnonzero(is_claimed(beyond_chance(grid.tap_std / STAND_IN_TAP_STD, len(names))))):
            labels = dict.fromkeys(grid.labels[branch] for branch in moving)
            lines.append(f"The ratio of branch {listing(labels, 5)} moves, as a regulator's does.")
        if len(self.trust.shares):
            lines.append(
                "On days that it had not seen, the DipDNN predicted these taps or unmetered loads better than the "
                f"twin. The estimate therefore applies {self.trust.main_share:.0%} of the DipDNN's correction."
            )
        return lines

    def linearised(self) -> tuple[sparse.sparray, np.ndarray]:
        """The power flow's equations about the mean inputs, and which of their unknowns are the voltages."""
        problem, x, nodes = self.problem, self.prior.mean[None], np.arange(len(self.layout.nodes))
        solution = self.solver("exact")(x, np.full(x.shape[1], EXACT_STD), in_float64=True, details=True)
        v_pu = (solution.phasor(Detail.v)[:, 0] * problem.tree.base_pu)[problem.tree.bus_points]
        equations = linear_equations(problem.grid, v_pu, np.array(self.layout.loads))
        return equations, np.append(nodes, len(v_pu) + nodes)

    def shift_effects(self, sizes: np.ndarray) -> np.ndarray:
        """How the voltages follow each shift of such a size at the mean load, shape (shifts, voltages)."""
        x = np.where(self.prior.is_source, self.prior.mean, np.nan) * np.ones((1 + len(sizes), 1))
        shifts = STEP_SHARE * sizes * np.eye(1 + len(sizes), len(sizes), -1)
        solution = self.solver("exact")(x, np.full(x.shape[1], EXACT_STD), shifts, in_float64=True)
        voltages = self.voltages_of(solution.states)
        return (voltages[1:] - voltages[0]) / STEP_SHARE

    def expected_shifts(self, z: np.ndarray, std: np.ndarray | None, engine: Engine = Kernel) -> np.ndarray | None:
        """Those that move the twin's voltages as far towards the DipDNN's as that has earned trust."""
        if self.other_shifts is not None:
            return self.other_shifts(z, std, engine)
        if not len(self.trust.shares):
            return None
        written = {"columns": ()} if engine is Kernel else {}
        return self._analytic(z, std, engine, **written)[1].clip(-self.most_shifts, self.most_shifts)

    @cached_property
    def most_shifts(self) -> np.ndarray:
        """No regulator has more range than 10% either way, and no one load is as large as all are."""
        taps = len(self.problem.tree.tap_branches)
        return np.where(np.arange(self.problem.shift_count) < taps, 0.2, self.problem.loads.size_mva.sum())

    @cached_property
    def analytic(self) -> Analytic:
        """Its DipDNN, as the solvers take it."""
        assert self.dipdnn is not None
        sources, loads = self.layout.sources, self.layout.loads
        states = np.repeat([State.vm_pu, State.p_mw, State.q_mvar], [len(sources), len(loads), len(loads)])
        return Analytic(self.dipdnn, self.trust, self.to_shifts, np.array([states, sources + loads + loads]))

    def _refined(self, z: np.ndarray, std: np.ndarray | None, engine: Engine = Kernel, **written: object) -> Judged:
        solver, shifts = self.solver("refined", engine), self.expected_shifts(z, std, engine)
        first = solver.single(z, std, shifts, most_steps=MOST_STEPS, details=False, **written)
        return judge(solver, z, std, shifts, first)

    def _analytic(
        self, z: np.ndarray, std: np.ndarray | None, engine: Engine, **written: object
    ) -> tuple[Judged, np.ndarray]:
        """The kernel takes the snapshots that raise no doubt. Also returns the shifts."""
        shifts, first = np.zeros((len(z), self.problem.shift_count)), None
        if engine is not plain:
            first = self.analytic_kernel(engine)(z, std, shifts, most_steps=MOST_STEPS, details=False, **written)
        judged = judge(self.solver("inputs", engine), z, std, first=first)
        if len(rows := judged.aside_rows if first else np.arange(len(z))):
            states, figures = judged.states[:, rows], judged.figures[rows]
            shifts[rows] = self.analytic.follow(self.problem, states, figures)
            judged.states[:, rows], judged.figures[rows] = states, figures
        judged.is_suspect[~(judged.figures[:, Figure.residual] <= NO_SOLUTION_PU)] = True
        return judged, shifts

    def inputs_of(self, states: np.ndarray) -> np.ndarray:
        """The inputs in some states."""
        loads, sources = self.problem.loads.buses[: len(self.layout.loads)], self.problem.grid.sources
        return np.hstack([states[State.vm_pu][:, sources], *states[State.p_mw : State.p_mw_std, :, loads]])

    def voltages_of(self, states: np.ndarray) -> np.ndarray:
        """And their voltages."""
        with np.errstate(invalid="ignore"):  # snapshots without a solution
            return np.hstack([states[State.vm_pu], wrapped(np.radians(states[State.va_degree]) - self.frame_rad)])

    def analytic_kernel(self, engine: Engine) -> Callable[..., Solution]:
        """It solves the inputs, and follows the DipDNN."""
        if engine not in (kernels := self._analytic_kernels):
            kernels[engine] = engine(self.solver("inputs", engine).problem, np.float32, self.analytic)
        return kernels[engine]

    def solver(self, readings: str, engine: Engine = Kernel) -> Solver:
        """Of the one problem, with other readings in its columns: `refined`, `inputs`, `exact` or `voltages`."""
        if (readings, engine) not in (solvers := self._solvers):
            layout, problem = self.layout, self.problem
            if readings == "inputs":
                inputs = set(layout.inputs)
                channels = tuple(c if c in inputs else Channel(c.quantity, line="") for c in layout.channels)
                problem = replace(problem, channels=channels)
            elif readings == "refined":
                problem = replace(problem, channels=layout.channels)
            else:
                channels = tuple(layout.inputs if readings == "exact" else layout.voltages)
                problem = replace(problem, channels=channels, node_meters=NodeMeters.ideal(len(layout.nodes)))
            solvers[readings, engine] = Solver(problem, engine)
        return solvers[readings, engine]

    @cached_property
    def _analytic_kernels(self) -> dict[Engine, Callable[..., Solution]]:
        return {}

    @cached_property
    def _solvers(self) -> dict[tuple[str, Engine], Solver]:
        return {}
