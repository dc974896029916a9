"""All that the rest of gridse asks of a twin, the physical model of a feeder.

Tensors are float64 and on the CPU, with one row a snapshot, unless a method says otherwise.

- `z`, `std`: readings and their deviations, in the order of `Layout.channels` and the tables' units. NaN is absent.
- `x`: the inputs, in the order of `Layout.inputs`: the sources' magnitudes [pu], then P [MW], then Q [Mvar].
- `voltages`: every node's magnitude [pu], then every node's angle [rad] less its `frame_rad`.
"""

from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gridse.estimation.estimate import Estimate, Method
from gridse.estimation.trust import Trust
from gridse.invertible.sparse_map import SparseMap

NO_FLOWS = "the twin of a three-phase model has no branches, so it gives no flows"


class InputPrior(Protocol):
    """What the history says of each input. Every part has the shape (inputs,)."""

    @property
    def mean(self) -> Tensor:
        """Its mean."""

    @property
    def scale(self) -> Tensor:
        """Its usual size."""

    @property
    def is_source(self) -> Tensor:
        """Whether it is a source's magnitude."""

    @property
    def is_read(self) -> Tensor:
        """False where nothing is known of it."""


class Physics(Protocol):
    """The part of a twin that exists before its DipDNN, and teaches it."""

    @property
    def prior(self) -> InputPrior:
        """The usual inputs."""

    def power_flow(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The voltages without the DipDNN, and which snapshots have a solution. The others' are finite too."""

    def linearised(self) -> SparseMap:
        """The map from a small change of the mean inputs to that of the voltages."""


class Twin(Physics, Protocol):
    """A trained twin."""

    @property
    def frame_rad(self) -> Tensor:
        """The angle that each node's voltage would have without load, shape (nodes,)."""

    @property
    def trust(self) -> Trust:
        """How far its estimates follow the DipDNN."""

    def estimate(
        self, z: Tensor, std: Tensor | None, method: Method, *, device: torch.device, reference: bool = False
    ) -> Estimate[Tensor]:
        """Estimate on `device`. `z` may be float32 or elsewhere, and the result has its precision and device.

        `std` has the shape of `z`, with any strides. Where it is None or NaN the default deviations apply, and one
        that is not positive is an `InputError`. `reference` asks for the plain float64 path.
        """

    def flows(self, z: Tensor, std: Tensor) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
        """The branches' labels, and the refined estimate's figures of the flows table, shape (snapshots, branches).

        A twin without branches raises an `InputError`.
        """

    def branches(self) -> pd.DataFrame:
        """The branches table, which has no rows if the twin knows no branches."""

    def fill(self, z: Tensor, std: Tensor) -> Tensor:
        """The inputs as read, with their gaps filled from the other inputs. Redundant readings play no part."""

    def estimated_inputs(self, z: Tensor, std: Tensor) -> Tensor:
        """The inputs that go with the refined estimate: from all readings, less the bad ones."""

    def change_variance(self, x: Tensor, changes: Tensor) -> Tensor:
        """The variance of how far the magnitudes move when one snapshot's `x` changes, shape (changes, nodes)."""

    def powers(self, voltages: Tensor) -> Tensor:
        """The forward direction: P, then Q at the load nodes."""

    def summary(self) -> list[str]:
        """What a user should know of this twin in particular, one sentence a line."""
