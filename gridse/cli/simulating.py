"""`gridse simulate`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.files import check_outputs, staged
from gridse.simulation.scenario import Scenario

if TYPE_CHECKING:
    from gridse.simulation.simulate import Simulation

# What a utility has of a large feeder: 13 weeks of smart meters. A year of phasors would take tens of gigabytes.
LARGE_RUN: dict[str, Any] = {"hours": 13 * 7 * 24, "meters": "smart"}


@dataclass(frozen=True)
class Simulating:
    """Each field is an option of `simulate` and `run`."""

    hours: o.Hours = None
    meters: o.Meters = None
    noise: o.Noise = Scenario.noise
    pv_scale: o.PvScale = Scenario.pv_scale
    load_scale: o.LoadScale = Scenario.load_scale
    seed: o.Seed = Scenario.seed
    noise_seed: o.NoiseSeed = Scenario.noise_seed
    zone: o.Zone = Scenario.zone
    regulators: o.Regulators = Scenario.regulators
    smart_inverters: o.SmartInverters = Scenario.smart_inverters
    voltage_dependent: o.VoltageDependent = Scenario.voltage_dependent
    unmetered: o.Unmetered = Scenario.unmetered
    metered_phase: o.MeteredPhase = None
    unmetered_source: o.UnmeteredSource = Scenario.unmetered_source
    meter_class: o.MeterClass = Scenario.meter_class
    volt_step: o.VoltStep = Scenario.volt_step
    interval_means: o.IntervalMeans = Scenario.interval_means
    faults: o.Faults = None
    outages: o.Outages = None
    silences: o.Silences = None
    open_switches: o.Open = None
    close_switches: o.Close = None
    switch_hour: o.SwitchHour = Scenario.switch_hour
    load_profile: o.LoadProfile = None
    pv_profile: o.PvProfile = None
    date_order: o.DateOrder = None
    decimal: o.Decimal = None
    timezone: o.Timezone = None

    def inputs(self, feeder: str) -> list[Path]:
        """The files that no output may replace."""
        return [path for path in (Path(feeder), self.load_profile, self.pv_profile) if path is not None]

    def simulate(self, feeder: str, *, is_run: bool = False) -> "Simulation":
        """Simulate, and say how it went."""
        from gridse.evaluation.panel import is_large
        from gridse.simulation.profile_files import read_load_profile, read_pv_profile
        from gridse.simulation.simulate import open_feeder, simulate

        given = asdict(self)
        spelling = {name: given.pop(name) for name in ("date_order", "decimal", "timezone")}
        given |= {
            name: tuple(given[name] or ())
            for name in ("open_switches", "close_switches", "faults", "outages", "silences")
        }
        for name, read in (("load_profile", read_load_profile), ("pv_profile", read_pv_profile)):
            given[name] = given[name] and read(given[name], **spelling)
        scenario = Scenario(**{name: value for name, value in given.items() if value is not None})
        opened = open_feeder(feeder)
        if is_run and is_large(opened):
            scenario = replace(scenario, **{name: usual for name, usual in LARGE_RUN.items() if given[name] is None})
        simulation = simulate(opened, scenario)
        say(simulation.summary())
        return simulation


@with_option_groups
def simulate(
    *,
    feeder: o.Feeder,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the readings, the truth and the scenario.")],
    simulating: Simulating,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Simulate a synthetic history of meter readings on a feeder. Power flows are solved on the CPU."""
    from gridse.device import choose_device
    from gridse.simulation.store import FILES, write_simulation

    choose_device(device)
    check_outputs([out / name for name in FILES], overwrite=overwrite, inputs=simulating.inputs(feeder))
    simulation = simulating.simulate(feeder)
    with staged(out, overwrite=overwrite) as scratch:
        write_simulation(simulation, scratch)
    say([f"Wrote {out}"])
