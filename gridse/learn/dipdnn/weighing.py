"""Give a twin its DipDNN: teach it, and weigh it against the twin in both directions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.twin import Twin
from gridse.invertible import Curve
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.parallel import mixture_share
from gridse.learn.dipdnn.answers import Answers, regressed
from gridse.learn.dipdnn.narrowing import train_dipdnn
from gridse.learn.dipdnn.teaching import Examples, lessons
from gridse.learn.settings import Settings
from gridse.model.layout import Layout
from gridse.model.trust import Trust

# The DipDNN is weighed in at most this many of the ways in which a twin is wrong. The weaker ones are mostly chance.
MOST_DIRECTIONS = 24


@dataclass(frozen=True, eq=False)
class Taught:
    """A trained DipDNN, and the trust that it earned."""

    dipdnn: NarrowDipDNN
    trust: Trust
    curve: Curve
    failure: str | None = None
    """What went wrong in its training."""


def teach(
    layout: Layout,
    twin: Twin,
    history: Examples,
    validation: Examples,
    wrong: Tensor,
    settings: Settings,
    device: torch.device,
) -> Taught:
    """Train the DipDNN on the states that a history's readings show, and on the twin's lessons.

    `wrong`, shape (ways, voltages), is how the voltages move where the twin cannot follow, as they do behind acting
    regulators. Only there can the DipDNN earn trust. It may have no rows.
    """
    directions, sweep, answers = main_directions(wrong), twin.linearised(), None
    parts, sources = (history, validation), len(layout.sources)
    if len(directions):
        flows = [(part.x, twin.power_flow(part.x)[0], part.voltages) for part in parts]
        answers = Answers.of(directions, flows, sources)
        seen, checked = ((part.x, (part.voltages - sweep(part.x)) @ directions.T) for part in parts)
        sweep = sweep.plus(regressed(seen, checked, sources).slope, directions)
    dipdnn, curve, is_rejected = train_dipdnn(
        sweep,
        history,
        validation,
        lessons(twin, answers, history.x),
        columns=layout.dipdnn_columns,
        untaught=directions,
        settings=settings,
        device=device,
    )
    failure = "The DipDNN's training diverged, so it keeps its best state from before that" if curve.diverged else None
    failure = "Validation rejected the DipDNN's layers, so it is only its linear map" if is_rejected else failure
    return Taught(dipdnn, earned_trust(twin, dipdnn, wrong, validation), curve, failure)


def main_directions(wrong: Tensor) -> Tensor:
    """Orthonormal rows, the strongest first."""
    _, sizes, directions = torch.linalg.svd(wrong, full_matrices=False)
    return directions[sizes > 1e-6 * sizes[:1]][:MOST_DIRECTIONS]


@torch.no_grad()
def earned_trust(twin: Twin, dipdnn: NarrowDipDNN, wrong: Tensor, validation: Examples) -> Trust:
    """How far some examples that neither was fitted to side with the DipDNN against the twin."""
    if not len(directions := main_directions(wrong)):
        return Trust.none(directions.shape[1])
    by_twin = twin.power_flow(validation.x)[0]
    reach = (wrong @ directions.T).norm(dim=0)
    return Trust.earned(directions, reach, dipdnn.outputs(validation.x) - by_twin, validation.voltages - by_twin)


@torch.no_grad()
def twin_weight(layout: Layout, twin: Twin, dipdnn: NarrowDipDNN, as_read: Examples) -> float:
    """The twin's weight in the forward mixture, from validation snapshots as their meters read them.

    An input that was not read is NaN; a voltage that was not read is its estimate.
    """
    sources = len(layout.sources)
    by_dipdnn = dipdnn(as_read.voltages[:, layout.dipdnn_columns])[:, sources:]
    return float(mixture_share(twin.powers(as_read.voltages) - by_dipdnn, as_read.x[:, sources:] - by_dipdnn))
