"""One linear-Gaussian update that weighs every reading against the model.

The prediction from the inputs' readings is off by a few latent factors (the modes of the inputs' noise, the model's
own error, and one factor for each open input) and by a small independent part at each output. The redundant readings
estimate the factors' amplitudes. Each snapshot is solved by itself, with its own gaps and deviations.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gridse.estimation.dense.factors import Factors
from gridse.estimation.dense.model import Model
from gridse.estimation.tensors import Readings, Tensors, wrapped

# The stored Jacobian is that of the history's mean. Its relative error elsewhere is about this, plus twice the
# largest change of a voltage. Where that could show in the estimate, the snapshot is linearised afresh.
LEAST_SLOPE_ERROR = 0.02
VISIBLE_SLACK = 0.2
# Voltages follow a source almost in proportion.
SOURCE_SLACK = 0.2
TINY = 1e-30
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Fused(Tensors):
    """Magnitudes then angles in each node's frame, with their variances, and how the readings fit."""

    voltages: Tensor
    variance: Tensor
    flows: Tensor
    x: Tensor
    predicted: Tensor
    """The voltages that the inputs alone give."""
    chi_square: Tensor
    redundancy: Tensor
    """How many redundant readings there are."""
    distance: Tensor
    """The squared Mahalanobis distance from the history, per input that was read."""
    solved: Tensor


@dataclass(frozen=True, eq=False)
class Point(Tensors):
    """Where to linearise afresh, and the variance that each output gets for not being there yet."""

    x: Tensor
    drive: Tensor
    slack: Tensor


class Update:
    """The update of a batch of snapshots."""

    def __init__(self, model: Model, readings: Readings, point: Point | None = None) -> None:
        self.model, self.readings = model, readings
        self.filled = filled = model.prior.fill(readings.x, readings.x_variance)
        self.at = filled.x if point is None else point.x
        self.prediction = model.predict(self.at, None if point is None else point.drive)
        self.shared, count = len(model.shared_factors), model.voltages
        p_mw, q_mvar, i_ka = self.prediction.outputs[:, count:].tensor_split(3, dim=1)
        per_mva = i_ka / (p_mw.square() + q_mvar.square()).clamp_min(TINY)
        self._per_p, self._per_q = per_mva * p_mw, per_mva * q_mvar

        noise = readings.x_variance.nan_to_num(0.0).masked_fill_(filled.is_open, 0.0)
        growth = model.error.growth(self.prediction.drive)
        self.own_variance = model.error.independent(self.prediction.drive, growth).addmm_(
            noise, model.sensitivity.rest_shares
        )
        # Amplitudes are in units of their prior deviations, so that an exact reading is not an infinite weight.
        shared_std = torch.cat(
            [noise @ model.sensitivity.mode_shares, growth[:, model.error.factor_growth]], dim=1
        ).sqrt_()
        self._open_std = filled.precision.diagonal(dim1=1, dim2=2).rsqrt()
        self.std = torch.cat([shared_std, self._open_std * filled.in_use], dim=1)

        self._slopes = self._stored_slopes() if point is None else self._fresh_slopes()
        self.at_voltages = Factors(model.shared_factors[:, :count], model.voltage_pairs, self._slopes[:, :, :count])
        shared_flows = self.with_currents(model.shared_factors[None, :, count:])
        self.at_flows = Factors.all_own(torch.cat([shared_flows, self._slopes[:, :, count:]], dim=1))
        self._widen_currents(i_ka)

        self.present = ~readings.y.isnan()
        self._variance = readings.y_variance + self.own_variance
        self._slack = self._first_slack() if point is None else point.slack
        self.weight = (self._variance + self._slack).reciprocal_().masked_fill_(~self.present, 0.0)
        self._factorise()
        self._solve(point is not None)

    def with_currents(self, slopes: Tensor, rows: Tensor | slice = ALL) -> Tensor:
        """Slopes of the flows' outputs in some snapshots, with each current's made from those of its P and Q."""
        of_p, of_q, _ = slopes.tensor_split(3, dim=2)
        of_i = self._per_p[rows, None] * of_p + self._per_q[rows, None] * of_q
        return torch.cat([of_p.expand_as(of_i), of_q.expand_as(of_i), of_i], dim=2)

    def result(self) -> Fused:
        """The posterior of the voltages."""
        count = self.model.voltages
        own = self.own_variance[:, :count]
        kept = 1 - own * self.weight[:, :count]
        read_inputs = (self.model.prior.is_read & ~self.filled.is_open).sum(dim=1)
        return Fused(
            voltages=torch.addcmul(self.fitted[:, :count], own, self.weighed[:, :count]),
            variance=kept.square() * self.common_variance[:, :count] + kept.clamp_min(0) * own,
            flows=self.fitted[:, count:],
            x=self._x(),
            predicted=self.prediction.outputs[:, :count],
            chi_square=self.chi_square,
            redundancy=self.present.sum(dim=1),
            distance=self.filled.distance / read_inputs.clamp_min(1),
            solved=self.prediction.solved & ~self._broken,
        )

    def unsettled(self) -> Tensor:
        """Which snapshots would gain from being linearised afresh."""
        if not self.filled.slots.shape[1]:
            return torch.zeros_like(self._broken)
        count = self.model.voltages
        slack = torch.maximum(self._slack, self._next_slack())[:, :count].mean(dim=1)
        variance = (self.common_variance + self.own_variance)[:, :count].mean(dim=1)
        return (slack > VISIBLE_SLACK * variance) & self.present.any(dim=1) & self.prediction.solved

    def next_point(self) -> Point:
        """The open inputs' posterior, as the next point to linearise at."""
        return Point(self._x(), self.prediction.drive, self._next_slack())

    def departure_pu(self, rows: Tensor | slice = ALL) -> Tensor:
        """The largest distance of a predicted voltage from where the stored Jacobian was taken."""
        return (self.prediction.outputs[rows, : self.model.voltages] - self.model.sensitivity.centre).abs_().amax(dim=1)

    def _x(self) -> Tensor:
        return self.filled.x.scatter_add(1, self.filled.slots, self.amplitudes[:, self.shared :])

    def _next_slack(self) -> Tensor:
        return self._slack_of(LEAST_SLOPE_ERROR * (self._x() - self.at).gather(1, self.filled.slots))

    def _first_slack(self) -> Tensor:
        if not self.filled.slots.shape[1]:
            return self.std.new_zeros(())
        return self._slack_of((LEAST_SLOPE_ERROR + 2 * self.departure_pu()[:, None]) * self.std[:, self.shared :])

    def _slack_of(self, open_errors: Tensor) -> Tensor:
        open_errors = torch.where(self.filled.slots < self.model.twin.sources, SOURCE_SLACK * open_errors, open_errors)
        return (open_errors.square()[:, None] @ self._slopes.square())[:, 0]

    def _stored_slopes(self) -> Tensor:
        slopes, count = functional.embedding(self.filled.slots, self.model.sensitivity.jacobian), self.model.voltages
        slopes[:, :, count:] = self.with_currents(slopes[:, :, count:])
        return slopes

    def _fresh_slopes(self) -> Tensor:
        """By central differences through the twin."""
        slots, twin = self.filled.slots, self.model.twin
        step = 1e-3 * self.model.prior.scale[slots][:, :, None]
        shifts = self.at.new_zeros(*slots.shape, self.at.shape[1]).scatter_(2, slots[:, :, None], step)
        start = self.prediction.drive.repeat_interleave(slots.shape[1], dim=0)
        up, down = (twin.outputs(twin.solve((self.at[:, None] + s * shifts).flatten(0, 1), start)[0]) for s in (1, -1))
        return (up - down).unflatten(0, slots.shape) / (2 * step)

    def _widen_currents(self, i_ka: Tensor) -> None:
        """A current's independent error follows from P's and Q's, and near zero flow a magnitude is far from linear."""
        p_own, q_own, i_own = self.own_variance[:, self.model.voltages :].tensor_split(3, dim=1)
        p_common, q_common, _ = (self.at_flows.own * self.std[:, :, None]).square_().sum(dim=1).tensor_split(3, dim=1)
        spread = (p_common + q_common + p_own + q_own) * self.model.twin.flow_ka_per_pu.square()
        i_own += (
            self._per_p.square() * p_own
            + self._per_q.square() * q_own
            + spread.square() / (i_ka.square() + spread + TINY)
        )

    def _factorise(self) -> None:
        count, shared = self.model.voltages, self.shared
        scaling = self.std[:, :, None] * self.std[:, None, :]
        information = (
            self.at_voltages.gram(self.weight[:, :count]) + self.at_flows.gram(self.weight[:, count:])
        ) * scaling
        information.diagonal(dim1=1, dim2=2)[:, :shared] += 1
        information[:, shared:, shared:] += (
            self.filled.precision * self._open_std[:, :, None] * self._open_std[:, None, :]
        )
        root, failed = torch.linalg.cholesky_ex(information)
        self._broken = failed != 0
        root[self._broken] = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
        self.covariance = torch.cholesky_inverse(root) * scaling.masked_fill_(self._broken[:, None, None], 0.0)

    def _solve(self, moved_on: bool) -> None:
        count, outputs = self.model.voltages, self.prediction.outputs
        if moved_on:
            outputs = outputs - ((self.at - self.filled.x).gather(1, self.filled.slots)[:, None] @ self._slopes)[:, 0]
        innovation = (self.readings.y - outputs).nan_to_num_(0.0)
        innovation[:, count // 2 : count] = wrapped(innovation[:, count // 2 : count])
        weighed = innovation * self.weight
        pull = self.at_voltages.project(weighed[:, :count]) + self.at_flows.project(weighed[:, count:])
        self.amplitudes = (pull[:, None] @ self.covariance)[:, 0]
        parts = self.at_voltages, self.at_flows
        moved = torch.cat([part.combine(self.amplitudes) for part in parts], dim=1)
        self.fitted, misfit = outputs + moved, innovation - moved
        self.weighed = misfit * self.weight
        self.common_variance = torch.cat([part.variance(self.covariance) for part in parts], dim=1)
        # Summed from squares: the innovation's own form would cancel badly beside precise readings.
        shared, opened = self.amplitudes[:, : self.shared], self.amplitudes[:, self.shared :]
        self.chi_square = (
            (misfit * self.weighed).sum(dim=1)
            + (shared / self.std[:, : self.shared].clamp_min(TINY)).square().sum(dim=1)
            + ((opened[:, None] @ self.filled.precision)[:, 0] * opened).sum(dim=1)
        )
