"""Faults of a readings table are named together, with their rows or buses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridse.errors import InputError
from gridse.tables import opening
from gridse.tables.readings import parse_readings, read_readings, validate_readings

MEASUREMENTS = "measurement_type,element_type,element,value,std_dev,side\nv,bus,0,1.0,0.01,\n"
FAULTS = [
    ("", "is empty"),
    ("\n \n,,\n", "is empty"),
    ("bus,p_mw\n", "holds no readings"),
    ("bus,p_mw\n1,\n", "holds no readings"),
    ("node,power\n1,2\n", "no header row with the columns bus .* starts with 'node,power'"),
    ("timestamp,p_mw\n2024-01-01,2\n", "no column bus"),
    ("bus,p_mw,P (MW)\n1,2,3\n", "p_mw appears 2 times"),
    ("bus,p_mw,vm_kv\n1,2,4.16\n", "vm_kv cannot be used; give it as vm_pu"),
    ("bus,p_mw,p_kw\n1,2,2000\n2,2,2\n", "p_mw and p_kw disagree: row 3"),
    ("bus,p_mw\n,kW\n1,2\n", "p_mw holds text that is not a number, such as 'kW': row 2"),
    ("Title\n\nbus,p_mw\n\n1,2\n2,off\n", "'off': row 6"),
    ("bus,p_mw\n1,2\n2,-inf\n", "p_mw is infinite: row 3"),
    ("bus,p_kw,p_kw_std\n1,2,0\n2,2,-1\n3,2,inf\n4,2,1e-300\n", "p_kw_std must be positive and finite: rows 2, 3, 4$"),
    ("bus,p_mw,q_mvar\n1,2,3\n2,2\n", "fewer cells .*: row 3"),
    ("bus,p_mw\n1,2\n2,2,5\n", "more cells .*: row 3"),
    ('bus,p_mw,note\n1,2,\n2,2,"open\n3,2,\n', "quote is not closed: row 3"),
    ('bus,note,p_mw\n1,,2\n2,",2\n3,",2\n', "quote is not closed: row 3"),
    ("bus;p_kw\n1;1,234\n", "'1,234'.*--decimal.*: row 2"),
    ("bus,line,side,p_mw\n1,7,from,2\n", "both a bus and a line .*: row 2"),
    ("bus,p_mw\n1,2\n,2\n", "neither a bus nor a line is named: row 3"),
    ("line,p_mw\n7,2\n", "needs a side.*: row 2"),
    ("line,side,p_mw\n7,up,2\n", "side must be from or to, not 'up': row 2"),
    ("bus,side,p_mw\n7,to,2\n", "side belongs to a line.*: row 2"),
    ("bus,phase,p_mw\n7,n,2\n", "phase must be .* not 'n': row 2"),
    ("line,side,vm_pu\n7,to,1\n", "vm_pu belongs to a bus.*: row 2"),
    ("bus,i_ka\n7,1\n", "i_ka belongs to a line.*: row 2"),
    ("timestamp,bus,p_mw\n2024-01-01,1,2\n,2,2\n", "timestamp is empty: row 3"),
    ("timestamp,bus,p_mw\n01/02/2024,1,2\n", "day and month .*--date-order.*: row 2"),
    ("bus,p_mw\n1,2\n2,2\n1,3\n", "conflicting repeats.*bus 1; without a timestamp column.*: rows 2, 4"),
    ("timestamp,bus,p_mw\n2024-06-01 02:00,1,2\n2024-06-01 02:00,1,3\n", "bus 1 at 2024-06-01 02:00:00: rows 2, 3"),
    ("timestamp,bus,p_mw\n2024-10-27 02:00,1,2\n2024-10-27 02:00,1,3\n", "daylight saving.*--timezone.*: rows 2, 3"),
    ("timestamp,bus,p_mw\n2024-11-03 01:00,1,2\n2024-11-03 01:00,1,3\n", "daylight saving"),
    ("bus,vm_pu\n1,4.16\n2,230\n3,0.4\n", r"kV or volts.*buses 1 \(about 4.16\), 2 \(about 230\), 3 "),
    ("measurement_type,element,value\nv,0,1\n", "no column element_type"),
    (MEASUREMENTS + "ix,line,0,1,0.1,to\n", "measurement_type must be .* not 'ix': row 3"),
    (MEASUREMENTS + "p,load,0,1,0.1,\n", "element_type must be .* not 'load': row 3"),
    (MEASUREMENTS + "p,line,0,1,0.1,4\n", "line's side must be from or to, not '4': row 3"),
    (MEASUREMENTS + "p,trafo,0,1,0.1,\n", "trafo's side must be hv or lv.*: row 3"),
    (MEASUREMENTS + "p,bus,,1,0.1,\n", "element is empty: row 3"),
    (MEASUREMENTS + "p,bus,0,1,-0.1,\n", "std_dev must be positive.*: row 3"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS)
def test_one_fault(tmp_path, text, message):
    path = tmp_path / "r.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        read_readings(path)
    assert len(caught.value.faults) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", "bus,p_mw\nMühle,1\n".encode("cp1252"), "not UTF-8"),
        ("r.csv", "bus,p_mw\n1,1\n".encode("utf-16"), "not UTF-8"),
        ("r.parquet", b"bus,p_mw\n1,1\n", "not a Parquet file"),
        ("r.xlsx", b"bus,p_mw\n1,1\n", "not an xlsx workbook"),
        ("r.pkl", b"x", "not a kind of file"),
        ("r.csv", None, "does not exist"),
        ("", None, "is a folder"),
    ],
)
def test_unreadable_files(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        parse_readings(tmp_path / name)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_limits(tmp_path, monkeypatch, limit, kind):
    getattr(pd.DataFrame({"bus": range(5), "p_mw": 1}), f"to_{kind}")(tmp_path / f"r.{kind}")
    monkeypatch.setattr(opening, limit, 4)
    with pytest.raises(InputError, match="more than the limit of 4"):
        read_readings(tmp_path / f"r.{kind}")


def test_workbook_rows_and_sheets(tmp_path):
    frame = pd.DataFrame({"bus": [1, 2], "p_mw": [1, "#DIV/0!"]})
    frame.to_excel(tmp_path / "one.xlsx", startrow=3, index=False)
    assert parse_readings(tmp_path / "one.xlsx")[1] == [
        "one.xlsx: p_mw holds text that is not a number, such as '#DIV/0!': row 6"
    ]
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        frame.to_excel(writer, sheet_name="May")
        frame.to_excel(writer, sheet_name="June")
    with pytest.raises(InputError, match=r"several sheets \(May, June\)"):
        read_readings(tmp_path / "two.xlsx")


def test_all_faults_come_together_beside_the_usable_rows():
    frame = pd.DataFrame(
        {"bus": ["1", "2", "3", None], "p_mw": [1, "x", 3, 4], "p_mw_std": [0.1, 0.1, 0, 0.1]}, index=[10, 11, 12, 13]
    )
    usable, faults = parse_readings(frame)
    assert [fault.split(": ")[-1] for fault in faults] == ["row 11", "row 12", "row 13"]
    np.testing.assert_array_equal(usable.frame()[["p_mw", "p_mw_std"]], [[1, 0.1], [np.nan, np.nan], [3, np.nan]])
    with pytest.raises(InputError) as caught:
        validate_readings(frame)
    assert list(caught.value.faults) == faults


def voltages(*series):
    rows = [(pd.Timestamp(2024, 1, 1, hour), bus, vm) for bus, own in enumerate(series) for hour, vm in enumerate(own)]
    return pd.DataFrame(rows, columns=["timestamp", "bus", "vm_pu"])


@pytest.mark.parametrize(
    "series",
    [
        ([1, 1, 1], [1, 230, 1]),
        ([1, 1, 1], [0, 0, 0]),
        ([1, 1, 1], [0, 0, 0, 0, 9, 9, 9]),
        ([1], [10]),
        ([0],),
    ],
)
def test_wild_readings_and_dead_meters_are_left_to_the_estimator(series):
    assert validate_readings(voltages(*series))["vm_pu"].sum() == sum(map(sum, series))


def test_one_bus_in_kilovolts_is_named():
    with pytest.raises(InputError, match=r"kV or volts.*: bus 2 \(about 4.099\)$"):
        validate_readings(voltages([1, 1, 1], [1, 1, 1], [4.1, 4.2, 4.0]))


@pytest.mark.parametrize("option", [{"timezone": "Mars/Base"}, {"timezone": ""}, {"decimal": ";"}, {"date_order": "x"}])
def test_bad_options(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        validate_readings(voltages([1]), **option)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    header=st.sampled_from(
        ["timestamp,bus,p_mw,vm_pu", "line,side,p_kw,p_kw_std", "measurement_type,element_type,element,value"]
    ),
    rows=st.lists(
        st.lists(
            st.sampled_from(["", "1", "0", "1,5", '"', "v", "bus", "trafo", "to", "inf", "NA", "1/2/2024", "é", "\0"]),
            min_size=3,
            max_size=4,
        ),
        max_size=4,
    ),
)
def test_any_content_is_read_or_refused(tmp_path_factory, header, rows):
    path = tmp_path_factory.mktemp("any") / "r.csv"
    path.write_text("\n".join([header, *map(",".join, rows)]), encoding="utf-8")
    try:
        readings, _ = parse_readings(path)
    except InputError as error:
        assert error.faults
    else:
        assert not np.isinf(readings.frame().select_dtypes(float)).any(axis=None)
