"""The columns, tables and sentences that the Autoinverse experiments' reports share."""

from collections import Counter
from collections.abc import Sequence

from gridse.evaluation.scores import Record
from gridse.experiments.summary import SCORE, Columns, table
from gridse.pages.charts import dots
from gridse.pages.page import Plot, Table

COSTS: Columns = {
    "weights": ("weights", "{:,.0f}"),
    "paper's weights": ("paper_weights", "{:,.0f}"),
    "inverting [s]": ("inverting_s", "{:.2g}"),
    "paper's [s]": ("paper_inverting_s", "{:,.5g}"),
    "training [s]": ("training_s", "{:.0f}"),
    "five runs [s]": ("choosing_s", "{:.1f}"),
}
PROTOCOL = (
    "Errors are mean squared misfits. For each seed every method gets five runs, of five weights if it has one and "
    "otherwise of five seeds, and the true simulator chooses among them on targets that are never scored. The error "
    "in hindsight is of the best run on the scored targets, which is how the paper reports NA and its ensemble."
)
COSTS_NOTE = (
    "Weights are of the surrogate and any inverse network. Inverting is for all of a seed's targets. Training is of "
    "the surrogate and the chosen run; NA ensemble's includes the variance networks, which it does not use. The "
    "paper's times are on a TITAN X, for larger networks and more targets, restarts and steps."
)


def error_columns(records: Sequence[Record]) -> Columns:
    """The errors and the failures of a seed. Where a design failed, also the error of the others."""
    columns = {"failed": ("failed", "{:.4g}"), "true error": ("true_error", SCORE)}
    if any(record["failed"] for record in records):
        columns["without the failed"] = ("solved_error", SCORE)
    return columns | {"in hindsight": ("hindsight_error", SCORE), "surrogate's": ("surrogate_error", SCORE)}


def failures(records: Sequence[Record]) -> str:
    """How many designs failed, in a sentence."""
    failed, asked = Counter[str](), Counter[str]()
    for record in records:
        failed[record["method"]] += record["failed"]
        asked[record["method"]] += record["targets"]
    counts = "; ".join(f"{count:,} of {asked[method]:,} for {method}" for method, count in failed.items() if count)
    return f"A failed design makes its method's error infinite: {counts}." if counts else "No design failed."


def cost_table(records: Sequence[Record]) -> Table:
    """Each method's weights and times, beside the paper's."""
    return table(f"Weights, and times for {records[0]['targets']:,} targets", records, ["method"], COSTS)


def choice_table(records: Sequence[Record], keys: Sequence[str] = ()) -> Table:
    """What the five runs chose."""
    keys = [*keys, "method", "seed"]
    rows = [
        [
            *(str(record[key]) for key in keys),
            ", ".join(f"{name} {value:g}" for name, value in record["choice"].items()),
        ]
        for record in records
    ]
    return Table("The chosen runs; alpha also scales a regulariser", [*keys, "choice"], rows, folded=True)


def error_plot(title: str, records: Sequence[Record]) -> Plot:
    """Each method's error in the simulator, beside the one that it believes."""
    series = {"in the simulator": "true_error", "in the surrogate": "surrogate_error"}
    return dots(title, records, "method", series, "mean squared error")
