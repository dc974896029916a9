"""What is believed of a twin before the history has its say."""

from dataclasses import dataclass, replace

import numpy as np

from gridse.learn.fit.gains import HELD_LEVEL, GainPrior
from gridse.learn.fit.likeness import GIVEN_STD, Likeness
from gridse.learn.fit.parameters import Parameters
from gridse.learn.fit.taps import RATIO_STD, Taps

# Of a Student-t: one line may be far more wrong than the rest.
TAIL_DEGREES = 5.0
# A given network's lengths are off by tens of percent, and its conductors' X/R by less. Both widths are then learned.
GIVEN_STDS, LEAST_GIVEN_STDS = (0.2, 0.1), (0.03, 0.015)
# A learned branch is about as long as the others, and its X/R is within a factor of two of theirs.
LEARNED_STDS, LEAST_LEARNED_STDS = (1.5, 0.3), (0.5, 0.1)
# Times the usual precision of an X/R, which leaves it a hundredth of its freedom.
HELD_ANGLE = 1e4
# A branch that a graph makes short may still drop this share of what a usual one does.
USUAL_DROP_SHARE = 0.2
# Of the feeder's load: iron losses are a few percent at most, and capacitors make up some of its Q.
SHUNT_SHARES = np.array([0.03, 0.4])
# A flow meter of class 0.5 and its instrument transformers, against the customers' meters. Else that gap would pass
# for losses, and bend the impedances.
FLOW_GAIN_STD = 0.005
# One that states a far finer deviation is of a better class: its gain spreads by this many of those.
FLOW_GAIN_SIGMAS = 2.0
# Power factors from 0.87 to 0.99 are within one deviation.
Q_OVER_P_STD = 0.2
# A load without a meter is like the metered ones of its rating, give or take this share.
LOAD_SHARE_STD = 0.6
# How untypical its P and its Q may be, in mean and in each factor, as shares of its size. Much PV accounts for that.
SHAPE_STDS = np.outer([1, 0.5], [0.3, 0.15, 0.15])


@dataclass(frozen=True)
class ImpedancePrior:
    """Each impedance is `centre + a along + b across`, where a changes its length and b its X/R."""

    centre_pu: np.ndarray
    along_pu: np.ndarray
    across_share: np.ndarray
    """`across` is at right angles to `along`, and this share of it."""
    stds: np.ndarray
    """The usual size of a and of b."""
    least_stds: np.ndarray
    weights: np.ndarray
    """The precision of each branch's a and b, over that which the usual sizes give; shape (2, branches)."""
    is_given: bool
    is_angle_held: bool = False
    """Whether every X/R stays that of `along_pu`."""

    @classmethod
    def given(cls, z_pu: np.ndarray, spreads: np.ndarray, *, lengths_only: bool) -> "ImpedancePrior":
        """Around a network's own figures."""
        share, stds = np.abs(np.sin(2 * np.angle(z_pu))) + 0.02, np.array([GIVEN_STDS, LEAST_GIVEN_STDS])
        if lengths_only:
            stds[:, 1] = GIVEN_STD
        return cls(z_pu, spreads * z_pu, share, stds[0], stds[1], np.ones((2, len(z_pu))), True)

    @classmethod
    def learned(cls, z_pu: np.ndarray, x_over_r: float, least_pu: float) -> "ImpedancePrior":
        """Around a typical branch of a learned graph."""
        size_pu = max(float(np.median(np.abs(z_pu[z_pu != 0]))) if z_pu.any() else 0.0, least_pu)
        centre_pu = np.full(len(z_pu), size_pu * np.sign(1 + 1j * x_over_r))
        stds, least = np.array(LEARNED_STDS), np.array(LEAST_LEARNED_STDS)
        first = cls(centre_pu, centre_pu, np.ones(len(z_pu)), stds, least, np.ones((2, len(z_pu))), False)
        return first.updated(z_pu, np.zeros((len(z_pu), 2, 2)), learn_stds=False)

    @classmethod
    def graded(cls, z_pu: np.ndarray, x_over_r: float, fed_mva: np.ndarray) -> "ImpedancePrior":
        """Around a learned graph's own figures, where primary and services differ a hundredfold but drop alike."""
        usual_pu = np.median((np.abs(z_pu) * fed_mva)[z_pu != 0]) / fed_mva * np.sign(1 + 1j * x_over_r)
        along_pu, least = z_pu + USUAL_DROP_SHARE * usual_pu, np.array(LEAST_LEARNED_STDS)
        stds = np.array([least[0], LEARNED_STDS[1]])
        return cls(z_pu, along_pu, np.ones(len(z_pu)), stds, least, np.ones((2, len(z_pu))), False)

    def some(self, which: np.ndarray) -> "ImpedancePrior":
        """That of some of the branches."""
        parts = {name: getattr(self, name)[..., which] for name in ("centre_pu", "along_pu", "across_share", "weights")}
        return replace(self, **parts)

    @property
    def _axes(self) -> np.ndarray:
        """From r and x to a and b, shape (branches, 2, 2)."""
        rows = np.stack([1 / self.along_pu.conj(), 1j / self.along_pu.conj() / self.across_share], axis=1)
        return np.stack([rows.real, rows.imag], axis=2)

    def precision(self) -> np.ndarray:
        """Of each branch's r and x."""
        return self._axes.mT * (self.weights.T / np.square(self.stds))[:, None] @ self._axes

    def updated(self, z_pu: np.ndarray, covariance: np.ndarray, *, learn_stds: bool) -> "ImpedancePrior":
        """Given the fitted impedances: each one's weight under the heavy tails, and the widths by MacKay's rule."""
        # A learned branch's X/R is in doubt in proportion to its own length.
        lengths = np.hypot(np.abs(z_pu), np.sqrt(np.trace(covariance, axis1=1, axis2=2))) / np.abs(self.along_pu)
        prior = self if self.is_given else replace(self, across_share=lengths + 0.05)
        offset_pu, axes, stds = z_pu - self.centre_pu, prior._axes, self.stds[:, None]
        squares = np.square(np.matvec(axes, np.column_stack([offset_pu.real, offset_pu.imag]))).T
        unknown = np.vecdot(axes @ covariance, axes).T
        if learn_stds:
            # One imagined branch has the old width, so that a history which shows little leaves it there.
            shown = np.clip(1 - unknown * self.weights / stds**2, 0, 1).sum(axis=1, keepdims=True)
            stds = np.sqrt(((self.weights * squares).sum(axis=1, keepdims=True) + stds**2) / (shown + 1))
            stds = np.maximum(stds, self.least_stds[:, None])
        weights = (TAIL_DEGREES + 1) / (TAIL_DEGREES + (squares + unknown) / stds**2)
        weights[1] = HELD_ANGLE if self.is_angle_held else weights[1]
        return replace(prior, stds=stds[:, 0], weights=weights)


@dataclass(frozen=True)
class Beliefs:
    """Which parameters the history may change, and their prior."""

    lines: np.ndarray
    """The first conductor of each bundle whose impedance is fitted."""
    impedances: ImpedancePrior
    likeness: Likeness
    gains: GainPrior
    transformers: np.ndarray
    """The branches that may have another ratio."""
    lone: np.ndarray
    """Those of them that feed only one voltmeter, whose gain looks the same as their ratio."""
    lone_nodes: np.ndarray
    """The nodes of those voltmeters."""
    regulators: np.ndarray
    """Those of a learned graph whose ratio may move."""
    taps: Taps
    """Those that are known to be there."""
    switchable: np.ndarray
    """The buses whose capacitors' states the history comes with."""
    capacitor_mvar: np.ndarray
    """For each bus, the size of capacitors that may be in another state."""
    splits: np.ndarray
    """Those that may draw more or less than their share of a polyphase meter's total."""
    buses: np.ndarray
    """Those that may have a shunt or a load that nothing names."""
    expected_mva: np.ndarray
    """For each bus, the size of a load that is known to be there without a meter."""
    is_unread: np.ndarray
    """For each bus, whether it is known to have a P, and a Q, that no meter reads."""
    free_sources: np.ndarray
    """Which of the sources have no voltmeter."""
    total_mva: float
    most_ratio: float = np.inf
    """How far a candidate ratio can be from the first guess. A large one could hide behind a huge capacitor."""
    most_load_mva: float = np.inf
    """How large a candidate load can be. A huge one beside a short branch could mimic any fault of a rough graph."""
    is_cut: bool = False
    """Whether the source is only where a region was cut from its feeder, and so follows the load."""
    is_rough: bool = False
    """Whether the graph is a learned one of several regions. Its faults would outweigh fine meters' noise."""
    is_ideal: bool = False
    """Whether the voltmeters are finer than any real one."""
    flow_std_shares: np.ndarray | float = 1.0
    """Each flow meter's usual deviation, over its usual reading."""
    shows_charging: bool = False
    """Whether the readings are so precise that every line's charging matters, and every bus has a shunt."""

    @property
    def capacitors(self) -> np.ndarray:
        """The buses that have a fixed one."""
        return np.setdiff1d(np.flatnonzero(self.capacitor_mvar), self.switchable)

    @property
    def is_given(self) -> bool:
        """Whether the twin is a given network."""
        return self.impedances.is_given

    @property
    def has_steps(self) -> bool:
        """Whether it is a learned graph with taps. Its lines are then held so loosely that the fit must be wary."""
        return not self.is_given and len(self.taps.branches) > 0

    @property
    def without_q(self) -> np.ndarray:
        """The nodes whose meter reads P alone."""
        return np.flatnonzero(self.is_unread[:, 1] & ~self.is_unread[:, 0])

    @property
    def has_lone_ratios(self) -> bool:
        """A lone voltmeter's offset is its own, unless a network shows a transformer there or no meter is real."""
        return self.is_given or self.is_ideal

    @property
    def may_vary(self) -> np.ndarray:
        """For each bus, whether it could have a P, and a Q, that varies unread."""
        is_open = np.isin(np.arange(len(self.is_unread)), self.buses) & ~self.is_unread.any(axis=1)
        may_vary = self.is_unread | is_open[:, None]
        may_vary[self.splits] = True
        return may_vary

    @property
    def fitted(self) -> np.ndarray:
        """The impedances that are fitted: the lines', and then those that follow them."""
        return np.append(self.lines, self.likeness.followers)

    def guesses_power_factor(self, parameters: Parameters) -> bool:
        """Without any Q, nothing tells it from a learned X/R. The customers' mean one then stays the usual one."""
        has_flow = any(meter.quantity == "q_mvar" for meter in parameters.start.meters.channels)
        return not (self.is_given or has_flow) and 2 * len(self.without_q) > len(parameters.start.loads.buses)

    def answers(self, parameters: Parameters) -> np.ndarray:
        """How the moving taps answer the load. That is fitted so that no line is blamed for it, and thrown away."""
        # A learned line has no prior to stay at, and would drift away from a tap whose range is measured.
        branches = self.taps.branches[: None if self.is_given or not self.taps.is_measured else 0]
        return parameters.answer[..., branches].ravel()

    def always_free(self, parameters: Parameters) -> np.ndarray:
        """The fitted r, then the fitted x, and the loads that are known to be unread."""
        sizes, shapes = parameters.size[self.expected_mva > 0], parameters.shape[self.is_unread].ravel()
        return np.concatenate(
            [
                *parameters.impedance[:, self.fitted],
                sizes,
                parameters.gain[self.gains.free],
                parameters.flow_gain,
                parameters.q_over_p,
                shapes,
                parameters.ratio[self.taps.branches],
                self.answers(parameters),
                parameters.shunt[1, self.buses if self.shows_charging else slice(0)],
            ]
        )

    def candidates(self, parameters: Parameters) -> np.ndarray:
        """Those that are zero unless the history shows otherwise."""
        at_buses = *parameters.shunt[:, self.buses], parameters.size[self.buses], parameters.shunt[1, self.capacitors]
        # Once the meters are seen to be calibrated, an offset too small for an outlier is the twin's.
        barred = self.lone[: 0 if self.has_lone_ratios or not self.gains.std else None]
        ratios = parameters.ratio[np.setdiff1d(self.transformers, barred)]
        candidates = np.unique(np.concatenate([ratios, *at_buses, *parameters.shunt[:, self.splits]]))
        return candidates[~np.isin(candidates, self.always_free(parameters))]

    def is_positive(self, parameters: Parameters, some: np.ndarray) -> np.ndarray:
        """Which of some cannot be negative: shunts are losses and capacitors. A network's load may be a generator."""
        shunts = parameters.shunt[:, np.setdiff1d(self.buses, self.splits)]
        return np.isin(
            some, np.concatenate([*parameters.impedance[:, self.lines], *shunts, parameters.size[self.buses]])
        )

    def limits(self, parameters: Parameters) -> np.ndarray:
        """How large each can be. A long history would outvote any prior, and use a gain to hide a fault of the twin."""
        limits = np.full(parameters.count, np.inf)
        limits[parameters.gain[self.gains.nodes]] = self.gains.limits
        limits[parameters.flow_gain], limits[parameters.q_over_p] = 2 * FLOW_GAIN_STD, 2 * Q_OVER_P_STD
        if self.is_rough:
            limits[parameters.size[self.buses]] = limits[parameters.shape[self.buses]] = self.most_load_mva
        return limits

    def stds(self, parameters: Parameters, values: np.ndarray) -> np.ndarray:
        """The prior's deviation of every parameter but the impedances."""
        stds, is_expected = np.full(parameters.count, self.total_mva), self.expected_mva > 0
        stds[parameters.ratio], stds[parameters.shunt] = RATIO_STD, self.total_mva * SHUNT_SHARES[:, None]
        stds[parameters.gain[self.gains.free]] = self.gains.stds[self.gains.stds > 0]
        stds[parameters.q_over_p] = Q_OVER_P_STD
        stds[parameters.flow_gain] = np.fmin(FLOW_GAIN_STD, FLOW_GAIN_SIGMAS * self.flow_std_shares)
        stds[parameters.size[is_expected]] = LOAD_SHARE_STD * self.expected_mva[is_expected]
        size_mva, metered = np.maximum(np.abs(values[parameters.size]), self.expected_mva), parameters.start.loads
        size_mva[metered.buses] += metered.size_mva * self.is_unread[metered.buses].any(axis=1)
        # A load that only the voltages show may be all shape, and is then about as large as the metered ones.
        size_mva[self.buses] = np.maximum(size_mva[self.buses], metered.size_mva.sum() / max(len(metered.buses), 1))
        stds[parameters.shape] = np.maximum(size_mva, 1e-3 * self.total_mva)[:, None, None] * SHAPE_STDS
        stds[parameters.shunt[1, self.capacitors]] = self.capacitor_mvar[self.capacitors]
        stds[parameters.answer] = 10 * RATIO_STD / self.total_mva
        return stds

    def prior(self, parameters: Parameters, values: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its pull on some parameters, and its precision. They begin with those that are always free."""
        centre, centre_pu = np.zeros(parameters.count), self.impedances.centre_pu
        centre[parameters.size], centre[parameters.impedance[:, self.lines]] = (
            self.expected_mva,
            (centre_pu.real, centre_pu.imag),
        )
        likeness, count = self.likeness, len(self.fitted)
        precision, places = (
            np.diag(self.stds(parameters, values)[free] ** -2),
            np.add.outer(np.arange(len(self.lines)), [0, count]),
        )
        precision[: 2 * count, : 2 * count] = 0
        precision[places[:, :, None], places[:, None]] = self.impedances.precision()
        if len(likeness.followers):
            for kind in range(3):  # leaders come before their followers
                is_kind = likeness.kinds == kind
                leading = centre[parameters.impedance[:, likeness.leaders[is_kind]]]
                centre[parameters.impedance[:, likeness.followers[is_kind]]] = likeness.shares[:, is_kind] * leading
            offsets = likeness.offsets(self.fitted)
            precision[: 2 * count, : 2 * count] += (offsets.T / likeness.variances @ offsets).toarray()
        gains = np.flatnonzero(np.isin(free, parameters.gain))
        precision[np.ix_(gains, gains)] += self.gains.level_precision(parameters.zones(free))
        if self.guesses_power_factor(parameters):
            for some in (parameters.q_over_p, *parameters.shape[self.without_q, 1].T):
                own = np.flatnonzero(np.isin(free, some))
                weights = np.sqrt(precision[own, own])
                precision[np.ix_(own, own)] += HELD_LEVEL / len(own) * np.outer(weights, weights)
        return precision @ (centre[free] - values[free]), precision
