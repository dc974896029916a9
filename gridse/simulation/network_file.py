"""Users' network files as pandapower nets."""

import copy
import os
from pathlib import Path

import pandapower as pp

from gridse.errors import InputError
from gridse.files import atomic
from gridse.network import matpower, pandapower_file
from gridse.network.pgm_file import is_pgm, pgm_net, read_dataset

MAX_BYTES = 256 * 2**20


def _read_json(path: Path) -> pp.pandapowerNet:
    """pandapower's or power-grid-model's."""
    return pgm_net(read_dataset(path), path.stem) if is_pgm(path) else pandapower_file.read_json(path)


READERS = {
    ".json": _read_json,
    ".xlsx": pandapower_file.read_excel,
    ".m": matpower.read_m,
    ".mat": matpower.read_mat,
}
_PICKLE_ENDINGS = (".p", ".pkl", ".pickle")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read_net(path: str | os.PathLike[str]) -> pp.pandapowerNet:
    """Read a pandapower net (.json, .xlsx) or a MATPOWER case (.m, .mat), without results or controllers.

    Only tables and plain values are built: nothing in the file is imported, unpickled or run.
    """
    path = Path(path)
    try:
        _check_file(path)
        return READERS[path.suffix.lower()](path)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


def write_net(net: pp.pandapowerNet, path: str | os.PathLike[str]) -> None:
    """Write pandapower's JSON, without result tables. The net is left as it is."""
    bare = copy.copy(net)
    for name in net:
        if name.startswith("res_"):
            del bare[name]
    bare.update(converged=False, OPF_converged=False)
    with atomic(Path(path)) as scratch:
        scratch.write_text(pp.to_json(bare), encoding="utf-8")


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file")
    with path.open("rb") as file:
        start = file.read(2)
    if path.suffix.lower() in _PICKLE_ENDINGS or start in _PICKLE_STARTS:
        raise InputError(
            f"{path} is a pickle, which can run code when it is opened. If you trust it, convert it with "
            "pandapower.to_json(pandapower.from_pickle(...), 'net.json')"
        )
    if path.suffix.lower() not in READERS:
        raise InputError(
            f"{path} is not a kind of network file that can be read: use pandapower's .json or .xlsx, "
            "MATPOWER's .m or .mat, or OpenDSS's .dss or .txt"
        )
    if not start:
        raise InputError(f"{path} is empty")
    if (size_bytes := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} holds {size_bytes:,} bytes, more than the limit of {MAX_BYTES:,} for a network")
