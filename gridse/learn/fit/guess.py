"""All that the fit may change, and the twin that one guess of it gives."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.fit.priors.equipment import Equipment
from gridse.learn.fit.priors.impedances import ImpedancePrior
from gridse.learn.fit.priors.lasting import LastingPrior
from gridse.learn.fit.priors.varying import FIRST_STRAY_SHARE, Noise, VaryingPrior
from gridse.learn.fit.steps import with_steps
from gridse.linear.places import FOLLOWING, LEVELS, MEAN, SCALED
from gridse.model.loads import FACTORS, LoadPrior
from gridse.model.problem import Problem
from gridse.model.remainder import Remainder

# Of a usual load: the least deviation of one without a meter, which keeps its covariance regular.
LEAST_HIDDEN_SHARE = 1e-9


@dataclass(frozen=True)
class Priors:
    """All three, and the equipment that they are of."""

    equipment: Equipment
    impedances: ImpedancePrior
    lasting: LastingPrior
    varying: VaryingPrior

    @classmethod
    def of(cls, equipment: Equipment, impedances: ImpedancePrior) -> "Priors":
        """Those of the errors follow from the equipment."""
        return cls(equipment, impedances, LastingPrior.of(equipment), VaryingPrior.of(equipment, is_first=True))


@dataclass(frozen=True)
class Guess:
    """A value for every parameter and every variance. The factors are those of each prior's `Classes`."""

    impedances: np.ndarray
    impedance_factors: np.ndarray
    tails: np.ndarray
    q_over_p: np.ndarray
    """As in `power_factors`."""
    lasting: np.ndarray
    centres: np.ndarray
    """Of the lasting errors' priors. They are zero until the draws' mean is taken."""
    lasting_factors: np.ndarray
    is_wide: np.ndarray
    varying: np.ndarray
    """Each place's variance beyond that of its class."""
    noise_factors: np.ndarray
    unread_shares: np.ndarray
    warming_variance: float
    """Of the share by which all resistances rise."""
    directions: np.ndarray
    """The steps of the remainder's free directions."""

    @classmethod
    def first(cls, priors: Priors) -> "Guess":
        """The twin as it came."""
        impedances, lasting = priors.impedances, priors.lasting
        return cls(
            impedances=impedances.start,
            impedance_factors=np.ones(len(impedances.classes.spreads)),
            tails=np.ones(len(impedances.start)),
            q_over_p=np.zeros(priors.equipment.lacks_q.sum()),
            lasting=np.zeros(len(lasting.wide)),
            centres=np.zeros(len(lasting.wide)),
            lasting_factors=np.ones(len(lasting.classes.spreads)),
            is_wide=lasting.starts_wide,
            varying=priors.varying.first_variance,
            noise_factors=priors.varying.first_factors,
            unread_shares=np.ones(len(priors.equipment.is_unread)),
            warming_variance=0.0,
            directions=np.zeros((0, len(priors.equipment.places.step))),
        )

    def impedance_variance(self, priors: Priors) -> np.ndarray:
        """Of each of the impedances' misfits."""
        return self.tails * (self.impedance_factors @ priors.impedances.classes.patterns)

    def lasting_variance(self, priors: Priors) -> np.ndarray:
        """Of each lasting error."""
        return priors.lasting.variance(self.lasting_factors, self.is_wide, self.varying)

    def std_factors(self, priors: Priors) -> np.ndarray:
        """On each channel's stated deviation."""
        return np.sqrt(self.noise_factors[priors.varying.channel_classes])

    def problem(self, priors: Priors) -> Problem:
        """The twin, for readings whose deviations have their `std_factors`."""
        start, places, lasting = priors.equipment.start, priors.equipment.places, priors.lasting.by_place(self.lasting)
        grid, meters = start.grid, start.meters
        grid = replace(
            with_steps(start, lasting[places.step, MEAN]),
            shunt_pu=grid.shunt_pu + [1, -1j] @ lasting[places.power, SCALED],
            tap_std=np.sqrt(self.varying[places.step]),
        )
        doubt = np.zeros_like(start.doubt)
        doubt[..., 0] = self.varying[places.voltage].T
        stray_shares = FIRST_STRAY_SHARE * self.noise_factors[Noise.stray] + np.zeros(len(start.nodes))
        stray_shares[start.loads.buses[priors.equipment.is_unread.all(axis=1)]] = 0
        warming = np.sqrt([self.warming_variance] if self.warming_variance else [])
        return replace(
            start,
            grid=grid.with_impedances(priors.impedances.impedances_pu(self.impedances)),
            loads=self._loads(priors, lasting[places.power, :LEVELS]),
            meters=replace(
                meters, units=meters.units * (1 + lasting[places.flow, SCALED]), variance=self.varying[places.flow]
            ),
            node_meters=replace(start.node_meters, gains=lasting[places.voltage[0], SCALED], stray_shares=stray_shares),
            doubt=doubt,
            remainder=Remainder(
                np.pad(warming, (0, len(self.directions))), np.pad(self.directions, ((len(warming), 0), (0, 0)))
            ),
        )

    def _loads(self, priors: Priors, levels_mva: np.ndarray) -> LoadPrior:
        """A bus's P or Q is that of its known load if no meter reads that. Otherwise it gets a further load."""
        equipment, known = priors.equipment, priors.equipment.start.loads
        variance = self.varying[equipment.places.power]
        is_known = np.zeros(variance.shape, dtype=bool)
        is_known[:, known.buses] = equipment.is_unread.T
        further = np.flatnonzero(((levels_mva.any(axis=2) | (variance > 0)) & ~is_known).any(axis=0))
        buses, is_its = np.append(known.buses, further), np.vstack([equipment.is_unread, ~is_known[:, further].T])
        added_mva, added = levels_mva[:, buses].swapaxes(0, 1) * is_its[..., None], variance[:, buses].T * is_its
        added[len(known.buses) :] += (LEAST_HIDDEN_SHARE * equipment.usual_mva) ** 2
        own = (
            known.own_covariance
            + (self.noise_factors[Noise.unread] * self.unread_shares[:, None, None] - 1)
            * priors.varying.unread_covariance
        )
        turns = np.tile(np.eye(2), (len(own), 1, 1))
        turns[equipment.lacks_q, 1, 0] = self.q_over_p
        own = turns @ own @ turns.mT
        sizes_mva = np.sqrt(np.square(added_mva).sum(axis=(1, 2)) + added.sum(axis=1))[len(known.buses) :]
        return LoadPrior(
            buses=buses,
            mean_mva=added_mva[..., MEAN] + np.vstack([known.mean_mva, np.zeros((len(further), 2))]),
            loadings_mva=added_mva[..., FOLLOWING]
            + np.vstack([known.loadings_mva, np.zeros((len(further), 2, FACTORS))]),
            own_covariance=added[..., None] * np.eye(2) + np.vstack([own, np.zeros((len(further), 2, 2))]),
            size_mva=np.append(known.size_mva, sizes_mva),
        )
