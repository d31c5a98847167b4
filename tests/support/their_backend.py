"""Somebody else's backend: paho, SQLite, and nothing of fleetdrill.

python their_backend.py PORT FORMAT FOLDER [FAULT]   # serves until its input closes
"""

import json
import sqlite3
import struct
import sys
import time
from datetime import datetime

from paho.mqtt.client import CallbackAPIVersion, Client

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE readings (device, probe, measured_at, temperature_c, received_at);
CREATE TABLE alarms (device, probe, raised_at);
"""
OLD_MS = 60_000


def own(payload):
    body = json.loads(payload)
    return body.get("id"), [(row["probe"], row["at"], row["c"]) for row in body["rows"]]


def plain(payload):
    body = json.loads(payload)
    return body.get("message"), [
        (
            row["channel"],
            round(datetime.fromisoformat(row["time"]).timestamp() * 1000),
            row["celsius"],
        )
        for row in body["readings"]
    ]


def binary(payload):
    _, number, _, _, first, channels, _ = struct.unpack_from(">BIIIBBH", payload)
    return None if number == 0xFFFF_FFFF else number, [
        (probe, at_ms, steps / 400)
        for at_ms, *values in struct.iter_unpack(f">Q{channels}h", payload[17:])
        for probe, steps in enumerate(values, first)
    ]


class Backend:
    """Its faults: drops_old, stamps_on_arrival, keeps_doubles, pages_old, dies=MESSAGES,
    messages_per_s=RATE and readings_per_s=RATE."""

    def __init__(self, decode, folder, fault):
        self.decode, self.traffic = decode, []
        self.fault, _, number = fault.partition("=")
        self.number = float(number or 0)
        self.db = sqlite3.connect(f"{folder}/store.db", check_same_thread=False)
        self.db.executescript(SCHEMA)
        self.seen, self.too_warm, self.free_at_s = set(), set(), 0.0

    def on_message(self, client, _, message):
        if self.fault == "dies" and len(self.traffic) >= self.number:
            return
        root, device, stream = message.topic.split("/")
        number, rows = self.decode(message.payload)
        if self.fault.endswith("_per_s"):
            self.take_time((len(rows) if self.fault == "readings_per_s" else 1) / self.number)
        now_ms = round(time.time() * 1000)
        self.traffic.append([stream, len(message.payload), len(rows), now_ms])
        with self.db:
            for row in rows:
                self.keep(device, *row, now_ms)
        if number is not None:
            client.publish(f"{root}/{device}/stored", json.dumps({"id": number}), qos=1)

    def take_time(self, takes_s):
        """Its real work counts towards that, so a busy machine does not lower the rate."""
        self.free_at_s = max(self.free_at_s, time.monotonic() - takes_s) + takes_s
        time.sleep(max(0, self.free_at_s - time.monotonic()))

    def keep(self, device, probe, at_ms, celsius, now_ms):
        is_old, is_copy = now_ms - at_ms > OLD_MS, (device, probe, at_ms) in self.seen
        if (is_copy and self.fault != "keeps_doubles") or (is_old and self.fault == "drops_old"):
            return
        self.seen.add((device, probe, at_ms))
        stated_ms = now_ms if self.fault == "stamps_on_arrival" else at_ms
        row = device, probe, stated_ms, celsius, now_ms
        self.db.execute("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", row)
        if celsius is None or (is_old and self.fault != "pages_old"):
            return
        if 2 <= celsius <= 8:
            self.too_warm.discard((device, probe))
        elif (device, probe) not in self.too_warm:
            self.too_warm.add((device, probe))
            self.db.execute("INSERT INTO alarms VALUES (?, ?, ?)", (device, probe, now_ms))


def main(port, format_name, folder, fault=""):
    backend = Backend({"own": own, "plain": plain, "binary": binary}[format_name], folder, fault)
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = backend.on_message
    client.on_subscribe = lambda *_: print("ready", flush=True)
    client.connect("127.0.0.1", int(port))
    client.publish("cold/config", json.dumps({"upload": {"per_second": 200}}), qos=1, retain=True)
    client.subscribe([(f"+/+/{stream}", 1) for stream in ("now", "log", "live", "history")])
    client.loop_start()
    sys.stdin.read()
    # The broker answers in order, so all that it owed us has come once this is granted.
    client.on_subscribe = lambda *_: client.disconnect()
    client.subscribe("nothing")
    while client.is_connected():
        time.sleep(0.01)
    client.loop_stop()
    print(json.dumps(backend.traffic))


if __name__ == "__main__":
    main(*sys.argv[1:])
