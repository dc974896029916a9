"""What to simulate."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from gridse.errors import InputError

MeterSet = Literal["injections", "smart", "phasor"]
Zone = Literal["AEP", "COMED", "DOM", "DUQ", "PJME"]
MAX_HOURS = 10 * 8784
MAX_SCALE = 100


@dataclass(frozen=True)
class Scenario:
    """The options of a simulation. With the feeder, they fix every figure in it."""

    hours: int = 8760
    meters: MeterSet = "phasor"
    noise: float = 1.0
    """Scales the default deviations; 0 gives exact readings."""
    pv_scale: float = 1.0
    load_scale: float = 1.0
    seed: int = 0
    """Fixes customers, weather and PV siting."""
    noise_seed: int = 0
    """Fixes meter noise, and nothing else."""
    zone: Zone = "PJME"

    def __post_init__(self) -> None:
        faults = []
        if not 1 <= self.hours <= MAX_HOURS:
            faults.append(f"--hours must be from 1 to {MAX_HOURS:,}, not {self.hours}")
        for name, choices in (("meters", get_args(MeterSet)), ("zone", get_args(Zone))):
            if getattr(self, name) not in choices:
                faults.append(f"--{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("noise", "pv_scale", "load_scale"):
            if not 0 <= getattr(self, name) <= MAX_SCALE:
                faults.append(f"--{name.replace('_', '-')} must be from 0 to {MAX_SCALE}, not {getattr(self, name)}")
        for name in ("seed", "noise_seed"):
            if not 0 <= getattr(self, name) < math.pow(2, 63):
                faults.append(f"--{name.replace('_', '-')} must be a whole number from 0 to 2^63 - 1")
        if faults:
            raise InputError(*faults)
