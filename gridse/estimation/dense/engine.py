"""From arrays of readings to an estimate, by the cheapest path that is exact enough for each snapshot.

On a CPU, usual snapshots take the compiled kernel. Those with gaps, and all on a GPU, take the general path in float32.
Whatever that would set aside or doubt, and all readings too precise for float32, take the general path in float64,
which is the reference.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gridse.errors import InputError, listing
from gridse.estimation.dense import compiled, methods
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.results import empty_estimate, write_aside, write_states
from gridse.estimation.dense.tuning import STD_RANGE, Next, StdRules
from gridse.estimation.dense.uncertainty import Growth
from gridse.estimation.envelope import Envelope
from gridse.estimation.estimate import Estimate, Method
from gridse.estimation.layout import Layout
from gridse.progress import track
from gridse.tables.schema import Status

GENERAL_CELLS = {"cpu": 2_000_000, "cuda": 50_000_000}
# Float32 serves where the model errs by far more than it rounds.
FLOAT32_MODEL_PU = 1e-5


class Engine:
    """A model on a device, in both precisions."""

    def __init__(self, layout: Layout, model: Model, envelope: Envelope, device: torch.device) -> None:
        self.layout, self.model, self.envelope, self.device = layout, model, envelope, device
        rules = StdRules.of(self.layout)
        self.parts = {
            dtype: (model.to(device, dtype), envelope.to(device, dtype), rules.to(device, dtype))
            for dtype in (torch.float64, torch.float32)
        }
        error, count = model.error, model.voltages
        variance = error.covariance(error.own_variance.new_ones(len(Growth))).diagonal()[:count]
        self.is_rough = bool(variance.median() > FLOAT32_MODEL_PU**2)

    def __call__(self, z: Tensor, std: Tensor | None, method: Method, *, tuned: bool = True) -> Estimate[Tensor]:
        """The result is on the device of `z`, and has its precision."""
        result = empty_estimate(z, len(self.layout.nodes))
        rows = torch.arange(len(z), device=z.device)
        if tuned and self.is_rough and len(z):
            if compiled.is_available() and self.device.type == "cpu" and z.is_cpu:
                next_path = self._compiled(z, std, method, result)
            else:
                next_path = torch.full_like(rows, Next.general)
            if not next_path.any():
                return result
            left = self._general(z, std, method, result, rows[next_path == Next.general], torch.float32)
            rows = torch.cat([left, rows[next_path == Next.reference]])
        self._general(z, std, method, result, rows, torch.float64)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not share the compiled model, which holds addresses."""
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> compiled.Compiled:
        return compiled.Compiled(self.layout, self.model, self.envelope)

    def _general(
        self, z: Tensor, std: Tensor | None, method: Method, result: Estimate[Tensor], rows: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Fill in these snapshots, and return those that float32 must leave to the reference."""
        (model, envelope, rules), left = self.parts[dtype], [rows[:0]]
        size = max(1, GENERAL_CELLS[self.device.type] // z.shape[1])
        for some in track(rows.split(size) if len(rows) else [], "Estimating"):
            values = z[some].to(self.device, dtype)
            stds = rules.defaults(values)
            if std is not None:
                given = std[some.to(std.device)].to(self.device)
                if (bad := ((given <= 0) & ~values.isnan()).any(dim=0)).any():
                    raise InputError(
                        f"deviations must be positive: {listing(self.layout.channels[i] for i in bad.nonzero()[:, 0])}"
                    )
                values = values.masked_fill(given.isinf(), math.nan)
                stds = torch.where(given.isnan(), stds, given.to(dtype)).clamp_(*STD_RANGE)
            if dtype == torch.float32:
                is_precise = ((stds < rules.least) & ~values.isnan()).any(dim=1)
                left.append(some[is_precise.to(some.device)])
                some, values, stds = some[~is_precise.to(some.device)], values[~is_precise], stds[~is_precise]
            solve = methods.refined if method == "refined" else methods.analytic
            solution = solve(model, envelope, self.layout.split(values, stds, model.twin.frame_rad))
            write_states(
                result,
                some,
                solution.voltages,
                solution.variance,
                model.twin.frame_rad,
                solution.residual,
                solution.status,
                solution.redundancy,
            )
            if dtype == torch.float32:
                left.append(some[((solution.status == Status.suspect) | solution.aside.any(dim=1)).to(some.device)])
            else:
                write_aside(result, some, solution.aside, solution.expected, self.layout, model.twin.frame_rad)
        return torch.cat(left)
