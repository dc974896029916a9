"""What a validation or a stress test comes to, in words."""

import re

import numpy as np

from gridse.errors import listing
from gridse.estimation.verdict import MOST_SUSPECT_SHARE
from gridse.evaluation.findings import Findings
from gridse.evaluation.job import CLASS_CASE, METER_CLASS
from gridse.evaluation.scores import Record
from gridse.evaluation.validation import CASE
from gridse.model.faults import fault_sentences
from gridse.pages.plots import node_errors_pu
from gridse.tables.schema import Status

# A case is called trustworthy below this error, if its 95% bars cover this share.
GOOD_ERROR_PU, GOOD_COVERAGE = 2e-3, 0.9
# A day of hours. Fewer snapshots cannot show that a model holds at every load.
LEAST_CHECKED = 24


def case_in_words(case: str) -> str:
    """As a heading."""
    if case in (CASE, CLASS_CASE):
        return "On weeks that training never saw" + f", with meters off by up to {METER_CLASS}%" * (case == CLASS_CASE)
    scales = re.fullmatch(r"pv([\d.]+)(?:-load([\d.]+))?", case)
    return f"At {scales[1]}x PV" + (f" and {scales[2]}x load" if scales[2] else "") if scales else "As predicted"


def verdict(findings: Findings) -> list[str]:
    """A few sentences for each case, then the faults that were found."""
    sentences = findings.estimator.learned.misfit_warnings()
    for case, detail in findings.details.items():
        estimate, nodes = detail.outcome.estimate, detail.outcome.nodes
        by_method = {r["method"]: r for r in findings.scores if (r["case"], r["meters"]) == (case, detail.meters)}
        if "refined" not in by_method:
            continue
        ours, errors = by_method["refined"], node_errors_pu(detail)
        covered = min(share for share in (ours["vm_coverage"], ours["va_coverage"]) if share is not None)
        trust = _trust(findings, ours, covered, estimate.status)
        rival = by_method.get("wls", {}).get("error_pu")
        against = f" (least squares given the network: {rival:.1e})" if rival is not None else ""
        if "meter_noise_pu" in ours:
            against += f", of which the meters' own noise is {ours['meter_noise_pu']:.1e}"
        sentences.append(
            f"{case_in_words(case)}: {trust}. From {detail.meters} readings it errs by "
            f"{ours['error_pu']:.1e} pu{against}, most at bus {nodes[int(np.nanargmax(errors))]} "
            f"({np.nanmax(errors):.1e}). Its 95% bars cover {covered:.0%}.{_flags(estimate.status)}"
        )
        if "against" in ours:
            others = int(np.isnan(errors).sum())
            sentences.append(
                "That check cannot see the angles, the voltage where no voltmeter was withheld "
                f"({others:,} of {len(nodes):,} nodes), or a constant error that the history did not reveal."
            )
    sentences += fault_sentences(findings.faults, findings.estimator.timezone) + findings.estimator.phase_warnings()
    return sentences + findings.verdict + (["All data here is synthetic."] if findings.synthetic else [])


def _flags(status: np.ndarray) -> str:
    beyond, suspect = (np.mean(status == one) for one in (Status.extrapolated, Status.suspect))
    words = f" That includes the {beyond:.0%} of snapshots that lie beyond the history's range." * bool(beyond >= 0.01)
    return words + f" {suspect:.0%} of the snapshots contradict the model." * bool(suspect >= 0.01)


def _trust(findings: Findings, record: Record, covered: float, status: np.ndarray) -> str:
    lasting = [fault for fault in findings.faults if fault.period.is_open]
    if any(fault.kind == "network-changed" and fault not in findings.estimator.learned.faults for fault in lasting):
        return "do not rely on the estimate, since the network has changed"
    if not findings.estimator.is_fit or np.mean(status == Status.suspect) > MOST_SUSPECT_SHARE:
        return "do not rely on the estimate, since the model does not fit"
    if len(status) < LEAST_CHECKED:
        return f"there is no verdict, since that takes {LEAST_CHECKED} snapshots and there are only {len(status)}"
    if covered < GOOD_COVERAGE:
        return "do not rely on the bars here"
    if record["error_pu"] ** 2 - record.get("meter_noise_pu", 0.0) ** 2 >= GOOD_ERROR_PU**2:
        return "the estimate is rough, and its bars say so"
    if doubtful := [fault.where for fault in lasting if fault.kind != "network-changed"]:
        return f"the estimate fits, but {listing(dict.fromkeys(doubtful), 3)} could not be checked because of a fault"
    return "the estimate can be trusted" + " at the voltmeters that were withheld" * ("against" in record)
