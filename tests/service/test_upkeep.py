"""Days of running, on the drill clock."""

import asyncio

from traffic import LIMITS, START_S, block, live_now

from fleetdrill.backend import alarms, backend, upkeep
from fleetdrill.backend.backend import Backend, BackendConfig, Listeners
from fleetdrill.backend.ledger import FleetSettings, StoreError
from fleetdrill.backend.presence import Presence
from fleetdrill.backend.worker import run_inline
from fleetdrill.backend.writer import Storage
from fleetdrill.broker.memory import MemoryBroker
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.wire.messages import encode
from fleetdrill.wire.topics import Topics


def test_a_dead_store_bounds_memory_slows_the_tempo_and_delays_no_alarm(monkeypatch):
    monkeypatch.setattr(upkeep, "MOST_WAITING_BYTES", 20_000)
    monkeypatch.setattr(upkeep, "MOST_WAITING_LIVE", 50)
    monkeypatch.setattr(backend, "MOST_ROUTES", 40)
    monkeypatch.setattr(alarms, "MOST_REMEMBERED", 30)
    pages, tempos, is_dead = [], [], True

    def commit(batch, now_s):
        if is_dead:
            raise StoreError("dead")
        return {}

    async def play():
        nonlocal is_dead
        loop, broker = asyncio.get_running_loop(), MemoryBroker()
        served = Backend(
            BackendConfig(Topics("f"), lambda _: LIMITS),
            broker,
            Storage(FleetSettings(), [], commit, run_inline, keep_page=pages.append),
            lambda: START_S + loop.time(),
            Listeners(on_tempo=tempos.append),
        )
        keeper = upkeep.Upkeep(served, Presence(), None)
        tasks = [asyncio.create_task(part.run()) for part in (served, keeper)]
        devices = await broker.connect("devices", lambda *_: None, lambda: None)
        for number in range(500):
            await asyncio.sleep(0.1)
            assert len(pages) == 3 * number
            devices.publish(f"f/dev-{number}/history", block(0))
            devices.publish(f"f/dev-{number}/live", encode(live_now(START_S + loop.time(), 12.0)))
        await asyncio.sleep(1)
        assert 0 < sum(len(message[3]) for message in served.arrivals) < 20_000
        assert len(served.inbox.open_batch.live) == len(served.inbox.open_batch.segments) == 50
        assert len(served._routes) <= 40
        assert 0 < len(served._alarms._fresh) <= 30
        assert tempos[-1].rate < 1
        assert len({tempo.epoch for tempo in tempos}) == 1

        is_dead = False
        await asyncio.sleep(60)
        assert len({tempo.epoch for tempo in tempos}) == 2  # devices are asked to resend
        assert tempos[-1].rate == 10
        for task in tasks:
            task.cancel()

    with asyncio.Runner(loop_factory=DrillLoop) as runner:
        runner.run(play())


def silences(dark):
    """The events of an hour in which 200 devices speak every 15 s unless `dark(device, second)`."""
    presence, notices = Presence(), []
    for second in range(1, 3600):
        for device in range(second % 15, 200, 15):
            if not dark(device, second):
                presence.hear(f"dev-{device}", 15, second)
        notices += presence.look(second)
    return [(notice.kind, notice.device or notice.details["devices"]) for notice in notices]


def test_devices_that_go_dark_together_are_one_event_of_the_true_size():
    events = silences(lambda device, second: device < 50 and 600 < second < 2000 + 4 * device)
    assert events == [("mass_silence", 50), ("fleet_back", 50)]


def test_devices_that_fail_one_by_one_are_no_mass_silence():
    events = silences(lambda device, second: device < 50 and second > 100 + 60 * device)
    assert events == [("device_silent", f"dev-{device}") for device in range(50)]


def test_one_silent_device_is_one_event_and_so_is_its_return():
    events = silences(lambda device, second: device == 7 and 600 < second < 3000)
    assert events == [("device_silent", "dev-7"), ("device_back", "dev-7")]


def test_a_device_that_misses_a_few_samples_is_no_event():
    assert silences(lambda device, second: device == 7 and 600 < second < 660) == []


def test_a_device_that_a_mass_silence_does_not_name_has_its_own_event():
    def dark(device, second):
        return (
            (device < 50 and 600 < second < 2000)
            or (device == 3 and second > 600)  # it never comes back
            or (device == 99 and 800 < second < 2000)  # it joins late
        )

    assert silences(dark) == [
        ("mass_silence", 50),
        ("device_silent", "dev-99"),
        ("device_back", "dev-99"),
        ("fleet_back", 51),
        ("device_silent", "dev-3"),
    ]


def test_a_silence_that_never_ends_does_not_hide_the_next():
    events = silences(lambda device, second: second > (600 if device < 20 else 2000))
    assert events == [("mass_silence", 20), ("mass_silence", 180)]


def test_a_device_that_always_speaks_seldom_is_soon_expected_to():
    events = silences(lambda device, second: device == 7 and (second % 150 > 15 or second > 2500))
    pair = [("device_silent", "dev-7"), ("device_back", "dev-7")]
    assert events == [*pair, *pair, ("device_silent", "dev-7")]
