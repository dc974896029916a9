"""Measure `gridse serve` as a process, on synthetic smart meters of class 0.5. It needs Linux and mosquitto.

    python scripts/service.py FOLDER [latency] [fleet] [year] [kills]

FOLDER keeps the models and readings for the next run. SEED chooses the loads, the noise and the moments of the kills.
"""

import io
import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import gridse
from gridse.tables.readings import validate_readings
from gridse.tables.snapshots import Snapshots

SEED = int(os.environ.get("SEED", 901))
HISTORY_HOURS, YEAR_HOURS = 13 * 168, 8760
LARGE, SMALL = "ieee123x8", "ieee123"
SNAPSHOTS, FEEDERS, MINUTES, KILLS = (
    int(os.environ.get(name, usual))
    for name, usual in (("SNAPSHOTS", 1000), ("FEEDERS", 100), ("MINUTES", 40), ("KILLS", 100))
)


def world(folder, feeder):
    """A model file, and the file of the year after its history."""
    model, year = (folder / f"{feeder}-{SEED}.{ending}" for ending in ("gridse", "parquet"))
    if not year.exists():
        scenario = gridse.Scenario(HISTORY_HOURS + YEAR_HOURS, "smart", seed=SEED, noise_seed=SEED, meter_class=0.5)
        readings = gridse.simulate(feeder, scenario).read("smart")
        gridse.train(readings.rows(slice(HISTORY_HOURS)), network=feeder, settings=gridse.Settings(steps=50)).save(
            model
        )
        readings.rows(slice(HISTORY_HOURS, None)).to_table().to_parquet(year)
    return model, year


def first_hours(year, count):
    table = pd.read_parquet(year)
    return Snapshots.from_table(table[table.timestamp < table.timestamp[0] + pd.Timedelta(hours=count)])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(port, *arguments):
    """It is killed on the way out."""
    command = [sys.executable, "-m", "gridse", "serve", "--port", str(port), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"Serving")
            yield psutil.Process(process.pid)
        finally:
            process.kill()


@contextmanager
def broker(scratch, on_states):
    """Gives the broker's URL and a client."""
    port, client = free_port(), Client(CallbackAPIVersion.VERSION2)
    settings = scratch / "mosquitto.conf"
    settings.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\nset_tcp_nodelay true\nmax_queued_messages 0\n"
    )
    with subprocess.Popen([shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", settings]) as process:
        try:
            client.on_connect = lambda *_: client.subscribe("gridse/+/states", 1)
            client.on_message = lambda _, __, message: on_states(message.topic.split("/")[1], message.payload)
            client.connect_async("127.0.0.1", port)
            client.loop_start()
            time.sleep(2)
            yield f"mqtt://127.0.0.1:{port}", client
        finally:
            client.loop_stop()
            process.kill()


def ask(port, path, body=None):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", body, timeout=600) as answer:
        return answer.read()


def closed(port):
    lines = ask(port, "/metrics").decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("gridse_snapshots_total"))


def csv(readings):
    return readings.to_table().to_csv(index=False).encode()


def latency(folder, scratch):
    """From the answer to the request that completes a snapshot, to a subscriber's having its states."""
    (model, year), port, heard, took_ms = world(folder, LARGE), free_port(), queue.Queue(), []
    readings = first_hours(year, SNAPSHOTS + 1)
    with (
        broker(scratch, lambda *_: heard.put(time.perf_counter())) as (url, _),
        serving(port, model, "--out", scratch, "--mqtt", url, "--wait", 2),
    ):
        for row in range(len(readings)):
            body, sent = csv(readings.rows(slice(row, row + 1))), time.perf_counter()
            ask(port, f"/feeders/{model.stem}/readings", body)
            answered, published = time.perf_counter(), heard.get(timeout=600)
            took_ms.append([1000 * (published - answered), 1000 * (published - sent)])
    for name, some in zip(("closing", "sending"), np.transpose(took_ms[1:]), strict=True):  # the first one waits
        middle, high, most = np.percentile(some, [50, 99, 100])
        print(f"From {name} to states: median {middle:.0f} ms, 99th percentile {high:.0f} ms, most {most:.0f} ms")


def fleet(folder, scratch):
    """Each minute's readings are sent as soon as the last one's states are out. No two feeders have the same meters."""
    (model, year), port = world(folder, LARGE), free_port()
    readings, took_s = first_hours(year, FEEDERS + MINUTES), []
    models = [shutil.copyfile(model, scratch / f"f{number}.gridse") for number in range(FEEDERS)]
    powers = [channel for channel in readings.channels if channel.quantity == "q_mvar"]
    own = [[channel for channel in readings.channels if channel != powers[number]] for number in range(FEEDERS)]
    with (
        broker(scratch, lambda *_: None) as (url, _),
        serving(port, *models, "--out", scratch, "--mqtt", url, "--wait", 1) as process,
        ThreadPoolExecutor(4) as senders,
    ):
        for minute in range(MINUTES):
            times = readings.timestamps[:1] + pd.Timedelta(minutes=minute)
            rows = (readings.rows(slice(minute + number, minute + number + 1)) for number in range(FEEDERS))
            bodies = [csv(replace(row, timestamps=times).select(some)) for row, some in zip(rows, own, strict=True)]
            start = time.perf_counter()
            list(senders.map(ask, [port] * FEEDERS, [f"/feeders/{one.stem}/readings" for one in models], bodies))
            while closed(port) < FEEDERS * (minute + 1):
                time.sleep(0.1)
            took_s.append(time.perf_counter() - start)
            if (minute + 1) % 10 == 0:
                print(f"After {minute + 1} minutes: {process.memory_info().rss / 1e6:,.0f} MB", flush=True)
    print(f"One minute of {FEEDERS} feeders takes: median {np.median(took_s):.1f} s, most {max(took_s):.1f} s")


def year(folder, scratch):
    """One large feeder's year of hours."""
    (model, readings), port = world(folder, LARGE), free_port()
    with serving(port, model, "--out", scratch, "--replay", readings) as process:
        for month in range(1, 13):
            while closed(port) < month * YEAR_HOURS // 12:
                time.sleep(0.5)
            disk_mb = sum(path.stat().st_size for path in (scratch / model.stem).iterdir()) / 1e6
            print(
                f"Month {month}: {process.memory_info().rss / 1e6:.0f} MB of memory, {disk_mb:.0f} MB of disk",
                flush=True,
            )


def kills(folder, scratch):
    """Three feeders get halves of snapshots, by HTTP, MQTT and files, and their states are heard by MQTT and HTTP."""
    (model, year), port, rng = world(folder, SMALL), free_port(), np.random.default_rng(SEED)
    readings, names = first_hours(year, YEAR_HOURS), ("http", "mqtt", "files")
    models = [shutil.copyfile(model, scratch / f"{name}.gridse") for name in names]
    halves = readings.channels[::2], readings.channels[1::2]
    acknowledged, heard, is_up, is_over = dict.fromkeys(names, 0), defaultdict(list), threading.Event(), False
    (scratch / "in" / "files").mkdir(parents=True)

    def hear(name, payload):
        if rows := json.loads(payload):
            heard[name, rows[0]["timestamp"]].append(hash(str([row | {"age_s": 0} for row in rows])))

    def by_http(body):
        ask(port, "/feeders/http/readings", body)
        hear("http", ask(port, "/feeders/http/states"))

    def by_mqtt(body):
        client.publish("gridse/mqtt/readings", body, qos=1).wait_for_publish()
        time.sleep(0.1)

    def by_file(body):
        (scratch / "in" / "files" / f"{acknowledged['files']:06}.csv").write_bytes(body)
        time.sleep(0.2)

    def send(name, how):
        while is_up.wait() and (not is_over or acknowledged[name] % 2):
            row, half = divmod(acknowledged[name], 2)
            with suppress(OSError, HTTPException):  # it is sent again
                how(csv(readings.rows(slice(row, row + 1)).select(halves[half])))
                acknowledged[name] += 1

    with broker(scratch, hear) as (url, client), ThreadPoolExecutor(3) as senders:
        arguments = *models, "--out", scratch, "--mqtt", url, "--watch", scratch / "in", "--keep", 10_000, "--wait", 1
        with serving(port, *arguments):
            time.sleep(2)  # the broker keeps messages only for a session that has begun
        sending = list(map(senders.submit, [send] * 3, names, (by_http, by_mqtt, by_file)))
        for _ in range(KILLS):
            with serving(port, *arguments):
                is_up.set()
                time.sleep(rng.uniform(0, 2.5))
            is_up.clear()
        with serving(port, *arguments):
            is_over = True
            is_up.set()
            for one in sending:
                one.result()
            before = -1
            while before != (before := closed(port)):
                time.sleep(10)
            for name in names:
                sent = readings.rows(slice(acknowledged[name] // 2))
                text = io.BytesIO(ask(port, f"/feeders/{name}/readings?last=10000"))
                table = pd.read_csv(text, dtype={"bus": str, "line": str}, float_precision="round_trip")
                kept = Snapshots.from_table(validate_readings(table)).select(sent.channels)
                values = pd.DataFrame(kept.values, kept.timestamps).reindex(sent.timestamps).to_numpy()
                lost = ((values != sent.values) & ~np.isnan(sent.values)).sum()
                for timestamp in sent.timestamps:
                    hear(name, ask(port, f"/feeders/{name}/states?at={timestamp.isoformat()}"))
                print(f"By {name}: {(~np.isnan(sent.values)).sum():,} readings acknowledged, {lost:,} lost")
    print(
        f"{KILLS} kills: {len(heard):,} snapshots' states seen {sum(map(len, heard.values())):,} times, "
        f"{sum(len(set(some)) > 1 for some in heard.values())} with different values"
    )


if __name__ == "__main__":
    kept, jobs = Path(sys.argv[1]), {job.__name__: job for job in (latency, fleet, year, kills)}
    kept.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or jobs:
        with tempfile.TemporaryDirectory(dir=kept) as scratch:
            jobs[name](kept, Path(scratch))
        print(f"The load average after {name} is {os.getloadavg()[0]:.1f}.", flush=True)
