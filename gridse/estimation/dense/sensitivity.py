"""How noise in the inputs' readings reaches the outputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm
from gridse.estimation.dense.prior import Prior
from gridse.estimation.tensors import Tensors
from gridse.tables.schema import Deviations

# A mode is kept if, at the default deviations, it moves all meters together by this share of one meter's noise.
VISIBLE_SHARE = 0.1
SMALL_FEEDER_INPUTS = 24


@dataclass(frozen=True, eq=False)
class Sensitivity(Tensors):
    """The Jacobian at the history's mean, and its few modes that meters can see. The rest counts as independent."""

    jacobian: Tensor
    """Shape (inputs, outputs)."""
    centre: Tensor
    """The voltages there."""
    modes: Tensor
    """Shape (modes, outputs)."""
    mode_shares: Tensor
    """From the inputs' variances to the modes'."""
    rest_shares: Tensor
    """From the inputs' variances to the outputs' variances that the modes leave out."""

    @classmethod
    def whole(cls, jacobian: Tensor, centre: Tensor) -> "Sensitivity":
        """Every input as a mode of its own, which leaves nothing out."""
        identity = torch.eye(len(jacobian), dtype=jacobian.dtype, device=jacobian.device)
        return cls(jacobian, centre, jacobian, identity, torch.zeros_like(jacobian))

    @classmethod
    def of(cls, twin: ImpedanceForm, prior: Prior, flow_sizes: Tensor) -> "Sensitivity":
        """Linearise a twin. `flow_sizes` are the usual sizes of its flow outputs."""
        jacobian, sources, usual = twin.jacobian(prior.mean, prior.scale), twin.sources, Deviations()
        centre = twin.outputs(twin.solve(prior.mean[None])[0])[0, : 2 * len(twin.response)]
        meter_std = torch.cat(
            [torch.full_like(centre, usual.vm_pu), (usual.power_share * flow_sizes).clamp_min(usual.power_floor_mw)]
        )
        # A current's row follows from those of P and Q, snapshot by snapshot.
        meter_std[len(meter_std) - len(twin.flow_nodes) :] = torch.inf
        scale = prior.scale[sources:, None]
        left, singular, _ = torch.linalg.svd(
            usual.power_share * scale * jacobian[sources:] / meter_std, full_matrices=False
        )
        left = left[:, singular > VISIBLE_SHARE]
        if len(jacobian) <= max(SMALL_FEEDER_INPUTS, 2 * left.shape[1]):
            return cls.whole(jacobian, centre)
        identity = torch.eye(sources, dtype=jacobian.dtype)
        amplitudes = torch.block_diag(identity, left / scale)
        modes = torch.block_diag(identity, left * scale).T @ jacobian
        return cls(jacobian, centre, modes, amplitudes.square(), (jacobian - amplitudes @ modes).square())
