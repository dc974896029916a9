"""A model as one safetensors file: the tensors of `schema`, and the rest as JSON in its metadata."""

import hashlib
import json
from os import PathLike
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gridse.errors import GridseError, InputError
from gridse.estimation.learned import Learned
from gridse.files import atomic
from gridse.model.habits import Habits
from gridse.network.switching import Switching
from gridse.storage.dipdnn import dipdnn_arrays, narrow_arrays, read_dipdnn
from gridse.storage.earlier import earlier_parts, read_earlier
from gridse.storage.faults import fault_record, read_fault
from gridse.storage.format2 import as_format_3
from gridse.storage.header import Header, header_of, read_layout, read_notes, read_span, sizes_of
from gridse.storage.schema import BALANCED, FORMAT_1, THREE_PHASE, Arrays, DamageError, check, require
from gridse.storage.switching import read_switching, switching_record
from gridse.storage.twin import habit_arrays, read_habits, read_twin, twin_arrays

FORMAT_VERSION = 3


def write_model(learned: Learned, path: str | PathLike[str]) -> None:
    """Write the file, whole or not at all."""
    described: Header = {"format_version": FORMAT_VERSION, "branches": list(learned.model.problem.grid.labels)}
    described |= header_of(learned.layout, learned.span, learned.notes)
    described["findings"] = [fault_record(fault) for fault in learned.faults]
    if learned.switching != Switching():
        described["switching"] = switching_record(learned.switching)
    described["timezone"] = learned.habits.timezone
    arrays = twin_arrays(learned.model) | dipdnn_arrays(learned) | habit_arrays(learned.habits)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        check(arrays, BALANCED if learned.layout.is_balanced else THREE_PHASE, sizes_of(learned.layout))
        if learned.earlier:
            described["earlier"], more = earlier_parts(learned.earlier)
            arrays |= more
    except DamageError as error:
        raise GridseError(f"the model is not saved, since it could not be opened again: {error}") from error
    described["sha256"] = checksum(described, arrays)
    with atomic(Path(path)) as scratch:
        # One metadata key, since safetensors writes several in no fixed order.
        scratch.write_bytes(save(arrays, metadata={"gridse": json.dumps(described)}))


def read_model(path: str | PathLike[str]) -> Learned:
    """Read a file of any format so far, or say what is wrong with it."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        header, arrays = _contents(path)
        return _assemble(header, arrays, path)
    except InputError:
        raise
    except DamageError as error:
        raise InputError(f"{path} is a damaged gridse model: {error}") from error
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is truncated, or is not a gridse model file ({error})") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged gridse model ({type(error).__name__}: {error})") from error


def checksum(header: Header, arrays: Arrays) -> str:
    """Of the rest of the header, and of each tensor's name, type, shape and bytes. Format 1 took the bytes alone."""
    digest, names = hashlib.sha256(), sorted(arrays)
    if header["format_version"] > 1:
        described = {key: value for key, value in header.items() if key != "sha256"}
        digest.update(json.dumps([described, [(n, arrays[n].dtype.name, arrays[n].shape) for n in names]]).encode())
    for name in names:
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _contents(path: str | PathLike[str]) -> tuple[Header, Arrays]:
    with safe_open(path, framework="np") as file:
        text = (file.metadata() or {}).get("gridse")
        if text is None:
            raise InputError(f"{path} is a safetensors file, but not a gridse model")
        header = json.loads(text)
        version = header["format_version"]
        require(type(version) is int and version >= 1, f"{version!r} is no format version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, which is newer than the version "
                f"{FORMAT_VERSION} that this gridse reads; upgrade gridse"
            )
        arrays = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
    require(header["sha256"] == checksum(header, arrays), "its contents do not match their checksum")
    return header, arrays


def _assemble(header: Header, arrays: Arrays, path: str | PathLike[str]) -> Learned:
    layout, span, notes = read_layout(header), read_span(header), read_notes(header)
    if header["format_version"] == 1:
        from gridse.storage.migration import migrated  # it trains, and so loads torch

        check(arrays, FORMAT_1, sizes_of(layout))
        twin, weight = migrated(path, layout, arrays, notes, *read_dipdnn(layout, narrow_arrays(arrays)))
        return Learned(layout, twin, weight, span, notes, Habits.none(len(twin.problem.loads.buses)))
    if header["format_version"] == 2:
        header, arrays = as_format_3(header, arrays)
    earlier, arrays = read_earlier(layout, header.get("earlier", []), arrays)
    check(arrays, BALANCED if layout.is_balanced else THREE_PHASE, sizes_of(layout))
    dipdnn, trust = read_dipdnn(layout, arrays)
    twin = read_twin(layout, arrays, header["branches"], trust, dipdnn)
    weight, faults = float(arrays["forward.twin_weight"]), tuple(map(read_fault, header["findings"]))
    habits, switching = read_habits(arrays, header["timezone"]), read_switching(header.get("switching"), layout.nodes)
    return Learned(layout, twin, weight, span, notes, habits, faults, switching, earlier)
