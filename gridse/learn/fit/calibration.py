"""Fit a twin's figures to a history, by Gauss-Newton on the estimator's own objective."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from gridse.errors import InputError
from gridse.learn.fit.beliefs import Beliefs
from gridse.learn.fit.evidence import Evidence, History, NoPowerFlow
from gridse.learn.fit.gains import LEAST_STD
from gridse.learn.fit.noise import Noise
from gridse.learn.fit.parameters import Parameters
from gridse.learn.fit.response import Response
from gridse.learn.fit.selection import bounded_step, factored, inverted
from gridse.learn.fit.stray import stray_share
from gridse.learn.fit.taps import RATIO_STD
from gridse.learn.fit.weighing import PRICE, Step, Weighing
from gridse.learn.start import flow_meters
from gridse.model.loads import LoadPrior
from gridse.model.node_meters import CLASS_STD, FINEST_PU, OUTLIER_LIMITS
from gridse.model.problem import Problem
from gridse.model.wiring import SOURCE_UNBALANCE_PU
from gridse.progress import track
from gridse.tables.schema import Deviations

# In all, and before free taps are measured.
MOST_ROUNDS, MOST_FREE_ROUNDS = 30, 8
# The flow meters of a learned graph are placed again once it has its taps and capacitors, and once it nearly fits.
LOCATING_ROUNDS = (2, 5)
# Candidates are weighed once a step would lower the objective by less than this for each parameter, and the fit ends
# at the second figure. Chance alone gives 1.
NEAR, SETTLED = 2.0, 0.1
# Steps between two weighings, at most. Each leaves about a hundredth of the misfit.
MOST_STEPS = 3
# After this many changes, further ones only trade candidates that fit alike.
MOST_CHANGES = 7
# A step changes a shunt or an unmetered load by at most this share of the feeder's load, once it has any.
LONGEST_SHARE = 0.12
# And a gain or a power factor by at most this.
LONGEST_FACTOR = 0.5
# A source without a voltmeter is somewhere in its band, and none is steadier than its regulator's smallest step allows.
UNREAD_SOURCE_STD_PU, LEAST_SOURCE_STD_PU = 0.03, 0.002
# Deviations count as overstated only where that is plain, as for exact data that states none.
PLAINLY_OVERSTATED, LEAST_STD_FACTOR = 0.01, 1e-6
# A step is taken back if it multiplies the misfit by this much, and the fit ends after the third such step.
WORSE, LEAST_REACH = 2.0, 0.2
# About how wrong a network is before its fit: at a voltmeter, and between the phases of its source.
ROUGH_PU, ROUGH_UNBALANCE_PU = 0.004, 0.001
# The gains' prior is steady once its width changes by less than this share.
SETTLED_WIDTH = 0.25
# Of the default deviations. A large graph may hang an unloaded bus on the wrong feeder, and the fit would invent loads
# to mimic a finer voltmeter there.
ROUGH_STD_SHARE = 0.25
# Where the flow in one of several metered lines strays by this share of the load, the graph lacks a loop between them.
LOOP_SHARE = 0.02
# A misfit this small is rounding.
EXACT_PU = 2e-11


class Calibration:
    """The state of the fit."""

    def __init__(self, parameters: Parameters, beliefs: Beliefs) -> None:
        self.parameters, self.beliefs, self.std_factor, self.level_weight = parameters, beliefs, 1.0, 1.0
        z_pu = parameters.start.grid.impedances_pu
        self.values, self.chosen = np.zeros(parameters.count), np.zeros(0, dtype=int)
        self.values[parameters.impedance], self.values[parameters.size] = (z_pu.real, z_pu.imag), beliefs.expected_mva
        self.free, self.change = self.chosen, np.zeros(0)
        self.gain_variance = np.zeros(len(parameters.gain))
        """As in `Weighing`."""
        self.noise = Noise.wide(parameters.start, beliefs.total_mva)

    @property
    def problem(self) -> Problem:
        """The twin as it now stands."""
        return self._with(self.noise)

    @property
    def lifted(self) -> Problem:
        """Without the sources' prior. A year of it would pass for a precise mean, and deny that loads answer it."""
        return replace(
            self.problem, source_variance=np.ones(len(self.parameters.start.source_pu)), unbalance_variance=1.0
        )

    def rough(self) -> Problem:
        """The twin before its fit, free to follow the voltmeters wherever a given network has a tap."""
        voltmeters = self.noise.voltmeters.copy()
        if self.beliefs.is_given:
            voltmeters[:], voltmeters[self.parameters.start.grid.sources] = ROUGH_PU**2, 0
        return replace(self._with(replace(self.noise, voltmeters=voltmeters)), unbalance_variance=ROUGH_UNBALANCE_PU**2)

    def _with(self, noise: Noise) -> Problem:
        beliefs, taps = self.beliefs, noise.taps.copy()
        taps[beliefs.taps.branches] = beliefs.taps.variance
        has_load = noise.loads.sum(axis=1) > 0
        has_load[beliefs.switchable] = True
        problem = self.parameters.problem(self.values, np.flatnonzero(has_load & ~beliefs.is_unread.any(axis=1)))
        return replace(
            replace(noise, taps=taps).apply(problem), shifted_loads=problem.loads.last_at(beliefs.switchable)
        )

    def use_loads(self, loads: LoadPrior, typical: LoadPrior) -> None:
        """Go on with the metered loads as a cleaner history shows them."""
        self.parameters = replace(self.parameters.starting(loads=loads), typical=typical)

    def run(self, history: History, *, is_first: bool) -> None:
        """Improve the twin until it settles. The first run chooses the candidates, and need only come near."""
        start, beliefs = vars(self) | {"values": self.values.copy()}, self.beliefs
        if not self._settle(history, is_first=is_first):
            # Ratios and shunts that were chosen beside free gains are poorly placed without them.
            vars(self).update(start, beliefs=replace(beliefs, gains=replace(self.beliefs.gains, std=0.0)))
            self._settle(history, is_first=is_first)

    def _settle(self, history: History, *, is_first: bool) -> bool:
        """False if it stops early, because a learned graph's voltmeters turn out to be calibrated."""
        may_stop = is_first and not self.beliefs.is_given and self.beliefs.gains.std > 0
        steps, reach, last_pu, response = MOST_STEPS, 1.0, np.inf, None
        changes = is_first * MOST_CHANGES
        before: dict = {}
        for left in track(range(MOST_ROUNDS)[::-1], "Fitting the twin"):
            if MOST_ROUNDS - left in LOCATING_ROUNDS and is_first and not self.beliefs.is_given:
                meters = flow_meters.located(
                    self.problem, history.z, history.std, self.beliefs.fitted, self.beliefs.is_cut
                )
                self.parameters, response = self.parameters.starting(meters=meters), None
            problem, evidence = self._examine(history.scaled(self.std_factor), response)
            if evidence is None or self._misfit_pu(evidence) > WORSE * last_pu + EXACT_PU:
                if not before:
                    raise InputError(
                        "no power flow fits the history; check its units, its source bus, and any network given"
                    )
                # The step went too far: go back, and go on with shorter ones.
                vars(self).update(before)
                problem, evidence = self._examine(self.history)
                reach, changes = reach / 2, (changes - 1) * (not self.beliefs.has_steps)
                assert evidence is not None
            before, last_pu = vars(self) | {"values": self.values.copy()}, min(last_pu, self._misfit_pu(evidence))

            step, chosen, steps = self._step(evidence, self.chosen), self.chosen, steps + 1
            is_last = not left or reach < LEAST_REACH or evidence.residual_pu < EXACT_PU
            is_due = step.gain < NEAR * len(step.free) or steps > MOST_STEPS or left == MOST_ROUNDS - 2
            if is_due and changes > 0 and not is_last:
                if may_stop and self._seem_calibrated(evidence, step):
                    return False
                chosen, steps = self._choose(evidence, step)[0], 0
            if is_changed := not np.array_equal(chosen, self.chosen):
                step, changes = self._step(evidence, chosen), changes - 1
            weighing = self._weighing(evidence, step)
            self._take(step, chosen, 0.0 if is_last else reach, learn_stds=left < MOST_ROUNDS - 2)
            self._follow_sources(evidence)
            has_gains_moved = left >= MOST_ROUNDS - 2 * is_first or self._follow_gains(problem)
            if may_stop and not (self.beliefs.gains.std or self.beliefs.gains.is_given_up):
                return False
            noise, least_pu = self.noise, ROUGH_STD_SHARE * Deviations.vm_pu if self.beliefs.is_rough else FINEST_PU
            stray = 0.0 if self.beliefs.is_ideal else stray_share(evidence, self.history)
            # The other variances would take up the same misfit, so they wait for a round when that one appears.
            if not stray or noise.stray_share:
                self.noise = noise.updated(problem, evidence, self.beliefs.regulators, self.beliefs.may_vary, least_pu)
            self.noise = replace(self.noise, stray_share=stray)
            # Above a free tap, too little checks the source's voltmeter to show that it is any worse than it says.
            self.noise.voltmeters[problem.grid.sources] *= not len(self.beliefs.taps.branches)
            # A region without phasor meters is only told its root's angles, and cannot test them.
            self.noise.voltmeters[:, 1] *= not self.beliefs.is_cut or bool(problem.angle_variance)
            is_held = noise.voltmeters.any() or is_last or self.beliefs.is_rough
            is_overstated = not is_held and self._follow_overstatement(evidence)
            # Behind a learned graph's taps, a few small variances go on trading places once all else fits.
            is_near = self.beliefs.has_steps and evidence.level_weight == 1
            is_near = is_near or noise.is_near(self.noise, problem, evidence.usual_std)
            is_steady = is_near and not (is_changed or is_overstated or has_gains_moved)
            weights, self.level_weight = (self.level_weight, evidence.level_weight), evidence.level_weight
            self.unseen_information = evidence.own_information(self.parameters.size)
            self.residual_pu = evidence.residual_pu
            is_small = step.gain < (NEAR if is_first else SETTLED) * len(step.free) + 1
            is_done = is_last or (is_steady and is_small and max(weights) < 2 * min(weights))
            if (is_done or MOST_ROUNDS - left == MOST_FREE_ROUNDS) and self._measure_taps() and not is_last:
                is_steady = False
                if not self.beliefs.has_steps:
                    steps, changes, last_pu = MOST_STEPS, max(changes, 1), np.inf
            elif is_first and not is_last and (is_done or left == MOST_ROUNDS // 2) and self._give_up_gains():
                is_steady, steps, changes, last_pu = False, MOST_STEPS, MOST_CHANGES, np.inf
            elif is_done:
                self.gain_variance = self.gain_variance if is_first else weighing.gain_variance()
                break
            # A response takes longer than all else in a round, so it serves the next one too if the twin is steady.
            is_kept = is_steady and (response is None or step.gain < NEAR * len(step.free))
            is_kept = is_kept and np.array_equal(problem.tree.role, self.problem.tree.role)
            response = evidence.response if is_kept and not history.in_float64 else None
            del evidence, step, weighing  # they would double the memory of the next round
        return True

    def _examine(self, history: History, response: Response | None = None) -> tuple[Problem, Evidence | None]:
        """The twin as the fit sees it, and what the history says of it; nothing if it has no power flow."""
        has_angles = not np.isnan(history.usual[0][self.parameters.start.voltage_columns[:, 1]]).all()
        if history.in_float64 and has_angles and not self.beliefs.shows_charging:
            self.beliefs = replace(self.beliefs, shows_charging=True)
            self.chosen = np.intersect1d(self.chosen, self.beliefs.candidates(self.parameters))
        gains, assumed_pu = self.beliefs.gains, np.zeros(len(self.parameters.start.nodes))
        nodes = gains.nodes[np.isnan(gains.known_stds)]
        assumed_pu[nodes] = history.usual[1][self.parameters.start.voltage_columns[nodes, 0]]
        meters = replace(self.parameters.start.node_meters, assumed_pu=assumed_pu)
        self.parameters = self.parameters.starting(node_meters=meters)
        start = self.parameters.start
        flows, stds = (part[start.meter_columns] / np.abs(start.meters.units) for part in history.usual)
        self.beliefs = replace(
            self.beliefs,
            is_ideal=bool(len(nodes) and np.median(assumed_pu[nodes]) < FINEST_PU),
            flow_std_shares=stds / np.fmax(np.abs(flows), stds),
        )
        self.history, problem, free_sources = history, self.lifted, self.beliefs.free_sources
        try:
            return problem, Evidence(
                problem,
                history,
                self.parameters.effects,
                free_sources,
                response,
                is_cut=self.beliefs.is_cut,
                has_free_taps=len(self.beliefs.taps.branches) > 0,
            )
        except NoPowerFlow:
            return problem, None

    def _misfit_pu(self, evidence: Evidence) -> float:
        """A learned graph's taps hide a bad step from its voltmeters, but not from its flow meters."""
        return evidence.residual_pu * max(self.beliefs.has_steps * evidence.chi_square / max(evidence.redundancy, 1), 1)

    def _is_unread(self, chosen: np.ndarray) -> np.ndarray:
        """For each bus, whether it has a P, and a Q, that no meter reads."""
        return self.beliefs.is_unread | np.isin(self.parameters.size, chosen)[:, None]

    def _step(self, evidence: Evidence, chosen: np.ndarray) -> Step:
        """To the least of the objective, with these candidates and no others."""
        parameters = self.parameters
        shapes = parameters.shape[self._is_unread(chosen) & ~self.beliefs.is_unread].ravel()
        free = np.concatenate([self.beliefs.always_free(parameters), chosen, shapes])
        dropped = self._dropped(free)
        pull, curvature = self.beliefs.prior(parameters, self.values, free)
        slope = evidence.slope[free] + pull
        curvature += evidence.information(free, free)
        slope += evidence.information(free, dropped) @ self.values[dropped]
        # A given series capacitor stays one.
        is_bound = self.beliefs.is_positive(parameters, free) & (self.values[free] >= 0)
        covariance = inverted(root := factored(curvature))
        unbounded = cho_solve((root, True), slope, check_finite=False)
        # A limit holds on the side that the step goes to.
        limits, values = self.beliefs.limits(parameters)[free], self.values[free]
        sides = np.where(np.isfinite(limits) & (values + unbounded > np.where(is_bound, limits / 2, 0)), -1, 1)
        least = np.where(is_bound & (sides > 0), 0, -limits) - sides * values
        change = sides * bounded_step(covariance * sides * sides[:, None], sides * unbounded, np.minimum(least, 0))
        # Rounding can stop the active set short of its answer, and the step must then not go uphill.
        change *= np.clip(slope @ change / (change @ curvature @ change + 1e-300), 0, 1)
        gain, answers = (
            change @ (2 * slope - curvature @ change),
            np.isin(free, self.beliefs.answers(parameters)),
        )
        gain -= slope[answers] @ np.linalg.solve(curvature[np.ix_(answers, answers)], slope[answers])
        return Step(free, change * ~answers, curvature, float(gain), root, covariance)

    def _dropped(self, free: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.setdiff1d(np.flatnonzero(self.values), free), self.parameters.impedance)

    def _seem_calibrated(self, evidence: Evidence, step: Step) -> bool:
        """Whether the history is likelier without gains. They can prop up a shunt that is in the wrong place."""
        beliefs = self.beliefs
        is_blurred = evidence.level_weight < 1 or np.median(self.noise.voltmeters[:, 0]) > CLASS_STD**2 / 4
        has_outlier = np.abs(self.values[self.parameters.gain]).max() > OUTLIER_LIMITS[0]  # a ratio would mimic it
        if beliefs.is_rough or not beliefs.gains.std or is_blurred or has_outlier:
            return False
        other = copy(self)
        other.beliefs = replace(beliefs, gains=replace(beliefs.gains, std=LEAST_STD / 2))
        return (
            other._choose(evidence, other._step(evidence, self.chosen))[1] + PRICE / 2 < self._choose(evidence, step)[1]
        )

    def _weighing(self, evidence: Evidence, step: Step) -> Weighing:
        return Weighing(self.parameters, self.beliefs, self.values.copy(), self.chosen, evidence, step)

    def _choose(self, evidence: Evidence, step: Step) -> tuple[np.ndarray, float]:
        """`Weighing.best`, but a large shunt or load passes to its successor in steps, while the lines follow."""
        best, cost = self._weighing(evidence, step).best(self.noise.taps > 0)
        is_large = self.values[self.chosen] > LONGEST_SHARE * self.beliefs.total_mva / 2
        return np.union1d(best, np.setdiff1d(self.chosen[is_large], self.parameters.ratio)), cost

    def _take(self, step: Step, chosen: np.ndarray, share: float, *, learn_stds: bool) -> None:
        parameters, fitted = self.parameters, self.beliefs.fitted
        # The linear view holds only for a few percent of a ratio, and for a part of the feeder's load.
        longest_mva = self.beliefs.total_mva * np.where(
            np.isin(step.free, chosen) & (len(self.chosen) > 0), LONGEST_SHARE, 1
        )
        reach = np.where(np.isin(step.free, parameters.ratio), RATIO_STD, longest_mva)
        reach[step.free >= parameters.gain[0]] = LONGEST_FACTOR
        self.values[self._dropped(step.free)] = 0
        change = share * step.change / np.abs(step.change / reach)[2 * len(fitted) :].max(initial=1)
        if np.array_equal(step.free, self.free) and (last := step.curvature @ self.change) @ self.change > 0:
            # The curvature is only that of a usual snapshot. A step that turns back shows by how much it is too low.
            change /= 1 + np.clip(-(last @ change) / (last @ self.change), 0, 2)
        self.values[step.free] += change
        # A load that was chosen keeps its place until the next weighing.
        sizes = np.intersect1d(chosen, parameters.size)
        least_mva, most_mva = 1e-9 * self.beliefs.total_mva, self.beliefs.limits(parameters)[sizes]
        self.values[sizes], self.change = np.maximum(np.minimum(self.values[sizes], most_mva), least_mva), change
        self.free, self.chosen, self.root, covariance = step.free, chosen, step.root, step.covariance
        self.stds = np.zeros(parameters.count)
        """Of all parameters; zero for those that are held."""
        self.stds[step.free] = np.sqrt(covariance.diagonal())
        lines, z_pu = self.beliefs.lines, [1, 1j] @ self.values[parameters.impedance]
        places, covariance = (
            np.add.outer(np.arange(len(lines)), [0, len(fitted)]),
            covariance[: 2 * len(fitted), : 2 * len(fitted)],
        )
        self.beliefs = replace(
            self.beliefs,
            impedances=self.beliefs.impedances.updated(
                z_pu[lines], covariance[places[:, :, None], places[:, None]], learn_stds=learn_stds
            ),
            likeness=self.beliefs.likeness.updated(fitted, z_pu, covariance, learn_stds=learn_stds),
        )

    def _follow_gains(self, problem: Problem) -> bool:
        """Learn their prior, and say whether it changed by enough to matter."""
        before = self.beliefs.gains
        places = self.parameters.gain[before.nodes]
        is_tapped = np.isin(before.nodes, self.beliefs.lone_nodes) & self.beliefs.has_lone_ratios
        order = np.lexsort([problem.node_points[before.nodes], problem.grid.coupling.phases[before.nodes]])
        variance = np.square(self.stds[places]) + before.level_variance(self.parameters.zones(self.free))[before.nodes]
        after = before.updated(self.values[places], variance, is_tapped, order)
        self.beliefs = replace(self.beliefs, gains=after)
        return bool((np.abs(after.stds - before.stds) > SETTLED_WIDTH * before.stds).any())

    def _give_up_gains(self) -> bool:
        """Do so if a learned graph hides its faults in them, and say so."""
        gains, meters = self.beliefs.gains, self.parameters.start.meters
        strays_mva = np.sqrt(self.noise.flow_meters) / np.abs(meters.units)
        has_loop = len({one.line for one in meters.channels} - {None}) > 1 and bool(
            strays_mva.max() > LOOP_SHARE * self.beliefs.total_mva
        )
        is_wrong = has_loop or gains.are_implausible(self.values[self.parameters.gain[gains.nodes]])
        if self.beliefs.is_given or gains.is_given_up or not is_wrong:
            return False
        self.beliefs = replace(self.beliefs, gains=gains.given_up())
        return True

    def _measure_taps(self) -> bool:
        """Say whether that changed much. The mean setting of one that comes to rest stays until the next weighing."""
        if not len((before := self.beliefs.taps).branches):
            return False
        after = before.measured(self.lifted, self.history, keep_unsure=self.beliefs.has_steps)
        self.beliefs, resting = replace(self.beliefs, taps=after), np.setdiff1d(before.branches, after.branches)
        self.chosen = np.union1d(self.chosen, self.parameters.ratio[resting])
        return len(resting) > 0 or not before.is_measured

    def _follow_sources(self, evidence: Evidence) -> None:
        """The sources' usual magnitudes are those that the estimator finds."""
        std_pu = np.minimum(np.median(evidence.source_std, axis=0), UNREAD_SOURCE_STD_PU)
        variance = evidence.source_pu.var(axis=0) + std_pu**2 + LEAST_SOURCE_STD_PU**2
        self.parameters = self.parameters.starting(
            source_pu=evidence.source_pu.mean(axis=0),
            source_variance=variance,
            unbalance_variance=_unbalance_variance(evidence),
        )

    def _follow_overstatement(self, evidence: Evidence) -> bool:
        """Narrow all deviations if the misfit is far below them, and say so."""
        share = evidence.chi_square / max(evidence.redundancy, 1e-30) / PLAINLY_OVERSTATED
        if is_overstated := bool(evidence.redundancy and share < 1 and self.std_factor > LEAST_STD_FACTOR):
            self.std_factor *= max(np.sqrt(share / 10), 0.01)
        return is_overstated

    def unseen_load_variance(self) -> np.ndarray:
        """For each bus, that of a load too small to have been found there. It is no larger than a usual one."""
        usual_mva = np.median(self.parameters.start.loads.size_mva)
        return 1 / (np.maximum(self.unseen_information, 0) / PRICE + usual_mva**-2)


def _unbalance_variance(evidence: Evidence) -> float:
    """How far the estimates of a source's phases move apart, beyond their own error and what chance adds to that."""
    is_same = evidence.problem.source_phases
    if not (apart := np.eye(len(is_same)) - is_same / is_same.sum(axis=1)).any():
        return 1.0
    degrees, own = np.trace(apart), np.square(evidence.source_std).mean(axis=0) @ apart.diagonal()
    chance = own / degrees * np.sqrt(2 / (degrees * evidence.count))
    excess = ((evidence.source_pu @ apart).var(axis=0).sum() - own) / degrees
    return float(max(excess - 2 * chance, min(chance / 4, SOURCE_UNBALANCE_PU**2), EXACT_PU**2))
