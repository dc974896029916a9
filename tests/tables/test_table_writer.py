import numpy as np
import pandas as pd
import pytest

from gridse.tables.writers import finest_times, table_writer, write_table

DAYS = pd.date_range("2024-01-01", periods=6)
LAST = np.array([0, 0, 0, 0, 0, 1])


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
@pytest.mark.parametrize(
    "times",
    [DAYS, DAYS + LAST * pd.Timedelta("1h"), DAYS + LAST * pd.Timedelta("5ms"), DAYS.tz_localize("UTC"), [pd.NaT] * 6],
)
def test_a_table_in_parts_is_written_as_a_whole_one_is(tmp_path, times, ending):
    labels = ["-1", "007", "=1+1", 'a "b", c', "-a+b", None]
    table = pd.DataFrame({"timestamp": times, "bus": labels, "p_mw": [1.0, -2.0, 0.25, np.nan, np.inf, 1 / 3]})
    whole, parts = tmp_path / f"whole{ending}", tmp_path / f"parts{ending}"
    write_table(table, whole)
    with table_writer(parts, finest_times(pd.DatetimeIndex(times))) as write:
        for start in (0, 2, 4, 6):
            write(table.astype({"bus": "category"})[start : start + 2])
    if ending == ".csv":
        assert parts.read_text() == whole.read_text()
    else:
        pd.testing.assert_frame_equal(pd.read_parquet(parts), pd.read_parquet(whole))
