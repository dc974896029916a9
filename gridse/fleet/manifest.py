"""The manifest: a table with a row for each feeder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import expanduser, isfile
from pathlib import Path

import pandas as pd

from gridse.errors import InputError, listing
from gridse.fleet.summary import SUMMARY
from gridse.progress import log
from gridse.tables.cells import Header, column_name
from gridse.tables.faults import cell_faults, row_faults
from gridse.tables.labels import parse_labels
from gridse.tables.opening import read_table

SPELLINGS = {
    "name": r"name|id|feeder(_name|_id)?",
    "history": r"(history|train|training|simulation)(_readings|_file|_path|_dir|_folder)?",
    "readings": r"(readings?|estimate|to_estimate)(_file|_path)?",
    "source_bus": r"(source|slack)(_?bus|_?buses|s)?(_[0-9]+)?",
    "network": r"(network|net)(_file|_path)?",
}
# What Windows refuses is refused everywhere, so that the results can be copied there.
UNSAFE_NAME = re.compile(r'^\.|\.$|[\x00-\x1f<>:"/\\|?*]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)
MOST_NAME_BYTES = 200


@dataclass(frozen=True)
class Entry:
    """One feeder. Its paths are absolute, since a worker has a working folder of its own."""

    name: str
    history: Path
    readings: Path
    source_buses: tuple[str, ...] = ()
    network: Path | None = None


def read_manifest(path: Path) -> list[Entry]:
    """The feeders, in the manifest's order. Whether their files are sound is left to each feeder's own run."""
    table = read_table(path, Header(_is_header, "a name column and a history column"))
    cells, folder = table.cells, path.absolute().parent
    roles = [_role(column_name(name)) for name in cells.columns]
    if unused := [name for name, role in zip(cells.columns, roles, strict=True) if name and role is None]:
        log.warning("These columns of %s are not used: %s", path, listing(unused))
    faults = list(table.faults)
    texts = pd.DataFrame("", index=cells.index, columns=list(SPELLINGS))
    for role in SPELLINGS:
        columns = [cells.iloc[:, position] for position, found in enumerate(roles) if found == role]
        if role == "source_bus":
            for column in columns:
                texts[role] += ";" + _texts(parse_labels(column))
        elif columns:
            texts[role] = _texts(parse_labels(columns[0]) if role == "name" else columns[0])
            if len(columns) > 1:
                faults.append(f"several columns give the {role}: {listing(column.name for column in columns)}")
    if "history" not in roles:
        texts["history"] = texts["readings"]
    texts["source_bus"] = texts["source_bus"].map(_buses)
    texts = texts[texts.map(bool).any(axis=1)]
    entries = [
        Entry(
            name,
            _located(history, folder),
            _located(readings or history, folder),
            buses,
            _located(network, folder) if network else None,
        )
        for name, history, readings, buses, network in texts.itertuples(index=False)
    ]
    if entries:
        faults += _faults(texts, entries)
    elif not faults:
        faults.append("no feeder is listed")
    if faults:
        raise InputError(*(f"{path}: {fault}" for fault in faults))
    return entries


def _role(name: str) -> str | None:
    return next((role for role, spelling in SPELLINGS.items() if re.fullmatch(spelling, name)), None)


def _is_header(names: Sequence[str]) -> bool:
    roles = set(map(_role, names))
    return "name" in roles and not roles.isdisjoint({"history", "readings"})


def _texts(cells: pd.Series) -> pd.Series:
    return cells.astype("string").fillna("").str.strip().astype(object)


def _buses(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, re.split("[;,|]", text)))))


def _located(text: str, folder: Path) -> Path:
    return folder / expanduser(text)  # noqa: PTH111 - Path's own raises on a name such as ~old.csv


def _faults(texts: pd.DataFrame, entries: list[Entry]) -> list[str]:
    names, folded = texts["name"], texts["name"].str.casefold()
    unsafe = names.map(lambda name: bool(UNSAFE_NAME.search(name)) or len(name.encode()) > MOST_NAME_BYTES)
    sourceless = pd.Series([isfile(e.history) and not (e.source_buses or e.network) for e in entries])  # noqa: PTH113
    faults = row_faults("no name", texts.index, names.eq("").to_numpy())
    for name in names[unsafe | folded.eq(SUMMARY)].unique():
        faults += cell_faults("{} cannot be a folder's name", names, names.eq(name).to_numpy())
    for name in folded[folded.duplicated() & folded.ne("")].unique():
        faults += cell_faults("the name {} is repeated, letter case aside", names, folded.eq(name).to_numpy())
    faults += row_faults("no history", texts.index, texts["history"].eq("").to_numpy())
    return faults + row_faults(
        "no source_bus, which only a simulation or a network can stand in for", texts.index, sourceless.to_numpy()
    )
