"""The dense twin, as the rest of gridse sees it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gridse.errors import InputError
from gridse.estimation.dense.bad_data import judge
from gridse.estimation.dense.engine import Engine
from gridse.estimation.dense.forward import Forward
from gridse.estimation.dense.fusion import LEAST_SLOPE_ERROR
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.prior import Prior
from gridse.estimation.dense.uncertainty import Growth
from gridse.estimation.envelope import Envelope
from gridse.estimation.estimate import Estimate, Method
from gridse.estimation.layout import Layout
from gridse.estimation.trust import Trust
from gridse.estimation.twin import NO_FLOWS
from gridse.invertible.sparse_map import SparseMap
from gridse.network.grid import BRANCH_COLUMNS


@dataclass(frozen=True, eq=False)
class DenseTwin:
    """A `Twin` whose power flow is a full impedance matrix. The protocol documents its methods."""

    layout: Layout
    parts: Model
    forward: Forward
    envelope: Envelope
    _engines: dict[torch.device, Engine] = field(default_factory=dict, init=False, repr=False)

    @property
    def prior(self) -> Prior:
        return self.parts.prior

    @property
    def frame_rad(self) -> Tensor:
        return self.parts.twin.frame_rad

    @property
    def trust(self) -> Trust:
        return self.parts.trust

    def power_flow(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.parts.power_flow(x)

    def linearised(self) -> SparseMap:
        return self.parts.linearised()

    def estimate(
        self, z: Tensor, std: Tensor | None, method: Method, *, device: torch.device, reference: bool = False
    ) -> Estimate[Tensor]:
        if device not in self._engines:
            self._engines[device] = Engine(self.layout, self.parts, self.envelope, device)
        return self._engines[device](z, std, method, tuned=not reference)

    def flows(self, z: Tensor, std: Tensor) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
        raise InputError(NO_FLOWS)

    def branches(self) -> pd.DataFrame:
        return pd.DataFrame(columns=BRANCH_COLUMNS)

    def fill(self, z: Tensor, std: Tensor) -> Tensor:
        read = self.layout.split(z, std, self.frame_rad)
        return self.prior.impute(read.x, read.x_variance)[0]

    def estimated_inputs(self, z: Tensor, std: Tensor) -> Tensor:
        return judge(self.parts, self.layout.split(z, std, self.frame_rad)).x

    def change_variance(self, x: Tensor, changes: Tensor) -> Tensor:
        error, nodes = self.parts.error, len(self.layout.nodes)
        both = self.parts.predict(torch.cat([x, x + changes]))
        drive_change, moved_pu = (part[1:] - part[:1] for part in (both.drive, both.outputs[:, :nodes]))
        growth = error.growth(drive_change)
        # What the model leaves unexplained is the same before and after.
        growth[:, Growth.unexplained :] = 0
        usual_drive = torch.cat([x.new_zeros(len(self.layout.sources)), error.mean_current])
        variance = error.independent(drive_change + usual_drive, growth)
        variance += growth[:, error.factor_growth] @ error.factors.square()
        return variance[:, :nodes] + (LEAST_SLOPE_ERROR * moved_pu).square()

    def powers(self, voltages: Tensor) -> Tensor:
        return self.forward.of_twin(self.parts.twin, voltages, torch.tensor(self.layout.sources))

    def summary(self) -> list[str]:
        lines = [
            "A three-phase twin has no branches: its branches table is only a header, and it gives no loads or flows."
        ]
        if factors := len(self.parts.error.unexplained_factors()):
            lines.append(
                f"The voltages also move in {factors} ways that the injections do not explain, as regulators and "
                f"unmetered loads do. The DipDNN has a share of {self.trust.main_share:.2f} in the estimate."
            )
        return lines
