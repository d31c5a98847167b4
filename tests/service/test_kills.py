"""SIGKILL during a drain. FLEETDRILL_TEST_KILLS says how many times each victim gets it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest
from databases import wait_for
from fleetdrill.drills.judging.audit import truth_of
from fleetdrill.drills.judging.matching import match
from stack import QUICK_DEVICES, send, settings, stored
from traffic import live_now

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import open_store
from fleetdrill.drills.scenario.source import Source
from fleetdrill.service.fleet_service import Site, run_fleet
from fleetdrill.service.reconcile import reconcile
from fleetdrill.wire.topics import Topics

KILLS = int(os.environ.get("FLEETDRILL_TEST_KILLS", "1"))
DEVICES = 8
BLOCKS = "SELECT count(*) FROM blocks"


@pytest.fixture
def webhook():
    with closing(pytest.importorskip("scheduling").Webhook()) as webhook:
        yield webhook


def test_nothing_is_lost_or_doubled(
    mosquitto, redis, postgres, postgres_url, launch, tmp_path, webhook
):
    places = "--broker", mosquitto.url, "--queue", redis.url, "--store", postgres_url
    home = {"XDG_STATE_HOME": str(tmp_path)}
    backend = launch("backend", *places, "--notify", webhook.url, environment=home)
    backend.said("serving")
    rng = Random(1)
    victims = [backend, mosquitto, redis, postgres] * KILLS
    rng.shuffle(victims)
    blocks_each = 16 + 8 * len(victims)

    def warm_reading(device):
        send(mosquitto, "live", live_now(time.time(), 12.0), device=device)
        backend.said(f'"temperature alarm","device":"{device}"')

    def paged():
        pages = [title for title in webhook.titles if title.startswith("Temperature alarm: warm")]
        return sorted(page.split()[2] for page in pages if "channel 0" in page)

    def kill_in_turn():
        for number, victim in enumerate(victims):
            before = stored(postgres_url, BLOCKS)
            wait_for(lambda before=before: stored(postgres_url, BLOCKS) > before, "the drain")
            time.sleep(rng.uniform(0, 0.6))  # anywhere in a batch's cycle
            assert stored(postgres_url, BLOCKS) < DEVICES * blocks_each, "the drain is over"
            # One warm reading, which the device never repeats, around each kill.
            if victim is not mosquitto and victim is not backend:
                victim.stop()
            warm_reading(f"warm-{number}")
            time.sleep(rng.uniform(0, 0.3))
            victim.stop()
            victim.start()
        wait_for(lambda: stored(postgres_url, BLOCKS) >= DEVICES * blocks_each, seconds=600)

    source = Source("fleet", {}).with_settings(QUICK_DEVICES | {"fleet.devices": DEVICES})
    site = Site(
        mosquitto.address, Topics("fleetdrill"), tmp_path / "flash", None, blocks_each * 900
    )
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_in_turn)
        fleet = run_fleet(source, site, lambda: killing.done() and not killing.result())

    taken = 0
    with closing(open_store(postgres_url, None)) as store:
        for index, device in enumerate(fleet.devices):
            (truth,) = truth_of(fleet, index).boots
            (readings,) = device_history(store.ledgers(device.id), store.settings).boots
            found = match(truth, readings)
            faults = found.missing, found.duplicated, found.altered, found.mistimed, found.invented
            assert list(map(len, faults)) == [0] * 5
            taken += truth.counts.size
        rows = "SELECT count(*) FROM readings WHERE device NOT LIKE ?"
        assert store.query(rows, "warm-%") == [(taken,)]
        report = reconcile(store, [device.id for device in fleet.devices])
    wait_for(lambda: len(set(paged())) == len(victims), "every page")
    assert backend.terminate() == 0
    assert paged() == sorted(f"warm-{number}" for number in range(len(victims)))
    assert report.verdict == "pass"
    wait_for(lambda: not redis.client().xlen("fleetdrill:fleetdrill:history"), "an empty queue")
    repeats = sum(account.duplicates for account in report.devices)
    print(f"{len(victims)} kills; {taken:,} readings, each stored once; {repeats} blocks resent")


def test_killing_the_fleet_is_a_power_cut_that_alarm_samples_survive(mosquitto, launch, tmp_path):
    warm = '[{kind="excursion", at="0s", lasts="1h", celsius=12}]'
    devices = settings(fleet__devices=1, fleet__sample_every="0.1s", firmware__block_every="2m")
    mosquitto.stop()
    fleet = launch("fleet", "--broker", mosquitto.url, *devices, f"--set=faults={warm}")
    fleet.said("connection refused")
    flash = tmp_path / "flash/dev-000001.flash"
    wait_for(lambda: len(flash.read_bytes().rstrip(b"\0")) > 600, "a dozen alarm records")
    fleet.stop()

    mosquitto.start()
    launch("backend", "--broker", mosquitto.url).said("serving")
    assert launch("fleet", "--broker", mosquitto.url, *devices, "--for=1s").process.wait(60) == 0
    with closing(open_store(f"sqlite:///{tmp_path}/fleetdrill.sqlite", None)) as store:
        before, after = device_history(store.ledgers("dev-000001"), store.settings).boots
        assert store.pages() == []
    assert (before.generation, before.boot + 1) == (after.generation, after.boot)
    assert len(before.sample) == 3 * (before.sample[-1] + 1) >= 3 * 12
    assert set(before.values) == {12}
