"""The DipDNN paper's parallel structure: physics beside an invertible network."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridse.invertible.base import Network, TwoWay
from gridse.invertible.dropout import held_dropout
from gridse.invertible.learner import EquationLearner
from gridse.invertible.newton import newton_inverse

SOLVED_SHARE = 1e-6
CHANCE_SIGMAS = 3.0


class ParallelTwin(TwoWay):
    """`share * physics(x) + (1 - share) * network(x)`.

    `physics` is a known form: any differentiable function of padded rows, or a module whose parameters are to be
    fitted. Without one, an equation learner finds it. A mixture has no closed-form inverse, so `inverse` goes by
    Newton's method, from the network's inverse and from the centre of the data.
    """

    share: Tensor

    def __init__(self, network: Network, physics: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__(network.features)
        self.network, self.physics = network, EquationLearner(network.features) if physics is None else physics
        self.register_buffer("share", torch.tensor(0.5))

    def forward(self, x: Tensor) -> Tensor:
        """Map x to y."""
        return self.network(x).lerp(self.by_physics(x), self.share)

    def inverse(self, y: Tensor) -> Tensor:
        """Map y to x. A formula may have far roots too, so the one nearer to the data is taken."""
        y, end = self.padded(y), self.network.x_end
        starts = torch.stack([self.network.inverse(y), end.centre.expand_as(y)])
        with held_dropout(self):
            found = newton_inverse(self, y.expand(2, *y.shape), starts)
        with held_dropout(self), torch.no_grad():
            misses = (self(found) - y).norm(dim=-1).nan_to_num(torch.inf)
            is_solved = misses <= SOLVED_SHARE * y.norm(dim=-1)
            scores = torch.where(is_solved.all(dim=0), end(found).norm(dim=-1), misses)
        return torch.where((scores[0] <= scores[1])[..., None], found[0], found[1])

    def by_physics(self, x: Tensor) -> Tensor:
        """The physics alone."""
        return self.padded(self.physics(self.padded(x).reshape(-1, self.features))).reshape(*x.shape[:-1], -1)

    def inconsistency(self, y: Tensor) -> Tensor:
        """The paper's check: how far the physics, at the network's closed-form inverse, lands from each y."""
        return (self.by_physics(self.network.inverse(y)) - self.padded(y)).norm(dim=-1)

    @torch.no_grad()
    def weigh(self, x: Tensor, y: Tensor) -> None:
        """Set the share by least squares, on data that neither branch was fitted to.

        The network keeps a part only if that is beyond chance: even a small one would swamp the smallest values.
        """
        by_network = self.network(x)
        gap, misfit = ((values - by_network)[:, : y.shape[1]] for values in (self.by_physics(x), self.padded(y)))
        share = mixture_share(gap, misfit)
        std = (gap * (misfit - share * gap)).sum(dim=1).norm() / gap.square().sum()
        self.share = torch.where(1 - share < CHANCE_SIGMAS * std, 1.0, share)


def mixture_share(gap: Tensor, misfit: Tensor) -> Tensor:
    """How much of the `gap` from one branch to the other makes up the first one's `misfit`, from 0 to 1."""
    gap = gap.masked_fill(misfit.isnan(), 0.0)
    return ((gap * misfit).nansum() / gap.square().sum()).nan_to_num(1.0).clamp(0, 1)
