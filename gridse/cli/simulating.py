"""`gridse simulate`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import say
from gridse.files import check_outputs, staged
from gridse.simulation.scenario import Scenario

if TYPE_CHECKING:
    from gridse.simulation.simulate import Simulation


@dataclass(frozen=True)
class Simulating:
    """Each field is an option of `simulate` and `run`."""

    hours: o.Hours = Scenario.hours
    meters: o.Meters = Scenario.meters
    noise: o.Noise = Scenario.noise
    pv_scale: o.PvScale = Scenario.pv_scale
    load_scale: o.LoadScale = Scenario.load_scale
    seed: o.Seed = Scenario.seed
    noise_seed: o.NoiseSeed = Scenario.noise_seed
    zone: o.Zone = Scenario.zone

    def simulate(self, feeder: str) -> "Simulation":
        """Simulate, and say how it went."""
        scenario = Scenario(**asdict(self))
        from gridse.simulation.simulate import simulate

        simulation = simulate(feeder, scenario)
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
    from gridse.estimation.device import choose_device
    from gridse.simulation.store import FILES, write_simulation

    choose_device(device)
    check_outputs([out / name for name in FILES], overwrite=overwrite, inputs=[Path(feeder)])
    simulation = simulating.simulate(feeder)
    with staged(out) as scratch:
        write_simulation(simulation, scratch)
    say([f"Wrote {out}"])
