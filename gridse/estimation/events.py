"""The events table: switches that were not in their usual state, outages, and lost communication."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from gridse.errors import listing
from gridse.estimation.operated import LEAST_PROBABILITY
from gridse.estimation.situation import Situation
from gridse.model.arrays import runs
from gridse.network.switching import Change
from gridse.tables.schema import Status

EVENT_COLUMNS = ("kind", "line", "bus", "start", "end", "customers", "probability", "detail")
DETAILS = {
    "opened": "It was open, and is usually closed.",
    "closed": "It was closed, and is usually open.",
    "outage": "The meters below it were dark, and the other readings show that their load was gone.",
    "silent": "The meters below it were dark, but the other readings show that their load was still there.",
    "tap": "Its tap was not where the model has it, and no reading gave the right position. It was estimated.",
    "earlier": "The feeder was as the history saw it from {line}. The voltages moved most at bus {moved}.",
    "changed": "The readings contradict all the model's configurations. The voltages moved most at bus {moved}.",
}
UNSETTLED = "The meters below it were dark, and the other readings do not settle whether their load was gone."
# So many suspect snapshots in a row are no passing fault of a meter.
LEAST_CHANGED = 3


class Events:
    """Gathered from a table's parts in time order. `end` is an event's last snapshot, and empty while it lasts."""

    def __init__(self) -> None:
        self._events: list[dict] = []
        self._lasting: dict[tuple, dict] = {}

    def add(self, situation: Situation, status: np.ndarray) -> "Events":
        """Take in the next snapshots, with their estimates' status."""
        times, before, self._lasting = situation.known.timestamps, self._lasting, {}
        for key, rows, probability in chain(found_events(situation), _changes(situation, status)):
            if rows[0] or (event := before.get(key)) is None:
                event = dict(zip(("kind", "line", "bus", "customers"), key, strict=True))
                event |= {"start": times[rows[0]], "probability": 0.0, "detail": DETAILS[key[0]]}
                if key[0] in ("changed", "earlier"):
                    moved = _moved(situation, rows)
                    event |= {
                        "line": None,
                        "bus": next(iter(moved), None),
                        "customers": len(moved),
                        "detail": event["detail"].format(line=key[1], moved=listing(moved) or "unknown"),
                    }
                elif key[0] in ("outage", "silent") and probability < 1 - LEAST_PROBABILITY:
                    event["detail"] = UNSETTLED
                self._events.append(event)
            event |= {"end": times[rows[-1]], "probability": max(round(probability, 3), event["probability"])}
            if rows[-1] == len(times) - 1:
                self._lasting[key] = event
        return self

    def table(self) -> pd.DataFrame:
        """In the order of their starts."""
        lasting = {id(event) for event in self._lasting.values()}
        rows = [event | {"end": pd.NaT} if id(event) in lasting else event for event in self._events]
        table = pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"customers": "Int64"})
        return table.sort_values(["start", "kind", "line"], ignore_index=True)

    def sentences(self) -> list[str]:
        """One for each kind that there is."""
        lines, table = [], self.table() if self._events else None
        for kind, some in () if table is None else table.groupby("kind"):
            places = ", ".join(some["line"].fillna("bus " + some["bus"].astype(str)).value_counts().index[:3])
            lines.append(f"Events of the kind {kind}: {len(some):,}, most often at {places}.")
        return lines


def found_events(situation: Situation) -> Iterator[tuple[tuple, np.ndarray, float]]:
    """Each event's kind, line, bus and customers; its rows; and its highest probability."""
    operated, layout = situation.operated, situation.twins.usual.layout
    best = operated.probabilities.argmax(axis=1)
    for change in sorted(set[Change]().union(*operated.configurations)):
        has_it = np.array([change in one for one in operated.configurations])
        if change.kind == "tap" or not len(rows := np.flatnonzero(has_it[best])):
            continue
        for run in runs(rows):
            probability = float(operated.probabilities[run][:, has_it].sum(axis=1).max())
            found = situation.twins.configured(operated.configurations[best[run[0]]])
            dead = [layout.nodes[load].bus for load in layout.loads if found and found.is_dead[load]]
            yield ("tap" if change.kind == "loose" else change.kind, change.label, None, None), run, probability
            if dead and change.kind == "opened":
                yield ("outage", change.label, dead[0], len(set(dead))), run, probability
    for one in situation.dark:
        kind, probability = ("outage", one.probability) if one.probability > 0.5 else ("silent", 1 - one.probability)
        yield (kind, one.group.outage.label, one.group.bus, one.group.customers), one.rows, probability


def _changes(situation: Situation, status: np.ndarray) -> Iterator[tuple[tuple, np.ndarray, float]]:
    """The same for what no configuration explains. A snapshot that hardly any meter read is suspect for that reason."""
    if len(rows := np.flatnonzero((status == Status.suspect) & situation.is_usual)) >= LEAST_CHANGED:
        for run in runs(rows[~np.isnan(situation.known.values[rows]).all(axis=1)]):
            if len(run) >= LEAST_CHANGED:
                yield ("changed", None, None, None), run, 1.0


def _moved(situation: Situation, rows: np.ndarray) -> list[str]:
    """The buses whose voltmeters lie at least half as far from the power flow of the loads as the furthest does."""
    twin, known = situation.twins.usual, situation.known.rows(rows)
    moves = pd.DataFrame(twin.beyond_flow_pu(*known.arrays), columns=[n.bus for n in twin.layout.nodes]).median().abs()
    return list(dict.fromkeys(moves[moves > moves.max() / 2].sort_values(ascending=False).index))
