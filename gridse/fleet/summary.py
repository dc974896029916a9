"""How each feeder fared, and the one table that says so."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from gridse.files import atomic
from gridse.tables.schema import Status
from gridse.tables.writers import write_table

SUMMARY = "summary.csv"
COUNTS = ("snapshots", *(status.name.lower() for status in Status))
COLUMNS = ("name", "status", *COUNTS, "seconds", "message")


@dataclass(frozen=True)
class Result:
    """One feeder's row."""

    name: str
    status: Literal["done", "skipped", "bad input", "failed"]
    message: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    """Its snapshots, in all and by their status."""
    seconds: float | None = None

    @property
    def finished(self) -> bool:
        """Whether its files are those of its present inputs."""
        return self.status in ("done", "skipped")


def is_summary(path: Path) -> bool:
    """Whether a file is an earlier run's summary, and not another of that name."""
    header = ",".join(COLUMNS).encode()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header)) == header


def write_summary(results: Sequence[Result], path: Path) -> None:
    """A row for each feeder, and a line for each row."""
    rows = [vars(result) | result.counts | {"message": " ".join(result.message.split())} for result in results]
    with atomic(path) as scratch:
        write_table(pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COUNTS, "Int64")), scratch)
