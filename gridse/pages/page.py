"""The one report builder: a verdict, then sections of text, tables and plots, in a file that opens offline."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Formatter, Template
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

RESULTS, REPORT = "results.json", "report.html"
FIGURE_HEIGHT_PX = 380
# Twice for each snapshot of a feeder that is read every minute.
REFRESH_S = 30


@dataclass(frozen=True)
class Table:
    """Text in rows, for a page or a terminal. A folded table starts closed on a page."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False


@dataclass(frozen=True)
class Plot:
    """A figure under its title. Plotly reads tags in its texts, so users' labels go through `escape` first."""

    title: str
    figure: go.Figure


class Urgency(IntEnum):
    """How soon someone should act. The least is the most pressing."""

    urgent = 0
    soon = 1
    watch = 2
    fine = 3


class Action(NamedTuple):
    """One thing to do, and the reason for it."""

    urgency: Urgency
    todo: str
    why: str

    def __str__(self) -> str:
        return f"{self.urgency.name.capitalize()}: " * (self.urgency != Urgency.fine) + f"{self.todo} {self.why}"


class Link(NamedTuple):
    """The way to another page, and how pressing that page is."""

    urgency: Urgency
    text: str
    address: str
    is_current: bool


Block = str | Table | Sequence[Plot]


@dataclass
class Page:
    """A report, and the figures behind it."""

    title: str
    verdict: list[str]
    results: dict[str, Any]
    headline: list[Table] = field(default_factory=list)
    """What a terminal shows."""
    sections: dict[str, list[Block]] = field(default_factory=dict)
    subtitle: str = ""
    actions: Sequence[Action] = ()
    """If there are any, the page opens with them, and only a terminal shows the verdict."""
    links: Sequence[Link] = ()

    def write(self, folder: Path) -> None:
        """Write results.json and report.html."""
        (folder / RESULTS).write_text(json.dumps(self.results, indent=1, allow_nan=False), encoding="utf-8")
        (folder / REPORT).write_text(self.html(), encoding="utf-8")

    def html(self, plotly_url: str | None = None) -> str:
        """A file that opens offline. With the address of plotly.js, it is a served page that refreshes itself."""
        body = [
            f"<h2>{escape(name)}</h2>" + "".join(_block(block, f"plot-{i}-{j}") for j, block in enumerate(blocks))
            for i, (name, blocks) in enumerate(self.sections.items())
            if blocks
        ]
        verdict = "".join(_block(sentence, "") for sentence in self.verdict)
        return Template(files("gridse.pages").joinpath("page.html").read_text(encoding="utf-8")).substitute(
            title=escape(self.title),
            subtitle=escape(self.subtitle),
            links=_links(self.links),
            opening=_actions(self.actions) if self.actions else f'<div class="verdict">{verdict}</div>',
            body="\n".join(body),
            plotly=f'<script src="{escape(plotly_url)}"></script>'
            if plotly_url
            else f"<script>{get_plotlyjs()}</script>",
            refresh_ms=1000 * REFRESH_S if plotly_url else 0,
        )


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table as results.json holds it."""
    return json.loads(table.to_json(orient="records", date_format="iso", date_unit="s"))


def shown_rows(
    title: str, table: pd.DataFrame, columns: Mapping[str, str], most: int, *, folded: bool = False
) -> Table:
    """The first rows. Each column is a heading, and a format of a row's fields. It is left out if no row has those."""
    table = table.assign(node=table.filter(["bus", "phase"]).astype(str).agg(".".join, axis=1) if len(table) else "")
    fields = {name: [field for _, field, _, _ in Formatter().parse(form) if field] for name, form in columns.items()}
    is_known = {name: table.reindex(columns=some).notna().all(axis=1)[:most] for name, some in fields.items()}
    kept, rows = [name for name in columns if is_known[name].any()], table[:most].to_dict("records")
    cells = [
        [columns[name].format(**row) if is_known[name].iloc[n] else "-" for name in kept] for n, row in enumerate(rows)
    ]
    return Table(title + f" (the first {most} of {len(table):,})" * (len(table) > most), kept, cells, folded)


def cell(value: float | None, form: str) -> str:
    """A figure as a table shows it, or a dash where there is none."""
    return "-" if value is None else form.format(value)


def _actions(actions: Sequence[Action]) -> str:
    items = (
        f'<li class="{urgency.name}"><span class="badge">{urgency.name}</span>'
        f"<span><strong>{escape(todo)}</strong> {escape(why)}</span></li>"
        for urgency, todo, why in actions
    )
    return f'<ol class="actions">{"".join(items)}</ol>'


def _links(links: Sequence[Link]) -> str:
    """A row for each urgency, so that colour is not the only sign of it."""
    rows = []
    for urgency in sorted({link.urgency for link in links}):
        anchors = (
            f'<a href="{escape(link.address)}" aria-current="{str(link.is_current).lower()}">{escape(link.text)}</a>'
            for link in links
            if link.urgency == urgency
        )
        badge = f'<span class="badge">{urgency.name}</span>'
        rows.append(f'<nav class="{urgency.name}">{badge}<span>{" ".join(anchors)}</span></nav>')
    return "".join(rows)


def _block(block: Block, name: str) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Table):
        # Columns of words go to the left, and figures to the right.
        words = [i == 0 or any(row[i][:1].isalpha() for row in block.rows) for i in range(len(block.header))]
        rows = [_row("th", block.header, words), *(_row("td", row, words) for row in block.rows)]
        table = f'<div class="scroll"><table>{"".join(rows)}</table></div>'
        title = escape(block.title)
        return f"<details><summary>{title}</summary>{table}</details>" if block.folded else f"<h3>{title}</h3>{table}"
    return '<div class="figures">' + "".join(_plot(plot, f"{name}-{i}") for i, plot in enumerate(block)) + "</div>"


def _row(tag: str, cells: Sequence[str], are_words: list[bool]) -> str:
    opened = (f'<{tag} class="words">' if is_words else f"<{tag}>" for is_words in are_words)
    return (
        "<tr>" + "".join(f"{start}{escape(cell)}</{tag}>" for start, cell in zip(opened, cells, strict=True)) + "</tr>"
    )


def _plot(plot: Plot, name: str) -> str:
    plot.figure.update_layout(
        template="plotly_white",
        height=FIGURE_HEIGHT_PX,
        margin={"l": 10, "r": 10, "t": 30, "b": 10},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.0},
    )
    drawing = plot.figure.to_html(
        full_html=False, include_plotlyjs=False, div_id=name, config={"responsive": True, "displayModeBar": False}
    )
    return f"<div><h3>{escape(plot.title)}</h3>{drawing}</div>"
