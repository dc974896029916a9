"""Fit a twin's figures to a history, by Gauss-Newton on the estimator's own objective."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from gridse.errors import InputError
from gridse.estimation.sparse.loads import LoadPrior
from gridse.estimation.sparse.problem import Meters, Problem
from gridse.network.tree import Role
from gridse.progress import log, track
from gridse.training.sparse.evidence import Evidence, History
from gridse.training.sparse.impedance_prior import ImpedancePrior
from gridse.training.sparse.load_prior import typical_load
from gridse.training.sparse.noise import Noise
from gridse.training.sparse.parameters import Parameters
from gridse.training.sparse.selection import bounded_step, factored, select

MOST_ROUNDS = 25
# The fit ends when a round would lower the objective by less than this for each parameter; chance gives 1.
SETTLED = 0.05
# A ratio, shunt or load that no network names must lower the objective by this much: 4.5 deviations, since there are
# hundreds of places to try.
PRICE = 20.0
MOST_NEW = 40
# Regulators reach 10% either way.
RATIO_STD = 0.05
# A load without a meter is like the metered ones of its rating, give or take this share.
LOAD_SHARE_STD = 0.6
# A source without a voltmeter is somewhere in its band.
UNREAD_SOURCE_STD_PU = 0.03
LEAST_SOURCE_STD_PU = 0.002
# Deviations count as overstated only where that is plain, as for exact data that states none.
PLAINLY_OVERSTATED, LEAST_STD_FACTOR = 0.01, 1e-7
LEAST_SOLVED_SHARE = 0.5


@dataclass(frozen=True)
class Freedom:
    """What the history may change."""

    lines: np.ndarray
    """The branches whose impedance is fitted, in the order of the impedances' prior."""
    regulators: np.ndarray
    """The branches that may have another ratio, or a moving one."""
    buses: np.ndarray
    """Those that may have a shunt or a load that nothing names."""
    expected_mva: np.ndarray
    """For each bus, the size of a load that is known to be there without a meter."""
    is_unread: np.ndarray
    """For each bus, whether its metered load lacks a P, and a Q."""
    free_sources: np.ndarray
    """Which of the sources have no voltmeter."""
    fits_current_units: bool


class Calibration:
    """The state of the fit."""

    def __init__(self, parameters: Parameters, freedom: Freedom, prior: ImpedancePrior) -> None:
        self.parameters, self.freedom, self.prior = parameters, freedom, prior
        self.start, self.std_factor = parameters.start, 1.0
        z_pu = self.start.grid.branches.z_pu
        self.values = np.zeros(parameters.count)
        self.values[parameters.impedance], self.values[parameters.size] = (z_pu.real, z_pu.imag), freedom.expected_mva
        self.total_mva = self.start.loads.size_mva.sum() + freedom.expected_mva.sum()
        self.noise = Noise.wide(self.start, self.total_mva)
        self.candidates = np.concatenate(
            [parameters.ratio[freedom.regulators], *parameters.shunt[:, freedom.buses], parameters.size[freedom.buses]]
        )
        self.chosen = np.zeros(0, dtype=int)

    @property
    def problem(self) -> Problem:
        """The twin as it now stands."""
        return self.noise.apply(replace(self.start, **self.parameters.grid_and_loads(self.values)))

    @property
    def is_unread(self) -> np.ndarray:
        """For each bus, whether it has a P, and a Q, that no meter reads."""
        return (
            self.freedom.is_unread
            | ((self.values[self.parameters.size] != 0) | (self.freedom.expected_mva > 0))[:, None]
        )

    def restart(self, loads: LoadPrior, meters: Meters) -> None:
        """Go on with the metered loads and the flow meters as a cleaner history shows them."""
        self.start = replace(self.start, loads=loads, meters=meters)
        self.parameters = replace(
            self.parameters,
            start=self.start,
            typical=typical_load(loads) if len(loads.buses) else self.parameters.typical,
        )

    def run(self, history: History) -> None:
        """Improve the twin until it settles."""
        last_gain, damping, last_weight = np.inf, 1.0, 1.0
        for round_ in track(range(MOST_ROUNDS), "Fitting the twin"):
            sources, free = self.start.source_variance.copy(), self.freedom.free_sources
            sources[free] = UNREAD_SOURCE_STD_PU**2
            problem = replace(self.problem, source_variance=sources)
            self.history = history = history.scaled(self.std_factor)
            self.evidence = evidence = Evidence(problem, history, self.parameters.effects, free)
            if evidence.count < LEAST_SOLVED_SHARE * len(history.z):
                raise InputError(
                    "no power flow fits the history; check its units, its source bus, and any network given"
                )
            noise, self.noise = (
                self.noise,
                self.noise.updated(problem, evidence, self.freedom.regulators, self.is_unread),
            )
            gain = self._step(evidence, damping, learn_stds=round_ > 1)
            self._follow_sources_and_units(problem, evidence)
            is_overstated = evidence.chi_square < PLAINLY_OVERSTATED * evidence.redundancy
            is_overstated &= self.std_factor > LEAST_STD_FACTOR and not noise.voltmeters.any()
            if is_overstated:
                self.std_factor *= max(
                    np.sqrt(evidence.chi_square / evidence.redundancy / PLAINLY_OVERSTATED / 10), 0.01
                )
            log.debug(
                "round %d: w %.2g chi2 %.4g gain %.4g free %d chosen %d taps %s nuggets %d %.2g flow %s",
                round_,
                evidence.level_weight,
                evidence.chi_square / max(evidence.redundancy, 1),
                gain,
                len(self.free),
                len(self.chosen),
                np.sqrt(self.noise.taps[self.noise.taps > 0]).round(4),
                (self.noise.voltmeters > 0).sum(),
                np.sqrt(self.noise.voltmeters.mean()),
                np.sqrt(self.noise.flow_meters).round(4)[:3],
            )
            if (
                gain < SETTLED * len(self.free)
                and noise.is_near(self.noise)
                and evidence.level_weight > 0.8 * last_weight
                and evidence.level_weight < 1.25 * last_weight
                and not is_overstated
            ):
                break
            last_weight = evidence.level_weight
            # The curvature is only that of a usual snapshot, so a step can overshoot.
            damping, last_gain = 0.6 if gain > last_gain and round_ > 6 else 1.0, gain

    def _priors(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of some parameters, and their precision, with the lines' r and x first."""
        parameters, freedom, lines = self.parameters, self.freedom, len(self.freedom.lines)
        centre, std = np.zeros(parameters.count), np.full(parameters.count, self.total_mva)
        std[parameters.ratio] = RATIO_STD
        is_expected = freedom.expected_mva > 0
        centre[parameters.size] = freedom.expected_mva
        std[parameters.size[is_expected]] = LOAD_SHARE_STD * freedom.expected_mva[is_expected]
        size_mva = np.maximum(np.abs(self.values[parameters.size]), freedom.expected_mva)
        metered = self.start.loads
        size_mva[metered.buses] += metered.size_mva * freedom.is_unread[metered.buses].any(axis=1)
        std[parameters.shape] = (size_mva[:, None, None] + 1e-12) * parameters.shape_stds
        centre[parameters.impedance[:, freedom.lines]] = self.prior.centre_pu.real, self.prior.centre_pu.imag
        precision, each = np.diag(std[free] ** -2.0), np.arange(lines)
        for a, b in np.ndindex(2, 2):
            precision[a * lines + each, b * lines + each] = self.prior.precision()[:, a, b]
        return centre[free], precision

    def _always_free(self) -> np.ndarray:
        parameters, freedom = self.parameters, self.freedom
        sizes, shapes = parameters.size[freedom.expected_mva > 0], parameters.shape[self.is_unread].ravel()
        return np.concatenate([*parameters.impedance[:, freedom.lines], sizes, shapes])

    def _system(self, evidence: Evidence, free: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre, curvature = self._priors(free)
        slope = slope[free] - curvature @ (self.values[free] - centre)
        curvature += evidence.information(free, free)
        return curvature, slope

    def _choose(self, evidence: Evidence) -> np.ndarray:
        """The ratios, shunts and loads that pay their price, with all else refitted."""
        parameters, candidates = self.parameters, self.candidates
        free = self._always_free()
        curvature, slope = self._system(evidence, free, evidence.slope)
        root = factored(curvature)[0]
        shared = solve_triangular(
            root, evidence.information(free, candidates), lower=True, overwrite_b=True, check_finite=False
        )
        prior = np.where(np.isin(candidates, parameters.ratio), RATIO_STD, self.total_mva) ** -2.0
        own = evidence.own_information(candidates)
        diagonal = np.maximum(own - np.square(shared).sum(axis=0), 1e-9 * own) + prior

        def column(index: int) -> np.ndarray:
            return evidence.information(candidates[[index]], candidates)[0] - shared[:, index] @ shared

        chosen = np.flatnonzero(np.isin(candidates, self.chosen))
        left = evidence.slope[candidates] - solve_triangular(root, slope, lower=True) @ shared
        left += sum(column(index) * self.values[candidates[index]] for index in chosen)
        is_positive = np.isin(candidates, [parameters.shunt[0], parameters.size])
        return candidates[
            select(column, diagonal, left, chosen, is_positive=is_positive, price=PRICE, most_new=MOST_NEW)
        ]

    def _step(self, evidence: Evidence, damping: float, *, learn_stds: bool) -> float:
        """Move the parameters, and return by how much that should lower the objective."""
        parameters, lines = self.parameters, len(self.freedom.lines)
        if len(self.candidates):
            self.chosen = self._choose(evidence)
        dropped = np.setdiff1d(self.candidates[self.values[self.candidates] != 0], self.chosen)
        gone = np.isin(parameters.size, dropped) & ~self.freedom.is_unread.any(axis=1)
        dropped = np.append(dropped, parameters.shape[gone])
        self.free = free = np.setdiff1d(np.append(self._always_free(), self.chosen), dropped, assume_unique=True)
        slope = evidence.slope.copy()
        slope[free] += evidence.information(free, dropped) @ self.values[dropped]
        curvature, slope = self._system(evidence, free, slope)
        is_positive = np.isin(free, np.concatenate([*parameters.impedance, parameters.shunt[0]]))
        # A given series capacitor stays one.
        step = bounded_step(
            curvature, slope, np.where(is_positive & (self.values[free] >= 0), -self.values[free], -np.inf)
        )
        # The linear view holds only for a few percent of a ratio, and for a part of the feeder's load.
        reach = np.where(np.isin(free, parameters.ratio), RATIO_STD, self.total_mva / 2)
        self.values[free] += step * damping / np.abs(step / reach)[2 * lines :].max(initial=1)
        self.values[dropped] = 0
        self.root = factored(curvature)
        self.covariance = cho_solve(self.root, np.eye(len(free)), overwrite_b=True, check_finite=False)
        each = np.arange(lines)
        blocks = self.covariance[: 2 * lines, : 2 * lines].reshape(2, lines, 2, lines)[:, each, :, each]
        self.prior = self.prior.updated(
            [1, 1j] @ self.values[parameters.impedance[:, self.freedom.lines]], blocks, learn_stds=learn_stds
        )
        return float(step @ curvature @ step)

    def _follow_sources_and_units(self, problem: Problem, evidence: Evidence) -> None:
        """The sources' usual magnitudes are those that the estimator finds, and so are the ammeters' base currents."""
        variance = evidence.source_pu.var(axis=0) + np.median(evidence.source_std, axis=0) ** 2
        meters, (score, information) = self.start.meters, evidence.units
        is_fitted = (
            problem.tree.role[problem.tree.meter_points] == Role.current_meter
        ) & self.freedom.fits_current_units
        units = meters.units * np.exp(is_fitted * np.clip(score / (information + 1), -0.5, 0.5))
        self.start = replace(
            self.start,
            source_pu=evidence.source_pu.mean(axis=0),
            source_variance=variance + LEAST_SOURCE_STD_PU**2,
            meters=replace(meters, units=units),
        )

    def stds(self) -> np.ndarray:
        """Of all parameters; zero for those that were held."""
        stds = np.zeros(self.parameters.count)
        stds[self.free] = np.sqrt(self.covariance.diagonal())
        return stds

    def unseen_load_variance(self) -> np.ndarray:
        """For each bus, that of a load too small to have been found there. It is no larger than a usual one."""
        information = self.evidence.own_information(self.parameters.size)
        return 1 / (np.maximum(information, 0) / PRICE + np.median(self.start.loads.size_mva) ** -2)

    def tap_stds(self, history: History) -> np.ndarray:
        """How far the moving taps stray from where a history expects them."""
        noise, moving = self.noise, np.flatnonzero(self.noise.taps)
        for _ in range(3):
            problem = noise.apply(self.problem)
            spread = Evidence(problem, history, self.parameters.effects, moving[:0]).spreads["ratio"]
            taps, points = noise.taps.copy(), problem.tree.branch_points[moving]
            taps[moving] *= spread.squared[points] / spread.variance[points]
            noise = replace(noise, taps=taps)
        return np.sqrt(noise.taps)
