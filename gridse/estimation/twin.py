"""The twin, the physical model of a feeder, as the rest of gridse uses it.

Tensors are float64 and on the CPU, with one row a snapshot, unless a method says otherwise.

- `z`, `std`: readings and their deviations, in the order of `Layout.channels` and the tables' units. NaN is absent.
- `x`: the inputs, in the order of `Layout.inputs`: the sources' magnitudes [pu], then P [MW], then Q [Mvar].
- `voltages`: every node's magnitude [pu], then every node's angle [rad] less its `frame_rad`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gridse.claims import beyond_chance, is_claimed
from gridse.errors import listing
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.sparse_map import SparseMap
from gridse.model.draws import Draws
from gridse.model.layout import Layout
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import Detail, Figure, Problem, State
from gridse.model.tensors import row_chunks, wrapped
from gridse.model.trust import Trust
from gridse.network.grid import BRANCH_COLUMNS
from gridse.solve import cuda, tuned
from gridse.solve.analytic import NO_SOLUTION_PU, Analytic
from gridse.solve.bad_data import Judged, judge
from gridse.solve.estimate import Estimate, Method
from gridse.solve.flows import balance, branch_flows
from gridse.solve.on_gpu import GpuKernel, decided
from gridse.solve.solver import MOST_STEPS, Solver, is_settled
from gridse.solve.sweep import linear_equations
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

    mean: Tensor
    scale: Tensor
    is_source: Tensor
    is_read: Tensor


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
    dipdnn: NarrowDipDNN | None = None
    """A twin lacks it only while it is trained."""
    to_shifts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """As in `Analytic`."""

    @cached_property
    def frame_rad(self) -> Tensor:
        """The angle that each node's voltage would have without load."""
        return torch.tensor(np.angle(self.problem.tree.base_pu[self.problem.node_points]))

    @cached_property
    def prior(self) -> Inputs:
        """What the history says of each input."""
        problem, count, sources = self.problem, len(self.layout.loads), len(self.layout.sources)
        mean = np.append(problem.source_pu, problem.loads.mean_mva[:count].T)
        scale = np.append(np.full(sources, SOURCE_SCALE_PU), np.tile(problem.loads.size_mva[:count], 2))
        return Inputs(*map(torch.tensor, (mean, scale, np.arange(len(mean)) < sources, self.is_read)))

    def estimate(self, z: Tensor, std: Tensor | None, method: Method, *, reference: bool = False) -> Estimate[Tensor]:
        """Readings are estimated where they lie, and the result has their precision.

        `std` has the shape of `z`, with any strides. Where it is None or NaN the default deviations apply.
        `reference` asks for the plain float64 solver.
        """
        if z.is_cuda and len(z) and cuda.is_available() and not reference:
            return self.estimate_on_gpu(z, std, method)
        values, stds = _arrays(z, std)
        judged = (
            self._refined(values, stds, reference)
            if method == "refined"
            else self._analytic(values, stds, reference)[0]
        )
        figures, status = judged.figures, np.zeros(len(values), np.int8)
        if len(judged.aside_rows):
            status[judged.aside_rows[~np.isnan(judged.expected).all(axis=1)]] = Status.corrected
        is_outside = (figures[:, Figure.beyond] > 0) | (figures[:, Figure.distance] > self.usual_distance)
        status[is_outside], status[judged.is_suspect] = Status.extrapolated.value, Status.suspect.value
        redundancy = np.fmax(figures[:, Figure.redundancy], 0).astype(int)
        if len(untested := (redundancy == 0).nonzero()[0]):
            status[untested[np.isnan(values[untested]).all(axis=1)]] = Status.suspect
        residual = figures[:, Figure.residual].astype(values.dtype)
        parts = *judged.states, residual, status, redundancy, judged.aside_rows, judged.expected
        return Estimate(*map(torch.from_numpy if z.is_cpu else partial(torch.tensor, device=z.device), parts))

    def estimate_on_gpu(self, z: Tensor, std: Tensor | None, method: Method) -> Estimate[Tensor]:
        """`estimate`, by the CUDA kernel."""
        row, shifts, is_usual = _one_row(std), None, torch.tensor(True, device=z.device)
        if method == "analytic" or len(self.trust.shares):
            shifts = z.new_zeros(len(z), self.problem.shift_count, dtype=torch.float32)
            states, figures, is_usual = self._gpu_kernel("inputs", z.device)(z, row, shifts)
            shifts = shifts.clamp(shifts.new_tensor(-self.most_shifts), shifts.new_tensor(self.most_shifts))
        if method == "refined":
            states, figures, is_passed = self._gpu_kernel("refined", z.device)(z, row, shifts)
            is_usual = is_usual & is_passed

        def on_cpu(rows: Tensor) -> Estimate[Tensor]:
            stds = None if std is None else std[rows.to(std.device)].cpu()
            return self.estimate(z[rows].cpu(), stds, method)

        return decided(states, figures, is_usual, self.usual_distance, on_cpu)

    def flows(self, z: Tensor, std: Tensor) -> dict[str, np.ndarray]:
        """The `branch_flows` and the `balance` of the refined estimate."""
        read, stds = _arrays(z, std)
        judged = self._refined(read, stds)
        values = judged.without_bad(read)
        solution = self._solvers["refined", False](
            values, stds, self.expected_shifts(values, stds), in_float64=True, details=True
        )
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

    def fill(self, z: Tensor, std: Tensor) -> Tensor:
        """The inputs as read, with their gaps filled from the other inputs."""
        values, stds = _arrays(z, std)
        return self.inputs_of(self._solvers["inputs", False](values, stds, in_float64=True).states)

    def estimated_inputs(self, z: Tensor, std: Tensor) -> Tensor:
        """The inputs that go with the refined estimate."""
        x = self.inputs_of(self._refined(*_arrays(z, std)).states)
        return torch.where(x.isnan(), self.prior.mean, x)

    def power_flow(self, x: Tensor, most_steps: int = MOST_STEPS) -> tuple[Tensor, Tensor]:
        """The voltages that exact inputs give, and which snapshots have a solution."""
        voltages, is_solved = x.new_empty(len(x), 2 * len(self.layout.nodes)), torch.empty(len(x), dtype=torch.bool)
        solver, std = self._solvers["exact", False], np.full(x.shape[1], EXACT_STD)
        for rows in row_chunks(len(x), len(self.layout.nodes), CHUNK_CELLS):
            solution = solver(x[rows].numpy(), std, in_float64=True, most_steps=most_steps)
            voltages[rows], is_solved[rows] = (
                self.voltages_of(solution.states),
                torch.tensor(is_settled(solution.figures)),
            )
        return voltages.nan_to_num_(0.0, 0.0, 0.0), is_solved

    def powers(self, voltages: Tensor) -> Tensor:
        """The loads that explain exact voltages, which is the estimate from those alone."""
        vm_pu, va_rad = voltages.chunk(2, dim=1)
        z = torch.cat([vm_pu, (va_rad + self.frame_rad).rad2deg()], dim=1).numpy()
        solution = self._solvers["voltages", False](z, np.full(z.shape[1], EXACT_STD), in_float64=True)
        x = self.inputs_of(solution.states)
        return torch.where(torch.tensor(is_settled(solution.figures))[:, None], x, self.prior.mean)[
            :, len(self.layout.sources) :
        ]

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

    def linearised(self) -> SparseMap:
        """The power flow about the mean inputs."""
        problem, x, nodes = self.problem, self.prior.mean.numpy()[None], np.arange(len(self.layout.nodes))
        solution = self._solvers["exact", False](x, np.full(x.shape[1], EXACT_STD), in_float64=True, details=True)
        v_pu = (solution.phasor(Detail.v)[:, 0] * problem.tree.base_pu)[problem.tree.bus_points]
        equations = linear_equations(problem.grid, v_pu, np.array(self.layout.loads))
        return SparseMap.of(equations, np.append(nodes, len(v_pu) + nodes))

    def shift_effects(self, sizes: np.ndarray) -> Tensor:
        """How the voltages follow each shift of such a size at the mean load, shape (shifts, voltages)."""
        x = np.where(self.prior.is_source, self.prior.mean, np.nan) * np.ones((1 + len(sizes), 1))
        shifts = STEP_SHARE * sizes * np.eye(1 + len(sizes), len(sizes), -1)
        solution = self._solvers["exact", False](x, np.full(x.shape[1], EXACT_STD), shifts, in_float64=True)
        voltages = self.voltages_of(solution.states)
        return (voltages[1:] - voltages[0]) / STEP_SHARE

    def expected_shifts(self, z: np.ndarray, std: np.ndarray | None, reference: bool = False) -> np.ndarray | None:
        """Those that move the twin's voltages as far towards the DipDNN's as that has earned trust."""
        return (
            self._analytic(z, std, reference)[1].clip(-self.most_shifts, self.most_shifts)
            if len(self.trust.shares)
            else None
        )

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

    def _refined(self, z: np.ndarray, std: np.ndarray | None, reference: bool = False) -> Judged:
        return judge(self._solvers["refined", reference], z, std, self.expected_shifts(z, std, reference))

    def _analytic(self, z: np.ndarray, std: np.ndarray | None, reference: bool) -> tuple[Judged, np.ndarray]:
        """The kernel takes the snapshots that raise no doubt. Also returns the shifts."""
        solver, shifts, first = self._solvers["inputs", reference], np.zeros((len(z), self.problem.shift_count)), None
        if tuned.is_available() and not reference:
            first = self._analytic_kernel(z, std, shifts, most_steps=MOST_STEPS, details=False)
        judged = judge(solver, z, std, first=first)
        if len(rows := judged.aside_rows if first else np.arange(len(z))):
            states, figures = judged.states[:, rows], judged.figures[rows]
            shifts[rows] = self.analytic.follow(self.problem, states, figures)
            judged.states[:, rows], judged.figures[rows] = states, figures
        judged.is_suspect[~(judged.figures[:, Figure.residual] <= NO_SOLUTION_PU)] = True
        return judged, shifts

    def inputs_of(self, states: np.ndarray) -> Tensor:
        """The inputs in some states."""
        loads, sources = self.problem.loads.buses[: len(self.layout.loads)], self.problem.grid.sources
        return torch.from_numpy(
            np.hstack([states[State.vm_pu][:, sources], *states[State.p_mw : State.p_mw_std, :, loads]])
        )

    def voltages_of(self, states: np.ndarray) -> Tensor:
        """And their voltages."""
        vm_pu, va_degree = torch.from_numpy(states[: State.vm_pu_std])
        return torch.cat([vm_pu, wrapped(va_degree.deg2rad() - self.frame_rad.to(vm_pu))], dim=1)

    def _gpu_kernel(self, readings: str, device: torch.device) -> GpuKernel:
        if (readings, device) not in (kernels := self._gpu_kernels):
            analytic = self.analytic if readings == "inputs" else None
            kernels[readings, device] = GpuKernel(self._solvers[readings, False].problem, analytic, device)
        return kernels[readings, device]

    @cached_property
    def _gpu_kernels(self) -> dict[tuple[str, torch.device], GpuKernel]:
        return {}

    @cached_property
    def _analytic_kernel(self) -> tuned.Kernel:
        return tuned.Kernel(self._solvers["inputs", False].problem, np.float32, self.analytic)

    @cached_property
    def _solvers(self) -> dict[tuple[str, bool], Solver]:
        """The one problem, with other readings in its columns. A solver costs nothing until it is used."""
        layout, inputs = self.layout, set(self.layout.inputs)
        channels = {
            "refined": layout.channels,
            "inputs": tuple(c if c in inputs else Channel(c.quantity, line="") for c in layout.channels),
            "exact": tuple(layout.inputs),
            "voltages": tuple(layout.voltages),
        }
        problems = {name: replace(self.problem, channels=some) for name, some in channels.items()}
        ideal = NodeMeters.ideal(len(layout.nodes))
        problems |= {name: replace(problems[name], node_meters=ideal) for name in ("exact", "voltages")}
        return {
            (name, plain): Solver(one, use_reference=plain) for name, one in problems.items() for plain in (False, True)
        }


def _one_row(std: Tensor | None) -> Tensor | None:
    """Deviations that are the same in every snapshot stay one row."""
    return std[0] if std is not None and len(std) and not std.stride(0) else std


def _arrays(z: Tensor, std: Tensor | None) -> tuple[np.ndarray, np.ndarray | None]:
    """On the CPU."""
    return z.numpy(force=True), None if (std := _one_row(std)) is None else std.numpy(force=True)
