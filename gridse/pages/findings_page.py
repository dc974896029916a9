"""The report of a validation or stress test."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from gridse.estimation.outcome import most_rejected
from gridse.evaluation.findings import Findings
from gridse.evaluation.scores import Record
from gridse.evaluation.stress import EXACT_METERS
from gridse.pages import plots
from gridse.pages.charts import lines
from gridse.pages.methods import METHODS
from gridse.pages.page import Block, Page, Plot, Table, cell, shown_rows
from gridse.pages.picture import Picture
from gridse.pages.questions import QUESTIONS, answers, runs_of
from gridse.pages.verdict import case_in_words, verdict
from gridse.tables.schema import SIGMAS_95, Node

READINGS = {
    "injections": "the powers and the source's voltage, as read",
    EXACT_METERS: "exact powers and source voltage",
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
LOADING = {
    "line or transformer": "{line}",
    "phase": "{phase}",
    "peak before": "{loading_percent_before:.0f}%",
    "peak after": "{loading_percent:.0f} ± {bar:.0f}%",
    "overloads after": "{overloads:,} ({sure_overloads:,} to {possible_overloads:,})",
}


def findings_page(findings: Findings) -> Page:
    """Lay the findings out. Those of a whole run open with its two questions."""
    page = Page(findings.title, verdict(findings), findings.results())
    picture, folded = Picture(findings.estimator, findings.feeder_map), list[Block]()
    for meters in dict.fromkeys(record["meters"] for record in findings.scores):
        records = _named([record for record in findings.scores if record["meters"] == meters])
        source = READINGS.get(meters, f"{meters} readings")
        page.headline.append(_pivot(f"Error [pu] from {source}", records, "method", "error_pu"))
    if findings.scores:
        used = [list(one) for name, one in METHODS.items() if any(r["method"] == name for r in findings.scores)]
        folded += [
            "Error is the RMS distance between estimated and true phasors, over all buses. Only gridse, least squares "
            "and the regression on all readings use voltmeters and flow meters. The other methods see the powers and "
            "the source's voltmeter.",
            Table("What each method is", ["method", "meaning"], used, folded=True),
        ]
    shown = 1
    if findings.scenario:
        runs, shown = runs_of(page.results), len(QUESTIONS)
        page.verdict[:0] = answers(runs)
        page.headline[:0] = [question.table(runs) for question in QUESTIONS]
    if findings.predictions and findings.details:
        page.headline.append(_predictions("The voltages nearest to a limit", findings, 10))
        folded.append(replace(_predictions("All buses", findings, None), folded=True))
    if findings.loading:
        loading = pd.DataFrame(findings.loading).assign(bar=lambda rows: SIGMAS_95 * rows["loading_percent_std"])
        page.headline.append(shown_rows("The most loaded equipment", loading, LOADING, 10))
    folded += [replace(table, folded=True) for table in page.headline[shown:]]
    page.headline = page.headline[:shown] if findings.scenario else page.headline
    # The last case that only raises the PV is the one that a stress test is about.
    lead = next((case for case in reversed(findings.details) if "load" not in case), next(iter(findings.details), None))
    if lead is not None:
        detail = findings.details[lead]
        drawn = [*plots.by_node(detail), *plots.pictures(detail, findings.limits, picture), *_sweep(findings)]
        page.sections["At a glance"] = [*page.headline[:shown], f"{case_in_words(lead)}:", drawn, *folded]
    for case, detail in findings.details.items():
        page.sections[f"{case_in_words(case)} ({case})"] = [
            plots.case_plots(detail, findings.limits, picture),
            *plots.unbalance_sentences(detail),
            *_case(findings, case),
        ]
    compared = {case: detail for case, detail in findings.details.items() if detail.reference is not None}
    page.sections["Error bars"] = [[plots.calibration(compared)]] if compared else []
    page.sections["The model"] = _model(findings)
    page.sections["Notes"] = list(findings.notes)
    return page


def _sweep(findings: Findings) -> list[Plot]:
    title, axes = "Error against PV, from exact powers", ("PV, as a multiple of the history's", "error [pu]")
    return [lines(title, _named(findings.sweep), "pv_scale", "error_pu", "method", axes)] if findings.sweep else []


def _named(records: Sequence[Record]) -> list[Record]:
    return [record | {"method": METHODS[record["method"]].name} for record in records]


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
        rows = [[r["method"], *(cell(r[key], form) for key, (_, form) in COLUMNS.items())] for r in _named(records)]
        blocks.append(Table(title, ["method", *(name for name, _ in COLUMNS.values())], rows, folded=True))
    if len(counts := most_rejected(detail.outcome.rejected).head(10)):
        rows = [[str(meter), f"{count:,}"] for meter, count in counts.items()]
        blocks.append(Table("Meters most often set aside", ["meter", "snapshots"], rows, folded=True))
    return blocks


def _model(findings: Findings) -> list[Block]:
    estimator = findings.estimator
    weight, notes = estimator.twin_weight, estimator.notes
    blocks: list[Block] = [
        f"Trained on {notes['snapshots']:,} snapshots, with {notes['readings_set_aside']:,} readings set aside; every "
        "fifth week was held out. The DipDNN was also taught by the twin, on operating points beyond the history.",
        f"The learned mixture weight of the forward model is {weight:.4f} for the twin and {1 - weight:.4f} for the "
        f"DipDNN. Where the twin has to guess a tap or a load, the estimate moves {estimator.dipdnn_share:.0%} of the "
        "way to what the DipDNN predicts.",
    ]
    if findings.forward:
        title = "Forward model: relative error of power, from exact voltages"
        blocks += [
            replace(_pivot(title, findings.forward, "branch", "relative_error"), folded=True),
            "Powers follow from tiny differences of voltage, so a model learned from noisy readings is far less exact "
            "forwards than in the inverse.",
        ]
    return [*blocks, plots.training_curves(notes["curve"])]


def _predictions(title: str, findings: Findings, most: int | None) -> Table:
    def margin_pu(record: Record) -> float:
        return min(findings.limits.high_pu - record["vm_max_pu"], record["vm_min_pu"] - findings.limits.low_pu)

    rows = [
        [
            str(Node(r["bus"], r["phase"])),
            f"{r['vm_min_before_pu']:.4f} to {r['vm_max_before_pu']:.4f}",
            *(f"{r[name]:.4f} ± {SIGMAS_95 * r[name + '_std']:.4f}" for name in ("vm_min_pu", "vm_max_pu")),
            f"{r['violations_before']:,}",
            f"{r['violations']:,} ({r['sure_violations']:,} to {r['possible_violations']:,})",
        ]
        for r in sorted(findings.predictions, key=margin_pu)[:most]
    ]
    header = ["bus", "before [pu]", "lowest after", "highest after", "violations before", "violations after"]
    return Table(title, header, rows)


def _pivot(title: str, records: Sequence[Record], row_key: str, value_key: str) -> Table:
    cases, names = (list(dict.fromkeys(record[key] for record in records)) for key in ("case", row_key))
    values = {(record[row_key], record["case"]): record[value_key] for record in records}
    return Table(
        title,
        [row_key, *cases],
        [[name, *(cell(values.get((name, case)), "{:.1e}") for case in cases)] for name in names],
    )
