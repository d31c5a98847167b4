"""Nothing that one device sends delays or damages another's data."""

import logging
from contextlib import closing
from random import Random

import numpy as np
import pytest
from ingesting import Bench
from traffic import GENERATION, START_S, batch, block, hello, live, sync

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.unsynced import REACH_BOOTS
from fleetdrill.backend.urls import create_store
from fleetdrill.backend.writing import MOST_SET_ASIDE_A_DEVICE
from fleetdrill.service.reconcile import reconcile
from fleetdrill.service.status import fleet_status
from fleetdrill.wire.messages import Anchor, Gap, Hello, Live

SEEDS = 6
REFUSE_SEQUENCE_2 = {
    "SQLite": "CREATE TRIGGER refuses BEFORE INSERT ON blocks WHEN new.sequence = 2"
    " BEGIN SELECT raise(FAIL, 'refused'); END",
    "PostgreSQL": "ALTER TABLE blocks ADD CONSTRAINT refuses CHECK (sequence <> 2)",
}


def extreme_message(rng):
    def number(bits):
        return rng.choice([0, 1, 2, 2 ** (bits - 1), 2**bits - 1, rng.getrandbits(bits)])

    generation, boot = rng.choice([0, 2**32 - 1]), number(32)
    anchor = rng.choice([None, Anchor(number(45), number(45), number(32))])
    stamps = {"mono_ms": number(45), "wall_ms": number(45)}
    period_ms = rng.choice([1, 15_000, 86_400_000])
    match rng.randrange(5):
        case 0:
            values = rng.choices([None, 5.0, -(2.0**31), 2.0**31], k=rng.choice([1, 3, 32]))
            since_ms = {0: number(45), 99: 0}
            fields = {"anchor": anchor, "out_since_ms": since_ms, "values": values, **stamps}
            return Live(2, generation, boot, number(32), period_ms=period_ms, **fields)
        case 1:
            return Hello(1, generation, boot, anchor, *(number(32) for _ in range(6)))
        case 2:
            return Gap(1, generation, number(31), 2**32 - 1, "full")
    samples, channels = rng.choice([(1, 1), (1, 32), (60, 3), (360, 1)])
    return block(
        number(32),
        np.array(rng.choices([5, 2047, -2047, np.nan], k=samples)).reshape(-1, 1),
        samples=samples,
        channels=channels,
        first=number(32),
        boot=boot,
        anchors=[anchor] if anchor else [],
        generation=generation,
        period_ms=rng.choice([period_ms, period_ms, 2**32 - 1]),
        **stamps,
    )


def healthy_outcome(url, fleet, rng):
    with closing(create_store(url, fleet, FleetSettings())) as store, Bench(store) as bench:
        for turn in range(8):
            for device in "healthy-1", "wild-1", "healthy-2", "wild-2":
                if device.startswith("healthy"):
                    anchor, value = sync(turn * 4), 9.0 if turn == 5 else 5.0
                    messages = [hello(anchor=anchor), live(turn * 4, value, anchor=anchor)]
                    messages += [block(turn - 1, 9 if turn == 6 else 5)] if turn else []
                else:
                    messages = [extreme_message(rng) for _ in range(4)] if rng else []
                bench.send(*messages, at_s=turn * 60, device=device)
        bench.wait(1)
        assert not [each for each in store.set_aside() if "stor" in each.reason]
        # Whatever was stored can be read.
        assert all(not a.missing_rows for a in reconcile(store).devices)
        fleet_status(store, store.devices(), START_S, 60)
        outcome = [
            (store.ledgers(device), bench.acks[device]) for device in ("healthy-1", "healthy-2")
        ]
        outcome += [page for page in bench.pages if page.device.startswith("healthy")]
        if store.db.product == "PostgreSQL":
            outcome += store.query(
                "SELECT device, sample, channel, time, celsius, error_s, received_at FROM readings"
                " WHERE fleet = ? AND device >= 'h' AND device < 'i' ORDER BY 1, 2, 3",
                fleet,
            )
        return outcome


def test_extreme_messages_change_nothing_for_healthy_devices(store_url):
    alone = healthy_outcome(store_url, "alone", None)
    assert alone[0][1][-1] == (420.5, 7)
    for seed in range(SEEDS):
        assert healthy_outcome(store_url, f"seed-{seed}", Random(seed)) == alone, seed


def test_a_block_that_spans_centuries_is_set_aside_and_acknowledged(store):
    with Bench(store) as bench:
        bench.send(hello(), block(0, samples=8192, channels=1, period_ms=2**32 - 1), block(1))
        assert [len(boot.sample) for boot in bench.history().samples] == [4]
        assert bench.acks == {"dev-1": [(0.5, 2)]}
    assert "period" in store.set_aside()[0].reason


def test_a_message_whose_commit_keeps_failing_is_set_aside_and_holds_up_no_other(store):
    store.db.execute(REFUSE_SEQUENCE_2[store.db.product])
    with Bench(store) as bench:
        bench.send(block(0), device="before")
        bench.send(hello(), live(0), *map(block, range(5)))
        bench.send(block(0), block(1), device="later")
        assert bench.kinds() == ["set_aside"]
        assert bench.acks == {"before": [(0.5, 1)], "dev-1": [(0.5, 2)], "later": [(0.5, 2)]}
    assert [row[0] for row in store.ledgers("dev-1")[0].blocks] == [0, 1, 3, 4]
    assert [(each.device, each.payload) for each in store.set_aside()] == [("dev-1", block(2))]


def test_a_store_that_fails_every_block_has_none_set_aside(store):
    store.db.execute("ALTER TABLE blocks RENAME TO away")
    with Bench(store) as bench:
        bench.send(block(0))
        bench.wait(10)
        store.db.execute("ALTER TABLE away RENAME TO blocks")
        assert (bench.kinds(), bench.acks["dev-1"][0][1]) == ([], 1)


def test_wrong_messages_are_capped_logged_and_shown_for_their_device(store, caplog):
    with Bench(store) as bench, caplog.at_level(logging.WARNING):
        bench.send(b"junk", device="other")
        for second in range(3):
            bench.send(*[b"junk"] * 60, at_s=second)
        assert bench.kinds() == ["set_aside"] * 2
    assert [(each.device, each.reason) for each in caplog.records] == [
        (device, "truncated: 4 bytes") for device in ("other", "dev-1")
    ]
    assert len(store.set_aside()) == MOST_SET_ASIDE_A_DEVICE + 1
    (account,) = reconcile(store, ["dev-1"]).devices
    assert account.set_aside[0].reason == "truncated: 4 bytes"


@pytest.mark.parametrize(("oldest", "verdict"), [(1, "pass"), (5, "fail")])
def test_the_ack_moves_past_blocks_that_a_hello_says_are_gone(store, oldest, verdict):
    stream = "dev-1", GENERATION
    assert store.commit(batch(hello(oldest_sequence=oldest)), START_S) == {stream: 0}
    sent = block(oldest), block(oldest + 2)
    assert store.commit(batch(*sent), START_S) == {stream: oldest + 1}
    assert store.commit(batch(block(oldest + 1)), START_S) == {stream: oldest + 3}
    assert reconcile(store).verdict == verdict
    assert len(store.events_after(0, kinds=["gap"])) == (oldest > 1)


def test_a_device_that_has_not_gone_back_yet_is_left_to_declare_its_own_gap(store):
    assert store.commit(batch(hello(oldest_sequence=5), block(9)), START_S) == {
        ("dev-1", GENERATION): 0
    }


def test_one_more_unsynced_boot_rewrites_a_bounded_number_of_rows(postgres_store):
    def of_boot(number, **fields):
        return block(number, first=0, boot=number + 1, samples=2, channels=1, wall_ms=0, **fields)

    def rewritten():
        sql = "SELECT count(DISTINCT boot) FROM reading_rows WHERE xmin::text::bigint ="
        return postgres_store.query(f"{sql} (SELECT max(xmin::text::bigint) FROM blocks)")[0][0]

    postgres_store.commit(batch(hello(), *map(of_boot, range(500))), START_S)
    postgres_store.commit(batch(of_boot(500)), START_S)
    assert rewritten() == 1
    postgres_store.commit(batch(of_boot(501, anchors=[sync(0, 90_000)])), START_S + 90_000)
    assert rewritten() == REACH_BOOTS + 1
