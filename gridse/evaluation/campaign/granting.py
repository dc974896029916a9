"""The operating envelopes of a third of a draw's customers, tried in its true feeder."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridse.errors import GridseError, InputError
from gridse.estimator import Estimator
from gridse.evaluation.campaign.conditions import Conditions
from gridse.evaluation.campaign.design import Design
from gridse.evaluation.campaign.hours import Hours
from gridse.evaluation.campaign.truth import true_states
from gridse.evaluation.scores import Record
from gridse.studies.study import Study
from gridse.tables.schema import Limits
from gridse.tables.snapshots import Snapshots

# The limits lie so far beyond the voltages that the feeder ever had, and the caps at so many times a mean load.
ROOM_PU, CAP_LOADS = 0.02, 30.0
LAST_HOURS, RANDOM_CORNERS = 24, 4


def score_envelopes(
    estimator: Estimator,
    design: Design,
    conditions: Conditions,
    hours: Hours,
    truth: Snapshots,
    readings: Snapshots,
    rng: np.random.Generator,
) -> Record:
    """In how many of the last hours some corner passes a limit, and how much of the room the worst corner leaves."""
    voltmeters = [design.node(one.bus, one.conductor).channel("vm_pu") for one in design.customers]
    usual_pu = truth.select(voltmeters).values
    limits = Limits(usual_pu.min() - ROOM_PU, usual_pu.max() + ROOM_PU)
    known = {estimator.nodes[load].bus for load in estimator.layout.loads}
    places = [place for place, one in enumerate(design.customers) if one.bus in known]
    flexible = rng.permutation(places)[: 1 + len(places) // 3]
    buses, caps_kw = zip(
        *((design.customers[n].bus, CAP_LOADS * design.customers[n].mean_kw) for n in flexible), strict=True
    )
    customers = pd.DataFrame({"bus": buses, "export_kw": caps_kw, "import_kw": caps_kw})
    try:
        study = Study.of(estimator, readings.rows(slice(-LAST_HOURS, None)).to_table())
        table = study.envelopes(customers, limits, None, "equal", None, None).table
    except InputError:  # the readings contradict the model, and nothing is granted
        return {}
    export_kw, import_kw = (table[name].to_numpy().reshape(-1, len(flexible)) for name in ("export_kw", "import_kw"))
    rows, conductors = (
        hours.timestamps.get_indexer(table["timestamp"].unique()),
        [design.customers[n].conductor for n in flexible],
    )
    # On three phases the worst corners are those in which one phase does the opposite of the others.
    corners = [np.isin(conductors, some) for some in ((), (1,), (2,), (3,), (1, 2), (1, 3), (2, 3), (1, 2, 3))]
    corners += list(rng.random((RANDOM_CORNERS, len(flexible))) < 0.5)
    left_pu = np.full(len(rows), np.inf)
    for is_importing in np.unique(corners, axis=0):
        used = replace(last := hours.rows(rows), load_kva=last.load_kva.copy(), pv_kw=last.pv_kw.copy())
        used.load_kva.real[:, flexible], used.pv_kw[:, flexible] = 0, np.where(is_importing, -import_kw, export_kw)
        try:
            vm_pu = true_states(design, conditions, used).select(voltmeters).values
        except GridseError:  # the feeder cannot carry it
            return {"envelopes_broken": 1.0}
        left_pu = np.minimum(left_pu, np.minimum(limits.high_pu - vm_pu, vm_pu - limits.low_pu).min(axis=1))
    return {"envelopes_broken": np.mean(left_pu < 0), "envelopes_left_pu": np.median(left_pu)}
