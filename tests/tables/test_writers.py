import pandas as pd

from gridse import read_readings
from gridse.tables.writers import write_table


def test_labels_stay_text_in_a_spreadsheet_and_read_back_unchanged(tmp_path):
    labels = ["-1", "007", "=1+1", "@sum", "-a+b"]
    write_table(pd.DataFrame({"bus": labels, "p_mw": -0.5}), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().split()[1:] == [
        f"{t},-0.5" for t in ("-1", "007", "'=1+1", "'@sum", "'-a+b")
    ]
    assert set(read_readings(tmp_path / "table.csv").bus) == set(labels)
