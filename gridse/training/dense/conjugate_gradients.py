"""Steps to the mode of the twin's posterior, by preconditioned conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from gridse.training.dense.impedance_prior import Posterior
from gridse.training.dense.noise import FactorNoise

CG_STEPS = 12
# A step is near enough at this mean squared distance from the solution, in posterior standard deviations.
NEAR_ENOUGH = 1e-4
# The search directions need only float32, unless the readings are far more precise than any meter.
FLOAT32_WEIGHT = 1e10
# With exact readings, rounding in a row's best-known direction would outweigh the prior in those never explored.
ROUNDING_SHARE = 1e-12


class NewtonSteps:
    """The regression of magnitudes and angles on `design`, under this noise. Its first factors are the sources'."""

    def __init__(self, design: tuple[Tensor, Tensor], noise: FactorNoise, sources: int) -> None:
        nodes = noise.weight.shape[1] // 2
        self.design, self.noise, self._with_sources = design, noise, noise.factors[:sources, :nodes]
        self.precisions = noise.mean_precision(slice(nodes)), noise.mean_precision(slice(nodes, None))
        self.grams = design[0].T @ design[0], design[1].T @ design[1]
        self._dtype = torch.float32 if noise.weight.max() < FLOAT32_WEIGHT else torch.float64
        self._rough_noise = noise.to(self._dtype)

    def step(self, residual: Tensor, offset: Tensor, posterior: Posterior) -> Tensor:
        """Solved in the posterior's own basis, where the prior is the identity."""
        rows, columns = posterior.rows, posterior.columns
        turned = (self.design[0] @ columns).to(self._dtype), (self.design[1] @ columns).to(self._dtype)
        damping = ROUNDING_SHARE / posterior.variance.amin(dim=1, keepdim=True)

        def operator(direction: Tensor) -> Tensor:
            misfit = apply_rows((rows @ direction).to(self._dtype), turned)
            return rows.T @ _gradient(self._rough_noise.weigh(misfit), turned).double() + (1 + damping) * direction

        whitened = torch.linalg.solve(rows, torch.linalg.solve(columns, offset.T).T)
        target = rows.T @ _gradient(self.noise.weigh(residual), self.design) @ columns - whitened
        return rows @ _conjugate_gradients(operator, target, self._preconditioner(posterior, damping)) @ columns.T

    def _preconditioner(self, posterior: Posterior, damping: Tensor) -> Callable[[Tensor], Tensor]:
        """The posterior's variances, and an exact solve for what all magnitudes do together.

        A source's noise hides that from the voltmeters, however many there are, which one Kronecker product cannot say.
        """
        grams = [posterior.columns.T @ gram @ posterior.columns for gram in self.grams]
        directions, roots = torch.linalg.solve(posterior.rows, self._with_sources.T).T, []
        for mode, direction in zip(self._with_sources, directions, strict=True):
            block = grams[0] * (mode @ self.precisions[0] @ mode) + grams[1] * (mode @ self.precisions[1] @ mode)
            block.diagonal().mul_(1 + 1e-6).add_(
                direction @ direction + ROUNDING_SHARE * block.diagonal().max() + 1e-300
            )
            root, failed = torch.linalg.cholesky_ex(block)
            roots.append(None if failed else root)
        variance = 1 / (1 / posterior.variance + damping)

        def apply(left: Tensor) -> Tensor:
            result = variance * left
            for direction, root in zip(directions, roots, strict=True):
                if root is not None:
                    result.addr_(direction, torch.cholesky_solve((direction @ left)[:, None], root)[:, 0])
            return result

        return apply


def apply_rows(rows: Tensor, design: tuple[Tensor, Tensor]) -> Tensor:
    """The real, then the imaginary parts of the voltages that these flat rows give."""
    return torch.cat([design[0] @ rows.T, design[1] @ rows.T], dim=1)


def _gradient(weighed: Tensor, design: tuple[Tensor, Tensor]) -> Tensor:
    magnitude, angle = weighed.chunk(2, dim=1)
    return torch.addmm(magnitude.T @ design[0], angle.T, design[1])


def _conjugate_gradients(
    operator: Callable[[Tensor], Tensor], target: Tensor, precondition: Callable[[Tensor], Tensor]
) -> Tensor:
    solution, left, direction = torch.zeros_like(target), target, precondition(target)
    size = first = (left * direction).sum()
    for _ in range(CG_STEPS):
        if size <= max(NEAR_ENOUGH * target.numel(), 1e-5 * float(first)):
            break
        image = operator(direction)
        length = size / (direction * image).sum()
        solution, left = solution + length * direction, left - length * image
        scaled = precondition(left)
        previous, size = size, (left * scaled).sum()
        direction = scaled + size / previous * direction
    return solution
