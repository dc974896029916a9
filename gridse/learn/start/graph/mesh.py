"""How well a graph, loops and all, explains a phasor history.

With phasors the currents are known, and the voltages of any network are linear in them. An unconstrained regression
is then the yardstick: a graph's misfit is how far its own slopes are from the regression's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.impedances import RIDGE
from gridse.learn.start.graph.voltmeters import LEAST_NOISE

# The noise of the sources' voltmeters flattens the slopes on them by a few percent, so those count for little.
SOURCE_TRUST = 0.5
# A shunt's usual size, as a share of the mean load: a capacitor bank, or the pi circuit of a tap of some percent.
SHUNT_SHARE = 0.1
# A switch gets this share of the usual impedance, so that it has an admittance.
SWITCH_SHARE = 1e-3
# A fit stalls against r = 0 or x = 0, so on its way an impedance may stray 45 degrees beyond them.
ANGLES_RAD = (-np.pi / 4, 3 * np.pi / 4)
# At most so many steps, each the boldest that takes this share off the misfit. None changes an impedance more than
# sevenfold. All were chosen on CIGRE's MV network with its switches closed.
STEPS, DAMPINGS, LEAST_PROGRESS, LONGEST_STEP = 8, (1e-4, 1e-2, 1.0), 1e-3, 2.0


@dataclass(frozen=True)
class Regression:
    """The phasors, on the differences between the sources and on the loads' currents."""

    sources: np.ndarray
    meters: np.ndarray
    loads: np.ndarray
    slopes: np.ndarray
    source_slopes: np.ndarray
    """Of the first source's voltage, which is not a regressor because its noise would bias all the others."""
    weights: np.ndarray
    products: np.ndarray
    """Of the regressors, summed over time."""
    usual_z_pu: float
    usual_shunt_pu: float

    @classmethod
    def of(cls, history: History, sources: np.ndarray, usual_z_pu: float) -> "Regression":
        """For a history in which every load reads a phasor, and every source a magnitude."""
        (magnitudes, angles), loads = history.voltmeters[0], history.loads
        read, in_magnitudes, in_angles = np.intersect1d(magnitudes.columns, angles.columns, return_indices=True)
        v_pu, s_mva = np.zeros(history.s_mva.shape, dtype=complex), history.s_mva[loads]
        v_pu[sources] = history.source_vm_pu[:, 0]
        v_pu[read] = np.exp(magnitudes.values[in_magnitudes] + 1j * angles.values[in_angles])
        meters, first = np.setdiff1d(read, sources), v_pu[sources[0]]
        series = np.vstack([first, v_pu[np.r_[meters, sources[1:]]] - first, (s_mva / v_pu[loads]).conj()])
        series -= series.mean(axis=1, keepdims=True)
        sums, count = series @ series.conj().T, 1 + len(meters)
        slopes = sums[:count, count:] @ np.linalg.pinv(sums[count:, count:], hermitian=True)
        noise = (sums[:count, :count] - slopes @ sums[count:, :count]) / (len(first) - len(sums))
        trust = np.r_[np.full(len(sources) - 1, SOURCE_TRUST), np.ones(len(loads))]
        return cls(
            sources,
            meters,
            loads,
            slopes=slopes[1:] + slopes[0],
            source_slopes=slopes[0],
            weights=np.linalg.inv(noise[1:, 1:] + LEAST_NOISE**2 * np.eye(len(meters))),
            products=sums[count:, count:] * np.outer(trust, trust),
            usual_z_pu=usual_z_pu,
            usual_shunt_pu=SHUNT_SHARE * np.abs(s_mva).sum(axis=0).mean(),
        )

    def fit(self, graph: Graph, shunts_pu: np.ndarray) -> "Mesh":
        """Levenberg-Marquardt on the logarithms of the impedances, so that a branch can near a short or an open."""
        least = SWITCH_SHARE * self.usual_z_pu

        def stepped(mesh: Mesh, damping: float) -> Mesh:
            z_step, shunt_step = np.split(mesh.step(damping), [len(graph.z_pu)])
            change = z_step / mesh.graph.z_pu
            log_z = np.log(mesh.graph.z_pu) + change / np.maximum(np.abs(change) / LONGEST_STEP, 1)
            z_pu = np.maximum(np.exp(log_z.real), least) * np.exp(1j * np.clip(log_z.imag, *ANGLES_RAD))
            return Mesh(self, replace(graph, z_pu=z_pu), mesh.shunts_pu + shunt_step)

        mesh = Mesh(self, replace(graph, z_pu=np.where(graph.z_pu == 0, least * (1 + 1j), graph.z_pu)), shunts_pu)
        for _ in range(STEPS):
            trials = (stepped(mesh, damping) for damping in DAMPINGS)
            better = next((trial for trial in trials if trial.misfit < (1 - LEAST_PROGRESS) * mesh.misfit), None)
            if better is None:
                break
            mesh = better
        return mesh


class Mesh:
    """A graph's misfit, and its derivatives by the impedances and then by a shunt at each meter.

    The shunts stand for capacitors, for charging, and for taps, whose pi circuit is a branch between two shunts.
    """

    def __init__(self, regression: Regression, graph: Graph, shunts_pu: np.ndarray) -> None:
        self.regression, self.graph, self.shunts_pu = regression, graph, shunts_pu
        points, sources, meters = np.eye(graph.points), regression.sources, regression.meters
        incidence = points[graph.from_points] - points[graph.to_points]
        currents = incidence / graph.z_pu[:, None]
        y_bus, free = incidence.T @ currents, np.setdiff1d(np.arange(graph.points), sources)
        y_bus[meters, meters] += shunts_pu
        self.z_bus = np.zeros_like(y_bus)
        self.z_bus[np.ix_(free, free)] = np.linalg.inv(y_bus[np.ix_(free, free)])
        from_sources = points[:, sources] - self.z_bus @ y_bus[:, sources]
        self.slopes = np.hstack([from_sources[:, 1:], -self.z_bus[:, regression.loads]])
        self.slopes += np.outer(from_sources.sum(axis=1), regression.source_slopes)
        error = regression.slopes - self.slopes[meters]
        self._pulls = regression.weights @ error @ regression.products
        self.misfit = np.vdot(error, self._pulls).real + np.sum(np.abs(shunts_pu / regression.usual_shunt_pu) ** 2)
        # A change of one element moves the meters by its `reach`, times the current in it or the voltage on it.
        self._reach = np.vstack([currents @ self.z_bus[:, meters], -self.z_bus[np.ix_(meters, meters)]])
        self._drive = np.vstack([currents @ self.slopes, self.slopes[meters]])

    def pull(self, reach: np.ndarray, drive: np.ndarray) -> np.ndarray:
        """How strongly the history asks for each of these changes."""
        return (reach.conj() @ self._pulls * drive.conj()).sum(axis=1)

    def coupling(self, reach: np.ndarray, drive: np.ndarray) -> np.ndarray:
        """The curvature between these changes and those of the present elements."""
        weights, products = self.regression.weights, self.regression.products
        return (reach.conj() @ (weights @ self._reach.T)) * (drive.conj() @ (self._drive @ products).T)

    @cached_property
    def curvature(self) -> np.ndarray:
        """Among the present elements. What the history leaves open stays within about its usual size."""
        curvature, sizes = self.coupling(self._reach, self._drive), self._sizes(self.regression.usual_z_pu)
        return curvature + np.diag(1 / sizes**2 + RIDGE * curvature.diagonal())

    def step(self, damping: float) -> np.ndarray:
        """Towards the best impedances and shunts."""
        restoring = np.pad(self.shunts_pu / self.regression.usual_shunt_pu**2, (len(self.graph.z_pu), 0))
        damped = self.curvature + np.diag(damping * self.misfit / self._sizes(0) ** 2)
        return np.linalg.solve(damped, self.pull(self._reach, self._drive) - restoring)

    def _sizes(self, added_z_pu: float) -> np.ndarray:
        return np.r_[np.abs(self.graph.z_pu) + added_z_pu, np.full(len(self.shunts_pu), self.regression.usual_shunt_pu)]
