"""Inputs that a network has but the history never read: a model of them, to be fitted with the network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.prior import NOMINAL_SOURCE_PU

COMMON_SHAPES = 2
# Before the history has its say, an unmetered input is as uncertain as this share of its size.
WEIGHT_SHARE = 0.6
OWN_SHARE = 0.45
USUAL_Q_OVER_P = 0.35
SOURCE_LEVEL_STD_PU = 0.03
SOURCE_OWN_STD_PU = 0.007


@dataclass(frozen=True)
class Unmetered:
    """Each is a weighted sum of a constant and the metered loads' main shapes, plus a variation of its own."""

    columns: Tensor
    shapes: Tensor
    """From the inputs to the shapes, less `offsets`; shape (inputs, shapes)."""
    offsets: Tensor
    weights: Tensor
    """Their prior mean, shape (columns, 1 + shapes)."""
    weight_stds: Tensor
    own_variance: Tensor
    sources: int

    @classmethod
    def of(cls, x: Tensor, is_read: Tensor, rated_mva: Tensor) -> "Unmetered":
        """From filled inputs and the load nodes' ratings: an unmetered load is like the metered ones of its size."""
        loads = len(rated_mva)
        sources = x.shape[1] - 2 * loads
        is_load = torch.arange(x.shape[1]) >= sources
        centred = (x - x.mean(dim=0)) * (is_read & is_load)
        values, vectors = torch.linalg.eigh(centred.T @ centred / len(x))
        shapes = (vectors * values.clamp_min(1e-18).rsqrt())[:, -COMMON_SHAPES:] * (is_read & is_load)[:, None]
        fitted = torch.cat([x.mean(dim=0)[:, None], centred.T @ (centred @ shapes) / len(x)], dim=1)

        (p_weights, q_weights), (has_p, has_q) = fitted[sources:].chunk(2), is_read[sources:].chunk(2)
        sizes = torch.where(rated_mva > 0, rated_mva, rated_mva.mean().clamp_min(1e-9))
        per_p = p_weights[has_p].sum(dim=0) / sizes[has_p].sum()
        per_q = q_weights[has_q].sum(dim=0) / sizes[has_q].sum() if has_q.any() else USUAL_Q_OVER_P * per_p
        usual_mva = sizes * p_weights[has_p].norm(dim=1).sum() / sizes[has_p].sum()
        source = x.new_zeros(sources, 1 + COMMON_SHAPES)
        source[:, 0] = NOMINAL_SOURCE_PU
        weights = torch.cat([source, sizes[:, None] * per_p, sizes[:, None] * per_q])
        usual_mva = torch.cat([usual_mva, usual_mva * (per_q.norm() / per_p.norm()).clamp(0.3, 1)])
        level_std = torch.cat([x.new_full((sources,), SOURCE_LEVEL_STD_PU), WEIGHT_SHARE * usual_mva])
        own_std = torch.cat([x.new_full((sources,), SOURCE_OWN_STD_PU), OWN_SHARE * usual_mva])
        weight_stds = torch.stack([level_std, *[own_std] * COMMON_SHAPES], dim=1)
        columns = torch.nonzero(~is_read)[:, 0]
        offsets = x.mean(dim=0) @ shapes
        return cls(columns, shapes, offsets, weights[columns], weight_stds[columns], own_std[columns].square(), sources)

    def complete(self, x: Tensor, weights: Tensor) -> Tensor:
        """The inputs, with the unmetered ones at their expected values."""
        shapes = torch.nn.functional.pad(x @ self.shapes - self.offsets, (1, 0), value=1.0)
        return x.index_copy(1, self.columns, shapes @ weights.T)

    def maps(self, mean_drive: Tensor) -> Tensor:
        """The constant and the shapes as maps from the drive, taking each current for its power's conjugate."""
        place = torch.arange(len(mean_drive))
        is_source, is_q = place < self.sources, place >= (len(place) + self.sources) // 2
        one, shapes = is_source / mean_drive[is_source].sum(), torch.where(is_q[:, None], -self.shapes, self.shapes)
        return torch.cat([one[:, None], shapes - one[:, None] * (mean_drive @ shapes)], dim=1)
