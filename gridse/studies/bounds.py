"""A feeder's limits in one row, and how a change of power moves towards each. Every grant is judged by these."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimator import Estimator
from gridse.model.problem import State
from gridse.studies.change import Response
from gridse.studies.equipment import Equipment
from gridse.tables.schema import Limits, Node

# Of a change of power in a line: the losses and the loads that follow their voltage.
FLOW_ERROR = 0.01


class Bounds:
    """The customers' upper limits, their lower ones, the ratings away from the source, and the same towards it."""

    def __init__(self, estimator: Estimator, limits: Limits, equipment: Equipment) -> None:
        self.layout, self.loads, self.limits = estimator.layout, list(estimator.layout.loads), limits
        self.equipment, self.rated = equipment, np.flatnonzero(~np.isnan(equipment.rated_mva))
        self.response, self.voltage_count = Response(estimator), 2 * len(self.loads)

    def __len__(self) -> int:
        return self.voltage_count + 2 * len(self.rated)

    def excess(
        self, states: list[np.ndarray] | np.ndarray, flows: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far each is passed, and the deviation. A rating bounds P, which unlike the current is nearly linear."""
        vm_pu, std_pu = (states[which][:, self.loads] for which in (State.vm_pu, State.vm_pu_std))
        excess, stds = [vm_pu - self.limits.high_pu, self.limits.low_pu - vm_pu], [std_pu, std_pu]
        if len(self.rated):
            carried = {name: part[:, self.rated] for name, part in self.equipment.carried(states, flows).items()}
            left = np.square(self.equipment.rated_mva[self.rated] * carried["vm_pu"]) - np.square(carried["q_mvar"])
            most_mw = np.sign(left) * np.sqrt(np.abs(left))
            excess += [carried["p_mw"] - most_mw, -carried["p_mw"] - most_mw]
            stds += [carried["i_pu_std"]] * 2
        return np.hstack(excess), np.hstack(stds)

    def moved(self, x: np.ndarray, rows: np.ndarray, added_mw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each excess rises if the loads of `x[rows]` draw more, and the deviation; NaN without a solution.

        `added_mw` has the shape (rows, loads).
        """
        added, (distinct, back) = self.as_inputs(added_mw), np.unique(rows, return_inverse=True)
        before = self.response.flow(x[distinct], with_branches=len(self.rated) > 0)
        after = self.response.flow(x[rows], added, with_branches=len(self.rated) > 0)
        moved = self.excess(after.states, after.branches)[0] - self.excess(before.states, before.branches)[0][back]
        moved_pu = after.states[State.vm_pu] - before.states[State.vm_pu, back]
        variance = self.response.variance(added, after.states, np.stack([moved_pu, 0 * moved_pu]))
        std_pu = np.sqrt(variance[0][:, self.loads])
        return moved, np.hstack([std_pu, std_pu, FLOW_ERROR * np.abs(moved[:, self.voltage_count :])])

    @property
    def power_columns(self) -> np.ndarray:
        """Each load's P among the inputs."""
        return len(self.layout.sources) + np.arange(len(self.loads))

    def as_inputs(self, added_mw: np.ndarray) -> np.ndarray:
        """Some powers of the loads, as changes of the inputs."""
        return np.pad(added_mw, ((0, 0), (len(self.layout.sources), len(self.loads))))

    def name(self, index: int) -> str:
        """What binds, in words."""
        if index >= self.voltage_count:
            return f"overload of {self.equipment.name(self.rated[(index - self.voltage_count) % len(self.rated)])}"
        side, place = divmod(index, len(self.loads))
        return f"{('overvoltage', 'undervoltage')[side]} at bus {self.layout.nodes[self.loads[place]]}"

    def loads_of(self, connections: pd.DataFrame) -> list[list[int]]:
        """For each row's `bus` and `phase`, its loads. A bus may be in another letter case, as OpenDSS allows."""
        places, found, unknown = defaultdict(list), [], []
        for place, load in enumerate(self.loads):
            places[self.layout.nodes[load].bus].append(place)
        spellings = {bus.casefold(): bus for bus in places} | {bus: bus for bus in places}
        for bus, phase in zip(connections["bus"], connections["phase"], strict=True):
            spelt = spellings.get(bus, spellings.get(bus.casefold(), bus))
            own = places.get(spelt, [])
            if pd.notna(phase) and len(own) > 1:  # a lone load is the one meant, whatever its label
                nodes = self.layout.wiring.shares(Node(spelt, phase))
                own = [place for place in own if self.layout.nodes[self.loads[place]] in nodes]
            found.append(own)
            unknown += [] if own else [Node(bus, phase if pd.notna(phase) else None)]
        if unknown:
            raise InputError(
                f"the model knows no customer at bus {listing(dict.fromkeys(unknown))}; they are at {listing(places)}"
            )
        return found
