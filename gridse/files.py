"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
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
def staged(folder: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only once all of them are written."""
    with _scratch_beside(folder) as scratch:
        yield Path(scratch)
        written = (path for path in Path(scratch).rglob("*") if path.is_file())
        _publish({folder / path.relative_to(scratch): path for path in written}, overwrite)


@contextmanager
def together(paths: Sequence[Path], *, overwrite: bool = True) -> Iterator[list[Path]]:
    """Yield a scratch path for each of some files, which may lie in different folders, and appear all or none."""
    with ExitStack() as stack:
        scratch = [Path(stack.enter_context(_scratch_beside(path.parent)), path.name) for path in paths]
        yield scratch
        _publish(dict(zip(paths, scratch, strict=True)), overwrite)


@contextmanager
def atomic(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """The same for one file."""
    with together([path], overwrite=overwrite) as (scratch,):
        yield scratch


def _scratch_beside(folder: Path) -> tempfile.TemporaryDirectory:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    return tempfile.TemporaryDirectory(prefix=".gridse-", dir=nearest)


def _publish(written: Mapping[Path, Path], overwrite: bool) -> None:
    """Without `overwrite` every name is claimed first, so that of two runs to one output only one succeeds."""
    with ExitStack() as claims:
        for target in sorted(written):
            target.parent.mkdir(parents=True, exist_ok=True)
            if not overwrite:
                try:
                    target.touch(exist_ok=False)
                except FileExistsError:
                    raise InputError(
                        f"{target} appeared while this was running; pass --overwrite to replace it"
                    ) from None
                claims.callback(target.unlink)
        for target, path in written.items():
            path.replace(target)
        claims.pop_all()
