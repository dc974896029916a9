"""Train the DipDNN on the history, and on operating points beyond it that the twin labels."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.analytic_inverse import Spread
from gridse.estimation.twin import Physics
from gridse.invertible import Curve, DipDNN, fit
from gridse.invertible.affine import correct, precondition
from gridse.training.settings import USUAL_STEPS, WIDE_INPUTS, Settings

LESSONS = 16_000
LEVEL_RANGE = (0.0, 3.5)
SWING_RANGE = (0.0, 2.5)
PLAUSIBLE_PU = (0.7, 1.3)
FORWARD_WEIGHT = 0.03
UNTAUGHT_WEIGHT = 0.05
SHAPE_COUNTS = (2, 4, 8, 16)


@dataclass(frozen=True)
class Examples:
    """Inputs, and the magnitudes and angles that go with them."""

    x: Tensor
    voltages: Tensor


@dataclass(frozen=True)
class Teacher:
    """The twin, and in the directions where it is known to be wrong, its usual miss as a linear map of the inputs."""

    twin: Physics
    directions: Tensor
    """Orthonormal, shape (directions, voltages)."""
    slope: Tensor
    offset: Tensor

    @classmethod
    def plain(cls, twin: Physics) -> "Teacher":
        """A twin that is right in every direction."""
        none = twin.power_flow(twin.prior.mean[None])[0][:0]
        return cls(twin, none, none.new_zeros(len(twin.prior.mean), 0), none[:, 0])

    @classmethod
    def fit(cls, twin: Physics, unexplained: Tensor, history: Examples, validation: Examples) -> "Teacher":
        """Regress the misses on the sources and on as many of the loads' main shapes as validation bears out."""
        directions, sources = torch.linalg.svd(unexplained, full_matrices=False)[2], int(twin.prior.is_source.sum())
        plain = cls.plain(twin)
        if not len(directions):
            return plain
        misses, checked = ((part.voltages - plain(part.x)[0]) @ directions.T for part in (history, validation))
        centre = history.x.mean(dim=0)
        shapes = torch.linalg.eigh(torch.cov(history.x[:, sources:].T))[1].flip(1)
        candidates = []
        for count in SHAPE_COUNTS:
            basis = torch.block_diag(torch.eye(sources, dtype=centre.dtype), shapes[:, :count])
            candidates.append(basis @ torch.linalg.pinv((history.x - centre) @ basis, rtol=1e-6) @ misses)
        errors = [((validation.x - centre) @ slope + misses.mean(dim=0) - checked).norm() for slope in candidates]
        slope = candidates[int(torch.stack(errors).argmin())]
        return cls(twin, directions, slope, misses.mean(dim=0) - centre @ slope)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The voltages, and which snapshots have a solution."""
        voltages, solved = self.twin.power_flow(x)
        return voltages + (x @ self.slope + self.offset) @ self.directions, solved

    def denoised(self, examples: Examples) -> Examples:
        """The twin's voltages, plus what the examples show where it is wrong."""
        voltages = self(examples.x)[0]
        return Examples(examples.x, voltages + (examples.voltages - voltages) @ self.directions.T @ self.directions)


def lessons(teacher: Teacher, history: Tensor) -> Examples:
    """Operating points set from the history alone: a snapshot scaled, plus a scaled difference of two others."""
    prior = teacher.twin.prior
    # Where the twin is wrong, the network's capacity must go to the history, which alone shows what is right.
    count = 1 + len(history) // 6 if len(teacher.directions) else round(LESSONS * min(1, WIDE_INPUTS / len(prior.mean)))
    first, second, third = history[torch.randint(len(history), (3, count))]
    reach = torch.rand(count, 1, dtype=history.dtype).sqrt()
    level = 1 + reach * (torch.empty_like(reach).uniform_(*LEVEL_RANGE) - 1)
    swing = reach * torch.empty_like(reach).uniform_(*SWING_RANGE)
    x = torch.where(prior.is_source, first, level * first) + swing * (second - third)
    # Some independent variation too, for the directions that the history never took.
    x += 0.1 * reach * prior.scale * prior.is_read * torch.randn_like(x)
    voltages, solved = teacher(x)
    vm_pu = voltages.chunk(2, dim=1)[0]
    kept = solved & ((vm_pu > PLAUSIBLE_PU[0]) & (vm_pu < PLAUSIBLE_PU[1])).all(dim=1)
    return Examples(x[kept], voltages[kept])


def train_dipdnn(
    history: Examples,
    validation: Examples,
    taught: Examples,
    *,
    columns: Tensor,
    slope: Tensor,
    untaught: Tensor,
    settings: Settings,
    device: torch.device,
) -> tuple[DipDNN, Spread, Curve]:
    """Precondition with the linear map `slope`, and train both directions.

    `untaught` spans the directions of the voltages in which the twin is known to be wrong; its lessons count for
    little there.
    """
    x, voltages = torch.cat([history.x, taught.x]), torch.cat([history.voltages, taught.voltages])
    dipdnn = DipDNN(len(columns), blocks=settings.blocks, slope=settings.slope, rounded=False).double()
    precondition(dipdnn.x_end, dipdnn.y_end, slope, voltages[:, columns], x)

    def on_device(values: Tensor) -> Tensor:
        return values.to(device, torch.float32)

    # The fixed ends are applied once, in float64; the layers between them train in float32.
    layers = copy.deepcopy(dipdnn.layers).to(device, torch.float32)
    is_taught = (torch.arange(len(x)) >= len(history.x))[:, None]
    data = [on_device(values) for values in (dipdnn.x_end(voltages[:, columns]), dipdnn.y_end(x), is_taught)]
    checked = on_device(dipdnn.x_end(validation.voltages[:, columns])), on_device(dipdnn.y_end(validation.x))
    to_pu = on_device(dipdnn.x_end.inverse_matrix)
    to_shares = on_device(dipdnn.y_end.inverse_matrix / x.std(dim=0).clamp_min(1e-9))
    free = on_device(torch.linalg.qr(untaught[:, columns].T)[0])
    start_pu, start_share = (((data[0] - data[1]) @ end).norm(dim=1).mean() + 1e-12 for end in (to_pu, to_shares))

    weight = settings.for_inputs(len(columns)).penalty or 0.0
    doubt = 1 - UNTAUGHT_WEIGHT if len(untaught) else 0.0

    def loss(hidden_v: Tensor, hidden_x: Tensor, by_twin: Tensor) -> Tensor:
        few = len(hidden_v) // 4
        there, back, penalty = layers.passes(hidden_v[:few], hidden_x, penalised=weight > 0)
        assert there is not None and back is not None
        error_pu = (back - hidden_v) @ to_pu
        error_pu = error_pu - doubt * by_twin * (error_pu @ free @ free.T)
        # Lengths, not squares, or the farthest lessons would outweigh the whole history.
        forward = ((there - hidden_x[:few]) @ to_shares).norm(dim=1)
        forward = (forward * (1 - doubt * by_twin[:few, 0])).mean() / start_share
        return error_pu.norm(dim=1).mean() / start_pu + FORWARD_WEIGHT * forward + weight * penalty

    def validation_error_pu() -> Tensor:
        return (
            ((layers.inverse(checked[1]) - checked[0]) @ to_pu).square().sum(dim=1).mean().div(len(columns) / 2).sqrt()
        )

    curve = fit(
        layers,
        loss,
        data,
        validation_error_pu,
        steps=settings.steps or USUAL_STEPS,
        as_graph=True,
        rate=settings.rate,
        seed=settings.seed,
        description="Training the DipDNN",
    )
    dipdnn.layers.load_state_dict(layers.state_dict())
    with torch.no_grad():
        # Errors in the untaught directions are mostly chance, which a closed-form fit would only memorise.
        outside = torch.eye(len(columns), dtype=x.dtype) - (free @ free.T).to(x)
        estimated = dipdnn.inverse(x)
        correct(dipdnn.x_end, estimated, (estimated - voltages[:, columns]) @ outside)
        estimated = voltages[:, columns] + (dipdnn.inverse(x) - voltages[:, columns]) @ outside
        return dipdnn, Spread.fit(columns, estimated, voltages), curve
