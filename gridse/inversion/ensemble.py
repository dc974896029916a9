"""The deep ensemble of "Autoinverse: Uncertainty Aware Inversion of Neural Networks"."""

import copy
from collections.abc import Sequence
from os import PathLike
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridse.inversion.arrays import as_rows
from gridse.inversion.members import Members
from gridse.invertible import fit, seeded
from gridse.invertible.module_file import read_module, write_module

DIVERSE = ("relu", "relu", "celu", "celu", "leaky_relu", "leaky_relu", "tanh", "tanh", "elu", "hardswish")
KEY = "gridse.inversion"
VALIDATION_SHARE = 0.1
LEAST_ROWS = 10
# In shares of each output's variance.
LEAST_VARIANCE = 1e-10
SECOND_STEP_SHARE = 0.4
FINE_TUNING_RATE_SHARE, VARIANCE_RATE = 0.05, 1e-2


class Prediction(NamedTuple):
    """The members' mean, and two variances, each of shape (rows, outputs)."""

    mean: Tensor
    aleatoric: Tensor
    """The noise that the members saw in the data."""
    epistemic: Tensor
    """How far they disagree."""


class Ensemble(nn.Module):
    """A surrogate: a mean and a variance network for each of the activations.

    With one activation and no `variance_hidden`, it is the single plain network of the neural adjoint.
    """

    x_centre: Tensor
    x_scale: Tensor
    x_low: Tensor
    x_high: Tensor
    y_centre: Tensor
    y_scale: Tensor
    usual_variance: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        hidden: Sequence[int] = (64, 64, 64),
        variance_hidden: Sequence[int] | None = (32, 32),
        activations: Sequence[str] = DIVERSE,
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "hidden": list(hidden)}
        self.options |= {"variance_hidden": variance_hidden, "activations": list(activations)}
        self.means = Members([inputs, *hidden, outputs], activations)
        self.first_means, self.variances = None, None
        if variance_hidden is not None:
            self.first_means = copy.deepcopy(self.means)
            self.variances = Members([inputs, *variance_hidden, outputs], ["relu"] * len(activations))
        for name in ("x_centre", "x_scale", "x_low", "x_high", "y_centre", "y_scale", "usual_variance"):
            self.register_buffer(name, torch.ones(inputs if name.startswith("x") else outputs))

    def forward(self, x: Tensor) -> Tensor:
        """The mean prediction, from (rows, inputs)."""
        return self.means((x - self.x_centre) / self.x_scale).mean(dim=0) * self.y_scale + self.y_centre

    def predict(self, x: Tensor) -> Prediction:
        """The mean with its uncertainties."""
        scaled = (x - self.x_centre) / self.x_scale
        means = self.means(scaled)
        mean = means.mean(dim=0)
        aleatoric = torch.zeros_like(mean) if self.variances is None else self.scaled_variances(scaled).mean(dim=0)
        epistemic = (means - mean).square().mean(dim=0)
        return Prediction(mean * self.y_scale + self.y_centre, aleatoric * self.y_scale**2, epistemic * self.y_scale**2)

    def learn(
        self, x: Any, y: Any, *, steps: int = 3000, rate: float = 1e-2, batch: int = 128, seed: int = 0
    ) -> "Ensemble":
        """Train the means on the squared error, then both networks on the likelihood. Inverting is step three.

        An ensemble that has learned before goes on from where it is.
        """
        x, y = as_rows(x, self.x_centre, "x"), as_rows(y, self.y_centre, "y")
        if len(x) != len(y) or len(x) < LEAST_ROWS or x.isnan().any() or y.isnan().any():
            raise ValueError(f"x and y need the same rows, at least {LEAST_ROWS}, and no missing value")
        is_new, (low, high) = all((buffer == 1).all() for buffer in self.buffers()), x.aminmax(dim=0)
        # The members have learned in the first data's scales, so later data only widens the box.
        self.x_low, self.x_high = (low, high) if is_new else (low.minimum(self.x_low), high.maximum(self.x_high))
        if is_new:
            self.x_centre, self.y_centre = x.mean(dim=0), y.mean(dim=0)
            self.x_scale, self.y_scale = (v.std(dim=0).clamp_min(1e-6 * v.std(dim=0).max() + 1e-30) for v in (x, y))
        with seeded(seed), torch.enable_grad():
            parts = torch.randperm(len(x)).tensor_split([round(VALIDATION_SHARE * len(x))])
            checked, data = (
                [((x - self.x_centre) / self.x_scale)[rows], ((y - self.y_centre) / self.y_scale)[rows]]
                for rows in parts
            )
            loop: dict[str, Any] = {
                "batch": batch,
                "seed": seed,
                "as_graph": True,
                "description": "Training the surrogate",
            }
            self.requires_grad_(True)
            fit(
                self.means,
                self._squared_error,
                data,
                lambda: self._squared_error(*checked),
                steps=steps,
                rate=rate,
                useless_loss=1.0,  # the outputs are standardised
                **loop,
            )
            if self.variances is not None and self.first_means is not None:
                self.first_means.load_state_dict(self.means.state_dict())
                if is_new:
                    self.usual_variance = (self.means(checked[0]).detach() - checked[1]).square().mean(dim=(0, 1))
                steps = max(1, round(SECOND_STEP_SHARE * steps))
                # At their first rate, the means would forget what they had learned.
                shares: dict[nn.Module, float] = {
                    self.variances: VARIANCE_RATE / rate,
                    self.means: FINE_TUNING_RATE_SHARE,
                }
                fit(
                    self,
                    self._surprise,
                    data,
                    lambda: self._surprise(*checked),
                    steps=steps,
                    rate=rate,
                    rate_shares=shares,
                    **loop,
                )
        return self.requires_grad_(False).eval()

    def without_uncertainty(self) -> "Ensemble":
        """The means as the first step left them: the control that shows what ensembling alone does."""
        plain = copy.deepcopy(self)
        plain.means = plain.first_means or plain.means
        plain.first_means = plain.variances = plain.options["variance_hidden"] = None
        return plain

    def members(self, which: Sequence[int]) -> "Ensemble":
        """A smaller ensemble of some of the members."""
        options: dict[str, Any] = {**self.options, "activations": [self.means.activations[index] for index in which]}
        with seeded(0):
            some = Ensemble(**options)
        some.to(self.x_centre).load_state_dict(
            {k: v[list(which)] if v.ndim == 3 else v for k, v in self.state_dict().items()}
        )
        return some.requires_grad_(False).eval()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file."""
        write_module(self, path, KEY, self.options)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Ensemble":
        """Open such a file, on the CPU."""
        return read_module(path, KEY, lambda options: cls(**options)).requires_grad_(False)

    def scaled_variances(self, scaled: Tensor) -> Tensor:
        """Each member's, for standardised inputs and outputs."""
        assert self.variances is not None
        # In units of what the first step left, so that they start near the truth, however small that is.
        return functional.softplus(self.variances(scaled)) * self.usual_variance + LEAST_VARIANCE

    def _squared_error(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.means(x) - y).square().mean()

    def _surprise(self, x: Tensor, y: Tensor) -> Tensor:
        variances = self.scaled_variances(x)
        return (variances.log() + (self.means(x) - y).square() / variances).mean() / 2


def single_network(
    inputs: int, outputs: int, hidden: Sequence[int] = (128, 128, 128), activation: str = "relu"
) -> Ensemble:
    """One plain MLP, with an ensemble's interface."""
    return Ensemble(inputs, outputs, hidden=hidden, variance_hidden=None, activations=[activation])
