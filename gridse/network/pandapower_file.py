"""pandapower's JSON and Excel files, as tables and plain values.

pandapower's own loaders import the modules, build the classes and open the paths that a file names. So the files are
taken apart here, and pandapower only brings the finished tables up to its current format.
"""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandapower as pp
import pandas as pd

from gridse.errors import InputError, listing
from gridse.tables.faults import quoted

MAX_UNPACKED_BYTES = 512 * 2**20
_PARAMETERS = ("name", "f_hz", "sn_mva", "sn_kva", "version", "format_version")
# The options that change the model; the others steer the solver, or need results and controllers.
_MODEL_OPTIONS = (
    "consider_line_temperature",
    "enforce_q_lims",
    "switch_rx_ratio",
    "trafo3w_losses",
    "trafo_model",
    "voltage_depend_loads",
)
_OBJECT_COLUMNS = {"object", "q_max_characteristic", "q_min_characteristic"}
_BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
_PLAIN_DTYPE = re.compile(r"bool(ean)?|(u?int|U?Int)(8|16|32|64)|[fF]loat(32|64)")
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def read_json(path: Path) -> pp.pandapowerNet:
    """The net in a file of `pandapower.to_json`."""
    with _reported(path, "pandapower's JSON"):
        content = json.loads(path.read_bytes())
        if _class_of(content) == "pandapowerNet":
            content = content["_object"]
            content = json.loads(content) if isinstance(content, str) else content  # as pandapower 2.0 wrote it
        if not isinstance(content, dict) or _class_of(content.get("bus")) != "DataFrame":
            raise InputError(f"{path} is JSON, but not a network that pandapower.to_json wrote: it has no bus table")
        stored = {name: item for name, item in content.items() if _class_of(item) == "DataFrame" and _wanted(name)}
        tables = {name: _json_table(item) for name, item in stored.items()}
        dtypes = {name: item["dtype"] for name, item in stored.items() if isinstance(item.get("dtype"), dict)}
        values = {name: _plain(content.get(name)) for name in (*_PARAMETERS, "std_types", "user_pf_options")}
        return _build(path, tables, dtypes, values)


def read_excel(path: Path) -> pp.pandapowerNet:
    """The net in a file of `pandapower.to_excel`."""
    with _reported(path, "an xlsx workbook"):
        with zipfile.ZipFile(path) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
        if size_bytes > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to {size_bytes:,} bytes, more than the limit of {MAX_UNPACKED_BYTES:,}")
        # Cells keep their stored types, so that the names 007 and NA survive.
        sheets = pd.read_excel(path, None, dtype=object, keep_default_na=False, na_values=[""], engine="openpyxl")
        if not {"bus", "parameters"} <= sheets.keys():
            raise InputError(
                f"{path} is not a network that pandapower.to_excel wrote: it needs the sheets bus and parameters, "
                f"and has {listing(sheets)}"
            )
        tables = {name: _sheet_table(sheet) for name, sheet in sheets.items() if _wanted(name) and sheet.shape[1]}
        parameters = tables.pop("parameters")
        values = (parameters["parameter"] if "parameter" in parameters else parameters.iloc[0]).dropna().to_dict()
        if "user_pf_options" in tables:
            values["user_pf_options"] = tables.pop("user_pf_options").iloc[0].dropna().to_dict()
        values["std_types"] = {
            name.removesuffix("_std_types"): {key: row.dropna().to_dict() for key, row in tables.pop(name).iterrows()}
            for name in list(tables)
            if name.endswith("_std_types")
        }
        dtypes: dict[str, dict[str, str]] = {}
        for row in tables.pop("dtypes", pd.DataFrame()).itertuples():
            dtypes.setdefault(row.element, {})[row.column] = row.dtype
        tables.pop("line_geodata", None)  # spread over columns in a way that pandapower no longer reads
        return _build(path, tables, dtypes, values)


@contextmanager
def _reported(path: Path, kind: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about cell styles and old formats, which do not touch the values
        try:
            yield
        except (InputError, OSError):
            raise
        except Exception as error:  # openpyxl and pandapower have no error types of their own for a damaged file
            raise InputError(f"{path} is damaged, encrypted or not {kind} ({error})") from error


def _wanted(name: str) -> bool:
    return not name.startswith(("_", "res_")) and not name.endswith("_profiles")


def _class_of(item: object) -> object:
    return item.get("_class") if isinstance(item, dict) else None


def _plain(item: Any) -> Any:
    """A JSON value with numpy's numbers and arrays unwrapped, and None in place of any other object."""
    if isinstance(item, list):
        return [_plain(part) for part in item]
    if not isinstance(item, dict):
        return item
    if "_module" not in item and "_class" not in item:
        return {key: _plain(part) for key, part in item.items()}
    kind, inner = str(item.get("_class")), item.get("_object")
    if kind.startswith("bool"):
        return _TRUTH.get(str(inner).lower())
    if kind.startswith("float"):
        return float(str(inner))
    return _plain(inner) if kind.startswith(("int", "uint")) or kind in ("array", "tuple") else None


def _json_table(item: dict[str, Any]) -> pd.DataFrame:
    parts = json.loads(item["_object"])
    if item.get("orient") == "split":
        return pd.DataFrame(parts["data"], index=parts["index"], columns=parts["columns"], dtype=object)
    return pd.DataFrame(parts, dtype=object)


def _sheet_table(sheet: pd.DataFrame) -> pd.DataFrame:
    sheet = sheet.dropna(how="all")
    table = sheet.set_index(sheet.columns[0]).rename_axis(None)
    if "geo" in table:  # JSON text, which the writer encodes once more
        table["geo"] = table["geo"].map(json.loads, na_action="ignore")
    return table


def _build(
    path: Path, tables: dict[str, pd.DataFrame], dtypes: dict[str, dict[str, str]], values: dict[str, Any]
) -> pp.pandapowerNet:
    net, faults = pp.create_empty_network(), []
    for name, table in tables.items():
        usual = net.get(name, pd.DataFrame())
        if isinstance(usual, pd.DataFrame) and _OBJECT_COLUMNS.isdisjoint(table.columns):
            net[name], table_faults = _typed(name, table, usual, dtypes.get(name, {}))
            faults += table_faults
    net.update({name: values[name] for name in _PARAMETERS if values.get(name) is not None})
    for kind, types in (values.get("std_types") or {}).items():
        net.std_types.setdefault(kind, {}).update(types)
    options = values.get("user_pf_options") or {}
    net.user_pf_options = {name: options[name] for name in _MODEL_OPTIONS if options.get(name) is not None}
    faults += [
        f"{name} must be a positive number, not {quoted(net[name])}"
        for name in ("f_hz", "sn_mva")
        if not (isinstance(net[name], int | float) and net[name] > 0)
    ]
    if faults := faults or _element_faults(net):
        raise InputError(*(f"{path}: {fault}" for fault in faults))
    try:
        return pp.convert_format(net, drop_invalid_geodata=True)
    except ValueError as error:
        raise InputError(f"pandapower cannot convert {path}: {error}") from error


def _typed(
    name: str, cells: pd.DataFrame, usual: pd.DataFrame, dtypes: dict[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """The table with the file's own dtypes where they are plain ones, and the faults of its cells."""
    faults, columns = [], {}
    index = pd.to_numeric(cells.index.to_series(), errors="coerce")
    if (index % 1 == 0).all() and index.is_unique:
        cells = cells.set_axis(pd.Index(index, dtype="int64"))
    elif len(usual.columns):
        return usual, [f"the index of the {name} table must hold whole numbers, each once"]
    else:
        cells = cells.reset_index(drop=True) if cells.index.has_duplicates else cells
    for column, stored in cells.items():
        dtype = str(dtypes.get(column, usual.dtypes.get(column, "")))
        plain = pd.Series([_plain(cell) for cell in stored], index=stored.index, dtype=object)
        columns[column], bad = _column(plain, dtype, required=column in ("in_service", "closed", *_BUS_COLUMNS))
        if bad.any():
            shown = "an empty cell" if pd.isna(plain[bad]).iloc[0] else quoted(plain[bad].iloc[0])
            faults.append(f"{name}.{column} cannot hold {shown}: index {listing(cells.index[bad])}")
    if "geo" in columns:
        columns["geo"] = columns["geo"].map(lambda geo: json.dumps(geo) if isinstance(geo, dict) else geo)
    return pd.DataFrame(columns, index=cells.index), faults


def _column(cells: pd.Series, dtype: str, *, required: bool) -> tuple[pd.Series, pd.Series]:
    """The cells in this dtype, and which of them do not fit it."""
    if not _PLAIN_DTYPE.fullmatch(dtype):
        values = cells.where(cells.notna(), None)
        return values if dtype else values.infer_objects(), pd.Series(False, index=cells.index)
    if dtype.startswith("bool"):
        values = cells.astype(str).str.strip().str.lower().map(_TRUTH).astype("boolean")
    else:
        values = pd.to_numeric(cells, errors="coerce")
    bad = values.isna() & (cells.notna() | required)
    if "int" in dtype.lower():
        whole = (values % 1 == 0) & ((values >= 0) | (dtype[0] not in "uU"))
        bad |= ~whole & required
        # pandapower leaves gaps and fractions in some columns that it declares as integers.
        dtype = dtype if (whole | (values.isna() & dtype[0].isupper())).all() else "float64"
    return (values.fillna(False) if dtype == "bool" else values).astype(dtype), bad


def _element_faults(net: pp.pandapowerNet) -> list[str]:
    faults = [] if len(net.bus) else ["the bus table is empty"]
    for name, table in net.items():
        if not isinstance(table, pd.DataFrame) or "in_service" not in table or name.endswith("_dc"):
            continue
        for column in table.columns.intersection(_BUS_COLUMNS):
            if (unknown := ~table[column].isin(net.bus.index)).any():
                faults.append(f"{name}.{column} is not in the bus table: index {listing(table.index[unknown])}")
        if "tap_dependent_impedance" in table and table["tap_dependent_impedance"].eq(True).any():
            faults.append(
                f"a {name}'s impedance depends on its tap through characteristic objects, which are not read; "
                "give it in pandapower 3's trafo_characteristic_table"
            )
    return faults
