"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gridse.errors import InputError


def check_outputs(paths: Iterable[Path], *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, outputs that cannot or may not be written."""
    sources = {path.resolve() for path in inputs}
    faults = []
    for path in paths:
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        if path.resolve() in sources:
            faults.append(f"{path} is also an input; choose another output")
        elif path.is_dir():
            faults.append(f"{path} is a folder, but a file is to be written there")
        elif not parent.is_dir():
            faults.append(f"{parent} is a file, but a folder is needed there")
        elif not os.access(parent, os.W_OK):
            faults.append(f"{parent} is not writable")
        elif path.exists() and not overwrite:
            faults.append(f"{path} exists; pass --overwrite to replace it")
    if faults:
        raise InputError(*dict.fromkeys(faults))


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only once all of them are written."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".gridse-", dir=nearest) as scratch:
        yield Path(scratch)
        for path in sorted(path for path in Path(scratch).rglob("*") if path.is_file()):
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is written."""
    with staged(path.parent) as scratch:
        yield scratch / path.name
