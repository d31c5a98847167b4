"""The commands, as an operator uses them."""

import json
import resource
import time
from contextlib import closing

import pytest
from databases import wait_for
from mqtt_clients import Recorder, until
from stack import Monitor, send, settings, stored
from traffic import block, live_now

from fleetdrill.backend.urls import open_store
from fleetdrill.broker.paho_transport import PahoTransport

BLOCKS = "SELECT count(*) FROM blocks"


def test_reconcile_finds_deleted_rows_and_repair_restores_them(
    mosquitto, store_url, launch, fleetdrill
):
    places = "--broker", mosquitto.url, "--store", store_url
    launch("backend", *places).said("serving")
    launch("fleet", *places[:2], "--backlog=2h", *settings(fleet__devices=2))
    wait_for(lambda: stored(store_url, BLOCKS) >= 18)
    everything = "SELECT stream, sequence, payload FROM blocks WHERE sequence < 8 ORDER BY 1, 2"
    with closing(open_store(store_url, None)) as store:
        before = store.query(everything)
        ((key, *_),) = store.streams("dev-000002")
        store.db.execute("DELETE FROM blocks WHERE stream = ? AND sequence IN (2, 3, 6)", [key])
        deleted_rows = 0
        if store.db.product == "PostgreSQL":
            delete = "DELETE FROM reading_rows WHERE stream <> ? AND sample BETWEEN 100 AND 104"
            deleted_rows = store.db.execute(delete, [key]).rowcount

        found = fleetdrill("reconcile", *places[2:], "--json")
        first, second = json.loads(found.stdout)["devices"]
        assert found.returncode == 1
        assert (first["missing"], first["missing_rows"]) == ([], deleted_rows)
        assert [(hole["first"], hole["end"]) for hole in second["missing"]] == [(2, 4), (6, 7)]

        assert "dev-000002: ask for blocks 2 to 3" in fleetdrill("repair", *places).stdout
        assert len(store.query(everything)) == len(before) - 3
        assert fleetdrill("repair", *places, "--apply").returncode == 0
        assert store.query(everything) == before
    assert fleetdrill("repair", *places, "--apply").stdout == "The store has lost nothing.\n"
    assert fleetdrill("reconcile", *places[2:]).returncode == 0


def test_an_order_outlives_a_restart_of_backend_or_broker(mosquitto, launch, fleetdrill):
    def tempo(*order):
        answer = json.loads(fleetdrill("tempo", *order, "--broker", mosquitto.url, "--json").stdout)
        return answer["mode"], answer["rate"], answer["from_backend"]

    assert tempo() == ("unset", None, False)
    backend = launch("backend", "--broker", mosquitto.url).said("serving")
    assert tempo("0.5") == ("manual", 0.5, True)
    assert tempo("pause") == ("paused", 0, True)
    assert backend.terminate() == 0
    backend.start().said("serving")
    mosquitto.stop()
    mosquitto.start()
    backend.said("the broker is working again")
    assert tempo() == ("paused", 0, True)
    assert tempo("auto") == ("automatic", 10, True)


def test_a_mass_silence_is_one_event_and_so_is_the_return(mosquitto, launch, fleetdrill, tmp_path):
    backend = launch("backend", "--broker", mosquitto.url, "--silent-after=2s").said("serving")
    devices = settings(fleet__devices=5, fleet__sample_every="0.2s", firmware__block_every="1s")
    fleet = launch("fleet", "--broker", mosquitto.url, *devices, "--backlog=5s")
    url = f"sqlite:///{tmp_path}/fleetdrill.sqlite"
    wait_for(lambda: stored(url, "SELECT count(DISTINCT stream) FROM blocks") == 5)
    fleet.stop()
    backend.said("mass silence")
    assert backend.terminate() == 0
    status = json.loads(fleetdrill("status", "--silent-after=1s", "--json").stdout)
    assert (status["dark_devices"], status["mass_silences"][0]["devices"]) == (5, 5)
    assert all(device["overwrites_in_s"] > 0 for device in status["devices"])

    backend.start()
    launch("fleet", "--broker", mosquitto.url, *devices)
    wait_for(lambda: stored(url, "SELECT count(*) FROM events") == 2)
    with closing(open_store(url, None)) as store:
        assert [event.kind for event in store.events_after(0)] == ["mass_silence", "fleet_back"]


def test_sigterm_stores_what_has_come(mosquitto, launch, tmp_path):
    backend = launch("backend", "--broker", mosquitto.url).said("serving")
    send(mosquitto, "history", block(0), b"a secret payload")
    send(mosquitto, "live", live_now(time.time(), 12.0))
    backend.said("temperature alarm")
    assert backend.terminate() == 0
    assert backend.messages[-1] == "stopped"
    assert "secret" not in backend.log
    for table in ("blocks", "live", "set_aside"):
        assert (
            stored(f"sqlite:///{tmp_path}/fleetdrill.sqlite", f"SELECT count(*) FROM {table}") == 1
        )


async def test_servers_that_are_down_at_start_are_retried(
    mosquitto, redis, postgres, postgres_url, launch
):
    monitor, servers = Monitor(), (mosquitto, redis, postgres)
    for server in servers:
        server.stop()
    places = "--broker", mosquitto.url, "--queue", redis.url, "--store", postgres_url
    backend = launch("backend", *places, monitor.option)
    for part in ("broker at", "queue at", "store at"):
        backend.said(part)
    assert monitor.health()[0] == 503

    mosquitto.start()
    backend.said("serving")
    transport = PahoTransport(mosquitto.address)
    device = await Recorder.connect(transport, "dev-1", "fleetdrill/dev-1/ack")
    send(mosquitto, "history", block(0))
    send(mosquitto, "live", live_now(time.time(), 12.0))
    backend.said("temperature alarm")  # with neither queue nor store
    redis.start()
    await until(lambda: redis.client().xlen("fleetdrill:fleetdrill:history"))
    assert device.messages == []
    postgres.start()
    assert json.loads((await device.received(1))[0][1])["next"] == 1
    await transport.aclose()
    wait_for(lambda: monitor.health()[0] == 200)
    assert stored(postgres_url, "SELECT count(*) FROM events") == 3
    assert monitor.metrics()["committed_blocks_total"] == 1


def test_a_page_is_stored_while_history_is_stuck(mosquitto, postgres_url, launch):
    backend = launch("backend", "--broker", mosquitto.url, "--store", postgres_url).said("serving")
    with closing(open_store(postgres_url, None)) as store:
        store.db.execute("BEGIN")
        store.db.execute("LOCK TABLE blocks")
        send(mosquitto, "history", block(0), device="dev-2")
        wait_for(lambda: stored(postgres_url, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        send(mosquitto, "live", live_now(time.time(), 12.0))
        wait_for(lambda: stored(postgres_url, "SELECT count(*) FROM events") == 3)
        assert store.query(BLOCKS) == [(0,)]
    wait_for(lambda: stored(postgres_url, BLOCKS) == 1)
    assert backend.terminate() == 0


def test_a_second_writer_shares_the_queue(mosquitto, redis, postgres_url, launch):
    places = "--broker", mosquitto.url, "--queue", redis.url, "--store", postgres_url
    backend = launch("backend", *places).said("serving")
    with closing(open_store(postgres_url, None)) as store:
        store.db.execute("BEGIN")
        store.db.execute("LOCK TABLE blocks")
        send(mosquitto, "history", *(block(sequence) for sequence in range(2500)))
        wait_for(lambda: redis.client().xlen("fleetdrill:fleetdrill:history") == 2500)
        backend.stop()
    launch("backend", *places, "--writer-only")
    wait_for(lambda: stored(postgres_url, BLOCKS) >= 500)
    backend.start()
    wait_for(lambda: stored(postgres_url, "SELECT next_sequence FROM streams") == 2500)
    assert stored(postgres_url, "SELECT count(*) FROM readings") == 2500 * 12


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_loses_nothing_that_was_acknowledged(mosquitto, launch, tmp_path):
    url = f"sqlite:///{tmp_path}/fleetdrill.sqlite"
    backend = launch("backend", "--broker", mosquitto.url).said("serving")
    transport = PahoTransport(mosquitto.address)
    device = await Recorder.connect(transport, "dev-1", "fleetdrill/dev-1/ack")
    send(mosquitto, "history", block(0))
    await device.received(1)
    size_bytes = (tmp_path / "fleetdrill.sqlite-wal").stat().st_size
    resource.prlimit(backend.process.pid, resource.RLIMIT_FSIZE, (size_bytes + 9000, -1))
    send(mosquitto, "history", *(block(sequence) for sequence in range(1, 2000)))
    backend.said("the store failed")
    backend.stop()
    await device.publish("fleetdrill/dev-1/status")  # a round trip, so every ack has come
    await transport.aclose()
    assert 1 <= json.loads(device.messages[-1][1])["next"] <= stored(url, BLOCKS) < 2000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("backend --store mysql://user:hunter2@host/db", "a store URL is"),
        ("backend --store postgresql://user:hun/ter2@127.0.0.1/db", "stray @"),
        ("backend --queue amqp://127.0.0.1", "a queue URL is"),
        ("backend --low 9", "must be below"),
        ("backend --writer-only", "needs the --queue"),
        ("backend --fleet a/#", "--fleet takes"),
        ("fleet --backlog 6", "with a unit"),
        ("tempo fast", "not a number"),
        ("reconcile --from yesterday", "not a time"),
        ("status", "there is no store"),
    ],
)
def test_bad_input_gets_one_message(fleetdrill, arguments, words):
    answer = fleetdrill(*arguments.split())
    assert (answer.returncode, answer.stderr.count("\n")) == (2, 1)
    assert words in answer.stderr
    assert "ter2" not in answer.stderr
