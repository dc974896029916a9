"""What the user says about the exports."""

from dataclasses import dataclass
from typing import Literal, get_args

import pandas as pd

from gridse.errors import InputError
from gridse.tables.local_time import find_zone
from gridse.tables.numbers import DecimalMark
from gridse.tables.timestamps import DateOrder

Stamps = Literal["ending", "beginning"]
EnergyKind = Literal["interval", "cumulative"]

SECOND_NS = 10**9
MINUTE_NS = 60 * SECOND_NS
HOUR_NS = 60 * MINUTE_NS
DAY_NS = 24 * HOUR_NS


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `import_exports`, checked."""

    timezone: str | None
    interval: str | None
    stamps: Stamps | None
    energy: EnergyKind | None
    source_buses: tuple[str, ...]
    date_order: DateOrder | None
    decimal: DecimalMark | None

    def __post_init__(self) -> None:
        choices = {
            "--stamps": (self.stamps, get_args(Stamps)),
            "--energy": (self.energy, get_args(EnergyKind)),
            "--date-order": (self.date_order, get_args(DateOrder)),
            "--decimal": (self.decimal, get_args(DecimalMark)),
        }
        faults = [
            f"{option} must be {' or '.join(map(repr, allowed))}, not {value!r}"
            for option, (value, allowed) in choices.items()
            if value not in (None, *allowed)
        ]
        if self.interval is not None and (self.interval_ns < SECOND_NS or DAY_NS % self.interval_ns):
            faults.append(f"--interval must divide a day, as 15min and 1h do, and {self.interval!r} does not")
        if self.timezone is not None:
            try:
                find_zone(self.timezone)
            except InputError as error:
                faults += error.faults
        if faults:
            raise InputError(*faults)

    @property
    def interval_ns(self) -> int:
        """The length of the result's intervals, or 0 if no length of time is given."""
        try:
            return max(pd.Timedelta(str(self.interval).lower()).value, 0)
        except (ValueError, OverflowError):
            return 0


def duration(length_ns: int) -> str:
    """A length of time as `--interval` takes it."""
    for unit_ns, unit in ((HOUR_NS, "h"), (MINUTE_NS, "min")):
        if length_ns % unit_ns == 0:
            return f"{length_ns // unit_ns}{unit}"
    return f"{length_ns / SECOND_NS:g}s"
