"""The forms of a readings table that give the clean table's result."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from gridse.tables.readings import read_readings, validate_readings
from gridse.tables.snapshots import Snapshots

CLEAN = """\
timestamp,bus,line,side,p_mw,vm_pu,i_ka,p_mw_std
2024-01-13 00:00,NA,,,-1.5,1.012,,0.01
2024-01-13 00:00,007,,,0.125,0.998,,
2024-01-13 00:00,,head,from,1.75,,0.25,0.02
2024-02-01 13:30,007,,,,0.997,,
"""
HEADER, *ROWS = CLEAN.splitlines()
EXPECTED = pd.DataFrame(
    {
        "timestamp": pd.to_datetime(["2024-01-13 00:00"] * 3 + ["2024-02-01 13:30"]).as_unit("ns"),
        "bus": pd.Series(["NA", "007", None, "007"], dtype=object),
        "line": pd.Series([None, None, "head", None], dtype=object),
        "side": pd.Series([None, None, "from", None], dtype=object),
        "p_mw": [-1.5, 0.125, 1.75, np.nan],
        "vm_pu": [1.012, 0.998, np.nan, 0.997],
        "i_ka": [np.nan, np.nan, 0.25, np.nan],
        "p_mw_std": [0.01, np.nan, 0.02, np.nan],
    }
)


def lines(*rows):
    return "\n".join(rows) + "\n"


def dated(first, second):
    return CLEAN.replace("2024-01-13 00:00", first).replace("2024-02-01 13:30", second)


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header in words": lines("Time Stamp, BUS ,Line,Side,P (MW),Vm [pu],I kA,p-mw-std", *ROWS),
    "titles": lines("Feeder 7", "Date,2024-02-02,Bus,all", "", HEADER, *ROWS),
    "units row": lines(HEADER, ",,,,[MW],p.u.,kA,-", *ROWS),
    "empty rows": lines(HEADER, "", ROWS[0], ",,,,,,,", "  ", *ROWS[1:], ""),
    "reversed and repeated": lines(HEADER, *ROWS[::-1], ROWS[0]),
    "two files joined": lines(HEADER, *ROWS[:2], HEADER, *ROWS[2:]),
    "separator after the header": lines(HEADER + ",", *ROWS),
    "separator after a row": lines(HEADER, ROWS[0] + ",", *ROWS[1:]),
    "spaces": CLEAN.replace(",", ", "),
    "extra columns": lines(HEADER + ",note,note,vm_kv", *(row + ',"two\nlines",x,4.16' for row in ROWS)),
    "one row a quantity": lines(
        HEADER, ROWS[0], "2024-01-13 00:00,007,,,0.125,,,", "2024-01-13 00:00,007,,,,0.998,,", *ROWS[2:]
    ),
    "deviation beside no reading": lines(HEADER, *ROWS[:3], ROWS[3] + "-1"),
    "NA where nothing applies": lines(HEADER, ROWS[0], "2024-01-13 00:00,007,NA,NA,0.125,0.998,NA,NA", *ROWS[2:]),
    "day first": dated("13/01/2024 00:00", "01/02/2024 13:30"),
    "month first": dated("1/13/2024 12:00 AM", "2/1/2024 1:30 PM"),
    "date and time apart": dated("2024-01-13,00:00", "2024-02-01,13:30").replace("timestamp", "date,time"),
    "side in capitals": CLEAN.replace("from", "From"),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_forms(tmp_path, form):
    path = tmp_path / "it's [a] *.CSV"
    path.write_bytes(FORMS[form].encode())
    assert_frame_equal(read_readings(path), EXPECTED, check_exact=True)


def test_parquet_with_saved_index_and_other_types(tmp_path):
    frame = EXPECTED.astype({"bus": "category", "side": "string", "timestamp": "datetime64[s]", "i_ka": "float32"})
    frame.set_index(["timestamp", "bus"]).to_parquet(tmp_path / "r.parquet")
    assert_frame_equal(read_readings(str(tmp_path / "r.parquet")), EXPECTED, check_exact=True)


def test_xlsx_with_title_on_a_later_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("data")
    for row in [["Feeder 7"], [], list(EXPECTED), *EXPECTED.astype(object).where(EXPECTED.notna(), None).values]:
        sheet.append([None, *row])
    book.save(tmp_path / "r.xlsx")
    assert_frame_equal(read_readings(tmp_path / "r.xlsx"), EXPECTED, check_exact=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[::-1],
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.set_index("timestamp"),
        lambda frame: pd.concat([frame, frame]),
    ],
)
def test_frames_are_read_and_left_alone(change):
    frame = change(EXPECTED.copy())
    before = frame.copy(deep=True)
    result = validate_readings(frame)
    assert_frame_equal(result, EXPECTED, check_exact=True)
    result.iloc[0] = result.iloc[3]
    assert_frame_equal(frame, before)


def test_kilowatts_and_their_deviations_become_megawatts():
    result = validate_readings(pd.DataFrame({"bus": [1], "p_kw": [125], "q_kvar": [-50], "q_kvar_std": [2]}))
    assert result.drop(columns="timestamp").to_dict("records") == [
        {"bus": "1", "p_mw": 0.125, "q_mvar": -0.05, "q_mvar_std": 0.002}
    ]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([10, 7], ["7", "10"]),
        ([10.0, 7.0], ["7", "10"]),
        (["10.0", "7.0"], ["7", "10"]),
        (["7.1", "7.0"], ["7.0", "7.1"]),
        (["007", 7], ["7", "007"]),
        (["nan", " Mill\u00a0Road "], ["nan", "Mill Road"]),
    ],
)
def test_bus_labels_are_text(labels, expected):
    assert validate_readings(pd.DataFrame({"bus": labels, "p_mw": 1.0}))["bus"].tolist() == expected


def test_no_timestamp_is_one_snapshot_and_unused_columns_go():
    result = validate_readings(pd.DataFrame({"bus": "1", "line": None, "phase": ["B", "a"], "p_mw": [2, 1]}))
    assert list(result) == ["timestamp", "bus", "phase", "p_mw"]
    assert result["timestamp"].dtype == "datetime64[ns]"
    assert result["timestamp"].isna().all()
    assert result["phase"].tolist() == ["a", "b"]
    assert Snapshots.from_table(result).values.tolist() == [[1, 2]]
    assert_frame_equal(validate_readings(result, timezone="UTC"), result)


def test_repeated_hour_is_settled_for_each_place_and_quantity():
    clock = [f"2024-10-27 0{hour}:00" for hour in (1, 2, 2, 3)]
    rows = [
        {"timestamp": time, "bus": bus, name: 1 + step / 100}
        for step, time in enumerate(clock)
        for bus in "12"
        for name in ("p_mw", "vm_pu")
    ]
    result = validate_readings(pd.DataFrame(rows), timezone="Europe/Berlin")
    assert result["timestamp"].tolist() == list(pd.date_range("2024-10-26 23:00Z", periods=4, freq="h").repeat(2))
    assert result["p_mw"].tolist() == result["vm_pu"].tolist() == [1, 1, 1.01, 1.01, 1.02, 1.02, 1.03, 1.03]
    assert_frame_equal(validate_readings(result, timezone="Europe/Berlin"), result)


def test_pandapower_measurements(tmp_path):
    import pandapower as pp

    net = pp.create_empty_network()
    high, middle, end = (pp.create_bus(net, vn_kv) for vn_kv in (110, 20, 20))
    trafo = pp.create_transformer(net, high, middle, "25 MVA 110/20 kV")
    line = pp.create_line(net, middle, end, 1, "NAYY 4x50 SE")
    pp.create_measurement(net, "v", "bus", 1.01, 0.002, end)
    pp.create_measurement(net, "p", "bus", 0.5, 0.01, end)
    pp.create_measurement(net, "i", "line", 0.02, 0.001, line, side="to")
    pp.create_measurement(net, "p", "trafo", -0.6, 0.03, trafo, side="lv")
    result = validate_readings(net.measurement)
    assert [row.dropna().to_dict() for _, row in result.iterrows()] == [
        {"bus": "2", "p_mw": 0.5, "vm_pu": 1.01, "p_mw_std": 0.01, "vm_pu_std": 0.002},
        {"line": "0", "side": "to", "i_ka": 0.02, "i_ka_std": 0.001},
        {"line": "trafo 0", "side": "to", "p_mw": -0.6, "p_mw_std": 0.03},
    ]
    net.measurement.to_excel(tmp_path / "m.xlsx")
    assert_frame_equal(read_readings(tmp_path / "m.xlsx"), result)
    net.measurement.assign(timestamp="2024-01-13").to_csv(tmp_path / "m.csv")
    assert_frame_equal(read_readings(tmp_path / "m.csv"), result.assign(timestamp=EXPECTED["timestamp"][0]))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    readings=st.dictionaries(
        st.tuples(st.integers(0, 3), st.sampled_from(["1", "01", "NA", "a,b", 'é "x"'])),
        st.floats(allow_nan=False, allow_infinity=False),
        min_size=1,
    ),
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_csv_round_trip_is_exact_in_any_row_order(tmp_path_factory, readings, sep, decimal):
    rows = [(pd.Timestamp(2024, 1, 1, hour), bus, value) for (hour, bus), value in readings.items()]
    frame = pd.DataFrame(rows, columns=["timestamp", "bus", "p_mw"])
    path = tmp_path_factory.mktemp("round-trip") / "r.csv"
    frame.to_csv(path, index=False, sep=sep, decimal=decimal)
    result = read_readings(path, decimal=decimal)
    assert {(time.hour, bus): value for time, bus, value in result.itertuples(index=False)} == readings
    assert_frame_equal(validate_readings(frame.iloc[::-1]), result, check_exact=True)
    assert_frame_equal(validate_readings(result), result, check_exact=True)
