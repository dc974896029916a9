"""The two solvers, on true networks: against pandapower and OpenDSS, and against each other."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from circuits import BASES, LATERALS, MIXED, MIXED_BASES, TRUNK

from gridse import Scenario, simulate
from gridse.learn.start.flow_meters import meters_at, named
from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.problem import GROWTHS, Detail, Figure, Problem, State
from gridse.model.remainder import Remainder
from gridse.network.dss.circuit import Circuit
from gridse.network.feeder import Feeder
from gridse.network.grid import Grid
from gridse.network.tree import INFEED
from gridse.simulation.builtin import build_net
from gridse.solve import reference, tuned
from gridse.tables.schema import POWERS, Channel


def two_infeeds():
    net = build_net("bus8")
    pp.create_ext_grid(net, 7, vm_pu=1.03, va_degree=-1)
    return net


def fed_from_below():
    """A transformer whose low side is the nearer to the source."""
    net = build_net("bus8")
    pp.create_load(net, high := pp.create_bus(net, 33, name="high"), 0.4, 0.1)
    pp.create_transformer_from_parameters(net, high, 4, 5, 34, 11, 0.5, 6, 3, 0.2, shift_degree=150)
    return net


NETS = {
    "bus8": lambda: build_net("bus8"),
    "two infeeds": two_infeeds,
    "fed from below": fed_from_below,
    "open switches": lambda: pn.create_cigre_network_mv("pv_wind"),
    "case14": pn.case14,
    "ieee123": lambda: build_net("ieee123"),
}


CIRCUITS = {
    "three phases": TRUNK + LATERALS + BASES,
    "every part": MIXED + MIXED_BASES,
    "a loop of three phases": TRUNK + LATERALS + "New Line.tie bus1=5 bus2=1 linecode=wire length=0.9\n" + BASES,
}


@cache
def known(name):
    """A problem with the true network and a meter of every kind, and another solver's value for each channel."""
    return of_circuit(name) if name in CIRCUITS else of_net(name)


def of_circuit(name):
    circuit = Circuit.from_script(CIRCUITS[name], "circuit")
    network, exact = circuit.network, simulate(circuit, Scenario(hours=20)).exact
    true = dict(zip(exact.channels, exact.values[-1], strict=True))
    for quantity, line in (("p_mw", None), ("q_mvar", circuit.head[0][0])):
        phases = [c for c in true if (c.quantity, c.line) == (quantity, line) and c.bus in (None, "s")]
        true[phases[0]._replace(phase=None)] = sum(true[channel] for channel in phases)
    meters = named([c for c in true if c.line or (c.bus == "s" and c.quantity in POWERS)], network)
    loads = np.array([network.nodes.index(node) for node in circuit.customers])
    return problem_of(network.nodes, network.grid, true, loads, meters, network.source_pu)


def of_net(name):
    feeder = Feeder.from_net(NETS[name](), name)
    network, net = replace(feeder.network, end_nodes=None), feeder.net  # closed switches as one point
    grid, results = Grid.of(network, network.nodes, network.sources), net.res_bus.loc[feeder.bus_labels.index].copy()
    results["q_mvar"] -= net.res_shunt.q_mvar.groupby(net.shunt.bus).sum().reindex(results.index, fill_value=0)
    results["va_degree"] -= net.ext_grid.va_degree.iloc[0]
    true = {
        Channel(quantity, node.bus): row[quantity]
        for node, (_, row) in zip(network.nodes, results.iterrows(), strict=True)
        for quantity in ("p_mw", "q_mvar", "vm_pu", "va_degree")
    }
    source = network.sources[0]
    places = {Channel(name, network.nodes[source].bus): (source, INFEED, -1) for name in ("p_mw", "q_mvar")}
    for branch, side, buses in ((0, "from", grid.branches.from_points), (2, "to", grid.branches.to_points)):
        for quantity, unit in (("p_mw", 1), ("q_mvar", 1), ("i_ka", grid.ka_per_pu[branch])):
            channel = Channel(quantity, line=network.lines[branch], side=side)
            places[channel] = buses[branch], branch, unit
            true[channel] = net.res_line[quantity.replace("_", f"_{side}_")][feeder.line_labels.index[branch]]
    loads = np.flatnonzero(network.injecting)
    return problem_of(network.nodes, grid, true, loads, meters_at(places), np.abs(network.source_v_pu))


def problem_of(nodes, grid, true, loads, meters, source_pu):
    rng, count = np.random.default_rng(0), len(nodes)
    mean_mva = np.array([[true[nodes[load].channel(name)] for name in POWERS] for load in loads])
    size_mva = np.hypot(*mean_mva.T) + 1e-3
    loadings_mva = 0.1 * size_mva[:, None, None] * rng.normal(0.5, 1, (len(loads), 2, FACTORS))
    own_covariance = np.square(0.2 * size_mva)[:, None, None] * np.array([[1, 0.3], [0.3, 0.5]])
    problem = Problem(
        nodes=nodes,
        channels=tuple(true),
        grid=grid,
        loads=LoadPrior(loads, 0.9 * mean_mva, loadings_mva, own_covariance, size_mva),
        meters=meters,
        node_meters=NodeMeters.ideal(count),
        source_pu=source_pu + 0.003,
        source_variance=np.full(len(source_pu), 0.005**2),
        unbalance_variance=0.001**2,
        doubt=np.zeros((count, 2, GROWTHS)),
        load_variance=np.zeros(count),
        usual_range=np.stack([np.tile([0.99, -0.01], (count, 1)), np.tile([1.01, 0.01], (count, 1))]),
    )
    return problem, np.array(list(true.values()))


def solvers(problem):
    return {
        "reference": lambda *arrays, **options: reference.solve(problem, *arrays, **options),
        "float64": tuned.Kernel(problem, np.float64),
        "float32": tuned.Kernel(problem, np.float32),
    }


@pytest.mark.parametrize("solver", ["reference", "float64"])
@pytest.mark.parametrize("name", [*NETS, *CIRCUITS])
def test_exact_inputs_give_the_true_power_flow(name, solver):
    problem, true = known(name)
    inputs = [*problem.load_columns.flat, *problem.voltage_columns[problem.grid.sources, 0]]
    z = np.full((1, len(true)), np.nan)
    z[0, inputs] = true[inputs]
    found = solvers(problem)[solver](z, np.full_like(z, 1e-10), None, most_steps=20, details=True)
    by_node = true[: 4 * len(problem.nodes)].reshape(-1, 4).T
    np.testing.assert_allclose(
        found.states[[State.p_mw, State.q_mvar, State.vm_pu, State.va_degree], 0], by_node, atol=1e-6
    )
    metered = found.detail(Detail.metered)[problem.tree.meter_points, 0]
    np.testing.assert_allclose(metered, true[problem.meter_columns], atol=1e-6)
    assert found.figures[0, Figure.redundancy] == (2 if name in CIRCUITS else 0)


def test_the_reference_describes_a_feeder_without_flow_meters():
    problem, true = known("bus8")
    bare = replace(problem, meters=meters_at({}))
    found = reference.solve(bare, true[None], None, None, most_steps=20, details=True)
    np.testing.assert_allclose(np.abs(found.phasor(Detail.v))[bare.node_points], found.states[State.vm_pu].T, atol=1e-6)


def noisy(name, count, missing):
    """The problem with shifted taps and loads and a twin in doubt, and readings with gaps and some weak ones."""
    (problem, true), rng = known(name), np.random.default_rng(1)
    tap_std = np.where(np.isin(np.arange(len(problem.grid.labels)), [0, 3]), 0.002, 0.0)
    problem = replace(
        problem,
        grid=replace(problem.grid, tap_std=tap_std),
        meters=replace(problem.meters, variance=np.square(0.003 * true[problem.meter_columns])),
        doubt=np.full(problem.doubt.shape, 1e-9),
        node_meters=NodeMeters(
            *np.outer([0.001, 0.002, 0.0015, 1e-8, 0.01], rng.uniform(0.9, 1.1, len(problem.nodes)))
        ),
        load_variance=problem.load_variance + 1e-8,
        shifted_loads=np.arange(len(problem.loads.buses)),
        remainder=Remainder(np.array([0.03, 0]), rng.normal(0, 3e-4, (2, len(tap_std)))) if missing else Remainder(),
    )
    std = np.maximum(problem.std_rules[:, 0] * np.abs(true), problem.std_rules[:, 1]) * np.ones((count, 1))
    std[rng.random(std.shape) < missing / 2] *= 20
    z = true + std * rng.standard_normal(std.shape)
    z[rng.random(z.shape) < missing] = np.nan
    return problem, z, std, rng.normal(0, 0.001, (count, problem.shift_count))


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("name", [*NETS, *CIRCUITS])
def test_the_kernel_holds_to_the_reference(name, missing):
    problem, *arrays = noisy(name, 2 if name == "ieee123" else 6, missing)
    found = {key: solve(*arrays, most_steps=20, details=True) for key, solve in solvers(problem).items()}
    plain, double, single = found.values()
    np.testing.assert_allclose(double.states, plain.states, rtol=2e-3, atol=2e-5)
    np.testing.assert_allclose(double.figures[:, : Figure.step], plain.figures[:, : Figure.step], rtol=0.01, atol=1e-4)
    np.testing.assert_allclose(*(one.figures[:, Figure.log_determinant] for one in (double, plain)), atol=0.02)
    # The reference has no nu above a source, and at a tap it is that of the far side.
    for rows, points in ((slice(Detail.nu), problem.tree.role == 1), (slice(None), problem.tree.branch_points)):
        ours, theirs = (one.details[rows, points] for one in (double, plain))
        size = np.abs(theirs).max(axis=(1, 2), keepdims=True) + 1e-12
        np.testing.assert_allclose(ours / size, theirs / size, atol=0.01)
    meters = np.ix_([Detail.metered, Detail.meter_score, Detail.meter_score + 1], problem.tree.meter_points)
    np.testing.assert_allclose(double.details[meters], plain.details[meters], rtol=0.02, atol=1e-3)
    if not len(problem.tree.ties):
        np.testing.assert_allclose(single.states[State.vm_pu], plain.states[State.vm_pu], atol=2e-5)
        stds = [State.vm_pu_std, State.va_degree_std, State.p_mw_std]
        np.testing.assert_allclose(single.states[stds], plain.states[stds], rtol=0.02, atol=1e-6)
