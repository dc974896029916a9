"""Histories in which only some nodes have angle readings.

The twin's fit wants angles at all nodes or at none. Where most have them, the others borrow a neighbour's. Where few
do, the magnitudes are fitted alone, and the phasor meters then update that fit exactly.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import complex_misfit, drive_as_read, regressors
from gridse.estimation.tensors import column_means
from gridse.training.dense.identify import Identified, flat_rows, with_rows
from gridse.training.frames import most_alike

MOST_SHARE = 0.5
BORROWED_VARIANCE_FACTOR = 100.0
# Between two nodes, the angle differs by about X/R times as much as the magnitude.
X_OVER_R = 2.0
MOST_UNKNOWNS = 5000
ROUNDS = 3


@dataclass(frozen=True)
class AnglePlan:
    """The voltage readings to fit, and what remains to be done about angles."""

    y: Tensor
    y_variance: Tensor
    borrowed_variance: Tensor
    """By node, how wrong a borrowed angle may be."""
    meters: Tensor
    """The nodes whose angles are left for `with_phasor_meters`."""

    @classmethod
    def of(cls, y: Tensor, y_variance: Tensor, sources: Tensor) -> "AnglePlan":
        """From magnitudes, then angles."""
        vm_pu, va_rad = y.chunk(2, dim=1)
        has_magnitude, has_angle = (~part.isnan().all(dim=0) for part in (vm_pu, va_rad))
        has_magnitude[sources] = has_angle[sources] = False
        lacking, meters = (
            torch.nonzero(has_magnitude & ~has_angle)[:, 0],
            torch.nonzero(has_angle & has_magnitude)[:, 0],
        )
        plan = cls(y.clone(), y_variance.clone(), torch.zeros_like(vm_pu[0]), meters[:0])
        if not len(lacking) or not len(meters):
            return plan
        if len(meters) < MOST_SHARE * int(has_magnitude.sum()):
            plan.y[:, len(has_angle) + meters] = math.nan
            return replace(plan, meters=meters)
        lenders = meters[most_alike(vm_pu[:, lacking], vm_pu[:, meters])]
        plan.y[:, len(has_angle) + lacking] = va_rad[:, lenders]
        plan.y_variance[:, len(has_angle) + lacking] = (
            BORROWED_VARIANCE_FACTOR * y_variance[:, len(has_angle) + lenders]
        )
        plan.borrowed_variance[lacking] = X_OVER_R**2 * column_means((vm_pu[:, lacking] - vm_pu[:, lenders]).square())
        return plan


def with_phasor_meters(identified: Identified, x: Tensor, y: Tensor, y_variance: Tensor, meters: Tensor) -> Identified:
    """Condition a fit of magnitudes on the angles at these nodes, or at as many of them as can be solved for."""
    twin, fitted, posterior = identified.twin, identified.fitted, identified.posterior
    nodes, width, variance = len(twin.response), len(posterior.columns), posterior.variance
    meters = _most_telling(meters, fitted, identified.angles.covariance, max(1, MOST_UNKNOWNS // width))
    reach = posterior.rows[torch.searchsorted(fitted, meters)]
    # Prior covariance of the meters' rows: diagonal along a row.
    between = torch.einsum("ki,li,ij->klj", reach, reach, variance)
    start, change = flat_rows(twin.response[fitted]), torch.zeros_like(variance)
    unexplained = torch.zeros_like(meters, dtype=x.dtype)
    for round_ in range(ROUNDS):
        drive = drive_as_read(twin, x, y)
        turned = regressors(drive, twin.sources)[1] @ posterior.columns
        residual = complex_misfit(y, twin.outputs(drive)[:, : 2 * nodes])[:, nodes + meters]
        absent = y[:, nodes + meters].isnan()
        if round_:
            unexplained = column_means(
                (residual.square() - y_variance[:, nodes + meters]).masked_fill(absent, math.nan)
            )
        weight = (1 / (y_variance[:, nodes + meters] + unexplained.clamp_min(1e-12))).masked_fill(absent, 0.0)
        grams = torch.stack([turned.T * column @ turned for column in weight.T])
        system = (grams[:, :, None] * between[:, None]).reshape(len(meters) * width, -1)
        system.diagonal().add_(1)
        factors = torch.linalg.lu_factor(system)
        pull = ((residual + turned @ (reach @ change).T) * weight).T @ turned
        change = variance * (reach.T @ torch.linalg.lu_solve(*factors, pull.reshape(-1, 1)).view(len(meters), width))
        twin = with_rows(twin, fitted, start + posterior.rows @ change @ posterior.columns.T)

    gain = torch.linalg.lu_solve(*factors, torch.block_diag(*grams)).view(len(meters), width, len(meters), width)
    second_moment, overlap = turned.T @ turned / len(turned), posterior.rows.T @ posterior.rows
    learned_rows, learned_columns = torch.zeros_like(overlap), torch.zeros_like(second_moment)
    scaled = reach[:, :, None] * variance
    for first, block in zip(scaled, gain, strict=True):
        block = block.transpose(0, 1)
        learned_rows += (first @ (block * second_moment) @ scaled.mT).sum(dim=0)
        learned_columns += (block * (first.T @ overlap @ scaled)).sum(dim=0)
    units = regressors(torch.eye(drive.shape[1], dtype=x.dtype), twin.sources)[1] @ posterior.columns
    angles = replace(
        identified.angles,
        covariance=posterior.rows @ (torch.diag(variance @ second_moment.diagonal()) - learned_rows) @ posterior.rows.T,
        form=identified.angles.form - units @ learned_columns @ units.T,
    )
    return replace(identified, twin=twin, drive=drive, angles=angles)


def _most_telling(meters: Tensor, fitted: Tensor, covariance: Tensor, most: int) -> Tensor:
    """One at a time, the meter whose angle the others leave least known."""
    places = torch.searchsorted(fitted, meters)
    left, chosen = covariance[places][:, places], []
    for _ in range(min(most, len(meters))):
        chosen.append(best := int(left.diagonal().argmax()))
        left = left - left[best, :, None] * left[best] / left[best, best]
        left[best, best] = -1
    return meters[chosen]
