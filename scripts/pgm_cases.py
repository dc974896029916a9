"""Compare gridse's voltages with those that power-grid-model's test cases of state estimation expect.

    python scripts/pgm_cases.py FOLDER

FOLDER is `tests/data/state_estimation` in power-grid-model's repository. Of a batch, the first scenario is taken.
A case counts if it expects balanced voltages and no error. Angles are compared from the first node that has one.
"""

import json
import logging
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from power_grid_model.utils import json_serialize

import gridse
from gridse.network.pgm_file import read_dataset

TARGET_PU = 1e-4


def first_scenario(path: Path) -> dict[str, list[dict]]:
    """The rows of a dataset by component, each with only the attributes that it gives."""
    dataset = json.loads(path.read_text())
    data = dataset["data"][0] if dataset["is_batch"] else dataset["data"]
    return {
        kind: [
            row if isinstance(row, dict) else dict(zip(dataset["attributes"][kind], row, strict=True)) for row in rows
        ]
        for kind, rows in data.items()
    }


def updated_input(case: Path) -> dict[str, np.ndarray]:
    """An update names its rows by id, or else lists them all in order."""
    data = read_dataset(case / "input.json")
    if (case / "update_batch.json").exists() and not (case / "sym_output.json").exists():
        for kind, rows in first_scenario(case / "update_batch.json").items():
            for place, row in enumerate(rows):
                index = data[kind]["id"].tolist().index(row["id"]) if "id" in row else place
                for key, value in row.items():
                    if value is not None:
                        data[kind][key][index] = value
    return data


def expected_voltages(case: Path, nodes: np.ndarray) -> pd.DataFrame:
    """`vm_pu` and `va_rad` by bus, for the buses that have a magnitude."""
    paths = [path for path in (case / "sym_output.json", case / "sym_output_batch.json") if path.exists()]
    rows = first_scenario(paths[0]).get("node", []) if paths else []
    table = pd.DataFrame(rows, columns=["id", "u_pu", "u", "u_angle"], dtype=float)
    ids = nodes["id"][: len(table)] if table["id"].isna().all() else table["id"].astype(int)
    rated_v = pd.Series(nodes["u_rated"], nodes["id"])[ids].to_numpy()
    voltages = pd.DataFrame({"vm_pu": table["u_pu"].fillna(table["u"] / rated_v), "va_rad": table["u_angle"]})
    return voltages.set_axis([str(number) for number in ids]).dropna(subset="vm_pu")


def estimated(data: dict[str, np.ndarray]) -> pd.DataFrame:
    """The states by bus, from a file as a user would give it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.json")
        path.write_text(json_serialize(data))
        return gridse.estimate(path).set_index("bus")


def worst_error_pu(states: pd.DataFrame, expected: pd.DataFrame) -> float:
    """gridse leaves out a bus that no source reaches, which power-grid-model gives no voltage."""
    states = states.reindex(expected.index)
    turns = np.exp(1j * (np.radians(states["va_degree"]) - expected["va_rad"]).dropna())
    angles_rad = pd.Series(np.angle(turns / turns.iloc[0]) if len(turns) else [], turns.index, dtype=float)
    errors_pu = states["vm_pu"].fillna(0) - expected["vm_pu"]
    return float(np.hypot(errors_pu, angles_rad.reindex(expected.index, fill_value=0)).max())


def compared(case: Path) -> tuple[str, bool | None]:
    """The result in words, and whether it agrees. That is None for a case that does not count."""
    data = updated_input(case)
    expected = expected_voltages(case, data["node"])
    raises = sorted(set(re.findall(r'"raises":\s*"(\w+)"', (case / "params.json").read_text())))
    counts = not raises and not expected.empty
    note = f" (power-grid-model raises {', '.join(raises)})" if raises else ""
    try:
        states = estimated(data)
    except gridse.InputError as error:
        return f"refused: {error}{note}", False if counts else None
    status = states["status"].iloc[0]
    if not counts:
        return f"{status}, not counted{note}", None
    error_pu = worst_error_pu(states, expected)
    agrees = error_pu < TARGET_PU
    return f"{status}, {'agrees' if agrees else 'DIFFERS'} at {error_pu:.1e} pu", agrees


def main(folder: Path) -> None:
    """gridse's own warnings, such as of unobservable buses, come below their case's name."""
    logging.basicConfig(stream=sys.stdout, format="    %(message)s")
    verdicts = []
    for case in sorted(path.parent for path in folder.rglob("input.json")):
        print(case.relative_to(folder))
        words, agrees = compared(case)
        print(f"    {words}", flush=True)
        verdicts.append(agrees)
    counted = [agrees for agrees in verdicts if agrees is not None]
    print(f"Of {len(verdicts)} cases, {len(counted)} count, and {sum(counted)} of those agree within {TARGET_PU:g} pu.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
