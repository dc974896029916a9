"""Load and PV profiles land on the right hours with the right values, or are refused."""

import gzip
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

from gridse.errors import InputError
from gridse.simulation.profile_files import Weather, read_load_profile, read_pv_profile
from gridse.simulation.profiles.weather import shipped_weather

NAN = np.nan


@pytest.fixture
def write(tmp_path):
    def write_lines(*lines):
        (tmp_path / "profile.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / "profile.csv"

    return write_lines


def assert_table(profile, start, columns):
    expected = pd.DataFrame(columns, dtype=float)
    expected.index = pd.date_range(start, periods=len(expected), freq="h")
    pd.testing.assert_frame_equal(profile.table, expected)


def test_pjm_areas_sum_to_zones_without_the_total(write):
    rows = [(4, "AE,AECO,1"), (4, "AE,VMEU,2"), (4, "DUQ,DUQ,10"), (4, "RTO,RTO,13"), (5, "AE,AECO,3")]
    rows += [(5, "DUQ,DUQ,20"), (7, "AE,AECO,5"), (7, "AE,VMEU,6"), (7, "DUQ,DUQ,")]
    lines = [f"7/1/2017 {hour}:00:00 AM,{rest}" for hour, rest in rows]
    profile = read_load_profile(write("datetime_beginning_utc,zone,load_area,mw", *lines))
    assert_table(profile, "2017-06-30 23:00", {"AE": [3, NAN, NAN, 11], "DUQ": [10, 20, NAN, NAN]})
    assert (profile.unit, profile.per_customer) == ("mw", False)
    assert "Totals of the other rows are dropped: RTO." in profile.notes


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("day", "hours", "start"), [("11/5/17", (0, 1, 1, 2), "2017-11-04 23:00"), ("3/12/17", (0, 1, 3, 4), "2017-03-12")]
)
def test_resaved_pjm_export_across_daylight_saving(write, day, hours, start, direction):
    lines = [f"{day} {hour}:00,AE,{area},{value}" for value, hour in enumerate(hours) for area in ("AECO", "VMEU")]
    profile = read_load_profile(write("datetime_beginning_ept,zone,load_area,mw", *lines[::direction]))
    assert_table(profile, start, {"AE": [0, 2, 4, 6]})


def test_pjm_export_resaved_day_first(write):
    path = write("datetime_beginning_ept,load_area,mw", "01/02/2017 23:00,RTO,1", "02/02/2017 00:00,RTO,2")
    assert_table(read_load_profile(path), "2017-02-01 23:00", {"RTO": [1, 2]})


@pytest.mark.parametrize(
    ("day", "hours", "start"),
    [("2016-11-06", (1, 2, 2, 3), "2016-11-05 23:00"), ("2016-03-13", (1, 2, 4, 5), "2016-03-13")],
)
def test_unsorted_hour_ending_zone_file(write, day, hours, start):
    lines = [f"{day} 0{hour}:00:00,{value}" for value, hour in enumerate(hours, start=1)]
    profile = read_load_profile(write("Datetime,DUQ_MW", *lines, f"{day} 00:00:00,0"))
    assert_table(profile, pd.Timestamp(start) - pd.Timedelta(hours=1), {"DUQ": [0, 1, 2, 3, 4]})
    assert (profile.unit, profile.per_customer) == ("mw", False)


def test_rearranged_zone_file_is_still_hour_ending(write):
    profile = read_load_profile(write("DUQ_MW,Datetime,remark", "5,2017-01-20 01:00:00,ok"))
    assert_table(profile, "2017-01-20", {"DUQ": [5]})


@pytest.mark.parametrize(
    ("lines", "unit"),
    [
        (["7,007", "1,2.5", "3,"], None),
        ([",7,007", "0,1,2.5", "1,3,"], None),
        (["hour;7;007", "1;1;2,5", "2;3;"], None),
        ([",7,007", "2017-01-01 01:00,3,", "2017-01-01 00:00,1,2.5"], None),
        (["Feeder 9", "Zeit,7_kw,007 (kW)", "1.1.2017 00:00,1,2.5", "1.1.2017 01:00,3,"], "kw"),
        (
            ["Date,2024-01-31", "", "Datetime,7,007", ",MW,MW", "2017-01-01 00:00,1,2.5", ",,", "2017-01-01 01:00,3,"],
            "mw",
        ),
        (["date,hour ending,7,007,total,remark", "2017-01-01,1,1,2.5,3.5,ok", "2017-01-01,2,3,,3,"], None),
        (["year,month,day,hour,7,007", "2017,1,1,0,1,2.5", "2017,1,1,1,3,", "2017,1,1,1,3,"], None),
        (["time,7_qload,7_pload,007_pload", "2017-01-01T00:00+01:00,9,1,2.5", "2017-01-01T01:00+01:00,9,3,"], None),
        (["time,7 kWh,007 kWh", "2017-01-01 00:00,0.25,1.25", "2017-01-01 00:30,0.75,", "2017-01-01 01:00,1.5,"], "kw"),
    ],
)
def test_spellings_of_one_plain_table(write, lines, unit):
    profile = read_load_profile(write(*lines))
    assert_table(profile, "2017-01-01", {"7": [1, 3], "007": [2.5, NAN]})
    assert (profile.unit, profile.per_customer) == (unit, True)


def test_an_empty_row_without_timestamps_is_a_missing_hour(write):
    assert_table(read_load_profile(write("house", "1", "", "-2", "")), "2017-01-01", {"house": [1, NAN, -2]})


def test_parquet_and_workbook(tmp_path):
    table = pd.DataFrame({"7": [1.0, 2.0]}, pd.date_range("2020-07-01 12:00", periods=2, freq="h", tz="Europe/Berlin"))
    table.to_parquet(tmp_path / "a.parquet")
    table.tz_localize(None).rename(columns=int).to_excel(tmp_path / "a.xlsx")
    assert_table(read_load_profile(tmp_path / "a.parquet"), "2020-07-01 11:00", {"7": [1, 2]})
    assert_table(read_load_profile(tmp_path / "a.xlsx", timezone="Europe/Berlin"), "2020-07-01 11:00", {"7": [1, 2]})


@pytest.mark.parametrize(
    ("zone", "start"),
    [("Europe/Berlin", "2016-10-30"), ("Europe/London", "2016-03-27"), ("Australia/Sydney", "2016-04-03")],
)
def test_a_clock_change_in_quarter_hours_is_recognised(write, zone, start):
    clock = pd.date_range(start, periods=20, freq="15min", tz=zone)
    profile = read_load_profile(write("time,a", *(f"{time:%Y-%m-%d %H:%M},{n}" for n, time in enumerate(clock))))
    assert_table(profile, pd.Timestamp(start) - clock[0].dst(), {"a": [1.5, 5.5, 9.5, 13.5, 17.5]})
    assert any(zone in note for note in profile.notes)


def test_options_settle_ambiguous_files(write):
    path = write("time;a", "01/02/2017 00:00;1.234")
    with pytest.raises(InputError, match=r"(?s)--decimal.*--date-order"):
        read_load_profile(path)
    assert_table(read_load_profile(path, date_order="day-first", decimal=","), "2017-02-01", {"a": [1234]})
    path = write("timestamp_utc,a", "2017-07-01 12:00,1")
    assert_table(read_load_profile(path, timezone="America/Chicago"), "2017-07-01 06:00", {"a": [1]})


def test_every_fault_is_listed_with_its_rows(write):
    with pytest.raises(InputError) as caught:
        read_load_profile(write("time,a,b", "2017-01-01 00:00,1,inf", "noon,1,2", "2017-01-01 02:00,oops,2", "1,2,3,4"))
    assert sorted(fault.rpartition(": ")[2] for fault in caught.value.faults) == ["row 2", "row 3", "row 4", "row 5"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,a"], "no rows below the header"),
        (["0.5,0.25", "1,2", "3,4"], "no header row"),
        (["time,a", "2017-01-01 00:00,1", "2017-01-01 00:00,2"], "more than once.*rows 2, 3"),
        (["date,a", "2017-01-01,1", "2017-01-02,2"], "24 hours apart"),
        (["time,a", "1917-01-01 00:00,1", "2017-01-01 01:00,1", "2017-01-01 02:00,1"], "years lie between.*rows 2, 3"),
        (["time,a", "0,1", "15,2"], "neither a date nor the next hour: row 3"),
        (["time,a", "00:00,1", "00:15,2"], "not a date and time"),
        (["a_kw,b_mw", "1,2"], "differ in their units"),
        (["Report,", "7,8", "1,2"], "must be in row 1"),
        (["a,,b", "1,2.5,3"], "no label"),
        (["datetime_beginning_ept,zone,load_area,mw", "1/1/2017 0:00,A,X,1", "1/1/2017 1:00,B,X,1"], "several zones"),
        (["a,a", "1,2"], "appears more than once"),
        (["time,a_kvar", "2017-01-01 00:00,1"], "no column holds"),
        (["datetime_beginning_ept,area,solar_generation_mw", "1/1/2017 0:00,RTO,1"], "not of load"),
        (["datetime_beginning_ept,load_area,mw", "3/12/2017 1:00,A,1", "3/12/2017 2:00,A,1"], "skips it: row 3"),
    ],
)
def test_faulty_profiles(write, lines, message):
    with pytest.raises(InputError, match=message):
        read_load_profile(write(*lines))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_pv_profile(tmp_path / "absent.csv")


def test_pjm_solar_is_never_negative(write):
    lines = ["1/20/2017 8:00,RTO,30", "1/20/2017 8:00,SOUTH,10", "1/20/2017 8:00,WEST,20", "1/20/2017 7:00,SOUTH,-1"]
    profile = read_pv_profile(write("datetime_beginning_ept,area,solar_generation_mw", *lines))
    assert_table(profile, "2017-01-20 07:00", {"SOUTH": [0, 10], "WEST": [NAN, 20]})


@pytest.mark.parametrize("night", ["0", "0.01"])
def test_pv_with_the_sign_of_a_load_is_refused(write, night):
    with pytest.raises(InputError, match="give generation as positive"):
        read_pv_profile(write("roof", night, "-5"))


def test_tmy3_has_the_form_of_the_shipped_weather(write):
    lines = (files("pvlib") / "data" / "723170TYA.CSV").read_text().splitlines()
    weather = read_pv_profile(write(*lines))
    pd.testing.assert_frame_equal(weather.table, shipped_weather()[0])
    assert weather.site == shipped_weather()[1]
    with pytest.raises(InputError, match="not a load profile"):
        read_load_profile(write(*lines))
    with pytest.raises(InputError, match=r"(?s)this has 2.*ghi is not a number from 0 to 2000: row 4"):
        read_pv_profile(write(*lines[:3], lines[3].replace("02:00,0,0,0", "02:00,0,0,-9900")))
    with pytest.raises(InputError, match="as downloaded"):
        read_pv_profile(write(*lines[1:5]))


def test_public_pjm_exports(data_dir):
    export = read_load_profile(data_dir / "pjm" / "layout_hrl_load_metered.csv").table
    assert export.shape == (120, 2) and export.notna().all(axis=None)
    assert export.loc["2017-11-02 23:00"].to_dict() == pytest.approx({"AE": 920.775, "AEP": 9987.237})
    resaved = read_load_profile(data_dir / "pjm" / "layout_hrl_load_metered_resaved.csv").table
    assert resaved.index.equals(export.index)
    assert resaved.AEP["2017-11-05 00:00":"2017-11-05 01:00"].tolist() == [3628.616, 3613.05]
    solar = read_pv_profile(data_dir / "pjm" / "layout_solar_gen.csv").table
    assert solar.index.equals(export.index) and list(solar) == ["MIDATL", "SOUTH"] and solar.min(axis=None) == 0


def test_public_pjm_zone_file(data_dir):
    load_mw = read_load_profile(data_dir / "pjm" / "DUQ_hourly.csv").table.DUQ
    assert load_mw.count() == 22_680 and load_mw["2015-12-31 23:00"] == 1425
    assert load_mw["2016-03-13 00:00":"2016-03-13 02:00"].tolist() == [1155, 1124, 1099]
    assert load_mw["2016-11-05 23:00":"2016-11-06 02:00"].tolist() == [1185, 1121, 1107, 1092]


def test_public_simbench_profiles(data_dir, tmp_path):
    (tmp_path / "a.csv").write_bytes(gzip.decompress((data_dir / "loads" / "simbench_2016_hourly.csv.gz").read_bytes()))
    profile = read_load_profile(tmp_path / "a.csv")
    assert profile.table.shape == (8784, 35) and profile.table.notna().all(axis=None)
    assert profile.table["BL-H"]["2016-01-01 00:00"] == 0.083
    assert any("reactive" in note for note in profile.notes)


@pytest.mark.parametrize(("pattern", "latitude"), [("OH-*", 39.98), ("PA-*", 39.87)])
def test_public_weather(data_dir, pattern, latitude):
    weather = read_pv_profile(next((data_dir / "weather").glob(pattern)))
    assert isinstance(weather, Weather) and weather.table.index.equals(shipped_weather()[0].index)
    assert weather.site["latitude"] == pytest.approx(latitude, abs=0.01)
