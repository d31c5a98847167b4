"""Faults from public bug reports: the default design comes through, and each bad design fails."""

from itertools import pairwise

import numpy as np
import pytest
from drilling import Tap, drill, fault

from fleetdrill.firmware_sim.default.ring import survey
from fleetdrill.firmware_sim.hardware.modem import Modem
from fleetdrill.wire.messages import decode_live

OUTAGE = fault("outage", lasts="4h")
BACK_S = 600 + 4 * 3600


def test_a_clock_that_is_decades_ahead_after_each_power_cycle_dates_nothing_wrong():
    cuts = fault("power_cut", "2h", "1m", rtc="2042-01-01T00:00:00Z", every="3h", times=2)
    played = drill(OUTAGE, cuts)
    played.assert_whole()
    assert played.metrics.max_time_error_s < 2
    assert played.history().boots[1].wall_s[0] == 2_272_147_200


@pytest.mark.parametrize("offset", ["3650d", "-10m"])
def test_one_bad_time_sync_dates_nothing_wrong_and_mutes_no_page(offset):
    faults = (
        OUTAGE,
        fault("bad_time_sync", "5h", "2m", offset=offset),
        fault("excursion", "5h20s", "90s"),
    )
    played = drill(*faults)
    played.assert_whole()
    assert (played.metrics.alarms, played.metrics.max_time_error_s < 2) == (6, True)
    assert "timestamps" in drill(*faults, backend={"timestamps": "device"}).failed


def test_a_clock_that_drifts_by_a_tenth_has_bounds_that_hold_or_fails_saying_why():
    fleet = {"drift_ppm": 100_000}
    allowed_for = drill(OUTAGE, devices=4, fleet=fleet, backend={"max_drift_ppm": 100_000})
    assert allowed_for.metrics.readings_mistimed == 0
    for played in (allowed_for, drill(OUTAGE, devices=4, fleet=fleet)):
        clause = played.clauses["timestamps"]
        assert clause.detail if clause.verdict == "fail" else clause.measured <= 60


@pytest.mark.parametrize("encoding", ["blocks", "json"])
def test_a_failed_probe_is_recorded_as_that_and_hides_no_other(encoding):
    tap, failure = Tap(), fault("probe_failure", "5m", "2h", probe=1)
    warm = fault("excursion", "6m", "2m")
    played = drill(OUTAGE, failure, warm, devices=1, firmware={"encoding": encoding}, prepare=tap)
    played.assert_whole()
    (readings,) = played.history().boots
    assert set(readings.channel[np.isnan(readings.values)]) == {1}
    assert np.isnan(readings.values).sum() == 480
    assert played.metrics.alarms == 2
    assert [12, None, 12] in [decode_live(payload).celsius for payload in tap.payloads("live")]
    assert "probe_failed" in {event.kind for event in played.store.events_after(0)}


def test_a_device_whose_time_server_never_answers_goes_live_unsynced(monkeypatch):
    monkeypatch.setattr(Modem, "request_time", lambda _: None)
    tap = Tap()
    played = drill(fault("excursion", "5m", "3m"), devices=1, prepare=tap)
    assert {decode_live(payload).anchor for payload in tap.payloads("live")} == {None}
    assert played.metrics.alarms == 3


def test_releasing_what_was_only_sent_loses_it_in_a_blackhole():
    hole = fault("blackhole", "4h", "2m", during="drain")
    drill(OUTAGE, hole).assert_whole()
    played = drill(OUTAGE, hole, firmware={"release_on": "sent"})
    assert list(played.metrics.lost_by_cause) == ["released before it was stored"]
    assert (
        drill(OUTAGE, firmware={"release_on": "sent"}, trials=True).clauses["no_loss"].tested_by
        == "blackhole trial"
    )


def test_a_queue_in_ram_fails_the_power_cut_clause_alone():
    drill(OUTAGE, firmware={"storage": "ram"}).assert_whole()
    played = drill(OUTAGE, fault("power_cut", "3h", "1m"), firmware={"storage": "ram"})
    assert played.failed == {"power_cut_loss"}
    assert played.metrics.flash_writes_per_day == 0


def test_a_backend_that_throws_old_readings_away_loses_them():
    played = drill(OUTAGE, backend={"max_age": "1h"})
    assert "no_loss" in played.failed
    assert played.metrics.readings_lost == pytest.approx(2 * 3 * 3 * 240, rel=0.05)


def test_a_backend_that_stamps_readings_with_their_arrival_fails_on_their_times():
    assert "timestamps" in drill(OUTAGE, backend={"timestamps": "arrival"}).failed


@pytest.mark.parametrize("over_limit", ["pause", "drop", "disconnect"])
def test_a_backlog_drains_past_the_brokers_limit_on_messages_in_flight(over_limit):
    played = drill(
        OUTAGE,
        fleet={"link": "lte-m"},
        firmware={"in_flight": 100, "block_every": "1m"},
        backend={"tempo": "off"},
        cloud={"in_flight": 10, "over_limit": over_limit},
    )
    played.assert_whole()
    assert played.world.cloud.limited_messages > 0


def test_a_backlog_drains_under_a_low_rate_limit_that_hangs_up():
    played = drill(OUTAGE, cloud={"messages_per_s": 1, "over_limit": "disconnect"}, trials=True)
    played.assert_whole()
    assert played.world.cloud.limited_messages > 0


def test_a_cut_during_a_write_tears_a_record_and_costs_one_block():
    played = drill(OUTAGE, fault("power_cut", "2h", "1m", during="write"), devices=6)
    played.assert_whole()
    assert played.clauses["power_cut_loss"].measured == 59 * 15
    for device in played.world.devices:
        records = survey(device.flash).records
        assert device.boots[0].ends_in_write
        assert any(one.end < other.position for one, other in pairwise(records))


@pytest.mark.parametrize(("after_s", "is_torn"), [(1e-4, True), (0.1, False)])
def test_any_cut_that_lands_inside_a_write_tears_it(after_s, is_torn):
    plain = drill(OUTAGE, devices=1)
    sealer, sampler = (
        plain.world.devices[0].boots[0].firmware.sealer,
        plain.world.devices[0].boots[0].sampler,
    )
    write_s = sampler.time_of(sealer.firsts[5] // 3 - 1)
    played = drill(OUTAGE, fault("power_cut", f"{write_s + after_s:.6f}s", "1m"), devices=1)
    assert played.world.devices[0].boots[0].ends_in_write == is_torn
    assert played.metrics.readings_lost_to_power_cuts == 180 * is_torn
