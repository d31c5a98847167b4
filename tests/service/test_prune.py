import json
from contextlib import closing

import numpy as np
import pytest
from traffic import FIRST_SYNC, GENERATION, START_S, batch, block, live

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import create_store
from fleetdrill.service import prune as pruning
from fleetdrill.service.reconcile import Period, reconcile
from fleetdrill.service.repair import plan_repair
from fleetdrill.wire.messages import Gap


@pytest.fixture
def store(store_url):
    with closing(create_store(store_url, "fleetdrill", FleetSettings())) as store:
        yield store


def fill(store, sequences, device="dev-1"):
    """Each block holds a minute, and is stored at its end."""
    for n in sequences:
        messages = block(n, anchors=[FIRST_SYNC]), live(4 * n)
        store.commit(batch(*messages, device=device), START_S + 60 * (n + 1))


def prune(store, minutes, apply=True):
    return pruning.prune(store, ["dev-1"], START_S + 60 * minutes + 1, apply).streams


def sequences(store):
    return [sequence for sequence, _, _ in store.ledgers("dev-1")[0].blocks]


def readings(store, device="dev-1"):
    (boot,) = device_history(store.ledgers(device), store.settings).boots
    return np.array([boot.sample, boot.channel, boot.values, boot.time_s, boot.error_s])


def test_old_readings_go_and_the_rest_reconcile(store, monkeypatch):
    monkeypatch.setattr(pruning, "BLOCKS_AT_ONCE", 4)
    fill(store, range(10))
    fill(store, range(10), "dev-2")
    before = readings(store)
    assert [each.blocks for each in prune(store, 6, apply=False)] == [6]
    assert np.array_equal(readings(store), before)

    assert [each.blocks for each in prune(store, 6)] == [6]
    assert np.array_equal(readings(store), before[:, 6 * 12 :])
    assert np.array_equal(readings(store, "dev-2"), before)
    if store.db.product == "PostgreSQL":
        assert store.query("SELECT count(*) FROM readings") == [(14 * 12,)]
    assert prune(store, 6) == []
    assert reconcile(store).verdict == "pass"
    assert reconcile(store, ["dev-1"], Period(START_S, START_S + 500)).verdict == "inconclusive"
    assert plan_repair(store, [], Period(), 100).is_empty

    assert store.commit(batch(block(2)), START_S + 700) == {("dev-1", GENERATION): 10}
    assert sequences(store) == [6, 7, 8, 9]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_it_stops_before_a_block_that_can_still_come(store, is_deleted):
    fill(store, range(10) if is_deleted else [0, 1, 2, 3, 5, 6, 7, 8, 9])
    store.db.execute("DELETE FROM blocks WHERE sequence = 4")
    (stream,) = prune(store, 100)
    assert (stream.blocks, stream.held_at) == (3, 4)
    (account,) = reconcile(store).devices
    (hole,) = account.missing if is_deleted else account.pending
    assert (hole.first, hole.end, hole.after.timestamp()) == (4, 5, START_S + 225)


def test_a_declared_gap_holds_nothing_back_and_the_newest_block_stays(store):
    fill(store, [0, 1, 5, 6])
    store.commit(batch(Gap(1, GENERATION, 2, 5, "overwritten")), START_S)
    prune(store, 100)
    assert sequences(store) == [6]


def test_a_sample_that_is_in_two_blocks_goes_or_stays_whole(store):
    fill(store, range(2))
    store.commit(batch(block(2, first=6), block(3, first=10)), START_S + 9000)
    prune(store, 100)
    assert sequences(store) == [1, 2, 3]
    assert reconcile(store).verdict == "pass"


def test_the_command_changes_nothing_until_told_to(store, store_url, fleetdrill):
    fill(store, range(3))
    command = "prune", "--older-than=1d", "--store", store_url
    assert "With --apply, this removes 2 blocks" in fleetdrill(*command).stdout
    assert sequences(store) == [0, 1, 2]
    assert json.loads(fleetdrill(*command, "--apply", "--json").stdout)["applied"]
    assert sequences(store) == [2]
    assert "blocks 0 to 1 pruned" in fleetdrill("reconcile", "--store", store_url).stdout
