"""`gridse serve`."""

import ipaddress
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gridse.cli import options as o
from gridse.cli.groups import with_option_groups
from gridse.cli.reading import Band, Reading
from gridse.errors import InputError, require

TOKEN = "GRIDSE_TOKEN"
EACH = "For several feeders, put {name} in its path."
# Python's own 5 ms would be lost to a busy thread at each of an estimate's many calls to numpy.
SWITCH_INTERVAL_S = 0.0002


@with_option_groups
def serve(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Each feeder's model. Its stem is the name.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Where readings and states are kept. A restart goes on from it.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8700,
    host: Annotated[str, Option(help=f"Any address but loopback needs a token in {TOKEN}.")] = "127.0.0.1",
    watch: Annotated[Path | None, Option(metavar="DIR", help="Read the files that appear in DIR/NAME.")] = None,
    mqtt: Annotated[str | None, Option(metavar="URL", help="A broker, such as mqtt://127.0.0.1:1883.")] = None,
    replay: Annotated[Path | None, Option(metavar="READINGS", help="Show the service on a readings table.")] = None,
    pace: Annotated[float, Option(min=0, metavar="SECONDS", help="The pause between a replay's snapshots.")] = 0,
    wait: Annotated[float, Option(metavar="SECONDS", help="How long a snapshot waits for missing readings.")] = 10,
    round_s: Annotated[
        float, Option("--round", metavar="SECONDS", help="Round timestamps to this, where meters' clocks differ.")
    ] = 0,
    keep: Annotated[int, Option(metavar="SNAPSHOTS", help="How many are kept of each feeder.")] = 2000,
    max_request_mb: Annotated[float, Option(min=0.001, max=4000, help="Of a request, message or watched file.")] = 16,
    customers: Annotated[Path | None, Option(metavar="FILE", help=f"Those who get envelopes. {EACH}")] = None,
    ratings: Annotated[
        Path | None, Option(metavar="FILE", help=f"What lines and transformers may carry. {EACH}")
    ] = None,
    meter_map: Annotated[Path | None, Option(metavar="FILE", help=f"Its nominal voltages give volts. {EACH}")] = None,
    band: Band,
    reading: Reading,
    device: o.Device = "auto",
) -> None:
    """Take readings by HTTP, from a folder or by MQTT, and publish states, alarms and envelopes."""
    for module in ("fastapi", "paho", "prometheus_client", "uvicorn"):
        require(module, "serve", "gridse serve")
    import uvicorn

    from gridse.service.broker import Broker
    from gridse.service.feeder import Files
    from gridse.service.files import LOOK_S, Replay, Watcher
    from gridse.service.rules import Rules
    from gridse.service.running import Service
    from gridse.service.web import web_app
    from gridse.tables.connections import read_customers
    from gridse.tables.exports.meter_map import nominal_volts
    from gridse.tables.local_time import find_zone
    from gridse.tables.ratings import read_ratings

    if not (token := os.environ.get(TOKEN, "").strip()) and not _is_loopback(host):
        raise InputError(f"--host {host} can be reached from other machines, so set a secret token in {TOKEN}")
    if reading.timezone:
        find_zone(reading.timezone)
    if device == "cuda":
        from gridse.device import choose_device

        choose_device(device)
    rules = Rules(
        *(wait, round_s, keep, round(1e6 * max_request_mb)),
        *(band.limits, reading.deviations, reading.conventions, reading.spelling),
    )
    tables = (
        _for_each(models, customers, lambda path: read_customers(path, reading.decimal)),
        _for_each(models, ratings, lambda path: read_ratings(path, reading.decimal)),
        _for_each(models, meter_map, lambda path: nominal_volts(path, reading.decimal, reading.date_order)),
    )
    with ExitStack() as stack:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = stack.enter_context(socket.create_server((host, port), family=family))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gridse-"))) if replay else out
        service = Service(list(map(Files, models, *tables)), out, rules, is_replay=replay is not None)
        stack.callback(service.stop)
        if mqtt:
            broker = Broker(service, mqtt, out)
            broker.start()
            stack.callback(broker.stop)
        if watch:
            service.repeat("watching", Watcher(service, watch).look, LOOK_S)
        if replay:
            replaying = Replay(service, replay, scratch)
            service.repeat("replay", lambda: replaying.run(pace), 0)
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        service.start()
        address = f"[{host}]" if ":" in host else host
        print(f"Serving at http://{address}:{listener.getsockname()[1]}/ until Ctrl+C.", flush=True)
        config = uvicorn.Config(web_app(service, host, token), log_level="warning", timeout_graceful_shutdown=10)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _for_each(models: list[Path], pattern: Path | None, read: Callable[[Path], Any]) -> list[Any]:
    """Each feeder's table, or None for one that has no such file."""
    if pattern is None:
        return [None] * len(models)
    if len(models) > 1 and "{name}" not in str(pattern):
        raise InputError(f"{pattern} can be only one feeder's; write {{name}} in the path for each feeder's name")
    paths = [Path(str(pattern).replace("{name}", model.stem)) for model in models]
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]} does not exist")
    return [read(path) if path.exists() else None for path in paths]
