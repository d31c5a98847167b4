"""SIGKILL during a drain. FLEETDRILL_TEST_KILLS says how many times each victim gets it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import numpy as np
import pytest
from databases import wait_for
from stack import QUICK_DEVICES, send, settings, stored
from traffic import live_now

from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import open_store
from fleetdrill.drills.judging.evidence import truth_of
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
    backend = launch("backend", *places, "--notify", webhook.url)
    backend.said("serving")
    rng = Random(1)
    victims = [backend, mosquitto, redis, postgres] * KILLS
    rng.shuffle(victims)
    blocks_each = 16 + 8 * len(victims)

    def warm_reading(device):
        def has_alarmed():
            send(mosquitto, "live", live_now(time.time(), 12.0), device=device)
            time.sleep(0.05)
            return f'"temperature alarm","device":"{device}"' in backend.log

        wait_for(has_alarmed, "the backend to listen")

    def paged():
        pages = [title for title in webhook.titles if title.startswith("Temperature alarm: warm")]
        return sorted(page.split()[2] for page in pages if "channel 0" in page)

    def kill_in_turn():
        for number, victim in enumerate(victims):
            before = stored(postgres_url, BLOCKS)
            wait_for(lambda before=before: stored(postgres_url, BLOCKS) > before, "the drain")
            time.sleep(rng.uniform(0, 0.6))  # anywhere in a batch's cycle
            assert stored(postgres_url, BLOCKS) < DEVICES * blocks_each, "the drain is over"
            # Each kill has an alarm that no later reading raises again.
            if victim is not mosquitto and victim is not backend:
                victim.stop()
            warm_reading(f"warm-{number}")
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
            sample, channel = np.indices(truth.counts.shape).reshape(2, -1)
            assert np.array_equal([readings.sample, readings.channel], [sample, channel])
            assert np.array_equal(readings.values, truth.values.ravel())
            assert (abs(readings.time_s - truth.times_s[sample]) <= readings.error_s).all()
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
