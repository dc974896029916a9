"""Give any twin its DipDNN: teach it, and weigh it against the twin in both directions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gridse.estimation.analytic_inverse import AnalyticInverse, Spread
from gridse.estimation.layout import Layout
from gridse.estimation.trust import Trust
from gridse.estimation.twin import Physics, Twin
from gridse.invertible import Curve, DipDNN
from gridse.invertible.parallel import mixture_share
from gridse.training.settings import Settings
from gridse.training.teaching import Examples, Teacher, lessons, train_dipdnn

# Of each input's usual size: small enough to be linear, and far above the power flow's tolerance.
STEP_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Taught:
    """A trained DipDNN, its inverse at all nodes, and the trust that this earned."""

    dipdnn: DipDNN
    spread: Spread
    inverse: AnalyticInverse
    trust: Trust
    curve: Curve


def teach(
    layout: Layout,
    twin: Physics,
    history: Examples,
    validation: Examples,
    wrong: Tensor,
    settings: Settings,
    device: torch.device,
) -> Taught:
    """Train the DipDNN on the estimated states of a history and on the twin's lessons.

    `wrong`, shape (directions, voltages), spans the ways in which the voltages move and the twin cannot follow, as
    they do behind acting regulators. Only there can the DipDNN earn trust. It may have no rows.
    """
    columns, teacher = layout.dipdnn_columns, Teacher.fit(twin, wrong, history, validation)
    history, validation = teacher.denoised(history), teacher.denoised(validation)
    dipdnn, spread, curve = train_dipdnn(
        history,
        validation,
        lessons(teacher, history.x),
        columns=columns,
        slope=(_slope(twin) + teacher.slope @ teacher.directions)[:, columns],
        untaught=teacher.directions,
        settings=settings,
        device=device,
    )
    inverse, by_twin = AnalyticInverse.of(dipdnn, spread), twin.power_flow(validation.x)[0]
    trust = Trust.earned(teacher.directions, inverse(validation.x) - by_twin, validation.voltages - by_twin)
    return Taught(dipdnn, spread, inverse, trust, curve)


@torch.no_grad()
def twin_weight(layout: Layout, twin: Twin, dipdnn: DipDNN, as_read: Examples) -> float:
    """The twin's weight in the forward mixture, from validation snapshots as their meters read them.

    An input that was not read is NaN; a voltage that was not read is its estimate.
    """
    sources = len(layout.sources)
    by_dipdnn = dipdnn(as_read.voltages[:, layout.dipdnn_columns])[:, sources:]
    return float(mixture_share(twin.powers(as_read.voltages) - by_dipdnn, as_read.x[:, sources:] - by_dipdnn))


def _slope(twin: Physics) -> Tensor:
    """How the voltages move with each input at the history's mean, shape (inputs, voltages)."""
    step = STEP_SHARE * twin.prior.scale
    up, down = (twin.power_flow(twin.prior.mean + sign * torch.diag(step))[0] for sign in (1, -1))
    return (up - down) / (2 * step[:, None])
