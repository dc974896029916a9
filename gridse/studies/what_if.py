"""Add PV or load to a history's readings, and predict the voltages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
from gridse.studies.change import Response
from gridse.studies.period import chunks
from gridse.tables.local_time import local_clock, standard_offset
from gridse.tables.snapshots import Snapshots


@dataclass(frozen=True)
class Change:
    """The predicted states, and the magnitudes that were estimated before the change."""

    outcome: Outcome
    before_pu: np.ndarray
    left_out: int
    """How many snapshots the PV tables have no value for."""


def added_pv_mw(
    timestamps: pd.DatetimeIndex,
    capacities_kw: Mapping[str, float],
    profile: Profile | Weather | None,
    timezone: str | None,
) -> pd.DataFrame:
    """The output of new PV at each named bus, in the shape of a profile or of a typical year's weather."""
    hours = _standard_hours(timestamps, timezone)
    if isinstance(profile, Profile):
        shape = on_hours(profile, hours).sum(axis=1, skipna=False).to_numpy() / profile.table.sum(axis=1).max()
    else:
        weather = shipped_weather() if profile is None else (profile.table, profile.site)
        shape = roof_outputs(*weather, np.random.default_rng(0)).mean(axis=1)[hour_of_year(hours)]
    return pd.DataFrame({str(bus): shape * kw / 1000 for bus, kw in capacities_kw.items()})


def existing_pv_mw(timestamps: pd.DatetimeIndex, table: Profile | Weather, timezone: str | None) -> pd.DataFrame:
    """The output of the PV that the readings already contain, from a table with a column for each bus."""
    if not isinstance(table, Profile) or not table.per_customer or table.unit is None:
        raise InputError("--pv-table needs a column for each bus with PV, with its unit, such as `7 (kW)`")
    return on_hours(table, _standard_hours(timestamps, timezone)).reset_index(drop=True) * MW_PER_UNIT[table.unit]


def predict_change(
    estimator: Estimator,
    readings: Snapshots,
    added_mw: pd.DataFrame,
    existing_mw: pd.DataFrame,
    pv_scale: float,
    load_scale: float,
) -> Change:
    """The estimate of the readings as they are, plus the change that the model predicts.

    `added_mw` is generation, so a new load is negative there. A bus may have several columns.
    """
    Scenario(pv_scale=pv_scale, load_scale=load_scale)  # refuses bad scales
    added, existing = (_by_input(estimator, table, len(readings)) for table in (added_mw, existing_mw))
    if not (known := ~np.isnan(added + existing).any(axis=1)).any():
        raise InputError("the PV table has no value in any hour of the readings")
    now, response = estimator.assess(readings.rows(known)), Response(estimator)
    added, existing, is_source = added[known], existing[known], estimator.twin.prior.is_source.numpy()
    parts = []
    for rows in track(chunks(estimator, len(added)), "Predicting"):
        x = response.inputs(some := now.estimate.rows(rows))
        scaled = np.where(is_source, x, load_scale * (x + existing[rows]) - pv_scale * existing[rows])
        parts.append((rows, response.predicted(some, -added[rows], scaled)))
    return Change(replace(now, estimate=Estimate.joined(parts, len(added))), now.estimate.vm_pu, int((~known).sum()))


def additions_mw(
    timestamps: pd.DatetimeIndex,
    pv_kw: Mapping[str, float],
    load_kw: Mapping[str, float],
    profile: Profile | Weather | None = None,
    timezone: str | None = None,
) -> pd.DataFrame:
    """The `added_mw` of new PV, and of new loads that draw their power in every snapshot."""
    if bad := [bus for bus, kw in (*pv_kw.items(), *load_kw.items()) if not 0 <= kw < np.inf]:
        raise InputError(f"what is added at bus {listing(bad)} must be a size in kW, and not negative")
    loads = pd.DataFrame({str(bus): -kw / 1000 for bus, kw in load_kw.items()}, range(len(timestamps)))
    return pd.concat([added_pv_mw(timestamps, pv_kw, profile, timezone), loads], axis=1) if pv_kw else loads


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
