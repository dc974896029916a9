"""From the channels that some readings have to the places at which a twin can be in error, and back."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gridse.auditing.evidence import Pattern
from gridse.linear.places import Places
from gridse.model.problem import Problem
from gridse.tables.schema import Channel


class Meters:
    """Those of a twin that are read."""

    def __init__(self, problem: Problem, is_read: np.ndarray) -> None:
        self.problem, self._every = problem, Places.of(problem)
        places, self._is_load = np.full(len(is_read) + 1, -1), np.zeros(len(is_read) + 1, dtype=bool)
        places[problem.voltage_columns[:, 0]] = self._every.voltage[0]
        places[problem.load_columns] = self._every.power.T[problem.loads.buses]
        places[problem.meter_columns] = self._every.flow
        self._places, self._is_load[problem.load_columns] = places[:-1], True
        columns = np.flatnonzero(is_read & (self._places >= 0)).tolist()
        self._columns = {problem.channels[column]: column for column in columns}
        self.channel_at = {self._places[column]: channel for channel, column in self._columns.items()}
        self._by_meter: dict[Channel, list[Channel]] = defaultdict(list)
        for channel in self._columns:
            self._by_meter[channel._replace(quantity="", phase=None)].append(channel)

    def columns(self, channels: Sequence[Channel]) -> list[int]:
        """In the readings."""
        return [self._columns[channel] for channel in channels]

    def places(self, channels: Sequence[Channel]) -> np.ndarray:
        """Among the `Places`."""
        return self._places[self.columns(channels)]

    def errors(self, channels: Sequence[Channel], too_high: np.ndarray) -> Pattern:
        """If they read so much too high. A load then draws that much less than the twin is told."""
        return Pattern(
            self.places(channels), np.where(self._is_load[self.columns(channels), None], -too_high, too_high)
        )

    def beside(self, channel: Channel, *quantities: str) -> tuple[Channel, ...]:
        """The channels of the same meter, of any quantity or of these."""
        own = self._by_meter[channel._replace(quantity="", phase=None)]
        return tuple(sorted(other for other in own if other.quantity in quantities or not quantities))

    def of_customers(self, quantity: str) -> list[Channel]:
        """All such channels at buses other than the sources."""
        sources = self.problem.source_buses
        return [c for c in self._columns if c.quantity == quantity and c.bus is not None and c.bus not in sources]

    def alike(self, place: int) -> list[np.ndarray]:
        """A step or a Q by itself, and with the other phases of its branch or bus."""
        coupling, every = self.problem.grid.coupling, self._every
        places, groups = (every.step, coupling.bundles) if place in every.step else (every.power[1], coupling.sites)
        whole = places[groups == groups[place - places[0]]]
        return [whole] + [np.array([place])] * (len(whole) > 1)

    def where(self, place: int) -> Channel:
        """The branch of a step with the bus that it feeds, or the bus of a Q."""
        grid, every = self.problem.grid, self._every
        names = grid.bus_labels(self.problem.nodes)
        if place in every.step:
            return Channel("", str(names[self.problem.tree.ends(grid)[1, place]]), grid.labels[place])
        return Channel("", str(names[place - every.power[1, 0]]))


def meter_of(channels: Sequence[Channel]) -> Channel:
    """The place of some channels, with their phase if they have only one."""
    return channels[0] if len({channel.phase for channel in channels}) == 1 else channels[0]._replace(phase=None)
