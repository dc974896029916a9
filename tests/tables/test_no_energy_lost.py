"""Exports whose registers, intervals or headings change or mislead. Each has a known power."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridse import InputError
from gridse.tables.exports import import_exports

MAP = "meter,bus,nominal_volts\nM1,7,230\n"
STARTS = pd.date_range("2024-05-13", periods=192, freq="30min")
KWH = np.random.default_rng(0).uniform(0.5, 1, 192).round(3)
KEYS = pd.DataFrame({"meter": "M1", "interval start": STARTS})
IS_DAY = (STARTS.hour >= 7) & (STARTS.hour < 22)


def run_in(folder, *exports, meters=MAP, ending=".csv", columns=None, **options):
    paths = [folder / f"export{number}{ending}" for number in range(len(exports))]
    for path, export in zip(paths, exports, strict=True):
        text = export.to_csv(index=False) if isinstance(export, pd.DataFrame) else export
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    (folder / "map.csv").write_text(meters)
    if columns:
        (folder / "columns.csv").write_text(columns)
    return import_exports(paths, folder / "map.csv", columns=columns and folder / "columns.csv", **options)


@pytest.fixture
def run(tmp_path):
    return lambda *exports, **options: run_in(tmp_path, *exports, **options)


def check_kw(imported, expected):
    np.testing.assert_allclose(1e3 * imported.readings.p_mw, expected, atol=1e-6)


def test_the_default_interval_is_the_meters_own(run):
    imported = run(KEYS.assign(kWh=KWH))
    check_kw(imported, 2 * KWH)
    assert imported.notes[0].startswith("All the energy and hours")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(minutes=st.permutations([5, 15, 30, 60]), side=st.sampled_from(["start", "end"]), is_total=st.booleans())
def test_a_change_of_interval_loses_nothing(tmp_path_factory, minutes, side, is_total):
    lengths = np.concatenate([np.full(1440 // length, length) for length in minutes[:3]])
    ends = STARTS[0] + pd.to_timedelta(lengths.cumsum(), "min")
    kwh = np.random.default_rng(0).uniform(1, 2, len(ends)) * lengths / 60
    times = ends if side == "end" else ends - pd.to_timedelta(lengths, "min")
    export = pd.DataFrame({f"interval {side}": times, "kWh": kwh})
    if is_total:
        export = pd.DataFrame({"time": ends.insert(0, STARTS[0]), "cumulative kWh": 90 + np.append(0, kwh).cumsum()})
    step = max(minutes[:3])
    expected = pd.Series(kwh).groupby((lengths.cumsum() - 1) // step).sum() * 60 / step
    check_kw(run_in(tmp_path_factory.mktemp("change"), export), expected)


@pytest.mark.parametrize("installed", [np.arange(192) >= 144, np.arange(192) < 48])
@pytest.mark.parametrize(("heading", "sign"), [("Export kWh", -1), ("Import T2 kWh", 1)])
def test_a_register_that_begins_or_ends_leaves_the_rest(run, installed, heading, sign):
    export = KEYS.assign(**{"Import T1 kWh": KWH, heading: np.where(installed, 0.25, np.nan)})
    check_kw(run(export), 2 * (KWH + sign * 0.25 * installed))


def test_a_lost_export_is_not_zero_and_stops_the_import_unless_asked(run):
    export = KEYS.assign(**{"Import kWh": KWH * ~IS_DAY, "Export kWh": np.where(STARTS.day == 13, IS_DAY, np.nan)})
    with pytest.raises(InputError, match="most of the energy of meter M1"):
        run(export)
    imported = run(export, interval="30min")
    read_kwh, written_kwh = (KWH * ~IS_DAY).sum() - 30, (KWH * ~IS_DAY)[:48].sum() - 30
    assert imported.notes[0] == (
        f"Meter M1: read 96 h and {read_kwh:.3f} kWh net, but wrote 24 h and {written_kwh:.3f} kWh."
    )


@pytest.mark.parametrize("code", [4294967.295, 16777.215, 9999, -9999])
def test_an_error_code_is_missing_and_named(run, code):
    imported = run(KEYS.assign(kWh=np.where(np.arange(192) % 50 == 7, code, KWH)))
    check_kw(imported, 2 * np.delete(KWH, np.s_[7::50]))
    assert f"{code:,.3f}" in imported.notes[1] and "M1" in imported.notes[1]


def test_a_charger_in_an_empty_house_is_no_error_code(run):
    kwh = np.where(np.arange(192) == 7, 11, 0.005)
    check_kw(run(KEYS.assign(kWh=kwh)), 2 * kwh)


def test_a_voltmeter_that_jumps_by_a_hundred_is_dropped_by_name(run):
    imported = run(KEYS.assign(volts=np.where(np.arange(192) < 150, 230, 23_000)))
    assert imported.readings.vm_pu.tolist() == [1] * 150 and "M1" in imported.notes[0]


@pytest.mark.parametrize("heading", ["cumulative kWh", "kWh"])
def test_zeros_between_a_totals_readings_are_failed_reads(run, heading):
    totals = pd.DataFrame({"time": STARTS - pd.Timedelta("36s"), heading: 14_000 + KWH.cumsum()})
    echoes = totals.assign(time=STARTS - pd.Timedelta("6s"), **{heading: 0})
    check_kw(run(pd.concat([totals, echoes]).sort_values("time")), 2 * KWH[1:])


PLAIN_ENGLISH = {
    "from and to": pd.DataFrame({"From": STARTS, "To": STARTS + pd.Timedelta("30min"), "kWh": KWH}),
    "numbered": KEYS.assign(
        **{"Import register 1 (kWh)": KWH * IS_DAY, "Import register 2 (kWh)": KWH * ~IS_DAY + 0.1, "Export 1 kWh": 0.1}
    ),
    "home automation": pd.DataFrame(
        {
            "entity_id": "M1",
            "state": np.append(900, 900 + KWH.cumsum()),
            "last_changed": STARTS.append(STARTS[-1:] + pd.Timedelta("30min")),
        }
    ),
}


@pytest.mark.parametrize("shape", PLAIN_ENGLISH)
def test_plain_english_needs_no_columns_file(run, shape):
    imported = run(PLAIN_ENGLISH[shape], meters="meter,bus,unit\nM1,7,kWh\n")
    check_kw(imported, 2 * KWH)
    assert imported.readings.timestamp[0] == STARTS[1]


@pytest.mark.parametrize(("day", "count"), [("2024-10-26", 73), ("2024-03-30", 71)])
def test_hours_that_are_numbered_through_a_change_of_the_clocks(run, day, count):
    starts = pd.date_range(day, periods=count, freq="h", tz="Europe/Madrid")
    hours = pd.Series(1, starts).groupby(starts.date).cumsum().to_numpy()
    imported = run(pd.DataFrame({"date": starts.date, "hour": hours, "kWh": KWH[:count]}), timezone="Europe/Madrid")
    check_kw(imported, KWH[:count])
    assert (imported.readings.timestamp == starts + pd.Timedelta("1h")).all()


def foreign(taken, given, with_end=True):
    ends, tariffs = STARTS + pd.Timedelta("30min"), np.where(IS_DAY, " Dag", " Nacht")
    times = {"Van": STARTS.strftime("%d-%m-%Y"), "Van tijdstip": STARTS.time}
    times |= {"Tot": ends.strftime("%d-%m-%Y"), "Tot tijdstip": ends.time} if with_end else {}
    return pd.concat(
        pd.DataFrame(times | {"EAN": 54001, "Teller": "M1", "Soort": word + tariffs, "Volume": kwh, "Eenheid": "kWh"})
        for word, kwh in ((taken, KWH + 0.2), (given, 0.2))
    )


def printed_file(run, export):
    with pytest.raises(InputError, match="--columns") as error:
        run(export)
    return str(error.value).partition("\n\n")[2]


@pytest.mark.parametrize("order", [1, -1])
def test_contents_that_leave_no_doubt_need_no_columns_file(run, order):
    imported = run(foreign("Afname", "Injectie").iloc[:, ::order])
    check_kw(imported, 2 * KWH)
    assert imported.readings.timestamp[0] == STARTS[1]


@pytest.mark.parametrize("with_end", [True, False])
def test_a_refusal_prints_the_file_that_it_needs(run, with_end):
    export = foreign("Uttag", "Inmatning", with_end)
    columns = printed_file(run, export)
    with pytest.raises(InputError, match="'Uttag Dag' needs a meaning"):
        run(export, columns=columns)
    rows = pd.read_csv(io.StringIO(columns))
    rows.loc[rows.heading.str.startswith("Uttag"), "meaning"] = "Import"
    rows.loc[rows.heading.str.startswith("Inmatning"), "meaning"] = "export"
    check_kw(run(export, columns=rows.to_csv(index=False, sep=";")), 2 * KWH)


@pytest.mark.parametrize(
    "headings",
    [
        ("used_tariff_1 (kWh)", "delivered_tariff_1 (kWh)"),
        ("Register 1 (kWh)", "Register 2 (kWh)"),
        ("Uttag T1 kWh", "Inmatning T2 kWh"),
        ("Inmatning kWh", "Uttag T1 kWh"),
    ],
)
def test_a_direction_that_is_not_certain_is_asked_for(run, headings):
    export = KEYS.assign(**{headings[0]: KWH + 0.2, headings[1]: 0.2})
    assert all(heading in printed_file(run, export) for heading in headings)
    check_kw(run(export, columns="heading,meaning,unit\n{},import,kWh\n{},export,kWh\n".format(*headings)), 2 * KWH)


def channel(suffix, days, value, configuration="E1", minutes=30, unit="kWh", updated="20240601010000"):
    values = ",".join([str(value)] * (1440 // minutes))
    rows = [f"300,202405{day:02},{values},A,,,{updated}," for day in days]
    return "\n".join([f"200,M1,{configuration},1,{suffix},N1,S1,{unit},{minutes},", *rows, ""])


def nem12(*channels):
    return "100,NEM12,202406010100,FROM,TO\n" + "".join(channels) + "900\n"


def test_nem12_goes_by_each_days_configuration(run):
    solar = [channel(suffix, [2, 4], value, "E1B1", 5) for suffix, value in (("E1", 0.25), ("B1", 0.125))]
    export = nem12(channel("E1", [1, 3], 1), *solar, channel("E1", [5], 1, "E1B1"))
    imported = run(export)
    check_kw(imported, np.repeat([2, 1.5, 2, 1.5], 48))
    assert imported.notes[0] == "Meter M1: read 120 h and 216.000 kWh net, but wrote 96 h and 168.000 kWh."


def test_nem12_on_the_day_of_an_exchange(run):
    old = channel("E1", [1], 1).replace("A,,,", "V,,,") + "400,25,48,N,,\n"
    new = [channel(s, [1], v, "B2E2").replace("A,,,", "V,,,") + "400,1,24,N,,\n" for s, v in (("B2", 1), ("E2", 3))]
    check_kw(run(nem12(old, *new)), np.repeat([2, 4], 24))


def test_nem12s_latest_revision_holds_across_zips(run):
    def zipped(text):
        with zipfile.ZipFile(data := io.BytesIO(), "w") as folder:
            folder.writestr("data.csv", text)
        return data.getvalue()

    revised = zipped(nem12(channel("E1", [2], 3, updated="20240701010000")))
    check_kw(run(revised, zipped(nem12(channel("E1", [1, 2], 1))), ending=".zip"), np.repeat([2, 6], 48))


def test_nem12s_voltages_clock_and_record_length(run):
    export = nem12(channel("V1", [1], 230, unit=""), channel("V2", [1], 234.6, unit="V"), channel("E1", [1], 1))
    readings = run(export, meters="meter,bus,nominal_volts,timezone\nM1,7,230,Australia/Perth\n").readings
    assert np.allclose(readings.vm_pu, 1.01) and readings.timestamp[0] == pd.Timestamp("2024-04-30 16:30Z")
    with pytest.raises(InputError, match=r"row 3.*48 values"):
        run(nem12(channel("E1", [1], 1, minutes=15).replace("kWh,15", "kWh,30")))


def green_button(*channels, is_timed=True):
    text = '<entry><link rel="self" href="/UsagePoint/M1"/><content><UsagePoint/></content></entry>'
    for number, (kind, seconds, values) in enumerate(channels):
        codes = {"uom": 72, "intervalLength": seconds} | kind
        own, start = f"/UsagePoint/M1/MeterReading/{number}", STARTS[0].value // 10**9
        block = f"<interval><start>{start}</start></interval>"
        for index, value in enumerate(values):
            period = f"<timePeriod><duration>{seconds}</duration><start>{start + index * seconds}</start></timePeriod>"
            block += f"<IntervalReading>{period * is_timed}<value>{value}</value></IntervalReading>"
        for link, content in (
            (f"/Type/{number}", f"<ReadingType>{''.join(f'<{k}>{v}</{k}>' for k, v in codes.items())}</ReadingType>"),
            (f'{own}"/><link rel="related" href="/Type/{number}', "<MeterReading/>"),
            (f"{own}/IntervalBlock/1", f"<IntervalBlock>{block}</IntervalBlock>"),
        ):
            text += f'<entry><link rel="self" href="{link}"/><content>{content}</content></entry>'
    return f'<feed xmlns="http://www.w3.org/2005/Atom">{text}</feed>'


HOURLY = {}, 3600, [1000] * 48


@pytest.mark.parametrize(
    "export",
    [
        green_button(({"accumulationBehaviour": 1}, 3600, 5_000_000 + 1000 * np.arange(49))),
        green_button(HOURLY, ({"commodity": 7}, 3600, [70] * 48), ({"flowDirection": 4}, 86400, [24_000] * 2)),
        green_button(HOURLY, is_timed=False),
        green_button(*(({"phase": phase}, 3600, [wh] * 48) for phase, wh in ((129, 500), (65, 300), (33, 200)))),
        green_button(({"phase": 512}, 3600, [600] * 48), ({"phase": 256}, 3600, [400] * 48)),
    ],
    ids=["dial", "gas and daily sums", "no time period", "phases", "legs"],
)
def test_green_button_by_its_schema(run, export):
    check_kw(run(export, ending=".xml"), [1] * 48)
