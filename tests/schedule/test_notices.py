"""Whatever keeps a warm fridge from a person reaches a webhook, by a jobs file or by --notify."""

import json
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from scheduling import SECRET, eventually
from stack import send, stored
from traffic import hello, live_now

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.urls import create_store, open_store
from fleetdrill.schedule import backend_watch
from fleetdrill.schedule.jobs import file_for_channels
from fleetdrill.wire.messages import ChannelLabel, encode

PAGES = "SELECT count(*) FROM pages"
DOWN = "Service alert: the backend is down or stuck"


def reading(*values, sample=0, ahead_s=0):
    live = live_now(time.time() + ahead_s, sample=sample)
    return json.dumps(json.loads(encode(live)) | {"celsius": values}).encode()


class Service:
    def __init__(self, way, scheduler, webhook, mosquitto, launch):
        self.way, self.scheduler, self._webhook = way, scheduler, webhook
        self._mosquitto, self._launch = mosquitto, launch
        self.path = scheduler.folder / "fleet.db"

    def start(self, *options, url=None):
        self.url = url or f"sqlite:///{self.path}"
        notify = ["--notify", self._webhook.url] if self.way == "notify" else []
        places = "--broker", self._mosquitto.url, "--store", self.url
        self.backend = self._launch("backend", *places, *notify, *options).said("serving")
        if self.way == "jobs":
            self.scheduler.write(f"""
                backend = {{ store = "{self.url}", unreadable_for = "5s" }}
                channels.hook = "{self._webhook.url}"
            """)
            self.scheduler.serve()

    def send(self, device, *messages, stream="live"):
        send(self._mosquitto, stream, *messages, device=device)

    def has_events(self, kind, count=1):
        sql = f"SELECT count(*) FROM events WHERE kind = '{kind}'"
        eventually(lambda: stored(self.url, sql) == count)

    def finish(self):
        """Sends at once what is being gathered."""
        if self.way == "jobs":
            self.scheduler.process.terminate()
            self.scheduler.process.wait()
            self.scheduler.drain()
        assert self.backend.terminate() == 0
        assert SECRET not in "".join(self.backend.messages)


@pytest.fixture(params=["jobs", "notify"])
def service(request, scheduler, webhook, mosquitto, launch):
    return Service(request.param, scheduler, webhook, mosquitto, launch)


def test_faults_of_devices_are_told_once_together_and_by_name(service, webhook):
    service.start("--silent-after=10m")
    labels = ChannelLabel("air", "C"), ChannelLabel("vial", "C")
    named = hello(channels=labels)
    named.v = 2
    service.send("half", named, stream="status")
    service.send("half", reading(None, 25.0), reading(None, 25.0, sample=1))
    for number in range(5):
        service.send(f"ahead-{number}", reading(5.0, ahead_s=90))
    service.send("late", reading(25.0, ahead_s=-7200))
    service.send("garbled", b"{", b"[")
    service.send("worn", hello(bad_sectors=3), stream="status")
    service.has_events("dying_buffer")
    service.send("half", reading(5.0, 5.0, sample=40))
    service.has_events("probe_back")
    service.finish()
    assert sorted(webhook.titles) == [
        "Device alert: clock is wrong: 5 devices",
        "Device alert: flash is failing: worn",
        "Device alert: messages set aside: garbled",
        "Device alert: probe failed: half",
        "Late notice: an old reading is out of range: late",
        "Resolved: probe is back: half",
        "Temperature alarm: half channel vial is at 25 °C",
    ]
    (clocks,) = [post["message"] for post in webhook.posts if "clock" in post["title"]]
    assert all(f"ahead-{number}: " in clocks for number in range(5))


def test_a_silent_device_is_told_once_across_a_restart_and_so_is_its_return(service, webhook):
    def quick_reading(sample):
        live = live_now(time.time(), sample=sample)
        live.period_ms = 100
        return live

    service.start("--silent-after=1s")
    service.send("fridge", quick_reading(0))
    eventually(lambda: webhook.posts)
    assert service.backend.terminate() == 0
    service.backend.start().said("serving")
    service.send("fridge", live_now(time.time(), sample=1))
    service.has_events("device_back")
    service.finish()
    assert [title for title in webhook.titles if "fridge" in title] == [
        "Device alert: silent: fridge",
        "Resolved: no longer silent: fridge",
    ]


def test_a_killed_backend_is_told_once_and_so_is_its_return(service, webhook):
    service.start()
    service.backend.stop()
    eventually(lambda: webhook.posts)
    service.backend.start()
    eventually(lambda: len(webhook.posts) == 2)
    service.finish()
    assert webhook.titles == [DOWN, "Resolved: the backend is working again"]


def test_a_page_reaches_people_once_though_the_store_is_locked_and_the_backend_stops(
    service, webhook
):
    service.start()
    with closing(sqlite3.connect(service.path, isolation_level=None, timeout=60)) as db:
        db.execute("BEGIN IMMEDIATE")
        service.send("fridge", reading(25.0))
        service.backend.said("temperature alarm")
        assert service.backend.terminate() == 0
        eventually(lambda: any("fridge" in title for title in webhook.titles))
        assert stored(service.url, PAGES) == 0
    service.backend.start().said("serving")
    eventually(lambda: stored(service.url, PAGES) == 1)
    service.send("last", reading(25.0))
    eventually(lambda: any("last" in title for title in webhook.titles))
    service.finish()
    assert sum("fridge" in title for title in webhook.titles) == 1
    assert not list(service.path.parent.rglob("unstored.json"))


@pytest.mark.parametrize("service", ["jobs"], indirect=True)
def test_a_lock_that_hangs_the_reader_too_is_told(service, webhook, postgres_url):
    service.start(url=postgres_url)
    with closing(open_store(postgres_url, "fleetdrill")) as store:
        store.db.execute("BEGIN")
        store.db.execute("LOCK TABLE events")
        service.send("fridge", reading(25.0))
        eventually(lambda: len(webhook.posts) == 2)
    eventually(lambda: len(webhook.posts) == 3)
    service.finish()
    assert webhook.titles == [
        "Temperature alarm: fridge channel 0 is at 25 °C",
        "Job alert: COULD NOT RUN: temperature alarms and triggers",
        "Resolved: the event feed is working again",
    ]


@pytest.mark.parametrize("service", ["jobs"], indirect=True)
def test_a_lost_broker_is_told(service, webhook, mosquitto):
    service.start()
    mosquitto.stop()
    eventually(lambda: webhook.posts)
    mosquitto.start()
    eventually(lambda: len(webhook.posts) == 2)
    assert webhook.titles == [
        "Service alert: the broker is failing",
        "Resolved: the broker is working again",
    ]


@pytest.mark.parametrize("service", ["jobs"], indirect=True)
def test_a_drill_in_the_services_database_disturbs_nothing(service, webhook, fleetdrill):
    service.start()
    drill = fleetdrill("run", "small.toml", "--virtual", "--store", service.url)
    assert drill.returncode in (0, 3), drill.stderr
    service.scheduler.kill()
    service.send("fridge", reading(25.0))
    service.has_events("page")
    service.scheduler.drain()
    assert "Temperature alarm: fridge channel 0 is at 25 °C" in webhook.titles
    status = fleetdrill("status", "--store", service.url, "--json")
    assert [each["device"] for each in json.loads(status.stdout)["devices"]] == ["fridge"]


def test_watch_tells_only_what_the_backend_cannot(monkeypatch, tmp_path):
    monkeypatch.setattr(backend_watch, "_STALE_AFTER_S", 0.2)
    url, told = f"sqlite:///{tmp_path}/fleet.db", {}
    file = file_for_channels(["json://127.0.0.1"], url, "fleet", only_faults=True)
    faults = SimpleNamespace(told=[], observe=lambda part, text, *_: told.update({part: text}))
    watch = backend_watch.BackendWatch(faults, file.backend, [])

    def look(heartbeat=None):
        if heartbeat:
            store.put_state("heartbeat", heartbeat, time.time())
        watch.read(store)
        watch.look()
        return {part for part, problem in told.items() if problem}

    with closing(create_store(url, "fleet", FleetSettings())) as store:
        assert eventually(look) == {"backend"}
        # The backend's own sender tells of the broker, but cannot tell of itself.
        eventually(lambda: look({"broker": "lost", "notifier": "stopped"}) == {"notifier"})
    assert file.all_triggers() == {}
