"""The prior of the errors that last: gains, off-nominal taps, capacitors, core losses, and loads without a meter.

Each has a narrow variance, and with some odds a wide one as well. None is ever ruled in or out by anything else.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from gridse.learn.fit.priors.equipment import Equipment
from gridse.learn.fit.priors.widths import Classes
from gridse.linear.places import LEVELS, MEAN, SCALED, SERIES, channels_by_meter
from gridse.model.node_meters import CLASS_STD
from gridse.network.tree_builder import grouped
from gridse.tables.schema import PHASES

# A faulty voltmeter is off by a percent or two, and a faulty flow meter by ten. One in some hundreds is faulty.
FAULTY_GAIN_STD, FAULTY_FLOW_GAIN_STD, FAULTY_ODDS = 0.015, 0.1, 0.003
# A flow meter of class 0.5 with its instrument transformers, or twice its own stated noise if that is finer.
FLOW_GAIN_STD, FLOW_GAIN_SIGMAS = 0.005, 2.0
# Taps are set in steps of 2.5%, and regulators reach 10% either way.
TAP_STD, REGULATOR_STD = 0.03, 0.05
# That a transformer's tap, a regulator's, or a capacitor's state is not the one on file.
TRANSFORMER_ODDS, CONTROL_ODDS = 0.03, 0.3
# That a phase has a tap of its own, where another phase has one.
BANK_ODDS = 0.5
# That a learned graph has a ratio between a source and its first bus, as many feeders begin with a regulator.
HEAD_ODDS = 0.1
# How many things of one kind a whole feeder has that nothing names: without a network, and with one.
UNNAMED = {True: 0.5, False: 0.05}
# Of the Gamma prior of a factor on one kind's odds. Most feeders have none of a kind, and some have many.
KIND_SHAPE = 0.5
# Of the feeder's load: capacitors make up some of its Q.
CAPACITOR_SHARE = 0.5
# Of a usual load: the charging of the lines around a bus, or whatever else draws a little. The history can raise it.
SHUNT_SHARE = 0.004
# Of each load: the core losses of its transformer.
CORE_LOSS_SHARE = 0.01
# An unread load is like the metered ones of its rating, give or take this share, and all of them together the second.
SIZE_STD, SHARED_SIZE_STD = 0.6, 0.3
# How untypical a load's P and Q may be, as shares of its size: their means, and how they follow a factor.
UNTYPICAL_SHARES = np.array([[0.25, *[0.15] * (LEVELS - 1)], [0.15, *[0.06] * (LEVELS - 1)]])
# Whatever varies by itself also has a mean and follows the factors, by about so many of its own deviations.
BESIDE_SIGMAS = np.array([1.5, *[1.0] * (LEVELS - 1)])
# How far a twin's own error at a voltmeter follows a factor, for whatever cause it has no word for.
MISS_PU = 3e-5
# A learned graph has about one voltmeter in a hundred on the wrong side of a capacitor or of a load without a meter.
MISPLACED_PU, MISPLACED_ODDS = 0.002, 0.01
# The weather follows the loads' factors too. Copper gains 0.4% a kelvin, and a day's swing has a deviation of 5 K.
WARMING_STD = 0.02
# Of the logarithm of a class's variance, and the bounds of the factor on that variance.
GAINS_WIDTH, SHUNTS_WIDTH, MISSES_WIDTH = (3.0, 1e-10, 1.5), (3.0, 1e-10, 1e4), (3.0, 1e-12, 1e4)


class Shared(Enum):
    """The classes whose narrow variance is learned."""

    gains = auto()
    conductances = auto()
    susceptances = auto()
    misses = auto()


@dataclass(frozen=True)
class Errors:
    """Some errors of one kind. Each adds its value, times some sizes, to some cells of the table (places, `SERIES`)."""

    places: np.ndarray
    """These three broadcast to the shape (errors, cells)."""
    series: np.ndarray | int
    sizes: np.ndarray | float = 1.0
    narrow_std: np.ndarray | float = 0.0
    wide_std: np.ndarray | float = 0.0
    odds: np.ndarray | float = 0.0
    beside: np.ndarray | float = 0.0
    """The share of what varies at its first place that its own variance also has."""
    of_class: Shared | None = None
    is_local: bool = True
    starts_wide: bool = False
    banks: np.ndarray | None = None
    """Errors of a kind that share this number are the phases of one piece of equipment."""


@dataclass(frozen=True)
class LastingPrior:
    """Of all errors that are possible."""

    cells: sparse.csr_array
    """From the errors to the table, flattened."""
    places: np.ndarray
    """That of each error, or -1 for one that is spread over the feeder."""
    classes: Classes
    fixed: np.ndarray
    """The part of its narrow variance that is not learned."""
    beside: sparse.csr_array
    """From the variance that varies at each place to a further part of that."""
    wide: np.ndarray
    odds: np.ndarray
    """That it is wide, on a usual feeder."""
    starts_wide: np.ndarray
    kinds: np.ndarray
    banks: np.ndarray

    @classmethod
    def of(cls, equipment: Equipment) -> "LastingPrior":
        """Every place has every kind."""
        kinds = [errors for source in (_meters, _taps, _shunts, _loads, _misses) for errors in source(equipment)]
        count, is_series = equipment.places.count, np.append(equipment.history.levels.any(axis=0), True)

        def listed(name: str) -> np.ndarray:
            return np.concatenate([np.broadcast_to(getattr(kind, name), len(kind.places)) for kind in kinds])

        columns = []
        for kind in kinds:
            places, series, sizes = np.broadcast_arrays(kind.places, kind.series, kind.sizes)
            cells = (SERIES * places + series).ravel(), np.indices(places.shape)[0].ravel()
            columns.append(
                sparse.csc_array(((sizes * is_series[series]).ravel(), cells), (SERIES * count, len(places)))
            )
        cells = sparse.hstack(columns, format="csc")
        cells.eliminate_zeros()
        firsts = np.concatenate([kind.places[:, :1].sum(axis=1) for kind in kinds])
        is_kept, narrow, of_class = np.diff(cells.indptr) > 0, np.square(listed("narrow_std")), listed("of_class")
        beside = sparse.csr_array((listed("beside"), firsts, np.arange(len(firsts) + 1)), (len(firsts), count))
        widths = GAINS_WIDTH, SHUNTS_WIDTH, SHUNTS_WIDTH, MISSES_WIDTH
        patterns = [(narrow * (of_class == shared))[is_kept] for shared in Shared]
        own = [np.arange(len(kind.places)) if kind.banks is None else kind.banks for kind in kinds]
        banks = np.concatenate([count * number + some for number, some in enumerate(own)])
        return cls(
            banks=np.unique(banks[is_kept], return_inverse=True)[1],
            cells=sparse.csr_array(cells[:, is_kept]),
            places=np.where(listed("is_local"), firsts, -1)[is_kept],
            classes=Classes.of(*((pattern, *width) for pattern, width in zip(patterns, widths, strict=True))),
            fixed=narrow[is_kept] * ~np.any(patterns, axis=0),
            beside=beside[is_kept],
            wide=np.square(listed("wide_std"))[is_kept],
            odds=listed("odds")[is_kept] + 1e-300,
            starts_wide=listed("starts_wide")[is_kept],
            kinds=np.repeat(np.arange(len(kinds)), [len(kind.places) for kind in kinds])[is_kept],
        )

    def variance(self, factors: np.ndarray, is_wide: np.ndarray, varying: np.ndarray) -> np.ndarray:
        """Given the classes' factors, and the variance that has been found to vary at each place."""
        return self.fixed + factors @ self.classes.patterns + self.beside @ varying + is_wide * self.wide

    def prices(self, is_wide: np.ndarray) -> np.ndarray:
        """Minus twice the logarithm of each error's odds, on a feeder where some of its kind are wide already."""
        found, usual = (np.bincount(self.kinds, part)[self.kinds] for part in (is_wide, self.odds))
        odds = np.where(np.bincount(self.banks, is_wide)[self.banks] > is_wide, BANK_ODDS, self.odds)
        return -2 * np.log(odds * (KIND_SHAPE + found - is_wide) / (KIND_SHAPE + usual))

    def cost(self, is_wide: np.ndarray) -> float:
        """The sum of the prices, had those errors become wide one after another."""
        found, usual = (np.bincount(self.kinds, part) for part in (is_wide, self.odds))
        by_kind = gammaln(KIND_SHAPE + found) - found * np.log(KIND_SHAPE + usual)
        firsts = np.unique(self.banks[is_wide], return_index=True)[1]
        by_bank = np.log(self.odds[is_wide][firsts]).sum() + (is_wide.sum() - len(firsts)) * np.log(BANK_ODDS)
        return -2 * float(by_bank + by_kind.sum())

    def by_place(self, values: np.ndarray) -> np.ndarray:
        """The table, of the shape (places, `SERIES`)."""
        return (self.cells @ values).reshape(-1, SERIES)

    def at(self, places: np.ndarray, series: int) -> sparse.csr_array:
        """From the errors to some cells of the table."""
        return self.cells[SERIES * places + series]

    def gain_std(self, factors: np.ndarray) -> float:
        """How far the voltmeters' gains spread."""
        return CLASS_STD * float(np.sqrt(factors[0]))


def _meters(equipment: Equipment) -> Iterator[Errors]:
    voltmeters = equipment.places.voltage[0, equipment.is_read[:, 0], None]
    # Where every ratio is free, a gain would only trade with the ratios around its bus.
    if not equipment.is_learned_mesh:
        yield Errors(voltmeters, SCALED, 1, CLASS_STD, FAULTY_GAIN_STD, FAULTY_ODDS, of_class=Shared.gains)
    size, variance = (part[equipment.start.meter_columns] for part in equipment.history.usual)
    stds = np.minimum(FLOW_GAIN_STD, FLOW_GAIN_SIGMAS * np.sqrt(variance) / (size + 1e-30))
    if equipment.is_learned:  # an ammeter's unit is a guess there, which is as wrong as the voltage that it was made at
        stds[[channel.quantity == "i_ka" for channel in equipment.start.meters.channels]] = TAP_STD
    yield Errors(equipment.places.flow[:, None], SCALED, 1, stds)
    # A wrong current transformer spoils all that a meter reads.
    channels = channels_by_meter(equipment.start)
    places = equipment.places.flow[np.where(channels >= 0, channels, channels[:, :1])]
    yield Errors(places, SCALED, 1.0 * (channels >= 0), 0, FAULTY_FLOW_GAIN_STD, FAULTY_ODDS)


def _taps(equipment: Equipment) -> Iterator[Errors]:
    steps = equipment.places.step
    stds, odds = np.full(len(steps), TAP_STD), np.full(len(steps), UNNAMED[equipment.is_learned] / max(len(steps), 1))
    odds[equipment.transformers] = TRANSFORMER_ODDS
    if equipment.is_learned:
        grid = equipment.start.grid
        odds[np.isin(grid.branches.from_points, grid.sources[equipment.is_read[grid.sources, 0]])] = HEAD_ODDS
    stds[equipment.regulators], odds[equipment.regulators] = REGULATOR_STD, CONTROL_ODDS
    yield Errors(
        steps[:, None],
        MEAN,
        wide_std=stds,
        odds=odds,
        beside=(3 * BESIDE_SIGMAS[MEAN]) ** 2,
        # In a mesh several transformers feed one part, and no one of their ratios would gain much by itself.
        starts_wide=equipment.is_learned_mesh,
        banks=equipment.start.grid.coupling.bundles,
    )
    ganged = _threes(equipment.start.grid.coupling.bundles)
    yield Errors(steps[ganged], MEAN, wide_std=stds[ganged[:, 0]], odds=odds[ganged[:, 0]])
    for level in range(1, LEVELS):
        yield Errors(steps[:, None], level, beside=(1.5 * BESIDE_SIGMAS[level]) ** 2)


def _shunts(equipment: Equipment) -> Iterator[Errors]:
    (p, q), usual_pu = equipment.places.power[:, equipment.is_fed, None], SHUNT_SHARE * equipment.usual_mva
    known_mvar = equipment.capacitor_mvar[equipment.is_fed]
    unnamed_mvar = np.minimum(CAPACITOR_SHARE * equipment.total_mva, equipment.strength_mva)
    stds = np.where(known_mvar > 0, known_mvar, unnamed_mvar[equipment.is_fed])
    odds = np.where(known_mvar > 0, CONTROL_ODDS, UNNAMED[equipment.is_learned] / max(len(q), 1))
    yield Errors(q, SCALED, 1, usual_pu, stds, odds, of_class=Shared.susceptances)
    banks = _threes(equipment.start.grid.coupling.sites)
    unnamed, loads = UNNAMED[equipment.is_learned], equipment.start.loads
    yield Errors(
        equipment.places.power[1, banks], SCALED, 1, 0, unnamed_mvar[banks[:, 0]], unnamed / max(len(banks), 1)
    )
    yield Errors(p, SCALED, 1, usual_pu / 4, of_class=Shared.conductances)
    loads_p = equipment.places.power[:1, loads.buses]
    yield Errors(loads_p, SCALED, loads.size_mva, wide_std=CORE_LOSS_SHARE, odds=unnamed, is_local=False)


def _loads(equipment: Equipment) -> Iterator[Errors]:
    """At any bus there may be a typical load of some size, and a P or a Q that is not typical."""
    loads, powers, levels = equipment.start.loads, equipment.places.power, np.arange(LEVELS)
    levels_mva = np.dstack([loads.mean_mva, loads.loadings_mva])
    typical = levels_mva.sum(axis=0) / loads.size_mva.sum()
    own_share = loads.own_covariance[:, 0, 0].sum() / np.square(loads.size_mva).sum()
    unread_mva = np.zeros(powers.shape)
    unread_mva[:, loads.buses] = loads.size_mva * equipment.is_unread.T
    fed, unread_mva = powers[:, equipment.is_fed], unread_mva[:, equipment.is_fed]
    unnamed_mva = np.minimum(
        np.sqrt(equipment.usual_mva * equipment.total_mva), equipment.strength_mva[equipment.is_fed] / 2
    )
    odds = UNNAMED[equipment.is_learned] / max(fed.shape[1], 1)
    cells = fed.T.repeat(LEVELS, axis=1), np.tile(levels, 2), typical.ravel()
    yield Errors(*cells, SIZE_STD * unread_mva[0], unnamed_mva, odds, beside=1 / own_share)
    for part, level in np.ndindex(2, LEVELS):
        stds = UNTYPICAL_SHARES[part, level] * np.array([unread_mva[part], 2 * unnamed_mva])
        stds[1] *= (part, level) != (1, MEAN)  # a steady Q by itself is a capacitor's
        yield Errors(fed[part, :, None], level, 1, stds[0], stds[1], odds / LEVELS, beside=BESIDE_SIGMAS[level] ** 2)
        guessed_mva = levels_mva[:, part, level] * equipment.is_unread[:, part]
        spread = SHARED_SIZE_STD * (1 if level == MEAN else 3)
        yield Errors(powers[None, part, loads.buses], level, guessed_mva, spread, is_local=False)
    # Q follows what a customer consumes and not what it generates, but the factors mix the two.
    for level, other in permutations(range(LEVELS), 2):
        guessed_mva = levels_mva[:, 1, other] * equipment.lacks_q * (other != MEAN)
        yield Errors(powers[None, 1, loads.buses], level, guessed_mva, 3 * SHARED_SIZE_STD, is_local=False)


def _misses(equipment: Equipment) -> Iterator[Errors]:
    """What the voltmeters see the twin miss as the factors move: the weather at the mean load, and anything else."""
    tree, loads = equipment.start.tree, equipment.start.loads
    drawn = np.zeros((len(tree.parent), 1), dtype=complex)
    drawn[tree.load_points, 0] = loads.mean_mva @ [1, -1j]
    drops_pu = tree.along_paths(tree.z_pu.real * tree.currents(drawn)[:, 0].real)[equipment.start.node_points]
    voltmeters = equipment.places.voltage[0, equipment.is_read[:, 0], None]
    mean_pu, wide_pu = MISS_PU * equipment.mean_ratio, MISPLACED_PU * equipment.is_learned
    yield Errors(voltmeters, MEAN, 1, mean_pu, wide_pu, MISPLACED_ODDS, of_class=Shared.misses)
    for level in range(1, LEVELS):
        yield Errors(voltmeters, level, 1, MISS_PU, of_class=Shared.misses)
        yield Errors(voltmeters.T, level, drops_pu[equipment.is_read[:, 0]], WARMING_STD, is_local=False)


def _threes(groups: np.ndarray) -> np.ndarray:
    """A row for the members of each group that has all three phases."""
    rows = [members for members in grouped(groups).values() if len(members) == len(PHASES)]
    return np.array(rows, dtype=int).reshape(-1, len(PHASES))
