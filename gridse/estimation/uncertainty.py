"""How wrong the model itself may be: what the history left unknown, and what the model leaves unexplained."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from gridse.estimation.flows import FittedFlows
from gridse.estimation.identify import Identified
from gridse.estimation.noise import FactorNoise, covariance_with_gaps, excess_factors
from gridse.estimation.tensors import Tensors, column_means
from gridse.estimation.twin import Twin, regressors

FLOOR_PU = 1e-7
# At a node that never had a voltmeter, nothing in the history fixes the level.
BLIND_STD_PU = 0.03
# An unexplained swing of magnitude comes with a swing of angle, larger by about X/R.
X_OVER_R = 2.0
FACTORS_PER_PART = 3
# A flow's errors of P, Q and current are taken as independent, which they are not quite.
FLOW_MARGIN = 2.0
FAR_LEVERAGE, FAR_MARGIN = 20.0, 3.0
FILL_ROUNDS = 4


class Growth(IntEnum):
    """How a part of the error grows away from the history. The first three are leverages, 1 on average there."""

    magnitude = 0
    angle = 1
    flow = 2
    unexplained = 3
    none = 4


@dataclass(frozen=True, eq=False)
class ModelError(Tensors):
    """The covariance of the outputs' errors: common factors and independent parts, each with its way of growing."""

    factors: Tensor
    """Shape (factors, outputs)."""
    factor_growth: Tensor
    own_variance: Tensor
    """Shape (ways of growing, outputs)."""
    leverage: Tensor
    """Shape (inputs, 3, rank): a leverage is the squared length of the drive times one of these matrices."""

    local_variance: Tensor
    """Of each load node's own impedance, which errs at that node alone as its current leaves `mean_current`."""
    mean_current: Tensor
    local_columns: Tensor
    """The load nodes' magnitudes, then their angles, among the outputs."""

    def independent(self, drive: Tensor, growth: Tensor) -> Tensor:
        """The variance of each output's independent part, shape (snapshots, outputs)."""
        real, imag = (drive[:, -len(self.mean_current) :] - self.mean_current).square_().chunk(2, dim=1)
        return (growth @ self.own_variance).index_add_(
            1, self.local_columns, ((real + imag) * self.local_variance).repeat(1, 2)
        )

    def growth(self, drive: Tensor) -> Tensor:
        """The factor on each part's variance, shape (snapshots, ways of growing)."""
        leverage = (drive @ self.leverage.flatten(1)).square_().unflatten(1, (3, -1)).sum(dim=2)
        # Far out, the error also gathers at other nodes than it does in the history, which one factor cannot show.
        leverage *= (1 + leverage / FAR_LEVERAGE).clamp_max_(FAR_MARGIN)
        return torch.cat([leverage, (leverage[:, :1] / 2).clamp_min(1), torch.ones_like(leverage[:, :1])], dim=1)

    def covariance(self, growth: Tensor) -> Tensor:
        """The whole covariance, for one row of growth."""
        return self.factors.T * growth[self.factor_growth] @ self.factors + torch.diag(growth @ self.own_variance)

    def unexplained_factors(self) -> Tensor:
        """The directions in which the feeder does what the model cannot follow: taps, unmetered loads."""
        return self.factors[self.factor_growth == Growth.unexplained]


def fit_error(identified: Identified, flows: FittedFlows, blind: Tensor) -> ModelError:
    """The error that follows from the fit's posterior. `blind` are the nodes whose magnitude was never read."""
    twin, drive, posterior = flows.twin, identified.drive, identified.posterior
    nodes, count = len(twin.response), len(twin.flow_nodes)
    own = drive.new_zeros(len(Growth), 2 * nodes + 3 * count)
    units = regressors(torch.eye(drive.shape[1], dtype=drive.dtype), twin.sources)
    second_moment, sizes = drive.T @ drive / len(drive), posterior.rows.square().sum(dim=0)
    factors, forms = [], []
    for growth, unit in zip((Growth.magnitude, Growth.angle), units, strict=True):
        turned = unit @ posterior.columns
        mode_variance = posterior.variance @ (turned * (second_moment @ turned)).sum(dim=0)
        modes = drive.new_zeros(len(sizes), own.shape[1])
        modes[:, growth * nodes + identified.fitted] = (posterior.rows * mode_variance.sqrt()).T
        modes = _principal(modes)
        factors.append(modes[:FACTORS_PER_PART])
        own[growth] = modes[FACTORS_PER_PART:].square().sum(dim=0)
        forms.append(turned * (sizes @ posterior.variance) @ turned.T)

    flow_forms = sum(unit @ flows.covariance @ unit.T for unit in units) / 2
    flow_variance = (flow_forms * second_moment).sum(dim=(1, 2))
    to_outputs = torch.cat([drive.new_ones(2 * count), twin.flow_ka_per_pu.square()])
    own[Growth.flow, 2 * nodes :] = FLOW_MARGIN * flow_variance.repeat(3) * to_outputs
    forms.append((flow_forms / flow_variance[:, None, None]).sum(dim=0))

    own[Growth.none] = FLOOR_PU**2
    own[Growth.none, 2 * nodes :] *= twin.outputs(drive)[:, 2 * nodes :].square().mean(dim=0) * 100 + 1e-6
    own[Growth.none, blind] = BLIND_STD_PU**2
    unfitted = blind[~torch.isin(blind, identified.fitted) & torch.isin(blind, twin.loads)]
    own[Growth.none, nodes + unfitted] = BLIND_STD_PU**2
    growths = torch.cat([torch.full((len(part),), growth) for growth, part in enumerate(factors)])
    leverage = leverage_maps(forms, second_moment)
    return ModelError(
        torch.cat(factors), growths, own, leverage, _local_variance(identified), *local_places(twin, drive)
    )


def local_places(twin: Twin, drive: Tensor) -> tuple[Tensor, Tensor]:
    """`mean_current` and `local_columns`."""
    return drive[:, twin.sources :].mean(dim=0), torch.cat([twin.loads, len(twin.response) + twin.loads])


def _local_variance(identified: Identified) -> Tensor:
    """What one node's voltmeter alone says of its impedance, given that it may be as large as a usual one."""
    twin = identified.twin
    usual = twin.response[twin.loads, twin.sources :].diagonal().square().sum(dim=0).mean()
    information = identified.node_information
    scale = (information.diagonal() + 1 / usual).rsqrt()
    scaled = (information + torch.eye(len(scale), dtype=scale.dtype) / usual) * scale * scale[:, None]
    variance = (
        torch.linalg.pinv(scaled + 1e-13 * torch.eye(len(scale), dtype=scale.dtype), hermitian=True).diagonal()
        * scale.square()
    )
    return variance.view(2, -1)[:, twin.sources :].amax(dim=0)


def leverage_maps(forms: list[Tensor], second_moment: Tensor) -> Tensor:
    """Square roots of three quadratic forms in the drive, scaled to a mean of 1 in the history."""
    roots = []
    for form in forms:
        values, vectors = torch.linalg.eigh(form / (form * second_moment).sum().clamp_min(1e-300))
        roots.append(vectors * values.clamp_min(0).sqrt())
    return torch.stack(roots, dim=1)


def add_unexplained(
    error: ModelError, residual: Tensor, expected: Tensor, meter_variance: Tensor, nodes: int
) -> ModelError:
    """Add whatever validation residuals show beyond `expected`, the covariance that noise and the fit account for.

    `residual` is NaN where an output was not read, and `meter_variance` holds each reading's own variance.
    """
    counts = (~residual.isnan()).sum(dim=0)
    seen = counts >= max(2, len(residual) // 20)
    # A current magnitude changes direction with the flow, so it shares no fixed factor with the others.
    currents = torch.arange(len(seen)) >= len(seen) - (len(seen) - 2 * nodes) // 3
    used = seen & ~currents
    misfit, base = residual[:, used], expected[used][:, used]
    independent = column_means(meter_variance[:, used]) + error.own_variance.sum(dim=0)[used]
    known = _principal_of(base - torch.diag(independent))
    found, excess = misfit.new_zeros(0, misfit.shape[1]), torch.zeros_like(independent)
    for _ in range(FILL_ROUNDS):
        weight = (1 / (independent + excess)).expand_as(misfit).masked_fill(misfit.isnan(), 0.0)
        common = torch.cat([known, found])
        noise = FactorNoise(weight, common, misfit.new_ones(len(misfit), len(common)))
        covariance = covariance_with_gaps(misfit, noise, independent + excess)
        found = excess_factors(covariance, base + torch.diag(excess), len(misfit))
        excess = _own_excess(covariance, base + found.T @ found + torch.diag(excess), excess, counts[used])

    factors, own = residual.new_zeros(len(found), len(used)), error.own_variance.clone()
    factors[:, used], own[Growth.unexplained, used] = found, excess
    beyond = column_means(residual.square()) - 1.2 * expected.diagonal()
    lone_currents = seen & currents & ~(used.roll(int(currents.sum())) & used.roll(2 * int(currents.sum())))
    own[Growth.unexplained, lone_currents] = beyond.clamp_min(0)[lone_currents]
    # What all magnitudes do together comes from the source, and turns no angle.
    swings = factors[:, :nodes] - column_means(factors[:, :nodes][:, used[:nodes]].T)[:, None]
    unread_angles = ~used[nodes : 2 * nodes] & used[:nodes]
    own[Growth.unexplained, nodes : 2 * nodes] += unread_angles * X_OVER_R**2 * swings.square().sum(dim=0)
    growths = torch.cat([error.factor_growth, torch.full((len(found),), Growth.unexplained)])
    return replace(error, factors=torch.cat([error.factors, factors]), factor_growth=growths, own_variance=own)


def _own_excess(covariance: Tensor, modelled: Tensor, excess: Tensor, counts: Tensor) -> Tensor:
    """A scoring step on each column's own variance, kept only where it is beyond chance."""
    precision = torch.cholesky_inverse(torch.linalg.cholesky(modelled))
    given_others = 1 / precision.diagonal()
    observed = (precision @ covariance * precision).sum(dim=1) * given_others.square()
    excess = excess + observed - given_others
    return excess * (excess > 4 * math.sqrt(2) * given_others / counts.sqrt())


def _principal(factors: Tensor) -> Tensor:
    """The same covariance as orthogonal factors, largest first."""
    _, singular, right = torch.linalg.svd(factors, full_matrices=False)
    return singular[:, None] * right


def _principal_of(covariance: Tensor, most: int = 8) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(0).sqrt()).T[-most:]
