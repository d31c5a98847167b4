"""Made-up devices whose rows' true readings are known."""

import numpy as np
import pytest

from fleetdrill.checks.alignment import ChannelRows, align
from fleetdrill.checks.contract import Contract
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.figures import measure
from fleetdrill.checks.truth import BootTruth, DeviceTruth
from fleetdrill.wire.channels import FAILED_COUNT, Channel

START, YEAR_2000, PERIOD, SAMPLES = 1_780_000_000.0, 946_684_800.0, 15.0, 600
AT = np.arange(SAMPLES)
SEEDS = pytest.mark.parametrize("seed", range(3))
SIGNALS = {
    "noisy": lambda rng: np.round(64 + 8 * np.sin(AT / 20) + rng.normal(0, 1, SAMPLES)),
    "smooth": lambda rng: np.round(64 + 8 * np.sin(AT / 20 + rng.random())),
    "door": lambda rng: (AT + rng.integers(100)) % 170 < 3,
}


def device(seed, signals=("noisy", "door"), boots=1, period_s=PERIOD):
    rng = np.random.default_rng(seed)
    channels = tuple(Channel(str(number)) for number in range(len(signals)))
    truths = [
        BootTruth(
            1, boot, START + boot * (SAMPLES * period_s + 97), period_s, PERIOD,
            ((1, 16),) * len(signals),
            np.array([SIGNALS[name](rng) for name in signals], np.int16).T,
        )
        for boot in range(boots)
    ]  # fmt: skip
    return DeviceTruth("a", "", [], truths, channels)


def rows_of(truth, stated_s=None, kept=slice(None), **columns):
    """Every channel's rows, from last to first."""
    values = np.concatenate([boot.values for boot in truth.boots])
    if stated_s is None:
        stated_s = np.concatenate([boot.times_s for boot in truth.boots])
    columns = {"stated_s": stated_s, "numbers": np.arange(len(values)), **columns}
    return {
        number: ChannelRows(
            **{name: own[kept][::-1] for name, own in (columns | {"values": of}).items()}
        )
        for number, of in enumerate(values.T)
    }


def harm(truth, channels, time_error=60, **options):
    rows, doubts = align(truth, channels, time_limit_s=time_error, **options)
    evidence = truth.evidence(rows, Fact(0), **options)
    figures = measure(evidence, Contract(time_error="60s" if time_error else "off")).figures
    counts = ("lost", "duplicated", "altered", "mistimed", "unmatched")
    found = {name: getattr(figures, name) for name in counts if getattr(figures, name)}
    return found | ({"doubted": True} if doubts else {})


def each_finds_its_own(truth, channels):
    rows, doubts = align(truth, channels, time_limit_s=60)
    places = [(of.sample + boot * SAMPLES, of.numbers) for boot, of in enumerate(rows)]
    return not doubts and all((found == own).all() for found, own in places)


@SEEDS
@pytest.mark.parametrize("signals", [("noisy", "door"), ("smooth",), ("door", "smooth")])
@pytest.mark.parametrize("step_s", [-47, -30.2, -14, -8, -2, 2, 8, 13, 15.01, 29, 52])
def test_a_clock_that_drifts_and_is_then_corrected(seed, signals, step_s):
    truth = device(seed, signals)
    off_s = np.where(AT < 400, step_s * (0.9 + AT / 4000), 0)
    assert each_finds_its_own(truth, rows_of(truth, truth.boots[0].times_s + off_s))


@SEEDS
@pytest.mark.parametrize("drift", [-0.1, 0.1])
def test_a_clock_that_is_a_tenth_out(seed, drift):
    truth = device(seed, period_s=PERIOD * (1 + drift))
    assert each_finds_its_own(truth, rows_of(truth, START + AT * PERIOD))


@SEEDS
@pytest.mark.parametrize("numbers", ["none", "samples", "samples and boots"])
def test_boots_whose_clocks_all_start_in_2000(seed, numbers):
    truth, sample = device(seed, boots=3), np.tile(AT, 3)
    stated_s = np.append(truth.boots[0].times_s, YEAR_2000 + sample[SAMPLES:] * PERIOD)
    columns = {"arrived_s": np.arange(3.0 * SAMPLES)}
    columns |= {"sample": sample} if "samples" in numbers else {}
    columns |= {"boot": np.repeat([7, 2, 5], SAMPLES)} if "boots" in numbers else {}
    assert each_finds_its_own(truth, rows_of(truth, stated_s, **columns))


@SEEDS
@pytest.mark.parametrize("off_s", [0, 20, 3600])
def test_holes_are_counted_whatever_the_clock(seed, off_s):
    truth, kept = device(seed), np.random.default_rng(seed).random(SAMPLES) > 0.2
    kept[:3] = kept[200:320] = False
    found = harm(truth, rows_of(truth, truth.boots[0].times_s + off_s, kept))
    mistimed = {"mistimed": 2 * kept.sum()} if off_s > 60 else {}
    assert found == {"lost": 2 * (~kept).sum(), **mistimed}


@pytest.mark.parametrize("sample", [AT + 1, AT + 5000, 3 * AT, AT % 512, AT[::-1]])
def test_numbers_that_are_not_the_devices_own_are_ignored(sample):
    truth = device(0, ("door",))
    assert each_finds_its_own(truth, rows_of(truth, sample=sample))


@pytest.mark.parametrize("time_error", [60, None])
@pytest.mark.parametrize("apart_s", [0, 0.001, 4])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_copies_of_a_flat_signal_hide_no_loss(count, apart_s, time_error):
    truth = device(0, ("door",))
    truth.boots[0].counts[:] = 0
    kept = np.where((AT >= 300) & (300 + count > AT), AT - count, AT)
    (rows,) = rows_of(truth, kept=kept).values()
    rows.stated_s[(kept != AT)[::-1]] += apart_s
    assert harm(truth, {0: rows}, time_error)


def test_a_backlog_stamped_on_arrival_is_mistimed_and_not_lost():
    truth = device(0)
    stated_s = truth.boots[0].times_s
    stated_s[100:400] = stated_s[410] + 3 + (AT[100:400] // 60)
    # The few rows that are under a minute off could be copies.
    assert set(harm(truth, rows_of(truth, stated_s))) == {"mistimed", "doubted"}


def cut_off(truth, samples):
    """The device runs on, and only its first samples are judged."""
    truth.boots[0].counts = truth.boots[0].counts[:samples]
    truth.cut_off_s = truth.boots[0].times_s[-1] + 1


@pytest.mark.parametrize("signals", [("noisy", "door"), ("smooth",), ("door",)])
@pytest.mark.parametrize("block_every_s", [0.11, 7, 20])
@pytest.mark.parametrize("short_block", [1, 2, 4])
@pytest.mark.parametrize("back", [400, 499])
def test_nor_is_it_lost_where_blocks_are_short_or_come_after_the_end(
    signals, block_every_s, short_block, back
):
    truth = device(0, signals)
    stated_s = truth.boots[0].times_s + 0.05
    block = np.digitize(AT[:back], [short_block, 100, 200, 300, back - short_block])
    stated_s[:back] = stated_s[back] + 0.5 + block * block_every_s
    rows = rows_of(truth, stated_s)
    cut_off(truth, 500)
    assert set(harm(truth, rows)) - {"doubted"} == {"mistimed"}


@pytest.mark.parametrize("signal", ["smooth", "door"])
@pytest.mark.parametrize(("first", "count"), [(0, 20), (0, 52), (0, 85), (130, 40), (240, 60)])
@SEEDS
def test_rows_from_after_the_end_fill_no_hole_in_a_signal_that_repeats(seed, signal, first, count):
    truth = device(seed, (signal,))
    rows = rows_of(truth, kept=(first > AT) | (first + count <= AT))
    cut_off(truth, 300)
    assert harm(truth, rows, time_error=None) == {"lost": count}


def test_rounded_values_need_a_tolerance():
    truth = device(0, ("noisy",))
    (rows,) = rows_of(truth, truth.boots[0].times_s + 20).values()
    rounded = {0: rows._replace(values=rows.values.round(1))}
    assert harm(truth, rounded, tolerance=0.05) == {}
    assert "altered" in harm(truth, rounded, tolerance=0.01)


@pytest.mark.parametrize(
    ("stored", "found"), [(None, {}), (np.nan, {}), (0.0, {"altered": 50})], ids=str
)
def test_a_failed_probe_owes_nothing(stored, found):
    truth = device(0, ("noisy",))
    truth.boots[0].counts[100:150] = FAILED_COUNT
    (rows,) = rows_of(truth, kept=(AT // 50 != 2) | (stored is not None)).values()
    rows.values[np.isnan(rows.values)] = stored or np.float64(stored)
    assert harm(truth, {0: rows}) == found


@pytest.mark.parametrize("columns", [{}, {"sample": AT}], ids=["bare", "counted"])
def test_rows_from_after_the_end_are_not_judged_if_the_device_ran_on(columns):
    truth = device(0)
    rows = rows_of(truth, kept=AT != 300, **columns)
    truth.boots[0].counts = truth.boots[0].counts[:550]
    assert harm(truth, rows) != {"lost": 2}
    cut_off(truth, 550)
    assert harm(truth, rows) == {"lost": 2}
