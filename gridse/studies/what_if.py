"""Add PV or load to a history's readings, and predict the voltages and the loadings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.outcome import Outcome
from gridse.estimator import Estimator
from gridse.progress import track
from gridse.simulation.profile_files import Profile, Weather
from gridse.simulation.profiles.own import MW_PER_UNIT, on_hours
from gridse.simulation.profiles.solar import roof_outputs
from gridse.simulation.profiles.weather import hour_of_year, shipped_weather
from gridse.simulation.scenario import Scenario
from gridse.solve.estimate import Estimate
from gridse.studies.change import POWER_ERROR, Prediction, Response
from gridse.studies.equipment import Equipment, current_pu
from gridse.studies.period import Part, Peaks, agreeing, chunks, usual_flows
from gridse.studies.sun import own_sun
from gridse.tables.local_time import local_clock, standard_offset
from gridse.tables.snapshots import Snapshots


@dataclass(frozen=True)
class Additions:
    """What is to change. Sizes are in kW, by bus."""

    pv_kw: Mapping[str, float] = field(default_factory=dict)
    export_kw: Mapping[str, float] = field(default_factory=dict)
    load_kw: Mapping[str, float] = field(default_factory=dict)
    pv_profile: Profile | Weather | None = None
    """The shape of the new PV."""
    pv_table: Profile | Weather | None = None
    """The output of the PV that the readings already contain, with a column for each bus."""
    pv_scale: float = 1.0
    load_scale: float = 1.0
    timezone: str | None = None

    def __post_init__(self) -> None:
        Scenario(pv_scale=self.pv_scale, load_scale=self.load_scale)  # refuses bad scales
        sizes = (*self.pv_kw.items(), *self.export_kw.items(), *self.load_kw.items())
        if bad := [bus for bus, kw in sizes if not 0 <= kw < np.inf]:
            raise InputError(f"what is added at bus {listing(bad)} must be a size in kW, and not negative")

    def sun(self, times: pd.DatetimeIndex, p_mw: np.ndarray) -> tuple[np.ndarray, str]:
        """The output of new PV of size 1, and whose that is. `p_mw` are the customers' powers."""
        if self.pv_profile is None and (shape := own_sun(times, p_mw)) is not None:
            return shape, "the sun that the feeder's own PV customers show"
        hours, profile = _standard_hours(times, self.timezone), self.pv_profile
        if isinstance(profile, Profile):
            output = on_hours(profile, hours).sum(axis=1, skipna=False).to_numpy()
            return output / profile.table.sum(axis=1).max(), "the given profile"
        weather = shipped_weather() if profile is None else (profile.table, profile.site)
        shape = roof_outputs(*weather, np.random.default_rng(0)).mean(axis=1)[hour_of_year(hours)]
        typical = "a typical year in Greensboro, North Carolina, since no customer shows the feeder's own sun"
        return shape, typical if profile is None else "the given weather"

    def added_mw(self, sun: np.ndarray) -> pd.DataFrame:
        """What each new thing feeds in. A bus may have several columns."""
        kinds = (self.pv_kw, sun), (self.export_kw, np.ones(len(sun))), (self.load_kw, -np.ones(len(sun)))
        return pd.concat(
            [pd.DataFrame({str(bus): shape * kw / 1000 for bus, kw in sizes.items()}) for sizes, shape in kinds], axis=1
        )

    def existing_mw(self, times: pd.DatetimeIndex) -> pd.DataFrame:
        """The output of the PV that the readings contain."""
        if (table := self.pv_table) is None:
            return pd.DataFrame()
        if not isinstance(table, Profile) or not table.per_customer or table.unit is None:
            raise InputError("--pv-table needs a column for each bus with PV, with its unit, such as `7 (kW)`")
        return on_hours(table, _standard_hours(times, self.timezone)).reset_index(drop=True) * MW_PER_UNIT[table.unit]


@dataclass(frozen=True)
class Change:
    """What some additions would do."""

    additions: Additions
    outcome: Outcome
    """The predicted states."""
    before: Estimate[np.ndarray]
    loading: pd.DataFrame
    """A row for each line or transformer with a rating, the most loaded first. Its counts are of snapshots."""
    sun: str | None
    """What the new PV follows."""
    left_out: int
    """How many snapshots the PV tables have no value for."""

    @property
    def is_collapsed(self) -> np.ndarray:
        """In which snapshots the feeder has no power flow after the change."""
        return np.isnan(self.outcome.estimate.vm_pu[:, 0])


def predict_change(
    estimator: Estimator, readings: Snapshots, additions: Additions, ratings: pd.DataFrame | None = None
) -> Change:
    """The estimate of the readings as they are, plus the change that the model predicts."""
    estimator, times, equipment = agreeing(estimator, readings), readings.timestamps, Equipment.of(estimator, ratings)
    now, response = estimator.assess(readings), Response(estimator)
    shape, sun = np.zeros(len(times)), None
    if additions.pv_kw:
        shape, sun = additions.sun(times, now.estimate.p_mw[:, list(estimator.layout.loads)])
    added, existing = (
        _by_input(estimator, table, len(times)) for table in (additions.added_mw(shape), additions.existing_mw(times))
    )
    if not (known := ~np.isnan(added + existing).any(axis=1)).any():
        raise InputError("the PV table has no value in any hour of the readings")
    if not (known := known & now.situation.is_usual).any():
        raise InputError("no snapshot is in the feeder's usual configuration, which is the one that can be changed")
    if not known.all():
        readings, added, existing = readings.rows(known), added[known], existing[known]
        now = estimator.assess(readings)

    is_source, overloads, found = estimator.twin.prior.is_source, _Overloads(equipment), []
    for rows in track(chunks(estimator, len(added)), "Predicting"):
        x = response.inputs(some := now.estimate.rows(rows))
        scaled = additions.load_scale * (x + existing[rows]) - additions.pv_scale * existing[rows]
        after = response.predicted(some, -added[rows], np.where(is_source, x, scaled), with_branches=overloads.is_rated)
        found.append((rows, after.estimate))
        if overloads.is_rated:
            overloads.add(Part(rows, some, usual_flows(estimator.situation(readings.rows(rows)))), after)
    outcome = replace(now, estimate=Estimate.joined(found, len(added)))
    return Change(additions, outcome, now.estimate, overloads.table(), sun, int((~known).sum()))


class _Overloads:
    """The peak currents before and after a change."""

    def __init__(self, equipment: Equipment) -> None:
        self.equipment, self.is_rated = equipment, bool(np.isfinite(equipment.rated_mva).any())
        self.before, self.after = Peaks(equipment.rated_mva), Peaks(equipment.rated_mva)

    def add(self, now: Part, change: Prediction) -> None:
        carried = self.equipment.carried(now.estimate.states, now.flows)
        before, after = (self.equipment.carried(flow.states, flow.branches) for flow in (change.before, change.after))
        i_pu = current_pu(carried)
        then_pu = current_pu({name: part + after[name] - before[name] for name, part in carried.items()})
        self.before.add(i_pu, carried["i_pu_std"], now)
        std_pu = np.hypot(carried["i_pu_std"], POWER_ERROR * (then_pu - i_pu))
        self.after.add(then_pu, std_pu, replace(now, estimate=change.estimate))

    def table(self) -> pd.DataFrame:
        percent = 100 / self.equipment.rated_mva
        table = self.equipment.names.assign(
            loading_percent_before=self.before.value * percent,
            loading_percent=self.after.value * percent,
            loading_percent_std=self.after.peak_std * percent,
            overloads_before=self.before.counts[0],
            **dict(zip(("overloads", "sure_overloads", "possible_overloads"), self.after.counts, strict=True)),
        )
        return table[np.isfinite(table["loading_percent"])].sort_values(
            "loading_percent", ascending=False, kind="stable"
        )


def _by_input(estimator: Estimator, table: pd.DataFrame, snapshots: int) -> np.ndarray:
    """Power by bus, spread over the inputs: evenly over a bus's phases."""
    inputs = estimator.layout.inputs
    buses = np.array([channel.bus if channel.quantity == "p_mw" else None for channel in inputs])
    if unknown := [bus for bus in table if bus not in buses]:
        raise InputError(
            f"the model knows no injection at bus {listing(unknown)}; "
            f"PV and load can go at {listing(dict.fromkeys(filter(None, buses)))}"
        )
    power_mw = np.zeros((snapshots, len(inputs)))
    for bus, column in table.items():
        power_mw[:, buses == bus] += column.to_numpy()[:, None] / (buses == bus).sum()
    return power_mw


def _standard_hours(timestamps: pd.DatetimeIndex, timezone: str | None) -> pd.DatetimeIndex:
    """The hour of local standard time that each timestamp lies in."""
    if (zone := local_clock(timestamps, timezone).tz) is not None:
        timestamps = timestamps.tz_convert(None) + standard_offset(zone, timestamps[0].year)
    return timestamps.floor("h")
