"""What the voltages and loadings would be if some switches were operated."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.operated import Operated
from gridse.estimation.outcome import Outcome
from gridse.estimation.situation import Situation
from gridse.estimator import Estimator
from gridse.model.problem import State
from gridse.network.switching import USUAL, Change, Configuration
from gridse.tables.schema import Channel
from gridse.tables.snapshots import Snapshots


@dataclass(frozen=True)
class Transfer:
    """The states as they were and as they would be, and each branch's peak current in both."""

    before: Outcome
    after: Outcome
    loading: pd.DataFrame


def predict_transfer(
    estimator: Estimator, readings: Snapshots, opened: Collection[str], closed: Collection[str]
) -> Transfer:
    """Each snapshot keeps its loads and its source voltage. Only those in the usual configuration are used."""
    estimator = estimator.audited(readings)
    configuration = _configuration(estimator, opened, closed)
    if not (is_usual := estimator.situation(readings).is_usual).any():
        raise InputError("no snapshot is in the feeder's usual configuration, from which the switching starts")
    before = estimator.assess(readings.rows(is_usual))
    twins, known, now = before.situation.twins, before.situation.known, before.estimate
    layout, inputs = estimator.layout, twins.as_inputs(known, now)
    same, switched = (
        Situation(twins, inputs, Operated([one], np.ones((len(known), 1))), []) for one in (USUAL, configuration)
    )
    flow, then = same.estimate("refined"), switched.estimate("refined")
    # The twin's error at the usual configuration is in both power flows, and cancels.
    then.states[: State.vm_pu_std] += (now.states - flow.states)[: State.vm_pu_std]
    after = replace(before, estimate=replace(then, status=np.maximum(then.status, now.status)), situation=switched)
    grid, peaks = twins.whole_grid, [np.nanmax(one.flows()["i_pu"], axis=0) for one in (before.situation, switched)]
    loading = pd.DataFrame({"line": grid.labels} | ({} if layout.is_balanced else {"phase": grid.branch_phases}))
    for when, peak_pu in zip(("before", "after"), peaks, strict=True):
        loading[f"peak_a_{when}"] = 1000 * peak_pu * grid.ka_per_pu
        loading[f"loading_percent_{when}"] = 100 * peak_pu * grid.ka_per_pu / grid.rated_ka
    return Transfer(
        before,
        after,
        loading.sort_values(["loading_percent_after", "peak_a_after"], ascending=False, ignore_index=True),
    )


def _configuration(estimator: Estimator, opened: Collection[str], closed: Collection[str]) -> Configuration:
    switching, changes = estimator.learned.switching, set[Change]()
    for kind, names in (("opened", opened), ("closed", closed)):
        for name in names:
            if (
                change := switching.change_of(Channel("closed", line=name), estimator.twin.problem.grid.labels)
            ) is None:
                ties = listing(tie.label for tie in switching.ties) or "none, since only a given network has any"
                raise InputError(f"the model has no line, switch or capacitor {name}; its open ties are {ties}")
            if change.kind != kind:
                raise InputError(f"{name} is {'open' if kind == 'opened' else 'closed'} already")
            changes.add(change)
    return frozenset(changes)
