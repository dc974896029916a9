"""What only the whole twin can say of each snapshot, and so tells its regions: angles, and the capacitors' states."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.fit.evidence import CHUNK_CELLS
from gridse.learn.start.readings import Readings
from gridse.model.problem import Detail, Problem, State
from gridse.model.tensors import row_chunks
from gridse.solve.solver import Solver, is_settled

# An estimate within this share of a capacitor's size of its being on or off is that. Any other is some of its steps.
SNAPPED_SHARE = 0.35
# Of the feeder's load: how far wrong lengths put a flow meter's Q off. More than that is a capacitor's doing.
FLOW_SHARE = 0.003
# A capacitor switches if it is in another state for this share of the time. Less is taken for chance.
SWITCHED_SHARE = 0.005
# Of its size: the deviation that it then gets at least, so that neither state passes for a fault.
LEAST_SWITCHING_SHARE = 0.35


@dataclass(frozen=True)
class Overview:
    """By bus, a series in time."""

    angles_degree: dict[int, np.ndarray]
    """NaN where the twin has no solution."""
    states_mvar: dict[int, np.ndarray]
    """How much more a capacitor gives at 1 pu than the network says."""
    switched_mvar: dict[int, np.ndarray]
    """The Q that is drawn by that."""

    @classmethod
    def of(cls, problem: Problem, readings: Readings, roots: np.ndarray, sizes_mvar: dict[int, float]) -> "Overview":
        """`problem` has the network's own capacitors, and a load at each of those that may switch."""
        if not len(roots) and not sizes_mvar:
            return cls({}, {}, {})
        capacitors, sizes = np.array(list(sizes_mvar), dtype=int), np.array(list(sizes_mvar.values()))
        loads, own = problem.loads.last_at(capacitors), problem.loads.own_covariance.copy()
        own[loads, 1, 1] += np.square(sizes)
        most = np.square(FLOW_SHARE * problem.loads.size_mva.sum() * problem.meters.units)
        meters = replace(problem.meters, variance=np.minimum(problem.meters.variance, most if sizes_mvar else np.inf))
        problem = replace(problem, loads=replace(problem.loads, own_covariance=own), meters=meters)
        tree, solver, parts = problem.tree, Solver(problem), []
        points, drawing = tree.bus_points[roots], tree.load_points[loads]
        for rows in row_chunks(len(readings.z), len(tree.parent), CHUNK_CELLS):
            found = solver(readings.z[rows], readings.std[rows], details=True)
            v, i = found.phasor(Detail.v), found.phasor(Detail.i)[drawing]
            q_mvar = np.where(
                (drawing == tree.bus_points[capacitors])[:, None],
                found.states[State.q_mvar][:, capacitors].T,
                (v[drawing] * i.conj()).imag,
            )
            series = (
                np.angle(v[points] * tree.base_pu[points, None], deg=True),
                q_mvar,
                np.abs(v[drawing] * tree.base_pu[drawing, None]) ** 2,
            )
            parts.append(np.where(is_settled(found.figures), np.vstack(series), np.nan))
        angles, q_mvar, squares = np.split(np.hstack(parts), [len(roots), len(roots) + len(loads)])
        shares = np.nan_to_num((problem.loads.mean_mva[loads, 1:] - q_mvar) / squares) / sizes[:, None]
        shares = np.where(np.abs(shares - shares.round()) < SNAPPED_SHARE, shares.round(), shares).clip(-1, 1)
        usual = np.median(shares, axis=1, keepdims=True)
        is_still = (np.abs(shares - usual) > 1 - SNAPPED_SHARE).mean(axis=1, keepdims=True) < SWITCHED_SHARE
        is_still &= np.abs(shares - usual).mean(axis=1, keepdims=True) < SNAPPED_SHARE / 4
        states_mvar = np.where(is_still, usual, shares) * sizes[:, None]
        by_bus = zip(
            (roots.tolist(), sizes_mvar, sizes_mvar),
            (angles, states_mvar, -states_mvar * np.nan_to_num(squares, nan=1)),
            strict=True,
        )
        return cls(*(dict(zip(buses, series, strict=True)) for buses, series in by_bus))

    def with_capacitors(self, problem: Problem, sizes_mvar: dict[int, float], metered: int) -> Problem:
        """Each capacitor at its mean state. One that switches keeps its load, to be estimated in each snapshot."""
        shunt_pu, own, idle = problem.grid.shunt_pu.copy(), problem.loads.own_covariance.copy(), []
        for (bus, states_mvar), load in zip(
            self.states_mvar.items(), problem.loads.last_at(np.array(list(self.states_mvar), dtype=int)), strict=True
        ):
            shunt_pu[bus] += 1j * states_mvar.mean()
            if np.ptp(states_mvar):
                own[load, 1, 1] += max(states_mvar.var(), (LEAST_SWITCHING_SHARE * sizes_mvar[bus]) ** 2)
            elif load >= metered and own[load, 0, 0] < problem.loads.size_mva[:metered].min() ** 2 * 1e-6:
                idle.append(load)
        loads = replace(problem.loads, own_covariance=own).some(np.setdiff1d(np.arange(len(own)), idle))
        return replace(problem, grid=replace(problem.grid, shunt_pu=shunt_pu), loads=loads)
