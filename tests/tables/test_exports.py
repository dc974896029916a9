"""Exports as readings: values that can be checked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridse.errors import InputError
from gridse.tables.exports import import_exports
from gridse.tables.readings import validate_readings

MAP = "meter,bus,nominal_volts\nM1,7,240\n"
TWO = MAP + "M2,7,120\n"
HEAD = MAP + "X9,150,12470\n"
NEW_YORK = "America/New_York"
NAN = np.nan


def run_in(folder, *exports, meters=MAP, **options):
    paths = [folder / f"export{number}.csv" for number in range(len(exports))]
    for path, text in zip([*paths, folder / "map.csv"], [*exports, meters], strict=True):
        path.write_text(text)
    imported = import_exports(paths, folder / "map.csv", **{"interval": "1h"} | options)
    pd.testing.assert_frame_equal(validate_readings(imported.readings), imported.readings)
    return imported


@pytest.fixture
def run(tmp_path):
    return lambda *exports, **options: run_in(tmp_path, *exports, **options)


def rows(values, meter="M1", start="2024-01-15 01:00", step="1h"):
    times = pd.date_range(start, periods=len(values), freq=step)
    return "".join(f"{meter},{time},{value}\n" for time, value in zip(times, values, strict=True) if value is not None)


def export(columns, *bodies):
    return f"meter,timestamp,{columns}\n" + "".join(bodies)


def check(imported, column, expected, bus="7", scale=1.0):
    found = imported.readings.loc[imported.readings["bus"] == bus, column]
    np.testing.assert_allclose(found * scale, expected, atol=1e-9)


def check_kw(imported, expected, bus="7"):
    check(imported, "p_mw", expected, bus, 1e3)


def clock(imported):
    return imported.readings["timestamp"].drop_duplicates().dt.strftime("%H:%M").tolist()


def says(imported, text):
    return any(text in note for note in imported.notes)


def test_quarter_hours_become_an_hour_of_mean_power(run):
    body = rows(
        ["1,0,0.5,238", "1,0,0.5,240", "0,0.25,0.5,244", "0.5,0.25,0.5,246"], start="2024-01-15 00:15", step="15min"
    )
    imported = run(export("kWh Delivered,kWh Received,kVARh,Avg Voltage", body))
    check_kw(imported, [2])
    check(imported, "q_mvar", [0.002])
    check(imported, "vm_pu", [242 / 240])
    assert clock(imported) == ["01:00"]
    assert says(imported, "--stamps beginning")


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("IntervalEnd", {"stamps": "beginning"}, ["01:00", "02:00"]),
        ("Interval Start", {}, ["02:00", "03:00"]),
        ("Read Time", {"stamps": "beginning"}, ["02:00", "03:00"]),
        ("timestamp_utc", {"timezone": NEW_YORK}, ["01:00", "02:00"]),
        ("Local Time", {"timezone": NEW_YORK}, ["06:00", "07:00"]),
        ("datetime", {"timezone": "Asia/Kolkata"}, ["19:30", "20:30"]),
    ],
)
def test_the_header_decides_the_clock_before_the_options(run, header, options, expected):
    imported = run(f"Device ID,{header},Energy (Wh)\n" + rows([2000, 1000]), **options)
    check_kw(imported, [2, 1])
    assert clock(imported) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Meter No,Date,Time,kWh\nM1,1/15/2024,23:00,2\nM1,1/15/2024,24:00,1\n",
        "Meter No,Date,Time,kWh\nM1,1/15/2024,11:00 PM,2\nM1,1/15/2024,12:00 AM,1\n",
        "Meter,Date,Hour Ending,kWh\nM1,2024-01-15,23,2\nM1,2024-01-15,24,1\n",
        "Meter,Date,Start Time,End Time,Usage,Units\n"
        "M1,2024-01-15,22:00,22:59,2,kWh\nM1,2024-01-15,23:00,23:59,1,kWh\n",
        "Report\n\nAccount;Meter;Time;Delivered\n;;;kWh\n"
        "5;m1;15.01.2024 23:00:02;2,0\n;;;\n5;m1;15.01.2024 23:59;1,0\n",
        "timestamp,M1 (kWh)\n2024-01-15 23:00,2\n2024-01-16 00:00,1\n",
    ],
)
def test_layouts(run, text):
    imported = run(text)
    check_kw(imported, [2, 1])
    assert clock(imported) == ["23:00", "00:00"]


def test_long_form(run):
    body = rows(["DEL,kWh,3", "DEL,kWh,2"]) + rows(["REC,Wh,500", "REC,Wh,"]) + rows([",V,240", ",V,228"])
    imported = run(export("channel,uom,value", body, rows([",kVAh,9", ",kVAh,9"])))
    check_kw(imported, [2.5, NAN])
    check(imported, "vm_pu", [1, 0.95])
    assert says(imported, "dropped 2 rows of register kVAh")


@pytest.mark.parametrize(
    ("day", "hours", "first_utc"),
    [
        ("2024-03-10", [0, 1, 3, 4], "05:00"),
        ("2024-03-10", [0, 1, 2, 4], "05:00"),
        ("2024-11-03", [0, 1, 1, 2], "04:00"),
        ("2024-11-03", [0, 1, 2, 2], "04:00"),
    ],
)
def test_both_spellings_of_daylight_saving(run, day, hours, first_utc):
    body = "".join(f"M1,{day} {hour:02}:00,{kwh}\n" for hour, kwh in zip(hours, [4, 1, 3, 2], strict=True))
    imported = run(export("kwh", body), timezone=NEW_YORK)
    check_kw(imported, [4, 1, 3, 2])
    assert imported.readings["timestamp"].tolist() == list(pd.date_range(f"{day} {first_utc}Z", periods=4, freq="h"))


def test_one_pass_of_the_repeated_hour_is_dropped(run):
    imported = run(export("kwh", rows([4, 1, 3, 2], start="2024-11-03 00:00")), timezone=NEW_YORK)
    check_kw(imported, [4, 3, 2])
    assert says(imported, "daylight saving repeats")


def test_gaps_neither_lengthen_the_step_nor_scale_the_energy(run):
    values = [1, 1, 1, 1, *[None, 1] * 12]
    imported = run(export("kwh", rows(values, start="2024-01-15 00:15", step="15min")))
    check_kw(imported, [4])
    assert says(imported, "Left 6 energy sums missing")


def test_readings_across_a_boundary_are_shared(run):
    imported = run(export("kwh", rows([1, 2, 1], start="2024-01-15 00:10", step="10min")), interval="15min")
    check_kw(imported, [8, 8])


def test_meters_on_a_bus_are_summed_and_a_silent_one_is_not_zero(run):
    quick = rows(["1,120", "1,120", "2,126", "2,126"], "M2", "2024-01-15 00:30", "30min")
    imported = run(export("kwh,volts", rows(["3,240", "1,240", "5,228"]), quick, rows(["9,9"], "M3")), meters=TWO)
    check_kw(imported, [5, 5, NAN])
    check(imported, "vm_pu", [1, 1.025, 0.95])
    assert says(imported, "dropped 1 row of meter M3")


def test_a_meter_in_no_export_leaves_its_bus_without_power(run):
    imported = run(export("kwh,volts", rows(["3,240", "1,0"])), meters=TWO)
    assert "p_mw" not in imported.readings
    check(imported, "vm_pu", [1])
    assert says(imported, "none came from meter M2")


def test_an_empty_register_is_zero_only_if_it_is_always_empty(run):
    body = rows(["3,", "1,", "2,"]) + rows(["1,-2", "1,", "0,-4"], "M2")
    imported = run(export("kwh_del,kwh_rec", body), meters="meter,bus,multiplier\nM1,7,10\nM2,8,\n")
    check_kw(imported, [30, 10, 20])
    check_kw(imported, [-1, -4], "8")
    assert says(imported, "No received active power is ever given for meter M1")


def test_overlapping_files_count_once(run):
    imported = run(export("kwh", rows([3, 1])), export("Wh", rows([1000, 2000], start="2024-01-15 02:00")))
    check_kw(imported, [3, 1, 2])


def test_running_totals_are_recognised(run):
    used = np.tile([1.0, 3.0, 2.0], 30)
    totals = (99_900.5 + np.append(0, used.cumsum())) % 100_000
    imported = run(export("kwh_del,kwh_rec", rows([f"{total},55" for total in totals])))
    check_kw(imported, np.delete(used, np.argmin(np.diff(totals))))


def test_a_short_running_total_is_refused_unless_something_says_so(run):
    body = rows([5000, 5002, 5003, None, 5009, 0, 5012, 5013])
    with pytest.raises(InputError, match="--energy cumulative"):
        run(export("kwh", rows([5000, 5002, 5003])))
    check_kw(run(export("kwh", body), energy="cumulative"), [2, 1, 1])
    check_kw(run(export("Cumulative kWh", body)), [2, 1, 1])


SAMPLES = [("06:30", "0.004,0.001,12.47"), ("07:00", "0.006,0.003,12.7194")]
AMI = export("kwh", rows([3, 4]))


@pytest.mark.parametrize(
    ("scada", "meters"),
    [
        ("point,time,MW,MVAR,kV\n" + "".join(f"X9,2024-01-15T{t}Z,{v}\n" for t, v in SAMPLES), HEAD),
        ("utc,x9_mw,x9_mvar,bus_kv\n" + "".join(f"2024-01-15 {t},{v}\n" for t, v in SAMPLES), HEAD),
        ("Time (UTC),P [MW],Q [Mvar],Voltage\n" + "".join(f"2024-01-15 {t},{v}\n" for t, v in SAMPLES), HEAD),
        (
            "time,X9.MW,X9.MVAR,X9.KV\n" + "".join(f"2024-01-15 {t},{v}\n" for t, v in SAMPLES),
            "meter,bus,nominal_kv,timezone\nM1,7,,\nX9,150,12.47,UTC\n",
        ),
        (
            "tag,time,value\n"
            + "".join(
                f"{tag},2024-01-15T{t}Z,{value}\n"
                for t, v in SAMPLES
                for tag, value in zip(("T1", "T2", "T3"), v.split(","), strict=True)
            ),
            "meter,bus,nominal_v,unit\nM1,7,,\nT1,150,,MW\nT2,150,,Mvar\nT3,150,12470,kV\n",
        ),
    ],
)
def test_scada_on_another_clock_is_a_negative_infeed(run, scada, meters):
    imported = run(AMI, scada, meters=meters, timezone=NEW_YORK)
    check_kw(imported, [3, 4])
    check_kw(imported, [-5], "150")
    check(imported, "q_mvar", [-0.002], "150")
    check(imported, "vm_pu", [1.01], "150")
    assert clock(imported) == ["06:00", "07:00"]
    assert says(imported, "Bus 150 is taken as the source")


@pytest.mark.parametrize(
    ("logged_kw", "sign", "expected_kw"),
    [([3, 5], "", [-3, -5]), ([-3, -5], "", [-3, -5]), ([3, 5], "consumption", [3, 5]), ([1, 1], "", [1, 1])],
)
def test_the_sign_of_a_sampled_meter(run, logged_kw, sign, expected_kw):
    imported = run(AMI, export("kw", rows(logged_kw, "X9")), meters=f"meter,bus,sign\nM1,7,\nX9,150,{sign}\n")
    check_kw(imported, expected_kw, "150")


def test_the_source_among_the_customers(run):
    text = export("kwh", rows([3, 4]), rows([4, 5], "X9"))
    check_kw(run(text, meters=HEAD), [4, 5], "150")
    check_kw(run(text, meters=HEAD, source_buses=["150"]), [-4, -5], "150")


def test_a_meter_that_balances_the_rest_is_the_source(run):
    loads = np.random.default_rng(0).uniform(1, 3, (3, 60))
    bodies = [rows(load, f"M{number}") for number, load in enumerate([*loads, 1.03 * loads.sum(axis=0)])]
    imported = run(export("kwh", *bodies), meters="meter,bus\nM0,0\nM1,1\nM2,2\nM3,3\n")
    check_kw(imported, -1.03 * loads.sum(axis=0), "3")


def test_a_wrong_clock_is_pointed_out(run):
    load = np.random.default_rng(0).uniform(1, 3, 80)
    imported = run(export("kwh", rows(load)), export("kw", rows(load, "X9", "2024-01-15 06:00")), meters=HEAD)
    assert says(imported, "5h later")


def test_a_feeder_head_on_a_line(run):
    scada = export("kw,Current (A),kv", rows(["4,10,12.47", "6,30,12.47"], "X9", "2024-01-15 00:00", "30min"))
    imported = run(AMI, scada, meters="meter,bus,line,side,nominal_kv\nM1,7,,,\nX9,150,head,from,12.47\n")
    line = imported.readings.dropna(subset="line")
    assert line[["line", "side", "p_mw", "i_ka"]].values.tolist() == [["head", "from", 0.005, 0.02]]
    assert line["timestamp"].tolist() == [pd.Timestamp("2024-01-15 01:00")]
    check(imported, "vm_pu", [1], "150")


def test_phase_columns_stay_apart_only_in_a_map_with_phases(run):
    text = export("kwh_a,kwh_b,kwh_c", rows(["1,2,4", "1,2,"]))
    check_kw(run(text), [7])
    phased = run(text, meters="meter,bus,phase\nM1,7,ABC\nM2,8,B\n")
    check_kw(phased, [1, 2, 4, 1, 2])
    assert "".join(phased.readings["phase"]) == "abcab"


def test_rows_flagged_as_bad_are_missing(run):
    check_kw(run(export("kwh,quality", rows(["3,Good", "0,Bad", "2,Good"]))), [3, 2])


def test_all_faults_come_together(run):
    first = export("kwh,volts", rows(["1,120", "x,120", "2,120"]), "M1,soon,1,120\n", rows(["5,120"]))
    second = export("kw", "X9,2024-01-15T06:00Z,1\n")
    with pytest.raises(InputError) as error:
        run(first, second, meters=HEAD + "M1,8,240\nM4,#N/A,240\n")
    for expected in (
        "map.csv: neither a bus nor a line is named: row 5",
        "map.csv: the meter 'M1' is listed in two ways: rows 2, 4",
        "export0.csv: kwh holds text that is not a number, such as 'x': row 3",
        "export0.csv: the timestamp 'soon' is not a date and time: row 5",
        "export0.csv: times have no zone or UTC offset",
        "kwh in export0.csv, rows 2, 6",
        "volts of meter M1 is about 0.5 times the nominal voltage",
    ):
        assert expected in str(error.value)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (export("kwh", rows([1, 3, 2, 1])), {"interval": "15min"}, "pass --interval 1h"),
        (AMI, {"interval": "7min", "timezone": "Mars"}, "(?s)must divide a day.*not a known zone"),
        (AMI, {"meters": "meter,bus\nM9,7\n"}, "meter M1, not in the meter map"),
        (export("energy", rows([1, 2])), {}, "no column names a unit"),
        (export("volts", rows([240, 240])), {"meters": "meter,bus\nM1,7\n"}, "needs nominal_volts"),
        ("time,kw\n2024-01-15 01:00,1\n", {"meters": TWO}, "could be any of 2 meters"),
        (export("kwh", rows([1, 3, 2], start="2024-03-10 01:00")), {"timezone": NEW_YORK}, "skips that hour"),
        (export("kwh", "M1,2024-11-03 01:00,1\nM1,2024-11-03 01:00,2\n"), {}, "pass --timezone"),
        (export("kwh", "M1,01/02/2024 01:00,1\nM1,01/02/2024 02:00,2\n"), {}, "--date-order"),
        (export("kwh"), {}, "no rows"),
    ],
)
def test_refusals(run, text, options, expected):
    with pytest.raises(InputError, match=expected):
        run(text, **options)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    per_hour=st.sampled_from([1, 2, 4, 12]),
    start=st.sampled_from(["2024-03-10 04:00Z", "2024-11-03 03:00Z", "2024-07-01 00:00Z"]),
    side=st.sampled_from(["start", "end"]),
    backwards=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_energy_is_conserved_on_any_clock(tmp_path_factory, per_hour, start, side, backwards, seed):
    kwh = np.random.default_rng(seed).uniform(-1, 3, 6 * per_hour)
    edges = pd.date_range(start, periods=len(kwh) + 1, freq=f"{60 // per_hour}min").tz_convert(NEW_YORK)
    stamps = edges[:-1] if side == "start" else edges[1:]
    lines = [f"M1,{time:%Y-%m-%d %H:%M},{max(e, 0)},{max(-e, 0)}\n" for time, e in zip(stamps, kwh, strict=True)]
    text = f"meter,interval_{side},kwh_import,kwh_export\n" + "".join(lines[:: -1 if backwards else 1])
    imported = run_in(tmp_path_factory.mktemp("export"), text, timezone=NEW_YORK)
    check_kw(imported, kwh.reshape(6, per_hour).sum(axis=1))
    assert imported.readings["timestamp"].tolist() == list(edges[per_hour::per_hour])


def test_a_replaced_meter_goes_on_with_its_customers_power(run):
    imported = run(export("kWh", rows([1, 2]), rows([3, 4], "M2", "2024-01-15 03:00")), meters=TWO)
    check_kw(imported, [1, 2, 3, 4])
    assert says(imported, "to replace an earlier meter")


def test_a_meter_counts_only_within_the_dates_of_the_map(run):
    meters = "meter,bus,from,until\nM1,7,,\nM2,7,2024-01-18,\n"
    daily = {"start": "2024-01-15 00:00", "step": "1D"}
    readings = export("kWh", rows([24] * 6, **daily), rows([2400, 2400, None, None, 48, 48], "M2", **daily))
    check_kw(run(readings, meters=meters, interval="24h"), [1, 1, 1, 1, 3, 3])
