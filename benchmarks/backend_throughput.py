"""One `fleetdrill backend` process under load from 1,800 devices' topics, all on loopback.

    python benchmarks/backend_throughput.py [sqlite] [postgres] [peak] [peak_blocks] [neighbour]

sqlite, postgres  readings stored a second, from the first publish to the last ack
peak              3,800 messages/s for a minute through Mosquitto, Redis and PostgreSQL; as in
                  the incident, a history message holds one reading
peak_blocks       the same with 180 readings in each, far more than the store can keep up with
neighbour         50 healthy devices' delay to PostgreSQL, beside one with 2,000 unsynced boots
"""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from databases import Postgres, Redis
from servers import Mosquitto
from stack import Command, Monitor, stored
from traffic import FIRST_SYNC, block, live

from fleetdrill.backend.urls import open_store
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.wire.messages import Anchor, decode_ack, encode

DEVICES, BLOCKS_EACH, SAMPLES = 1800, 12, 60
PEAK_PER_S, LIVE_PER_S, PEAK_S = 3800, 120, 60
DARK_BOOTS, ROUNDS = 2000, 20
DEEP_QUEUES = "max_queued_messages 1000000\nmax_inflight_messages 1000\nset_tcp_nodelay true"
FRIDGE = 5 + np.random.default_rng(1).normal(0, 0.1, (SAMPLES, 3))


@contextmanager
def serving(on_postgres, with_queue):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def started(server, stop):
            server.start()
            stack.callback(getattr(server, stop))
            return server

        broker, monitor = started(Mosquitto(folder, DEEP_QUEUES), "stop"), Monitor()
        url = f"sqlite:///{folder}/store.sqlite"
        if on_postgres:
            url = started(Postgres(), "remove").new_database()
        options = ["--broker", broker.url, "--store", url, monitor.option]
        if with_queue:
            (folder / "redis").mkdir()
            options += ["--queue", started(Redis(folder / "redis"), "stop").url]
        started(Command(folder, "backend", ["backend", *options]), "stop").said("serving")
        yield PahoTransport(broker.address), url, monitor


def store_cpu_s(url):
    """Of the PostgreSQL processes that serve the backend."""
    if url.startswith("sqlite"):
        return 0.0
    with closing(open_store(url, None)) as store:
        pids = store.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'fleetdrill'")
        stats = [
            Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for (pid,) in pids
        ]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


async def throughput(on_postgres):
    payloads = [
        block(number, FRIDGE, samples=SAMPLES, anchors=[] if number else [FIRST_SYNC])
        for number in range(BLOCKS_EACH)
    ]
    with serving(on_postgres, with_queue=False) as (transport, url, monitor):
        finished = set()

        def on_ack(topic, payload):
            if decode_ack(payload).next == BLOCKS_EACH:
                finished.add(topic)

        connection = await transport.connect("load", on_ack, lambda: None)
        await connection.subscribe("fleetdrill/+/ack")
        cpu_s, started_s = monitor.metrics()["process_cpu_seconds_total"], time.monotonic()
        # Devices send a window of four blocks at a time.
        for first in range(0, BLOCKS_EACH, 4):
            for device in range(DEVICES):
                for payload in payloads[first : first + 4]:
                    connection.publish(f"fleetdrill/dev-{device}/history", payload)
                await asyncio.sleep(0)
        async with asyncio.timeout(300):
            while len(finished) < DEVICES:
                await asyncio.sleep(0.01)
        wall_s = time.monotonic() - started_s
        cpu_s = monitor.metrics()["process_cpu_seconds_total"] - cpu_s
        readings = stored(url, "SELECT count(*) FROM blocks") * FRIDGE.size
        assert not on_postgres or stored(url, "SELECT count(*) FROM readings") == readings
        print(
            f"{readings:,} readings in {wall_s:.1f} s: {readings / wall_s:,.0f} readings/s;"
            f" CPU: backend {cpu_s:.1f} s, PostgreSQL {store_cpu_s(url):.1f} s"
        )
        await transport.aclose()


async def peak(samples, channels):
    each = PEAK_PER_S * PEAK_S // DEVICES + 1
    celsius = FRIDGE[:samples, :channels]
    payloads = [block(n, celsius, samples=samples, channels=channels) for n in range(each)]
    with serving(on_postgres=True, with_queue=True) as (transport, url, monitor):
        connection = await transport.connect("load", lambda *_: None, lambda: None)
        store, page_delays_s, paged_at_s = open_store(url, None), [], {}
        first_live, started_s = each * samples, time.time()
        lives = histories = cursor = 0
        while lives < LIVE_PER_S * PEAK_S or (paged_at_s and time.time() < started_s + 2 * PEAK_S):
            elapsed_s = min(time.time() - started_s, PEAK_S)
            while histories < (PEAK_PER_S - LIVE_PER_S) * elapsed_s:
                number, device = divmod(histories, DEVICES)
                connection.publish(f"fleetdrill/dev-{device}/history", payloads[number])
                histories += 1
            while lives < LIVE_PER_S * elapsed_s:
                # Stamped when it was due, so this script's own delays count too.
                turn, device = divmod(lives, DEVICES)
                sync = Anchor(
                    first_live * 15_000, round((started_s + device / LIVE_PER_S) * 1000), 1
                )
                is_warm = lives % 251 == 0
                message = live(first_live + turn, 12.0 if is_warm else 5.0, anchor=sync)
                connection.publish(f"fleetdrill/dev-{device}/live", encode(message))
                if is_warm:
                    paged_at_s[f"dev-{device}"] = started_s + lives / LIVE_PER_S
                lives += 1
            for event in store.events_after(cursor, kinds=["page"]) if paged_at_s else ():
                cursor = event.id
                if event.device in paged_at_s:
                    page_delays_s.append(time.time() - paged_at_s.pop(event.device))
            await asyncio.sleep(0.02)
        await asyncio.sleep(2)
        metrics = monitor.metrics()
        buckets = {
            name.split('"')[1]: n for name, n in metrics.items() if "latency_seconds_bucket" in name
        }
        worst = next((bound for bound, count in buckets.items() if count == lives), "never")
        print(
            f"{(lives + histories) / PEAK_S:,.0f} messages/s; all {lives:,} live within {worst} s"
            f" (mean {metrics['live_latency_seconds_sum'] / lives:.3f} s);"
            f" {len(page_delays_s)} pages in the feed within {max(page_delays_s):.2f} s,"
            f" {len(paged_at_s)} never; at the end, lag {metrics['lag_seconds']:.0f} s,"
            f" tempo {metrics['tempo']:g}, shed {metrics['shed_messages_total']:.0f},"
            f" memory {metrics['process_resident_memory_bytes'] / 2**20:.0f} MiB,"
            f" backend CPU {metrics['process_cpu_seconds_total']:.0f} s"
        )
        store.close()
        await transport.aclose()


async def neighbour():
    def dark_boot(number):
        return block(number, first=0, boot=number + 1, wall_ms=0)

    with serving(on_postgres=True, with_queue=False) as (transport, _, monitor):
        sent_at_s, delays_s = {}, []

        def on_ack(topic, payload):
            for sequence in range(decode_ack(payload).next):
                if at_s := sent_at_s.pop((topic.split("/")[1], sequence), None):
                    delays_s.append(time.monotonic() - at_s)

        connection = await transport.connect("load", on_ack, lambda: None)
        await connection.subscribe("fleetdrill/+/ack")
        # It sends its 2,000 boots all at once, and then one more with each round.
        for number in range(DARK_BOOTS):
            connection.publish("fleetdrill/restless/history", dark_boot(number))
        for turn in range(ROUNDS):
            connection.publish("fleetdrill/restless/history", dark_boot(DARK_BOOTS + turn))
            for device in map("dev-{}".format, range(50)):
                payload = block(turn, FRIDGE, samples=SAMPLES, anchors=[] if turn else [FIRST_SYNC])
                connection.publish(f"fleetdrill/{device}/history", payload)
                sent_at_s[device, turn] = time.monotonic()
            await asyncio.sleep(0.7)
        async with asyncio.timeout(300):
            while sent_at_s:
                await asyncio.sleep(0.01)
        print(
            f"{len(delays_s):,} blocks acknowledged within {max(delays_s):.2f} s"
            f" (median {np.median(delays_s):.2f} s);"
            f" backend CPU {monitor.metrics()['process_cpu_seconds_total']:.1f} s"
        )
        await transport.aclose()


LOADS = {
    "sqlite": lambda: throughput(on_postgres=False),
    "postgres": lambda: throughput(on_postgres=True),
    "peak": lambda: peak(samples=1, channels=1),
    "peak_blocks": lambda: peak(samples=SAMPLES, channels=3),
    "neighbour": neighbour,
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(LOADS):
        sys.exit(f"choose from {', '.join(LOADS)}")
    for name in sys.argv[1:] or LOADS:
        print(f"{name}: ", end="", flush=True)
        asyncio.run(LOADS[name]())
