"""What both databases promise."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from traffic import GENERATION, START_S, batch, block, hello, live

from fleetdrill.backend.ledger import Batch, FleetSettings, Page, StoreError
from fleetdrill.backend.readings import device_history
from fleetdrill.backend.urls import create_store, open_store
from fleetdrill.errors import BadInput
from fleetdrill.service.reconcile import Period, reconcile
from fleetdrill.wire.crc import with_crc
from fleetdrill.wire.messages import Gap

STREAM = "dev-1", GENERATION
FAIL_AT_THE_120TH = {
    "SQLite": [
        "CREATE TRIGGER dies BEFORE INSERT ON blocks WHEN new.sequence = 119"
        " BEGIN SELECT raise(FAIL, 'died'); END",
        "DROP TRIGGER dies",
    ],
    "PostgreSQL": [
        "ALTER TABLE blocks ADD CONSTRAINT dies CHECK (sequence <> 119)",
        "ALTER TABLE blocks DROP CONSTRAINT dies",
    ],
}


def count(store, table):
    return store.query(f"SELECT count(*) FROM {table}")[0][0]


def page(device="dev-1", since_ms=0):
    return Page(device, GENERATION, 1, 0, since_ms, 3, 11.5, 100.0)


def test_a_batch_that_dies_twice_leaves_nothing_until_it_succeeds(store):
    plant, remove = FAIL_AT_THE_120TH[store.db.product]
    whole = batch(hello(bad_sectors=1), live(0), *map(block, range(200)), b"junk")
    store.db.execute(plant)
    for _ in range(2):
        with pytest.raises(StoreError):
            store.commit(whole, 1.0)
        tables = "blocks", "live", "streams", "set_aside", "events"
        assert [count(store, table) for table in tables] == [0] * 5
    store.db.execute(remove)
    assert store.commit(whole, 1.0) == {STREAM: 200}
    assert [count(store, table) for table in tables] == [200, 1, 1, 1, 2]


def test_the_ack_stops_at_a_hole_until_it_is_filled_or_declared(store):
    assert store.commit(batch(block(0), block(2), block(6)), 1.0) == {STREAM: 1}
    assert store.commit(batch(block(1)), 2.0) == {STREAM: 3}
    assert store.commit(batch(Gap(1, GENERATION, 3, 6, "corrupt")), 3.0) == {STREAM: 7}
    assert store.commit(batch(hello()), 4.0) == {STREAM: 7}


def test_a_repeat_is_acknowledged_and_stored_once(store):
    store.commit(batch(block(0), block(0), live(0), live(0)), 1.0)
    assert store.commit(batch(block(0)), 2.0) == {STREAM: 1}
    (ledger,) = store.ledgers("dev-1")
    assert ledger.blocks == [(0, 1.0, block(0))]
    assert len(device_history([ledger], store.settings).boots[0].sample) == 12


def test_other_content_under_one_identity_is_kept_and_reported_once(store):
    store.commit(batch(block(0, 5)), 1.0)
    store.commit(batch(block(0, 6), block(0, 6)), 2.0)
    assert [row[2] for row in store.ledgers("dev-1")[0].blocks] == [block(0, 5), block(0, 6)]
    (event,) = store.events_after(0)
    assert (event.kind, event.device, event.details["sequence"]) == ("conflict", "dev-1", 0)


def test_a_block_of_a_later_version_is_stored_raw_before_its_ack(store):
    future = with_crc(b"\x09" + block(0)[1:-4])
    assert store.commit(batch(future, b'{"v": "\\u0000"}'), 1.0) == {STREAM: 1}
    assert store.ledgers("dev-1")[0].blocks[0][2] == future
    assert len(store.set_aside()) == 2


def test_fleets_in_one_database_do_not_see_each_other(store, store_url):
    store.commit(batch(block(0), hello(failed_writes=1)), 1.0)
    with closing(create_store(store_url, "other", FleetSettings())) as other:
        assert (other.devices(), other.events_after(0)) == ([], [])
        assert other.commit(batch(hello()), 1.0) == {STREAM: 0}
    with pytest.raises(BadInput, match="2 fleets"):
        open_store(store_url, None)


def test_removing_a_fleet_leaves_no_row_of_it_and_all_of_another(store, store_url):
    sqlite = store.db.product == "SQLite"
    listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'fleetdrill'"
    tables = store.query(
        "SELECT name FROM sqlite_master WHERE type = 'table'" if sqlite else listing
    )
    listed = {*store.db.stream_tables, *store.db.fleet_tables}
    assert {name for (name,) in tables} - {"schema_version"} == listed
    messages = hello(), live(0, 9.0), block(0), block(0), block(0, 9), b"junk"
    store.commit(batch(*messages), 1.0)
    before = {table: count(store, table) for table in listed}
    with closing(create_store(store_url, "other", FleetSettings())) as other:
        other.commit(batch(*messages), 1.0)
        other.remove_fleet()
    assert {table: count(store, table) for table in listed} == before


def test_pruned_blocks_are_neither_missing_nor_stored_again(store):
    store.commit(batch(hello(), block(0), block(1), block(2)), 1.0)
    store.db.execute("DELETE FROM blocks WHERE sequence < 2")
    store.db.execute("UPDATE streams SET pruned_end = 2")
    assert store.commit(batch(block(0), Gap(1, GENERATION, 0, 2, "overwritten")), 2.0) == {
        STREAM: 3
    }
    assert (count(store, "blocks"), store.events_after(0)) == (1, [])
    assert reconcile(store).verdict == "pass"
    assert reconcile(store, period=Period(START_S, START_S + 150)).verdict == "inconclusive"


def test_a_sqlite_file_that_is_deleted_earns_no_more_acks(tmp_path):
    with closing(create_store(f"sqlite:///{tmp_path}/gone", "fleet", FleetSettings())) as store:
        (tmp_path / "gone").unlink()
        with pytest.raises(StoreError, match="deleted or replaced"):
            store.commit(batch(block(0)), 1.0)


def test_a_store_from_a_newer_version_is_refused_untouched(store, store_url):
    sqlite = store.db.product == "SQLite"
    store.db.execute(
        "PRAGMA user_version = 99" if sqlite else "UPDATE schema_version SET version = 99"
    )
    with pytest.raises(BadInput, match="newer fleetdrill"):
        create_store(store_url, "other", FleetSettings())
    assert count(store, "fleets") == 1


def test_each_event_is_written_once_and_read_in_order(store):
    gap = Gap(1, GENERATION, 1, 4, "overwritten")
    for _ in range(2):
        store.commit(Batch(pages=[page()]), 1.0)
        store.commit(batch(block(0), block(1), gap), 2.0)
        store.commit(batch(hello(bad_sectors=2)), 3.0)
    store.commit(batch(Gap(1, GENERATION, 0, 1, "overwritten")), 4.0)  # it is stored, so no loss
    events = store.events_after(0)
    assert [event.kind for event in events] == ["page", "gap", "dying_buffer"]
    assert events[1].details["blocks"] == 2
    assert store.events_after(events[0].id, limit=1) == [events[1]]
    assert store.last_event_id() == events[-1].id
    assert store.pages() == [page()]


def test_a_reader_skips_no_event_of_several_writers(store, store_url):
    def write(name):
        with closing(create_store(store_url, "fleet", FleetSettings())) as own:
            for number in range(40):
                own.commit(Batch(pages=[page(name, number)]), 1.0)

    seen = []
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, f"dev-{number}") for number in range(4)]
        finished = False
        while not finished:
            finished = all(writer.done() for writer in writers)
            seen += store.events_after(seen[-1].id if seen else 0)
    assert [writer.result() for writer in writers] == [None] * 4
    assert len(seen) == 160


def test_writers_that_share_a_stream_store_each_block_once(store, store_url):
    def write(order):
        with closing(create_store(store_url, "fleet", FleetSettings())) as own:
            return [own.commit(batch(block(sequence)), 1.0)[STREAM] for sequence in order]

    with ThreadPoolExecutor() as pool:
        acks = list(pool.map(write, [range(20), range(19, -1, -1), range(0, 20, 2)]))
    assert max(map(max, acks)) == count(store, "blocks") == 20
    assert store.query("SELECT sum(repeats) FROM duplicates") == [(30,)]
    if store.db.product == "PostgreSQL":
        assert count(store, "readings") == 20 * 12


def test_export_skips_none_of_100000_readings_that_share_timestamps(store, store_url, fleetdrill):
    # Every block starts at the same count, so each time is shared by 800 readings.
    blocks = [block(number, samples=125, channels=32, mono_ms=0) for number in range(25)]
    store.commit(batch(hello(), *blocks), 1.0)
    rows = [line.split(",") for line in fleetdrill("export", store_url).stdout.splitlines()[1:]]
    assert len({(row[1], row[6]) for row in rows}) == len(rows) == 100_000
    assert len({row[2] for row in rows}) == 125
