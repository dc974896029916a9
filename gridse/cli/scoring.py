"""`gridse run`, `gridse validate` and `gridse stress`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import show
from gridse.cli.reading import Reading
from gridse.cli.simulating import Simulating
from gridse.errors import InputError
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    from gridse.evaluation.findings import Findings

REPORT_FILES = ("results.json", "report.html")
MODEL, SIMULATION = "model.safetensors", "simulation"


@with_option_groups
def run(
    *,
    feeder: o.Feeder = "ieee123",
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write everything.  [default: out/FEEDER]")] = None,
    simulating: Simulating,
    steps: o.Steps = o.STEPS,
    vm_min: o.VmMin = 0.95,
    vm_max: o.VmMax = 1.05,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Simulate a feeder, train on its readings, validate, stress at 3x PV, and report."""
    from gridse.estimation.device import choose_device
    from gridse.estimation.settings import Settings
    from gridse.evaluation.job import run_job
    from gridse.evaluation.scores import Limits
    from gridse.report.findings_page import findings_page
    from gridse.simulation.store import FILES, write_simulation

    out = out or Path("out", Path(feeder).stem)
    outputs = [out / name for name in (*REPORT_FILES, MODEL)] + [out / SIMULATION / name for name in FILES]
    check_outputs(outputs, overwrite=overwrite, inputs=[Path(feeder)])
    options = Settings(steps=steps), Limits(vm_min, vm_max), choose_device(device)
    simulation = simulating.simulate(feeder)
    findings = run_job(simulation, *options)
    page = findings_page(findings)
    with staged(out) as scratch:
        write_simulation(simulation, scratch / SIMULATION)
        findings.estimator.save(scratch / MODEL)
        page.write(scratch)
    show(page, out)


@with_option_groups
def validate(
    model: o.ModelFile,
    readings: Annotated[Path, Argument(metavar="READINGS", help="A readings table, or a simulation's folder.")],
    *,
    truth: Annotated[
        Path | None, Option(metavar="TRUTH", help="Exact voltages. Without them, voltmeters are withheld in turn.")
    ] = None,
    network: Annotated[Path | None, Option(metavar="FILE", help="A network, for least squares and the map.")] = None,
    out: o.ReportFolder = Path("out", "validate"),
    baselines: o.Baselines = True,
    vm_min: o.VmMin = 0.95,
    vm_max: o.VmMax = 1.05,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Score a model on the snapshots that its training never used, beside other methods."""
    from gridse.estimation.estimator import load
    from gridse.evaluation import validation
    from gridse.evaluation.findings import Findings
    from gridse.evaluation.scores import Limits
    from gridse.simulation import store
    from gridse.simulation.simulate import open_feeder
    from gridse.tables.snapshots import Snapshots

    check_outputs([out / name for name in REPORT_FILES], overwrite=overwrite)
    findings = Findings(
        f"Validation of {model.name} on {readings.name}", load(model, device=device), Limits(vm_min, vm_max)
    )
    if readings.is_dir():
        folder, findings.synthetic = store.read_stored(readings).folder, True
        readings, truth, network = (
            folder / store.READINGS,
            truth or folder / store.TRUTH,
            network or folder / store.NETWORK,
        )
    read, exact = reading.snapshots(readings, findings.estimator), None
    if truth is not None:
        table, faults = reading.parse(truth)
        if faults:
            raise InputError(*faults)
        exact = Snapshots.from_table(table)
    feeder = None if network is None else open_feeder(network)
    validation.validate(findings, read, exact, feeder, baselines=baselines)
    _report(findings, out)


@with_option_groups
def stress(
    model: o.ModelFile,
    history: Annotated[Path, Argument(metavar="SIMULATION_DIR", help="The simulation that the model was trained on.")],
    *,
    pv_scale: Annotated[float, Option(help="A multiple of the history's PV.")] = 3.0,
    load_scale: Annotated[float, Option(help="A multiple of the history's load.")] = 1.0,
    out: o.ReportFolder = Path("out", "stress"),
    baselines: o.Baselines = True,
    vm_min: o.VmMin = 0.95,
    vm_max: o.VmMax = 1.05,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Test a model at more PV or load than it was trained on."""
    from gridse.estimation.estimator import load
    from gridse.evaluation.findings import Findings
    from gridse.evaluation.scores import Limits
    from gridse.evaluation.stress import stress_stored
    from gridse.simulation.store import READINGS, read_stored

    check_outputs([out / name for name in REPORT_FILES], overwrite=overwrite)
    findings = Findings(
        f"Stress test of {model.name} on {history.name}", load(model, device=device), Limits(vm_min, vm_max)
    )
    stored = read_stored(history)
    readings = reading.snapshots(history / READINGS, findings.estimator)
    stress_stored(findings, stored, readings if baselines else None, pv_scale, load_scale)
    _report(findings, out)


def _report(findings: "Findings", out: Path) -> None:
    from gridse.report.findings_page import findings_page

    page = findings_page(findings)
    with staged(out) as scratch:
        page.write(scratch)
    show(page, out)
