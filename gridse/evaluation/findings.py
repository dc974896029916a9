"""What a validation or a stress test finds: the contents of results.json, and the arrays that its report draws."""

from dataclasses import dataclass, field
from typing import Any

from gridse.estimation.outcome import Outcome
from gridse.estimator import Estimator
from gridse.evaluation.scores import Record, Voltages
from gridse.model.faults import Fault
from gridse.network.grid import FeederMap
from gridse.tables.schema import Limits


@dataclass(frozen=True)
class Detail:
    """The refined estimate of one case, and what it is compared with."""

    meters: str
    outcome: Outcome
    reference: Voltages | None
    reference_name: str = "true"
    scored: Voltages | None = None
    """What was compared with the reference, where that is not the outcome's estimate."""
    analytic: Voltages | None = None

    @property
    def estimate(self) -> Voltages:
        """The voltages to draw."""
        return self.scored or Voltages.of(self.outcome.estimate)


@dataclass
class Findings:
    """Grows as cases are scored."""

    title: str
    estimator: Estimator
    limits: Limits
    synthetic: bool = False
    feeder_map: FeederMap | None = None
    scores: list[Record] = field(default_factory=list)
    forward: list[Record] = field(default_factory=list)
    sweep: list[Record] = field(default_factory=list)
    predictions: list[Record] = field(default_factory=list)
    """By node, where readings were stressed and there is no truth."""
    loading: list[Record] = field(default_factory=list)
    """The same by rated line and transformer."""
    cases: list[Record] = field(default_factory=list)
    details: dict[str, Detail] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdict: list[str] = field(default_factory=list)
    """Sentences for the top of the report, beyond those that follow from the scores."""
    scenario: dict[str, Any] | None = None
    """The options of the simulation that `run` trained on."""
    other_runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The results of its other histories."""

    def results(self) -> dict[str, Any]:
        """The part that goes into results.json."""
        return {
            "title": self.title,
            "data": "synthetic" if self.synthetic else "as given",
            "limits_pu": [self.limits.low_pu, self.limits.high_pu],
            "scores": self.scores,
            "forward": self.forward,
            "pv_sweep": self.sweep,
            "predictions": self.predictions,
            "loading": self.loading,
            "cases": self.cases,
            "training": {
                **{name: note for name, note in self.estimator.notes.items() if name not in ("places", "indices")},
                "twin_weight": self.estimator.twin_weight,
                "dipdnn_trust": self.estimator.dipdnn_share,
            },
            "findings": [fault.sentence(self.estimator.timezone) for fault in self.faults],
            "notes": self.notes,
        } | ({"scenario": self.scenario, "other_runs": self.other_runs} if self.scenario else {})
