"""Whether a model fits readings that it has not seen, and whether its history could give an answer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.estimation.twin import Twin
from gridse.solve.estimate import Estimate
from gridse.tables.schema import SIGMAS_95, Status

# Of the snapshots. Real meters on a sound model have shown a tenth, and another feeder's readings four tenths.
MOST_SUSPECT_SHARE = 0.2
# Of the voltmeters' stated deviation, and in pu. Neither a meter's class nor its rounding explains more than both.
MOST_STRAY_FACTOR, MOST_STRAY_PU = 2.0, 0.004
# A wrong transformer ratio makes a reading implausible. No fault makes an implausible voltage read as a normal one.
MOST_INVENTED_PU = 0.15
# Of the drop to a usual customer. With a wider 95% bar, the history gives no answer about the lines.
MOST_DROP_SHARE = 0.5


@dataclass(frozen=True)
class Verdict:
    """On a model, from some readings."""

    suspect_share: float
    stray_pu: float
    """How far the middle voltmeter strays from the twin."""
    stated_pu: float
    invented: list[str]
    """The buses whose usual estimate lies much further from 1 pu than their voltmeters do."""

    @classmethod
    def of(cls, twin: Twin, estimate: Estimate[np.ndarray], read_pu: np.ndarray) -> "Verdict":
        """A twin that explains little has learned to expect wide misses, so those count as well as the snapshots."""
        meters, count = twin.problem.node_meters, len(estimate.status)
        is_measured = meters.noise_pu > 0
        stray_pu, stated_pu = (
            float(np.median(part[is_measured])) if is_measured.any() else 0.0
            for part in (meters.noise_pu, meters.assumed_pu)
        )
        further_pu = pd.DataFrame(np.abs(estimate.vm_pu - 1) - np.abs(read_pu - 1)).median()
        invented = [node.bus for node, pu in zip(twin.layout.nodes, further_pu, strict=True) if pu > MOST_INVENTED_PU]
        return cls(float((estimate.status == Status.suspect).sum() / max(count, 1)), stray_pu, stated_pu, invented)

    @property
    def is_contradicted(self) -> bool:
        """Whether too many snapshots are suspect."""
        return self.suspect_share > MOST_SUSPECT_SHARE

    @property
    def misfit(self) -> str | None:
        """Why the model does not fit its held-out weeks, if it does not."""
        if self.is_contradicted:
            return (
                f"{self.suspect_share:.0%} of the held-out snapshots contradict it. The network may have changed, or "
                "the readings may be of several feeders"
            )
        if self.stray_pu > max(MOST_STRAY_FACTOR * self.stated_pu, MOST_STRAY_PU):
            return (
                f"the voltmeters stray from it by {self.stray_pu:.4f} pu, where {self.stated_pu:.4f} is expected. "
                "Check the source bus, the meters' clocks and any network, or state their noise with --vm-std"
            )
        if self.invented:
            return (
                f"it puts bus {listing(dict.fromkeys(self.invented))} far from the normal voltage that is read there. "
                "The learned graph is probably wrong, as it can be on a mesh; give a network"
            )
        return None


def is_too_flat(twin: Twin) -> str | None:
    """A sentence, if the draws of the twin do not agree on the drop that a customer's own load makes."""
    problem, tree = twin.problem, twin.problem.tree
    loads = np.arange(len(twin.layout.loads))[:: 1 + len(twin.layout.loads) // 50]
    drawn, each = np.zeros((len(tree.parent), len(loads)), dtype=complex), np.arange(len(loads))
    drawn[tree.load_points[loads], each] = np.exp(-1j * np.angle(np.abs(problem.loads.mean_mva).sum(axis=0) @ [1, 1j]))
    currents = tree.currents(drawn)
    drops_pu = tree.voltages(tree.drops(currents))[tree.load_points[loads], each].real
    stds_pu = np.sqrt(twin.draws.drop_variance(problem, currents)[0, each, problem.loads.buses[loads]])
    share = SIGMAS_95 * float(np.median(stds_pu / np.maximum(np.abs(drops_pu), 1e-30)))
    if share <= MOST_DROP_SHARE:
        return None
    return (
        f"The history is too short or too flat to show the lines: the drop to a usual customer is known only to "
        f"{min(share, 1):.0%}. Hosting capacities and losses will have wide bounds."
    )
