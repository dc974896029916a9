"""Baselines that learn the map from injections to voltages: regression, an MLP, and the DipDNN without teaching.

All get the snapshots and the labels that the estimator's own DipDNN gets, and none of the twin's lessons.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gridse.estimation.checks import LEAST_HISTORY
from gridse.estimator import Estimator
from gridse.evaluation.scores import Voltages
from gridse.invertible import DivergenceWarning, fit, seeded
from gridse.invertible.linear import Ridge
from gridse.invertible.sparse_map import SparseMap
from gridse.learn.dipdnn.narrowing import train_dipdnn
from gridse.learn.dipdnn.teaching import Examples
from gridse.learn.settings import USUAL_STEPS, Settings
from gridse.model.arrays import wrapped
from gridse.progress import log
from gridse.tables.schema import Status
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import validation_rows

MLP_WIDTH = 256
MLP_RATES = (1e-3, 5e-3)
InputMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FromInputs:
    """A method that sees only the source's magnitude and the injections."""

    estimator: Estimator
    voltages: InputMap

    @torch.no_grad()
    def __call__(self, readings: Snapshots) -> Voltages:
        x = self.estimator.twin.fill(*self.estimator.prepared(readings).arrays)
        vm_pu, va_rad = np.hsplit(self.voltages(torch.from_numpy(x)).numpy(), 2)
        return Voltages(vm_pu, np.degrees(wrapped(va_rad + self.estimator.twin.frame_rad)))


def twin_alone(estimator: Estimator) -> FromInputs:
    """The twin's power flow, without the DipDNN or the redundant readings."""
    return FromInputs(estimator, lambda x: torch.from_numpy(estimator.twin.power_flow(x.numpy())[0]))


def train_baselines(estimator: Estimator, history: Snapshots) -> dict[str, FromInputs]:
    """The three learned baselines, or none if the history is too short."""
    if len(history) < LEAST_HISTORY:
        return {}
    log.info("Training the baselines")
    (labelled, is_kept), settings = _labelled(estimator, history), Settings(**estimator.notes["settings"])
    labelled, checks = labelled.rows(is_kept), torch.tensor(validation_rows(history.timestamps[is_kept.numpy()]))
    training, validation = labelled.rows(~checks), labelled.rows(checks)
    with seeded(settings.seed):
        regression = Ridge.fit((training.x, training.voltages), (validation.x, validation.voltages))
        mlp = _mlp(training, validation, regression, settings, estimator.device)
        dipdnn, *_ = train_dipdnn(
            SparseMap.dense(regression.slope),
            training,
            validation,
            [],
            columns=torch.tensor(estimator.layout.dipdnn_columns),
            untaught=training.voltages[:0],
            settings=settings,
            device=estimator.device,
        )
    maps: dict[str, InputMap] = {"untaught": dipdnn.outputs, "regression": regression, "mlp": mlp}
    return {name: FromInputs(estimator, voltages_of) for name, voltages_of in maps.items()}


def _labelled(estimator: Estimator, history: Snapshots) -> tuple[Examples, Tensor]:
    """Each snapshot's refined estimate, and which are sound. An input never read is as the others imply."""
    layout, twin = estimator.layout, estimator.twin
    z, std = estimator.prepared(history).arrays
    estimate = twin.estimate(z, std, "refined")
    x = twin.inputs_of(estimate.states)
    is_unread = np.isnan(layout.split(z, twin.frame_rad)[0]).all(axis=0) & ~twin.prior.is_source
    x = np.where(is_unread, twin.fill(z, std), np.where(np.isnan(x), twin.prior.mean, x))
    return Examples.of(x, twin.voltages_of(estimate.states)), torch.tensor(estimate.status != Status.suspect)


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

    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):  # a search meets it on purpose
        _, best = min(map(trained, MLP_RATES), key=lambda result: result[0])
    return lambda x: regression(x) + size_pu * best((x - centre) / scale)
