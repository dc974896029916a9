"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

REPORT_FILES = ("results.json", "report.html")

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `gridse train` wrote.")]
Readings = Annotated[Path, Argument(metavar="READINGS", help="A readings table.")]
Live = Annotated[list[str] | None, Option(metavar="BUS", help="A bus whose meter reports in real time; repeat it.")]
Ratings = Annotated[Path | None, Option(metavar="FILE", help="What lines and transformers may carry, in kVA or A.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute; auto is CUDA where there is one.")]
ReportFolder = Annotated[Path, Option(metavar="DIR", help="Where to write results.json and report.html.")]
Steps = Annotated[int | None, Option(help="Training steps of the DipDNN.  [default: 2000]")]
Baselines = Annotated[bool, Option(help="Train regression, the MLP and a DipDNN without the twin to compare with.")]

Feeder = Annotated[
    str, Option(metavar="NAME|FILE", help="bus8, ieee123, ieee123-3ph, or a pandapower, MATPOWER or OpenDSS file.")
]
Hours = Annotated[int | None, Option(help="The length of the history.  [default: 8760; 2184 in a large run]")]
Meters = Annotated[
    Literal["injections", "smart", "phasor"] | None,
    Option(help="Which meters the history has.  [default: phasor; smart in a large run]"),
]
Noise = Annotated[float, Option(help="Scales the default deviations; 0 gives exact readings.")]
PvScale = Annotated[float, Option(help="Scales the PV.")]
LoadScale = Annotated[float, Option(help="Scales the loads.")]
Seed = Annotated[int, Option(help="Fixes customers, weather and PV siting.")]
NoiseSeed = Annotated[int, Option(help="Fixes the meter noise, and nothing else.")]
Zone = Annotated[Literal["AEP", "COMED", "DOM", "DUQ", "PJME"], Option(help="The PJM zone whose style the load has.")]
Regulators = Annotated[Literal["fixed", "active"], Option(help="Whether the regulators move their taps.")]
SmartInverters = Annotated[
    bool, Option("--smart-inverters", help="Add PV plants without a meter, on volt-var and volt-watt curves.")
]
VoltageDependent = Annotated[bool, Option("--voltage-dependent", help="Every load draws less at a lower voltage.")]
Unmetered = Annotated[float, Option(metavar="SHARE", help="The share of customers without a meter.")]
MeterClass = Annotated[float, Option(metavar="PERCENT", help="Each meter has a constant gain error within this.")]
VoltStep = Annotated[float, Option(metavar="PU", help="Cut voltages down to a multiple of this, as whole volts are.")]
IntervalMeans = Annotated[bool, Option("--interval-means", help="Powers are hourly means, and voltages instants.")]
MeteredPhase = Annotated[Literal["a", "b", "c"] | None, Option(help="Only this phase's customers have meters.")]
UnmeteredSource = Annotated[bool, Option("--unmetered-source", help="The source has no row in the readings.")]
Faults = Annotated[
    list[str] | None,
    Option("--fault", metavar="KIND:BUS[=VALUE][@HOUR]", help="A meter's lasting fault, such as stuck:66@4000."),
]
Outages = Annotated[list[str] | None, Option("--outage", metavar="LINE@HOUR+HOURS", help="Cut off what a line feeds.")]
Silences = Annotated[
    list[str] | None, Option("--silence", metavar="LINE@HOUR+HOURS", help="Lose the readings below a line.")
]
Open = Annotated[list[str] | None, Option("--open", metavar="SWITCH", help="A switch to open; repeat it for several.")]
Close = Annotated[list[str] | None, Option("--close", metavar="SWITCH", help="A switch to close.")]
SwitchHour = Annotated[int, Option(help="The hour, from 0, at which those switches change.")]
LoadProfile = Annotated[Path | None, Option(metavar="FILE", help="PJM load, or a table with a column a customer.")]
PvProfile = Annotated[Path | None, Option(metavar="FILE", help="PJM solar, TMY3 weather, or a table of PV output.")]

SourceBus = Annotated[list[str] | None, Option(metavar="BUS", help="The infeed; repeat it for several.")]
DateOrder = Annotated[Literal["day-first", "month-first"] | None, Option(help="Settles dates such as 01/02/2024.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="Settles numbers such as 1,234.")]
Timezone = Annotated[
    str | None,
    Option(metavar="ZONE", help="The feeder's, and that of timestamps without an offset, such as Europe/Berlin."),
]
PowerUnit = Annotated[Literal["mw", "kw"] | None, Option(help="What the p_mw and q_mvar columns really hold.")]
Sign = Annotated[Literal["consumption", "generation"] | None, Option(help="Which is positive at a bus.")]
PowerStd = Annotated[float, Option(help="Default deviation of power and current, as a share of the reading.")]
VmStd = Annotated[float, Option(help="Default deviation of a voltage, in pu.")]
SourceVmStd = Annotated[float, Option(help="Default deviation of the source's voltage, in pu.")]
VaStd = Annotated[float, Option(help="Default deviation of an angle, in mrad.")]
