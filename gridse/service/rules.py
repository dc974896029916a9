"""The options that hold for all feeders of a service."""

from dataclasses import dataclass, field
from typing import Any

from gridse.errors import InputError
from gridse.tables.conventions import Conventions
from gridse.tables.schema import Deviations, Limits

# A lasting change too weak to show in so many snapshots moves no voltage by more than two thirds of a meter's noise.
WINDOW = 32


@dataclass(frozen=True)
class Rules:
    """How readings are read, when a snapshot closes, and how much is kept."""

    wait_s: float = 10.0
    round_s: float = 0.0
    keep: int = 2000
    """Closed snapshots of each feeder."""
    most_bytes: int = 16_000_000
    """In one request, message or watched file."""
    limits: Limits = field(default_factory=Limits)
    deviations: Deviations = field(default_factory=Deviations)
    conventions: Conventions = field(default_factory=Conventions)
    spelling: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(("date_order", "decimal", "timezone")))

    def __post_init__(self) -> None:
        faults = [
            f"{name} must be from 0 to 86,400 seconds"
            for name, seconds in (("--wait", self.wait_s), ("--round", self.round_s))
            if not 0 <= seconds <= 86_400
        ]
        if self.keep < WINDOW:
            faults.append(f"--keep must be at least {WINDOW}")
        if faults:
            raise InputError(*faults)
