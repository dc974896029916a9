"""Close loops where a phasor history plainly contradicts every tree."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.impedances import RIDGE
from gridse.learn.start.graph.mesh import Mesh, Regression

# Every pair of points is a candidate, so a round costs the fourth power of their number: some seconds at the most.
MOST_POINTS = 200
# The regression needs some snapshots for each of its slopes.
SNAPSHOTS_PER_NODE = 5
# Loops are kept if they leave at most this share of the tree's excess. Regulators and unmetered loads leave more.
PLAIN_SHARE = 0.25
# An excess that is not worth a loop: a tenth of one meter's noise variance over some months of hours.
SMALL_EXCESS = 500.0
# Each branch must take this share, over the number of nodes, off the excess. Chosen on CIGRE MV and IEEE 14.
BRANCH_SHARE = 1.5
# How many of the likeliest changes are fitted in full.
TRIES = 5
# A tree bends to imitate many loops, and straightens only once several are closed. Small networks can afford that.
MOST_AT_ONCE, SMALL_NODES = 8, 40
# A larger network is searched only if its first loop leaves at most this share. Regulators leave over 0.9.
FIRST_LOOP_SHARE = 0.75
# A round must take a hundredth off the excess, which ends the search.
LEAST_GAIN = 0.01


def with_loops(history: History, forest: Graph, sources: np.ndarray) -> Graph:
    """The forest, or a meshed graph that explains the history far better."""
    (magnitudes, angles), (nodes, snapshots) = history.voltmeters[0], history.s_mva.shape
    is_read = (
        np.isin(np.r_[history.loads, sources], magnitudes.columns).all()
        and np.isin(history.loads, angles.columns).all()
    )
    if not (is_read and forest.z_pu.any() and forest.points <= MOST_POINTS and snapshots >= SNAPSHOTS_PER_NODE * nodes):
        return forest
    regression = Regression.of(history, sources, np.median(np.abs(forest.z_pu[forest.z_pu != 0])))
    mesh = regression.fit(forest, np.zeros(len(regression.meters)))
    wanted = PLAIN_SHARE * _excess(mesh)
    if wanted < SMALL_EXCESS or (nodes > SMALL_NODES and _excess(_closed(mesh)) > FIRST_LOOP_SHARE * _excess(mesh)):
        return forest
    at_once = 1
    while at_once <= (MOST_AT_ONCE if nodes <= SMALL_NODES else 1) and _excess(mesh) > SMALL_EXCESS:
        trial = mesh
        for _ in range(at_once):
            trial = _closed(trial)
        trial = _pruned(trial, nodes)
        mesh, at_once = (trial, 1) if _cost(trial, nodes) < _cost(mesh, nodes) - LEAST_GAIN else (mesh, 2 * at_once)
    if len(mesh.graph.z_pu) <= mesh.graph.points - len(sources) or _excess(mesh) >= wanted:
        return forest
    return mesh.graph.oriented(sources)


def _excess(mesh: Mesh) -> float:
    """The misfit beyond the one unit for each slope that noise leaves, and never less than a small excess."""
    return max(mesh.misfit - mesh.regression.slopes.size, 0) + SMALL_EXCESS


def _cost(mesh: Mesh, nodes: int) -> float:
    return np.log(_excess(mesh)) + BRANCH_SHARE * len(mesh.graph.z_pu) / nodes


def _closed(mesh: Mesh) -> Mesh:
    """With the best new branch."""
    trials = (mesh.regression.fit(graph, mesh.shunts_pu) for graph in islice(_closings(mesh), TRIES))
    return min(trials, key=lambda trial: trial.misfit, default=mesh)


def _closings(mesh: Mesh) -> Iterator[Graph]:
    """The graph with each new branch, in the order of a score test that lets all other elements follow."""
    graph, regression, z_bus = mesh.graph, mesh.regression, mesh.z_bus
    is_new = np.triu(np.ones(z_bus.shape, dtype=bool), 1)
    is_new[graph.from_points, graph.to_points] = is_new[graph.to_points, graph.from_points] = False
    pairs, covariance, step = np.argwhere(is_new), np.linalg.inv(mesh.curvature), mesh.step(0)
    pull, curvature = np.empty(len(pairs), dtype=complex), np.empty(len(pairs))
    for some in np.array_split(np.arange(len(pairs)), graph.points // 10 + 1):  # to bound the memory
        one, other = pairs[some].T
        reach, drive = (z_bus[one] - z_bus[other])[:, regression.meters], mesh.slopes[one] - mesh.slopes[other]
        coupling = mesh.coupling(reach, drive)
        own = np.vecdot(reach, reach @ regression.weights.T) * np.vecdot(drive, drive @ regression.products)
        curvature[some] = (own * (1 + RIDGE) - np.vecdot(coupling, coupling @ covariance)).real
        pull[some] = mesh.pull(reach, drive) - coupling @ step
    for pair in sorted(
        np.flatnonzero((curvature > 0) & (pull != 0)), key=lambda p: -(abs(pull[p]) ** 2) / curvature[p]
    ):
        # The test gives the impedance all around the new loop, of which the present network already has a part.
        (one, other), around = pairs[pair], curvature[pair] / abs(pull[pair])
        present = z_bus[one, one] + z_bus[other, other] - 2 * z_bus[one, other]
        yield graph.closed(one, other, np.exp(1j * np.angle(present)) * max(around - abs(present), abs(present) / 5))


def _pruned(mesh: Mesh, nodes: int) -> Mesh:
    """Open the branches, and merge the junctions, that are not worth their cost."""
    while True:
        graph, regression = mesh.graph, mesh.regression
        variances = np.linalg.inv(mesh.curvature).diagonal().real[: len(graph.z_pu)]
        doubtful = np.argsort(np.abs(graph.z_pu) ** 2 / variances)
        simpler = (other for branch in doubtful for other in graph.without(branch, nodes, regression.sources))
        trials = (regression.fit(other, mesh.shunts_pu) for other in islice(simpler, 2 * TRIES))
        better = next((trial for trial in trials if _cost(trial, nodes) < _cost(mesh, nodes)), None)
        if better is None:
            return mesh
        mesh = better
