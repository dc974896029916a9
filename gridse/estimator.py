"""The trained estimator, as users hold it."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd

from gridse.auditing.repairs import needs_review, reviewed
from gridse.auditing.search import find_faults
from gridse.auditing.silence import silent_faults
from gridse.errors import InputError, UnfitWarning, listing
from gridse.estimation.arrays import estimate_arrays
from gridse.estimation.checks import reading_faults, sample_of
from gridse.estimation.finer import for_finer
from gridse.estimation.flows_table import flows_table
from gridse.estimation.learned import METER_COLUMNS, Learned
from gridse.estimation.newcomers import with_newcomers
from gridse.estimation.outcome import Outcome
from gridse.estimation.situation import Situation
from gridse.estimation.twin import Twin
from gridse.estimation.verdict import Verdict
from gridse.model.arrays import wrapped
from gridse.model.faults import Fault, fault_sentences, findings_table, without_faults
from gridse.model.layout import Layout
from gridse.solve.estimate import Array, Estimate, Method
from gridse.storage.model_file import read_model, write_model
from gridse.tables.conventions import Conventions
from gridse.tables.parsed import Parsed
from gridse.tables.readings import parse_readings, validate_readings
from gridse.tables.schema import STATES, Channel, Deviations, Node
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import Span, usual_step

# Estimating needs no torch, which takes seconds to import.
if TYPE_CHECKING:
    import torch

    from gridse.invertible.narrow import NarrowDipDNN
    from gridse.learn.history import History

Branch = Literal["mixture", "twin", "dipdnn"]


class Estimator:
    """Estimates every voltage phasor of one feeder. Get one from `gridse.train` or `gridse.load`."""

    def __init__(self, learned: Learned, device: "str | torch.device" = "auto") -> None:
        self.learned, self._device = learned, device if device in ("auto", "cpu") else _chosen(device)
        self._twins = learned.twins()
        self._is_suited = False

    @property
    def device(self) -> "torch.device":
        """Where any further training runs. Readings are estimated where they lie."""
        return _chosen(self._device)

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The columns of `z` in `estimate_array`. They have the phases that the meters were found on."""
        return self.layout.channels

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The columns of its results."""
        return self.layout.nodes

    @property
    def layout(self) -> Layout:
        """Its sources, load nodes and metered flows, and where each reading goes."""
        return self.learned.layout

    @property
    def twin(self) -> Twin:
        """Its physical model of the feeder."""
        return self.learned.model

    @property
    def span(self) -> Span:
        """The time that its history covers."""
        return self.learned.span

    @property
    def notes(self) -> dict[str, Any]:
        """What reports tell of the training: its settings, curve and counts."""
        return self.learned.notes

    @property
    def is_fit(self) -> bool:
        """Whether it fits its held-out weeks. One that does not accuses no meter, line or label."""
        return self.learned.is_fit

    @property
    def timezone(self) -> str | None:
        """The feeder's, if its history gave it."""
        return self.learned.timezone

    @property
    def calibration(self) -> dict[str, Any]:
        """The factors that were fitted to the lines and transformers of a given network. Empty without one."""
        return self.notes.get("calibration", {})

    @property
    def dipdnn_share(self) -> float:
        """From 0 to 1: how far the refined estimate follows the DipDNN where the twin is known to be wrong."""
        return self.twin.trust.main_share

    @property
    def twin_weight(self) -> float:
        """From 0 to 1: the twin's weight against the DipDNN in `forward`."""
        return self.learned.twin_weight

    @cached_property
    def dipdnn(self) -> "NarrowDipDNN":
        """A float64 copy of the invertible network, on the CPU.

        It maps (source magnitudes, magnitudes at the load nodes, their angles in radians less any phase shift) to
        (source magnitudes, P, Q).
        """
        return self.twin.analytic.dipdnn.module(self.notes["settings"]["slope"])

    def held_out(self, timestamps: pd.DatetimeIndex | pd.Series) -> np.ndarray:
        """Which of these times lie in the weeks that training left out."""
        return self.span.held_out(pd.DatetimeIndex(timestamps))

    def summary(self) -> list[str]:
        """What a user should know of the training, one sentence a line."""
        return self.learned.summary()

    def phase_warnings(self) -> list[str]:
        """A sentence for each meter whose phase label is wrong."""
        return self.learned.phase_warnings()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as one safetensors file."""
        write_model(self.learned, path)

    def estimate(
        self,
        readings: pd.DataFrame,
        method: Method = "refined",
        *,
        deviations: Deviations | None = None,
        conventions: Conventions | None = None,
    ) -> pd.DataFrame:
        """The states table: one row for each timestamp and node."""
        return self.assess(readings, method, deviations=deviations, conventions=conventions).states()

    def assess(
        self,
        readings: pd.DataFrame | Snapshots,
        method: Method = "refined",
        *,
        deviations: Deviations | None = None,
        conventions: Conventions | None = None,
    ) -> Outcome:
        """`estimate`, with the readings that were set aside and a summary."""
        _check_method(method)
        readings = self._snapshots(readings, conventions)
        suited = self.suited_to(readings, deviations)
        situation = suited.situation(readings, deviations)
        explain = partial(suited.explain, readings, deviations)
        by_node, caveats = suited.layout.wiring.by_node(readings), partial(suited.caveats, readings, deviations)
        return Outcome.of(suited.learned, by_node, situation, situation.estimate(method), explain, caveats)

    def situation(self, readings: Snapshots, deviations: Deviations | None = None) -> Situation:
        """The configuration and the outages of each snapshot."""
        suited = self.suited_to(readings, deviations)
        return Situation.of(suited._twins, suited.prepared(readings, deviations), readings.of_quantities(STATES))

    def audit(
        self,
        readings: pd.DataFrame | Snapshots,
        *,
        deviations: Deviations | None = None,
        conventions: Conventions | None = None,
    ) -> pd.DataFrame:
        """The findings table of some readings: lasting faults of their meters, and changes of the network."""
        return findings_table(self.faults_in(self._snapshots(readings, conventions), deviations))

    def findings(self) -> pd.DataFrame:
        """The findings table of its own history."""
        return findings_table(self.learned.faults if self.is_fit else ())

    def faults_in(self, readings: Snapshots, deviations: Deviations | None = None) -> list[Fault]:
        """`audit`, as objects."""
        if readings.timestamps.hasnans:
            raise InputError("an audit follows the meters over time, so the readings need timestamps")
        if not self.is_fit:
            return []
        suited = self.suited_to(readings, deviations)
        if not (is_usual := suited.situation(readings, deviations).is_usual).any():
            return []
        readings = readings if is_usual.all() else readings.rows(is_usual)  # switching is no fault of a meter or line
        known, problem = suited.layout.known(readings, deviations), suited.twin.problem
        faults = silent_faults(known, self.layout.source_buses)
        return faults + find_faults(problem, without_faults(known, faults), self.notes["snapshots"])

    def explain(self, readings: Snapshots, deviations: Deviations | None = None) -> list[str]:
        """Why many snapshots of a table contradict the model, as far as an audit of its sample can say."""
        faults = self.audited(sample_of(readings), deviations).learned.faults[len(self.learned.faults) :]
        return fault_sentences(faults, readings.timezone or self.timezone)

    def suited_to(
        self, readings: Snapshots, deviations: Deviations | None = None, step: pd.Timedelta | None = None
    ) -> "Estimator":
        """A copy for one table, and for every part of it. The readings may be a sample of a table with this `step`.

        Each fault of the history ends where the table shows a repair, and the noise is that of the table's interval.
        """
        if self._is_suited:
            return self
        faults, twin = self.learned.faults, self.twin
        finer = self.notes.get("interval_s", 0) / (step or usual_step(readings.timestamps)).total_seconds()
        if finer > 1 or any(map(needs_review, faults)):
            known = self.layout.known(sample_of(readings), deviations)
            faults = reviewed(twin.problem, faults, known)
            twin = for_finer(twin, without_faults(known, faults), finer) if finer > 1 else twin
        return self.allowing_for(faults, twin)

    def audited(self, readings: Snapshots, deviations: Deviations | None = None) -> "Estimator":
        """`suited_to`, and allowing for the new faults that an audit finds in the readings."""
        suited = self.suited_to(readings, deviations)
        if readings.timestamps.hasnans:
            return suited
        faults = suited.learned.faults
        return suited.allowing_for([*faults, *suited.faults_in(without_faults(readings, faults), deviations)])

    def allowing_for(self, faults: Sequence[Fault], twin: Twin | None = None) -> "Estimator":
        """A copy that allows for just these faults, whatever readings it is given."""
        other = copy.copy(self)
        other.learned, other._is_suited = replace(self.learned, faults=tuple(faults), model=twin or self.twin), True
        if other.twin is not self.twin:
            other._twins = other.learned.twins()
        return other

    def verdict(self, readings: Snapshots) -> Verdict:
        """From a sample of them."""
        estimate = self.suited_to(readings).assess(sample := sample_of(readings)).estimate
        read = self.layout.known(sample).select([node.channel("vm_pu") for node in self.nodes])
        return Verdict.of(self.twin, estimate, read.values)

    def prepared(self, readings: Snapshots, deviations: Deviations | None = None) -> Snapshots:
        """The model's channels with their deviations, and without the faults that still last."""
        faults = self.suited_to(readings, deviations).learned.faults
        return with_newcomers(self.layout, readings, without_faults(self.layout.known(readings, deviations), faults))

    def flows(
        self,
        readings: pd.DataFrame | Snapshots,
        *,
        deviations: Deviations | None = None,
        conventions: Conventions | None = None,
    ) -> pd.DataFrame:
        """The flows table of the refined estimate: one row for each timestamp and branch, at its from end."""
        return flows_table(self.situation(self._snapshots(readings, conventions), deviations), compact=False)

    def branches(self) -> pd.DataFrame:
        """The branches table: the twin's lines and transformers, with a row for each phase."""
        return self.twin.branches()

    def meters(self) -> pd.DataFrame:
        """The meters table of a three-phase model: each meter's phase and service transformer. Else it has no rows."""
        # The rows of an older model end before the probability.
        rows = [dict(zip(METER_COLUMNS, row, strict=False)) for row in self.notes.get("meters", [])]
        return pd.DataFrame(rows, columns=METER_COLUMNS).astype({"probability": float})

    def _snapshots(self, readings: pd.DataFrame | Snapshots, conventions: Conventions | None) -> Snapshots:
        if isinstance(readings, Snapshots):
            own = self.for_channels(readings.channels)
            return self.layout.wiring.by_node(readings) if own is self else readings
        return self.checked(*parse_readings(readings), conventions=conventions)

    def checked(self, table: Parsed, faults: list[str], *, conventions: Conventions | None = None) -> Snapshots:
        """A parsed table as snapshots, or one error with its own faults and those that only the model can see."""
        conventions = conventions or Conventions()
        snapshots = conventions.standardise(Snapshots.of(table).named(self.notes.get("indices")))
        own = self.for_channels(snapshots.channels)
        by_node = own.layout.wiring.by_node(snapshots)
        if faults := faults + reading_faults(by_node, own.layout, own.twin.prior, conventions):
            raise InputError(*faults)
        return by_node if own is self else snapshots

    def for_channels(self, channels: tuple[Channel, ...]) -> "Estimator":
        """The estimator that a table with these channels is checked against. A trained one has its history's."""
        return self

    def with_usual_spread(self) -> "Estimator":
        """One whose loads and source vary as the feeder's do. A trained one has learned that."""
        return self

    def caveats(self, readings: Snapshots, deviations: Deviations | None = None) -> list[str]:
        """What a user should know of the model, given these readings. A trained one has said it in its summary."""
        return []

    def estimate_array(
        self,
        z: Array,
        std: Any = None,
        method: Method = "refined",
        *,
        reference: bool = False,
        columns: Iterable[str] | None = None,
        out: Estimate[Array] | None = None,
    ) -> Estimate[Array]:
        """Estimate from `z`, shape (snapshots, channels), where NaN is "not measured".

        `std` broadcasts to `z`; where it is None or NaN the default deviations apply. The results have the array
        library, device and precision of `z`. `reference` keeps every snapshot in float64. The snapshots have no times,
        so the faults that lasted to the end of the history are taken to last still, and the loads' habits are not used.

        `columns` names the figures by node that are wanted. `out` is an earlier result of the same shape, whose
        figures by node may be overwritten.
        """
        _check_method(method)
        return estimate_arrays(self.learned, z, std, method, reference=reference, columns=columns, out=out)

    def forward(self, states: pd.DataFrame, branch: Branch = "mixture") -> pd.DataFrame:
        """The learned power flow: P and Q at each load node, as a readings table, from the voltages of all nodes."""
        voltages = validate_readings(states.drop(columns=states.filter(like="_std").columns))
        return self.forward_snapshots(Snapshots.from_table(voltages), branch).to_table()

    def forward_snapshots(self, states: Snapshots, branch: Branch = "mixture") -> Snapshots:
        """`forward`, on arrays."""
        if branch not in get_args(Branch):
            raise InputError(f"the branch must be mixture, twin or dipdnn, not {branch!r}")
        layout, twin, sources = self.layout, self.twin, len(self.layout.sources)
        voltages = states.select(layout.voltages).values
        if (absent := np.isnan(voltages).any(axis=0)).any():
            raise InputError(f"the states lack {listing(layout.outputs[i] for i in np.flatnonzero(absent))}")
        voltages[:, len(self.nodes) :] = wrapped(np.radians(voltages[:, len(self.nodes) :]) - twin.frame_rad)
        dipdnn = twin.analytic.dipdnn.module(self.notes["settings"]["slope"])  # a user may have changed `self.dipdnn`
        by_dipdnn = dipdnn(dipdnn.centre.new_tensor(voltages[:, layout.dipdnn_columns])).numpy(force=True)[:, sources:]
        weight = {"mixture": self.twin_weight, "twin": 1.0, "dipdnn": 0.0}[branch]
        powers = weight * twin.powers(voltages) + (1 - weight) * by_dipdnn
        powers[:, ~twin.prior.is_read[sources:]] = np.nan
        channels, stds = tuple(layout.inputs[sources:]), np.full(powers.shape, np.nan)
        return Snapshots(states.timestamps, channels, powers, stds, is_by_node=True)


def train(
    readings: "History",
    source_bus: str | int | Iterable[str | int],
    *,
    device: "str | torch.device" = "auto",
    **options: Any,
) -> Estimator:
    """Learn a feeder from its readings. The options are those of `gridse.learn.history.learn`."""
    from gridse.learn.history import learn

    learned, held_out = learn(readings, source_bus, device=device, **options)
    if misfit := _misfit(Estimator(learned, device), held_out):
        learned = replace(learned, notes=learned.notes | {"misfit": misfit})
        warnings.warn(learned.summary()[0], UnfitWarning, stacklevel=3)
    return Estimator(learned, device)


def _misfit(estimator: Estimator, held_out: Snapshots) -> str | None:
    """A meter that fails in the held-out weeks is no fault of the model, and nor is the network as it once was."""
    from gridse.learn.audited import is_present

    held_out = estimator.layout.wiring.by_node(held_out)
    held_out = held_out.rows(is_present(held_out.timestamps, estimator.learned.faults))
    verdict = estimator.verdict(held_out)
    return (estimator.audited(held_out).verdict(held_out) if verdict.is_contradicted else verdict).misfit


def load(path: str | PathLike[str], *, device: "str | torch.device" = "auto") -> Estimator:
    """Open a model file."""
    return Estimator(read_model(path), device)


def _check_method(method: Method) -> None:
    if method not in get_args(Method):
        raise InputError(f"the method must be refined or analytic, not {method!r}")


def _chosen(device: "str | torch.device") -> "torch.device":
    from gridse.device import choose_device

    return choose_device(device)
