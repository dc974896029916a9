"""`gridse serve` as a process, with real sockets, files, kills and a real broker, all on loopback."""

import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import pandas as pd
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
READINGS, STATES = "/feeders/north/readings", "/feeders/north/states"


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def csv(days, row):
    return days.rows(slice(row, row + 1)).to_table().to_csv(index=False)


def without_age(rows):
    return [{name: cell for name, cell in row.items() if name != "age_s"} for row in rows]


class Server:
    def __init__(self, *arguments, token=""):
        command = [sys.executable, "-m", "gridse", "serve", *map(str, arguments), "--port", "0", "--wait", "0.2"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"GRIDSE_TOKEN": token})
        self.port = int(self.process.stdout.readline().split(b":")[2].split(b"/")[0])

    def ask(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        with connection.getresponse() as answer:
            text, is_json = answer.read().decode(), answer.headers["content-type"] == "application/json"
        connection.close()
        return answer.status, json.loads(text) if is_json else text

    def states_at(self, timestamp):
        return until(lambda: (found := self.ask(f"{STATES}?at={timestamp.isoformat()}"))[0] == 200 and found[1])

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def serve(trained, tmp_path):
    servers = []

    def start(*options, **given):
        servers.append(Server(trained.path, "--out", tmp_path / "out", *options, **given))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.kill()


def test_requests_and_watched_files_survive_a_kill(serve, days, tmp_path):
    options = "--watch", tmp_path / "in", "--max-request-mb", 0.1
    server = serve(*options)
    assert server.ask(STATES) == (200, []) and server.ask("/healthz")[0] == 200 and server.ask("/")[0] == 200
    (tmp_path / "in" / "bad.csv").write_text("nothing")
    (tmp_path / "in" / "first.csv").write_text(csv(days, 0))
    first = server.states_at(days.timestamps[0])
    rows = days.rows(slice(1, 2)).to_table().to_json(orient="records", date_format="iso", double_precision=15)
    assert server.ask(READINGS, rows)[1]["accepted"] == len(days.channels)
    server.kill()

    server = serve(*options)
    assert len(second := server.states_at(days.timestamps[1])) == 130 and server.states_at(days.timestamps[0]) == first
    assert without_age(latest := server.ask(STATES)[1]) == second and 0 < latest[0]["age_s"] < 120
    assert server.ask(READINGS, csv(days, 1))[1]["accepted"] == 0
    assert server.ask(f"{READINGS}?last=2")[1].count("\n") == 1 + 2 * len(days.rows(slice(1)).to_table())
    assert server.ask(READINGS, b"", **{"Content-Length": "100001"})[0] == 413
    assert server.ask(READINGS, iter([b" " * 100_001]))[0] == 413
    assert server.ask(READINGS, "nothing")[0] == 422 and server.ask("/feeders/south/states")[0] == 404
    assert server.ask(f"{STATES}?at=noon")[0] == 422 and server.ask("/feeders/north/alarms") == (200, [])
    assert server.ask(READINGS, csv(days, 2), Origin="null")[0] == 403 == server.ask(STATES, Host="other.invalid")[0]
    assert 'gridse_refused_total{feeder="north"} 3.0' in server.ask("/metrics")[1]
    assert "north" in server.ask("/")[1] and len(server.ask("/plotly.js")[1]) > 1e6


def test_a_replay_behind_a_token(serve, days, tmp_path):
    days.rows(slice(5)).to_table().to_parquet(tmp_path / "day.parquet")
    server = serve("--replay", tmp_path / "day.parquet", token="secret")
    assert server.ask(STATES)[0] == 401 == server.ask("/", Authorization="Bearer guess")[0]
    assert server.ask("/healthz")[0] == 200 == server.ask("/metrics", Authorization="Basic dTpzZWNyZXQ=")[0]

    def is_over():
        rows = server.ask(STATES, Authorization="Bearer secret")[1]
        return rows and pd.Timestamp(rows[0]["timestamp"]) == days.timestamps[4]

    until(is_over)
    server.process.terminate()
    server.process.communicate(timeout=60)
    assert not (tmp_path / "out" / "north" / "service.sqlite-wal").exists() or os.name == "nt"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--keep", "3"], "at least 32"),
        (["--mqtt", "127.0.0.1"], "mqtt://HOST"),
        (["--mqtt", "mqtt://me:secret@127.0.0.1:1"], "GRIDSE_MQTT_PASSWORD"),
        (["other.gridse", "--customers", "all.csv"], "{name}"),
        (["--host", "not-loopback.invalid"], "GRIDSE_TOKEN"),
    ],
)
def test_bad_options_are_refused(gridse, trained, monkeypatch, options, words):
    monkeypatch.delenv("GRIDSE_TOKEN", raising=False)
    assert words in gridse("serve", trained.path, *options, "--out", "out", "--port", 0, status=2)


@pytest.fixture
def mosquitto(tmp_path):
    """Gives its port, and a function that stops it and starts it anew."""
    if MOSQUITTO is None:
        pytest.skip("mosquitto is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")
    running = []

    def stop():
        for process in running:
            process.kill()
            process.wait()

    def restart():
        stop()
        running.append(subprocess.Popen([MOSQUITTO, "-c", tmp_path / "mosquitto.conf"]))
        until(is_listening)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    restart()
    yield port, restart
    stop()


def test_mqtt_outlives_a_kill_of_the_service_and_of_the_broker(serve, days, mosquitto):
    (port, restart), heard, client = mosquitto, queue.Queue(), Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe([("gridse/north/states", 1), ("gridse/north/alarms", 1)])
    client.on_message = lambda _, __, message: heard.put((message.topic, json.loads(message.payload)))
    client.connect("127.0.0.1", port)
    client.loop_start()

    def send(body):
        client.publish("gridse/north/readings", body, qos=1).wait_for_publish(60)

    def states_of(row):
        while True:
            topic, rows = heard.get(timeout=60)
            if topic.endswith("states") and pd.Timestamp(rows[0]["timestamp"]) == days.timestamps[row]:
                return without_age(rows)

    server = serve("--mqtt", f"mqtt://127.0.0.1:{port}")
    assert heard.get(timeout=60) == ("gridse/north/alarms", [])
    send(b"\xff no table")
    send(csv(days, 0))
    first = states_of(0)
    server.kill()
    send(csv(days, 1))  # the broker keeps it for the service
    server = serve("--mqtt", f"mqtt://127.0.0.1:{port}")
    assert states_of(0) == first
    second = states_of(1)
    restart()
    assert states_of(1) == second  # the broker has forgotten it, so the service must have come back
    send(csv(days, 2))
    assert len(states_of(2)) == 130 and server.ask("/healthz")[0] == 200
    client.disconnect()
    client.loop_stop()
