"""Everything that training learns, and the voltages that it predicts from the inputs."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gridse.estimation.dense.analytic_inverse import AnalyticInverse
from gridse.estimation.dense.factors import pairs_of
from gridse.estimation.dense.impedance_form import ImpedanceForm
from gridse.estimation.dense.prior import Prior
from gridse.estimation.dense.sensitivity import Sensitivity
from gridse.estimation.dense.uncertainty import ModelError
from gridse.estimation.tensors import Tensors
from gridse.estimation.trust import Trust
from gridse.invertible.sparse_map import SparseMap

# Of each input's usual size: small enough to be linear, and far above the power flow's tolerance.
STEP_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Prediction(Tensors):
    """The outputs at some inputs, the drive that gives them, and whether the power flow had a solution."""

    outputs: Tensor
    drive: Tensor
    solved: Tensor


@dataclass(frozen=True, eq=False)
class Model:
    """The twin, the DipDNN's inverse, and what is known of the inputs and of the model's own error."""

    twin: ImpedanceForm
    prior: Prior
    sensitivity: Sensitivity
    error: ModelError
    trust: Trust
    inverse: AnalyticInverse | None = None

    def to(self, device: torch.device, dtype: torch.dtype = torch.float64) -> "Model":
        """The same on another device, or at another precision."""
        parts: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        parts |= {name: part.to(device, dtype) for name, part in parts.items() if isinstance(part, Tensors)}
        return Model(**parts)

    @property
    def analytic(self) -> AnalyticInverse:
        """The DipDNN's inverse, which a model lacks only while it is trained."""
        assert self.inverse is not None
        return self.inverse

    @property
    def voltages(self) -> int:
        """How many of the outputs are magnitudes and angles."""
        return 2 * len(self.twin.response)

    @cached_property
    def shared_factors(self) -> Tensor:
        """The ways in which the outputs err together: the modes of the inputs' noise, then the model's own."""
        return torch.cat([self.sensitivity.modes, self.error.factors])

    @cached_property
    def voltage_pairs(self) -> Tensor:
        """The product of every two shared factors, at the voltages."""
        return pairs_of(self.shared_factors[:, : self.voltages])

    def power_flow(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The twin's own magnitudes and angles, and which snapshots have a solution."""
        drive, solved = self.twin.solve(x)
        return self.twin.outputs(drive)[:, : self.voltages], solved

    def linearised(self) -> SparseMap:
        """How the voltages move with each input at the history's mean."""
        step = STEP_SHARE * self.prior.scale
        up, down = (self.power_flow(self.prior.mean + sign * torch.diag(step))[0] for sign in (1, -1))
        return SparseMap.dense((up - down) / (2 * step[:, None]))

    def predict(self, x: Tensor, drive: Tensor | None = None) -> Prediction:
        """Start from the analytic inverse, or from an earlier drive, and iterate the twin to its solution."""
        analytic = self.inverse(x) if self.inverse is not None and (drive is None or len(self.trust.shares)) else None
        if drive is None and analytic is not None:
            drive = self.twin.drive_at(x, analytic)
        drive, solved = self.twin.solve(x, drive)
        outputs = self.twin.outputs(drive)
        if analytic is not None and len(self.trust.shares):
            outputs[:, : self.voltages] += self.trust.part_of(analytic - outputs[:, : self.voltages])
        return Prediction(outputs, drive, solved)
