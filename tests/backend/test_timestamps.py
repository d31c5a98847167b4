from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic import START_S, block, hello, live, sync

from fleetdrill.backend.anchors import clock_points
from fleetdrill.backend.boots import Boot, BootOutline
from fleetdrill.backend.ledger import FleetSettings, StreamLedger
from fleetdrill.backend.readings import device_history
from fleetdrill.backend.timestamps import BootClock, covering
from fleetdrill.backend.unsynced import neighbour_points
from fleetdrill.wire.messages import Anchor

HOUR_MS = 3_600_000
YEAR_S = 365 * 86_400


def synced(mono_s, true_s, error_ms=250, stored_s=None):
    at_s = None if stored_s is None else START_S + stored_s
    return 1, round(mono_s * 1000), round((START_S + true_s) * 1000), error_ms, at_s


def boot_of(anchors, last_mono_ms, wall_ms=0):
    outline = BootOutline((0, wall_ms, 0.0), last_mono_ms)
    return Boot(outline, clock_points(anchors, (), 150))


def time_of(boots, boot, mono_s):
    points = covering(boots[boot].points, neighbour_points(boots, 150).get(boot))
    time_s, error_s = BootClock(points).times(np.array([float(mono_s)]))
    return time_s.item() - START_S, error_s.item()


def unheard_between_two_heard(sync_s, next_rtc_s, last_sync_ms=0):
    """The second boot truly began at 1000 s, and the third 200 s after its last sync."""
    third_s = 1200 + last_sync_ms / 1000

    def boot(true_s, syncs, wall_s, last_ms, is_heard):
        wall_ms = round((START_S + wall_s) * 1000) + 1
        head, seen_s = (0, 0, 0, wall_ms), START_S + true_s if is_heard else None
        outline = BootOutline((0, wall_ms, 0.0), last_ms, head, head, seen_s)
        return Boot(outline, clock_points([synced(*each) for each in syncs], (), 150))

    syncs = [(ms / 1000, sync_s + ms / 1000) for ms in {0, last_sync_ms}]
    boots = {
        (1, 1): boot(0, [(0, 0)], 0, 900_000, True),
        (1, 2): boot(1000, syncs, 1000, last_sync_ms, False),
        (1, 3): boot(third_s, [(0, third_s)], next_rtc_s, 0, True),
    }
    return time_of(boots, (1, 2), 0)


@pytest.mark.parametrize("wrong_by_s", [-600, 90])
@pytest.mark.parametrize("rtc_kept", [True, False])
def test_a_wrong_sync_that_no_live_message_shows_is_inside_its_bound(wrong_by_s, rtc_kept):
    next_rtc_s = 1200 + wrong_by_s if rtc_kept else -START_S
    time_s, error_s = unheard_between_two_heard(1000 + wrong_by_s, next_rtc_s)
    assert abs(time_s - 1000) <= error_s < abs(wrong_by_s) + 201


@pytest.mark.parametrize(("next_rtc_s", "last_sync_ms"), [(1200, 0), (-START_S, 24 * HOUR_MS)])
def test_an_unheard_boot_keeps_its_bound_by_the_next_rtc_or_a_day_of_syncs(
    next_rtc_s, last_sync_ms
):
    found = unheard_between_two_heard(1000, next_rtc_s, last_sync_ms)
    assert found == pytest.approx((1000, 0.25), abs=0.01)


def test_two_anchors_interpolate_the_drift_away():
    boots = {(1, 1): boot_of([synced(0, 0), synced(10_001, 10_000)], 10_001_000)}
    time_s, error_s = time_of(boots, (1, 1), 5000.5)
    assert time_s == pytest.approx(5000, abs=1e-3)
    # Each anchor allows ±1 s here, and the two ranges overlap by 1 s.
    assert error_s == pytest.approx(0.5, abs=0.01)


def test_one_anchor_extrapolates_with_the_worst_drift():
    boots = {(1, 1): boot_of([synced(100_000, 0)], 100_000_000)}
    assert time_of(boots, (1, 1), 0) == pytest.approx((-100_000, 15.25), abs=0.01)


@pytest.mark.parametrize(("wall_s", "expected_s"), [(3700, 3700), (-START_S, 3900), (9000, 3900)])
def test_a_boot_in_the_dark_uses_its_rtc_only_inside_its_neighbours_bounds(wall_s, expected_s):
    boots = {
        (1, 1): boot_of([synced(3600, 3600, 0)], HOUR_MS),
        (1, 2): boot_of([], HOUR_MS, (START_S + wall_s) * 1000),
        (1, 3): boot_of([synced(0, 7800, 0)], 0),
    }
    time_s, error_s = time_of(boots, (1, 2), 0)
    assert time_s == pytest.approx(expected_s, abs=1)
    assert error_s == pytest.approx(max(expected_s - 3600, 4200 - expected_s), abs=1)


def test_a_boot_with_nothing_before_it_has_no_bound():
    boots = {(1, 1): boot_of([], 1000), (1, 2): boot_of([synced(0, 0)], 0)}
    assert time_of(boots, (1, 1), 0)[1] == np.inf


boot_lives = st.tuples(
    st.integers(0, 5000),  # seconds off before it
    st.lists(
        st.tuples(st.integers(1, 90_000), st.floats(-150, 150), st.booleans()),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),  # wiped first
    st.integers(0, 2 * START_S),  # what its RTC says
)


@given(st.lists(boot_lives, min_size=1, max_size=6), st.randoms())
def test_bounds_hold_under_any_drift_in_any_order(lives, rng):
    boots, backwards, truths, true_s, generation = {}, {}, {}, 0.0, 0
    for number, (off_s, stretches, wiped, wall_s) in enumerate(lives):
        generation = rng.getrandbits(24) * 8 + number if wiped else generation
        true_s += off_s
        mono_s, moments, anchors = 0, [(0, true_s)], []
        for counted_s, drift_ppm, syncs in stretches:
            mono_s, true_s = mono_s + counted_s, true_s + counted_s / (1 + drift_ppm / 1e6)
            moments.append((mono_s, true_s))
            if syncs:
                anchors.append(synced(mono_s, true_s + rng.uniform(-0.249, 0.249)))
        key = generation, number
        boots[key], truths[key] = boot_of(anchors, mono_s * 1000, wall_s * 1000), moments
        backwards = {key: boot_of(anchors[::-1], mono_s * 1000, wall_s * 1000)} | backwards
    for boot, moments in truths.items():
        for mono_s, true_s in moments:
            time_s, error_s = time_of(boots, boot, mono_s)
            assert abs(time_s - true_s) <= error_s
            assert time_of(backwards, boot, mono_s) == (time_s, error_s)


@pytest.mark.parametrize("ahead_s", [120, -120, 1800, -1800, 30 * YEAR_S, -30 * YEAR_S])
@pytest.mark.parametrize(("hours", "bad"), [(2, 0), (2, 1), (3, 1), (5, 0), (5, 2), (5, 4)])
def test_one_bad_sync_moves_no_reading(bench, hours, bad, ahead_s):
    for hour in range(hours):
        anchor = sync(240 * hour, ahead_s * (hour == bad))
        bench.send(hello(anchor=anchor), live(240 * hour, anchor=anchor), at_s=3600 * hour)
        bench.send(block(hour, samples=240, anchors=[anchor]), at_s=3600 * hour + 3590)
    (samples,) = bench.history().samples
    assert samples.time_s == pytest.approx(START_S + 15.0 * np.arange(240 * hours), abs=1e-3)
    assert samples.error_s.max() < 2


@pytest.mark.parametrize("ahead_s", [300, -300, 30 * YEAR_S, -30 * YEAR_S])
def test_a_lone_bad_sync_is_dated_by_arrival_or_says_that_it_may_be_wrong(bench, ahead_s):
    bench.stream([live(sample, anchor=sync(0, ahead_s)) for sample in range(5)])
    (samples,) = bench.history().samples
    wrong_s = np.abs(samples.time_s - START_S - 15 * np.arange(5))
    assert (wrong_s <= samples.error_s).all()
    assert wrong_s.max() < 1 or ahead_s == -300


@pytest.mark.parametrize("ahead_s", [-300, -3 * YEAR_S])
def test_a_sample_from_before_a_lone_bad_sync_has_a_bound_that_holds(bench, ahead_s):
    bench.send(live(0, anchor=sync(1, ahead_s)), at_s=15)
    (samples,) = bench.history().samples
    assert abs(samples.time_s[0] - START_S) <= min(300, samples.error_s[0])


@pytest.mark.parametrize("host_ahead_s", [7200, -7200])
def test_a_wrong_clock_on_the_host_moves_no_reading_of_a_boot_that_synced_twice(
    bench, host_ahead_s
):
    bench.host_ahead_s = host_ahead_s
    bench.stream([live(sample, anchor=sync(sample)) for sample in (0, 240)])
    assert bench.history().samples[0].time_s.tolist() == [START_S, START_S + 3600]


@pytest.mark.parametrize("max_drift_ppm", [150, 100_000])
@pytest.mark.parametrize("rate", [0.9, 0.95, 1.05, 1.1])
def test_bounds_hold_where_anchors_show_a_wild_drift(rate, max_drift_ppm):
    mono_s = np.arange(0, 6 * 3600, 60.0)
    for hours, delay_s, bad_s in product((2, 3, 5), (1, 20_000), (0, 240, -240)):
        true_s = np.arange(hours) * 3600 / rate
        anchors = [
            synced(3600 * hour, at_s + bad_s * (hour == 2), stored_s=at_s + delay_s)
            for hour, at_s in enumerate(true_s.tolist())
        ]
        time_s, error_s = BootClock(clock_points(anchors, (), max_drift_ppm)).times(mono_s)
        wrong_s = np.abs(time_s - START_S - mono_s / rate)
        assert (wrong_s <= error_s).all(), (hours, delay_s, bad_s)
        assert bad_s or wrong_s[mono_s <= 3600 * (hours - 1)].max() < 0.01


def dark_boot(lags_s, *, first_sample=0, last_sequence=2, last_boot=3):
    """How wrong the middle of three boots is dated, and its bound. An RTC lags by so much in each.

    Each runs an hour, of which its block holds half, and the next begins 100 s later.
    """
    sequences, boots = (0, 1, last_sequence), (1, 2, last_boot)
    blocks = []
    for turn, lag_s in enumerate((0, *lags_s)):
        first = first_sample if turn == 2 else 0
        wall_ms = round((START_S + 3700 * turn + 15 * first - lag_s) * 1000)
        payload = block(
            sequences[turn], samples=120, first=first, boot=boots[turn], wall_ms=wall_ms
        )
        blocks.append((sequences[turn], START_S + 20_000, payload))
    anchors = [(1, sync(0)), (last_boot, Anchor(HOUR_MS, (START_S + 11_000) * 1000, 100))]
    ledger = StreamLedger(7, 3, blocks, [], anchors, [], [], None)
    (dark,) = [b for b in device_history([ledger], FleetSettings()).samples if b.boot == 2]
    return abs(dark.time_s[0] - START_S - 3700), dark.error_s[0]


def test_an_rtc_that_kept_going_dates_a_boot_that_never_synced():
    wrong_s, error_s = dark_boot((0.4, 0.8))
    assert wrong_s < error_s < 3


@pytest.mark.parametrize(
    ("lags_s", "options"),
    [
        ((100, 200), {}),  # it stands still without power
        ((100, 100), {}),
        ((0.4, 100), {}),
        ((8e8, 8e8 + 3700), {}),  # it starts from 2000 at each boot
        ((-5e8, -5e8 + 3700), {}),  # or from decades ahead
        ((-5e8, -5e8), {}),
        ((100, 0), {}),  # the last boot's stamps were made after its sync
        # It may have been set meanwhile, by a sync that is not known.
        ((100, 0.4), {"first_sample": 60}),
        ((100, 0.4), {"last_sequence": 3}),
        ((100, 0.4), {"last_boot": 4}),
    ],
)
def test_an_rtc_that_may_not_have_kept_going_is_not_trusted(lags_s, options):
    wrong_s, error_s = dark_boot(lags_s, **options)
    assert wrong_s <= error_s
    assert error_s > 1800


def test_an_rtc_decades_ahead_dates_nothing_after_its_arrival(bench):
    bench.send(block(0, samples=41, wall_ms=(START_S + 15 * YEAR_S) * 1000), at_s=600)
    assert bench.history().samples[0].time_s[-1] == pytest.approx(START_S + 600, abs=1)
