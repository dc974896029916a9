"""The two questions that `gridse run` answers, each in words and as a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gridse.evaluation.job import REALISTIC, STRESS_SCALE
from gridse.evaluation.stress import EXACT_METERS, case_name
from gridse.evaluation.validation import CASE
from gridse.evaluation.withheld import REGRESSION
from gridse.pages.methods import METHODS
from gridse.pages.page import Table
from gridse.pages.verdict import GOOD_COVERAGE

# Utilities state a feeder's voltages as they would be at a socket.
BASE_VOLTS = 120
CASES = {CASE: "held-out weeks", case_name(STRESS_SCALE, 1): f"{STRESS_SCALE:g}x PV"}
HISTORIES = {"phasor": "a phasor meter at every bus", "smart": "smart meters alone", "injections": "power meters alone"}


@dataclass(frozen=True)
class Run:
    """The results of one history."""

    results: dict[str, Any]
    is_realistic: bool

    @property
    def name(self) -> str:
        """For a table."""
        return "realistic" if self.is_realistic else f"{self.results['scenario']['meters']} meters"

    @property
    def opening(self) -> str:
        """For a sentence."""
        return "In the realistic scenario" if self.is_realistic else f"After a history with {self.history}"

    @property
    def history(self) -> str:
        """Its meters, in words."""
        return HISTORIES[self.results["scenario"]["meters"]]

    def errors_pu(self, meters: str, method: str) -> dict[str, float]:
        """By case, in words."""
        return {case: record["error_pu"] for case, record in self._scores(meters, method).items()}

    def coverage(self, method: str) -> str:
        """A sentence, if the bars fall short in any case."""
        records = self._scores("smart", method).values()
        vm, va = (min((one[key] or 0 for one in records), default=1) for key in ("vm_coverage", "va_coverage"))
        words = f" Do not rely on its 95% bars: they cover as little as {vm:.0%} of magnitudes and {va:.0%} of angles."
        return words * (min(vm, va) < GOOD_COVERAGE)

    def _scores(self, meters: str, method: str) -> dict[str, dict[str, Any]]:
        """A simulation without noise has only exact injections."""
        meters = meters if self.results["scenario"]["noise"] else meters.removeprefix("exact-")
        return {
            CASES[record["case"]]: record
            for record in self.results["scores"]
            if (record["meters"], record["method"]) == (meters, method) and record["case"] in CASES
            if record["error_pu"] is not None
        }


@dataclass(frozen=True)
class Question:
    """Every method of a question gets the same readings. Ours is the first."""

    title: str
    words: str
    meters: str
    methods: tuple[str, ...]

    def sentences(self, runs: list[Run]) -> Iterator[str]:
        """The question, and an answer for each history."""
        yield self.words
        for run in runs:
            ours, *others = (run.errors_pu(self.meters, method) for method in self.methods)
            figures = " and ".join(f"{in_volts(error_pu)} for {case}" for case, error_pu in ours.items())
            ratios = [
                f"{METHODS[method].name} " + " and ".join(f"{errors[case] / ours[case]:.2g}" for case in errors)
                for method, errors in zip(self.methods[1:], others, strict=True)
                if errors and errors.keys() == ours.keys() and all(ours.values())
            ]
            rivals = f" The others' errors, as multiples of that: {'; '.join(ratios)}." if ratios else ""
            yield f"- {run.opening}, it errs by {figures}.{rivals}" + run.coverage(self.methods[0]) * (
                self.meters == "smart"
            )

    def table(self, runs: list[Run]) -> Table:
        """A row for each history and case."""
        methods = [method for method in self.methods if any(run.errors_pu(self.meters, method) for run in runs)]
        rows = [
            [run.name, case, *(in_volts(run.errors_pu(self.meters, method).get(case), unit="") for method in methods)]
            for run in runs
            for case in CASES.values()
        ]
        header = ["history", "tested on", *(METHODS[method].name for method in methods)]
        return Table(f"{self.title}: error in pu, and at {BASE_VOLTS} V", header, rows)


QUESTIONS = (
    Question(
        "From powers alone",
        "1. From powers alone, as in the paper, how well does the DipDNN's analytic inverse give the voltages? The "
        "powers and the source's voltage are exact here, since their noise would add one large error to every method.",
        EXACT_METERS,
        ("analytic", "regression", "mlp", "twin"),
    ),
    Question(
        "From all readings",
        "2. From all the smart meters' readings, with their noise, how well does gridse give the voltages?",
        "smart",
        ("refined", "wls", "wls-wrong-network", REGRESSION),
    ),
)


def runs_of(results: dict[str, Any]) -> list[Run]:
    """The main one first."""
    return [Run(results, False), *(Run(other, name == REALISTIC) for name, other in results["other_runs"].items())]


def answers(runs: list[Run]) -> list[str]:
    """Both questions' sentences, and what the DipDNN contributes."""
    sentences = [sentence for question in QUESTIONS for sentence in question.sentences(runs)]
    sentences += ["What does the DipDNN contribute to gridse's own estimate?", *map(_contribution, runs)]
    for run in runs:
        if run.is_realistic:
            regulators = "regulators that act, " * (run.results["scenario"]["regulators"] == "active")
            sentences.append(
                f"The realistic scenario has {regulators}smart inverters without a meter, and loads that follow their "
                "voltage. Its history has smart meters alone."
            )
    return [
        *sentences,
        f"An error is the RMS over the buses that the history names. Volts are on a {BASE_VOLTS} V base.",
        f"The rest of this report is of the model that was trained with {runs[0].history}.",
    ]


def in_volts(error_pu: float | None, unit: str = " pu") -> str:
    """Such as `2.1e-04 pu (0.025 V)`."""
    return "-" if error_pu is None else f"{error_pu:.1e}{unit} ({BASE_VOLTS * error_pu:.2g} V)"


def _contribution(run: Run) -> str:
    if not run.results["training"]["dipdnn_trust"]:
        return f"- {run.opening}, nothing: validation found no tap or load that it predicts better than the twin."
    hybrid, twin = (run.errors_pu("injections", method) for method in ("refined", "twin"))
    changes = " and ".join(f"by {hybrid[case] / twin[case] - 1:+.0%} for {case}" for case in hybrid)
    return f"- {run.opening}, it predicts taps and unmetered loads, which changes the error from powers {changes}."
