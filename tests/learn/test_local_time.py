"""The loads' habits go by the feeder's clock. The synthetic feeder is in Sydney, where summer time ends on 7 April."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gridse import Settings, load, read_readings, train
from gridse.tables.exports import import_exports
from gridse.tables.readings import parse_readings, united, validate_readings

SYDNEY, BRIEF = "Australia/Sydney", Settings(steps=1)
TIMES = pd.date_range("2024-03-04", "2024-05-12 23:00", freq="h", tz=SYDNEY)
IDLE_MW, WORKING_MW = 0.02, 0.1


@pytest.fixture(scope="module")
def history():
    """Three workshops along a line, which work from 8 to 17 o'clock on working days."""
    rng = np.random.default_rng(0)
    is_working = (TIMES.dayofweek < 5) & (TIMES.hour >= 8) & (TIMES.hour < 17)
    p_mw = np.where(is_working, WORKING_MW, IDLE_MW)[:, None] * rng.lognormal(0, 0.1, (len(TIMES), 3))
    q_mvar = 0.3 * p_mw * rng.lognormal(0, 0.3, p_mw.shape)
    drops_pu = 0.05 * (p_mw + q_mvar)[:, ::-1].cumsum(axis=1)[:, ::-1].cumsum(axis=1)
    vm_pu = 1.02 - drops_pu + rng.normal(0, 5e-4, p_mw.shape)
    source = pd.DataFrame({"timestamp": TIMES, "bus": "s", "vm_pu": rng.normal(1.02, 5e-4, len(TIMES))})
    shops = [
        pd.DataFrame({"timestamp": TIMES, "bus": bus, "p_mw": p, "q_mvar": q, "vm_pu": vm})
        for bus, p, q, vm in zip("123", p_mw.T, q_mvar.T, vm_pu.T, strict=True)
    ]
    return pd.concat([source, *shops], ignore_index=True)


def in_zone(table, zone):
    return table.assign(timestamp=table.timestamp.dt.tz_convert(zone))


def is_taken_to_work(estimator, *local_times, zone="UTC"):
    """By the habits alone, since only the source's voltage is read. A `zone` of None gives the local clock's times."""
    times = pd.DatetimeIndex(local_times)
    times = times if zone is None else times.tz_localize(SYDNEY).tz_convert(zone)
    states = estimator.estimate(pd.DataFrame({"timestamp": times, "bus": "s", "vm_pu": 1.02}))
    return (states.query("bus == '2'").p_mw > (IDLE_MW + WORKING_MW) / 2).tolist()


# In UTC, the Monday morning is on a Sunday and the Saturday morning on a Friday.
MONDAY, SATURDAY = "2024-06-03 09:00", "2024-06-08 09:00"
# The hours before and after work begins, in winter and in summer.
MORNINGS = ("2024-06-04 07:00", "2024-06-04 08:00", "2024-12-03 07:00", "2024-12-03 08:00")


def test_habits_follow_the_weekend_and_daylight_saving_of_the_stated_zone(history, tmp_path):
    train(in_zone(history, "UTC"), "s", timezone=SYDNEY, settings=BRIEF).save(tmp_path / "model")
    estimator = load(tmp_path / "model")
    for zone in ("UTC", "Europe/Berlin", None):
        assert is_taken_to_work(estimator, MONDAY, SATURDAY, zone=zone) == [True, False]
        assert is_taken_to_work(estimator, *MORNINGS, zone=zone) == [False, True, False, True]
    assert "no zone but UTC" not in " ".join(estimator.summary())


def test_with_only_utc_the_weekend_is_found_from_the_loads(history, tmp_path):
    train(in_zone(history, "UTC"), "s", settings=BRIEF).save(tmp_path / "model")
    estimator = load(tmp_path / "model")
    assert is_taken_to_work(estimator, MONDAY, SATURDAY) == [True, False]
    assert is_taken_to_work(estimator, MONDAY, zone=None) == [False]  # such times may as well be UTC
    assert "no zone but UTC" in " ".join(estimator.summary())


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_the_zone_that_import_knew_reaches_the_model(gridse, history, ending):
    export = history.assign(kW=1000 * history.p_mw, kvar=1000 * history.q_mvar, volts=230 * history.vm_pu)
    export = in_zone(export, "UTC").rename(columns={"bus": "meter"})
    export[["meter", "timestamp", "kW", "kvar", "volts"]].to_csv("export.csv", index=False)
    Path("map.csv").write_text("meter,bus,nominal_volts\n" + "".join(f"{bus},{bus},230\n" for bus in "s123"))
    gridse("import", "export.csv", "--meter-map", "map.csv", "--timezone", SYDNEY, "--out", f"readings{ending}")
    gridse("train", f"readings{ending}", "--source-bus", "s", "--steps", 1, "--out", "model")
    assert is_taken_to_work(load("model"), *MORNINGS) == [False, True, False, True]


def test_the_option_of_train_reaches_the_model(gridse, history):
    history.assign(timestamp=history.timestamp.dt.tz_localize(None)).to_csv("readings.csv", index=False)
    gridse("train", "readings.csv", "--source-bus", "s", "--timezone", SYDNEY, "--steps", 1, "--out", "model")
    assert is_taken_to_work(load("model"), *MORNINGS) == [False, True, False, True]


@pytest.mark.parametrize(
    ("stamps", "timezone", "zone"),
    [
        (TIMES, None, SYDNEY),
        (TIMES, "Australia/Perth", "Australia/Perth"),
        (TIMES.astype(str), None, SYDNEY),
        (TIMES.tz_convert("Europe/London").astype(str), None, "Europe/London"),
        (TIMES.tz_convert("America/Toronto").strftime("%d %b %Y %H:%M %z"), None, "America/New_York"),
        (TIMES.tz_convert("Asia/Kolkata").astype(str), None, "UTC+05:30"),
        (TIMES.tz_convert("UTC"), None, None),
        (TIMES.tz_convert("UTC").astype(str), None, None),
        (TIMES.tz_convert(None).astype(str), "UTC", None),
        (TIMES.tz_convert(None), None, None),
    ],
)
def test_a_table_tells_its_zone(stamps, timezone, zone):
    table = validate_readings(pd.DataFrame({"timestamp": stamps, "bus": "1", "p_mw": 1.0}), timezone=timezone)
    assert table.attrs.get("timezone") == validate_readings(table).attrs.get("timezone") == zone


def test_a_timezone_column_that_names_no_zone_is_ignored(tmp_path):
    (tmp_path / "a.csv").write_text("timestamp,bus,p_mw,timezone\n2024-01-01 00:00,1,2,AEST\n")
    assert not read_readings(tmp_path / "a.csv").attrs


def test_of_several_tables_the_one_that_shows_daylight_saving_decides():
    months = [TIMES[TIMES.month == month].astype(str) for month in (3, 4, 5)]
    parts = [parse_readings(pd.DataFrame({"timestamp": stamps, "bus": "1", "p_mw": 1.0})) for stamps in months]
    assert united(parts)[0].timezone == SYDNEY


@pytest.mark.parametrize(
    ("offset", "mapped", "zone"), [("", SYDNEY, SYDNEY), ("+10:00", "", "UTC+10:00"), ("Z", "", None), ("", "", None)]
)
def test_import_takes_the_zone_from_the_map_or_the_offsets(tmp_path, offset, mapped, zone):
    rows = "".join(f"M,2024-06-01 0{hour}:00{offset},{hour % 2 + 1}\n" for hour in range(1, 5))
    (tmp_path / "export.csv").write_text("meter,time,kWh\n" + rows)
    (tmp_path / "map.csv").write_text(f"meter,bus,timezone\nM,7,{mapped}\n")
    assert import_exports([tmp_path / "export.csv"], tmp_path / "map.csv").readings.attrs.get("timezone") == zone
