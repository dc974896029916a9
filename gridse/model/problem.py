"""All that a solver is given, and all that it gives back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.node_meters import NodeMeters
from gridse.model.remainder import Remainder
from gridse.network.grid import Grid
from gridse.network.tree import FlowMeter, Role, Tree
from gridse.network.tree_builder import tree_of
from gridse.tables.schema import POWERS, VOLTAGES, Channel, Deviations, Node
from gridse.tables.snapshots import positions_in

GROWTHS = (FACTORS + 1) * (FACTORS + 2) // 2 + 1
# A source's voltmeter that is finer than this is firm. A substation's voltage wanders by about as much.
WEAK_SOURCE_PU = 0.005
# However odd a power is, the redundant readings must favour its being wrong by this much chi-square: one deviation.
LEAST_EVIDENCE = 1.0
# The resistance of a tie, so that a loop of closed switches still has one solution.
TIE_PU = 1e-12
# No working voltmeter reads outside this, and no feeder carries this many times its usual load.
POSSIBLE_PU, POSSIBLE_LOADS = (0.2, 2.0), 300.0
METER_ROLES = {"p_mw": Role.p_meter, "q_mvar": Role.q_meter, "i_ka": Role.current_meter}

State = IntEnum("State", "vm_pu va_degree vm_pu_std va_degree_std p_mw q_mvar p_mw_std q_mvar_std", start=0)
ALL_STATES = tuple(State)


class Figure(IntEnum):
    """What is known of each snapshot as a whole."""

    chi_square = 0
    redundancy = 1
    misfit = 2
    """The largest squared normalised residual."""
    evidence = 3
    """The largest fall of the objective that setting one reading aside would bring, and that reading's column."""
    worst = 4
    oddness = 5
    """The largest squared distance of a load's reading from what the other loads imply, and its column."""
    oddest = 6
    distance = 7
    beyond = 8
    """How far a magnitude or angle lies outside the history's range."""
    residual = 9
    step = 10
    """The size of the last step [pu]."""
    finest = 11
    """The least deviation of a reading, as a share of that reading; negative if some reading is impossible."""
    log_determinant = 12
    """Of the redundant readings' covariance, plus twice that of the laws' slopes. It comes only with the details."""


class Detail(IntEnum):
    """What is known of each point, in the tree's units. A phasor takes two places, as does a score with its variance.

    A *score* is minus half the objective's slope in some figure, so it points to where the readings would have it.
    """

    v = 0
    i = 2
    start_i = 4
    """The current by the loads' forecast alone."""
    p_variance = 6
    q_variance = 7
    i_variance = 8
    metered = 9
    """What a flow meter should read."""
    ratio_score = 10
    p_score = 12
    q_score = 14
    vm_score = 16
    va_score = 18
    meter_score = 20
    nu = 22
    """The score of a voltage in series with the point's branch, as a phasor."""
    count = 24


@dataclass(frozen=True)
class Solution:
    """A solver's answer."""

    states: np.ndarray
    """Shape (`State`, snapshots, nodes)."""
    figures: np.ndarray
    """Shape (snapshots, `Figure`)."""
    details: np.ndarray | None
    """Shape (`Detail`, points, snapshots), if they were asked for."""

    def detail(self, which: int) -> np.ndarray:
        """Shape (points, snapshots)."""
        assert self.details is not None
        return self.details[which]

    def phasor(self, which: Detail) -> np.ndarray:
        """The same for a complex one."""
        return self.detail(which) + 1j * self.detail(which + 1)


@dataclass(frozen=True)
class Meters:
    """Where each flow channel is on the grid."""

    channels: tuple[Channel, ...]
    buses: np.ndarray
    branches: np.ndarray
    units: np.ndarray
    """From the power or current that leaves the bus into the branch [pu] to the reading."""
    variance: np.ndarray
    """Of what the twin does not explain of the reading."""


@dataclass(frozen=True)
class Problem:
    """A feeder, what is known of its loads and sources, and how wrong it may be."""

    nodes: tuple[Node, ...]
    channels: tuple[Channel, ...]
    """The columns of the readings."""
    grid: Grid
    loads: LoadPrior
    """The first load at a node is the one that its meter reads."""
    meters: Meters
    node_meters: NodeMeters
    source_pu: np.ndarray
    source_variance: np.ndarray
    doubt: np.ndarray
    """The variance of the twin's own error in each node's magnitude and angle, shape (nodes, 2, `GROWTHS`)."""
    load_variance: np.ndarray
    """For each node, that of a P or Q too small for the history to show."""
    usual_range: np.ndarray
    """The history's lowest and highest magnitudes, and angles from each point's base; shape (2, nodes, 2)."""
    shifted_loads: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """The loads without a meter whose prior the DipDNN may move."""
    remainder: Remainder = field(default_factory=Remainder)
    unbalance_variance: float = 1.0
    """Of the magnitude of each phase of a source, beside their mean and their usual difference from it."""
    _trees: list[tuple[tuple[object, ...], Tree]] = field(default_factory=list, repr=False)
    """The last one that was laid out, which the copies of a problem share."""

    @cached_property
    def shift_count(self) -> int:
        """A snapshot's *shifts* are how far each moving tap, then each such P and Q, is expected from the usual."""
        return len(self.tree.tap_branches) + 2 * len(self.shifted_loads)

    @cached_property
    def tree(self) -> Tree:
        """The grid, laid out for the solvers."""
        parts = self.grid, self.loads.buses, self.meters
        for known, tree in self._trees:
            if all(one is other for one, other in zip(parts, known, strict=True)):
                return tree
        places = zip(self.meters.channels, self.meters.buses.tolist(), self.meters.branches.tolist(), strict=True)
        meters = [FlowMeter(METER_ROLES[c.quantity], bus, branch, c.phase is None) for c, bus, branch in places]
        tree = tree_of(self.grid, self.loads.buses, meters)
        self._trees[:] = [(parts, tree)]
        return tree

    @property
    def node_points(self) -> np.ndarray:
        """Each node's point."""
        return self.tree.bus_points[: len(self.nodes)]

    @cached_property
    def tap_variance_above(self) -> np.ndarray:
        """For each node, that of all the moving taps between it and its source."""
        variance = np.zeros(len(self.tree.parent))
        variance[self.tree.branch_points] = np.square(self.grid.tap_std)
        return self.tree.along_paths(variance)[self.node_points]

    @cached_property
    def source_phases(self) -> np.ndarray:
        """For each two sources, whether they are phases of one bus."""
        sites = self.grid.coupling.sites[self.grid.sources]
        return sites[:, None] == sites

    @property
    def source_buses(self) -> Collection[str]:
        """The labels of the infeeds."""
        return {self.nodes[index].bus for index in self.grid.sources}

    @cached_property
    def voltage_columns(self) -> np.ndarray:
        """Each node's magnitude and angle among the channels, or -1."""
        return self.columns([node.channel(name) for node in self.nodes for name in VOLTAGES]).reshape(-1, 2)

    @cached_property
    def load_columns(self) -> np.ndarray:
        """The same for each load's P and Q."""
        buses = self.loads.buses
        is_nodes = (self.tree.load_points == self.tree.bus_points[buses]) & (buses < len(self.nodes))
        nodes = [self.nodes[bus] if own else Node("") for bus, own in zip(buses, is_nodes, strict=True)]
        return self.columns([node.channel(name) for node in nodes for name in POWERS]).reshape(-1, 2)

    @cached_property
    def meter_columns(self) -> np.ndarray:
        """The same for each flow meter."""
        return self.columns(self.meters.channels)

    @cached_property
    def meter_units(self) -> np.ndarray:
        """From the power or current of each flow meter's point to its reading."""
        tree = self.tree
        is_current = tree.role[tree.meter_points] == Role.current_meter
        return self.meters.units * np.where(is_current, 1 / np.abs(tree.base_pu[tree.meter_points]), tree.meter_signs)

    @cached_property
    def std_rules(self) -> np.ndarray:
        """Each channel's default deviation, as a share of the reading and a floor."""
        usual, sources = Deviations(), self.source_buses
        return np.array([usual.share_and_floor(c, at_source=c.bus in sources) for c in self.channels])

    @cached_property
    def corrections(self) -> np.ndarray:
        """For each channel: a factor on its readings, its variance beyond the stated one, and that whole variance."""
        meters, corrections = self.node_meters, np.tile([1.0, 0, 0], (len(self.channels) + 1, 1))
        variance = np.square(meters.noise_pu) * (meters.noise_pu != meters.assumed_pu)
        excess = np.square(meters.noise_pu) - np.square(meters.assumed_pu)
        corrections[self.voltage_columns[:, 0]] = np.column_stack([1 / (1 + meters.gains), excess, variance])
        return corrections[:-1]

    @cached_property
    def remainder_steps(self) -> np.ndarray:
        """The remainder's steps at the tree's points, shape (directions, points)."""
        steps = np.zeros((len(self.remainder.warming), len(self.tree.parent)))
        if len(steps):
            steps[:, self.tree.branch_points] = self.remainder.steps
        return steps

    @cached_property
    def stray_variance(self) -> np.ndarray:
        """Of the P and Q that each load draws beside what its meter reads."""
        shares = np.append(self.node_meters.stray_shares, 0)[np.minimum(self.loads.buses, len(self.nodes))]
        is_first = self.tree.load_points == self.tree.bus_points[self.loads.buses]
        return (shares * is_first)[:, None] * np.diagonal(self.loads.own_covariance, axis1=1, axis2=2)

    @cached_property
    def possible_range(self) -> np.ndarray:
        """Each channel's lowest and highest reading. Any other would only derail a solver."""
        high = np.full(len(self.channels) + 1, POSSIBLE_LOADS * self.loads.size_mva.sum())
        high[self.meter_columns] *= np.maximum(np.abs(self.meters.units), 1)
        high[self.voltage_columns[:, 1]] = 1e6
        low = -high
        low[self.voltage_columns[:, 0]], high[self.voltage_columns[:, 0]] = POSSIBLE_PU
        return np.column_stack([low, high])[:-1]

    def is_impossible(self, z: np.ndarray) -> np.ndarray:
        """Which readings lie outside that range."""
        return (z < self.possible_range[:, 0]) | (z > self.possible_range[:, 1])

    def columns(self, wanted: Sequence[Channel]) -> np.ndarray:
        """Where some channels are, or -1."""
        return positions_in(tuple(self.channels), tuple(wanted)).copy()

    def default_stds(self, z: np.ndarray) -> np.ndarray:
        """Of readings that state none."""
        return np.maximum(self.std_rules[:, 0] * np.abs(z), self.std_rules[:, 1])

    def stds(self, z: np.ndarray, std: np.ndarray | None) -> np.ndarray:
        """The readings' deviations, as stated or by default, with the variance added that the history showed.

        Where the history was finer than it said, that takes none below the noise that it showed.
        """
        default = self.default_stds(z)
        std = default if std is None else np.where(np.isnan(std), default, std)
        _, excess, noise = self.corrections.T
        stated = np.square(np.minimum(std, 1e100, dtype=float))  # which cannot overflow
        return np.where(noise > 0, np.sqrt(np.maximum(stated + excess, np.minimum(stated, noise))), std)

    def weights(self, z: np.ndarray, std: np.ndarray | None) -> np.ndarray:
        """The readings' inverse variances, with zero for none, and a last column of zeros for the column -1."""
        std = self.stds(z, std)
        # No meter is finer than this, and the weight cannot overflow.
        return np.pad(np.where(np.isnan(z), 0.0, np.square(1 / np.maximum(std, 1e-12, dtype=float))), ((0, 0), (0, 1)))


def growths(level: np.ndarray, own_growth: np.ndarray) -> np.ndarray:
    """The terms of the twin's doubt: each product of two of `level`, which is 1 and the factors, and the own part."""
    first, second = np.triu_indices(1 + FACTORS)
    return np.concatenate([level[..., first] * level[..., second], own_growth[..., None]], axis=-1)
