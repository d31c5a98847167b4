"""Whatever stops a warm fridge from reaching a person is itself reported, once."""

import numpy as np
import pytest
from msgspec.structs import replace
from traffic import START_S, block, hello, live, sync

from fleetdrill.wire.channels import Channel
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import Anchor, ChannelLabel

YEAR_S = 365 * 86_400
WARM = [25.0]


def warm(samples, **fields):
    return [live(sample, WARM, since=samples[0], **fields) for sample in samples]


def paged_at_s(bench):
    return [page.paged_at_s - START_S - bench.host_ahead_s for page in bench.pages]


@pytest.mark.parametrize("whose", ["device", "host"])
@pytest.mark.parametrize("ahead_s", [90, -90, 7200, -7200, 30 * YEAR_S, -3 * YEAR_S])
def test_a_wrong_clock_is_an_event_and_mutes_no_alarm(bench, ahead_s, whose):
    anchor = sync(0, ahead_s if whose == "device" else 0)
    bench.host_ahead_s = 0 if whose == "device" else -ahead_s
    bench.stream(warm(range(8), anchor=anchor))
    # One message from a clock that is behind could be a late one.
    assert paged_at_s(bench) == [0 if ahead_s > 0 else 15]
    (wrong,) = bench.events("clock_wrong")
    assert wrong.details["ahead_s"] == pytest.approx(ahead_s)

    bench.restart()
    bench.stream([live(sample, [5.0], anchor=anchor) for sample in range(8, 12)])
    bench.host_ahead_s = 0
    bench.stream([live(sample, [5.0], anchor=sync(12)) for sample in range(12, 15)])
    first, right = bench.events("clock_wrong", "clock_right")
    assert (first, right.details["since_s"]) == (wrong, wrong.details["since_s"])


@pytest.mark.parametrize("ahead_s", [300, -300, 9 * YEAR_S, -9 * YEAR_S])
def test_after_one_bad_sync_the_first_warm_reading_pages(bench, ahead_s):
    bench.stream([live(0, [5.0]), *warm([20], anchor=sync(20, ahead_s))])
    assert paged_at_s(bench) == [300]


def test_a_counter_that_runs_a_tenth_slow_mutes_no_alarm(bench):
    for sample in range(200):
        bench.send(live(sample, [25.0 if sample == 199 else 5.0]), at_s=sample * 15 / 0.9)
    assert [page.sample for page in bench.pages] == [199]


def test_a_device_with_no_sync_pages_and_is_dated_by_its_arrival(bench):
    bench.stream([replace(each, wall_ms=0) for each in warm(range(3), anchor=None)], from_s=500)
    assert bench.kinds() == ["page"]
    assert bench.history().samples[0].time_s.tolist() == [START_S + s for s in (500, 515, 530)]


def test_a_lone_old_reading_gives_a_notice_and_no_page(bench):
    bench.send(*warm([0]), at_s=3600)
    (event,) = bench.events()
    assert (event.kind, event.details["age_s"], bench.pages) == ("old_reading", 3600.1, [])


@pytest.mark.parametrize("was_heard", [False, True])
def test_a_reading_that_may_be_just_too_old_leaves_the_page_to_the_next(bench, was_heard):
    if was_heard:
        bench.stream([live(0, [5.0])])
    bench.send(live(4, WARM, since=4, anchor=sync(7, 0.09)), at_s=120.04)
    bench.send(live(8, WARM, since=4, anchor=sync(7, 0.09)), at_s=120.3)
    assert [page.sample for page in bench.pages] == [8]


def test_a_counter_that_outruns_its_arrivals_vouches_for_no_old_reading(bench):
    bench.send(live(0, [5.0]))
    bench.send(*warm([9], anchor=sync(9, -3600)), at_s=1)
    assert bench.kinds() == ["old_reading"]


def test_live_messages_that_were_held_up_page_nobody(bench):
    bench.stream([live(0, [5.0])])
    for turn, message in enumerate(warm(range(1, 40))):
        bench.send(message, at_s=4000 + turn)
    assert bench.kinds() == ["old_reading"]


def test_a_sample_that_waited_for_each_reconnect_pages_nobody(bench):
    for sample in range(0, 200, 20):
        bench.send(live(sample, WARM, since=0, anchor=sync(sample + 6)), at_s=sample * 15 + 90)
    assert bench.kinds() == ["old_reading"]


def test_a_failed_probe_is_told_once_and_hides_no_other(bench):
    bench.stream([live(sample, [None, 25.0]) for sample in range(3)])
    bench.wait(1)
    bench.restart()
    bench.stream([live(3, [None, 25.0]), live(4, [5.0, 25.0]), live(5, [5.0])])
    assert [(event.kind, event.details["channel"]) for event in bench.events()] == [
        ("page", 1), ("probe_failed", 0), ("probe_back", 0), ("probe_failed", 1),
    ]  # fmt: skip


@pytest.mark.parametrize("restart_after", [3, 19, 22])
def test_an_excursion_pages_once_across_a_reboot_and_a_restart(bench, restart_after):
    second = warm(range(10), boot=2, anchor=sync(0, 300))
    for turn, message in enumerate(warm(range(20)) + second):
        bench.send(message, at_s=turn * 15)
        if turn == restart_after:
            bench.wait(1)
            bench.restart()
    assert paged_at_s(bench) == [0]
    bench.restart()
    bench.stream(warm([30], boot=2, anchor=sync(0, 300)), from_s=300)
    assert paged_at_s(bench) == [0, 750]


def test_a_new_excursion_after_a_reboot_and_a_restart_pages(bench):
    bench.stream(warm(range(3)))
    bench.wait(1)
    bench.restart()
    bench.stream(warm([0], boot=2, anchor=sync(0, 360)), from_s=360)
    assert paged_at_s(bench) == [0, 360]


def test_a_page_that_died_with_the_backend_is_raised_again(bench):
    bench.stream(warm(range(2)))
    bench.wait(1)
    bench.store.db.execute("DELETE FROM pages")
    bench.restart()
    bench.stream([live(2, WARM, since=0)])
    assert paged_at_s(bench) == [0, 30]


def test_the_wait_before_an_alarm_runs_across_a_reboot_and_needs_no_start(bench):
    bench.limits = Limits(2, 8, alarm_after_s=300)
    bench.stream([live(sample, WARM) for sample in range(12)])
    bench.stream([live(n, WARM, boot=2, anchor=sync(0, 180)) for n in range(12)], from_s=180)
    assert paged_at_s(bench) == [300]


def test_an_excursion_in_the_dark_gives_one_late_notice(bench):
    bench.send(hello(anchor=sync(600)), live(600, [5.0], anchor=sync(600)), at_s=9000)
    for number in range(10):
        bench.send(block(number, 25 if 0 < number < 9 else 5, samples=60, channels=1))
        bench.wait(1)
        bench.restart()
    (event,) = bench.events()
    assert (event.kind, bench.pages) == ("late_excursion", [])
    assert (event.details["start_s"], event.details["highest"]) == (START_S + 900, 25)


def test_an_excursion_that_paged_gives_no_late_notice(bench):
    bench.send(live(479, WARM, since=60), at_s=479 * 15)
    for number in range(8):
        bench.send(block(number, 25 if number else 5, samples=60, channels=1))
        bench.wait(1)
    bench.stream(warm(range(4), boot=2, anchor=sync(0, 7200)), from_s=7200)
    bench.send(block(8, 25, boot=2, first=0, channels=1))
    assert bench.kinds() == ["page"]


def test_700_old_excursions_page_nobody(bench):
    values = np.full((60, 1), 5.0)
    values[10] = 12
    bench.send(hello(), *(block(n, values, samples=60, channels=1) for n in range(700)), at_s=7e5)
    assert bench.kinds() == ["late_excursion"] * 700


def in_version_2(message):
    return replace(message, v=2, celsius=[], values=message.celsius)


def test_the_default_limits_are_for_temperatures_only(bench):
    labels = ChannelLabel("air"), ChannelLabel("humidity", "%")
    bench.send(replace(hello(), v=2, channels=labels), in_version_2(live(0, [5.0, 45.0])))
    bench.wait(1)
    bench.restart()
    bench.send(block(0, [5, 45], channels=2), in_version_2(live(4, [9.0, 45.0])), at_s=60)
    assert [(event.kind, event.details["name"]) for event in bench.events()] == [("page", "air")]
    assert bench.store.channels("dev-1") == (
        Channel("air", low=2, high=8),
        Channel("humidity", "%"),
    )


def test_each_channel_has_its_own_limits(bench):
    channels = Channel("air", low=2, high=8), Channel("battery", "V", low=3.0)
    bench.limits = Limits(2, 8, channels=channels)
    bench.stream([in_version_2(live(0, [5.0, 12.0])), in_version_2(live(1, [5.0, 2.5]))])
    (event,) = bench.events()
    assert [event.details[key] for key in ("name", "unit", "celsius")] == ["battery", "V", 2.5]
    assert bench.store.channels("dev-1") == channels


def test_an_anchor_with_a_wide_error_mutes_no_alarm(bench):
    bench.stream(warm([0], anchor=Anchor(0, START_S * 1000, 100_000)))
    assert bench.kinds() == ["page"]
