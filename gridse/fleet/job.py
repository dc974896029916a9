"""What a worker is sent. Nothing here imports torch, which the client and the scheduler do without."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gridse.fleet.manifest import Entry
from gridse.learn.settings import Settings
from gridse.tables.conventions import Conventions
from gridse.tables.schema import Deviations


@dataclass(frozen=True)
class Options:
    """Those of `gridse train` and `gridse estimate`, for every feeder alike."""

    settings: Settings = field(default_factory=Settings)
    method: Literal["refined", "analytic"] = "refined"
    deviations: Deviations = field(default_factory=Deviations)
    conventions: Conventions = field(default_factory=Conventions)
    spelling: dict[str, Any] = field(default_factory=dict)
    """`date_order`, `decimal` and `timezone`."""
    unmetered_source: bool = False
    device: str = "auto"
    overwrite: bool = False


@dataclass(frozen=True)
class Job:
    """One feeder of one run."""

    entry: Entry
    folder: Path
    options: Options
    run: str
    """Tells this run's work from an earlier one's, so that a second attempt does not overwrite the first's model."""
