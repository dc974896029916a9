"""One feeder at work. Nothing is acknowledged or published before it is on disk."""

import hashlib
import math
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridse.errors import InputError, listing
from gridse.estimation.outcome import Outcome
from gridse.estimator import Estimator, load
from gridse.progress import log
from gridse.service import alarms
from gridse.service.alarms import Alarm, Key
from gridse.service.closing import NEVER_NS, Frontier, Usual, due
from gridse.service.intake import Piece
from gridse.service.metrics import Metrics
from gridse.service.rules import WINDOW, Rules
from gridse.service.store import READING, Store, Waiting
from gridse.service.succession import JUDGED_SNAPSHOTS, objection
from gridse.service.tracking import Belief, Tracker
from gridse.studies.envelopes import Envelopes
from gridse.studies.equipment import Equipment
from gridse.studies.models import NETWORK_ENDINGS, open_model
from gridse.tables.repeats import SAME_WITHIN
from gridse.tables.schema import Channel, Status
from gridse.tables.snapshots import Snapshots

RESULTS = ("accepted", "late", "repeated", "conflicting", "future", "unknown")
# A meter's clock may be so far ahead of ours. One without a zone may also lie in the furthest zone, 14 hours on.
MOST_AHEAD_S, FURTHEST_ZONE_S = 300, 14 * 3600
# Channels at places that the model lacks are kept, since they may be new customers', but no more than so many.
MOST_UNKNOWN_CHANNELS = 3000
# The states are stale once so many usual steps, and at least a minute, have passed without a snapshot.
STALE_STEPS, LEAST_STALE_S = 3, 60


@dataclass(frozen=True)
class Files:
    """What is given of one feeder."""

    model: Path
    customers: pd.DataFrame | None = None
    ratings: pd.DataFrame | None = None
    nominal_v: dict[str, float] | None = None


class Feeder:
    """Its methods may be called from any thread. `listeners` are told the feeder and the table that has changed."""

    def __init__(self, files: Files, out: Path, rules: Rules, metrics: Metrics, *, is_replay: bool = False) -> None:
        self.name, self.files, self.rules, self.metrics = files.model.stem, files, rules, metrics
        self.listeners: list[Callable[[Feeder, str], None]] = []
        self.lock, self._is_replay, self._model_path = threading.RLock(), is_replay, out / self.name / "model.gridse"
        self._model_path.parent.mkdir(parents=True, exist_ok=True)
        self.store = store = Store(out / self.name / "service.sqlite")
        self.frontier, self._belief = Frontier(*store.note("frontier", ())), Belief(*store.note("belief", ()))
        self._usual = Usual.of(self.recent(WINDOW))
        self._alarms = {Key(*one[0]): Alarm(Key(*one[0]), *one[1:]) for one in store.note("alarms", [])}
        self.states, self._was_stale = store.states(self.frontier.last_ns), False
        self.envelopes: pd.DataFrame | None = None
        self._ungranted: tuple[Estimator, Outcome] | None = None
        self._granting: tuple[Estimator, Envelopes] | None = None
        self._stamp: tuple[int, int] | None = None
        # A network may be many files, so it is neither copied nor replaced.
        self._is_network = files.model.suffix.lower() in NETWORK_ENDINGS
        if self._is_network or not self._model_path.exists():
            self._use(open_model(files.model))
        else:
            self._use(load(self._model_path))
        self.review_model()
        if files.customers is not None:
            Envelopes(self.estimator, files.customers, rules.limits, files.ratings)  # its faults show at the start
            if self.states is not None:
                outcome, _ = self._tracker.assess(self.recent(WINDOW), self._belief)
                self._ungranted = self._tracker.suited, outcome
        for result in RESULTS:
            metrics.readings.labels(self.name, result)
        metrics.alarms.labels(self.name).set_function(lambda: sum(one.is_open for one in self._all_alarms()))
        metrics.age_s.labels(self.name).set_function(lambda: math.nan if self.states is None else self.age_s())

    def recent(self, count: int) -> Snapshots:
        """The readings of the last so many closed snapshots, late ones included."""
        with self.lock:
            return self.store.snapshots(self.store.closed(count, self.frontier.last_ns))

    def take(self, piece: Piece, now_s: float) -> dict[str, Any]:
        """Keep some readings, and say how many of them met each of the `RESULTS`."""
        while self.advance(now_s):  # senders cannot then get ahead of the estimates by more than one piece
            pass
        readings = self.rules.conventions.standardise(piece.readings.named(self.estimator.notes.get("indices")))
        times, is_read = readings.timestamps.as_unit("ns"), ~np.isnan(readings.values)
        times = times.round(pd.Timedelta(seconds=self.rules.round_s)) if self.rules.round_s else times
        counts, faults, is_utc = Counter(dict.fromkeys(RESULTS, 0)), list(piece.faults), times.tz is not None
        is_future = times.asi8 / 1e9 > now_s + MOST_AHEAD_S + self.rules.round_s + FURTHEST_ZONE_S * (not is_utc)
        is_future &= not self._is_replay
        if is_future.any():
            counts["future"] = int(is_read[is_future].sum())
            faults.append(f"readings from the future are left out, such as those of {times[is_future][0]}")
        with self.lock:
            if self.store.note("is_utc", is_utc) != is_utc:
                raise InputError(
                    f"these timestamps have {'a' if is_utc else 'no'} zone, unlike the feeder's earlier ones; "
                    "send all with a UTC offset or all without, or start the service anew with --timezone"
                )
            is_kept = self._admitted(readings.channels, faults)
            counts["unknown"] = int(is_read[np.ix_(~is_future, ~is_kept)].sum())
            with self.store.transaction():
                self.store.set_note("is_utc", is_utc)
                columns = np.full(len(is_kept), -1)
                columns[is_kept] = self.store.numbers([readings.channels[n] for n in np.flatnonzero(is_kept)])
                for row in np.flatnonzero(~is_future):
                    parts = [
                        part[is_read[row] & is_kept] for part in (columns, readings.values[row], readings.stds[row])
                    ]
                    counts.update(self._add(int(times.asi8[row]), np.rec.fromarrays(parts, dtype=READING), now_s))
        for result, count in counts.items():
            self.metrics.readings.labels(self.name, result).inc(count)
        self.metrics.bad_rows.labels(self.name).inc(piece.bad_rows)
        return {**counts, "bad_rows": piece.bad_rows, "faults": faults}

    def _admitted(self, channels: tuple[Channel, ...], faults: list[str]) -> np.ndarray:
        """Which channels are kept. Readings of which the model knows none are another feeder's."""
        is_known = np.array([str(one.bus or one.line).casefold() in self._places for one in channels])
        if is_known.all():
            return is_known
        strangers = dict.fromkeys(channels[column].place for column in np.flatnonzero(~is_known))
        faults.append(f"the model does not know {listing(strangers)}")
        if not is_known.any():
            raise InputError(*faults)
        is_new = ~is_known & [one not in self.store.columns for one in channels]
        room = MOST_UNKNOWN_CHANNELS - sum(
            str(c.bus or c.line).casefold() not in self._places for c in self.store.columns
        )
        return ~is_new | (is_new.cumsum() <= room)

    def _add(self, time_ns: int, readings: np.ndarray, now_s: float) -> dict[str, int]:
        """Of two different readings of the same thing, the first stays, since it has been acknowledged."""
        before = self.store.arrays([time_ns])[0, 0, readings["column"]]
        new, repeated = readings[np.isnan(before)], np.isclose(before, readings["value"], SAME_WITHIN, 0).sum()
        is_late = self.frontier.is_past(time_ns, self._usual) or self.store.closed(1, time_ns) == [time_ns]
        if len(new):
            self.store.add(time_ns, new, now_s)
        if is_late:  # the next snapshot waits for these meters
            self._usual = replace(self._usual, columns=np.union1d(self._usual.columns, new["column"]))
        counts = {"repeated": int(repeated), "conflicting": len(readings) - len(new) - int(repeated)}
        return counts | {"late" if is_late else "accepted": len(new)}

    def advance(self, now_s: float, *, at_once: bool = False) -> bool:
        """Close, estimate and publish the next snapshot if it is due or wanted `at_once`, and say whether one was."""
        with self.lock:
            if self._was_stale != self._is_stale(now_s):
                self._was_stale = not self._was_stale
                self._tell("alarms")
            snapshot = due(self.store, self.frontier, self._usual, self.rules.wait_s, math.inf if at_once else now_s)
            if snapshot is None:
                return False
            with self.metrics.publish_s.time():
                window = self.store.snapshots([*self.store.closed(WINDOW - 1, snapshot.time_ns), snapshot.time_ns])
                outcome = self._publish(snapshot, window)
            self._usual = Usual.of(window)
            status = "failed" if outcome is None else Status(outcome.estimate.status[0]).name
            self.metrics.snapshots.labels(self.name, status).inc()
            if outcome is not None:
                self._ungranted = None if self.files.customers is None else (self._tracker.suited, outcome)
                self._review_alarms(outcome, window)
            # The snapshot's arrival stands for the time, so that a long stop ends no wait.
            self.store.prune(self.rules.keep, self.frontier.floor_ns, snapshot.arrived_s)
            return True

    def _publish(self, snapshot: Waiting, window: Snapshots) -> Outcome | None:
        outcome, belief, frontier = None, self._belief, self.frontier.after(snapshot, self._usual)
        try:
            outcome, belief = self._tracker.assess(window, belief)
        except Exception:  # one snapshot must not stop all that follow it
            log.exception("%s: the snapshot of %s could not be estimated", self.name, window.timestamps[-1])
        states = None if outcome is None else outcome.states()
        with self.store.transaction():
            self.store.close_snapshot(snapshot.time_ns, states)
            self.store.set_note("frontier", astuple(frontier))
            self.store.set_note("belief", astuple(belief))
        self.frontier, self._belief = frontier, belief
        if states is not None:
            self.states = states
            self._tell("states")
        return outcome

    def _review_alarms(self, outcome: Outcome, window: Snapshots) -> None:
        before, after = self._alarms, alarms.updated(self._alarms, outcome, window, self._equipment, self.rules.limits)
        if before or after:
            with self.store.transaction():
                self.store.set_note("alarms", [list(vars(one).values()) for one in after.values()])
            self._alarms = after
        if any(one.is_open for one in (*before.values(), *after.values())):
            self._tell("alarms")

    def age_s(self) -> float:
        """Of the latest states: since their measurement, or since their arrival where its time is on another clock."""
        assert self.states is not None
        measured = self.states["timestamp"][0]
        return time.time() - (self.frontier.arrived_s if self._is_replay or not measured.tz else measured.timestamp())

    def alarms(self) -> pd.DataFrame:
        """The open ones."""
        with self.lock:  # or they could be older than the states
            return alarms.alarms_table(self._all_alarms())

    def _all_alarms(self) -> list[Alarm]:
        if not self._was_stale or self.states is None:
            return list(self._alarms.values())
        since, detail = self.states["timestamp"][0].isoformat(), "No snapshot has come since this one."
        return [*self._alarms.values(), Alarm(Key("stale"), 1.0, detail, since=since, is_open=True)]

    def _is_stale(self, now_s: float) -> bool:
        most_s = max(STALE_STEPS * self._usual.step_ns / 1e9, LEAST_STALE_S) + self.rules.wait_s
        return self.frontier.last_ns != NEVER_NS and now_s > self.frontier.arrived_s + most_s

    def as_json(self, table: str) -> str:
        """The latest `states`, `alarms` or `envelopes`, as a list of rows."""
        if table == "alarms":
            return json_rows(self.alarms())
        if (rows := getattr(self, table)) is None or self.states is None:
            return "[]"
        behind = self.states["timestamp"][0] - rows["timestamp"][0]
        return json_rows(rows.assign(age_s=round(self.age_s() + behind.total_seconds(), 3)))

    def grant(self) -> None:
        """Work out the envelopes of the latest snapshot. This is slow, so snapshots in between are left out."""
        with self.lock:
            ungranted, self._ungranted = self._ungranted, None
        if ungranted is not None:
            suited, outcome = ungranted
            if self._granting is None or self._granting[0] is not suited:
                self._granting = suited, Envelopes(suited, self.files.customers, self.rules.limits, self.files.ratings)
            self.envelopes = self._granting[1].of_outcome(outcome)
            self._tell("envelopes")

    def review_model(self) -> None:
        """Take up the model file if it has changed and fits. The model in use is a copy, so the choice lasts."""
        if self._is_network or not self.files.model.is_file():
            return
        stat, candidate = self.files.model.stat(), self._model_path.with_suffix(".new")
        if self._stamp == (stamp := (stat.st_mtime_ns, stat.st_size)):
            return
        with self.files.model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        with self.lock:
            is_judged = self.store.note("judged") == digest and self._model_path.exists()
        if not is_judged:
            with self.files.model.open("rb") as file, candidate.open("wb") as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                os.fsync(copy.fileno())
            self._judge(candidate)
            candidate.unlink(missing_ok=True)
            with self.lock, self.store.transaction():
                self.store.set_note("judged", digest)
        self._stamp = stamp

    def _judge(self, candidate: Path) -> None:
        if not self._model_path.exists():
            candidate.replace(self._model_path)
            return
        try:
            new = load(candidate)
            Equipment.of(new, self.files.ratings)
            reason = objection(new, self.estimator, self.recent(JUDGED_SNAPSHOTS), self.rules.deviations)
        except InputError as error:
            reason = str(error).replace(str(candidate), "it")
        if reason is None:
            with self.lock:
                candidate.replace(self._model_path)
                self._use(new)
                self._belief = Belief()  # its configurations are those of the model that has gone
        self.metrics.models.labels(self.name, "refused" if reason else "taken").inc()
        log.info("%s: the new model is %s.", self.name, f"not taken up, because {reason}" if reason else "taken up")

    def _use(self, estimator: Estimator) -> None:
        self._equipment = Equipment.of(estimator, self.files.ratings)
        self.estimator, self._tracker = estimator, Tracker(estimator, self.rules.deviations)
        switching = estimator.learned.switching
        places = [*estimator.layout.wiring.at_bus, *estimator.twin.problem.grid.labels]
        places += [str(flow.line) for flow in estimator.layout.flows] + [*switching.switches, *switching.aliases]
        places += [one.label for some in (switching.ties, switching.capacitors, switching.taps) for one in some]
        self._places = {place.casefold() for place in places}

    def _tell(self, table: str) -> None:
        for listener in self.listeners:
            listener(self, table)


def json_rows(table: pd.DataFrame) -> str:
    """A missing value is null."""
    return table.to_json(orient="records", date_format="iso", double_precision=15)
