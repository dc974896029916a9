"""A model and some readings, and the questions that can be put to them. The commands and their functions share it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import pandas as pd

from gridse.errors import InputError
from gridse.estimator import Estimator
from gridse.studies.envelopes import Envelopes
from gridse.studies.forecast import day_times, like_days
from gridse.studies.hosting import Hosting, hosting
from gridse.studies.models import open_model
from gridse.studies.period import agreeing
from gridse.studies.schedule import Schedule, as_read, day_ahead, parse_day, parse_interval
from gridse.studies.sharing import Rule
from gridse.studies.survey import Survey, survey
from gridse.studies.transfer import Transfer, predict_transfer
from gridse.tables.connections import read_applications, read_customers
from gridse.tables.conventions import Conventions
from gridse.tables.exports.meter_map import nominal_volts
from gridse.tables.numbers import DecimalMark
from gridse.tables.ratings import read_ratings
from gridse.tables.readings import Source, parse_readings
from gridse.tables.schema import Deviations, Limits
from gridse.tables.snapshots import Snapshots
from gridse.tables.timestamps import DateOrder

if TYPE_CHECKING:
    from gridse.studies.sensors import Placement
    from gridse.studies.what_if import Change

File: TypeAlias = str | PathLike[str]
Model: TypeAlias = Estimator | File


class Reading(TypedDict, total=False):
    """The options of every function that takes a model and readings."""

    deviations: Deviations | None
    conventions: Conventions | None
    date_order: DateOrder | None
    decimal: DecimalMark | None
    timezone: str | None
    device: str


@dataclass(frozen=True)
class Study:
    """The readings are checked against the model, and each has its deviation."""

    estimator: Estimator
    readings: Snapshots
    spelling: dict[str, Any]
    """How the dates and numbers of any further table are written."""

    @classmethod
    def of(cls, model: Model, readings: Source, **options: Unpack[Reading]) -> "Study":
        """Open both."""
        if unknown := sorted(options.keys() - Reading.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        estimator = model if isinstance(model, Estimator) else open_model(model, device=options.get("device", "auto"))
        spelling: dict[str, Any] = {name: options.get(name) for name in ("date_order", "decimal", "timezone")}
        read = estimator.checked(*parse_readings(readings, **spelling), conventions=options.get("conventions"))
        deviations = options.get("deviations") or Deviations()
        if estimator.for_channels(read.channels) is not estimator:  # a network gets the twin of these readings
            estimator = estimator.suited_to(read, deviations)
        return cls(estimator, read.with_default_stds(deviations, estimator.layout.source_buses), spelling)

    @property
    def timezone(self) -> str | None:
        """The feeder's, as the user, the readings or the model give it."""
        return self.spelling["timezone"] or self.readings.timezone or self.estimator.timezone

    def report(self, limits: Limits, meter_map: File | None, ratings: Source | None) -> Survey:
        """What needs attention."""
        decimal, date_order = self.spelling["decimal"], self.spelling["date_order"]
        nominal_v = None if meter_map is None else nominal_volts(Path(meter_map), decimal, date_order)
        return survey(self.estimator, self.readings, limits, nominal_v=nominal_v, ratings=self._ratings(ratings))

    def hosting(
        self, limits: Limits, daytime: str, ratings: Source | None, applications: Source | None = None
    ) -> Hosting:
        """How much PV and load fit."""
        rated = self._ratings(ratings)
        queue = None if applications is None else read_applications(applications, self.spelling["decimal"])
        return hosting(
            self.estimator,
            self.readings,
            limits,
            daytime=daytime,
            timezone=self.timezone,
            ratings=rated,
            applications=queue,
        )

    def envelopes(
        self,
        customers: Source,
        limits: Limits,
        ratings: Source | None,
        rule: Rule,
        day: str | date | None,
        interval: str | None,
    ) -> Schedule:
        """What each flexible customer may export and import: in each snapshot, or in each `interval` of a `day`."""
        if day is None and interval is not None:
            raise InputError("--interval goes with --day; otherwise the intervals are those of the readings")
        flexible, rated = read_customers(customers, self.spelling["decimal"]), self._ratings(ratings)

        def calculation(readings: Snapshots) -> Envelopes:
            return Envelopes(agreeing(self.estimator, readings), flexible, limits, rated, rule)

        if day is None:
            return as_read(calculation(self.readings), self.readings)
        midnight, step = parse_day(day, self.spelling["date_order"]), parse_interval(interval or "5min")
        past = self.readings.rows(like_days(self.readings.timestamps, midnight, self.timezone))
        return day_ahead(
            calculation(past), past, day_times(midnight, step, past.timestamps, self.timezone), self.timezone
        )

    def place(self, limits: Limits, count: int, live: Collection[str]) -> "Placement":
        """Where live meters help most."""
        from gridse.studies.sensors import place  # it loads torch

        return place(self.estimator, self.readings, limits, count, live)

    def stress(
        self,
        *,
        add_pv: Mapping[str, float] | None = None,
        add_export: Mapping[str, float] | None = None,
        add_load: Mapping[str, float] | None = None,
        pv_profile: File | None = None,
        pv_table: File | None = None,
        pv_scale: float = 3.0,
        load_scale: float = 1.0,
        ratings: Source | None = None,
    ) -> "Change":
        """What more PV or load would do."""
        from gridse.simulation.profile_files import read_pv_profile
        from gridse.studies.what_if import Additions, predict_change

        profile, table = (
            None if file is None else read_pv_profile(Path(file), **self.spelling) for file in (pv_profile, pv_table)
        )
        additions = Additions(
            add_pv or {}, add_export or {}, add_load or {}, profile, table, pv_scale, load_scale, self.timezone
        )
        return predict_change(self.estimator, self.readings, additions, self._ratings(ratings))

    def transfer(self, opened: Collection[str], closed: Collection[str]) -> Transfer:
        """What operating some switches would do."""
        return predict_transfer(self.estimator, self.readings, opened, closed)

    def _ratings(self, source: Source | None) -> pd.DataFrame | None:
        return None if source is None else read_ratings(source, self.spelling["decimal"])
