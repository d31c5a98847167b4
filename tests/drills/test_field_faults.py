"""Faults that real fleets report. The default design must come through each."""

import gc
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from drilling import Tap, drill, fault

from fleetdrill.broker.memory import MemoryBroker
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.firmware_sim.default.drain import Drain
from fleetdrill.firmware_sim.default.firmware import DefaultFirmware
from fleetdrill.firmware_sim.default.ring import BODY_BYTES, HEADER_BYTES, survey
from fleetdrill.service.status import fleet_status
from fleetdrill.wire.crc import with_crc

OUTAGE = fault("outage", lasts="8h")
BACK_S = 600 + 8 * 3600


def test_live_data_does_not_wait_behind_days_of_backlog():
    played = drill(fault("outage", lasts="72h"), backend={"tempo": 0.1})
    played.assert_whole()
    assert played.metrics.live_visible_s < 30 < 2880 < played.metrics.history_complete_s


@pytest.mark.parametrize("lasts", ["40s", "2h"])
def test_nothing_vanishes_when_the_link_dies_silently(lasts):
    tap = Tap()
    played = drill(fault("blackhole", lasts=lasts), firmware={"block_every": "15s"}, prepare=tap)
    played.assert_whole()
    wills_s = [at_s for at_s, _, p in tap.heard if b"offline" in p and at_s < played.ending.at_s]
    assert wills_s == ([] if lasts == "40s" else [690, 690])


def test_a_reboot_costs_only_the_open_block_and_that_is_counted():
    played = drill(OUTAGE, fault("power_cut", "4h", "5m"), devices=5)
    played.assert_whole()
    assert played.metrics.readings_lost == 0
    assert all(device.lost_to_power_cuts < 180 for device in played.details.devices)
    assert played.metrics.readings_lost_to_power_cuts > 0


def test_a_reading_that_came_live_is_stored_once_though_its_block_died():
    played = drill(fault("power_cut", "20m", "5m"), devices=5)
    played.assert_whole()
    assert played.metrics.readings_lost_to_power_cuts == 0


def test_alarm_samples_survive_repeated_power_cuts():
    cuts = fault("power_cut", "1h", "10s", every="4m", times=5)
    played = drill(OUTAGE, fault("excursion", "30m", "2h"), cuts, sla={"time_error": "5m"})
    played.assert_whole()
    assert played.metrics.readings_lost_to_power_cuts == 0


@pytest.mark.parametrize("delay", ["5s", "1m", "25m"])
def test_late_acks_do_not_multiply_traffic(delay):
    tap, slow = Tap(), fault("backend_slow", "72h", "48h", factor=1, delay=delay, fail_rate=0)
    firmware, sla = {"in_flight": 8, "live_every": "1h"}, {"history_within": "48h"}
    played = drill(
        fault("outage", lasts="72h"), slow, devices=1, prepare=tap, firmware=firmware, sla=sla
    )
    played.assert_whole()
    sent = tap.payloads("history")
    assert len(set(sent)) > 288
    assert len(sent) < 1.05 * len(set(sent))


def test_a_corrupt_block_is_a_recorded_gap_and_the_rest_drains():
    def damage_one_block(world):
        def damage():
            flash = world.devices[0].settled_flash()
            ordinal, offset = divmod(survey(flash).records[10].position + 20, BODY_BYTES)
            flash.program(ordinal, HEADER_BYTES + offset, bytes(8))

        world.loop.call_at(5 * 3600, damage)

    played = drill(OUTAGE, prepare=damage_one_block)
    assert played.metrics.lost_by_cause == {"corrupt": 180}
    assert played.metrics.readings_stored == played.metrics.readings_taken - 180
    assert [(gap.first, gap.end, gap.cause) for gap in played.gaps()] == [(9, 10, "corrupt")]


def test_garbage_on_any_topic_is_set_aside_and_stops_nothing():
    later_version = with_crc(b"\x09" + bytes(40))
    payloads = [
        b"",
        b"\xff\x00junk",
        b'{"v":7}',
        b"{" + b'"a":[' * 9000,
        bytes(70_000),
        later_version,
    ]
    topics = [f"dev-000001/{stream}" for stream in ("live", "history", "status", "ack")]
    topics += ["=cmd()/live"]
    tap = Tap(*[(at_s, t, p) for at_s in (300, BACK_S + 200) for t in topics for p in payloads])
    played = drill(OUTAGE, prepare=tap)
    played.assert_whole()
    reasons = Counter(message.reason.split(":")[0] for message in played.store.set_aside())
    assert reasons.total() == 2 * 4 * len(payloads)
    assert reasons["oversized"] == 6
    assert reasons["unknown version 9"] == 2
    assert {"truncated", "the topic holds no valid device id"} < set(reasons)
    assert [block[2] for block in played.history().ledgers[0].blocks] == [later_version]


def test_a_device_sends_more_messages_than_there_are_packet_ids():
    fleet, firmware = (
        {"probes": 16, "link": "ethernet"},
        {"encoding": "json", "flash_size": "16MiB"},
    )
    firmware["in_flight"] = 500
    played = drill(
        fault("outage", lasts="17h"),
        devices=1,
        fleet=fleet,
        firmware=firmware,
        backend={"tempo": "off"},
    )
    played.assert_whole()
    assert played.metrics.messages > 65_535


def test_two_reboots_in_the_dark_keep_their_order_and_an_honest_bound():
    cuts = fault("power_cut", "2h", "10m", rtc="reset", every="2h", times=2)
    played = drill(OUTAGE, cuts, sla={"power_cut_loss": "30m"})
    first, middle, last = played.history().boots
    assert [first.boot, middle.boot, last.boot] == [1, 2, 3]
    assert first.time_s[-1] < middle.time_s[0] < middle.time_s[-1] < last.time_s[0]
    assert played.metrics.readings_mistimed == 0
    assert 600 <= middle.error_s.max() <= 1510
    assert played.failed == {"timestamps"}


@pytest.mark.parametrize("rtc", ["reset", "stale"])
def test_a_wrong_rtc_gives_true_times_and_its_stamps_are_kept(rtc):
    played = drill(OUTAGE, fault("power_cut", "2h", "1h", rtc=rtc))
    played.assert_whole()
    assert played.metrics.max_time_error_s < 2
    after = played.history().boots[1]
    wrong_by_s = after.time_s[0] - 946_684_800 if rtc == "reset" else 3600
    assert after.time_s[0] - after.wall_s[0] == pytest.approx(wrong_by_s, abs=3)


@pytest.mark.parametrize(("uptime", "lasts"), [("49d16h", "8h"), ("0s", "51d")])
def test_an_outage_across_the_counters_wrap_gives_true_times(uptime, lasts):
    fleet = {"uptime": uptime, "drift_ppm": 150, "probes": 1, "sample_every": "30s"}
    played = drill(fault("outage", lasts=lasts), devices=1, fleet=fleet, sla={"time_error": "15m"})
    played.assert_whole()
    assert played.metrics.max_time_error_s < 1
    assert max(anchor.mono_ms for _, anchor in played.history().ledgers[0].anchors) > 2**32


def test_backfill_never_replaces_the_latest_value():
    latest_s = []

    def look_during_the_drain(world):
        def look():
            (device,) = fleet_status(world.service.store, ["dev-000001"], 0, 60).devices
            latest_s.append(device.probes[0].read_at.timestamp() - world.scenario.start.timestamp())

        for at_s in range(BACK_S + 30, BACK_S + 330, 3):
            world.loop.call_at(at_s, look)

    slow = {"backend": {"tempo": 0.1}, "firmware": {"jitter": "0s"}}
    drill(OUTAGE, devices=1, prepare=look_during_the_drain, **slow).assert_whole()
    assert latest_s == sorted(latest_s)
    assert BACK_S < latest_s[0] < BACK_S + 300 < latest_s[-1]


def test_an_excursion_over_several_blocks_and_reconnects_is_one_event_and_one_page():
    flaps = fault("outage", "20m", "8m", every="10m", times=9)
    played = drill(
        flaps,
        fault("excursion", "25m", "70m", probe=0),
        fault("power_cut", "59m", "10s"),
        devices=1,
    )
    played.assert_whole()
    (event,) = played.history().excursions
    assert event.end_s - event.start_s == pytest.approx(70 * 60, abs=30)
    assert played.metrics.alarms == 1


def test_an_excursion_still_going_on_at_reconnect_pages_at_once_whatever_alarm_after_is():
    played = drill(
        OUTAGE, fault("excursion", "7h", "2h", probe=1), devices=1, fleet={"alarm_after": "1h"}
    )
    played.assert_whole()
    ((paged_s, page),) = played.world.observer.watches["dev-000001"].pages
    assert BACK_S < paged_s < BACK_S + 30
    assert (page.channel, page.celsius) == (1, 12)


def test_an_excursion_shorter_than_alarm_after_or_at_the_limit_is_none():
    brief, at_limit = fault("excursion", "2m", "4m"), fault("excursion", "3h", "1h", celsius=8)
    played = drill(OUTAGE, brief, at_limit, fleet={"alarm_after": "5m"})
    assert (played.metrics.excursions, played.metrics.alarms, played.history().excursions) == (
        0,
        0,
        [],
    )


def test_a_second_excursion_pages_again_and_a_backend_restart_does_not():
    twice = fault("excursion", "10m", "10m", probe=0, every="16m", times=2)
    played = drill(twice, fault("backend_crash", "14m", "10s"), devices=1)
    played.assert_whole()
    assert played.metrics.alarms == 2


def test_a_live_message_that_sat_in_a_queue_pages_nobody():
    tap = Tap()
    drill(fault("excursion", "1m", "30s"), devices=1, prepare=tap)
    hot = next(payload for payload in tap.payloads("live") if b"out_since_ms" in payload)
    assert drill(devices=1, prepare=Tap((100, "dev-000001/live", hot))).metrics.alarms == 3
    assert drill(devices=1, prepare=Tap((200, "dev-000001/live", hot))).metrics.alarms == 0


def test_clients_that_are_all_dropped_reconnect_spread_out():
    tap = Tap()
    drill(fault("outage", "2m", "5m"), devices=100, prepare=tap, at_least="0s").assert_whole()
    hellos_s = [at_s for at_s, _, payload in tap.heard if b"hello" in payload and at_s > 420]
    assert len(hellos_s) == 100
    assert max(Counter(map(int, hellos_s)).values()) <= 12


def test_a_client_that_is_accepted_and_then_kicked_backs_off(monkeypatch):
    connect, dials_s = MemoryBroker.connect, []

    def kick_until_600s(world):
        async def accept_then_close(broker, client_id, *rest):
            connection = await connect(broker, client_id, *rest)
            if "dev-" in client_id and world.loop.time() < 600:
                dials_s.append(world.loop.time())
                world.loop.call_later(0.1, connection.drop)
            return connection

        monkeypatch.setattr(MemoryBroker, "connect", accept_then_close)

    drill(
        fault("outage", "20m"), devices=1, fleet={"link": "ethernet"}, prepare=kick_until_600s
    ).assert_whole()
    assert 8 < np.diff(dials_s).mean() < 12


def test_a_broker_restart_mid_drain_gives_the_slow_rate_until_the_tempo_is_back():
    restart = fault("broker_restart", "72h10m10s", "1s")
    backend_late = fault("backend_crash", "72h10m10s", "40s")
    tap = Tap()

    def tap_after_the_restart(world):
        world.loop.call_at(259_812, tap, world)

    fleet = {"link": "ethernet"}
    firmware = {"jitter": "0s", "in_flight": 100, "reconnect_max": "1s"}
    faults = fault("outage", lasts="72h"), restart, backend_late
    drill(
        *faults, devices=1, fleet=fleet, firmware=firmware, prepare=tap_after_the_restart
    ).assert_whole()
    (republished_s,) = tap.times_s("tempo")
    gaps_s = [(b, round(b - a, 2)) for a, b in pairwise(tap.times_s("history"))]
    assert {gap_s for at_s, gap_s in gaps_s if at_s < republished_s} == {1.0}
    assert (
        Counter(gap_s for at_s, gap_s in gaps_s if at_s > republished_s).most_common(1)[0][0] == 0.1
    )


@pytest.mark.parametrize("tempo", [b"fast", b'{"v":1,"rate":-5}', b'{"v":2,"rate":100}', b""])
def test_a_malformed_tempo_gives_the_slow_rate(tempo):
    tap = Tap((BACK_S + 60, "tempo", tempo))
    drill(OUTAGE, devices=1, prepare=tap).assert_whole()
    assert np.diff(tap.times_s("history", BACK_S)[:30]).round(1).min() == 1


def test_a_store_restored_from_a_backup_is_made_whole():
    played = drill(OUTAGE, fault("backend_restore", "9h", "1m", backup_age="8h50m"), devices=3)
    played.assert_whole()
    assert played.metrics.history_complete_s > 50 * 60


def test_a_link_that_is_up_two_minutes_in_ten_drains_every_device():
    flapping = fault("outage", "8h12m", "8m", every="10m", times=12)
    played = drill(OUTAGE, flapping, devices=20)
    played.assert_whole()
    assert played.metrics.history_complete_s < 3 * 600


def test_a_wiped_board_is_a_new_generation_and_its_loss_is_named():
    played = drill(OUTAGE, fault("flash_wipe", "4h", "0s"), devices=1)
    assert len(played.history().ledgers) == 2
    assert list(played.metrics.lost_by_cause) == ["wiped"]
    assert played.metrics.readings_lost == pytest.approx(230 * 4 * 3, abs=6)
    assert played.metrics.readings_duplicated == played.metrics.readings_mistimed == 0


def test_a_dead_buffer_shows_before_an_outage_needs_it():
    played = drill(
        fault("flash_wear", "1m", "0s", devices=["dev-000002"]), at_least="20m", trials=True
    )
    hello = played.history("dev-000002").ledgers[0].hello
    assert (hello.holds_s, hello.bad_sectors) == (0, 256)
    assert (played.metrics.dead_buffers, played.metrics.readings_lost) == (1, 0)
    assert played.clauses["buffer_holds"].verdict == "fail"


def alive(kind):
    gc.collect()
    return [each for each in gc.get_objects() if isinstance(each, kind)]


def test_a_finished_drill_is_freed():
    # Held, so that what other tests left is not freed meanwhile.
    before = alive(DefaultFirmware | DrillLoop)
    drill(OUTAGE, fault("power_cut", "2h", "5m", devices=1), fault("blackhole", "9h", "1m"))
    assert len(alive(DefaultFirmware | DrillLoop)) == len(before)


def test_a_connection_that_dies_with_blocks_in_flight_is_freed():
    before = alive(Drain)
    # No ack can come, so each short connection ends with its window full.
    flapping = fault("outage", "72m", "1m", every="2m", times=10)
    played = drill(fault("outage"), flapping, fault("backend_crash", "69m", "30m"), devices=1)
    assert played.metrics.readings_lost == 0
    assert len(alive(Drain)) <= len(before) + 1


def test_lost_messages_are_resent_and_stored_once():
    tap = Tap()
    drill(
        OUTAGE, fault("message_loss", "8h", "2h", rate=0.2), prepare=tap, sla={"live_within": "2m"}
    ).assert_whole()
    assert len(tap.payloads("history")) > len(set(tap.payloads("history")))


def test_a_backend_that_fails_every_write_acknowledges_nothing():
    tap = Tap()
    drill(OUTAGE, fault("backend_slow", "8h", "30m", fail_rate=1), prepare=tap).assert_whole()
    assert min(tap.times_s("ack", BACK_S)) > 8.5 * 3600
