"""Conductors and transformers learned from histories of known three-phase feeders."""

from dataclasses import replace

import numpy as np
import pytest
from unbalanced import MUTUAL_SHARE, TURNS, Street

from gridse.learn.start.graph import PhaseGraph, learn_phase_graph, learning, search, service_transformers


def learned(street: Street, *, angles: bool = False, sources: np.ndarray | None = None) -> PhaseGraph:
    """Checked for what a coupling promises."""
    sources, meters = np.arange(3) if sources is None else sources, len(street.phases)
    va_rad, variance = np.angle(street.v_pu / TURNS[street.phases]) * (1 if angles else np.nan), np.full(meters, 1e-6)
    found = learn_phase_graph(
        street.vm_pu, va_rad, variance, variance, street.s_mva, street.phases, street.sites, sources, va_rad[:, :0]
    )
    graph, coupling = found.graph, found.coupling
    assert sorted([*sources, *graph.to_points]) == list(range(graph.points))
    assert (coupling.phases[:meters] == street.phases).all()
    assert (coupling.phases[graph.from_points] == coupling.phases[graph.to_points]).all()
    assert len(set(zip(coupling.sites, coupling.phases, strict=True))) == graph.points
    for bundle in np.unique(coupling.bundles):
        starts, ends = (points[coupling.bundles == bundle] for points in (graph.from_points, graph.to_points))
        assert len(set(coupling.sites[starts])) == 1
        assert set(ends) == set(np.flatnonzero(coupling.sites == coupling.sites[ends[0]]))
    assert len(coupling.mutuals) == sum(size * (size - 1) // 2 for size in np.bincount(coupling.bundles))
    return found


def feeds(found: PhaseGraph, meters: int) -> np.ndarray:
    """Whether each conductor feeds each meter."""
    graph, below = found.graph, np.eye(found.graph.points, meters, dtype=bool)
    for start, end in zip(graph.from_points[::-1], graph.to_points[::-1], strict=True):
        below[start] |= below[end]
    return below[graph.to_points]


def error(street: Street, found: PhaseGraph) -> float:
    """Of the magnitudes that the graph predicts from the true currents, about each meter's mean."""
    z_pu, fed = np.diag(found.graph.z_pu), feeds(found, len(street.phases))
    z_pu[tuple(found.coupling.mutuals.T)] = z_pu[tuple(found.coupling.mutuals.T[::-1])] = found.coupling.mutual_z_pu
    missed_pu = (street.s_mva / street.v_pu).conj() @ (fed.T @ z_pu @ fed - street.z_pu)
    return float(np.sqrt(np.var((missed_pu / street.v_pu).real, axis=0).mean()))


def mates(transformers: np.ndarray) -> np.ndarray:
    return transformers[:, None] == transformers


@pytest.mark.parametrize("is_large", [False, True])
def test_the_primary_its_coupling_and_the_transformers(is_large, monkeypatch):
    for module in (search, learning) if is_large else ():
        monkeypatch.setattr(module, "REGION_NODES", 25)
    street = Street.of(std=2e-4)
    found, meters = learned(street), len(street.phases)
    graph, bundles, fed = found.graph, found.coupling.bundles, feeds(found, meters)
    subtrees = {frozenset(np.flatnonzero(fed[bundles == bundle].any(axis=0))) for bundle in bundles}
    for poles in ([2, 3], [4, 5], [3], [5], [1, 2, 3, 4, 5]):
        assert frozenset(np.flatnonzero(np.isin(street.poles, poles))) in subtrees
    assert found.mutual_share == pytest.approx((MUTUAL_SHARE, MUTUAL_SHARE), abs=0.03)
    assert error(street, found) < 5e-5
    transformers = service_transformers(graph.from_points, graph.to_points, graph.z_pu, bundles, meters)
    np.testing.assert_array_equal(mates(transformers), mates(street.transformers))


def test_each_acting_tap_feeds_its_own_zone():
    street = Street.of(customers=4, regulated=(2, 3))
    fed = feeds(learned(street), len(street.phases))
    for phase in range(3):
        assert (fed == (np.isin(street.poles, (2, 3)) & (street.phases == phase))).all(axis=1).any()


def test_polyphase_sites_legs_gaps_and_a_source_without_a_voltmeter():
    street = Street.of(std=2e-4)
    sites = street.sites.copy()
    sites[4] = sites[3]
    street.vm_pu[:, [0, 1, 2, 20]] = np.nan
    street.vm_pu[np.random.default_rng(0).random(street.vm_pu.shape) < 0.03] = np.nan
    assert error(street, learned(replace(street, sites=sites))) < 3e-4
    sites[[11, 13]] = sites[9]
    learned(replace(street, sites=sites), angles=True)


def test_two_sources_feed_their_own_meters():
    one, other = (Street.of((-1, 0, 1), seed=seed) for seed in range(2))
    meters, parts = len(one.phases), ("phases", "s_mva", "v_pu", "vm_pu")
    both = {name: np.concatenate([getattr(one, name), getattr(other, name)], axis=-1) for name in parts}
    street = replace(one, sites=np.r_[one.sites, other.sites + meters], **both)
    found = learned(street, sources=np.r_[0:3, meters : meters + 3])
    is_first = found.graph.from_points < 3
    assert feeds(found, 2 * meters)[is_first].any(axis=0).tolist() == [3 <= each < meters for each in range(2 * meters)]


@pytest.mark.parametrize("hours", [1, 48])
@pytest.mark.parametrize("lacking", ["nothing", "voltages", "powers", "a phase's voltages"])
def test_histories_that_say_little_still_connect_every_meter(lacking, hours):
    street = Street.of((-1, 0), hours=hours)
    street.vm_pu[:, {"voltages": slice(None), "a phase's voltages": street.phases == 1}.get(lacking, [])] = np.nan
    learned(replace(street, s_mva=street.s_mva * (lacking != "powers")))


def test_one_transformer_may_feed_a_whole_network_of_cables():
    # 800 kVA, and then a cable with two services. The second source has only a medium-voltage line.
    starts, ends = np.array([0, 5, 6, 6, 3]), np.array([5, 6, 1, 2, 4])
    z_pu = np.array([0.015 + 0.15j, 0.2 + 0.04j, 0.3 + 0.03j, 0.4 + 0.03j, 0.004 + 0.008j])
    assert service_transformers(starts, ends, z_pu, np.array([7, 3, 9, 4, 1]), 5).tolist() == [-1, 7, 7, -1, -1]
