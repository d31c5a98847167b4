"""Named channels, failed probes and live runs, from the wire to what users read."""

import csv
from math import nan

import numpy as np
import pytest
from ingesting import Bench
from msgspec.structs import replace
from traffic import GENERATION, START_S, batch, block, hello, live, live_run

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.readings import device_history
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.service.export import stored_series
from fleetdrill.service.reconcile import reconcile
from fleetdrill.wire.messages import ChannelLabel

NAMED = replace(hello(), v=2, channels=(ChannelLabel("=air,1"), ChannelLabel("humidity", "%")))


def send_named(store):
    with Bench(store) as bench:
        bench.send(NAMED, live(0, [5.0, 45.0]))
        bench.send(live(1, [None, 46.0]), at_s=15)
        bench.send(block(0, [[5, 45]] + [[nan, 46]] * 99, samples=100, channels=2), at_s=1500)
        bench.send(hello(), block(0, channels=1), device="plain")
        bench.wait(1)


def test_the_export_names_channels_and_leaves_a_failed_probe_empty(store, store_url, fleetdrill):
    send_named(store)
    rows = list(csv.DictReader(fleetdrill("export", store_url).stdout.splitlines()))
    assert (len(rows), list(rows[0])[-1]) == (204, "unit")
    assert [(row["channel"], row["value"], row["unit"]) for row in rows[:3] + rows[-1:]] == [
        ("'=air,1", "5.0", "C"), ("humidity", "45.0", "%"), ("'=air,1", "", "C"), ("0", "5.0", "C"),
    ]  # fmt: skip
    report = reconcile(store, ["dev-1"])
    assert (report.verdict, report.devices[0].failed_readings) == ("pass", 99)


def test_the_views_name_channels_and_keep_a_dead_probes_last_value(postgres_store):
    send_named(postgres_store)
    columns = "name, celsius, value, unit, extract(epoch FROM time) - 1790000000"
    assert postgres_store.query(f"SELECT {columns} FROM latest_values ORDER BY 5 DESC") == [
        ("humidity", None, 46, "%", 1485), ("0", 5, 5, "C", 45), ("=air,1", 5, 5, "C", 0),
    ]  # fmt: skip
    assert postgres_store.query("SELECT count(*), count(value), count(celsius) FROM readings") == [
        (204, 105, 5)
    ]


def test_a_writer_that_heard_no_hello_finds_no_excursion_in_another_unit(store):
    send_named(store)
    store.commit(batch(block(1, [5, 45], channels=2, first=100)), START_S + 2000)
    assert store.query("SELECT count(*) FROM spells") == [(0,)]


@pytest.mark.parametrize("stride", [1, 3])
def test_a_run_is_one_row_and_reads_as_its_messages_do(store, stride):
    values = 5 + np.arange(31 * 3).reshape(-1, 3) / 64
    with Bench(store) as bench:
        bench.stream([live(n, values[n].tolist()) for n in range(0, 31, stride)], device="singly")
        bench.send(live_run(0, 30, values, stride, late_s=7), at_s=457)
        (singly,), (as_run,) = bench.history("singly").samples, bench.history().samples
    assert len(store.ledgers("dev-1")[0].live) == 1
    for ours, theirs in zip(as_run, singly, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_broken_designs_stamp_on_arrival_and_drop_old_readings(store):
    store.commit(batch(hello(), block(0, samples=60)), START_S + 900)
    settings = FleetSettings(timestamps="arrival", max_age_s=60)
    (samples,) = device_history(store.ledgers("dev-1"), settings).samples
    assert (samples.sample.tolist(), set(samples.time_s)) == ([56, 57, 58, 59], {START_S + 900})
    assert not device_history(store.ledgers("dev-1"), FleetSettings(max_age_s=1)).samples


def test_a_drills_export_ends_at_its_cut_off(store):
    store.commit(batch(hello(), block(0, samples=10, channels=1)), START_S + 900)
    boot = BootTruth(GENERATION, 1, START_S, 15, 15, ((1, 16),), np.zeros((6, 1)))
    for cut_off_s, samples in (START_S + 80, 6), (None, 10):
        truth = DeviceTruth("dev-1", "", [], [boot], (), cut_off_s=cut_off_s)
        ((_, _, readings),) = stored_series(store, [truth]).series
        assert readings.sample.tolist() == list(range(samples))
