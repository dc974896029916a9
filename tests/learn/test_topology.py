"""Graphs learned from histories of known networks."""

from dataclasses import dataclass, replace

import numpy as np
import pandapower as pp
import pytest

from gridse.learn.start.graph import Graph, learn_graph, search
from gridse.simulation.radial import NOMINAL_KV, radial_net

PHASOR_STD, SMART_STD = 1e-3, 2e-3


def radial(buses: int, seed: int = 0) -> tuple[Graph, np.ndarray]:
    """A random feeder's true graph, and its rated loads."""
    net = radial_net(buses, seed)
    z_pu = (net.line.r_ohm_per_km + 1j * net.line.x_ohm_per_km).to_numpy() / NOMINAL_KV**2
    rated_mva = np.zeros(buses, dtype=complex)
    rated_mva[net.load.bus] = net.load.p_mw + 1j * net.load.q_mvar
    return Graph(buses, net.line.from_bus.to_numpy(int), net.line.to_bus.to_numpy(int), z_pu, 1.3), rated_mva


def z_bus(graph: Graph, sources: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """How each point's voltage follows the currents, and the sources."""
    incidence = np.eye(graph.points)[graph.from_points] - np.eye(graph.points)[graph.to_points]
    y_pu = incidence.T @ (incidence / (graph.z_pu[:, None] + 1e-9))
    free, z_pu = np.setdiff1d(np.arange(graph.points), sources), np.zeros_like(y_pu)
    z_pu[np.ix_(free, free)] = np.linalg.inv(y_pu[np.ix_(free, free)])
    return z_pu, (np.eye(graph.points) - z_pu @ y_pu)[:, sources]


def wander(rng: np.random.Generator, hours: int, columns: int, memory: float) -> np.ndarray:
    series = rng.standard_normal((hours, columns))
    for hour in range(1, hours):
        series[hour] = memory * series[hour - 1] + np.sqrt(1 - memory**2) * series[hour]
    return series


@dataclass(frozen=True)
class Case:
    """A network's exact history, and what is read of it."""

    v_pu: np.ndarray
    s_mva: np.ndarray
    sources: list[int]
    vm_pu: np.ndarray
    va_rad: np.ndarray
    std: float

    @classmethod
    def of(cls, graph, rated_mva, *, std=PHASOR_STD, sources=(0,), hours=3000, spread=0.35, source_std=0.005):
        rng, sources, size = np.random.default_rng(0), list(sources), (hours, len(rated_mva))
        curve = 0.6 + 0.15 * np.sin(np.arange(hours) * 2 * np.pi / 24)[:, None]
        own, q_ratio = (np.exp(spread * wander(rng, *size, 0.6)) for _ in range(2))
        s_mva = curve * own * (rated_mva.real + 1j * rated_mva.imag * q_ratio)
        z_pu, from_sources = z_bus(graph, sources)
        v_pu = open_pu = (1.02 + source_std * wander(rng, hours, len(sources), 0.98)) @ from_sources.T
        for _ in range(12):
            v_pu = open_pu - (s_mva / v_pu).conj() @ z_pu
        vm_pu, va_rad = (part + std * rng.standard_normal(size) for part in (np.abs(v_pu), np.angle(v_pu)))
        return cls(v_pu, s_mva, sources, vm_pu, va_rad, std)

    def smart(self) -> "Case":
        """Magnitudes at the customers and the sources."""
        is_read = self.s_mva.any(axis=0) | np.isin(np.arange(self.s_mva.shape[1]), self.sources)
        return replace(self, vm_pu=np.where(is_read, self.vm_pu, np.nan), va_rad=self.va_rad * np.nan)

    def learn(self) -> Graph:
        """The learned graph, checked for what every graph promises."""
        nodes = self.s_mva.shape[1]
        variance = np.full(nodes, max(self.std**2, 1e-18))
        graph = learn_graph(
            self.vm_pu, self.va_rad, variance, variance, self.s_mva, np.array(self.sources), self.vm_pu[:, :0]
        )
        forest = graph.points - len(self.sources)
        fed = set(self.sources)
        for start, end in zip(graph.from_points[:forest], graph.to_points[:forest], strict=True):
            assert start in fed and end not in fed
            fed.add(end)
        assert fed == set(range(graph.points))
        assert (graph.z_pu.real >= 0).all() and (graph.z_pu.imag >= 0).all() and 0 < graph.x_over_r < np.inf
        assert (np.bincount(np.r_[graph.from_points, graph.to_points])[nodes:] >= 3).all()
        return graph

    def error(self, graph: Graph, *, angles: bool = True) -> float:
        """The RMS error of the voltages that the graph predicts at the voltmeters, about its mean."""
        nodes, (z_pu, from_sources) = self.s_mva.shape[1], z_bus(graph, self.sources)
        drops = (self.s_mva / self.v_pu).conj() @ z_pu[:nodes, :nodes]
        predicted = self.v_pu[:, self.sources] @ from_sources[:nodes].T - drops
        errors = predicted - self.v_pu if angles else np.abs(predicted) - np.abs(self.v_pu)
        return float(np.sqrt(np.var(errors[:, np.isfinite(self.vm_pu).any(axis=0)], axis=0).mean()))


def pairs(graph: Graph) -> set[frozenset[int]]:
    return set(map(frozenset, zip(graph.from_points, graph.to_points, strict=True)))


def subtrees(graph: Graph, nodes: int) -> list[frozenset[int]]:
    """The nodes below each point of a forest."""
    below = [{point} & set(range(nodes)) for point in range(graph.points)]
    for start, end in zip(graph.from_points[::-1], graph.to_points[::-1], strict=True):
        below[start] |= below[end]
    return list(map(frozenset, below))


def test_a_random_feeder_drops_about_five_percent():
    net = radial_net(30, 1)
    pp.runpp(net, numba=False)
    assert len(net.line) == 29
    assert 1.02 - net.res_bus.vm_pu.min() == pytest.approx(0.05, rel=0.1)


def test_exact_phasors_give_the_exact_feeder():
    true, rated_mva = radial(40)
    graph = Case.of(true, rated_mva, std=0).learn()
    assert pairs(graph) == pairs(true)
    np.testing.assert_allclose(graph.z_pu[np.argsort(graph.to_points)], true.z_pu, rtol=0.01)


def test_junctions_are_inferred_where_lines_fork():
    true, rated_mva = radial(40)
    case, kept = Case.of(true, rated_mva, std=0), np.r_[0, np.flatnonzero(rated_mva)]
    graph = Case(case.v_pu[:, kept], case.s_mva[:, kept], [0], case.vm_pu[:, kept], case.va_rad[:, kept], 0).learn()
    forks = np.flatnonzero(np.bincount(true.from_points) > 1)
    assert graph.points - len(kept) == len(np.setdiff1d(forks, kept)) > 0


def test_noisy_meters_predict_far_below_their_noise():
    phasors = Case.of(*radial(50, 1))
    smart = Case.of(*radial(50, 1), std=SMART_STD).smart()
    assert phasors.error(phasors.learn()) < 5e-5
    assert smart.error(smart.learn()) < 3e-4


def test_a_large_feeder_is_learned_a_region_at_a_time(monkeypatch):
    monkeypatch.setattr(search, "REGION_NODES", 35)
    case = Case.of(*radial(80))
    assert case.error(case.learn()) < 6e-5


def test_many_feeders_on_one_bus_with_more_meters_than_snapshots():
    feeders = [radial(30, seed) for seed in range(12)]
    starts, ends = (
        np.concatenate([np.where(points > 0, points + 29 * place, 0) for place, points in enumerate(side)])
        for side in ([graph.from_points for graph, _ in feeders], [graph.to_points for graph, _ in feeders])
    )
    true = Graph(1 + len(ends), starts, ends, np.concatenate([graph.z_pu for graph, _ in feeders]), 1.3)
    case = Case.of(true, np.concatenate([[0], *(rated_mva[1:] for _, rated_mva in feeders)]), hours=200).smart()
    assert case.error(case.learn(), angles=False) < PHASOR_STD / 6


def test_voltmeters_that_are_silent_for_whole_days():
    case = Case.of(*radial(30), std=2e-4, hours=1200).smart()
    case.vm_pu[:, 1:][(np.random.default_rng(1).random((50, 29)) < 0.15).repeat(24, axis=0)] = np.nan
    assert case.error(case.learn(), angles=False) < 2e-4


def test_gaps_lone_angles_and_loads_without_voltmeters():
    case, rng = Case.of(*radial(40)), np.random.default_rng(1)
    case.vm_pu[rng.random(case.vm_pu.shape) < 0.1] = np.nan
    case.vm_pu[:, 3::4] = case.va_rad[:, 5:] = np.nan
    assert case.error(case.learn()) < 2e-4


def test_the_stated_noise_may_be_far_too_large():
    case = Case.of(*radial(30), std=2e-4)
    assert pairs(replace(case, std=1e-2).learn()) == pairs(case.learn())


@pytest.mark.parametrize("acts", [False, True])
def test_a_regulator_feeds_one_subtree(acts):
    true, rated_mva = radial(20)
    case, regulated = Case.of(true, rated_mva), min(subtrees(true, 20), key=lambda nodes: abs(len(nodes) - 7))
    load_mw = case.s_mva.real[:, list(regulated)].sum(axis=1, keepdims=True)
    case.vm_pu[:, list(regulated)] *= 1 + 0.00625 * (np.round(5 * load_mw / load_mw.mean()) if acts else 8)
    graph = case.learn()
    assert regulated in subtrees(graph, 20)
    assert len(graph.z_pu) == graph.points - 1


def test_unmetered_loads_close_no_loop():
    case = Case.of(*radial(20))
    case.s_mva[:, ::5] = 0
    graph = case.learn()
    assert len(graph.z_pu) == graph.points - 1


def test_a_source_without_a_voltmeter():
    case = Case.of(*radial(30, 3), std=SMART_STD / 4).smart()
    case.vm_pu[:, 0] = np.nan
    assert case.error(case.learn()) < 4e-4


@pytest.mark.parametrize("reads_source", [False, True])
def test_a_single_customer(reads_source):
    true = Graph(2, np.array([0]), np.array([1]), np.array([1 + 0.4j]), 0.4)
    case = Case.of(true, np.array([0, 0.006 + 0.002j]), std=2e-4).smart()
    case.vm_pu[:, 0] += 0 if reads_source else np.nan
    assert case.learn().z_pu.real == pytest.approx([1], rel=0.1)


@pytest.mark.parametrize("reads_second", [False, True])
def test_two_sources_feed_their_own_trees(reads_second):
    (one, first_mva), (other, second_mva) = radial(15, 1), radial(15, 2)
    ends = np.r_[one.from_points, other.from_points + 15], np.r_[one.to_points, other.to_points + 15]
    case = Case.of(Graph(30, *ends, np.r_[one.z_pu, other.z_pu], 1.3), np.r_[first_mva, second_mva], sources=(0, 15))
    case.vm_pu[:, 15] += 0 if reads_second else np.nan
    graph = case.learn()
    assert subtrees(graph, 30)[15] == set(range(15, 30))
    assert case.error(graph) < (1e-4 if reads_second else 5e-4)


def test_a_line_fed_from_both_ends():
    true = Graph(8, np.arange(7), np.arange(1, 8), np.full(7, 0.01 + 0.02j), 2.0)
    case = Case.of(true, np.r_[0, np.full(6, 0.5 + 0.2j), 0], sources=(0, 7))
    graph = case.learn()
    assert pairs(graph) == pairs(true)
    assert case.error(graph) < 1e-4


def test_loops_are_closed():
    ring = Graph(10, np.arange(10), (np.arange(10) + 1) % 10, np.full(10, 0.01 + 0.02j), 2.0).closed(2, 7, 0.02 + 0.02j)
    case = Case.of(ring, np.r_[0, np.full(9, 0.5 + 0.2j)])
    graph = case.learn()
    assert pairs(graph) == pairs(ring)
    assert case.error(graph) < 3e-4


@pytest.mark.parametrize("std", [0, SMART_STD])
@pytest.mark.parametrize("poor", [{"spread": 0}, {"hours": 48}, {"source_std": 0}], ids=str)
def test_poor_histories_give_sane_graphs(poor, std):
    case = Case.of(*radial(20), std=std, **{"hours": 500} | poor)
    assert case.error(case.learn()) < 1.5e-3
    # Magnitudes cannot tell r from x while the power factor is constant, so the angles are not known.
    assert case.smart().error(case.smart().learn(), angles=False) < 1e-3


@pytest.mark.parametrize("hours", [1, 2, 48])
@pytest.mark.parametrize("lacking", ["nothing", "voltages", "powers", "reactive powers", "variation"])
def test_histories_that_say_little_still_connect_every_node(lacking, hours):
    case = Case.of(*radial(10), hours=hours)
    changes = {
        "nothing": {},
        "voltages": {"vm_pu": case.vm_pu * np.nan, "va_rad": case.va_rad * np.nan},
        "powers": {"s_mva": case.s_mva * 0},
        "reactive powers": {"s_mva": case.s_mva.real + 0j},
        "variation": {name: getattr(case, name)[[0] * hours] for name in ("vm_pu", "va_rad", "s_mva")},
    }
    replace(case, **changes[lacking]).learn()


def test_learning_repeats_exactly():
    case = Case.of(*radial(20), hours=500)
    np.testing.assert_array_equal(case.learn().z_pu, case.learn().z_pu)
