"""Each register of each meter through time, whatever the file's format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gridse.tables.exports.findings import Findings
from gridse.tables.exports.meter_map import MeterMap
from gridse.tables.exports.options import Stamps
from gridse.tables.exports.registers import Register, parse_register

UNNAMED = ""
"""The meter of a file that does not name it."""


@dataclass(frozen=True)
class Trace:
    """One register of one meter in one file, in time order."""

    meter: str
    register: Register
    label: str
    is_tag: bool
    file: str
    rows: np.ndarray
    times_ns: np.ndarray
    values: np.ndarray
    """As logged, with NaN for an empty cell."""
    lengths_ns: np.ndarray
    """Of each reading's interval, or 0 where that is not known."""
    stamps: Stamps | None
    """What the header or the user says of the timestamps."""
    zone: str | None
    """That of the export's clock, if it is known. The times are then in UTC."""
    is_standard: bool = False
    """Whether the file's format says what kind of energy it holds."""

    @property
    def step_ns(self) -> int:
        """Its longest interval."""
        return int(self.lengths_ns.max(initial=0))

    @property
    def is_live(self) -> bool:
        """Whether it has a value."""
        return not np.isnan(self.values).all()

    def with_arrays(self, array: Callable[[str], np.ndarray]) -> "Trace":
        """With other readings, given by each field's name."""
        arrays: dict[str, Any] = {name: array(name) for name in ("rows", "times_ns", "values", "lengths_ns")}
        return replace(self, **arrays)

    def part(self, which: np.ndarray) -> "Trace":
        """Some of its readings."""
        return self.with_arrays(lambda name: getattr(self, name)[which])

    def meaning(self, **changes: Any) -> "Trace":
        """With another register."""
        return replace(self, register=self.register._replace(**changes))


class Series(NamedTuple):
    """A channel of a standard format, under the file's own name for its meter."""

    file: str
    meter: str
    label: str
    rows: np.ndarray
    starts_ns: np.ndarray
    lengths_ns: np.ndarray
    values: np.ndarray
    zone: str


def standard_traces(channels: Iterable[Series], meter_map: MeterMap, findings: Findings) -> list[Trace]:
    """Those of the map's meters."""
    traces = []
    for one in channels:
        meter, register, count = meter_map.find(one.meter), parse_register(one.label), len(one.values)
        if meter is None:
            findings.note(
                f"{one.file}: dropped {{count}} readings of {{meters}}, not in the meter map.", one.meter, count
            )
        elif register is None:
            findings.note(f"{one.file}: dropped {one.label} of {{meters}}, with no unit that is read.", meter)
        else:
            findings.note(
                f"{one.file}: read {{count}} readings of {{meters}}, on the clock of {one.zone}.", meter, count
            )
            arrays = one.rows, one.starts_ns, one.values, one.lengths_ns
            trace = Trace(meter, register, one.label, False, one.file, *arrays, "beginning", one.zone, is_standard=True)
            traces.append(trace.part(np.argsort(one.starts_ns, kind="stable")))
    return traces
