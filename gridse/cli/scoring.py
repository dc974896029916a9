"""`gridse run`, `gridse validate` and `gridse stress`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.printing import show
from gridse.cli.reading import Band, Reading
from gridse.cli.simulating import Simulating
from gridse.errors import InputError
from gridse.files import check_outputs, staged

if TYPE_CHECKING:
    from gridse.estimation.outcome import Outcome
    from gridse.evaluation.findings import Findings
    from gridse.pages.page import Page

MODEL, SIMULATION, PREDICTED = "model.safetensors", "simulation", "states.parquet"


@with_option_groups
def run(
    *,
    feeder: o.Feeder = "ieee123",
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write everything.  [default: out/FEEDER]")] = None,
    simulating: Simulating,
    steps: o.Steps = None,
    band: Band,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Simulate a feeder, train on its readings, validate, stress at 3x PV, and report."""
    from gridse.device import choose_device
    from gridse.evaluation.job import Job
    from gridse.learn.settings import Settings
    from gridse.pages.findings_page import findings_page
    from gridse.pages.model_files import model_paths, write_model_files
    from gridse.simulation.store import FILES, write_simulation

    out = out or Path("out", Path(feeder).stem)
    outputs = [
        *(out / name for name in o.REPORT_FILES),
        *model_paths(out / MODEL),
        *(out / SIMULATION / name for name in FILES),
    ]
    check_outputs(outputs, overwrite=overwrite, inputs=simulating.inputs(feeder))
    job = Job(Settings(steps=steps), band.limits, choose_device(device))
    simulation = simulating.simulate(feeder, is_run=True)
    findings = job.run(simulation)
    page = findings_page(findings)
    with staged(out, overwrite=overwrite) as scratch:
        write_simulation(simulation, scratch / SIMULATION)
        write_model_files(findings.estimator, scratch / MODEL)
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
    live: o.Live = None,
    out: o.ReportFolder = Path("out", "validate"),
    baselines: o.Baselines = True,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Score a model on the snapshots that its training never used, beside other methods."""
    from gridse.evaluation import validation
    from gridse.evaluation.findings import Findings
    from gridse.simulation import store
    from gridse.simulation.simulate import open_feeder
    from gridse.studies.models import open_model
    from gridse.tables.snapshots import Snapshots

    check_outputs([out / name for name in o.REPORT_FILES], overwrite=overwrite)
    findings = Findings(f"Validation of {model.name} on {readings.name}", open_model(model, device=device), band.limits)
    feeder = None if network is None else open_feeder(network)
    if readings.is_dir():
        stored, findings.synthetic = store.read_stored(readings), True
        readings, truth, feeder = readings / store.READINGS, truth or readings / store.TRUTH, feeder or stored.feeder()
    study, exact = reading.study(findings.estimator, readings, device), None
    findings.estimator = study.estimator  # a network's is that of these readings
    if truth is not None:
        table, faults = reading.parse(truth)
        if faults:
            raise InputError(*faults)
        exact = Snapshots.of(table)
    validation.validate(findings, study.readings, exact, feeder, baselines=baselines, live=live or ())
    _report(findings, out, overwrite)


@with_option_groups
def stress(
    model: o.ModelFile,
    history: Annotated[
        Path, Argument(metavar="SIMULATION_DIR|READINGS", help="A simulation's folder, or real readings.")
    ],
    *,
    pv_scale: Annotated[float, Option(help="A multiple of the simulation's PV, or of the --pv-table.")] = 3.0,
    load_scale: Annotated[float, Option(help="A multiple of the history's load.")] = 1.0,
    add_pv: Annotated[
        list[str] | None, Option(metavar="BUS=KW", help="New PV to add to readings; repeat it for several.")
    ] = None,
    add_export: Annotated[
        list[str] | None, Option(metavar="BUS=KW", help="A new plant that exports this in every snapshot; repeat it.")
    ] = None,
    add_load: Annotated[
        list[str] | None, Option(metavar="BUS=KW", help="A new load that draws this in every snapshot; repeat it.")
    ] = None,
    pv_table: Annotated[
        Path | None, Option(metavar="FILE", help="The output of the PV that the readings contain, by bus.")
    ] = None,
    opened: Annotated[
        list[str] | None, Option("--open", metavar="LINE", help="A switch, line or capacitor to open; repeat it.")
    ] = None,
    closed: Annotated[
        list[str] | None, Option("--close", metavar="LINE", help="An open tie or a capacitor to close; repeat it.")
    ] = None,
    pv_profile: o.PvProfile = None,
    ratings: o.Ratings = None,
    out: o.ReportFolder = Path("out", "stress"),
    baselines: o.Baselines = True,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Test a model at more PV or load than it has seen. Given readings, predict their voltages with more."""
    from gridse.evaluation.findings import Findings
    from gridse.evaluation.stress import stress_stored
    from gridse.evaluation.what_if import record_change
    from gridse.simulation.store import READINGS, read_stored
    from gridse.studies.models import open_model

    check_outputs([out / name for name in (*o.REPORT_FILES, PREDICTED)], overwrite=overwrite, inputs=[history])
    findings = Findings(f"Stress test of {model.name} on {history.name}", open_model(model, device=device), band.limits)
    is_added = bool(add_pv or add_export or add_load or pv_table)
    if opened or closed:
        from gridse.pages.transfer_page import transfer_page

        if is_added or load_scale != 1 or ratings:
            raise InputError("--open and --close predict the readings as they are; leave out the other changes")
        study = reading.study(findings.estimator, history / READINGS if history.is_dir() else history, device)
        transfer = study.transfer(opened or [], closed or [])
        _write(transfer_page(f"Switching on {history.name}", transfer, band.limits), out, overwrite, transfer.after)
        return
    if history.is_dir():
        if is_added or pv_profile or ratings:
            raise InputError(
                "--add-pv, --add-export, --add-load, --pv-table, --pv-profile and --ratings go with readings, "
                "not with a simulation"
            )
        stored, study = read_stored(history), reading.study(findings.estimator, history / READINGS, device)
        stress_stored(findings, stored, study.readings if baselines else None, pv_scale, load_scale)
        _report(findings, out, overwrite)
        return
    study = reading.study(findings.estimator, history, device)
    if not is_added and load_scale == 1:
        raise InputError(
            "readings do not tell PV from load: give new PV with --add-pv BUS=KW, a new load with --add-load BUS=KW, "
            "or the PV to scale with --pv-table"
        )
    change = study.stress(
        add_pv=_capacities_kw(add_pv or [], "--add-pv"),
        add_export=_capacities_kw(add_export or [], "--add-export"),
        add_load=_capacities_kw(add_load or [], "--add-load"),
        pv_profile=pv_profile,
        pv_table=pv_table,
        pv_scale=pv_scale,
        load_scale=load_scale,
        ratings=ratings,
    )
    record_change(findings, change)
    _report(findings, out, overwrite, change.outcome)


def _capacities_kw(entries: list[str], option: str) -> dict[str, float]:
    capacities_kw: dict[str, float] = {}
    for entry in entries:
        if not (match := re.fullmatch(r"(.+)=\s*(\d+\.?\d*|\.\d+)\s*(?:kw)?", entry.strip(), re.IGNORECASE)):
            raise InputError(
                f"{option} takes a bus and a size in kW that is not negative, such as 66=250, not {entry!r}"
            )
        capacities_kw[match[1].strip()] = capacities_kw.get(match[1].strip(), 0.0) + float(match[2])
    return capacities_kw


def _report(findings: "Findings", out: Path, overwrite: bool, predicted: "Outcome | None" = None) -> None:
    from gridse.pages.findings_page import findings_page

    _write(findings_page(findings), out, overwrite, predicted)


def _write(page: "Page", out: Path, overwrite: bool, predicted: "Outcome | None") -> None:
    from gridse.tables.writers import write_table

    with staged(out, overwrite=overwrite) as scratch:
        page.write(scratch)
        if predicted is not None:
            write_table(predicted.states(), scratch / PREDICTED)
    show(page, out)
