"""All that training produces."""

from dataclasses import dataclass, field
from typing import Any

from gridse.errors import listing
from gridse.estimation.twin import Twin
from gridse.estimation.twins import Twins
from gridse.estimation.verdict import is_too_flat
from gridse.model.faults import MOST_NAMED, Fault, fault_sentences
from gridse.model.habits import Habits
from gridse.model.layout import Layout
from gridse.network.switching import Switching
from gridse.tables.weeks import Span

METER_COLUMNS = ("bus", "label", "phase", "transformer", "probability")


@dataclass(frozen=True, eq=False)
class Learned:
    """The contents of a model file, on the CPU and in float64."""

    layout: Layout
    model: Twin
    """With its DipDNN."""
    twin_weight: float
    """The twin's weight against the DipDNN in the forward mixture."""
    span: Span
    notes: dict[str, Any]
    """What reports tell of the training: its settings, curve and counts."""
    habits: Habits
    faults: tuple[Fault, ...] = ()
    """What the audit of its history found."""
    switching: Switching = field(default_factory=Switching)
    earlier: dict[str, Twin] = field(default_factory=dict)
    """The twins of other states that the history saw and no switch explains, each under the date of its first day."""

    def twins(self) -> Twins:
        """Of every configuration."""
        return Twins(self.model, self.habits, self.switching, self.earlier)

    @property
    def is_fit(self) -> bool:
        """Whether it fits its held-out weeks."""
        return "misfit" not in self.notes

    @property
    def timezone(self) -> str | None:
        """The feeder's, if its history gave it."""
        return None if self.habits.is_utc else self.habits.timezone

    def misfit_warnings(self) -> list[str]:
        """A sentence, if it does not fit."""
        return [] if self.is_fit else [f"The model does not fit: {self.notes['misfit']}."]

    def summary(self) -> list[str]:
        """What a user should know of the training, one sentence a line."""
        layout, model, notes = self.layout, self.model, self.notes
        if not notes["snapshots"] or "spread" in notes:
            seen = (
                f"{notes['snapshots']:,} snapshots, too few to correct its lines"
                if notes["snapshots"]
                else "no history"
            )
            return [f"The model is the network's {len(layout.nodes):,} nodes, with {seen}.", *notes["network"]]
        lines = [
            *self.misfit_warnings(),
            f"Learned {len(layout.nodes):,} nodes and {len(layout.flows):,} metered flows from {notes['snapshots']:,} "
            f"snapshots, with {notes['readings_set_aside']:,} readings set aside.",
        ]
        if not self.is_fit:
            return lines
        if "interval_s" in notes:  # an older model had no verdict
            lines.append(is_too_flat(model) or "The model fits the held-out weeks.")
        if unfinished := notes.get("unfinished"):
            lines.append(f"The fit of the twin ended early, because {unfinished}.")
        if failure := notes.get("dipdnn_failure"):
            lines.append(f"{failure}. The analytic estimate may be rough.")
        if not notes["has_angles"]:
            shifts = (
                "leave out transformer shifts" if layout.is_balanced else "their bars allow for a transformer's shift"
            )
            lines.append(f"The history has no angles, so they are only weakly known, and {shifts}.")
        if self.habits.is_utc:
            lines.append(
                "The history gives no zone but UTC, so the loads' habits ignore daylight saving and may misplace the "
                "weekend; pass the feeder's --timezone."
            )
        if notes.get("looks_single_phase"):
            lines.append(
                "The loads look single-phase, but the network is a balanced one, so none of its lines is corrected "
                "and the estimates are rough. Give the meters' phases in a phase column, with an OpenDSS circuit or "
                "no network."
            )
        lines += notes.get("network", [])
        if unread := [channel for channel, read in zip(layout.inputs, model.prior.is_read, strict=True) if not read]:
            lines.append(f"The history never read {listing(unread, 3)}; the bars allow for that.")
        if found := sum(label is None and len(phase) == 1 for _, label, phase, *_ in notes.get("meters", [])):
            lines.append(f"Found the phase of {found:,} meters that had none.")
        if len(wrong := self.phase_warnings()) > MOST_NAMED:
            wrong = [*wrong[:MOST_NAMED], f"{len(wrong) - MOST_NAMED:,} more have a wrong phase; see the meters table."]
        if self.earlier:
            lines.append(f"The model also knows the feeder as it was from {listing(self.earlier)}.")
        if self.faults:
            lines.append(f"The audit has {len(self.faults):,} findings, which training and estimates allow for:")
        return lines + fault_sentences(self.faults, self.timezone) + model.summary() + wrong

    def phase_warnings(self) -> list[str]:
        """A sentence for each meter whose phase label is wrong."""
        return [
            f"The meter at bus {one['bus']} is labelled phase {one['label']}, but behaves as phase {one['phase']}."
            for one in self.notes.get("mislabelled", [])
            if self.is_fit
        ]
