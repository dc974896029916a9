"""What to simulate."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, get_args

from gridse.errors import InputError

if TYPE_CHECKING:
    from gridse.simulation.profile_files import Profile, Weather

MeterSet = Literal["injections", "smart", "phasor"]
Zone = Literal["AEP", "COMED", "DOM", "DUQ", "PJME"]
Phase = Literal["a", "b", "c"]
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
    regulators: Literal["fixed", "active"] = "fixed"
    unmetered: float = 0.0
    """The share of the buses with load or generation that have no customer's meter."""
    open_switches: tuple[str, ...] = ()
    close_switches: tuple[str, ...] = ()
    switch_hour: int = 0
    """The hour, from 0, at which those switches change."""
    load_profile: "Profile | None" = field(default=None, compare=False, repr=False)
    pv_profile: "Profile | Weather | None" = field(default=None, compare=False, repr=False)
    smart_inverters: bool = False
    """Adds a few PV plants without a meter, on IEEE 1547's volt-var and volt-watt curves."""
    meter_class: float = 0.0
    """Each meter has a constant gain error within this many percent."""
    volt_step: float = 0.0
    """Voltages are cut down to a multiple of this [pu], as whole volts are."""
    interval_means: bool = False
    """Powers are the mean of the hour that ends, while voltages are instants."""
    metered_phase: Phase | None = None
    """Only this phase's customers have meters."""
    unmetered_source: bool = False
    """Neither the source nor the feeder head has a meter."""
    faults: tuple[str, ...] = ()
    """Lasting faults of meters, each as KIND:BUS[=VALUE][@HOUR]."""
    voltage_dependent: bool = False
    """Every load draws less at a lower voltage."""
    outages: tuple[str, ...] = ()
    """Each as LINE@HOUR+HOURS. The buses below that line then have no voltage, and their meters are silent."""
    silences: tuple[str, ...] = ()
    """The same for lost communication, in which the customers keep their supply."""

    @property
    def given_buses(self) -> set[str]:
        """The labels that the load profile gives a power for."""
        profile = self.load_profile
        return set(map(str, profile.table)) if profile and profile.per_customer and profile.unit else set()

    def options(self) -> dict[str, Any]:
        """Everything but the profiles."""
        return {part.name: getattr(self, part.name) for part in fields(self) if part.compare}

    def __post_init__(self) -> None:
        faults = []
        if not 1 <= self.hours <= MAX_HOURS:
            faults.append(f"--hours must be from 1 to {MAX_HOURS:,}, not {self.hours}")
        for name, choices in (
            ("meters", get_args(MeterSet)),
            ("zone", get_args(Zone)),
            ("regulators", ("fixed", "active")),
        ):
            if getattr(self, name) not in choices:
                faults.append(f"--{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("noise", "pv_scale", "load_scale"):
            if not 0 <= getattr(self, name) <= MAX_SCALE:
                faults.append(f"--{name.replace('_', '-')} must be from 0 to {MAX_SCALE}, not {getattr(self, name)}")
        for name in ("seed", "noise_seed"):
            if not 0 <= getattr(self, name) < 2**63:
                faults.append(f"--{name.replace('_', '-')} must be a whole number from 0 to 2^63 - 1")
        if not 0 <= self.meter_class <= 10:
            faults.append(f"--meter-class must be from 0 to 10 percent, not {self.meter_class}")
        if not 0 <= self.volt_step <= 0.1:
            faults.append(f"--volt-step must be from 0 to 0.1 pu, not {self.volt_step}")
        if self.metered_phase not in (None, *get_args(Phase)):
            faults.append(f"--metered-phase must be a, b or c, not {self.metered_phase!r}")
        if not 0 <= self.unmetered < 1:
            faults.append(f"--unmetered must be a share from 0 to below 1, not {self.unmetered}")
        if not 0 <= self.switch_hour < max(self.hours, 1):
            faults.append(f"--switch-hour must be from 0 to below --hours, not {self.switch_hour}")
        if self.switch_hour and not (self.open_switches or self.close_switches):
            faults.append("--switch-hour needs a switch to --open or --close")
        if faults:
            raise InputError(*faults)
