"""From arrays of readings to an estimate, by the cheapest path that is exact enough for each snapshot.

Usual snapshots take the tuned float32 path, and those with gaps the general path in float32. Whatever that would set
aside or doubt, and all readings too precise for float32, take the general path in float64, which is the reference.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from gridse.errors import InputError, listing
from gridse.estimation import methods
from gridse.estimation.bad_data import POSSIBLE_PU
from gridse.estimation.estimate import Estimate
from gridse.estimation.learned import Learned
from gridse.estimation.methods import Method
from gridse.estimation.plain import Plain, Quick
from gridse.estimation.uncertainty import Growth
from gridse.progress import track
from gridse.tables.schema import Deviations, Status

# Cells of z in a batch: on a CPU the tuned path's arrays should stay in the cache.
TUNED_CELLS = {"cpu": 600_000, "cuda": 50_000_000}
GENERAL_CELLS = 2_000_000
# Float32 rounds a voltage by about 1e-7 pu. It serves where the model and the voltmeters err by far more.
FLOAT32_MODEL_PU = 1e-5
FLOAT32_STD = {"vm_pu": 1e-4, "va_degree": 5e-3}
# Any positive deviation works; beyond these, nothing changes but the risk of overflow.
STD_RANGE = (1e-12, 1e9)


class Engine:
    """A model on a device, in both precisions."""

    def __init__(self, learned: Learned, device: torch.device) -> None:
        self.layout, self.device = learned.layout, device
        self.parts = {
            dtype: (learned.model.to(device, dtype), learned.envelope.to(device, dtype))
            for dtype in (torch.float64, torch.float32)
        }
        error, count = learned.model.error, learned.model.voltages
        self.is_rough = (
            error.covariance(error.own_variance.new_ones(len(Growth))).diagonal()[:count].median() > FLOAT32_MODEL_PU**2
        )
        self._plain: tuple[list[int], _Arranged] | None = None

    def __call__(self, z: Tensor, std: Tensor | None, method: Method, *, tuned: bool = True) -> Estimate[Tensor]:
        """The result is on the device of `z`, and has its precision."""
        result = Estimate.empty(z, len(self.layout.nodes))
        rows = torch.arange(len(z), device=z.device)
        if tuned and self.is_rough and len(z):
            rows = self._tuned(z, std, method, result)
            rows = self._general(z, std, method, result, rows, torch.float32)
        self._general(z, std, method, result, rows, torch.float64)
        return result

    @cached_property
    def _by_channel(self) -> Tensor:
        """The default deviations' share and floor, and the least deviation that float32 serves."""
        sources = self.layout.source_buses
        rules = [
            (*Deviations().share_and_floor(c, at_source=c.bus in sources), FLOAT32_STD.get(c.quantity, 1e-15))
            for c in self.layout.channels
        ]
        return torch.tensor(rules, dtype=torch.float64, device=self.device).T.contiguous()

    def _tuned(self, z: Tensor, std: Tensor | None, method: Method, result: Estimate[Tensor]) -> Tensor:
        """Fill in the usual snapshots, and return the others."""
        size, left = max(64, TUNED_CELLS[self.device.type] // z.shape[1]), []
        for start in track(range(0, len(z), size), "Estimating"):
            rows = slice(start, start + size)
            values = z[rows].to(self.device, torch.float32)
            arranged = self._arranged(values, method)
            quick = arranged.estimate(values, None if std is None else std[rows].to(values), method)
            if quick is None:
                left.append(torch.ones(len(values), dtype=torch.bool, device=self.device))
                continue
            status = quick.outside.to(torch.int8) * int(Status.extrapolated)
            result.write(
                rows,
                quick.voltages,
                quick.variance,
                arranged.plain.twin.frame_rad,
                quick.residual,
                status,
                quick.redundancy,
            )
            left.append(~quick.clear)
        return torch.nonzero(torch.cat(left))[:, 0].to(z.device)

    def _arranged(self, z: Tensor, method: Method) -> "_Arranged":
        """The tuned path for the voltages that a batch reads. The last one is kept, since the next batch is alike."""
        columns = self._voltage_columns
        read = (
            []
            if method == "analytic"
            else z.index_select(1, columns[1]).abs_().nan_to_num_(-1.0).amax(dim=0).ge(0).tolist()
        )
        kept = self._plain
        if kept is None or kept[0] != read:
            self._plain = kept = read, _Arranged(self, columns[0][read])
        return kept[1]

    @cached_property
    def _voltage_columns(self) -> Tensor:
        """The voltage outputs that have a channel, and those channels."""
        columns = self.layout.output_columns[: 2 * len(self.layout.nodes)]
        outputs = torch.nonzero(columns >= 0)[:, 0]
        return torch.stack([outputs, columns[outputs]]).to(self.device)

    def _general(
        self, z: Tensor, std: Tensor | None, method: Method, result: Estimate[Tensor], rows: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Fill in these snapshots, and return those that float32 must leave to the reference."""
        (model, envelope), left = self.parts[dtype], [rows[:0]]
        share, floor, least = self._by_channel.to(dtype)
        for some in track(rows.split(max(1, GENERAL_CELLS // z.shape[1])) if len(rows) else [], "Estimating"):
            values = z[some].to(self.device, dtype)
            stds = torch.maximum(share * values.abs(), floor)
            if std is not None:
                given = std[some].to(self.device)
                if (bad := ((given <= 0) & ~values.isnan()).any(dim=0)).any():
                    raise InputError(
                        f"deviations must be positive: {listing(self.layout.channels[i] for i in bad.nonzero()[:, 0])}"
                    )
                values = values.masked_fill(given.isinf(), math.nan)
                stds = torch.where(given.isnan(), stds, given.to(dtype)).clamp_(*STD_RANGE)
            if dtype == torch.float32:
                is_precise = ((stds < least) & ~values.isnan()).any(dim=1)
                left.append(some[is_precise.to(some.device)])
                some, values, stds = some[~is_precise.to(some.device)], values[~is_precise], stds[~is_precise]
            solve = methods.refined if method == "refined" else methods.analytic
            solution = solve(model, envelope, self.layout.split(values, stds, model.twin.frame_rad))
            result.write(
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
                result.write_aside(some, solution, self.layout, model.twin.frame_rad)
        return torch.cat(left)


class _Arranged:
    """The tuned path, and where its readings are among the channels."""

    def __init__(self, engine: Engine, voltmeters: Tensor) -> None:
        layout, device, (model, envelope) = engine.layout, engine.device, engine.parts[torch.float32]
        outputs = torch.cat([voltmeters, torch.arange(model.voltages, len(layout.outputs), device=device)])
        self.plain, self.inputs = Plain(model, envelope, outputs), len(layout.inputs)
        columns = torch.cat([layout.input_columns.to(device), layout.output_columns.to(device)[outputs]])
        self.columns, self.unread = columns.clamp_min(0), torch.nonzero(columns < 0)[:, 0]
        # An input that nothing is known of is held at its mean; any other column without a channel is absent.
        self.held = torch.cat([model.prior.mean.masked_fill(model.prior.is_read, math.nan), outputs * math.nan])[
            self.unread
        ]
        self.share, self.floor, self.least = engine._by_channel[:, self.columns].float()
        self.units = layout.output_units.to(model.prior.mean)[outputs]
        is_angle = (outputs >= model.voltages // 2) & (outputs < model.voltages)
        self.frame_rad = is_angle * model.twin.frame_rad[outputs % (model.voltages // 2)]

    def estimate(self, z: Tensor, std: Tensor | None, method: Method) -> Quick | None:
        """None if no snapshot has all its inputs."""
        used = slice(self.inputs if method == "analytic" else None)
        values = z.index_select(1, self.columns[used])
        stds = torch.maximum(values.abs().mul_(self.share[used]), self.floor[used])
        if std is not None:
            given = std.index_select(1, self.columns[used])
            stds = torch.where(given.isnan(), stds, given)
        if len(unread := self.unread[self.unread < values.shape[1]]):
            values[:, unread], stds[:, unread] = self.held[: len(unread)], self.least[unread]
        x, variance = values[:, : self.inputs], stds.square()
        if not x.sum(dim=1).isfinite().any():
            return None
        if method == "analytic":
            quick = self.plain.analytic(x, variance)
        else:
            y = (values[:, self.inputs :] * self.units).sub_(self.frame_rad)
            quick = self.plain.refined(
                x, variance[:, : self.inputs], y, variance[:, self.inputs :] * self.units.square()
            )
        source_pu = x[:, : self.plain.twin.sources]
        quick.clear.logical_and_((source_pu.amin(dim=1) > POSSIBLE_PU[0]) & (source_pu.amax(dim=1) < POSSIBLE_PU[1]))
        if std is not None:
            usable = (stds.clamp_max_(STD_RANGE[1]).sub_(self.least[used]).add_(values, alpha=0)).nan_to_num_(1.0).amin(
                dim=1
            ) >= 0
            quick.clear.logical_and_(usable)
        return quick
