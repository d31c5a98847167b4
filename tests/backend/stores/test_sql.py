"""What users query in PostgreSQL, against what the ledger says."""

import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
from databases import WITH_TIMESCALE
from traffic import GENERATION, START_S, batch, block, hello, live, live_run, sync

from fleetdrill.backend.readings import device_history
from fleetdrill.wire.messages import Gap

DOCUMENTED = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[3] / "docs/store.md").read_text(), re.S
)
EPOCH = "extract(epoch FROM {})::float8"


def assert_rows_match_the_ledger(store):
    history = device_history(store.ledgers("dev-1"), store.settings)
    expected = sorted(
        (boot.generation, boot.boot, *row)
        for boot in history.boots
        for row in zip(
            boot.sample,
            boot.channel,
            boot.values,
            boot.time_s,
            boot.error_s,
            boot.stored_at_s,
            strict=True,
        )
    )
    rows = store.query(
        f"SELECT generation, boot, sample, channel, celsius, {EPOCH.format('time')}, error_s,"
        f" {EPOCH.format('received_at')} FROM readings ORDER BY 1, 2, 3, 4, 5"
    )
    assert len(rows) == len(expected)
    np.testing.assert_allclose(np.array(rows), np.array(expected), rtol=0, atol=1e-5)
    return history


def test_a_late_anchor_corrects_the_times_that_users_see(postgres_store):
    newest = f"SELECT {EPOCH.format('time')}, error_s FROM latest_values WHERE channel = 0"
    postgres_store.commit(batch(hello(), block(0, samples=2001)), 1.0)
    ((before_s, wide_s),) = postgres_store.query(newest)
    postgres_store.commit(batch(hello(anchor=sync(2000, ahead_s=3))), 2.0)
    ((after_s, narrow_s),) = postgres_store.query(newest)
    assert (before_s, after_s) == (START_S + 30_000, START_S + 30_003)
    assert narrow_s < 0.2 < wide_s
    assert_rows_match_the_ledger(postgres_store)


@pytest.mark.parametrize("seed", range(4))
def test_rows_equal_the_ledger_after_every_commit_in_any_order(postgres_store, seed):
    messages = [
        *(block(number, 5 + number / 16) for number in range(6)),
        *(live(sample, 5 + sample // 4 / 16) for sample in (0, 5, 22, 23)),
        live(24),  # its block died in RAM
        live_run(14, 28, np.full((29, 3), 5.25), stride=2),
        hello(anchor=sync(12, 1e9)),  # a bad sync
        *(hello(anchor=sync(sample, late_s)) for sample, late_s in ((3, 0), (9, 1), (17, -1))),
        block(2, 7),  # a conflict
        # Two boots that never synced, one with its clock reset, and then one that did.
        *(block(6 + number, boot=2, first=4 * number, wall_ms=0) for number in range(3)),
        block(9, boot=3, first=0, wall_ms=(START_S + 2000) * 1000),
        block(10, boot=4, first=0),
        block(11, boot=4, first=4, anchors=[sync(6, 5000)]),
        live(9, boot=4, anchor=sync(8, 5001)),
        # A wiped board.
        block(0, generation=8, wall_ms=0),
        block(1, generation=8, boot=2, first=0, anchors=[sync(1, 9000)]),
    ]
    rng = Random(seed)
    messages += rng.sample(messages, 4)
    rng.shuffle(messages)
    while messages:
        size = rng.randint(1, 3)
        postgres_store.commit(batch(*messages[:size]), 100.0 - len(messages))
        del messages[:size]
        assert_rows_match_the_ledger(postgres_store)


@pytest.mark.parametrize("seed", range(3))
def test_rows_follow_a_doubt_about_a_boot_as_it_comes_and_goes(postgres_store, seed):
    def heard(boot, ahead_s):
        sighted = batch(live(1, boot=boot, anchor=sync(1, ahead_s)))
        sighted.sightings.append(("dev-1", GENERATION, (boot, 15_000, START_S + ahead_s + 15.0)))
        return sighted

    def widest_s():
        return postgres_store.query("SELECT max(error_s) FROM readings WHERE boot = 2")[0][0]

    batches = [
        heard(1, 0),
        batch(block(1, boot=2, first=0, anchors=[sync(1, 400)])),
        batch(block(2, boot=2, first=4, anchors=[sync(6, 400)])),
        batch(block(3, boot=3, first=0, wall_ms=0)),
        heard(4, 2000),
    ]
    Random(seed).shuffle(batches)
    for each in batches:
        postgres_store.commit(each, START_S + 3000.0)
        assert_rows_match_the_ledger(postgres_store)
    assert widest_s() == pytest.approx(1450, abs=20)
    postgres_store.commit(heard(2, 400), START_S + 3000.0)
    assert_rows_match_the_ledger(postgres_store)
    assert widest_s() < 1


def test_the_excursions_view_agrees_with_the_backend(postgres_store):
    warm = np.full((120, 3), 5.0)
    warm[[3, 4, 24, 45, 119], 0] = 9, 12, 10, 11, 9  # 20 samples apart join, and 21 do not
    warm[50:60, 2] = -1
    postgres_store.commit(batch(hello(), block(0, warm, samples=120), live(121, 15.0)), 1.0)
    rows = postgres_store.query(
        f"SELECT channel, {EPOCH.format('began')}, {EPOCH.format('ended')},"
        " lowest_celsius, highest_celsius FROM excursions ORDER BY 1, 2"
    )
    events = assert_rows_match_the_ledger(postgres_store).excursions
    assert len(events) == 6
    assert rows == [
        (e.channel, e.start_s, e.end_s, e.lowest_celsius, e.highest_celsius) for e in events
    ]


def test_a_gap_shows_its_cause_and_the_readings_around_it(postgres_store):
    gap = Gap(1, GENERATION, 1, 3, "overwritten")
    postgres_store.commit(batch(hello(), block(0), gap, block(3)), 1.0)
    columns = f"cause, lost_blocks, {EPOCH.format('after')}, {EPOCH.format('before')}"
    assert postgres_store.query(f"SELECT {columns} FROM declared_gaps") == [
        ("overwritten", 2, START_S + 45, START_S + 180)
    ]


def test_the_documented_paging_skips_none_of_100000_readings(postgres_store):
    blocks = [block(number, samples=125, channels=32, mono_ms=0) for number in range(25)]
    postgres_store.commit(batch(hello(), *blocks), 1.0)
    (sql,) = [query for query in DOCUMENTED if "%(time)s" in query]
    names = "time", "generation", "boot", "sample", "channel", "variant"
    key, seen = ("-infinity", 0, 0, 0, 0, 0), []
    while page := postgres_store.db.connection.execute(
        sql, {"fleet": "fleet", "device": "dev-1", **dict(zip(names, key, strict=True))}
    ).fetchall():
        seen += page
        key = page[-1][:6]
    assert len(set(seen)) == len(seen) == 100_000
    assert len({row[0] for row in seen}) == 125


def test_the_other_documented_queries_find_rows(postgres_store):
    gap = Gap(1, GENERATION, 1, 3, "corrupt")
    postgres_store.commit(batch(hello(), block(0, 9), gap, block(3)), 1.0)
    for query in DOCUMENTED:
        if "%(" not in query:
            assert postgres_store.query(query.replace("'fleetdrill'", "'fleet'")), query


def test_readings_are_a_hypertable_exactly_when_timescale_is_loaded(postgres_store):
    postgres_store.commit(batch(hello(), block(0)), 1.0)
    ((table,),) = postgres_store.query("SELECT DISTINCT tableoid::regclass::text FROM reading_rows")
    assert ("_hyper_" in table) == WITH_TIMESCALE
