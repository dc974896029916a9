"""Records of several seeds, as tables and as a page."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from gridse.evaluation.scores import Record
from gridse.experiments.options import Options
from gridse.pages.page import Block, Page, Table

# A column is a field and its format. One that ends in ± also shows the standard error, as a share of the mean.
Columns = Mapping[str, tuple[str, str]]
SCORE = "{:.1e}±"


def where(records: Sequence[Record], **values: Any) -> list[Record]:
    """The records with these values."""
    return [record for record in records if all(record.get(name) == value for name, value in values.items())]


def mean(records: Sequence[Record], field: str, **values: Any) -> float:
    """The mean of a field over the records with these values. One that failed makes it NaN, and None is no value."""
    found = [record[field] for record in where(records, **values) if record[field] is not None]
    return float(pd.Series(found, dtype=float).mean(skipna=False))


def table(
    title: str, records: Sequence[Record], keys: Sequence[str], columns: Columns, *, folded: bool = False
) -> Table:
    """One row of means for each combination of the keys. Columns without any value are left out."""
    frame = pd.DataFrame(records)
    shown = {name: column for name, column in columns.items() if column[0] in frame and frame[column[0]].notna().any()}
    rows = [
        [*map(str, key), *(_cell(group[field].astype(float).dropna(), form) for field, form in shown.values())]
        for key, group in frame.groupby(list(keys), sort=False)
    ]
    return Table(title, [*(key.replace("_", " ") for key in keys), *shown], rows, folded)


def page(
    title: str,
    options: Options,
    verdict: list[str],
    headline: list[Table],
    sections: dict[str, list[Block]],
    **results: Any,
) -> Page:
    """An experiment's report. Its first section holds the headline tables."""
    described = {"size": options.size, "seeds": options.seeds, "device": options.device.type}
    # An error that overflowed is stored as null, since JSON has no infinity.
    results = json.loads(json.dumps(described | results), parse_constant=lambda _: None)
    method = f"Means over {options.seeds} seeds, ± their standard error, at the {options.size} size."
    return Page(title, verdict, results, headline, {"Results": [method, *headline], **sections})


def _cell(values: pd.Series, form: str) -> str:
    if values.empty:
        return "-"
    has_spread = form.endswith("±") and len(values) > 1 and 0 < values.mean() < float("inf")
    return form.removesuffix("±").format(values.mean()) + (
        f" ±{values.sem() / values.mean():.0%}" if has_spread else ""
    )
