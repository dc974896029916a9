"""A feeder with its low voltage has tens of thousands of nodes, so nothing may grow faster than they do."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse.linalg import splu

from gridse import InputError, Scenario, simulate
from gridse.invertible import sparse_map
from gridse.model.layout import Layout
from gridse.simulation import store
from gridse.simulation.dss.town import town_circuit
from gridse.solve.sweep import linear_equations
from gridse.tables.schema import Channel


@pytest.fixture(scope="module")
def town():
    return town_circuit(3, seed=0)


def test_a_town_has_its_houses_behind_delta_wye_substations(town):
    truth = simulate(town, Scenario(hours=24)).truth.dropna(subset="bus")
    assert (len(town.nodes), len(town.customers)) == (3 + 3 * 346, 300)
    assert truth.vm_pu.between(0.9, 1.1).all()
    np.testing.assert_allclose(truth.query("bus == 's0' and phase == 'a'").va_degree, -30, atol=2)


def test_a_model_may_have_50_000_nodes():
    channels = [Channel("p_mw", str(bus)) for bus in range(50_001)]
    assert len(Layout.of(channels[:-1], ["0"]).nodes) == 50_000
    with pytest.raises(InputError, match="the limit is 50,000"):
        Layout.of(channels, ["0"])


def test_simulating_and_writing_take_a_few_times_the_memory_of_the_states(town, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_CELLS", 50_000)
    simulate(town, Scenario(hours=1))  # loads the weather
    tracemalloc.start()
    try:
        simulation = simulate(town, Scenario(hours=200, meters="smart"))
        store.write_simulation(simulation, tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3.5 * simulation.exact.values.nbytes
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / store.TRUTH), simulation.truth)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / store.READINGS), simulation.readings)


def test_the_fixed_map_is_solved_both_ways_with_few_new_entries(town, monkeypatch):
    growths = []

    def counted_splu(matrix, *arguments, **options):
        factors = splu(matrix, *arguments, **options)
        growths.append(factors.nnz / matrix.nnz)
        return factors

    monkeypatch.setattr("gridse.equations.splu", counted_splu)
    network, count = town.network, len(town.nodes)
    v_pu = np.array([town.wiring.phasor_v(node) for node in town.nodes]) / (1000 * network.base_kv)
    loads = np.flatnonzero(network.rated_mva)
    fixed = sparse_map.SparseMap.of(linear_equations(network.grid, v_pu, loads), np.arange(2 * count))
    columns = torch.tensor(np.concatenate([network.grid.sources, loads, count + loads]))
    inputs = torch.linspace(0, 1e-3, len(columns), dtype=torch.float64)[None]
    torch.testing.assert_close(fixed.back(fixed(inputs)[:, columns], columns), inputs)
    assert len(growths) == 2 and max(growths) < 2.5
