"""Readings from an MQTT broker, and states, alarms and envelopes to it."""

import hashlib
import os
import socket
import sqlite3
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from gridse.errors import InputError
from gridse.progress import log
from gridse.service.feeder import Feeder
from gridse.service.intake import from_bytes
from gridse.service.running import RETRY_S, Service

PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883}
PASSWORD = "GRIDSE_MQTT_PASSWORD"
TABLES = ("states", "alarms", "envelopes")


class Broker:
    """A lasting session, so that the broker keeps what is sent while the service is away."""

    def __init__(self, service: Service, url: str, out: Path) -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.hostname, parts.port or PORTS.get(parts.scheme, 0)
        except ValueError as error:
            raise InputError(f"--mqtt is not a URL: {error}") from error
        if parts.scheme not in PORTS or not parts.hostname:
            raise InputError("--mqtt must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT], with USER@ if it needs one")
        if parts.password:
            raise InputError(f"others can read a command line, so give the broker's password in {PASSWORD}")
        if any(sign in name for name in service.feeders for sign in "+#"):
            raise InputError("an MQTT topic cannot hold + or #, so rename the model file")
        session = hashlib.sha256(socket.gethostname().encode() + os.fsencode(out.resolve())).hexdigest()[:16]
        self._service = service
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"gridse{session}", False, manual_ack=True)
        if parts.username:
            client.username_pw_set(unquote(parts.username), os.environ.get(PASSWORD))
        if parts.scheme == "mqtts":
            client.tls_set()
        client.reconnect_delay_set(1, int(RETRY_S))
        client.max_queued_messages_set(1000)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_disconnect = client.on_connect_fail = self._on_loss
        client.on_socket_open = _send_at_once

    def start(self) -> None:
        """Connect in the background, and again whenever the connection is lost."""
        for feeder in self._service.feeders.values():
            feeder.listeners.append(self._publish)
        self._client.connect_async(str(self._address[0]), self._address[1])
        self._client.loop_start()

    def stop(self) -> None:
        """The session stays with the broker."""
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Client, _data: None, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            log.warning("The broker refuses the connection: %s.", reason)
            return
        client.subscribe([(f"gridse/{name}/readings", 1) for name in self._service.feeders])
        self._service.failing.discard("broker")
        log.info("Connected to the broker.")
        for feeder in self._service.feeders.values():
            with feeder.lock:  # or an older table could follow a newer one
                for table in TABLES:
                    if table == "alarms" or getattr(feeder, table) is not None:
                        self._publish(feeder, table)

    def _on_loss(self, *_: Any) -> None:
        if "broker" not in self._service.failing and not self._service.stopping.is_set():
            log.warning("There is no connection to the broker; trying again.")
            self._service.failing.add("broker")

    def _on_message(self, client: Client, _data: None, message: MQTTMessage) -> None:
        """Acknowledged once it is on disk, or known to be of no use. An error raised here would end paho's thread."""
        service = self._service
        feeder = service.feeders.get(message.topic.split("/")[1])  # the session may be from a start with other feeders
        while feeder is not None:
            try:
                service.take(feeder, partial(from_bytes, bytes(message.payload), feeder.rules))
            except (sqlite3.Error, OSError) as error:
                log.warning("%s: a message cannot be kept yet: %s", feeder.name, error)
                if service.stopping.wait(RETRY_S):
                    return
                continue
            except Exception as error:
                log.warning("%s: a message is refused: %s", feeder.name, error)
            break
        client.ack(message.mid, message.qos)

    def _publish(self, feeder: Feeder, table: str) -> None:
        if self._client.is_connected():
            self._client.publish(f"gridse/{feeder.name}/{table}", feeder.as_json(table), qos=1, retain=True)


def _send_at_once(_client: Client, _data: None, opened: Any) -> None:
    """Otherwise a message can wait 40 ms for TCP to acknowledge the one before it."""
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
