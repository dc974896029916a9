"""Baselines that learn the map from injections to voltages: regression, an MLP, and the DipDNN without teaching.

All get the estimator's own training and validation snapshots, with the same bad readings removed and gaps filled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gridse.estimation.analytic_inverse import AnalyticInverse
from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimation.tensors import wrapped
from gridse.estimator import Estimator
from gridse.evaluation.scores import Voltages
from gridse.invertible import fit, seeded
from gridse.invertible.linear import Ridge
from gridse.progress import log
from gridse.studies.inputs import filled_inputs
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import validation_rows
from gridse.training.settings import USUAL_STEPS, Settings
from gridse.training.teaching import Examples, train_dipdnn

MLP_WIDTH = 256
MLP_RATES = (1e-3, 5e-3)
LEAST_LABELLED_SHARE = 0.75
InputMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FromInputs:
    """A method that sees only the source's magnitude and the injections."""

    estimator: Estimator
    voltages: InputMap

    @torch.no_grad()
    def __call__(self, readings: Snapshots) -> Voltages:
        vm_pu, va_rad = self.voltages(filled_inputs(self.estimator, readings)[0]).chunk(2, dim=1)
        return Voltages(vm_pu.numpy(), wrapped(va_rad + self.estimator.twin.frame_rad).rad2deg().numpy())


def twin_alone(estimator: Estimator) -> FromInputs:
    """The twin's power flow, without the DipDNN or the redundant readings."""
    return FromInputs(estimator, lambda x: estimator.twin.power_flow(x)[0])


def train_baselines(estimator: Estimator, history: Snapshots) -> dict[str, FromInputs]:
    """The three learned baselines, or none if the history reads too few phasors to label them."""
    layout, count = estimator.layout, 2 * len(estimator.nodes)
    phasors = history.select(layout.voltages).values
    if len(history) < LEAST_HISTORY or np.mean(~np.isnan(phasors)) < LEAST_LABELLED_SHARE:
        return {}
    log.info("Training the baselines")
    estimate = estimator.assess(history).estimate
    x, read = filled_inputs(estimator, history, estimate.set_aside)
    fused = torch.cat(
        [
            torch.tensor(estimate.vm_pu),
            wrapped(torch.tensor(estimate.va_degree).deg2rad() - estimator.twin.frame_rad),
        ],
        dim=1,
    )
    voltages = torch.where(read.y[:, :count].isnan(), fused, read.y[:, :count])
    checks = torch.tensor(validation_rows(len(x)))
    training, validation = Examples(x[~checks], voltages[~checks]), Examples(x[checks], voltages[checks])

    settings = Settings(**estimator.notes["settings"])
    with seeded(settings.seed):
        regression = Ridge.fit((training.x, training.voltages), (validation.x, validation.voltages))
        mlp = _mlp(training, validation, regression, settings, estimator.device)
        columns = layout.dipdnn_columns
        dipdnn, spread, _ = train_dipdnn(
            training,
            validation,
            Examples(x[:0], voltages[:0]),
            columns=columns,
            slope=regression.slope[:, columns],
            untaught=voltages[:0],
            settings=settings,
            device=estimator.device,
        )
    maps: dict[str, InputMap] = {"untaught": AnalyticInverse.of(dipdnn, spread), "regression": regression, "mlp": mlp}
    return {name: FromInputs(estimator, voltages_of) for name, voltages_of in maps.items()}


def _mlp(
    training: Examples, validation: Examples, regression: InputMap, settings: Settings, device: torch.device
) -> InputMap:
    """Two hidden layers that learn what the regression misses, which is the start that the DipDNN gets too."""
    centre, scale = training.x.mean(dim=0), training.x.std(dim=0).clamp_min(1e-9)
    size_pu = (training.voltages - regression(training.x)).std().clamp_min(1e-15)
    data, checked = (
        [
            ((part.x - centre) / scale).to(device, torch.float32),
            ((part.voltages - regression(part.x)) / size_pu).to(device, torch.float32),
        ]
        for part in (training, validation)
    )

    def trained(rate: float) -> tuple[float, nn.Module]:
        linear = partial(nn.Linear, dtype=torch.float32)
        last = linear(MLP_WIDTH, training.voltages.shape[1])
        nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
        net = nn.Sequential(
            linear(len(centre), MLP_WIDTH), nn.SiLU(), linear(MLP_WIDTH, MLP_WIDTH), nn.SiLU(), last
        ).to(device)

        def loss(x: Tensor, target: Tensor) -> Tensor:
            return (net(x) - target).square().mean()

        fit(
            net,
            loss,
            data,
            lambda: loss(*checked),
            steps=settings.steps or USUAL_STEPS,
            rate=rate,
            seed=settings.seed,
            description="Training the MLP",
        )
        return loss(*checked).item(), net.to("cpu", torch.float64)

    _, best = min(map(trained, MLP_RATES), key=lambda result: result[0])
    return lambda x: regression(x) + size_pu * best((x - centre) / scale)
