"""The figures of a load transfer in the last hours of a draw."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gridse.estimator import Estimator
from gridse.evaluation.campaign.design import TIE
from gridse.evaluation.scores import Record, Voltages, rms
from gridse.tables.schema import SIGMAS_95
from gridse.tables.snapshots import Snapshots

# Half a day is switched, as for a day's work on a line. The estimator gets two days, and is not told which hours.
LAST_HOURS, GIVEN_HOURS = slice(-12, None), slice(-48, None)


def score_transfer(
    estimator: Estimator,
    usual: Snapshots,
    switched: Snapshots,
    read: Callable[[Snapshots], Snapshots],
    *,
    has_network: bool,
) -> Record:
    """From the true states without the transfer and with it. docs/commands.md explains each figure."""
    usual_error_pu, _, _ = _assessed(estimator, read(usual), usual)
    error_pu, std_pu, events = _assessed(estimator, read(switched), switched)
    is_listed = (events["kind"] == "closed") & (events["line"] == TIE) if has_network else events["kind"] == "changed"
    before, after = (Voltages.read(truth.rows(LAST_HOURS), estimator.nodes).vm_pu for truth in (usual, switched))
    return {
        "transfer_found": float(is_listed.any()),
        "transfer_shift_pu": np.nanmax(np.sqrt(np.square(after - before).mean(axis=0))),
        "transfer_error_ratio": (rms(error_pu) or np.nan) / (rms(usual_error_pu) or np.nan),
        "transfer_coverage": np.mean(np.abs(error_pu) <= SIGMAS_95 * std_pu),
    }


def _assessed(
    estimator: Estimator, readings: Snapshots, truth: Snapshots
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The errors and deviations of the magnitudes in the last hours, and the events that reach into those hours."""
    start = truth.timestamps[LAST_HOURS][0]
    readings, truth = readings.rows(GIVEN_HOURS), truth.rows(GIVEN_HOURS)
    outcome = estimator.assess(readings.to_table())
    # An hour in which no meter reported has no row, and so no estimate.
    truth = truth.rows(~np.isnan(readings.values).all(axis=1))
    error_pu, _ = Voltages.of(outcome.estimate).errors(Voltages.read(truth, estimator.nodes))
    is_last, events = truth.timestamps >= start, outcome.events()
    reaches = [pd.isna(end) or end >= start for end in events["end"]]
    return error_pu[is_last], outcome.estimate.vm_pu_std[is_last], events.loc[reaches]
