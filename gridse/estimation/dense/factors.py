"""Linear algebra on a snapshot's latent factors, batched so that the shared ones cost plain matrix products."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Factors:
    """For each snapshot, the matrix [shared; own] of shape (factors, columns).

    `pairs` holds the product of every two shared rows. `own` is (snapshots, own factors, columns).
    """

    shared: Tensor
    pairs: Tensor
    own: Tensor

    @classmethod
    def all_own(cls, own: Tensor) -> "Factors":
        """Factors that all differ by snapshot."""
        none = own.new_zeros(0, own.shape[2])
        return cls(none, none, own)

    def combine(self, amplitudes: Tensor) -> Tensor:
        """The factors, summed with these amplitudes."""
        count = len(self.shared)
        total = amplitudes[:, :count] @ self.shared
        return total + (amplitudes[:, None, count:] @ self.own)[:, 0] if self.own.shape[1] else total

    def project(self, values: Tensor) -> Tensor:
        """Each factor's product with `values`."""
        shared = values @ self.shared.T
        return torch.cat([shared, (values[:, None] @ self.own.mT)[:, 0]], dim=1) if self.own.shape[1] else shared

    def gram(self, weight: Tensor) -> Tensor:
        """The weighted products of every two factors."""
        count = len(self.shared)
        shared = (weight @ self.pairs.T).view(len(weight), count, count)
        if not self.own.shape[1]:
            return shared
        weighted = self.own * weight[:, None]
        cross, own = weighted @ self.shared.T, weighted @ self.own.mT
        return (
            torch.cat([torch.cat([shared, cross.mT], dim=2), torch.cat([cross, own], dim=2)], dim=1) if count else own
        )

    def variance(self, covariance: Tensor) -> Tensor:
        """Each column's variance, given the amplitudes' covariance."""
        count = len(self.shared)
        variance = covariance[:, :count, :count].flatten(1) @ self.pairs
        if self.own.shape[1]:
            mixed = ((2 * covariance[:, count:, :count]) @ self.shared).baddbmm_(
                covariance[:, count:, count:], self.own
            )
            variance += mixed.mul_(self.own).sum(dim=1)
        return variance.clamp_min_(0)

    def dense(self) -> Tensor:
        """The whole matrix of each snapshot."""
        return torch.cat([self.shared.expand(len(self.own), -1, -1), self.own], dim=1)


def pairs_of(shared: Tensor) -> Tensor:
    """The product of every two rows."""
    return (shared[:, None] * shared).flatten(0, 1)
