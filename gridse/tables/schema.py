"""Names, units and signs of the readings and states tables.

They are those of pandapower's result tables: consumption is positive at a bus, and flow is positive into a line.
"""

import math
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from gridse.errors import InputError

if TYPE_CHECKING:
    import numpy as np

PLACE_COLUMNS = ("bus", "line", "side", "phase")
# What a twin has meters for, and the states of switches and taps, which need no side.
MEASURED, STATES = ("p_mw", "q_mvar", "vm_pu", "va_degree", "i_ka"), ("closed", "tap_pos")
QUANTITIES = (*MEASURED, "ia_degree", *STATES)
POWERS = ("p_mw", "q_mvar")
VOLTAGES = ("vm_pu", "va_degree")
# In the `attrs` of a readings table whose labels are a pandapower net's indices, and not its names.
BY_INDEX = "is_by_index"
# The feeder's time zone: in the `attrs` of a parsed readings table, and a column of a file.
TIMEZONE = "timezone"
SIDES = ("from", "to")
PHASE_ANGLES_DEGREE = {"a": 0.0, "b": -120.0, "c": 120.0}
PHASES = tuple(PHASE_ANGLES_DEGREE)
# A 95% bar reaches so many deviations either way.
SIGMAS_95 = 1.96


def std_column(quantity: str) -> str:
    """The column that holds a quantity's standard deviations."""
    return f"{quantity}_std"


class Status(IntEnum):
    """A snapshot's status; the highest that applies is reported."""

    ok = 0
    corrected = 1
    extrapolated = 2
    suspect = 3


class Node(NamedTuple):
    """A bus and a phase; no phase means balanced."""

    bus: str
    phase: str | None = None

    def __str__(self) -> str:
        return self.bus if self.phase is None else f"{self.bus}.{self.phase}"

    def channel(self, quantity: str) -> "Channel":
        """What a meter here reads."""
        return Channel(quantity, self.bus, None, None, self.phase)


class Channel(NamedTuple):
    """One quantity, metered at one bus or line end."""

    quantity: str
    bus: str | None = None
    line: str | None = None
    side: str | None = None
    phase: str | None = None

    @property
    def node(self) -> Node | None:
        """The metered node, or None for a line's meter."""
        return None if self.bus is None else Node(self.bus, self.phase)

    @property
    def place(self) -> str:
        """Where the meter sits, in words."""
        where = (
            f"bus {self.bus}" if self.line is None else f"line {self.line}" + f" ({self.side} end)" * bool(self.side)
        )
        return where if self.phase is None else f"{where}, phase {self.phase}"

    def __str__(self) -> str:
        return f"{self.quantity} at {self.place}"


@dataclass(frozen=True)
class Deviations:
    """Standard deviations of readings that state none."""

    power_share: float = 0.01
    """Of the reading, for power and current."""
    power_floor_mw: float = 1e-5
    current_floor_ka: float = 1e-5
    vm_pu: float = 0.002
    source_vm_pu: float = 0.001
    va_degree: float = math.degrees(1e-3)

    def __post_init__(self) -> None:
        bad = [name for name, value in asdict(self).items() if not 0 < value < math.inf]
        if bad:
            raise InputError(*(f"the default deviation {name} must be a positive number" for name in bad))

    def share_and_floor(self, channel: Channel, *, at_source: bool) -> tuple[float, float]:
        """A reading's deviation is the larger of `share * abs(reading)` and `floor`."""
        if channel.quantity == "vm_pu":
            return 0.0, self.source_vm_pu if at_source else self.vm_pu
        if channel.quantity in ("va_degree", "ia_degree"):
            return 0.0, self.va_degree
        return self.power_share, self.current_floor_ka if channel.quantity == "i_ka" else self.power_floor_mw


class Standard(NamedTuple):
    """What a standard asks of the ten-minute means of a low-voltage customer's voltage."""

    title: str
    band_pu: tuple[float, float]
    allowed_percent: float
    """Of a week's means, so many may lie outside the band."""
    outer_pu: tuple[float, float]
    """No mean may lie outside these."""


STANDARDS = {
    # Service voltages of Range A and Range B. The standard puts no figure on how often Range A may be left.
    "ansi-c84.1": Standard("ANSI C84.1", (0.95, 1.05), 0.0, (110 / 120, 127 / 120)),
    "en50160": Standard("EN 50160", (0.9, 1.1), 5.0, (0.85, 1.1)),
}


@dataclass(frozen=True)
class Limits:
    """The band that voltages must stay in, and the standard whose time rules apply to that band."""

    low_pu: float = 0.95
    high_pu: float = 1.05
    standard: Standard | None = None

    @classmethod
    def of(cls, vm_min: float | None = None, vm_max: float | None = None, standard: str | None = None) -> "Limits":
        """A limit that is not given is the named standard's, or else the default."""
        if standard is not None and standard not in STANDARDS:
            raise InputError(f"the standard must be {' or '.join(STANDARDS)}, not {standard!r}")
        rules = None if standard is None else STANDARDS[standard]
        low_pu, high_pu = rules.band_pu if rules else (cls.low_pu, cls.high_pu)
        return cls(low_pu if vm_min is None else vm_min, high_pu if vm_max is None else vm_max, rules)

    def __post_init__(self) -> None:
        if not 0 < self.low_pu < self.high_pu < 2:
            raise InputError(
                f"the voltage limits must rise from above 0 to below 2 pu, not {self.low_pu} to {self.high_pu}"
            )

    @property
    def outer_pu(self) -> tuple[float, float]:
        """The standard's outer limits, or those of the band where it is wider or there is no standard."""
        low_pu, high_pu = self.standard.outer_pu if self.standard else (self.low_pu, self.high_pu)
        return min(low_pu, self.low_pu), max(high_pu, self.high_pu)

    def violated(self, vm_pu: "np.ndarray") -> "np.ndarray":
        """Which magnitudes are outside."""
        return (vm_pu < self.low_pu) | (vm_pu > self.high_pu)
