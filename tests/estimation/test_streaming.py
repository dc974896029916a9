import gzip
import tempfile
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import QUICK

from gridse import InputError, train
from gridse.estimation import streaming
from gridse.estimation.streaming import estimate_file
from gridse.estimation.summary import Summary
from gridse.tables import csv_cells, opening
from gridse.tables.conventions import Conventions
from gridse.tables.readings import parse_readings
from gridse.tables.writers import write_table


@pytest.fixture(scope="module")
def estimator(short_bus8):
    return train(short_bus8.readings, "1", settings=replace(QUICK, steps=20))


@pytest.fixture
def table(short_bus8):
    readings = short_bus8.readings
    return readings[readings.timestamp.isin(readings.timestamp.unique()[:60])].filter(regex="(?<!_std)$").copy()


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch, tmp_path):
    """Also holds every test to leaving the temporary folder empty."""
    folder = tmp_path / "it's [a] temp*"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 50)
    monkeypatch.setattr(streaming, "BLOCK_CELLS", 150)
    monkeypatch.setattr(streaming, "LEAST_BLOCK_SNAPSHOTS", 1)
    monkeypatch.setattr(csv_cells, "BLOCK_BYTES", 2000)
    yield
    assert not list(folder.iterdir())


def shuffled(table):
    return table.sample(frac=1, random_state=0, ignore_index=True)


def saved(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


def assert_as_in_memory(estimator, path, ending=".csv", conventions=None, **spelling):
    outcome = estimator.assess(estimator.checked(*parse_readings(path, **spelling), conventions=conventions))
    out, expected = path.with_name(f"states{ending}"), path.with_name(f"expected{ending}")
    summary = estimate_file(estimator, path, out, conventions=conventions, **spelling)
    assert summary == outcome.summary()
    write_table(outcome.states(), expected)
    read = pd.read_csv if ending == ".csv" else pd.read_parquet
    pd.testing.assert_frame_equal(read(out), read(expected), atol=1e-5)
    write_table(outcome.rejected, expected.with_suffix(".csv"))
    rejected = pd.read_csv(out.with_name("states.rejected.csv"))
    pd.testing.assert_frame_equal(rejected, pd.read_csv(expected.with_suffix(".csv")), atol=1e-5)
    return " ".join(summary)


def same_faults(estimator, path, **spelling):
    with pytest.raises(InputError) as whole:
        estimator.checked(*parse_readings(path, **spelling))
    with pytest.raises(InputError) as streamed:
        estimate_file(estimator, path, path.with_name("refused.csv"), **spelling)
    assert streamed.value.faults == whole.value.faults
    assert not list(path.parent.glob("refused*"))
    return str(streamed.value)


@pytest.mark.parametrize("order", [shuffled, lambda table: table])
@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_chunks_give_the_result_of_the_whole(estimator, table, tmp_path, ending, order):
    table.loc[(table.bus == "4") & (table.timestamp.dt.hour < 4), "vm_pu"] += 0.05
    # A snapshot's powers, its voltages and their repeats lie far apart.
    split = pd.concat([table.drop(columns="vm_pu"), table.drop(columns="p_mw"), table[:30]])
    path = saved(order(split.sort_values("timestamp")), tmp_path / f"it's [a]*{ending}")
    assert "vm_pu at bus 4 (12)" in assert_as_in_memory(estimator, path, ending)


def test_a_table_in_time_order_needs_no_sorting(estimator, table, tmp_path, monkeypatch):
    monkeypatch.delattr(duckdb, "connect")
    path = saved(table.sort_values("timestamp"), tmp_path / "readings.parquet")
    assert_as_in_memory(estimator, path, ".parquet")
    table.loc[table.index[[7, 300]], ["bus", "line", "side"]] = None
    assert "neither a bus nor a line" in same_faults(estimator, saved(table.sort_values("timestamp"), path))


def test_a_quantity_may_start_in_a_late_chunk(estimator, table, tmp_path):
    kinds = {"p_mw": "p", "q_mvar": "q", "vm_pu": "v"}
    long = table.dropna(subset="bus").rename(columns={**kinds, "bus": "element"})
    long = long.melt(["timestamp", "element"], list(kinds.values()), "measurement_type").assign(element_type="bus")
    long = long[(long.measurement_type != "v") | (long.timestamp > long.timestamp.median())].sort_values("timestamp")
    assert_as_in_memory(estimator, saved(long, tmp_path / "measurements.parquet"))


def test_the_last_rows_settle_dates_and_labels_for_all(estimator, table, tmp_path):
    hours = table.timestamp - table.timestamp.min()
    table["timestamp"] = (pd.Timestamp("2024-01-11") + hours).dt.strftime("%m/%d/%Y %H:%M")
    table["bus"] = table.bus.astype(float)
    table[["p_mw", "q_mvar"]] *= 1000
    lines = table.to_csv(sep=";", index=False).splitlines()
    lines[200:200] = [lines[0], ""]
    (path := tmp_path / "export.csv.gz").write_bytes(gzip.compress("\r\n".join(["Export", *lines]).encode()))
    assert_as_in_memory(estimator, path, conventions=Conventions("kw"))
    assert pd.read_csv(tmp_path / "states.csv").timestamp[0] == "2024-01-11 00:00:00"


@pytest.mark.parametrize("step", [1, -1])
def test_the_repeated_hour_is_told_by_rows_in_other_chunks(estimator, table, tmp_path, step):
    utc = pd.Timestamp("2024-10-26", tz="UTC") + (table.timestamp - table.timestamp.min())
    table["timestamp"] = utc.dt.tz_convert("Europe/Berlin").dt.tz_localize(None)
    path = saved(table.sort_values(["bus", "line"], kind="stable")[::step], tmp_path / "local.csv")
    for ending in (".csv", ".parquet"):
        assert "60 snapshots" in assert_as_in_memory(estimator, path, ending, timezone="Europe/Berlin")
    assert "daylight saving probably" in same_faults(estimator, path)
    assert "comes twice" in same_faults(estimator, saved(shuffled(table), path), timezone="Europe/Berlin")


def test_a_measurement_table_is_streamed(estimator, table, tmp_path):
    kinds = {"p_mw": "p", "q_mvar": "q", "vm_pu": "v"}
    long = table.dropna(subset="bus").rename(columns={**kinds, "bus": "element"})
    long = long.melt(["timestamp", "element"], list(kinds.values()), "measurement_type").assign(element_type="bus")
    assert_as_in_memory(estimator, saved(long, tmp_path / "measurements.csv"))


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_faults_in_many_chunks_make_one_message(estimator, table, tmp_path, ending):
    table.loc[table.bus == "5", "vm_pu"] *= 12.47
    table = shuffled(pd.concat([table, table[::40].assign(p_mw=9.0)])).astype({"q_mvar": str, "timestamp": str})
    table.loc[7::31, "q_mvar"] = [f"bad {number}" for number in table.index[7::31]]
    table.loc[[90, 400], "timestamp"] = ["soon", None]
    table.loc[450, "timestamp"] += "+01:00" * (ending == ".parquet")
    table.loc[[3, 333], ["bus", "line", "side", "i_ka"]] = ["99", None, None, np.nan]
    path = saved(table, tmp_path / f"faulty{ending}")
    if ending == ".csv":
        lines = path.read_text().splitlines()
        lines[100], lines[101], lines[300], lines[-1] = "cut,short", lines[101] + ",", lines[300] + ",more", "cut"
        path.write_text("\n".join(lines))
    message = same_faults(estimator, path)
    assert f"'bad 7': rows {8 + (ending == '.csv')}, " in message
    if ending == ".csv":
        for part in (f"rows 101, {len(lines)}", "row 301", "'soon'", "bus 5 (about", "conflicting"):
            assert part in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(p_mw=-table.p_mw, q_mvar=-table.q_mvar), "flipped"),
        (lambda table: table.assign(p_mw=table.p_mw * 1000), "kW given as MW"),
        (lambda table: table.drop(columns="timestamp"), "one snapshot"),
        (lambda table: table.drop(columns=["bus", "line"]), "no column bus"),
        (lambda table: table[["timestamp", "bus"]].assign(p_mw=np.nan).dropna(subset="bus"), "no readings"),
    ],
)
def test_faults_of_the_whole_table(estimator, table, tmp_path, change, cause):
    assert cause in same_faults(estimator, saved(change(table), tmp_path / "readings.csv"))


@pytest.mark.parametrize(("name", "read"), [("flows.csv", pd.read_csv), ("flows.parquet", pd.read_parquet)])
def test_flows_in_chunks_are_those_of_the_whole(estimator, table, tmp_path, name, read):
    readings = saved(shuffled(table), tmp_path / "readings.parquet")
    estimate_file(estimator, readings, tmp_path / "states.csv", flows=tmp_path / name)
    write_table(estimator.flows(table), tmp_path / f"expected-{name}")
    pd.testing.assert_frame_equal(read(tmp_path / name), read(tmp_path / f"expected-{name}"), atol=1e-7)


def test_a_failure_in_the_last_flows_leaves_no_states(estimator, table, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_CELLS", 10**6)
    # Arrow cannot store this column, which shows only once the second thread gets to it.
    monkeypatch.setattr(streaming, "flows_table", lambda *_, **__: pd.DataFrame({"line": [object()]}))
    readings = saved(table, tmp_path / "readings.csv")
    with pytest.raises(ValueError, match="Could not convert"):
        estimate_file(estimator, readings, tmp_path / "states.csv", flows=tmp_path / "other" / "flows.parquet")
    assert [path.name for path in tmp_path.iterdir() if "temp" not in path.name] == ["readings.csv"]


def test_an_interrupt_leaves_nothing(estimator, table, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Summary, "add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        estimate_file(estimator, saved(shuffled(table), tmp_path / "readings.csv"), tmp_path / "out" / "states.parquet")
    assert [path.name for path in tmp_path.iterdir() if "temp" not in path.name] == ["readings.csv"]


@pytest.mark.parametrize("limit", ["MAX_CHUNKED_BYTES", "MAX_CHUNKED_ROWS"])
@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_a_table_past_the_limits_is_refused(estimator, table, tmp_path, monkeypatch, limit, ending):
    monkeypatch.setattr(opening, limit, 100)
    with pytest.raises(InputError, match="limit of 100"):
        estimate_file(estimator, saved(table, tmp_path / f"readings{ending}"), tmp_path / "states.csv")


def test_clocks_seconds_apart_make_one_snapshot_in_any_chunks(estimator, table, tmp_path):
    seconds = np.random.default_rng(0).integers(-5, 20, len(table))
    skewed = table.assign(timestamp=table.timestamp + pd.to_timedelta(seconds, "s")).sort_values("timestamp")
    estimate_file(estimator, saved(skewed, tmp_path / "skewed.parquet"), tmp_path / "states.parquet")
    for states in (pd.read_parquet(tmp_path / "states.parquet"), estimator.estimate(skewed)):
        assert states.timestamp.tolist() == table.timestamp.drop_duplicates().repeat(8).tolist()
        np.testing.assert_allclose(states.vm_pu, estimator.estimate(table).vm_pu, atol=1e-6)
