"""The tuned path in torch, for a GPU or where the kernel was not built: batches of one size through `plain`."""

import math
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec

import torch
from torch import Tensor

from gridse.estimation.bad_data import POSSIBLE_PU
from gridse.estimation.envelope import Envelope
from gridse.estimation.estimate import Estimate
from gridse.estimation.layout import Layout
from gridse.estimation.methods import Method
from gridse.estimation.model import Model
from gridse.estimation.plain import Plain, Quick
from gridse.estimation.tuning import STD_RANGE, Next, StdRules
from gridse.progress import track
from gridse.tables.schema import Status

# Cells of z in a batch: on a CPU the arrays should stay in the cache.
BATCH_CELLS = {"cpu": 600_000, "cuda": 50_000_000}
# Compiling takes about a minute, so only long jobs get it.
FUSED_FROM_BATCHES = 8


class PlainBatches:
    """A float32 model on a device."""

    def __init__(self, layout: Layout, model: Model, envelope: Envelope) -> None:
        self.layout, self.model, self.envelope, self.device = layout, model, envelope, model.prior.mean.device
        self.rules = StdRules.of(layout).to(self.device, torch.float32)
        columns = layout.output_columns[: model.voltages].to(self.device)
        self._voltmeters = torch.nonzero(columns >= 0)[:, 0]
        self._voltmeter_columns = columns[self._voltmeters]
        self._last: tuple[list[bool], Arranged] | None = None

    def __call__(self, z: Tensor, std: Tensor | None, method: Method, result: Estimate[Tensor]) -> Tensor:
        """Fill in the usual snapshots, and return each snapshot's `Next`."""
        size = 64 * max(1, BATCH_CELLS[self.device.type] // z.shape[1] // 64)
        is_fused = self.device.type == "cuda" and len(z) >= FUSED_FROM_BATCHES * size and find_spec("triton")
        next_path = torch.full((len(z),), Next.general, dtype=torch.int8, device=z.device)
        for start in track(range(0, len(z), size), "Estimating"):
            # The last batch overlaps the one before it, so that all have the shape that was compiled.
            rows = slice(min(start, max(0, len(z) - size)), start + size)
            values = z[rows].to(self.device, torch.float32)
            arranged = self.arranged(values, method)
            if not arranged.has_all_inputs(values):
                continue
            estimate = arranged.fused if is_fused else arranged.estimate
            quick = estimate(values, None if std is None else std[rows].to(values), method)
            status = quick.outside.to(torch.int8) * int(Status.extrapolated)
            frame_rad = self.model.twin.frame_rad
            result.write(rows, quick.voltages, quick.variance, frame_rad, quick.residual, status, quick.redundancy)
            next_path[rows] = ~quick.clear
        return next_path

    def arranged(self, z: Tensor, method: Method) -> "Arranged":
        """The path for the voltages that a batch reads. The last one is kept, since the next batch is alike."""
        read = [] if method == "analytic" else (~z[:, self._voltmeter_columns].isnan().all(dim=0)).tolist()
        last = self._last
        if last is None or last[0] != read:
            self._last = last = read, Arranged(self, self._voltmeters[read])
        return last[1]


class Arranged:
    """`Plain`, and where its readings are among the channels."""

    def __init__(self, batches: PlainBatches, voltmeters: Tensor) -> None:
        layout, device, model = batches.layout, batches.device, batches.model
        outputs = torch.cat([voltmeters, torch.arange(model.voltages, len(layout.outputs), device=device)])
        self.plain, self.inputs = Plain(model, batches.envelope, outputs), len(layout.inputs)
        columns = torch.cat([layout.input_columns.to(device), layout.output_columns.to(device)[outputs]])
        self.columns, self.is_unread = columns.clamp_min(0), columns < 0
        # An input that nothing is known of is held at its mean; any other column without a channel is absent.
        self.held = torch.cat([model.prior.mean.masked_fill(model.prior.is_read, math.nan), outputs * math.nan])
        self.rules = batches.rules.rows(self.columns)
        self.units = layout.output_units.to(model.prior.mean)[outputs]
        is_angle = (outputs >= model.voltages // 2) & (outputs < model.voltages)
        self.frame_rad = is_angle * model.twin.frame_rad[outputs % (model.voltages // 2)]

    def has_all_inputs(self, z: Tensor) -> bool:
        """Whether any snapshot has."""
        return bool(self._values(z, slice(self.inputs)).sum(dim=1).isfinite().any())

    @cached_property
    def fused(self) -> Callable[[Tensor, Tensor | None, Method], Quick]:
        """`estimate`, with its elementwise steps fused and its products padded to the tensor cores' shapes."""
        return torch.compile(self.estimate, dynamic=False, options={"shape_padding": True})

    def estimate(self, z: Tensor, std: Tensor | None, method: Method) -> Quick:
        """One batch. No step here waits for the device."""
        used = slice(self.inputs if method == "analytic" else None)
        values, rules = self._values(z, used), self.rules.rows(used)
        stds = rules.defaults(values)
        if std is not None:
            given = std.index_select(1, self.columns[used])
            stds = torch.where(given.isnan(), stds, given)
        stds = torch.where(self.is_unread[used], rules.least, stds)
        x, variance = values[:, : self.inputs], stds.square()
        if method == "analytic":
            quick = self.plain.analytic(x, variance)
        else:
            y = (values[:, self.inputs :] * self.units).sub_(self.frame_rad)
            y_variance = variance[:, self.inputs :] * self.units.square()
            quick = self.plain.refined(x, variance[:, : self.inputs], y, y_variance)
        source_pu = x[:, : self.plain.twin.sources]
        is_usable = values.isnan() | (values.isfinite() & (stds >= rules.least) & (stds <= STD_RANGE[1]))
        is_possible = (source_pu > POSSIBLE_PU[0]) & (source_pu < POSSIBLE_PU[1])
        quick.clear.logical_and_(is_usable.all(dim=1) & is_possible.all(dim=1))
        return quick

    def _values(self, z: Tensor, used: slice) -> Tensor:
        return torch.where(self.is_unread[used], self.held[used], z.index_select(1, self.columns[used]))
