"""The one judge of the Autoinverse experiments: five runs for every method, then one set of targets for all."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments.inversion_costs import clock_s, weight_count
from gridse.experiments.inverting import Simulator, Surrogates
from gridse.inversion import Inverter, NeuralAdjoint, tune
from gridse.inversion.arrays import Goals
from gridse.invertible import seeded

# The paper's budget (Appendix A), which is also the number of pairs that `tune` tries.
RUNS = 5
# Keeps the runs' seeds apart from those of the data and the targets.
RUN_SEED_STRIDE = 10_000
Build = Callable[..., Inverter]


@dataclass(frozen=True)
class Entry:
    """An inverter as it enters a table, with the arguments that were chosen for it and what that took."""

    inverter: Inverter
    choice: dict[str, float] = field(default_factory=dict)
    building_s: float = 0.0
    choosing_s: float = 0.0
    runs: int = 0
    hindsight_error: float | None = None
    """The least error of the five runs on the scored targets, for a descent that differs only in its starts."""


@dataclass(frozen=True)
class Referee:
    """Chooses among a method's runs on `tuning_targets`, and scores the chosen one on `targets`."""

    simulate: Simulator
    learned: Surrogates
    tuning_targets: Tensor
    targets: Tensor
    seed: int

    def best_weights(self, build: Build) -> Entry:
        """The best of five pairs of `alpha` and `beta`."""
        tried: list[tuple[Entry, Tensor]] = []

        def error(alpha: float, beta: float) -> float:
            tried.append(self._run(build, alpha=alpha, beta=beta))
            return float(tried[-1][1].mean())

        tune(error)
        return _best(tried)

    def best_seed(self, build: Build) -> Entry:
        """The best of five values of `seed`, for a method that has no weight to tune."""
        tried = [self._run(build, seed=self.seed + RUN_SEED_STRIDE * run) for run in range(RUNS)]
        best = _best(tried)
        if not isinstance(best.inverter, NeuralAdjoint):
            return best
        # Lucky starts do not carry over to other targets, so the paper picks a descent's run on the scored ones.
        errors = (self.true_errors(entry.inverter(self.targets).x, self.targets) for entry, _ in tried)
        return replace(best, hindsight_error=min(float(each.mean()) for each in errors))

    def score(self, entry: Entry) -> tuple[Record, Tensor]:
        """A method's record and its designs. One failed design makes its errors infinite, so that no mean hides it."""
        start_s = clock_s(self.learned.device)
        designs = entry.inverter(self.targets)
        x = designs.x.cpu()
        inverting_s = clock_s(self.learned.device) - start_s
        errors = self.true_errors(x, self.targets)
        solved = errors[errors.isfinite()]
        record: Record = {
            "seed": self.seed,
            "targets": len(errors),
            "failed": len(errors) - len(solved),
            "true_error": float(errors.mean()),
            "solved_error": float(solved.mean()) if len(solved) else math.inf,
            "surrogate_error": float(designs.surrogate_error.nan_to_num(math.inf, math.inf).mean()),
            "hindsight_error": entry.hindsight_error,
            "runs": entry.runs,
            "choice": entry.choice,
            "weights": weight_count(entry.inverter),
            "training_s": self.learned.seconds(entry.inverter.surrogate) + entry.building_s,
            "choosing_s": entry.choosing_s,
            "inverting_s": inverting_s,
        }
        return record | ({"status": list(designs.status)} if designs.status else {}), x

    def true_errors(self, x: Tensor, targets: Tensor) -> Tensor:
        """Each design's misfit in the simulator, which is infinite for a failed one."""
        x = x.double().cpu()
        with seeded(0):
            errors = Goals(targets.double(), x).misfit(self.simulate(buildable(x)))
        return errors.masked_fill(has_failed(x) | errors.isnan(), math.inf)

    def _run(self, build: Build, **choice: float) -> tuple[Entry, Tensor]:
        device = self.learned.device
        start_s = clock_s(device)
        inverter = build(**choice)
        building_s = clock_s(device) - start_s
        errors = self.true_errors(inverter(self.tuning_targets).x, self.tuning_targets)
        return Entry(inverter, choice, building_s, clock_s(device) - start_s), errors


def has_failed(x: Tensor) -> Tensor:
    """Which rows are no design."""
    return ~x.isfinite().all(dim=1)


def buildable(x: Tensor) -> Tensor:
    """Zeros in place of failed designs: a simulator may refuse NaN, and its noise should stay with the same rows."""
    return x.masked_fill(has_failed(x)[:, None], 0.0)


def _best(tried: list[tuple[Entry, Tensor]]) -> Entry:
    """The run with the fewest failures, and of those the one with the least error."""
    best, _ = min(tried, key=lambda run: (int(run[1].isinf().sum()), float(run[1][run[1].isfinite()].sum())))
    return replace(best, runs=len(tried), choosing_s=sum(entry.choosing_s for entry, _ in tried))
