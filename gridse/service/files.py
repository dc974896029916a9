"""Readings from files: a watched folder, and a replay."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gridse.errors import InputError
from gridse.estimation.streaming import CHUNK_ROWS
from gridse.progress import log
from gridse.service.feeder import Feeder
from gridse.service.intake import Piece, from_file, is_in_doubt
from gridse.service.rules import WINDOW
from gridse.service.running import Service
from gridse.tables.columns import HEADER
from gridse.tables.long_readings import read_long_readings
from gridse.tables.opening import open_table

ENDINGS = (".csv", ".csv.gz", ".tsv", ".txt", ".json", ".parquet", ".pq", ".xlsx", ".xlsm")
# A file is read once it has been the same in two looks so far apart, since it may still be being written.
LOOK_S = 1.0


class Watcher:
    """Reads each new or changed file, and leaves it where it is. A feeder's files lie in a folder with its name."""

    def __init__(self, service: Service, folder: Path) -> None:
        self._service, self._folder, self._seen = service, folder, dict[str, dict[str, list[int]]]()
        folder.mkdir(parents=True, exist_ok=True)

    def look(self) -> None:
        """Once, for every feeder."""
        for feeder in self._service.feeders.values():
            before, now = self._seen.get(feeder.name, {}), dict(self._stamps(feeder))
            self._seen[feeder.name] = now
            with feeder.lock:
                noted = feeder.store.note("files", {})
            done = {name: stamp for name, stamp in noted.items() if name in now}
            for name, stamp in now.items():
                if stamp == before.get(name) and stamp != done.get(name) and self._read(feeder, name):
                    done[name] = stamp
            if done != noted:  # after a kill before this, the files are read again, and their readings are repeats
                with feeder.lock, feeder.store.transaction():
                    feeder.store.set_note("files", done)

    def _stamps(self, feeder: Feeder) -> Iterator[tuple[str, list[int]]]:
        folders = [self._folder / feeder.name, *[self._folder] * (len(self._service.feeders) == 1)]
        for path in sorted(path for folder in folders for path in folder.glob("*")):
            if path.name.lower().endswith(ENDINGS) and not path.name.startswith((".", "~")) and path.is_file():
                stat = path.stat()
                yield path.relative_to(self._folder).as_posix(), [stat.st_mtime_ns, stat.st_size]

    def _read(self, feeder: Feeder, name: str) -> bool:
        """Whether the file is done with. One that cannot be opened, as on Windows while it is written, is not."""
        if self._service.stopping.is_set():
            return False
        try:
            (self._folder / name).open("rb").close()
        except OSError as error:
            log.warning("%s cannot be opened yet: %s", name, error.strerror)
            return False
        try:
            receipt = self._service.take(feeder, partial(from_file, self._folder / name, feeder.rules))
            for fault in receipt["faults"]:
                log.warning("%s: %s", name, fault)
        except InputError as error:
            log.warning("%s is refused: %s", name, error)
        return True


class Replay:
    """A readings table of any length, for every feeder that knows its meters. A restart goes on from where it was."""

    def __init__(self, service: Service, path: Path, scratch: Path) -> None:
        table = read_long_readings(open_table(path, HEADER), scratch, CHUNK_ROWS, **service.rules.spelling)
        if is_in_doubt(table.faults):
            raise InputError(*table.faults)
        if table.finest_times.hasnans:
            raise InputError(f"{path} needs timestamps to be replayed")
        for fault in table.faults:
            log.warning("%s", fault)
        self._service, self._feeders = service, list(service.feeders.values())
        blocks = (replace(block, is_by_index=table.is_by_index) for block in table.blocks(WINDOW, "Replaying"))
        self._rest = (block.rows(slice(row, row + 1)) for block in blocks for row in range(len(block)))

    def step(self) -> bool:
        """Give the next new snapshot and close it at once, and say whether there was one."""
        for snapshot in self._rest:
            behind = [one for one in self._feeders if one.frontier.last_ns < snapshot.timestamps[0].value]
            for feeder in behind:
                try:
                    self._service.take(feeder, partial(Piece, snapshot))
                except InputError as error:
                    log.warning("%s: a snapshot of the replay is refused: %s", feeder.name, error)
                    if feeder.states is None:  # the table is another feeder's
                        self._feeders.remove(feeder)
                feeder.advance(time.time(), at_once=True)
            if behind:
                return True
        return False

    def run(self, pause_s: float) -> None:
        """To the end of the table, or until the service stops."""
        while self.step():
            if self._service.stopping.wait(pause_s):
                return
        log.info("The replay is over, and its last states stay on show.")
        self._service.stopping.wait()
