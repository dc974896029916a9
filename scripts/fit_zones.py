"""Refit load_profiles/zones.json: python scripts/fit_zones.py FOLDER_OF_ZONE_hourly.csv_FILES"""

import json
import sys
from pathlib import Path

import pandas as pd

from gridse.simulation.profiles.zones import fit_zone

SOURCE = "Fitted to PJM's hourly zone loads of 2016 and 2017 (Kaggle, 'Hourly Energy Consumption', CC0)."


def main(folder: Path) -> None:
    rows = []
    for path in sorted(folder.glob("*_hourly.csv")):
        load_mw = pd.read_csv(path, index_col=0, parse_dates=True).iloc[:, 0].sort_index()
        load_mw.index -= pd.Timedelta(hours=1)  # the files give each hour's end
        rows.append(f'"{path.stem.removesuffix("_hourly")}": {json.dumps(fit_zone(load_mw["2016":"2017"]))}')
    zones = ",\n".join(rows)
    target = Path(__file__).parents[1] / "load_profiles" / "zones.json"
    target.write_text(f'{{"source": "{SOURCE}", "zones": {{\n{zones}\n}}}}\n', encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
