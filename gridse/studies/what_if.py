"""Add PV or load to a history's readings, and predict the voltages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.outcome import Outcome
from gridse.estimator import Estimator
from gridse.simulation.profile_files import Profile, Weather
from gridse.simulation.profiles.own import MW_PER_UNIT, on_hours
from gridse.simulation.profiles.solar import roof_outputs
from gridse.simulation.profiles.weather import hour_of_year, shipped_weather
from gridse.simulation.scenario import Scenario
from gridse.studies.inputs import filled_inputs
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
    return pd.DataFrame({bus: shape * kw / 1000 for bus, kw in capacities_kw.items()})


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

    The bars add the estimate's own to those of a prediction from the changed injections alone.
    """
    Scenario(pv_scale=pv_scale, load_scale=load_scale)  # refuses bad scales
    layout = estimator.layout
    now = estimator.assess(readings)
    inputs = _inputs(estimator, readings, now)
    added, existing = (_by_input(estimator, table, len(readings)) for table in (added_mw, existing_mw))
    values = inputs.values.copy()
    powers = slice(len(layout.sources), None)
    values[:, powers] = (load_scale * (values + existing) - pv_scale * existing - added)[:, powers]
    known = ~np.isnan(added + existing).any(axis=1)
    if not known.any():
        raise InputError("the PV table has no value in any hour of the readings")
    base = estimator.assess(readings.rows(known)).estimate if not known.all() else now.estimate
    before = estimator.assess(inputs.rows(known)).estimate
    after = estimator.assess(replace(inputs, values=values).rows(known))
    # Scaling a load scales its error too.
    growth = max(load_scale, 1.0)
    predicted = replace(
        after.estimate,
        vm_pu=base.vm_pu + after.estimate.vm_pu - before.vm_pu,
        va_degree=base.va_degree + after.estimate.va_degree - before.va_degree,
        vm_pu_std=np.hypot(base.vm_pu_std, after.estimate.vm_pu_std),
        va_degree_std=np.hypot(base.va_degree_std, after.estimate.va_degree_std),
        p_mw=base.p_mw + after.estimate.p_mw - before.p_mw,
        q_mvar=base.q_mvar + after.estimate.q_mvar - before.q_mvar,
        p_mw_std=np.hypot(growth * base.p_mw_std, after.estimate.p_mw_std),
        q_mvar_std=np.hypot(growth * base.q_mvar_std, after.estimate.q_mvar_std),
        status=np.maximum(base.status, after.estimate.status),
        redundancy=base.redundancy,
    )
    return Change(replace(after, estimate=predicted, rejected=now.rejected), base.vm_pu, int((~known).sum()))


def _inputs(estimator: Estimator, readings: Snapshots, outcome: Outcome) -> Snapshots:
    """The inputs alone, with bad readings removed and gaps filled, as if they were known exactly."""
    layout, is_read = estimator.layout, estimator.twin.prior.is_read
    x = filled_inputs(estimator, readings, outcome.estimate.set_aside)[0].masked_fill(~is_read, np.nan).numpy()
    return Snapshots(readings.timestamps, tuple(layout.inputs), x, np.full_like(x, 1e-9), is_by_node=True)


def _by_input(estimator: Estimator, table: pd.DataFrame, snapshots: int) -> np.ndarray:
    """Power by bus, spread over the inputs: evenly over a bus's phases."""
    inputs, is_read = estimator.layout.inputs, estimator.twin.prior.is_read
    buses = np.array(
        [c.bus if c.quantity == "p_mw" and read else None for c, read in zip(inputs, is_read, strict=True)]
    )
    if unknown := [bus for bus in table if bus not in buses]:
        raise InputError(
            f"the model knows no injection at bus {listing(unknown)}; "
            f"PV can go at {listing(dict.fromkeys(filter(None, buses)))}"
        )
    power_mw = np.zeros((snapshots, len(inputs)))
    for bus, column in table.items():
        power_mw[:, buses == bus] = column.to_numpy()[:, None] / (buses == bus).sum()
    return power_mw


def _standard_hours(timestamps: pd.DatetimeIndex, timezone: str | None) -> pd.DatetimeIndex:
    """The hour of local standard time that each timestamp lies in."""
    if timestamps.hasnans:
        raise InputError("PV follows the time of day, so the readings need timestamps")
    if timestamps.tz is not None:
        if timezone is None:
            raise InputError("the readings are in UTC and PV follows local time; give the feeder's --timezone")
        winter = min(pd.Timestamp(f"{timestamps[0].year}-{month}-15", tz=timezone).utcoffset() for month in (1, 7))
        timestamps = timestamps.tz_convert(None) + winter
    return timestamps.floor("h")
