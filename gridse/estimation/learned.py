"""All that training produces."""

from dataclasses import dataclass
from typing import Any

from gridse.errors import listing
from gridse.estimation.layout import Layout
from gridse.estimation.twin import Twin
from gridse.invertible.narrow import NarrowDipDNN
from gridse.tables.weeks import Span


@dataclass(frozen=True, eq=False)
class Learned:
    """The contents of a model file, on the CPU and in float64."""

    layout: Layout
    model: Twin
    dipdnn: NarrowDipDNN
    twin_weight: float
    """The twin's weight against the DipDNN in the forward mixture."""
    span: Span
    notes: dict[str, Any]
    """What reports tell of the training: its settings, curve and counts."""

    def summary(self) -> list[str]:
        """What a user should know of the training, one sentence a line."""
        layout, model, notes = self.layout, self.model, self.notes
        lines = [
            f"Learned {len(layout.nodes):,} nodes and {len(layout.flows):,} metered flows from {notes['snapshots']:,} "
            f"snapshots, with {notes['readings_set_aside']:,} readings set aside."
        ]
        if not notes["has_angles"]:
            lines.append("The history has no angles, so they are only weakly known, and leave out transformer shifts.")
        if unread := [channel for channel, read in zip(layout.inputs, model.prior.is_read, strict=True) if not read]:
            lines.append(f"The history never read {listing(unread, 3)}; the bars allow for that.")
        return lines + model.summary() + self.phase_warnings()

    def phase_warnings(self) -> list[str]:
        """A sentence for each meter whose phase label is wrong."""
        return [
            f"The meter at bus {one['bus']} is labelled phase {one['label']}, but behaves as phase {one['phase']}."
            for one in self.notes.get("mislabelled", [])
        ]
