"""Whether a new model may take the place of the one in use."""

import numpy as np

from gridse.estimator import Estimator
from gridse.tables.schema import Deviations, Status
from gridse.tables.snapshots import Snapshots

# A day of five-minute snapshots.
JUDGED_SNAPSHOTS = 288
# Models that are as good as each other differ by chance, in the voltmeters' misses and in the suspect snapshots.
CHANCE_MISS_SHARE, CHANCE_SUSPECT_SHARE = 0.01, 0.02
# Ten times a voltmeter's usual noise. A larger miss counts as this, so that one broken meter does not decide.
MOST_MISS_PU = 0.02


def objection(new: Estimator, present: Estimator, recent: Snapshots, deviations: Deviations) -> str | None:
    """Why the new model fits some readings worse than the present one, if it does."""
    if not new.is_fit and present.is_fit:
        return "it does not fit its own held-out weeks"
    if not len(recent):
        return None
    recent = recent.without_empty_channels()
    buses = {channel.bus for channel in recent.channels} & present.layout.wiring.at_bus.keys()
    if lacking := len(buses - new.layout.wiring.at_bus.keys()):
        return f"it lacks {lacking:,} of the buses that are being read"
    (new_share, new_pu), (share, miss_pu) = (_misfit(one, recent, deviations) for one in (new, present))
    if new_share > share + CHANCE_SUSPECT_SHARE:
        return f"{new_share:.0%} of the recent snapshots contradict it, and {share:.0%} the present one"
    if new_pu > (1 + CHANCE_MISS_SHARE) * miss_pu:
        return f"the voltmeters miss it by {new_pu:.5f} pu, and the present one by {miss_pu:.5f} pu"
    return None


def _misfit(model: Estimator, recent: Snapshots, deviations: Deviations) -> tuple[float, float]:
    """The share of suspect snapshots, and the mean distance of the voltmeters from the power flow of the loads.

    The first alone would favour a model with wide bars, which nothing contradicts.
    """
    outcome = Estimator(model.learned).assess(recent, deviations=deviations)  # a copy, whose twins are not kept
    situation = outcome.situation
    misses_pu = np.vstack(
        [
            situation.twins.found(configuration).twin.beyond_flow_pu(*situation.known.rows(rows).arrays)
            for configuration, rows in situation.likeliest.items()
        ]
    )
    misses_pu = np.minimum(np.abs(misses_pu[~np.isnan(misses_pu)]), MOST_MISS_PU)
    return float(np.mean(outcome.estimate.status == Status.suspect)), float(misses_pu.sum() / max(len(misses_pu), 1))
