"""Somebody else's backend: paho, SQLite, and nothing of fleetdrill.

python their_backend.py PORT FORMAT FILE.csv   # serves until its input closes, then exports
"""

import csv
import json
import sqlite3
import struct
import sys
import time
from datetime import datetime

from paho.mqtt.client import CallbackAPIVersion, Client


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


def main(port, format_name, export):
    decode = {"own": own, "plain": plain, "binary": binary}[format_name]
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.execute("CREATE TABLE r (device, probe, at, c, arrived, PRIMARY KEY (device, probe, at))")
    traffic = []

    def on_message(client, _, message):
        root, device, stream = message.topic.split("/")
        number, rows = decode(message.payload)
        now_ms = round(time.time() * 1000)
        traffic.append([stream, len(message.payload), len(rows), now_ms])
        with db:
            kept = [(device, *row, now_ms) for row in rows]
            db.executemany("INSERT OR IGNORE INTO r VALUES (?, ?, ?, ?, ?)", kept)
        if number is not None:
            client.publish(f"{root}/{device}/stored", json.dumps({"id": number}), qos=1)

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = on_message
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
    with open(export, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["device", "probe", "measured_at", "temperature_c", "received_at"])
        writer.writerows(db.execute("SELECT * FROM r ORDER BY device, probe, at"))
    print(json.dumps(traffic))


if __name__ == "__main__":
    main(*sys.argv[1:])
