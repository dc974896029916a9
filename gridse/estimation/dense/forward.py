"""The dense twin's forward direction, from voltages to powers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.dense.impedance_form import ImpedanceForm, real_form
from gridse.estimation.tensors import Tensors

LEAST_ERROR_PU = 1e-9


@dataclass(frozen=True, eq=False)
class Forward(Tensors):
    """The twin solved for its currents.

    Z is nearly singular, so where the twin is less precise than a direction of Z is strong, the currents stay at
    their mean in the history. For an exact twin this is the plain inverse of Z.
    """

    mean_drive: Tensor
    gain: Tensor

    @classmethod
    def of(cls, twin: ImpedanceForm, drive: Tensor, error_pu: float) -> "Forward":
        """Invert a twin whose voltages err by `error_pu`, given the history's drive."""
        covariance = torch.cov(drive[:, twin.sources :].T)
        covariance += torch.diag(1e-2 * covariance.diagonal() + 1e-4 * covariance.diagonal().mean() + 1e-24)
        root = torch.linalg.cholesky(covariance)
        left, singular, right = torch.linalg.svd(root.T @ real_form(twin.response, twin.sources)[twin.sources :], False)
        gain = right.T * (singular / (singular.square() + max(error_pu, LEAST_ERROR_PU) ** 2)) @ left.T @ root.T
        return cls(drive.mean(dim=0), gain)

    def of_twin(self, twin: ImpedanceForm, voltages: Tensor, sources: Tensor) -> Tensor:
        """P, then Q at the load nodes, from the magnitudes and angles of all nodes."""
        v_pu = torch.polar(*voltages.chunk(2, dim=1))
        mean_pu = self.mean_drive[twin.sources :].expand(len(voltages), -1)
        expected = torch.cat([voltages[:, sources], mean_pu], dim=1) @ real_form(twin.response, twin.sources)
        i_pu = mean_pu + (torch.cat([v_pu.real, v_pu.imag], dim=1) - expected) @ self.gain
        s_mva = v_pu[:, twin.loads] * torch.complex(*i_pu.chunk(2, dim=1)).conj()
        return torch.cat([s_mva.real, s_mva.imag], dim=1)
