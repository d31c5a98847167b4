"""Every firmware and cloud setting does what it says, and each old part shows its old fault."""

import numpy as np
import pytest
from drilling import Tap, drill, fault

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source

OUTAGE = fault("outage", lasts="8h")
BACK_S = 600 + 8 * 3600
OVERFLOWS = {"no_loss", "buffer_holds", "history_within", "missed_alarms"}


def september(name="september", devices=12, **settings):
    """The incident on a fleet and a backend that are both 150 times smaller."""
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    small = {
        "fleet.devices": devices,
        "backend.messages_per_s": 2200 / 150,
        "sla.no_loss_for": "1h",
    }
    return run_drill(
        Source.find(name).with_settings(small | changes), Options(trials=False)
    ).result.metrics


def test_both_septembers_have_the_same_world():
    new, old = (Source.find(name).table for name in ("september", "september-legacy"))
    assert new == {key: value for key, value in old.items() if key not in ("firmware", "backend")}


def test_the_old_design_shows_the_incident_and_it_scales_as_a_model_should():
    old = september("september-legacy")
    assert old.backlog_readings == pytest.approx(4400, rel=0.15)
    assert old.live_visible_s == pytest.approx(40 * 60, rel=0.15)
    assert old.peak_messages_per_s * 150 == pytest.approx(3800, rel=0.15)
    assert old.peak_lag_s == pytest.approx(25 * 60, rel=0.15)
    assert old.stale_alarms == old.excursions == 6
    assert old.devices_mistimed == 3
    assert old.max_time_error_s > 26 * 365 * 86400

    half = september("september-legacy", devices=6)
    assert half.peak_messages_per_s == pytest.approx(old.peak_messages_per_s / 2, rel=0.05)
    assert half.live_visible_s == pytest.approx(old.live_visible_s, rel=0.05)
    assert half.peak_lag_s < 5

    quick = september(
        "september-legacy", devices=6, fleet__link__round_trip="213ms", fleet__link__up="40kbit/s"
    )
    assert quick.live_visible_s == pytest.approx(half.live_visible_s / 2, rel=0.1)
    assert quick.peak_messages_per_s == pytest.approx(half.peak_messages_per_s * 2, rel=0.05)


@pytest.mark.parametrize(
    ("part", "figure", "times_worse"),
    [
        ({"firmware__queue": "single"}, "live_visible_s", 8),
        ({"firmware__encoding": "json", "devices": 3}, "flash_writes_per_day", 100),
        ({"backend__timestamps": "device"}, "max_time_error_s", 10**6),
        ({"backend__stale_alarms": "page"}, "stale_alarms", 1),
        ({"firmware__jitter": "0s"}, "peak_messages_per_s", 2),
    ],
)
def test_putting_back_one_old_part_worsens_its_figure(part, figure, times_worse):
    assert getattr(september(**part), figure) > times_worse * getattr(september(), figure)


def test_a_slow_tempo_flattens_the_peak_when_there_is_no_jitter():
    paced = september(firmware__jitter="0s", backend__tempo=0.1)
    free = september(firmware__jitter="0s", backend__tempo="off")
    assert free.peak_messages_per_s > 2.2 * paced.peak_messages_per_s


def test_releasing_on_puback_loses_what_a_crashed_backend_held():
    faults = OUTAGE, fault("backend_crash", "8h11m", "5m")
    drill(*faults).assert_whole()
    lossy = drill(*faults, firmware={"release_on": "puback"})
    assert list(lossy.metrics.lost_by_cause) == ["released before it was stored"]


def test_a_healthy_device_writes_96_small_blocks_a_day():
    tap = Tap()
    played = drill(devices=1, at_least="48h", firmware={"live_every": "1h"}, prepare=tap)
    assert sum(3600 <= at_s < 25 * 3600 for at_s in tap.times_s("history")) == 96
    assert played.metrics.flash_writes_per_day == pytest.approx(96, abs=0.5)
    assert played.metrics.bytes_per_reading <= 1


def test_a_fridge_that_is_broken_for_72_dark_hours_loses_nothing_and_sends_no_more():
    outage, taps = fault("outage", lasts="72h"), (Tap(), Tap())
    drill(outage, devices=1, prepare=taps[0])
    played = drill(outage, fault("excursion", "10m", "72h"), devices=1, prepare=taps[1])
    played.assert_whole()
    assert played.metrics.flash_writes_per_day > 5700
    assert len(taps[1].payloads("history")) == len(taps[0].payloads("history"))


@pytest.mark.parametrize(("flash_size", "failed"), [("512KiB", OVERFLOWS), ("1MiB", set())])
def test_14_bytes_a_reading_need_more_than_512_kib(flash_size, failed):
    played = drill(
        OUTAGE, firmware={"bytes_per_reading": 14, "flash_size": flash_size}, trials=True
    )
    assert played.failed == failed
    assert played.metrics.bytes_per_reading == pytest.approx(14, rel=0.01)


@pytest.mark.parametrize(
    ("when_full", "cause"), [("drop_oldest", "overwritten"), ("drop_newest", "full")]
)
def test_when_full_chooses_which_end_is_lost(when_full, cause):
    played = drill(
        fault("outage", lasts="72h"),
        devices=1,
        firmware={"flash_size": "16KiB", "when_full": when_full},
    )
    assert list(played.metrics.lost_by_cause) == [gap.cause for gap in played.gaps()] == [cause]
    samples = played.history().boots[0].sample
    assert (1000 in samples, 17_000 in samples) == (cause == "full", cause == "overwritten")


def test_max_age_expires_old_blocks_and_fails_the_buffer_clause():
    played = drill(OUTAGE, devices=1, firmware={"max_age": "5h"}, trials=True)
    assert played.metrics.lost_by_cause["expired"] == pytest.approx(3 * 720, abs=240)
    assert {"no_loss", "buffer_holds"} <= played.failed


@pytest.mark.parametrize(
    ("firmware", "readings"),
    [
        ({"block_every": "5m"}, 60),
        ({"readings_per_message": 30}, 30),
        ({"encoding": "json"}, 1),
        ({"encoding": "json", "readings_per_message": 2}, 1.5),
        ({"encoding": "json", "readings_per_message": 12}, 12),
    ],
)
def test_the_size_of_a_history_message(firmware, readings):
    tap = Tap()
    played = drill(fault("outage", lasts="4h"), devices=1, firmware=firmware, prepare=tap)
    played.assert_whole()
    assert played.metrics.readings_taken / len(tap.payloads("history")) == pytest.approx(
        readings, rel=0.08
    )


def test_live_every_thins_the_live_stream_and_the_data_bill():
    tap = Tap()
    thin = drill(OUTAGE, devices=1, firmware={"live_every": "1m"}, prepare=tap)
    thin.assert_whole()
    assert set(np.diff(tap.times_s("live")[:9]).round()[1:]) == {60}
    assert thin.metrics.data_bytes_per_month < drill(OUTAGE, devices=1).metrics.data_bytes_per_month


def test_the_data_bill_and_flash_life_agree_with_arithmetic():
    tap = Tap()
    played = drill(
        devices=1, at_least="6h", firmware={"flash_size": "8KiB", "encoding": "json"}, prepare=tap
    )
    on_the_wire = sum(len(payload) + 120 for _, _, payload in tap.heard)
    assert played.metrics.data_bytes_per_month == pytest.approx(on_the_wire * 120, rel=0.02)
    erases_a_day = 4 * sum(len(payload) + 12 for payload in tap.payloads("history")) / 8080
    assert played.metrics.flash_life_years == pytest.approx(100_000 / erases_a_day / 365, rel=0.05)


def test_the_data_bill_does_not_depend_on_the_outage():
    bills = [
        drill(fault("outage", lasts=lasts)).metrics.data_bytes_per_month for lasts in ("1h", "72h")
    ]
    assert bills[1] == pytest.approx(bills[0], rel=0.05)


def test_the_timeline_shows_lag_growing_between_commits():
    timeline = drill(fault("backend_slow", lasts="5m", fail_rate=1)).details.timeline
    assert timeline.lag_s[800] - timeline.lag_s[700] == pytest.approx(100)


def test_reconnect_max_bounds_the_wait_for_live_data():
    assert (
        200
        < drill(OUTAGE, devices=10, firmware={"reconnect_max": "5m"}).metrics.live_visible_s
        < 306
    )


def test_in_flight_bounds_what_is_unacknowledged():
    tap = Tap()
    drill(
        OUTAGE,
        fault("backend_crash", "8h", "10m35s"),
        devices=1,
        firmware={"in_flight": 7, "jitter": "0s"},
        prepare=tap,
    )
    assert sum(at_s < BACK_S + 35 for at_s in tap.times_s("history", BACK_S)) == 7


def test_a_limit_on_connects_delays_the_last_device():
    played = drill(fault("outage", "2m", "5m"), devices=60, cloud={"connects_per_s": 0.5})
    assert played.failed == {"live_within"}
    assert played.metrics.live_visible_s > 118


@pytest.mark.parametrize("over_limit", ["pause", "drop", "disconnect"])
def test_a_limit_on_each_devices_rate_slows_the_drain_and_loses_nothing(over_limit):
    tap, cloud = Tap(), {"messages_per_s": 3, "over_limit": over_limit}
    played = drill(OUTAGE, devices=1, cloud=cloud, firmware={"jitter": "0s"}, prepare=tap)
    assert played.metrics.readings_stored == played.metrics.readings_taken
    assert played.world.cloud.limited_messages > 0
    assert (
        np.histogram(tap.times_s("history", BACK_S), np.arange(BACK_S, BACK_S + 99, 5))[0].max()
        <= 5 * 3 + 3
    )
    assert (sum(b"hello" in p for p in tap.payloads("status")) > 2) == (over_limit == "disconnect")


def test_the_tempo_follows_the_lag_down_and_back_up():
    played = drill(
        fault("outage", lasts="24h"),
        devices=30,
        firmware={"jitter": "0s"},
        backend={"readings_per_s": 900},
    )
    played.assert_whole()
    rates = [rate for _, rate in played.details.timeline.tempo]
    assert rates[:4] == [10, 1, 0.5, 0.25]
    assert rates[-1] == 10


def test_groups_have_their_own_hardware_limits_faults_and_verdicts():
    groups = [
        {"name": "chillers", "devices": 3},
        {
            "name": "freezers",
            "low": -25,
            "high": -15,
            "probes": 1,
            "sample_every": "30s",
            "link": "nb-iot",
            "firmware": {"flash_size": "8KiB"},
        },
    ]
    warm = fault("excursion", "1m", "5m", celsius=5)
    played = drill(
        OUTAGE, warm, fault("power_cut", "2h", "1m", group="chillers"), groups=groups, trials=True
    )
    chillers, freezers = played.result.groups
    assert (chillers.devices, chillers.verdict, chillers.metrics.alarms) == (3, "pass", 0)
    assert (freezers.devices, freezers.verdict, freezers.metrics.alarms) == (2, "fail", 2)
    assert (
        freezers.metrics.readings_lost_to_power_cuts
        == 0
        < chillers.metrics.readings_lost_to_power_cuts
    )
    assert played.clauses["buffer_holds"].worst_device in ("dev-000004", "dev-000005")


def test_returns_over_spreads_the_return_and_each_device_is_timed_from_its_own():
    played = drill(fault("outage", returns_over="10m"), devices=6)
    played.assert_whole()
    assert sorted(d.longest_outage_s for d in played.details.devices) == list(
        range(3600, 4201, 120)
    )


def test_rows_of_a_trace_that_were_skipped_are_reported(tmp_path):
    (tmp_path / "t.csv").write_text("time,temperature\n2026-01-13 10:00,4\n2026-01-13 10:01,n/a\n")
    source = Source("t", {"fleet": {"devices": 1, "trace": "t.csv"}}, tmp_path)
    assert any("t.csv: skipped 1 row" in note for note in run_drill(source).result.notes)


def test_a_trace_is_replayed_as_the_first_probe(tmp_path):
    trace = tmp_path / "fridge.csv"
    trace.write_text("temperature\n3.21\n4.57\n5.03\n")
    played = drill(fault("outage"), devices=1, fleet={"trace": str(trace)})
    played.assert_whole()
    readings = played.history().boots[0]
    assert readings.values[readings.channel == 0][:200].tolist() == ([3.21, 4.57, 5.03] * 67)[:200]
