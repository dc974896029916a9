"""Write tables as CSV or Parquet, by the name's ending."""

from pathlib import Path

import pandas as pd

from gridse.errors import InputError

ENDINGS = (".csv", ".parquet")
# A spreadsheet runs a cell that starts so as a formula. A plain negative number is safe.
FORMULA = r"^(?!-[0-9.]+$)(?=[=+\-@])"


def check_ending(path: Path) -> None:
    """Refuse a name that says no format."""
    if path.suffix.lower() not in ENDINGS:
        raise InputError(f"{path} must end in {' or '.join(ENDINGS)}")


def side_output(path: Path, ending: str) -> Path:
    """The file beside a main output that takes its stem."""
    return path.with_name(f"{path.stem}.{ending}")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table. In CSV, a label like a formula gets a leading apostrophe, which the readers take off."""
    check_ending(path)
    if path.suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
        return
    labels = {name: column.astype("category") for name, column in table.select_dtypes(object).items()}
    marked = {
        str(name): column.cat.rename_categories(column.cat.categories.astype(str).str.replace(FORMULA, "'", regex=True))
        for name, column in labels.items()
    }
    table.assign(**marked).to_csv(path, index=False)
