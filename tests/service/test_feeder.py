"""One feeder of the service, on a clock that the tests move."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import changed

import gridse
from gridse import InputError
from gridse.service.feeder import Feeder
from gridse.service.metrics import Metrics
from gridse.service.rules import WINDOW
from gridse.simulation.simulate import open_feeder
from gridse.tables.connections import read_customers
from gridse.tables.ratings import read_ratings
from gridse.tables.schema import Limits

HISTORY, HOUR = 700, pd.Timedelta(hours=1)


def at(days, row):
    return days.rows(slice(row, row + 1))


def rows_with(seen, kind, **place):
    return [n for n, some in enumerate(seen) if any(({"kind": kind} | place).items() <= one.items() for one in some)]


@settings(max_examples=6)
@given(st.randoms(use_true_random=False))
def test_pieces_in_any_order_with_repeats_and_restarts_give_the_states_of_the_whole(trained, days, drive, random):
    live, count = drive(), len(days.channels)
    live.follow(days.rows(slice(2)))
    for first in (2, 4):
        cuts = [0, *sorted(random.sample(range(1, count), 2)), count]
        pieces = [at(days, first + n).select(days.channels[cuts[k] : cuts[k + 1]]) for n in (0, 1) for k in range(3)]
        pieces += random.sample(pieces, 2)
        for piece in random.sample(pieces, len(pieces)):
            assert live.send(piece)["late"] == 0
            if random.random() < 0.1:
                live.restart()
    expected = gridse.load(trained.path).assess(days.rows(slice(6))).states()
    pd.testing.assert_frame_equal(pd.concat(live.published, ignore_index=True), expected, atol=1e-6)


def test_a_snapshot_waits_for_missing_meters_but_not_for_ever_and_takes_none_as_zero(days, drive):
    live, part = drive(), [channel for channel in days.channels if channel.bus != "48"]
    live.follow(days.rows(slice(2)))
    live.send(at(days, 2).select(part))
    live.wait(9)
    assert len(live.times) == 2
    live.wait(2)
    true_mw = at(days, 2).to_table().set_index("bus").p_mw["48"]
    assert live.published[2].set_index("bus").p_mw["48"] == pytest.approx(true_mw, rel=0.5)
    receipt = live.send(at(days, 2))
    assert (receipt["late"], receipt["repeated"], len(live.times)) == (len(days.channels) - len(part), len(part), 3)
    live.send(at(days, 3).select(part))
    live.send(days.rows(slice(4, 6)))  # measurement time has moved on, though the clock has not
    assert live.times == list(days.timestamps[:6])


@pytest.mark.parametrize(("meters", "ahead"), [(1, HOUR), (1, 9000 * HOUR), (None, 9000 * HOUR)])
def test_a_wrong_future_timestamp_neither_closes_nor_blocks_the_others(days, drive, meters, ahead):
    live = drive()
    live.follow(days.rows(slice(3)))
    wrong = replace(at(days, 3), timestamps=days.timestamps[3:4] + ahead).select(days.channels[:meters])
    live.send(wrong)
    live.wait()
    for row in range(3, 7):
        assert live.send(at(days, row))["late"] == 0
        live.wait()
        assert live.times[-1] == days.timestamps[row]
    assert live.send(replace(wrong, timestamps=pd.DatetimeIndex(["2150-01-01"])))["future"] == len(wrong.channels)


def test_clocks_that_are_seconds_apart_make_one_snapshot(days, drive):
    live = drive(round_s=60)
    for seconds, some in ((-4, days.channels[:100]), (7, days.channels[100:])):
        live.send(replace(at(days, 0), timestamps=days.timestamps[:1] + pd.Timedelta(seconds=seconds)).select(some))
    live.wait()
    assert live.times == [days.timestamps[0]]


def test_bad_rows_are_named_and_the_others_kept(drive):
    live, row = drive(), {"timestamp": "2020-05-01T12:00:00Z", "bus": 1, "p_kw": 30, "q_kvar": None}
    rows = [row, row | {"bus": "2", "p_kw": "much"}, row | {"timestamp": "noon"}, row | {"bus": "<b>"}]
    receipt = live.send(json.dumps(rows).encode())
    assert (receipt["accepted"], receipt["bad_rows"]) == (2, 2)
    assert all(words in " ".join(receipt["faults"]) for words in ("'much': row 2", "'noon'", "know bus <b>"))
    assert live.send(json.dumps(row | {"p_kw": 31}).encode())["conflicting"] == 1
    live.wait()
    assert live.feeder.recent(1).to_table().set_index("bus").p_mw["1"] == 0.03


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b"[]", "empty"),
        (b"[1]", "list of rows"),
        (b'{"bus": [1]}', "only text"),
        (b'[{"bus": 1', "not valid JSON"),
        (b"\xff\xfe", "not UTF-8"),
        (b"bus,p_kw\n1,3", "need a timestamp"),
        (b"timestamp,bus,p_kw\n01/02/2020 10:00,1,3", "--date-order"),
        (b"timestamp,bus,p_kw\n2020-02-01 10:00,elsewhere,3", "does not know bus elsewhere"),
    ],
)
def test_a_table_of_no_use_is_refused_with_the_cause(drive, body, words):
    with pytest.raises(InputError, match=words):
        drive().send(body)


def test_times_with_and_without_a_zone_are_not_mixed(days, drive):
    live = drive()
    live.send(at(days, 0))
    with pytest.raises(InputError, match="zone"):
        live.send(replace(at(days, 1), timestamps=days.timestamps[1:2].tz_localize("UTC")))


def test_only_so_many_snapshots_are_kept_and_a_second_service_is_kept_out(days, drive):
    live = drive(keep=WINDOW)
    assert not any(live.follow(days.rows(slice(WINDOW + 8))))
    assert list(live.feeder.recent(1000).timestamps) == list(days.timestamps[8 : WINDOW + 8])
    assert live.feeder.store.states(days.timestamps[7].value) is None
    assert live.send(at(days, 0))["accepted"] == 0 and len(live.times) == WINDOW + 8
    with pytest.raises(InputError, match="another service"):
        Feeder(live.files, live.out, live.rules, Metrics())


def test_an_outage_and_a_silence_open_and_clear(trained, drive):
    readings = trained.later(outages=(f"L67@{HISTORY + 4}+3",), silences=(f"L67@{HISTORY + 17}+4",))
    seen = drive().follow(readings.rows(slice(26)))
    assert rows_with(seen, "outage") == [4, 5, 6] and seen[4][0]["probability"] > 0.95 and len(seen[4]) == 1
    assert {19, 20} <= set(rows_with(seen, "silent")) and not seen[-1] and not rows_with(seen, "meter")


def test_a_transfer_lasts_beyond_the_window_and_a_restart(trained, drive):
    live = drive()
    readings = trained.later(open_switches=("Sw5",), close_switches=("Sw7",), switch_hour=HISTORY + 3)
    seen = live.follow(readings.rows(slice(WINDOW + 6)))
    live.restart()
    seen += live.follow(readings.rows(slice(WINDOW + 6, WINDOW + 9)))
    rows = rows_with(seen, "switching", line="Sw7")
    assert 3 <= rows[0] <= 8 and rows == list(range(rows[0], WINDOW + 9)) and seen[-1] != []
    assert len({one["since"] for some in seen for one in some if one["line"] == "Sw7"}) == 1
    assert {one["line"] for one in seen[-1]} == {"Sw5", "Sw7"}


def test_a_voltage_that_hovers_at_the_limit_has_one_alarm(days, drive):
    live, voltages = drive(limits=Limits(0.9, 1.08)), [channel.quantity == "vm_pu" for channel in days.channels]
    same = days.rows(np.zeros(12, dtype=int))
    top_pu = gridse.load(live.files.model).assess(at(days, 0)).estimate.vm_pu.max()
    rises_pu = 1.08 - top_pu + np.array([-1, 1, -1, 1, -1, -1, 1, -1, -1, -1, -1, -1]) * 0.005
    seen = live.follow(
        replace(same, timestamps=days.timestamps[:12], values=same.values + np.outer(rises_pu, voltages))
    )
    assert rows_with(seen, "overvoltage") == list(range(1, 9))
    assert max(one["value"] for one in seen[1]) == pytest.approx(1.085, abs=1e-3) and seen[1][0]["limit"] == 1.08


def test_overloads_wrong_meters_missing_meters_and_a_dead_feed_have_alarms(days, drive):
    live = drive(ratings=read_ratings(pd.DataFrame({"line": ["L67"], "kva": [10]})))
    readings = changed(days.rows(slice(14)), "vm_pu", "48", lambda vm_pu: vm_pu + 0.05, slice(2, 7))
    readings.values[4:8, [channel.bus == "1" for channel in readings.channels]] = np.nan
    seen = live.follow(readings)
    assert rows_with(seen, "overload", line="L67") == list(range(14))
    assert rows_with(seen, "meter", bus="48") == [4, 5, 6, 7, 8] and rows_with(seen, "meter", bus="1") == [6, 7, 8, 9]
    live.wait(4 * 3600)
    assert "stale" in set(live.feeder.alarms().kind)


def test_kilowatts_given_as_megawatts_are_named(days, drive):
    factors = [1000 if channel.quantity in ("p_mw", "q_mvar") else 1 for channel in days.channels]
    seen = drive().follow(replace(days, values=days.values * factors).rows(slice(3)))
    assert ["kW given as MW" in one["detail"] for one in seen[-1]] == [True]


def test_only_a_model_that_fits_as_well_is_taken_up_and_the_choice_lasts(trained, days, drive, tmp_path):
    feeder, path = open_feeder("ieee123"), tmp_path / "north.gridse"
    wrong = gridse.from_network(feeder.changed(*np.full((2, len(feeder.line_labels)), 1.6))).for_channels(days.channels)
    wrong.save(path)
    live = drive(path)
    live.follow(days.rows(slice(12)))
    shutil.copyfile(trained.path, path)
    live.feeder.review_model()
    assert live.feeder.estimator.notes["snapshots"] > 0
    for spoil in (wrong.save, lambda path: path.write_bytes(trained.path.read_bytes()[:999])):
        spoil(path)
        live.feeder.review_model()
        assert live.feeder.metrics.registry.get_sample_value(
            "gridse_models_total", {"feeder": "north", "result": "refused"}
        )
        live.restart()
        assert live.feeder.estimator.notes["snapshots"] > 0


def test_envelopes_follow_the_states_and_come_back_after_a_restart(days, drive):
    live = drive(customers=read_customers(pd.DataFrame({"bus": ["48", "66"], "export_kw": 50, "import_kw": 50})))
    live.follow(days.rows(slice(2)))
    assert live.feeder.as_json("envelopes") == "[]"
    live.restart()
    live.feeder.grant()
    rows = pd.DataFrame(json.loads(live.feeder.as_json("envelopes")))
    assert list(rows.bus) == ["48", "66"] and (pd.to_datetime(rows.timestamp) == days.timestamps[1]).all()


def test_a_network_serves_in_place_of_a_model(drive, tmp_path):
    import pandapower

    hours = gridse.simulate("bus8", gridse.Scenario(4, "smart"))
    pandapower.to_json(hours.feeder.net, tmp_path / "small.json")
    live = drive(tmp_path / "small.json")
    live.send(pd.concat([hours.readings, hours.readings.head(1).assign(bus="newcomer")]))
    live.wait()
    both = pd.concat(live.published).merge(hours.truth, on=["timestamp", "bus"])
    assert len(both) == 32 and (both.vm_pu_x - both.vm_pu_y).abs().max() < 3e-3
