"""One draw of the campaign: from a seed to a feeder, its readings, a trained model and that model's figures."""

import time
from dataclasses import asdict, dataclass, replace

import numpy as np

from gridse.errors import GridseError
from gridse.estimator import Estimator, train
from gridse.evaluation.campaign.conditions import Conditions, draw_conditions
from gridse.evaluation.campaign.design import SOURCE, Design
from gridse.evaluation.campaign.feeder import draw_feeder
from gridse.evaluation.campaign.granting import score_envelopes
from gridse.evaluation.campaign.hours import Hours, draw_hours
from gridse.evaluation.campaign.interrupting import interruptions_found
from gridse.evaluation.campaign.meters import draw_readings
from gridse.evaluation.campaign.on_file import network_on_file
from gridse.evaluation.campaign.planting import Trial
from gridse.evaluation.campaign.scoring import score_draw
from gridse.evaluation.campaign.sizing import with_sized_trunk
from gridse.evaluation.campaign.tie import transferred_hours, with_tie, with_transfer
from gridse.evaluation.campaign.transferring import LAST_HOURS, score_transfer
from gridse.evaluation.campaign.truth import true_states
from gridse.evaluation.scores import Record
from gridse.learn.settings import Settings
from gridse.simulation.simulate import AnyFeeder
from gridse.tables.snapshots import Snapshots

DONE = "done"


@dataclass(frozen=True)
class Draw:
    """All that a seed fixes. The data is synthetic."""

    seed: int
    conditions: Conditions
    design: Design
    hours: Hours
    truth: Snapshots
    readings: Snapshots
    network: AnyFeeder | None

    @classmethod
    def of(cls, seed: int, conditions: Conditions) -> "Draw":
        """Each part has random numbers of its own, so that one condition can be changed and the rest kept."""
        for_feeder, for_hours, for_meters, for_file, for_tie = _streams(seed, conditions)
        design = draw_feeder(conditions, for_feeder)
        hours = draw_hours(design, conditions, for_hours)
        design = with_sized_trunk(design, hours, conditions.drop_pu)
        design = with_tie(design, for_tie)
        if design.tie is None:
            conditions = replace(conditions, transferred_share=0.0, transfer_ends_history=False)
        truth = true_states(design, conditions, hours)
        if conditions.transferred_share:
            truth = with_transfer(truth, design, conditions, hours, transferred_hours(conditions, for_tie))
        readings = draw_readings(design, truth, conditions, for_meters)
        return cls(seed, conditions, design, hours, truth, readings, network_on_file(design, conditions, for_file))

    def train(self, settings: Settings, device: str = "auto") -> Estimator:
        """From a table of the history, as a user would."""
        return train(
            self.readings.rows(~self.hours.is_later).to_table(),
            SOURCE,
            network=None if self.network is None else self.network.network,
            unmetered_source=all(channel.bus != SOURCE for channel in self.readings.channels),
            settings=settings,
            device=device,
        )

    def record(self, settings: Settings, device: str = "auto") -> Record:
        """A row of the campaign's table. A refusal or a crash is an outcome like any other."""
        record: Record = {"seed": self.seed, **asdict(self.conditions), "outcome": DONE}
        later, start = self.hours.is_later, time.perf_counter()
        try:
            estimator = self.train(settings, device)
            record["train_seconds"] = time.perf_counter() - start
            record |= score_draw(estimator, self.conditions, self.readings.rows(later), self.truth.rows(later))
            record |= Trial.of(estimator, self.readings.rows(later), np.random.default_rng(self.seed)).record()
            record |= self._interrupted(estimator)
            record |= self._transferred(estimator)
            record |= score_envelopes(
                estimator,
                self.design,
                self.conditions,
                self.hours,
                self.truth,
                self.readings,
                np.random.default_rng(self.seed),
            )
        except Exception as error:
            kind = "refused" if isinstance(error, GridseError) else f"crashed with {type(error).__name__}"
            record["outcome"] = f"{kind}: {' '.join(str(error).split())}"
        return record

    def _read(self, truth: Snapshots) -> Snapshots:
        """The readings of other states, with the same meters, noise and gaps."""
        return draw_readings(self.design, truth, self.conditions, _streams(self.seed, self.conditions)[2])

    def _interrupted(self, estimator: Estimator) -> Record:
        rng = np.random.default_rng(self.seed)
        return interruptions_found(estimator, self.design, self.conditions, self.hours, self.truth, self._read, rng)

    def _transferred(self, estimator: Estimator) -> Record:
        if self.design.tie is None:
            return {}
        switched = with_transfer(self.truth, self.design, self.conditions, self.hours, LAST_HOURS)
        return score_transfer(estimator, self.truth, switched, self._read, has_network=self.network is not None)


def _streams(seed: int, conditions: Conditions) -> list[np.random.Generator]:
    return np.random.default_rng([seed, conditions.phases]).spawn(5)


def conditions_of(seed: int, phases: int) -> Conditions:
    """Those that the campaign gives a seed."""
    return draw_conditions(phases, np.random.default_rng([seed, phases]))
