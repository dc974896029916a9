"""A large feeder is fitted region by region. Here the regions are made small instead."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_honest, scored

from gridse import InputError, Scenario, Settings, simulate, train
from gridse.evaluation.panel import wrong_network
from gridse.learn import history
from gridse.learn.fit import regions
from gridse.network.arrays import Branches
from gridse.network.coupling import Coupling
from gridse.network.grid import Grid
from gridse.simulation.radial import radial_net


def grid_of(ends, sources):
    none = np.zeros(len(ends))
    branches = Branches(*ends.T, none + 1, none, none + 1)
    shunt_pu, coupling = np.zeros(ends.max() + 1), Coupling.none(ends.max() + 1, len(ends))
    return Grid(shunt_pu, np.array(sources), none[: len(sources)], branches, ("",) * len(ends), *[none] * 3, coupling)


@given(st.integers(0, 999), st.integers(0, 4), st.sampled_from([[0], [0, 7]]))
def test_regions_share_out_the_feeder_and_meet_only_at_their_roots(seed, loops, sources):
    rng, fed = np.random.default_rng(seed), np.arange(1, 900)
    ends = np.column_stack([np.where(rng.random(len(fed)) < 0.8, fed - 1, rng.integers(fed)), fed])
    ends = rng.permuted(np.vstack([ends, rng.choice(900, (loops, 2), replace=False)]), axis=1)
    found = regions.regions_of(grid_of(ends, sources), np.arange(5), fed[:: 1 + seed % 9], fed)
    assert sorted(np.concatenate([one.buses for one in found])) == list(range(900))
    assert sorted(np.concatenate([one.branches for one in found])) == list(range(len(ends)))
    roots = [next(iter(one.root), None) for one in found]
    assert roots[-1] is None and set(sources) <= set(found[-1].buses) and (len(found) > 1 or loops or sources[1:])
    for place, one in enumerate(found):
        assert set(ends[one.branches].flat) <= {*one.buses, *one.root} and set(one.cuts) <= set(roots[:place])
        assert not len(one.root) or nx.is_connected(nx.Graph(ends[one.branches].tolist()))


def test_a_mesh_too_large_to_fit_is_refused():
    ring = np.column_stack([np.arange(5000), np.roll(np.arange(5000), 1)])
    with pytest.raises(InputError, match=r"joined by loops.*limit is 4,000"):
        regions.regions_of(grid_of(ring, [0]), np.arange(0), np.arange(60), np.arange(60))


@pytest.mark.parametrize(("meters", "has_network"), [("phasor", False), ("smart", True)])
def test_a_fit_by_regions_is_nearly_as_good_as_a_whole_one(meters, has_network, monkeypatch):
    simulation = simulate(radial_net(60, 1), Scenario(hours=1700))
    network, errors_pu = wrong_network(simulation.feeder) if has_network else None, []
    for most in (100, 25):
        monkeypatch.setattr(regions, "USUAL_BUSES", most)
        monkeypatch.setattr(regions, "LEAST_BUSES", 8)
        estimator = train(simulation.read(meters), "0", network=network, settings=Settings(steps=1))
        held_out = simulation.rows(estimator.held_out(simulation.exact.timestamps))
        record = scored(estimator, held_out, held_out.read("smart"))
        errors_pu.append(record["error_pu"])
    assert len(regions.regions_of(estimator.twin.problem.grid, np.arange(0), np.arange(60), np.arange(60))) > 2
    assert errors_pu[1] < 1.15 * errors_pu[0]
    assert_honest(record, high=1)


def test_exact_meters_neither_mislead_a_fit_by_regions_nor_fail_its_test(monkeypatch):
    monkeypatch.setattr(regions, "USUAL_BUSES", 25)
    monkeypatch.setattr(regions, "LEAST_BUSES", 8)
    simulation = simulate(radial_net(60, 1), Scenario(hours=1000, noise=0))
    estimator, some = train(simulation.read("phasor"), "0", settings=Settings(steps=1)), simulation.rows(slice(100))
    assert scored(estimator, some, some.read("injections"))["error_pu"] < 5e-5
    assert scored(estimator, some, some.read("phasor"))["rejected"].empty


@pytest.mark.parametrize("kept", ["head", "no Q", "no voltmeter"])
def test_thin_histories_train_by_regions_too(kept, monkeypatch):
    for name, size in {"USUAL_BUSES": 25, "THIN_BUSES": 25, "LEAST_BUSES": 8}.items():
        monkeypatch.setattr(regions, name, size)
    simulation = simulate(radial_net(60, 1), Scenario(hours=500))
    is_kept = {
        "head": lambda c: c.line or c.bus == "0",
        "no Q": lambda c: c.quantity != "q_mvar",
        "no voltmeter": lambda c: c.quantity != "vm_pu" or c.bus == "0",
    }[kept]
    smart = simulation.read("smart")
    readings = smart.select(list(filter(is_kept, smart.channels)))
    record = scored(train(readings, network=simulation.feeder, settings=Settings(steps=1)), simulation, readings)
    assert record["error_pu"] < 4e-3 and record["vm_coverage"] > 0.75  # one twin errs alike in all hours


def test_a_feeder_too_large_to_learn_needs_a_network(short_bus8, monkeypatch):
    monkeypatch.setattr(history, "MAX_LEARNED_NODES", 7)
    with pytest.raises(InputError, match="50,000 with a network"):
        train(short_bus8.read("smart"), "1")
