import json
import time
from contextlib import closing

import pytest
from scheduling import eventually

from fleetdrill.backend import events
from fleetdrill.backend.ledger import Batch, ExcursionSegment, FleetSettings, Page
from fleetdrill.backend.urls import create_store
from fleetdrill.schedule import history
from fleetdrill.schedule.conditions import FIELDS, meets
from fleetdrill.wire.messages import Anchor, Gap, Hello


@pytest.fixture
def store(tmp_path):
    with closing(create_store(f"sqlite:///{tmp_path}/fleet.db", "fleet", FleetSettings())) as store:
        yield store


def page(device):
    return Page(device, 1, 1, 0, 0, 0, 11.5, time.time())


def gap(device, blocks):
    return device, Gap(1, 1, 0, blocks, "corrupt")


def test_an_event_that_meets_its_condition_acts_once(scheduler, store, webhook, fleetdrill):
    scheduler.write(f"""
        backend.store = "sqlite:///fleet.db"
        channels.hook = "{webhook.url}"
        jobs.look.steps = [{{ reconcile = "{{device}} --store sqlite:///fleet.db" }}]
        [triggers.big-gap]
        on = "gap"
        when = {{ blocks.at_least = 4, cause = ["corrupt", "full"] }}
        start = "look"
        notify = "Readings are gone"
    """)
    store.commit(Batch(pages=[page("before-the-first-start")]), time.time())
    scheduler.serve()
    first_mark = eventually(lambda: scheduler.state.mark("events"))
    store.commit(Batch(gaps=[gap("small", 3), gap("big", 4)]), time.time())
    eventually(lambda: len(webhook.posts) == 2 and scheduler.has_sent_all())
    scheduler.kill()

    # As if it had died after acting, and before noting how far it had read.
    scheduler.state.set_mark("events", first_mark)
    store.commit(Batch(pages=[page("while-down")]), time.time())
    scheduler.drain()
    assert sorted(webhook.titles) == [
        "Data alert: FAIL: look, step 1 (reconcile)",
        "Data alert: gap on big",
        "Data alert: readings lost: small",
        "Temperature alarm: while-down channel 0 is at 11.5 °C",
    ]
    (run,) = scheduler.runs()
    assert run.steps[0].attempts[0].detail.endswith("big: gaps: 1")
    logged = json.loads(fleetdrill("schedule", "events", "jobs.toml", "--json").stdout)["events"]
    (fired,) = [each for each in logged if each["trigger"] == "big-gap"]
    assert (fired["run"], fired["event"]["details"]["blocks"]) == (run.id, 4)
    scheduler.assert_keeps_the_secret()


def test_a_store_restored_from_a_backup_loses_no_alarm(scheduler, store, webhook):
    scheduler.write(f'backend.store = "sqlite:///fleet.db"\nchannels.hook = "{webhook.url}"')
    store.commit(Batch(pages=[page("old")]), time.time())
    with closing(store.backup()) as backup:
        scheduler.serve()
        eventually(lambda: scheduler.state.mark("events"))
        store.commit(Batch(pages=[page("a"), page("b")]), time.time())
        eventually(lambda: len(webhook.posts) == 2)
        store.restore(backup)
    store.commit(Batch(pages=[page("c")]), time.time())
    eventually(lambda: len(webhook.posts) >= 3 and scheduler.has_sent_all())
    paged = [each.event["device"] for each in scheduler.ask(history.recent_firings, 10)]
    assert sorted(paged) == ["a", "b", "c"]


def test_every_field_of_a_condition_is_one_that_its_event_has():
    notices = [
        events.page_notice(page("d")),
        events.old_reading_notice(page("d"), 90),
        events.late_excursion_notice("d", ExcursionSegment(*range(10)), None, (9, 12)),
        events.probe_failed_notice("d", 0, 0),
        events.probe_back_notice("d", 0, 0),
        events.clock_wrong_notice("d", 0, 90),
        events.clock_right_notice("d", 0),
        events.device_silent_notice("d", 0),
        events.device_back_notice("d", 0),
        events.set_aside_notice("d", "live", "not JSON", 0),
        events.gap_notice(*gap("d", 1), 1),
        events.conflict_notice("d", 1, 1),
        events.dying_buffer_notice("d", Hello(1, 1, 1, Anchor(0, 0, 0), 0, 0, 0, 1, 1, 1)),
        events.mass_silence_notice(0, ["d"], 1),
        events.fleet_back_notice(0, 1, 0, 1),
    ]
    assert {notice.kind for notice in notices} == set(FIELDS) == set(events.EVENT_KINDS)
    for notice in notices:
        assert set(FIELDS[notice.kind]) <= {*notice.details, notice.device and "device"}


@pytest.mark.parametrize(
    ("when", "is_met"),
    [
        ({}, True),
        ({"device": "d", "bad_sectors": [1, 2]}, True),
        ({"device": "other", "bad_sectors": 2}, False),
        ({"bad_sectors": {"at_least": 2, "at_most": 2}}, True),
        ({"bad_sectors": {"at_most": 1}}, False),
        ({"holds_s": {"at_most": 1}}, False),
    ],
)
def test_all_conditions_must_hold(when, is_met):
    event = events.Event(1, "dying_buffer", "d", 0, {"bad_sectors": 2, "holds_s": None})
    assert meets(event, when) == is_met


def test_an_unreadable_store_is_one_job_alert_and_its_alarms_follow(scheduler, webhook, request):
    scheduler.write(f"""
        backend = {{ store = "sqlite:///fleet.db", unreadable_for = "0s" }}
        channels.hook = "{webhook.url}"
    """)
    scheduler.serve()
    eventually(lambda: webhook.posts)
    request.getfixturevalue("store").commit(Batch(pages=[page("d")]), time.time())
    eventually(lambda: len(webhook.posts) >= 3 and scheduler.has_sent_all())
    assert sorted(webhook.titles[:3]) == [
        "Job alert: COULD NOT RUN: temperature alarms and triggers",
        "Resolved: the event feed is working again",
        "Temperature alarm: d channel 0 is at 11.5 °C",
    ]
