"""Give a twin its DipDNN: teach it, and weigh it against the twin in both directions."""

from dataclasses import dataclass, field

import numpy as np
import torch

from gridse.estimation.twin import Twin
from gridse.invertible import Curve
from gridse.invertible.parallel import mixture_share
from gridse.invertible.sparse_map import SparseMap
from gridse.learn.dipdnn.answers import Answers, regressed
from gridse.learn.dipdnn.narrowing import train_dipdnn
from gridse.learn.dipdnn.teaching import Examples, lessons
from gridse.learn.settings import Settings
from gridse.model.inverse import Inverse
from gridse.model.layout import Layout
from gridse.model.trust import Trust

# The DipDNN is weighed in at most this many of the ways in which a twin is wrong. The weaker ones are mostly chance.
MOST_DIRECTIONS = 24


@dataclass(frozen=True, eq=False)
class Taught:
    """A trained DipDNN, and the trust that it earned."""

    dipdnn: Inverse
    trust: Trust
    curve: Curve = field(default_factory=Curve)
    failure: str | None = None
    """What went wrong in its training."""


def teach(
    layout: Layout,
    twin: Twin,
    history: Examples,
    validation: Examples,
    wrong: np.ndarray,
    settings: Settings,
    device: torch.device,
) -> Taught:
    """Train the DipDNN on the states that a history's readings show, and on the twin's lessons.

    `wrong`, shape (ways, voltages), is how the voltages move where the twin cannot follow, as they do behind acting
    regulators. Only there can the DipDNN earn trust. It may have no rows.
    """
    directions, sweep, answers = torch.tensor(main_directions(wrong)), SparseMap.of(*twin.linearised()), None
    parts, sources = (history, validation), len(layout.sources)
    if len(directions):
        flows = [(part.x, torch.from_numpy(twin.power_flow(part.x.numpy())[0]), part.voltages) for part in parts]
        answers = Answers.of(directions, flows, sources)
        seen, checked = ((part.x, (part.voltages - sweep(part.x)) @ directions.T) for part in parts)
        sweep = sweep.plus(regressed(seen, checked, sources).slope, directions)
    dipdnn, curve, is_rejected = train_dipdnn(
        sweep,
        history,
        validation,
        lessons(twin, answers, history.x),
        columns=torch.tensor(layout.dipdnn_columns),
        untaught=directions,
        settings=settings,
        device=device,
    )
    failure = "The DipDNN's training diverged, so it keeps its best state from before that" if curve.diverged else None
    failure = "Validation rejected the DipDNN's layers, so it is only its linear map" if is_rejected else failure
    inverse = Inverse.of(dipdnn)
    trust = earned_trust(twin, inverse, wrong, validation.x.numpy(), validation.voltages.numpy())
    return Taught(inverse, trust, curve, failure)


def main_directions(wrong: np.ndarray) -> np.ndarray:
    """Orthonormal rows, the strongest first."""
    _, sizes, directions = np.linalg.svd(wrong, full_matrices=False)
    return directions[sizes > 1e-6 * sizes[:1]][:MOST_DIRECTIONS]


def earned_trust(twin: Twin, dipdnn: Inverse, wrong: np.ndarray, x: np.ndarray, voltages: np.ndarray) -> Trust:
    """How far some examples that neither was fitted to side with the DipDNN against the twin."""
    if not len(directions := main_directions(wrong)):
        return Trust.none(directions.shape[1])
    by_twin, reach = twin.power_flow(x)[0], np.linalg.norm(wrong @ directions.T, axis=0)
    return Trust.earned(directions, reach, dipdnn(x) - by_twin, voltages - by_twin)


@torch.no_grad()
def twin_weight(twin: Twin, slope: float | None, x: np.ndarray, voltages: np.ndarray) -> float:
    """The twin's weight in the forward mixture, from validation snapshots as their meters read them.

    An input that was not read is NaN; a voltage that was not read is its estimate.
    """
    sources, dipdnn = len(twin.layout.sources), twin.analytic.dipdnn.module(slope)
    by_dipdnn = dipdnn(torch.tensor(voltages[:, twin.layout.dipdnn_columns]))[:, sources:]
    by_twin, read = torch.tensor(twin.powers(voltages)), torch.tensor(x[:, sources:])
    return float(mixture_share(by_twin - by_dipdnn, read - by_dipdnn))
