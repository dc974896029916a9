"""The tuned path in torch: float32 matrix products for a snapshot with all its inputs and no bad reading.

It is the update of `fusion` without open inputs, on the columns that were read, and with no decisions to make. A
snapshot that raises an alarm is marked, and the general path takes it again. NaN raises every alarm.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.alarms import ALARM_SIGMAS, chi_square_sigmas, rough_input_squares
from gridse.estimation.envelope import Envelope
from gridse.estimation.factors import pairs_of
from gridse.estimation.methods import NO_SOLUTION_PU
from gridse.estimation.model import Model
from gridse.estimation.prior import WEAK_SHARE
from gridse.estimation.tensors import Tensors, wrapped
from gridse.estimation.twin import Twin

# Two more steps follow the one that is measured, and each shrinks it by ten or more.
LAST_STEP_PU = 2e-4
MOST_STEPS = 12
# The steps are fixed in number, so that no snapshot depends on its batch: enough for these multiples of the mean load.
PROBED_LOADS = (-1.5, 2.0)


@dataclass(frozen=True, eq=False)
class Quick(Tensors):
    """Magnitudes then angles in each node's frame, and which snapshots they hold for."""

    voltages: Tensor
    variance: Tensor
    residual: Tensor
    outside: Tensor
    redundancy: Tensor
    clear: Tensor


class Plain:
    """A float32 model, arranged for readings of the outputs `read`: those of voltages, then all of the flows'."""

    def __init__(self, model: Model, envelope: Envelope, read: Tensor) -> None:
        self.model, self.envelope, self.twin, count = model, envelope, model.twin, model.voltages
        self.voltmeters, self.first_angle = read[read < count], int((read < count // 2).sum())
        error, sensitivity, shared = model.error, model.sensitivity, model.shared_factors
        self.to_loads = self.twin.to_loads
        self.start = (self.twin.solve(model.prior.mean[None])[0] @ self.to_loads).chunk(2, dim=1)
        self.steps = self._steps_needed()
        self.slopes = sensitivity.jacobian[:, self.voltmeters].contiguous()
        self.noise_to_voltages = sensitivity.jacobian[:, :count].square()
        self.growth_to_voltages = torch.zeros_like(error.own_variance).index_add_(
            0, error.factor_growth, error.factors.square()
        )
        self.growth_to_voltages = self.growth_to_voltages[:, :count].contiguous()

        # A current's factors are its P's and Q's, mixed by snapshot; so its weight goes to their products.
        at_voltmeters, (of_p, of_q, _) = shared[:, self.voltmeters], shared[:, count:].tensor_split(3, dim=1)
        mixed = (of_p[:, None] * of_q + of_q[:, None] * of_p).flatten(0, 1)
        self.at_readings = torch.cat([at_voltmeters, of_p, of_q], dim=1)
        self.reading_pairs = torch.cat([pairs_of(self.at_readings), mixed], dim=1)
        self.at_voltages, self.voltage_pairs = shared[:, :count].contiguous(), model.voltage_pairs

    def analytic(self, x: Tensor, x_variance: Tensor) -> Quick:
        """As `methods.analytic`."""
        model, count = self.model, self.model.voltages
        voltages = model.analytic(x)
        drive = self.twin.drive_at(x, voltages)
        gap = voltages - self.twin.outputs(drive)[:, :count]
        mismatch = (gap - model.trust.part_of(gap) if len(model.trust.shares) else gap).square_()
        mean_mismatch, growth = mismatch.mean(dim=1, keepdim=True), model.error.growth(drive)
        variance = mismatch.add_(mean_mismatch).mul_(0.5).add_(model.error.independent(drive, growth)[:, :count])
        variance.addmm_(x_variance, self.noise_to_voltages).addmm_(growth, self.growth_to_voltages)
        residual, (distance, _, strong) = (2 * mean_mismatch[:, 0]).sqrt_(), self._inputs(x, x_variance)
        outside = self.envelope.excludes(voltages, distance)
        return Quick(
            voltages,
            variance,
            residual,
            outside,
            torch.zeros_like(outside, dtype=torch.long),
            strong & (residual < NO_SOLUTION_PU),
        )

    def refined(self, x: Tensor, x_variance: Tensor, y: Tensor, y_variance: Tensor) -> Quick:
        """As `methods.refined`, where nothing is set aside."""
        model, count, meters, flows = self.model, self.model.voltages, len(self.voltmeters), len(self.twin.flow_nodes)
        drive, last_step = self._solve(x, self.steps)
        outputs = self.twin.outputs(drive)
        voltages = outputs[:, :count]
        if len(model.trust.shares):
            voltages += model.trust.part_of(model.analytic(x) - voltages)
        growth = model.error.growth(drive)
        own = model.error.independent(drive, growth).addmm_(x_variance, model.sensitivity.rest_shares)
        prior_variance = torch.cat(
            [x_variance @ model.sensitivity.mode_shares, growth[:, model.error.factor_growth]], dim=1
        )

        p_mw, q_mvar, i_ka = outputs[:, count:].tensor_split(3, dim=1)
        p_own, q_own, i_own = own[:, count:].tensor_split(3, dim=1)
        per_mva = i_ka / (p_mw.square() + q_mvar.square())
        per_p, per_q = per_mva * p_mw, per_mva * q_mvar
        spread = (prior_variance @ self.at_readings[:, meters:].square()).unflatten(1, (2, flows)).sum(dim=1)
        spread = (spread + p_own + q_own) * self.twin.flow_ka_per_pu.square()
        i_own += per_p.square() * p_own + per_q.square() * q_own + spread.square() / (i_ka.square() + spread)

        innovation = y - torch.cat([outputs.index_select(1, self.voltmeters), outputs[:, count:]], dim=1)
        if self.first_angle < meters:
            innovation[:, self.first_angle : meters] = wrapped(innovation[:, self.first_angle : meters])
        read_own = torch.cat([own.index_select(1, self.voltmeters), own[:, count:]], dim=1)
        present = (y * 0).add_(1).nan_to_num_(0.0)
        weight = (y_variance + read_own).reciprocal_().nan_to_num_(0.0).mul_(present)
        innovation.nan_to_num_(0.0)

        def onto_powers(values: Tensor, times_p: Tensor, times_q: Tensor) -> list[Tensor]:
            of_voltages, of_p, of_q, of_i = values.split([meters, flows, flows, flows], dim=1)
            return [of_voltages, torch.addcmul(of_p, of_i, times_p), torch.addcmul(of_q, of_i, times_q)]

        std, factors = prior_variance.sqrt(), prior_variance.shape[1]
        scaling = std[:, :, None] * std[:, None, :]
        pair_weights = [
            *onto_powers(weight, per_p.square(), per_q.square()),
            weight[:, meters + 2 * flows :] * per_p * per_q,
        ]
        information = (torch.cat(pair_weights, dim=1) @ self.reading_pairs.T).view(-1, factors, factors).mul_(scaling)
        information.diagonal(dim1=1, dim2=2).add_(1)
        root, failed = torch.linalg.cholesky_ex(information)
        root = torch.linalg.solve_triangular(root, torch.diag_embed(std), upper=False)
        covariance = root.mT @ root
        pull = torch.cat(onto_powers(innovation * weight, per_p, per_q), dim=1) @ self.at_readings.T
        amplitudes = (covariance * pull[:, None]).sum(dim=2)

        moved, common = amplitudes @ self.at_readings, covariance.flatten(1) @ self.reading_pairs
        by_p, by_q = moved[:, meters:].tensor_split(2, dim=1)
        misfit = innovation.sub_(torch.cat([moved, per_p * by_p + per_q * by_q], dim=1))
        of_p, of_q, of_both = common[:, meters:].tensor_split(3, dim=1)
        of_both.mul_(per_p * per_q).addcmul_(of_p, per_p.square()).addcmul_(of_q, per_q.square())
        weighed, share = misfit * weight, read_own * weight
        weighed_squares, redundancy = misfit * weighed, present.sum(dim=1)
        normalised = amplitudes.square() / prior_variance.clamp_min(1e-30)
        chi_square = (weighed_squares.sum(dim=1) + normalised.sum(dim=1)) / (
            1 + 2 * share.sum(dim=1) / redundancy.clamp_min(1)
        )
        squared = weighed_squares.div_((1 - weight * common).clamp_min_(1e-6).mul_(share + 1))

        change, variance = amplitudes @ self.at_voltages, covariance.flatten(1) @ self.voltage_pairs
        variance += own[:, :count]
        residual = squared.new_zeros(len(x))
        distance, oddness, strong = self._inputs(x, x_variance)
        clear = strong & (last_step < LAST_STEP_PU) & (failed == 0)
        if meters:
            kept, at_meters = 1 - share[:, :meters], read_own[:, :meters]
            change.index_add_(1, self.voltmeters, at_meters * weighed[:, :meters])
            variance.index_copy_(1, self.voltmeters, torch.addcmul(at_meters, kept, common[:, :meters]).mul_(kept))
            residual = kept.mul_(misfit[:, :meters]).mul_(present[:, :meters]).square_().sum(dim=1)
            residual /= present[:, :meters].sum(dim=1).clamp_min(1)
            inputs = rough_input_squares(self.slopes, weight[:, :meters], weighed[:, :meters], std[:, 0])
            clear &= (squared[:, :meters].amax(dim=1) <= ALARM_SIGMAS["voltage"] ** 2) & (
                inputs.amax(dim=1) <= ALARM_SIGMAS["input"] ** 2
            )
        if flows:
            clear &= squared[:, meters:].amax(dim=1) <= ALARM_SIGMAS["flow"] ** 2
        agreed = (chi_square_sigmas(chi_square, redundancy) <= ALARM_SIGMAS["fit"]) & (
            oddness <= ALARM_SIGMAS["prior"] ** 2
        )
        clear &= (agreed & (normalised.amax(dim=1) <= ALARM_SIGMAS["voltage"] ** 2)) | (redundancy == 0)
        residual = residual.add_(torch.linalg.vector_norm(change, dim=1).square_(), alpha=2 / count).sqrt_()
        voltages = change.add_(voltages)
        return Quick(voltages, variance, residual, self.envelope.excludes(voltages, distance), redundancy.long(), clear)

    def _inputs(self, x: Tensor, x_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The distance from the history, the oddest input's oddness, and whether no reading is weak."""
        prior = self.model.prior
        offset = x - prior.mean
        pull = offset @ prior.precision
        distance, inputs = offset.mul_(pull).sum(dim=1), prior.is_read.sum()
        oddness = pull.square_().div_(prior.precision.diagonal()).amax(dim=1)
        size = torch.maximum(prior.scale, x.abs().mul_(~prior.is_source))
        strong = size.square_().reciprocal_().mul_(x_variance).amax(dim=1) <= WEAK_SHARE**2
        return distance / inputs, oddness / prior.widening(distance - oddness, inputs - 1).clamp_min(1), strong

    def _solve(self, x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """The drive after a fixed number of steps, and the size of the last one."""
        twin: Twin = self.twin
        drive = twin.drive(x, *self.start)
        v_pu = previous = drive @ self.to_loads
        for _ in range(steps):
            drive = twin.drive(x, *v_pu.chunk(2, dim=1))
            previous, v_pu = v_pu, drive @ self.to_loads
        return twin.drive(x, *v_pu.chunk(2, dim=1)), previous.sub_(v_pu).abs_().amax(dim=1)

    def _steps_needed(self) -> int:
        prior = self.model.prior
        probes = torch.stack([torch.where(prior.is_source, prior.mean, factor * prior.mean) for factor in PROBED_LOADS])
        enough = (
            steps
            for steps in range(1, MOST_STEPS)
            if self._solve(probes, steps)[1].nan_to_num(math.inf).max() < LAST_STEP_PU
        )
        return next(enough, MOST_STEPS)
