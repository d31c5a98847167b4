"""`reconcile`, `status` and the plan of `repair`."""

import json

import pytest
from traffic import FIRST_SYNC, GENERATION, START_S, batch, block, hello, live

from fleetdrill.service.reconcile import ALL_TIME, Period, reconcile
from fleetdrill.service.repair import Range, plan_repair
from fleetdrill.service.status import fleet_status, moment
from fleetdrill.wire.messages import Gap


def holes(listed):
    return [(hole.first, hole.end, hole.cause) for hole in listed]


def test_attempts_and_events_are_counted_apart(store):
    gap = Gap(1, GENERATION, 3, 5, "overwritten")
    sent = block(0), block(0), block(1), block(1, 6), block(2), gap, block(5), b"junk"
    store.commit(batch(hello(next_sequence=8), *sent), START_S)
    report = reconcile(store)
    (account,) = report.devices
    assert (account.attempts, account.blocks, account.duplicates, account.readings) == (6, 4, 1, 48)
    assert [(each.sequence, each.versions) for each in account.conflicts] == [(1, 2)]
    assert account.conflicting_readings == 12
    assert holes(account.gaps) == [(3, 5, "overwritten")]
    assert holes(account.pending) == [(6, 8, "not yet received")]
    assert "truncated" in account.set_aside[0].reason
    assert (account.missing, account.missing_rows, account.stray_rows) == ([], 0, 0)
    assert report.verdict == "fail"

    first_minute = reconcile(store, ["dev-1"], Period(START_S, START_S + 60))
    assert (first_minute.verdict, first_minute.devices[0].attempts) == ("pass", 2)


def test_a_period_that_reaches_into_a_devices_silence_does_not_pass(store):
    store.commit(batch(hello(), block(0)), START_S)
    report = reconcile(store, period=Period(START_S, START_S + 3600))
    assert (report.verdict, report.devices[0].unheard_since) == (
        "inconclusive",
        moment(START_S + 45),
    )


def test_an_empty_period_differs_from_a_failed_read(store, store_url, fleetdrill):
    store.commit(batch(hello(), block(0)), START_S)
    empty = fleetdrill("reconcile", "--store", store_url, "--to", "2020-01-01", "--json")
    assert json.loads(empty.stdout)["empty"] is True
    store.db.execute("ALTER TABLE blocks RENAME TO gone")
    failed = fleetdrill("reconcile", "--store", store_url, "--json")
    assert (failed.returncode, failed.stdout) == (3, "")
    assert "failed" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_a_repair_asks_for_a_bounded_range_that_the_device_holds(store):
    store.commit(batch(hello(oldest_sequence=2), *map(block, range(10))), START_S)
    store.db.execute("DELETE FROM blocks WHERE sequence IN (0, 1, 2, 3, 7, 8, 9)")
    plan = plan_repair(store, [], ALL_TIME, most_blocks=3)
    assert plan.no_longer_held == [Range("dev-1", GENERATION, 0, 2)]
    assert plan.resend == [Range("dev-1", GENERATION, 2, 4), Range("dev-1", GENERATION, 7, 8)]
    assert plan.deferred == [Range("dev-1", GENERATION, 8, 10)]


def test_a_deleted_anchor_is_found_and_comes_back_with_its_block(store):
    synced = block(1, anchors=[FIRST_SYNC])
    store.commit(batch(block(0), synced), START_S)
    store.db.execute("DELETE FROM anchors")
    assert holes(reconcile(store).devices[0].missing) == [(1, 2, "deleted")]
    store.commit(batch(synced), START_S)
    assert reconcile(store).verdict == "pass"


def test_status_shows_since_when_it_is_dark_and_what_is_still_owed(store):
    store.commit(batch(hello(holds_s=3600), block(0), live(4), live(5)), START_S + 75)
    store.commit(batch(live(7, 6.0)), START_S + 105)  # sample 6 never came
    (device,) = fleet_status(store, ["dev-1"], START_S + 1000, 60).devices
    assert device.dark_since == moment(START_S + 105)
    assert device.overwrites_in_s == pytest.approx(45 + 3600 - 1000)
    assert [(probe.celsius, probe.complete_through) for probe in device.probes] == [
        (6.0, moment(START_S + 75))
    ] * 3
    assert fleet_status(store, ["dev-1"], START_S + 120, 60).dark_devices == 0


def test_a_block_beyond_a_hole_does_not_make_a_record_complete(store, store_url, fleetdrill):
    store.commit(batch(hello(), block(0), block(2)), START_S)
    printed = fleetdrill("status", "--store", store_url).stdout
    assert f"{moment(START_S + 45):%Y-%m-%dT%H:%M:%SZ}   unknown" in printed
