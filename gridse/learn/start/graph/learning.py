"""From a history to a graph."""

from dataclasses import replace

import numpy as np

from gridse.learn.start.graph.conductors import PhaseGraph
from gridse.learn.start.graph.errors import Errors
from gridse.learn.start.graph.flow_meters import with_metered_branches
from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.history import History
from gridse.learn.start.graph.levels import (
    levels_by_phase,
    regulated_heads,
    shared_out,
    with_implied_sources,
    with_regulators,
    with_trunk,
)
from gridse.learn.start.graph.loops import with_loops
from gridse.learn.start.graph.mutuals import FIRST_MUTUAL_SHARE, with_mutual_share
from gridse.learn.start.graph.primary import with_one_primary
from gridse.learn.start.graph.prior import Prior
from gridse.learn.start.graph.regions import Workbench
from gridse.learn.start.graph.search import REGION_NODES, improved
from gridse.learn.start.graph.start import first_tree
from gridse.learn.start.graph.taps import with_whole_zones, with_zones
from gridse.learn.start.graph.through_nodes import with_through_nodes
from gridse.learn.start.graph.tree import Tree
from gridse.learn.start.graph.voltmeters import LEAST_NOISE, Voltmeters
from gridse.learn.start.graph.wiring import Wiring
from gridse.progress import track

# Each search has better losses, weights and prior than the last. By the fourth, little changes.
PASSES = 4
# Fine meters would make a search fit the faults of the rest of a rough tree, so the first passes take them for usual
# ones, with this noise in pu or rad.
ROUGH_PASSES, ROUGH_NOISE = 2, 1e-3
# The first guess of a branch: an X/R of 1, and this drop under the feeder's peak load.
FIRST_DROP_PU = 0.01


def learn_graph(
    vm_pu: np.ndarray,
    va_rad: np.ndarray,
    vm_variance: np.ndarray,
    va_variance: np.ndarray,
    s_mva: np.ndarray,
    sources: np.ndarray,
    flows_mw: np.ndarray,
) -> Graph:
    """The graph of a balanced feeder, with impedances to start a calibration from.

    Args:
        vm_pu: Magnitudes in time order, shape (snapshots, nodes). NaN where not read, and without gross errors.
        va_rad: Angles likewise, with the shifts of transformers taken out.
        vm_variance: The usual noise of each node's magnitude. Only the ratios between nodes are trusted.
        va_variance: Likewise of its angle.
        s_mva: Complex consumption, without gaps; zero at nodes that read no power.
        sources: The nodes that supply the feeder.
        flows_mw: What any meters on lines read, shape (snapshots, meters).

    Constant ratios, capacitors, acting regulators and unmetered loads are tolerated, but not modelled. Impedances
    below a ratio are referred to the source's side. Loops are found only where every load reads a phasor.
    """
    sources, wiring = np.atleast_1d(np.asarray(sources, dtype=int)), Wiring.balanced(vm_pu.shape[1])
    history = History.of(wiring, _voltmeters(wiring, vm_pu, va_rad, vm_variance, va_variance), s_mva, sources)
    return _learned(history, sources, flows_mw)[0]


def learn_phase_graph(
    vm_pu: np.ndarray,
    va_rad: np.ndarray,
    vm_variance: np.ndarray,
    va_variance: np.ndarray,
    s_mva: np.ndarray,
    phases: np.ndarray,
    sites: np.ndarray,
    sources: np.ndarray,
    flows_mw: np.ndarray,
) -> PhaseGraph:
    """The conductors of a radial three-phase feeder. The arguments are those of `learn_graph`, with a column a meter.

    Args:
        va_rad: With each phase's nominal angle taken out too.
        phases: Of each meter: 0, 1 or 2.
        sites: A number that the meters of one bus share. Two may be on one phase, as the legs of a centre tap are.
        sources: The meters that supply the feeder, three for each source.
    """
    wiring = Wiring.of(sites, phases, FIRST_MUTUAL_SHARE)
    sources = np.array(list(dict.fromkeys(wiring.nodes[sources])))
    history = History.of(wiring, _voltmeters(wiring, vm_pu, va_rad, vm_variance, va_variance), s_mva, sources)
    return PhaseGraph.of(*_learned(history, sources, flows_mw))


def _voltmeters(
    wiring: Wiring, vm_pu: np.ndarray, va_rad: np.ndarray, vm_variance: np.ndarray, va_variance: np.ndarray
) -> list[tuple[Voltmeters, Voltmeters]]:
    levels = np.log(vm_pu)
    return [
        (Voltmeters.read(levels, vm_variance, on_phase), Voltmeters.read(va_rad, va_variance, on_phase))
        for on_phase in wiring.phases == np.arange(wiring.meters.shape[1])[:, None]
    ]


def _learned(history: History, sources: np.ndarray, flows_mw: np.ndarray) -> tuple[Graph, Wiring]:
    """The graph over the nodes, and the wiring with the coupling that was found."""
    (nodes, phases), is_read = history.wiring.meters.shape, history.is_read
    tree, peak_mva = (
        Tree.bare(nodes),
        np.abs(history.s_mva[history.loads]).sum(axis=0, dtype=float).max(initial=0) / phases,
    )
    prior = Prior.of(np.exp(1j * np.pi / 4) * FIRST_DROP_PU / (peak_mva or 1), history.wiring.meters >= 0)
    if not (len(history.loads) and is_read.any()):
        return Graph.of(tree, sources[history.supply], 1.0, history.wiring), history.wiring
    telling = np.concatenate([history.loads, *(angles.columns for _, angles in history.voltmeters)])
    movable = is_read | np.isin(np.arange(nodes), history.wiring.nodes[telling])
    movable[sources] = False
    unread = np.flatnonzero(~is_read[sources])
    errors = Errors.of(history, tree)
    errors = replace(errors, tree=first_tree(errors, movable))
    for number in track(range(PASSES), "Learning the feeder's graph"):
        # One mutual share for all branches is a fault that the loads' common factors would make much of.
        if phases > 1 and 0 < number < PASSES - 1:
            errors = errors.without_factors()
        tree = improved(Workbench(errors, ROUGH_NOISE if number < ROUGH_PASSES else LEAST_NOISE), prior, movable)
        prior = prior.learned(tree)
        if phases > 1:
            history, tree = _coupled(history, tree, prior, movable, sources, is_first=not number)
        errors = Errors.of(history, with_whole_zones(history, tree, sources))
        tree, supply = shared_out(errors, sources)
        history = with_implied_sources(errors, supply, unread)
        if len(sources) > 1:
            errors = Errors.of(history, tree)
    levels = levels_by_phase(errors)
    tree = with_metered_branches(history, tree, flows_mw)
    tree = with_through_nodes(history, with_regulators(levels, tree, sources, history.supply))
    for source in unread:
        tree = with_trunk(history, tree, movable & (history.supply == source), prior)
    prior = prior.learned(tree)
    forest = Graph.of(tree, sources[history.supply], prior.common_z_pu.imag / prior.common_z_pu.real, history.wiring)
    graph = with_loops(history, forest, sources) if phases == 1 else forest
    return regulated_heads(levels, history, tree, graph, sources) if graph is forest else graph, history.wiring


def _coupled(
    history: History, tree: Tree, prior: Prior, movable: np.ndarray, sources: np.ndarray, *, is_first: bool
) -> tuple[History, Tree]:
    """What three phases need between two searches."""
    errors = Errors.of(history, tree)
    if is_first:
        errors = with_zones(errors, sources)
    if is_first and len(movable) > REGION_NODES:
        return errors.history, with_one_primary(errors.history, tree, prior, movable, ROUGH_NOISE)
    return with_mutual_share(errors)
