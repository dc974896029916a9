"""The stress test of a real history: add PV or load to its readings, and predict the voltages."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import norm

from gridse.errors import InputError, listing
from gridse.estimation.estimator import Estimator
from gridse.estimation.outcome import Outcome
from gridse.evaluation.findings import Detail, Findings
from gridse.evaluation.inputs import filled_inputs
from gridse.evaluation.stress import case_name
from gridse.simulation.own_profiles import MW_PER_UNIT, on_hours
from gridse.simulation.profile_files import Profile, Weather
from gridse.simulation.scenario import Scenario
from gridse.simulation.solar import roof_outputs
from gridse.simulation.weather import hour_of_year, shipped_weather
from gridse.tables.schema import Status
from gridse.tables.snapshots import Snapshots

SURE_SIGMAS = norm.ppf(0.975)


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


def what_if(
    findings: Findings,
    readings: Snapshots,
    added_mw: pd.DataFrame,
    existing_mw: pd.DataFrame,
    pv_scale: float,
    load_scale: float,
) -> Outcome:
    """The estimate of the readings as they are, plus the change that the model predicts.

    The bars add the estimate's own to those of a prediction from the changed injections alone.
    """
    Scenario(pv_scale=pv_scale, load_scale=load_scale)  # refuses bad scales
    estimator, layout = findings.estimator, findings.estimator.learned.layout
    now = estimator.assess(readings)
    inputs = _inputs(estimator, readings, now)
    added, existing = (_by_input(estimator, table, len(readings)) for table in (added_mw, existing_mw))
    values = inputs.values.copy()
    powers = slice(len(layout.sources), None)
    values[:, powers] = (load_scale * (values + existing) - pv_scale * existing - added)[:, powers]
    known = ~np.isnan(added + existing).any(axis=1)
    if not known.any():
        raise InputError("the PV table has no value in any hour of the readings")
    if not known.all():
        findings.notes.append(f"{(~known).sum():,} snapshots are left out, because the PV table has no value for them.")
    base = estimator.assess(readings.rows(known)).estimate if not known.all() else now.estimate
    before = estimator.assess(inputs.rows(known)).estimate
    after = estimator.assess(replace(inputs, values=values).rows(known))
    predicted = replace(
        after.estimate,
        vm_pu=base.vm_pu + after.estimate.vm_pu - before.vm_pu,
        va_degree=base.va_degree + after.estimate.va_degree - before.va_degree,
        vm_pu_std=np.hypot(base.vm_pu_std, after.estimate.vm_pu_std),
        va_degree_std=np.hypot(base.va_degree_std, after.estimate.va_degree_std),
        status=np.maximum(base.status, after.estimate.status),
        redundancy=base.redundancy,
    )
    outcome = replace(after, estimate=predicted, rejected=now.rejected)
    case = case_name(pv_scale if len(existing_mw.columns) else 1, load_scale) + (
        "-added" if len(added_mw.columns) else ""
    )
    _record(findings, case, outcome, base.vm_pu)
    return outcome


def _inputs(estimator: Estimator, readings: Snapshots, outcome: Outcome) -> Snapshots:
    """The inputs alone, with bad readings removed and gaps filled, as if they were known exactly."""
    layout, is_read = estimator.learned.layout, estimator.learned.model.prior.is_read
    x = filled_inputs(estimator, readings, outcome.estimate.set_aside)[0].masked_fill(~is_read, np.nan).numpy()
    return Snapshots(readings.timestamps, tuple(layout.inputs), x, np.full_like(x, 1e-9))


def _by_input(estimator: Estimator, table: pd.DataFrame, snapshots: int) -> np.ndarray:
    """Power by bus, spread over the inputs: evenly over a bus's phases."""
    inputs, is_read = estimator.learned.layout.inputs, estimator.learned.model.prior.is_read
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


def _record(findings: Findings, case: str, outcome: Outcome, before_pu: np.ndarray) -> None:
    estimate, limits = outcome.estimate, findings.limits
    usable = (estimate.status != Status.suspect)[:, None]
    beyond_pu = np.maximum(estimate.vm_pu - limits.high_pu, limits.low_pu - estimate.vm_pu)
    counts = {
        "violations_before": limits.violated(before_pu) & usable,
        "violations": (beyond_pu > 0) & usable,
        "sure_violations": (beyond_pu > SURE_SIGMAS * estimate.vm_pu_std) & usable,
        "possible_violations": (beyond_pu > -SURE_SIGMAS * estimate.vm_pu_std) & usable,
    }
    rows = np.where(usable, estimate.vm_pu, -np.inf).argmax(axis=0)
    findings.predictions = [
        {
            "bus": node.bus,
            "phase": node.phase,
            "vm_max_before_pu": float(before_pu[:, index].max()),
            "vm_max_pu": float(estimate.vm_pu[row, index]),
            "vm_max_pu_std": float(estimate.vm_pu_std[row, index]),
            **{name: int(marks[:, index].sum()) for name, marks in counts.items()},
        }
        for index, (node, row) in enumerate(zip(outcome.nodes, rows, strict=True))
    ]
    totals = {name: int(marks.any(axis=1).sum()) for name, marks in counts.items()}
    findings.cases.append(
        {"case": case, "snapshots": len(before_pu), **{f"snapshots_with_{k}": v for k, v in totals.items()}}
    )
    findings.details[case] = Detail("the given", outcome, None)
    top = max(findings.predictions, key=lambda record: record["vm_max_pu"])
    findings.verdict += [
        f"The highest predicted voltage is {top['vm_max_pu']:.4f} pu, "
        f"give or take {SURE_SIGMAS * top['vm_max_pu_std']:.4f} "
        f"(95%), at bus {top['bus']}; before the change it reached {top['vm_max_before_pu']:.4f} pu there.",
        f"Some bus leaves {limits.low_pu:g} to {limits.high_pu:g} pu "
        f"in {totals['violations']:,} of {len(before_pu):,} snapshots "
        f"({totals['sure_violations']:,} surely, {totals['possible_violations']:,} possibly), against "
        f"{totals['violations_before']:,} before.",
        f"These are predictions, with no truth to check them. {(~usable).sum():,} suspect snapshots are not counted.",
    ]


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
