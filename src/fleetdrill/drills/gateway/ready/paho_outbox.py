"""Keeps each line of standard input on disk until the broker has it, and sends the newest first."""

import queue
import sqlite3
import sys
import threading

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

# paho is given only this many at a time, so a new reading never waits behind the backlog.
WINDOW = 20

name, port = sys.argv[1], int(sys.argv[2])
outbox = sqlite3.connect("outbox.sqlite", isolation_level=None, check_same_thread=False)
outbox.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, payload TEXT);
""")
# The id of a message that was acknowledged, or None for any other reason to look for work.
news: queue.SimpleQueue[int | None] = queue.SimpleQueue()
lock = threading.Lock()


def keep_lines() -> None:
    for line in sys.stdin:
        with lock:
            outbox.execute("INSERT INTO outbox (payload) VALUES (?)", [line.rstrip("\n")])
        if client.is_connected():
            news.put(None)


client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
client.on_connect = lambda *_: news.put(None)
client.on_publish = lambda _, __, message_id, *___: news.put(message_id)
client.reconnect_delay_set(max_delay=5)
client.connect_async("127.0.0.1", port)
client.loop_start()
threading.Thread(target=keep_lines, daemon=True).start()

rows_in_flight: dict[int, int] = {}
while True:
    acknowledged = news.get()
    with lock:
        if acknowledged in rows_in_flight:
            outbox.execute("DELETE FROM outbox WHERE id = ?", [rows_in_flight.pop(acknowledged)])
        newest = outbox.execute("SELECT * FROM outbox ORDER BY id DESC LIMIT ?", [WINDOW])
        waiting = [row for row in newest if row[0] not in rows_in_flight.values()]
    for row, payload in waiting[: WINDOW - len(rows_in_flight)]:
        rows_in_flight[client.publish(f"sensors/{name}", payload, qos=1).mid] = row
