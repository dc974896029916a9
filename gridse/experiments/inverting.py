"""What the Autoinverse experiments share: surrogates, tuning, and scores in the true simulator."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridse.evaluation.scores import Record
from gridse.experiments.options import Options
from gridse.experiments.summary import SCORE, Columns
from gridse.inversion import Ensemble, Inverter, single_network, tune
from gridse.inversion.arrays import Goals
from gridse.inversion.ensemble import DIVERSE
from gridse.invertible import seeded
from gridse.progress import log
from gridse.report.charts import dots
from gridse.report.page import Plot, Table

Simulator = Callable[[Tensor], Tensor]
RATE = 1e-2
ERRORS: Columns = {"true error": ("true_error", SCORE), "surrogate's": ("surrogate_error", SCORE)}
TIMES: Columns = {"training [s]": ("training_s", "{:.0f}"), "inverting [s]": ("inverting_s", "{:.2g}")}
TUNING_NOTE = (
    "Errors are mean squared misfits. Every weight was chosen in five runs with the true simulator's help, on the "
    "first seed and on targets that are never scored."
)


@dataclass(frozen=True)
class Surrogates:
    """A single ReLU network and an ensemble, with about as many weights in their means, and their training times."""

    single: Ensemble
    ensemble: Ensemble
    single_s: float
    ensemble_s: float

    @classmethod
    def learn(
        cls, x: Tensor, y: Tensor, hidden: Sequence[int], steps: int, seed: int, options: Options, rate: float = RATE
    ) -> "Surrogates":
        """Both get the same data and steps."""
        log.info("Training the surrogates of seed %d", seed)
        with seeded(seed):
            single = single_network(x.shape[1], y.shape[1], [3 * width for width in hidden]).to(options.device)
        start = time.perf_counter()
        single.learn(x, y, steps=steps, rate=rate / 2, seed=seed)
        single_s = time.perf_counter() - start
        ensemble = learned_ensemble(x, y, hidden, steps, seed, options, rate)
        return cls(single, ensemble, single_s, time.perf_counter() - start - single_s)

    def seconds(self, surrogate: Ensemble) -> float:
        """How long one of them took; nothing for another single network."""
        return self.ensemble_s if len(surrogate.means.activations) > 1 else self.single_s * (surrogate is self.single)


def learned_ensemble(
    x: Tensor,
    y: Tensor,
    hidden: Sequence[int],
    steps: int,
    seed: int,
    options: Options,
    rate: float = RATE,
    activations: Sequence[str] = DIVERSE,
) -> Ensemble:
    """An ensemble on the options' device."""
    with seeded(seed):
        ensemble = Ensemble(x.shape[1], y.shape[1], hidden=hidden, activations=activations)
    return ensemble.to(options.device).learn(x, y, steps=steps, rate=rate, seed=seed)


@dataclass
class Referee:
    """Scores designs in the true simulator, and remembers the weights that it has tuned."""

    simulate: Simulator
    tuning_targets: Tensor
    weights: dict[str, tuple[float, float]] = field(default_factory=dict)

    def true_errors(self, x: Tensor, targets: Tensor) -> Tensor:
        """Each design's misfit."""
        with seeded(0):
            return Goals(targets.double(), x).misfit(self.simulate(x.double().cpu()))

    def tuned(self, name: str, build: Callable[..., Inverter]) -> Callable[..., Inverter]:
        """`build` with the alpha and beta that did best, when this name was first tuned."""
        if name not in self.weights:
            log.info("Tuning %s", name)

            def error(alpha: float, beta: float) -> float:
                designs = build(alpha=alpha, beta=beta)(self.tuning_targets)
                return float(self.true_errors(designs.x, self.tuning_targets).mean())

            best = tune(error)
            self.weights[name] = best.alpha, best.beta
        return partial(build, alpha=self.weights[name][0], beta=self.weights[name][1])

    def score(
        self, build: Callable[[], Inverter], targets: Tensor, seconds: Callable[[Ensemble], float]
    ) -> tuple[Record, Tensor]:
        """A method's record and its designs. Its training time includes the surrogate's."""
        start = time.perf_counter()
        inverter = build()
        built = time.perf_counter()
        designs = inverter(targets)
        x = designs.x.cpu()
        assert isinstance(inverter.surrogate, Ensemble)
        times = {"training_s": seconds(inverter.surrogate) + built - start, "inverting_s": time.perf_counter() - built}
        errors = {
            "true_error": float(self.true_errors(x, targets).nanmean()),
            "surrogate_error": float(designs.surrogate_error.nanmean()),
        }
        return errors | times | ({"status": list(designs.status)} if designs.status else {}), x

    def weight_table(self, where: str = "") -> Table:
        """What the tuning chose."""
        rows = [[name, f"{alpha:.2g}", f"{beta:.2g}"] for name, (alpha, beta) in self.weights.items()]
        return Table(
            f"Tuned weights{where}; alpha also scales a regulariser", ["method", "alpha", "beta"], rows, folded=True
        )


def regularised(method: Callable[..., Inverter], regulariser: Callable[[float], Any]) -> Callable[..., Inverter]:
    """A plain method whose regulariser's weight is tuned as alpha would be."""
    return lambda alpha, beta, **options: method(regularisers=[regulariser(alpha)], **options)


def error_plot(title: str, records: Sequence[Record]) -> Plot:
    """Each method's error in the simulator, beside the one that it believes."""
    series = {"in the simulator": "true_error", "in the surrogate": "surrogate_error"}
    return dots(title, records, "method", series, "mean squared error")


def draw(count: int, seed: int, sample: Callable[[int], Tensor], simulate: Simulator) -> tuple[Tensor, Tensor]:
    """Designs and their outputs."""
    with seeded(seed), torch.no_grad():
        x = sample(count)
        return x, simulate(x)
