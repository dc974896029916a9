"""All that training produces."""

from dataclasses import dataclass
from typing import Any

from gridse.estimation.branch import Spread
from gridse.estimation.envelope import Envelope
from gridse.estimation.forward import Forward
from gridse.estimation.layout import Layout
from gridse.estimation.model import Model
from gridse.invertible import DipDNN
from gridse.tables.weeks import Span


@dataclass(frozen=True, eq=False)
class Learned:
    """The contents of a model file, on the CPU and in float64."""

    layout: Layout
    model: Model
    dipdnn: DipDNN
    spread: Spread
    forward: Forward
    envelope: Envelope
    span: Span
    notes: dict[str, Any]
    """What reports tell of the training: its settings, curve and counts."""
