"""The report of a validation or stress test."""

from collections.abc import Sequence
from dataclasses import replace

from gridse.estimation.outcome import most_rejected
from gridse.evaluation.findings import Findings
from gridse.evaluation.scores import Record
from gridse.pages import plots
from gridse.pages.charts import lines
from gridse.pages.page import Block, Page, Table, cell
from gridse.pages.phase_plots import phase_blocks
from gridse.pages.verdict import case_in_words, verdict
from gridse.tables.schema import Node

METHODS = {
    "refined": "gridse's default: the twin's estimate from every reading, with the DipDNN's share in what it guesses.",
    "analytic": "The DipDNN's closed-form inverse alone. The twin taught it on operating points beyond the history.",
    "twin": "The learned twin's power flow alone.",
    "untaught": "The DipDNN trained on the history with the same labels, but without the twin's sweep or its teaching.",
    "regression": "Ridge regression from injections to voltages, on those labels.",
    "readings-regression": "Ridge regression on every reading that gridse got, and with --live on the time too.",
    "mlp": "Two hidden layers of 256 on top of that regression.",
    "wls": "Weighted least squares (power-grid-model), given the network; in a simulation, the true one. "
    "It gets gridse's readings except currents, transformers' flows and a source's own P and Q.",
    "wls-wrong-network": "The same, with each line's impedance off by up to 30%.",
}
COLUMNS = {
    "error_pu": ("error [pu]", "{:.1e}"),
    "vm_rms_pu": ("|V| RMS [pu]", "{:.1e}"),
    "vm_worst_pu": ("|V| worst [pu]", "{:.1e}"),
    "va_rms_degree": ("angle RMS [°]", "{:.1e}"),
    "va_worst_degree": ("angle worst [°]", "{:.1e}"),
    "vm_coverage": ("|V| in 95% bar", "{:.1%}"),
    "va_coverage": ("angle in 95% bar", "{:.1%}"),
    "missed_violations": ("missed violations", "{:,}"),
    "false_violations": ("false violations", "{:,}"),
    "failed_snapshots": ("failed snapshots", "{:,}"),
}


def findings_page(findings: Findings) -> Page:
    """Lay the findings out."""
    page = Page(findings.title, verdict(findings), findings.results())
    for meters in dict.fromkeys(record["meters"] for record in findings.scores):
        records = [record for record in findings.scores if record["meters"] == meters]
        page.headline.append(_pivot(f"Error [pu] from {meters} readings", records, "method", "error_pu"))
    if findings.scores:
        used = [[name, text] for name, text in METHODS.items() if any(r["method"] == name for r in findings.scores)]
        page.sections["Methods side by side"] = [
            "Error is the RMS distance between estimated and true phasors, over all buses. Only refined, "
            "wls and readings-regression use voltage and flow readings; the other methods see the injections and the "
            "source's voltmeter.",
            *page.headline,
            *(f"{name}: {text}" for name, text in used),
        ]
    if findings.predictions:
        page.headline.append(_predictions("The highest predicted voltages", findings.predictions, 10))
        page.sections["Predicted voltages"] = [
            *page.headline,
            replace(_predictions("All buses", findings.predictions, None), folded=True),
        ]
    for case in findings.details:
        page.sections[f"{case_in_words(case)} ({case})"] = _case(findings, case)
    compared = {case: detail for case, detail in findings.details.items() if detail.reference is not None}
    across = [plots.calibration(compared)] if compared else []
    if findings.sweep:
        axes = "PV, as a multiple of the history's", "error [pu]"
        across.append(
            lines("Error against PV, from exact injections", findings.sweep, "pv_scale", "error_pu", "method", axes)
        )
    page.sections["Error bars and extrapolation"] = [across] if across else []
    page.sections["The model"] = _model(findings)
    page.sections["Notes"] = list(findings.notes)
    return page


def _case(findings: Findings, case: str) -> list[Block]:
    detail = findings.details[case]
    facts = next(record for record in findings.cases if record["case"] == case)
    blocks: list[Block] = [f"From {detail.meters} readings. " + " ".join(detail.outcome.summary())]
    if "reverse_flow_hours" in facts:
        blocks.append(
            f"True voltages run from {facts['vm_min_pu']:.3f} to {facts['vm_max_pu']:.3f} pu, and the feeder "
            f"exports in {facts['reverse_flow_hours']:,} hours."
        )
    for meters in dict.fromkeys(record["meters"] for record in findings.scores if record["case"] == case):
        records = [record for record in findings.scores if (record["case"], record["meters"]) == (case, meters)]
        title = (
            f"From {meters} readings ({records[0]['violations']:,} bus-snapshots lie outside "
            f"{findings.limits.low_pu:g} to {findings.limits.high_pu:g} pu)"
        )
        rows = [[r["method"], *(cell(r[key], form) for key, (_, form) in COLUMNS.items())] for r in records]
        blocks.append(
            Table(title, ["method", *(name for name, _ in COLUMNS.values())], rows, folded=meters != detail.meters)
        )
    blocks.append(plots.case_plots(detail, findings.limits, findings.feeder_map))
    blocks += phase_blocks(detail, findings.feeder_map, findings.estimator.layout.source_buses)
    if len(counts := most_rejected(detail.outcome.rejected).head(10)):
        rows = [[str(meter), f"{count:,}"] for meter, count in counts.items()]
        blocks.append(Table("Meters most often set aside", ["meter", "snapshots"], rows))
    return blocks


def _model(findings: Findings) -> list[Block]:
    estimator = findings.estimator
    weight, notes = estimator.twin_weight, estimator.notes
    blocks: list[Block] = [
        f"Trained on {notes['snapshots']:,} snapshots, with {notes['readings_set_aside']:,} readings set aside; every "
        "fifth week was held out. The DipDNN was also taught by the twin, on operating points beyond the history.",
        f"The learned mixture weight of the forward model is {weight:.4f} for the twin and {1 - weight:.4f} for the "
        f"DipDNN. In the refined estimate, the DipDNN earned a share of {estimator.dipdnn_share:.2f}.",
    ]
    if findings.forward:
        blocks += [
            _pivot(
                "Forward model: relative error of power, from exact voltages",
                findings.forward,
                "branch",
                "relative_error",
            ),
            "Powers follow from tiny differences of voltage, so a model learned from noisy readings is far less exact "
            "forwards than in the inverse.",
        ]
    return [*blocks, plots.training_curves(notes["curve"])]


def _predictions(title: str, records: Sequence[Record], most: int | None) -> Table:
    rows = [
        [
            str(Node(r["bus"], r["phase"])),
            f"{r['vm_max_before_pu']:.4f}",
            f"{r['vm_max_pu']:.4f} ± {plots.SIGMAS_95 * r['vm_max_pu_std']:.4f}",
            f"{r['violations_before']:,}",
            f"{r['violations']:,} ({r['sure_violations']:,} to {r['possible_violations']:,})",
        ]
        for r in sorted(records, key=lambda record: -record["vm_max_pu"])[:most]
    ]
    return Table(title, ["bus", "peak before [pu]", "peak after [pu]", "violations before", "violations after"], rows)


def _pivot(title: str, records: Sequence[Record], row_key: str, value_key: str) -> Table:
    cases, names = (list(dict.fromkeys(record[key] for record in records)) for key in ("case", row_key))
    values = {(record[row_key], record["case"]): record[value_key] for record in records}
    return Table(
        title,
        [row_key, *cases],
        [[name, *(cell(values.get((name, case)), "{:.1e}") for case in cases)] for name in names],
    )
