"""UANA written the plain way, as a loop over restarts and members: what the batch is timed and tested against."""

import torch
from torch import Tensor

from gridse.inversion import Ensemble, NeuralAdjoint
from gridse.inversion.ensemble import Prediction
from gridse.inversion.inverter import Objective, best_of, repeated
from gridse.invertible import seeded


class LoopedEnsemble(Ensemble):
    """Calls its members one after another."""

    def __init__(self, ensemble: Ensemble) -> None:
        with seeded(0):
            super().__init__(**ensemble.options)
        self.to(ensemble.x_centre).load_state_dict(ensemble.state_dict())
        self.each = [ensemble.members([index]) for index in range(len(ensemble.means.activations))]

    def predict(self, x: Tensor) -> Prediction:
        """As `Ensemble.predict`."""
        scaled = (x - self.x_centre) / self.x_scale
        means = torch.cat([member.means(scaled) for member in self.each]) * self.y_scale + self.y_centre
        variances = torch.cat([member.scaled_variances(scaled) for member in self.each])
        return Prediction(means.mean(dim=0), variances.mean(dim=0) * self.y_scale**2, means.var(dim=0, correction=0))


def looped_designs(uana: NeuralAdjoint, targets: Tensor) -> Tensor:
    """The same designs as `uana(targets)`. Each restart still takes all targets at once."""
    goals, (low, high), given = uana.goals(targets, None), uana.start, uana.objective
    assert isinstance(uana.surrogate, Ensemble)
    looped = NeuralAdjoint(uana.surrogate, steps=uana.steps, descent=uana.descent, bounds=uana.bounds)
    looped.objective = Objective(LoopedEnsemble(uana.surrogate), given.alpha, given.beta, given.regularisers)
    with seeded(uana.seed):
        starts = low + torch.rand(len(targets), uana.restarts, len(low)).to(low) * (high - low)
    x = torch.stack([looped.descend(start, goals) for start in starts.unbind(dim=1)], dim=1).flatten(0, 1)
    return best_of(x, given(x, repeated(goals, uana.restarts)), uana.restarts)
