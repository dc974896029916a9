"""A network as a model, with its priors and no history."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from gridse.estimation.configured import mean_currents
from gridse.estimation.learned import Learned
from gridse.estimation.twin import Twin
from gridse.invertible import Curve
from gridse.learn.circuit.placement import Placement
from gridse.learn.fit.priors.equipment import UNREAD_SOURCE_STD_PU
from gridse.learn.fit.priors.impedances import GIVEN_STDS
from gridse.learn.given_network import as_one_phase, network_channels, spelled_as
from gridse.learn.settings import Settings
from gridse.learn.start import flow_meters
from gridse.learn.start.load_prior import USUAL_Q_OVER_P
from gridse.model.draws import COUNT, Draws
from gridse.model.habits import Habits
from gridse.model.inverse import Inverse
from gridse.model.layout import FLOW_QUANTITIES, Layout
from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.node_meters import CLASS_STD, NodeMeters
from gridse.model.problem import GROWTHS, POSSIBLE_PU, Problem, State
from gridse.model.shared_errors import LOAD_FACTOR, with_shared_errors
from gridse.model.trust import Trust
from gridse.model.wiring import SOURCE_UNBALANCE_PU
from gridse.network.arrays import Network
from gridse.network.phase_network import PhaseNetwork
from gridse.network.switching import USUAL
from gridse.solve.solver import Solver
from gridse.tables.schema import MEASURED, Channel
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span

# As shares of a load's rating: its mean, how far it follows the feeder's level, and how far it varies by itself.
MEAN_SHARE, COMMON_SHARE, OWN_SHARE = 0.7, 0.4, 0.6
# By what share the lines' impedances may be off: not at all, as in a study, and up to what is usual in a GIS.
SPREADS = np.array([0.0, 0.25, 0.5, 1.0]) * GIVEN_STDS[0]
# The prior is tried so many times wider. A bar that grows by less than the second factor owes nothing to it.
LOOSER, FIXED_GROWTH = 30.0, 1.2
# Enough to judge the lines by, whose errors are the same in all.
JUDGING_SNAPSHOTS = 100
# A load that the network gives no size is taken to drop this along all of its lines.
UNRATED_DROP_PU = 0.02


def network_model(network: Network | PhaseNetwork, channels: Sequence[Channel]) -> Learned:
    """For readings in these channels. Those at places that it lacks are left out. It takes its lines to be right."""
    layout, given, usual_mva = _laid_out(network, channels)
    grid, count, loads = given.grid, len(layout.nodes), np.array(layout.loads, dtype=int)
    is_flow = [c.quantity in FLOW_QUANTITIES and (c.line or c.bus in layout.source_buses) for c in layout.channels]
    flows = [c for c, flow in zip(layout.channels, is_flow, strict=True) if flow]
    has_voltmeter = any(channel.quantity == "vm_pu" for channel in channels)
    problem = Problem(
        nodes=layout.nodes,
        channels=layout.channels,
        grid=grid,
        loads=_loads(loads, usual_mva[loads], given),
        meters=flow_meters.named([c for c in flows if layout.is_balanced or c.phase or c.quantity != "i_ka"], given),
        node_meters=NodeMeters.ideal(count),
        source_pu=given.source_pu,
        source_variance=np.full(len(grid.sources), 1.0 if has_voltmeter else UNREAD_SOURCE_STD_PU**2),
        doubt=np.zeros((count, 2, GROWTHS))
        + np.square(np.atleast_1d(given.mismatch_pu))[:, None, None] * np.eye(1, GROWTHS),
        load_variance=np.zeros(count),
        usual_range=np.array([[[POSSIBLE_PU[0], -np.pi]], [[POSSIBLE_PU[1], np.pi]]]).repeat(count, axis=1),
        unbalance_variance=1.0 if layout.is_balanced else SOURCE_UNBALANCE_PU**2,
    )
    draws, stds = _line_errors(given)
    twin = Twin(
        layout, problem, np.ones(len(layout.inputs), bool), 0 * stds, _scaled(draws, 0), np.inf, Trust.none(2 * count)
    )
    equations, picks = twin.linearised()
    inverse = Inverse.linear(
        sparse.coo_array(equations), picks, twin.prior.mean, twin.power_flow(twin.prior.mean[None])[0][0]
    )
    twin = replace(twin, dipdnn=Inverse(inverse.state | {"columns": layout.dipdnn_columns}), to_shifts=np.zeros((0, 0)))
    notes = {
        "settings": asdict(Settings()),
        "snapshots": 0,
        "readings_set_aside": 0,
        "has_angles": True,
        "curve": asdict(Curve()),
    }
    notes |= {
        "network": list(given.notes or getattr(network, "notes", ())),
        "indices": getattr(network, "indices", None),
    }
    span = Span(pd.Timestamp(0), pd.Timestamp(0))
    return Learned(layout, twin, 1.0, span, notes, Habits.none(len(problem.loads.buses)), (), given.switching)


def judged_by(network: Network | PhaseNetwork, learned: Learned, known: Snapshots) -> Learned:
    """A `network_model` with its lines as unsure as these readings show them to be.

    The likeliest spread shapes the estimate. Any wider one that the readings allow still counts in the bars.
    """
    known = known.rows(slice(None, None, 1 + len(known) // JUDGING_SNAPSHOTS))
    exact, (draws, stds) = learned.model, _line_errors(_laid_out(network, known.channels)[1])
    moves_pu = draws.moves_pu(exact.problem, mean_currents(exact.problem))
    exact, held = _with_needed_prior(exact, known)
    problems = [with_shared_errors(exact.problem, spread * moves_pu) if spread else exact.problem for spread in SPREADS]
    meters = _with_class_errors(replace(learned, model=replace(exact, problem=problems[-1])), known)
    problems = [replace(problem, node_meters=meters) for problem in problems]
    twins = (replace(learned, model=replace(exact, problem=problem)).twins() for problem in problems)
    costs = np.array([one.misfits(USUAL, known, with_cost=True)[1] for one in twins])
    # An error of the lines is the same in every snapshot, and the median is deaf to a few that were switched.
    odds = softmax(-np.median(costs - costs[0], axis=1) * np.sqrt(len(known)) / 2)
    best, spread = int(np.argmax(odds * np.where(SPREADS, 1, 2))), np.sqrt(odds @ np.square(SPREADS))
    problem, doubt = problems[best], problems[best].doubt.copy()
    variance = np.square([moves_pu.real, moves_pu.imag]).mean(axis=2)[:, : len(problem.nodes)] * LOAD_FACTOR**2
    # Magnitudes say little of the reactances that move the angles, so unread angles keep the widest spread.
    is_unread = np.isnan(known.values[:, problem.voltage_columns[:, 1]]).all(axis=0)
    doubt[:, 1, 0] += (SPREADS[-1] ** 2 - SPREADS[best] ** 2) * variance[1] * is_unread
    meters = replace(problem.node_meters, blind_variance=max(spread**2 - SPREADS[best] ** 2, 0) * variance[0])
    problem = replace(problem, doubt=doubt, node_meters=meters)
    twin = replace(exact, problem=problem, branch_stds=spread * stds, draws=_scaled(draws, spread))
    return replace(learned, model=twin, notes=learned.notes | {"spread": float(SPREADS[best]), "unobservable": held})


def _with_class_errors(widest: Learned, known: Snapshots) -> NodeMeters:
    """What even unsure lines leave of the misfit is laid on the voltmeters' gains, as far as their class allows.

    Within one snapshot a gain is only more noise. Two deviations of the misfit are left to chance.
    """
    problem = widest.model.problem
    stds_pu = np.where(problem.voltage_columns[:, 0] < 0, np.nan, known.stds[:, problem.voltage_columns[:, 0]])
    stated_pu = pd.DataFrame(stds_pu).median().fillna(0).to_numpy()
    sigmas = np.median(widest.twins().misfits(USUAL, known, with_cost=False)[0]) - 2 / np.sqrt(len(known))
    if sigmas <= 0 or (count := np.count_nonzero(stated_pu)) < 2:
        return problem.node_meters
    gain_std = min(np.median(stated_pu[stated_pu > 0]) * np.sqrt(sigmas * np.sqrt(2 / count)), CLASS_STD)
    return replace(problem.node_meters, assumed_pu=stated_pu, noise_pu=np.hypot(stated_pu, gain_std) * (stated_pu > 0))


def _with_needed_prior(twin: Twin, known: Snapshots) -> tuple[Twin, list[str]]:
    """And the buses that only the prior holds. Where the readings fix every load, the network's figures have no say."""
    problem = twin.problem
    loads = replace(problem.loads, own_covariance=LOOSER**2 * problem.loads.own_covariance)
    looser = replace(problem, loads=loads, source_variance=LOOSER**2 * problem.source_variance)
    own, loose = (Solver(one)(*known.arrays, in_float64=True, most_steps=1).states + 1e-12 for one in (problem, looser))
    growth = (loose / own)[[State.vm_pu_std, State.va_degree_std, State.p_mw_std, State.q_mvar_std]]
    is_held = (np.median(growth[:2], axis=1) > LOOSER / 2).any(axis=0)
    is_fixed = (growth[:2] < FIXED_GROWTH).all() and (growth[2:, :, list(twin.layout.loads)] < FIXED_GROWTH).all()
    held = dict.fromkeys(problem.nodes[node].bus for node in np.flatnonzero(is_held))
    return replace(twin, problem=looser) if is_fixed else twin, list(held)


def _laid_out(network: Network | PhaseNetwork, channels: Sequence[Channel]) -> tuple[Layout, PhaseNetwork, np.ndarray]:
    """The layout, the network in its order, and what each node draws at its rating."""
    if isinstance(network, PhaseNetwork):
        network = spelled_as(network, [], channels)[0]
    buses, lines = (
        {node.bus for node in network.nodes},
        set(network.labels if isinstance(network, Network) else network.grid.labels),
    )
    channels = [c for c in channels if c.quantity in MEASURED and (c.bus in buses or c.line in lines)]
    if isinstance(network, PhaseNetwork):
        placement = Placement.of(network, channels)
        return placement.layout, placement.network, placement.network.rated_mva * np.sign(1 + 1j * USUAL_Q_OVER_P)
    sources = [network.nodes[index] for index in network.sources]
    # A network that lists no load says nothing of where the loads are.
    is_injecting = (
        network.injecting
        if network.injecting.any() or network.rated_mva.any()
        else np.array([node not in sources for node in network.nodes])
    )
    channels = [*network_channels(network.nodes, is_injecting), *(c for c in channels if c.phase is None)]
    layout = Layout.of(channels, [node.bus for node in sources])
    usual_mva = network.rated_mva + 0j if network.usual_mva is None else network.usual_mva
    return layout, as_one_phase(network, layout), usual_mva


def _loads(buses: np.ndarray, usual_mva: np.ndarray, network: PhaseNetwork) -> LoadPrior:
    """Around the network's own figures. A twin has at least one load, so a network without any gets a tiny one."""
    if not len(buses):
        tiny = np.full(1, 1e-9)
        return LoadPrior(
            network.grid.sources[:1], np.zeros((1, 2)), np.zeros((1, 2, FACTORS)), tiny**2 * np.eye(2)[None], 1 / tiny
        )
    rated_mva = network.rated_mva[buses]
    unrated_mva = UNRATED_DROP_PU / max(np.abs(network.grid.branches.z_pu).sum(), 1e-6)
    size_mva = np.where(rated_mva > 0, rated_mva, rated_mva[rated_mva > 0].mean() if rated_mva.any() else unrated_mva)
    rated = np.column_stack([usual_mva.real, usual_mva.imag])
    own = np.square(OWN_SHARE * size_mva)[:, None, None] * np.eye(2)
    return LoadPrior(buses, MEAN_SHARE * rated, COMMON_SHARE * rated[..., None] * np.eye(1, FACTORS), own, size_mva)


def _line_errors(network: PhaseNetwork) -> tuple[Draws, np.ndarray]:
    """Draws in which each line is off by its own size, and each branch's deviations in them."""
    grid, bundles = network.grid, network.grid.coupling.bundles
    owners = np.append(bundles, bundles[grid.coupling.mutuals[:, 0]])
    z_pu = grid.impedances_pu * np.isin(owners, bundles[network.lines])
    lengths = np.random.default_rng(0).standard_normal((bundles.max() + 1, COUNT))[owners]
    none = np.zeros((len(grid.shunt_pu), COUNT), np.complex64), np.zeros(COUNT), np.zeros((len(grid.sources), COUNT))
    return Draws(z_pu[:, None] * lengths, *none), np.abs([z_pu.real, z_pu.imag, 0 * z_pu]).T[: len(bundles)]


def _scaled(draws: Draws, spread: float) -> Draws:
    return replace(draws, z_pu=(spread * draws.z_pu).astype(np.complex64))
