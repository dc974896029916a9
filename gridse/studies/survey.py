"""The feeder over a period: what was out of limits, what was overloaded, and where the energy went."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridse.errors import InputError
from gridse.estimation.events import Events
from gridse.estimator import Estimator
from gridse.model.draws import SEASON_STD
from gridse.model.faults import findings_table
from gridse.model.node_meters import CLASS_STD
from gridse.studies.change import Response
from gridse.studies.equipment import Equipment, current_pu
from gridse.studies.outline import Outline
from gridse.studies.period import Part, Peaks, parts
from gridse.studies.time_rules import VoltageRules
from gridse.studies.unbalance import Unbalance
from gridse.tables.places import node_table
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots
from gridse.tables.weeks import usual_step

# A customer is listed once the limit lies within its 95% bar.
LEAST_PROBABILITY = 0.025
# A flow counts as reversed from this many deviations on, so that the noise about none does not.
REVERSE_SIGMAS = 2.0
# Enough to weigh each impedance's error by its current.
LOSS_SNAPSHOTS = 100


class Report(NamedTuple):
    """The tables of `gridse report`."""

    violations: pd.DataFrame
    loading: pd.DataFrame
    energy: pd.DataFrame
    unbalance: pd.DataFrame
    findings: pd.DataFrame


@dataclass(frozen=True)
class Survey:
    """Those tables, and what a page draws beside them."""

    tables: Report
    estimator: Estimator
    """It allows for the findings."""
    outline: Outline
    extremes: pd.DataFrame
    """By node: `vm_min_pu` and `vm_max_pu` while it had supply, and `outage_hours`."""
    events: pd.DataFrame
    course: pd.DataFrame
    """By time: the customers' `vm_min_pu` and `vm_max_pu`, `infeed_kw`, and whether the snapshot `is_sound`."""
    hours: float
    """What one snapshot stands for."""


def survey(
    estimator: Estimator,
    readings: Snapshots,
    limits: Limits,
    *,
    nominal_v: Mapping[str, float] | None = None,
    ratings: pd.DataFrame | None = None,
) -> Survey:
    """The readings are audited first, and estimated without their faults. `nominal_v` is by bus."""
    equipment, layout, times = Equipment.of(estimator, ratings), estimator.layout, readings.timestamps
    estimator, loads = estimator.audited(readings), list(layout.loads)
    high, low = (Peaks(np.full(len(layout.nodes), limit)) for limit in (limits.high_pu, -limits.low_pu))
    currents, apparent, unbalanced = Peaks(equipment.rated_mva), Peaks(equipment.rated_mva), Unbalance(layout.nodes)
    sums, course, response, sample = Counter[str](), [], Response(estimator), []
    rules, events, outages = VoltageRules(limits), Events(), np.zeros(len(layout.nodes))
    for part in parts(estimator, readings, with_flows=True):
        estimate = part.estimate
        # A customer without supply is neither above nor below a limit.
        high.add(np.where(part.is_live, estimate.vm_pu, -np.inf), estimate.vm_pu_std, part)
        low.add(np.where(part.is_live, -estimate.vm_pu, -np.inf), estimate.vm_pu_std, part)
        outages += np.broadcast_to(np.logical_not(part.is_live), estimate.vm_pu.shape).sum(axis=0)
        customers_pu = np.where(part.is_live, estimate.vm_pu, np.nan)[:, loads]
        rules.add(times[part.rows], np.where(part.is_sound[:, None], customers_pu, np.nan))
        unbalanced.add(times[part.rows], part)
        assert part.situation is not None
        events.add(part.situation, estimate.status)
        carried = equipment.carried(estimate.states, part.flows)
        currents.add(current_pu(carried), carried["i_pu_std"], part)
        apparent.add(np.hypot(carried["p_mw"], carried["q_mvar"]), carried["i_pu_std"], part)
        is_reverse = carried["p_mw"] < -REVERSE_SIGMAS * carried["i_pu_std"] - 1e-9
        sums.update(
            _sums(estimator, readings.rows(part.rows), part) | {"reverse": is_reverse[part.is_sound].sum(axis=0)}
        )
        is_sampled = np.arange(len(times))[part.rows] % (len(times) // LOSS_SNAPSHOTS | 1) == 0
        sample.append(response.inputs(estimate)[is_sampled])
        span_pu = np.fmin.reduce(customers_pu, axis=1), np.fmax.reduce(customers_pu, axis=1)
        course.append(np.column_stack([*span_pu, -1000 * estimate.p_mw[:, layout.sources].sum(axis=1), part.is_sound]))
    by_time = pd.DataFrame(np.vstack(course), times, ["vm_min_pu", "vm_max_pu", "infeed_kw", "is_sound"])
    if not by_time["is_sound"].any():
        raise InputError("every snapshot contradicts the model; `gridse audit` can say why")

    sums.update(_doubts(response, np.vstack(sample), sums["solved"]))
    hours, outline = usual_step(times) / pd.Timedelta(hours=1), Outline(estimator, nominal_v)
    loading = _loading(equipment, currents, apparent, sums, times, hours)
    tables = Report(
        _violations(outline, (high, low), rules, times, hours),
        loading.assign(feeder=loading["to_bus"].map(outline.feeder)),
        _energy(sums, hours),
        unbalanced.table(times, hours),
        findings_table(estimator.learned.faults if estimator.is_fit else ()),
    )
    extremes = node_table(layout.nodes).assign(vm_min_pu=-low.peak, vm_max_pu=high.peak, outage_hours=hours * outages)
    return Survey(tables, estimator, outline, extremes, events.table(), by_time.astype({"is_sound": bool}), hours)


def _sums(estimator: Estimator, readings: Snapshots, part: Part) -> dict[str, Any]:
    """Of powers [MW] over the snapshots with a solution."""
    layout, flows = estimator.layout, part.flows
    is_solved = ~np.isnan(part.estimate.p_mw[:, 0] + flows["network_loss_mw"][:, 0])
    p_mw, surplus_mw = part.estimate.p_mw[is_solved].astype(float), flows["head_surplus_mw"][is_solved, 0]
    by_node = layout.wiring.by_node(readings.rows(is_solved))
    is_strange = [
        c.quantity == "p_mw" and c.bus is not None and c.bus not in layout.wiring.at_bus for c in by_node.channels
    ]
    read_mw = by_node.select([layout.nodes[load].channel("p_mw") for load in layout.loads]).values
    # A meter's gap is no theft, so the estimate stands in for it.
    customers_mw = np.where(np.isfinite(read_mw), read_mw, p_mw[:, layout.loads]).sum(axis=1)
    customers_mw += np.nansum(by_node.values[:, is_strange], axis=1)
    infeed_mw, loss_mw = -p_mw[:, layout.sources].sum(axis=1), flows["network_loss_mw"][is_solved, 0]
    is_checked = np.isfinite(surplus_mw)
    infeed_mw[is_checked] += surplus_mw[is_checked]
    return {
        "infeed": infeed_mw.sum(),
        "export": np.maximum(-infeed_mw, 0).sum(),
        "customers": customers_mw.sum(),
        "loss": loss_mw.sum(),
        "checked": is_checked.sum(),
        "unaccounted": (infeed_mw - customers_mw - loss_mw)[is_checked].sum(),
        "branch_loss": np.nansum(flows["loss_mw"][is_solved], axis=0),
        "solved": is_solved.sum(),
    }


def _doubts(response: Response, x: np.ndarray, count: int) -> dict[str, Any]:
    """The deviations of the sums over so many snapshots, from the twin's draws and a sample `x` of the inputs."""
    draws = response.twin.draws
    losses_mw = draws.losses_mw(response.twin.problem, response.currents(x))
    infeeds_mw = losses_mw - draws.core_loss_mw + draws.drawn_mva.real.sum(axis=0)
    loss_std, infeed_std = count * np.sqrt(np.square([losses_mw, infeeds_mw]).mean(axis=1))
    return {"loss_std": loss_std, "infeed_std": infeed_std}


def _violations(
    outline: Outline, peaks: tuple[Peaks, Peaks], rules: VoltageRules, times: pd.DatetimeIndex, hours: float
) -> pd.DataFrame:
    tables, nodes = [], outline.nodes
    volts = nodes["nominal_v"].to_numpy()
    for kind, sign, peak in zip(("overvoltage", "undervoltage"), (1, -1), peaks, strict=True):
        table = nodes.filter(["bus", "phase"]).assign(
            kind=kind,
            **dict(zip(("hours", "hours_low", "hours_high"), hours * peak.counts, strict=True)),
            probability=peak.probability.round(3),
            time=times[peak.row],
            vm_pu=sign * peak.value,
            vm_pu_std=peak.peak_std,
            limit_pu=sign * peak.limits,
            volts=sign * peak.value * volts,
            volts_std=peak.peak_std * volts,
            limit_volts=sign * peak.limits * volts,
            feeder=nodes["feeder"],
        )
        tables.append(table.loc[outline.customers.index].assign(**rules.columns(kind)))
    found = pd.concat(tables).query(f"probability >= {LEAST_PROBABILITY}")
    found = found.assign(beyond_pu=(found["vm_pu"] - found["limit_pu"]).abs())
    found = found.sort_values(["hours", "probability", "beyond_pu"], ascending=False, kind="stable", ignore_index=True)
    return found.drop(columns="beyond_pu")


def _loading(
    equipment: Equipment,
    currents: Peaks,
    apparent: Peaks,
    sums: Mapping[str, Any],
    times: pd.DatetimeIndex,
    hours: float,
) -> pd.DataFrame:
    rated_mva, is_rated = equipment.rated_mva, ~np.isnan(equipment.rated_mva)
    overloaded = np.where(is_rated, hours * currents.counts, np.nan)
    table = equipment.names.assign(
        loading_percent=100 * currents.peak / rated_mva,
        loading_percent_std=100 * currents.peak_std / rated_mva,
        **dict(zip(("hours", "hours_low", "hours_high"), overloaded, strict=True)),
        probability=currents.probability.round(3),
        time=times[currents.row],
        peak_kva=1000 * apparent.peak,
        peak_kva_std=1000 * apparent.peak_std,
        peak_a=1000 * currents.peak * equipment.ka_per_pu,
        rated_kva=1000 * rated_mva,
        reverse_hours=hours * sums["reverse"],
        loss_kwh=1000 * hours * np.append(sums["branch_loss"], np.full(len(equipment.sources), np.nan)),
    )
    return table.sort_values(["loading_percent", "peak_kva"], ascending=False, kind="stable", ignore_index=True)


def _energy(sums: Mapping[str, Any], hours: float) -> pd.DataFrame:
    """The head's meter may be off within its class, while the customers' errors mostly cancel."""
    loss_std, head_std = np.hypot(sums["loss_std"], SEASON_STD * sums["loss"]), CLASS_STD * abs(sums["infeed"])
    unchecked_std = sums["infeed_std"] * (1 - sums["checked"] / sums["solved"])
    unaccounted = (sums["unaccounted"], np.hypot(loss_std, head_std)) if sums["checked"] else (np.nan, np.nan)
    rows = {
        "net infeed": (sums["infeed"], np.hypot(head_std, unchecked_std)),
        "exported": (sums["export"], np.nan),
        "customers": (sums["customers"], np.nan),
        "technical losses": (sums["loss"], loss_std),
        "unaccounted": unaccounted,
    }
    return (1000 * hours * pd.DataFrame(rows, ["kwh", "kwh_std"]).T).reset_index(names="energy")
