"""A feeder's folder, and its record of what was written there and from what."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from gridse.errors import InputError
from gridse.files import atomic, staged

RECORD, LOCK = "fleet.json", ".fleet.lock"


@dataclass(frozen=True)
class Stage:
    """A finished training or estimate."""

    recipe: str
    """The digests of its inputs, and its options."""
    run: str
    files: dict[str, str]
    """The digest of each output."""
    sentences: list[str]


def digest(path: Path) -> str:
    """Of the content: a copied or touched file is the same input."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


@contextmanager
def claimed(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a feeder's folder, swept of a killed worker's scratch. A worker may outlive the run that gave it the job."""
    folder.mkdir(exist_ok=True)
    with FileLock(folder / LOCK, blocking=wait):
        for scratch in folder.glob(".gridse-*"):
            shutil.rmtree(scratch, ignore_errors=True)
        yield


def sweep(folder: Path) -> None:
    """Tidy up after a killed worker, unless another is at work there."""
    with suppress(OSError), claimed(folder, wait=False):
        pass


class Ledger:
    """The stages of one claimed folder, in the order in which they depend on each other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stages: dict[str, Stage] = {}
        self.own: set[str] = set()
        """The files that are still as they were written."""
        # A damaged record owns nothing, not even itself.
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stages = {name: Stage(**s) for name, s in json.loads((folder / RECORD).read_bytes())["stages"].items()}
            written = {name: then for stage in stages.values() for name, then in stage.files.items()}
            present = [path for path in folder.iterdir() if path.name in written and path.is_file()]
            self.own = {RECORD, *(path.name for path in present if digest(path) == written[path.name])}
            self.stages = stages

    def foreign(self, names: Iterable[str]) -> list[Path]:
        """Those of the named files, and of the record, that someone else wrote or changed."""
        paths = [self.folder / name for name in (*names, RECORD) if name not in self.own]
        return [path for path in paths if path.exists()]

    def holds(self, name: str, recipe: str) -> bool:
        """Whether a stage was made so, and all of its files are still there."""
        stage = self.stages.get(name)
        return stage is not None and stage.recipe == recipe and self.own.issuperset(stage.files)

    @contextmanager
    def writing(self, name: str, recipe: str, run: str) -> Iterator[tuple[Path, list[str]]]:
        """Yield a scratch folder and a list for sentences. They replace this stage and void the later ones."""
        sentences: list[str] = []
        with staged(self.folder) as scratch:
            yield scratch, sentences
            stage = Stage(recipe, run, {path.name: digest(path) for path in scratch.iterdir()}, sentences)
            # Old files go, the record changes, new files come: a kill at any point leaves none that it disowns.
            names = [*self.stages, name]
            for void in names[names.index(name) : -1]:
                for file in self.own.intersection(self.stages.pop(void).files):
                    (self.folder / file).unlink()
                    self.own.remove(file)
            self.stages[name] = stage
            with atomic(self.folder / RECORD) as path:
                record = {"stages": {key: asdict(value) for key, value in self.stages.items()}}
                path.write_text(json.dumps(record, indent=2), encoding="utf-8")
        self.own |= {RECORD, *stage.files}
