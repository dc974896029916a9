"""Exports as utilities write them. Each holds the same house, whose net power is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridse import InputError, read_readings
from gridse.tables.exports import import_exports

STARTS = pd.date_range("2024-05-13", periods=144, freq="30min")
NET_KWH = np.random.default_rng(0).uniform(0.2, 1, 144).round(3) - 1.5 * np.isin(STARTS.hour, [11, 12, 13])
IS_DAY = (STARTS.hour + STARTS.minute / 60 >= 7.5) & (STARTS.hour < 23)
HOUSE = pd.DataFrame({"meter": "0012", "interval start": STARTS, "in": NET_KWH.clip(0), "out": (-NET_KWH).clip(0)})
KEYS = HOUSE[["meter", "interval start"]]


@pytest.fixture
def imported(tmp_path):
    def run(export, meters="meter,bus\n0012,7\n", name="export.csv", **options):
        (tmp_path / name).write_text(export if isinstance(export, str) else export.to_csv(index=False))
        (tmp_path / "map.csv").write_text(meters)
        return import_exports([tmp_path / name], tmp_path / "map.csv", **{"interval": "1h"} | options)

    return run


def assert_house(found, first="2024-05-13 01:00"):
    np.testing.assert_allclose(1000 * found.readings.p_mw, NET_KWH.reshape(-1, 2).sum(axis=1), atol=1e-9)
    assert found.readings.timestamp[0] == pd.Timestamp(first)


def by_tariff(first, second, idle=0.0):
    parts = {"in": "Import", "out": "Export"}.items()
    tariffs = (first, IS_DAY), (second, ~IS_DAY)
    return KEYS.assign(
        **{f"{word} {name} kWh": HOUSE[key].where(on, idle) for key, word in parts for name, on in tariffs}
    )


def by_rows(heading, delivered, received, value="kWh"):
    parts = ("in", delivered), ("out", received)
    return pd.concat(KEYS.assign(**{heading: word, value: HOUSE[key]}) for key, word in parts)


SHAPES = {
    "tariffs": by_tariff("T1", "T2"),
    "peak and off-peak": by_tariff("Peak", "Off-Peak"),
    "an idle tariff is empty": by_tariff("Rate 1", "Rate 2", np.nan),
    "tariffs and their total": by_tariff("Day", "Night").assign(**{"Import kWh": HOUSE["in"], "Export kWh": HOUSE.out}),
    "OBIS codes": by_tariff("1", "2").rename(columns=lambda n: n.replace("Import ", "1.8.").replace("Export ", "2.8.")),
    "a row for each tariff": pd.concat(
        KEYS.assign(Band=name, kWh=NET_KWH * on) for name, on in (("Peak", IS_DAY), ("Off peak", ~IS_DAY))
    ),
    "a row for each direction": by_rows("Stream", "Consumption", "Generation"),
    "under another heading": by_rows("Richting", "From grid", "Feed-in"),
    "with a plain one": by_rows("Service", "Usage", "Export"),
    "and a unit column": by_rows("Kind", "Delivered", "Received", "Value").assign(Unit="kWh"),
    "only the row that is not zero": by_rows("Direction", "Delivered", "Received").query("kWh > 0"),
    "a unit above the header": "Name: A\nUOM: kWh\n\n" + KEYS.assign(Consumed=NET_KWH).to_csv(index=False),
    "two directions below it": "Usage in kWh\n" + KEYS.assign(Import=HOUSE["in"], Export=HOUSE.out).to_csv(index=False),
    "a value below it": "Units,kWh\n" + KEYS.assign(Value=NET_KWH).to_csv(index=False),
    "an apostrophe": KEYS.assign(meter="'0012", kWh=NET_KWH),
    "a formula": KEYS.assign(meter='="0012"', kWh=NET_KWH),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_house(imported, shape):
    assert_house(imported(SHAPES[shape]))


def test_running_totals_by_tariff(imported):
    totals = by_tariff("T1", "T2").iloc[:, 2:].cumsum().shift(fill_value=0) + 4000
    found = imported(totals.assign(time=STARTS), name="0012.csv")
    np.testing.assert_allclose(1000 * found.readings.p_mw, NET_KWH.reshape(-1, 2).sum(axis=1)[:-1], atol=1e-6)


def test_a_gap_in_one_tariff_is_missing_and_not_zero(imported):
    export = by_tariff("T1", "T2")
    export.loc[20, "Import T1 kWh"] = np.nan
    assert len(imported(export).readings) == 71


@pytest.mark.parametrize("export", [KEYS.assign(Consumed=NET_KWH), KEYS.assign(Usage=NET_KWH, Voltage=230)])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_unit_in_the_map(imported, export, is_named):
    meters = "meter,bus,unit,nominal_volts\n0012,7,kWh,230\n"
    assert_house(imported(export if is_named else export.drop(columns="meter"), meters))


def test_a_unit_that_is_nowhere_is_asked_for(imported):
    with pytest.raises(InputError, match="unit"):
        imported(KEYS.assign(Consumed=NET_KWH))


def nem12(change=lambda text: text):
    text = "100,NEM12,202405200100,FROM,TO\n"
    for suffix, kwh in (
        ("E1", HOUSE["in"] * IS_DAY),
        ("E2", HOUSE["in"] * ~IS_DAY),
        ("B1", HOUSE.out),
        ("F1", HOUSE.out),
    ):
        text += f"200,0012,E1E2B1,1,{suffix},N1,S1,KWH,30,\n"
        for day, values in zip(STARTS[::48], kwh.to_numpy().reshape(3, 48), strict=True):
            text += f"300,{day:%Y%m%d},{','.join(map(str, values))},A,,,20240520010000,\n"
    return change(text + "900\n")


def test_nem12_is_on_the_markets_clock(imported):
    assert_house(imported(nem12(), timezone="Australia/Sydney"), "2024-05-12 15:00Z")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", ",,\r\n,,,\r\n"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "My usage\n\n" + text.replace(",", ", ").replace("\n", "\n  \n"),
        lambda text: text.partition("\n")[2].replace(",", "\t"),
    ],
)
def test_nem12_as_a_spreadsheet_saves_it(imported, change):
    assert_house(imported(nem12(change)), "2024-05-12 15:00Z")


def test_nem12s_null_intervals_are_missing_and_a_short_day_is_a_fault(imported):
    assert (
        len(imported(nem12(lambda text: text.replace("A,,,20240520010000,\n", "V,,,,\n400,1,4,N,,\n", 1))).readings)
        == 70
    )
    with pytest.raises(InputError, match="row 4"):
        imported(nem12(lambda text: text.replace("300,20240514,", "300,20240514\n700,", 1)))


def green_button(*points):
    def entry(path, body, related=""):
        links = f'<link rel="self" href="/r/{path}"/>' + f'<link rel="related" href="/r/{related}"/>' * bool(related)
        content = body.replace(">", ' xmlns="http://naesb.org/espi">', 1)
        return f"<entry>{links}<content>{content}</content></entry>"

    text = ""
    for flow in (1, 19):
        figures = f"<flowDirection>{flow}</flowDirection><powerOfTenMultiplier>-1</powerOfTenMultiplier><uom>72</uom>"
        text += entry(f"ReadingType/{flow}", f"<ReadingType>{figures}</ReadingType>")
    for point in points:
        text += entry(f"UsagePoint/{point}", "<UsagePoint></UsagePoint>")
        for flow, kwh in ((1, HOUSE["in"]), (19, HOUSE.out)):
            series = f"UsagePoint/{point}/MeterReading/{flow}"
            text += entry(series, "<MeterReading></MeterReading>", f"ReadingType/{flow}")
            read = "".join(
                f"<IntervalReading><timePeriod><duration>1800</duration><start>{start.value // 10**9}</start>"
                f"</timePeriod><value>{round(10_000 * value)}</value></IntervalReading>"
                for start, value in zip(STARTS, kwh, strict=True)
            )
            text += entry(f"{series}/IntervalBlock/1", f"<IntervalBlock>{read}</IntervalBlock>")
    return f'<feed xmlns="http://www.w3.org/2005/Atom">{text}</feed>'


@pytest.mark.parametrize("points", [["0012"], ["unlisted"], ["001", "0012"]])
def test_green_button(imported, points):
    assert_house(imported(green_button(*points), name="usage.xml"), "2024-05-13 01:00Z")
    with pytest.raises(InputError, match="damaged"):
        imported(green_button(*points)[:-20], name="usage.xml")


@pytest.mark.parametrize(("column", "cell"), [("multiplier", "#N/A"), ("multiplier", "#REF!"), ("sign", "#N/A")])
def test_a_failed_look_up_in_the_map_is_a_fault(imported, column, cell):
    with pytest.raises(InputError, match=f"(?s){column}.*{cell}"):
        imported(KEYS.assign(kWh=NET_KWH), f"meter,bus,{column}\n0012,7,{cell}\n")


@given(st.lists(st.floats(0.1, 3), min_size=6, max_size=30))
def test_a_short_running_total_is_never_taken_for_interval_energy(tmp_path_factory, kwh):
    folder = tmp_path_factory.mktemp("total")
    KEYS[: len(kwh)].assign(kWh=np.cumsum(kwh)).to_csv(folder / "export.csv", index=False)
    (folder / "map.csv").write_text("meter,bus\n0012,7\n")
    with pytest.raises(InputError, match="may be a running total"):
        import_exports([folder / "export.csv"], folder / "map.csv")


@pytest.mark.parametrize(
    ("header", "cell", "column", "value"),
    [
        ("Voltage (pu)", 1.02, "vm_pu", 1.02),
        ("voltage", 1.02, "vm_pu", 1.02),
        ("reactive_kvar", 30, "q_mvar", 0.03),
        ("Reactive Power [var]", 30, "q_mvar", 3e-5),
        ("Angle (rad)", -0.1, "va_degree", np.degrees(-0.1)),
    ],
)
def test_a_readings_column_in_other_words_is_read(tmp_path, header, cell, column, value):
    (tmp_path / "readings.csv").write_text(f"bus,Active Power (kW),{header}\n7,40,{cell}\n")
    assert read_readings(tmp_path / "readings.csv")[["p_mw", column]].iloc[0].tolist() == pytest.approx([0.04, value])


def test_other_numbers_are_named_and_volts_are_refused(tmp_path, caplog):
    (path := tmp_path / "readings.csv").write_text("bus,p_kw,pv_kw,kw,note\n7,40,3,5,fine\n")
    assert read_readings(path).p_mw[0] == 0.04 and "not used: 'pv_kw', 'kw'." in caplog.text
    for header in ("voltage", "Voltage (V)"):
        path.write_text(f"bus,p_kw,{header}\n7,40,231\n")
        with pytest.raises(InputError, match="vm_pu"):
            read_readings(path)
