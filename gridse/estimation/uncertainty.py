"""How wrong the model itself may be: what the history left unknown."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from gridse.estimation.calibration import Calibrated
from gridse.estimation.flows import FittedFlows
from gridse.estimation.identify import Identified
from gridse.estimation.tensors import Tensors
from gridse.estimation.twin import Twin, regressors

FLOOR_PU = 1e-7
MATERIAL_PU = 1.5e-4
# At a node that never had a voltmeter, nothing in the history fixes the level.
BLIND_STD_PU = 0.03
FACTORS_PER_PART = 3
LOSS_ERROR_SHARE = 5e-4
# A flow's errors of P, Q and current are taken as independent, which they are not quite.
FLOW_MARGIN = 2.0
FAR_LEVERAGE, FAR_MARGIN = 20.0, 3.0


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
        """The directions in which the voltages materially do what the model cannot follow: taps, unmetered loads."""
        material = self.factors[:, self.local_columns].square().mean(dim=1) > MATERIAL_PU**2
        return self.factors[material & (self.factor_growth == Growth.unexplained)]


def fit_error(identified: Identified, flows: FittedFlows, blind: Tensor, borrowed_variance: Tensor) -> ModelError:
    """The error that follows from the fit's posterior. `blind` are the nodes whose magnitude was never read."""
    twin, drive = flows.twin, identified.drive
    nodes, count = len(twin.response), len(twin.flow_nodes)
    own = floors(twin, drive)
    units = regressors(torch.eye(drive.shape[1], dtype=drive.dtype), twin.sources)
    second_moment, parts = drive.T @ drive / len(drive), (identified.magnitudes, identified.angles)
    forms = [part.form for part in parts]
    factors = [
        _split(part.covariance, growth * nodes + identified.fitted, own[growth], FACTORS_PER_PART)
        for growth, part in zip((Growth.magnitude, Growth.angle), parts, strict=True)
    ]
    own[Growth.unexplained, nodes : 2 * nodes] = borrowed_variance

    flow_forms = sum(unit @ flows.covariance @ unit.T for unit in units) / 2
    flow_variance = (flow_forms * second_moment).sum(dim=(1, 2))
    to_outputs = torch.cat([drive.new_ones(2 * count), twin.flow_ka_per_pu.square()])
    own[Growth.flow, 2 * nodes :] = FLOW_MARGIN * flow_variance.repeat(3) * to_outputs
    forms.append((flow_forms / flow_variance[:, None, None]).sum(dim=0))

    own[Growth.none, blind] = BLIND_STD_PU**2
    unfitted = blind[~torch.isin(blind, identified.fitted) & torch.isin(blind, twin.loads)]
    own[Growth.none, nodes + unfitted] = BLIND_STD_PU**2
    growths = torch.cat([torch.full((len(part),), growth) for growth, part in enumerate(factors)])
    leverage = leverage_maps(forms, second_moment)
    return ModelError(
        torch.cat(factors), growths, own, leverage, _local_variance(identified), *local_places(twin, drive)
    )


def calibration_error(calibrated: Calibrated) -> ModelError:
    """The error that follows from a calibration's posterior."""
    twin, drive, terms = calibrated.twin, calibrated.drive, calibrated.terms
    nodes, own, second_moment = len(twin.response), floors(twin, drive), drive.T @ drive / len(drive)
    between_terms = calibrated.covariance[terms.owners][:, terms.owners]
    on_average = between_terms * (terms.maps.T @ second_moment @ terms.maps)
    factors, forms = [], []
    for growth, patterns in zip(
        (Growth.magnitude, Growth.angle), terms.patterns[:, : 2 * nodes].chunk(2, dim=1), strict=True
    ):
        columns = growth * nodes + torch.arange(nodes)
        factors.append(_split(patterns.T @ on_average @ patterns, columns, own[growth], 2 * FACTORS_PER_PART))
        forms.append(terms.maps @ (between_terms * (patterns @ patterns.T)) @ terms.maps.T)
    # Flows depend on the impedances only through the losses.
    own[Growth.flow, 2 * nodes :] = (LOSS_ERROR_SHARE * twin.flow_sizes(drive)).square()
    growths = torch.cat([torch.full((len(part),), growth) for growth, part in enumerate(factors)])
    leverage = leverage_maps([*forms, forms[0]], second_moment)
    return ModelError(
        torch.cat(factors), growths, own, leverage, drive.new_zeros(len(twin.loads)), *local_places(twin, drive)
    )


def floors(twin: Twin, drive: Tensor) -> Tensor:
    """`own_variance` with nothing in it but the least error that arithmetic allows for."""
    sizes = torch.cat([drive.new_ones(2 * len(twin.response)), 10 * twin.flow_sizes(drive) + 1e-3])
    own = drive.new_zeros(len(Growth), len(sizes))
    own[Growth.none] = (FLOOR_PU * sizes).square()
    return own


def _split(covariance: Tensor, columns: Tensor, own_variance: Tensor, count: int) -> Tensor:
    """The largest factors of some outputs' covariance. What they leave is added to `own_variance`."""
    modes = covariance.new_zeros(len(covariance), len(own_variance))
    modes[:, columns] = principal_factors(covariance)
    own_variance += modes[count:].square().sum(dim=0)
    return modes[:count]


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


def principal_factors(covariance: Tensor) -> Tensor:
    """A covariance as orthogonal factors, largest first."""
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(0).sqrt()).T.flip(0)
