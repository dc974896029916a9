"""What the history says of the inputs: a wide prior that stands in for silent meters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.tensors import Tensors, column_means

NOMINAL_SOURCE_PU = 1.0
SOURCE_STD_FLOOR_PU = 0.002
SOURCE_SCALE_PU = 0.1
# A reading whose deviation is above this share of both itself and its input's scale is weighed against the prior.
WEAK_SHARE = 0.05
TAIL_DEGREES = 4.0
EM_ROUNDS = 3
BATCH_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Filled(Tensors):
    """Inputs with their gaps filled. A snapshot's *open* inputs are those with no reading, or a weak one."""

    x: Tensor
    is_open: Tensor
    slots: Tensor
    """The open inputs first, padded with others to one width, shape (snapshots, width)."""
    in_use: Tensor
    precision: Tensor
    """Of the open inputs, shape (snapshots, width, width)."""
    pull: Tensor
    """The prior's precision times the inputs' distance from its mean."""
    distance: Tensor
    """The squared Mahalanobis distance of the other inputs."""

    def covariance(self) -> Tensor:
        """The inverse of `precision`."""
        return torch.cholesky_inverse(torch.linalg.cholesky_ex(self.precision)[0])

    def variance(self) -> Tensor:
        """Each open input's variance, and zero for the others."""
        variance = self.covariance().diagonal(dim1=1, dim2=2)
        return torch.zeros_like(self.x).scatter_(1, self.slots, variance * self.in_use)


@dataclass(frozen=True, eq=False)
class Prior(Tensors):
    """A Student-t over the inputs with their full covariance, so that an unusual snapshot gets a wider prior."""

    mean: Tensor
    precision: Tensor
    scale: Tensor
    """Each input's usual size."""
    is_source: Tensor
    is_read: Tensor
    """False for an input that nothing is known of: it is held at its mean, and its effect counts as unexplained."""

    def open_inputs(self, x: Tensor, variance: Tensor) -> Tensor:
        """Which inputs have no reading, or a weak one."""
        size = torch.maximum(self.scale, x.abs().mul_(~self.is_source))
        return (variance <= size.mul_(WEAK_SHARE).square_()).logical_not_().logical_and_(self.is_read)

    def widening(self, distance: Tensor, count: Tensor) -> Tensor:
        """The factor on the prior's variances, given the squared distance of this many inputs."""
        return (TAIL_DEGREES + distance) / (TAIL_DEGREES + count.to(distance.dtype))

    def fill(self, x: Tensor, variance: Tensor) -> Filled:
        """Give the open inputs their expected values. The others keep their readings, however unusual."""
        is_open = self.open_inputs(x, variance)
        offset = (x - self.mean).nan_to_num_(0.0)
        known = offset.masked_fill(is_open, 0.0)
        pull = known @ self.precision
        distance = (known * pull).sum(dim=1)
        width = int(is_open.sum(dim=1).max()) if len(x) else 0
        slots = is_open.to(torch.uint8).topk(width, dim=1).indices
        in_use = is_open.gather(1, slots)
        if width == 0:
            return Filled(self.mean + known, is_open, slots, in_use, x.new_zeros(len(x), 0, 0), pull, distance)

        pairs = in_use[:, :, None] & in_use[:, None, :]
        block = self.precision.take(
            slots[:, :, None] * len(self.precision) + slots[:, None, :]
        ) * pairs + torch.diag_embed((~in_use).to(x.dtype))
        push = -(pull.gather(1, slots) * in_use)
        expected = _solve(block, push)
        distance = (distance - (push * expected).sum(dim=1)).clamp_min(0)
        widening = self.widening(distance, (self.is_read & ~is_open).sum(dim=1))
        # The source is independent of the loads, and does not widen with them.
        narrowing = torch.where(self.is_source[slots], 1.0, 1 / widening[:, None])
        weight = torch.where(is_open & ~x.isnan(), 1 / variance, 0.0).gather(1, slots)
        precision = block * narrowing[:, :, None] + torch.diag_embed(weight)
        if weight.any():
            expected = _solve(precision, push * narrowing + weight * offset.gather(1, slots))
        filled = known.scatter_add(1, slots, expected * in_use)
        return Filled(self.mean + filled, is_open, slots, in_use, precision, filled @ self.precision, distance)

    def impute(self, x: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The filled inputs of any number of snapshots, and each input's variance."""
        width = int(self.open_inputs(x, variance).sum(dim=1).max())
        size = max(1, BATCH_CELLS // (width**2 + x.shape[1]))
        values, variances = [], []
        for part, part_variance in zip(x.split(size), variance.split(size), strict=True):
            filled = self.fill(part, part_variance)
            values.append(filled.x)
            variances.append(torch.where(filled.is_open, filled.variance(), part_variance.nan_to_num(0.0)))
        return torch.cat(values), torch.cat(variances)


def fit_prior(x: Tensor, sources: int) -> Prior:
    """Fit the prior to a history with gaps, by expectation-maximisation."""
    count, inputs = x.shape
    is_source, is_read = torch.arange(inputs) < sources, ~x.isnan().all(dim=0)
    mean = torch.where(is_source, column_means(x, NOMINAL_SOURCE_PU), column_means(x))
    size_mva = column_means(x[:, sources:].square()).view(2, -1).sum(dim=0).sqrt()
    size_mva = size_mva.clamp_min(0.05 * size_mva.mean() + 1e-9)
    scale = torch.cat([x.new_full((sources,), SOURCE_SCALE_PU), size_mva, size_mva])
    floor = torch.where(is_source, SOURCE_STD_FLOOR_PU, 0.02 * scale).square()
    coupled = (~is_source[:, None] & ~is_source) | torch.eye(inputs, dtype=torch.bool)
    filled = torch.where(x.isnan(), mean, x)
    unknown = column_means((x - mean).square()) * x.isnan().double().mean(dim=0)
    for _ in range(EM_ROUNDS):
        covariance = torch.cov(filled.T) * coupled + torch.diag(unknown)
        # A short history overrates its correlations.
        covariance += torch.diag(covariance.diagonal() * ~is_source * inputs / count + floor)
        prior = Prior(filled.mean(dim=0), torch.linalg.inv(covariance), scale, is_source, is_read)
        filled, variance = prior.impute(x, torch.zeros_like(x))
        unknown = variance.mean(dim=0)
    return prior


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.cholesky_solve(vector[:, :, None], torch.linalg.cholesky_ex(matrix)[0])[:, :, 0]
