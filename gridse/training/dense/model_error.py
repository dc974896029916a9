"""The error of a fitted twin, from its posterior."""

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm, regressors
from gridse.estimation.dense.uncertainty import Growth, ModelError
from gridse.training.dense.flows import FittedFlows
from gridse.training.dense.identify import Identified

FLOOR_PU = 1e-7
# At a node that never had a voltmeter, nothing in the history fixes the level.
BLIND_STD_PU = 0.03
FACTORS_PER_PART = 3
# A flow's errors of P, Q and current are taken as independent, which they are not quite.
FLOW_MARGIN = 2.0


def fit_error(identified: Identified, flows: FittedFlows, blind: Tensor, borrowed_variance: Tensor) -> ModelError:
    """The error that follows from the fit's posterior. `blind` are the nodes whose magnitude was never read."""
    twin, drive = flows.twin, identified.drive
    nodes, count = len(twin.response), len(twin.flow_nodes)
    own = _floors(twin, drive)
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
    leverage = _leverage_maps(forms, second_moment)
    return ModelError(
        torch.cat(factors), growths, own, leverage, _local_variance(identified), *_local_places(twin, drive)
    )


def _floors(twin: ImpedanceForm, drive: Tensor) -> Tensor:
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


def _local_places(twin: ImpedanceForm, drive: Tensor) -> tuple[Tensor, Tensor]:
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


def _leverage_maps(forms: list[Tensor], second_moment: Tensor) -> Tensor:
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
