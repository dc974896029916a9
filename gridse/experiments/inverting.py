"""What the Autoinverse experiments share: seeds, data and surrogates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gridse.experiments.inversion_costs import clock_s
from gridse.experiments.options import Options
from gridse.inversion import Ensemble, Inverter, single_network
from gridse.inversion.ensemble import DIVERSE
from gridse.invertible import seeded
from gridse.progress import log

Simulator = Callable[[Tensor], Tensor]
RATE = 1e-2
# Sizes, rates and steps were chosen on the seeds from 0, which the quick size keeps. Reported figures use others.
FIRST_REPORTED_SEED = 100
# Added to a seed, so that the data, the targets that choose, the scored ones and the tandems' examples all differ.
TUNING_SEED, SCORED_SEED, EXAMPLES_SEED = 1000, 2000, 3000


def seeds(options: Options) -> range:
    """The seeds of a run."""
    first = options.pick(0, FIRST_REPORTED_SEED, FIRST_REPORTED_SEED)
    return range(first, first + options.seeds)


@dataclass(frozen=True)
class Surrogates:
    """A single ReLU network and an ensemble whose members are a third as wide, with their training times."""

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
        start_s = clock_s(options.device)
        single.learn(x, y, steps=steps, rate=rate / 2, seed=seed)
        single_s = clock_s(options.device) - start_s
        ensemble = learned_ensemble(x, y, hidden, steps, seed, options, rate)
        return cls(single, ensemble, single_s, clock_s(options.device) - start_s - single_s)

    @property
    def device(self) -> torch.device:
        """Where they run."""
        return self.single.x_centre.device

    def seconds(self, surrogate: nn.Module) -> float:
        """How long one of them took; nothing for another single network."""
        is_ensemble = isinstance(surrogate, Ensemble) and len(surrogate.means.activations) > 1
        return self.ensemble_s if is_ensemble else self.single_s * (surrogate is self.single)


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


def regularised(method: Callable[..., Inverter], regulariser: Callable[[float], Any]) -> Callable[..., Inverter]:
    """A plain method whose regulariser's weight is tuned as alpha would be."""
    return lambda alpha, beta, **options: method(regularisers=[regulariser(alpha)], **options)


def draw(count: int, seed: int, sample: Callable[[int], Tensor], simulate: Simulator) -> tuple[Tensor, Tensor]:
    """Designs and their outputs."""
    with seeded(seed), torch.no_grad():
        x = sample(count)
        return x, simulate(x)
