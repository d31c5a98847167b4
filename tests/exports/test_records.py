import json
import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.exports.records.record import Series, record_of
from fleetdrill.wire.channels import Channel

MIDNIGHT = datetime(2026, 6, 24, tzinfo=UTC).timestamp()
FRIDGE = Channel("a", low=2, high=8)


def record(celsius, minutes=None, start=MIDNIGHT, channel=FRIDGE, **more):
    minutes = np.arange(len(celsius)) * 5 if minutes is None else np.array(minutes)
    return record_of(Series(channel, start + 60.0 * minutes, np.array(celsius, float), **more))


def test_the_limits_themselves_are_in_range():
    [day] = record([2, 8, 1.9, 1.9, 5, 8.1]).days
    assert (day.minutes_below, day.minutes_above, day.excursions) == (10, 5, 2)
    assert (day.min_celsius, day.max_celsius) == (1.9, 8.1)


def test_an_excursion_over_midnight_is_one_event_on_both_days():
    found = record([5, 9, 12, 5], start=MIDNIGHT - 420)
    assert [(day.minutes_above, day.excursions) for day in found.days] == [(2, 1), (8, 1)]
    [excursion] = found.excursions
    assert (excursion.start, excursion.minutes) == ("2026-06-23T23:58:00Z", 10)
    assert excursion.peak_celsius == 12


def test_an_excursion_ends_after_five_minutes_in_range():
    found = record([9, *[5] * 4, 9, *[5] * 5, 9], minutes=range(12))
    assert [excursion.minutes for excursion in found.excursions] == [2, 1]


def test_a_gap_is_neither_in_range_nor_out_of_it():
    minutes = [m for m in range(0, 4 * 1440, 5) if not 1440 + 720 <= m < 3 * 1440]
    found = record([9] * len(minutes), minutes)
    assert [(d.coverage, d.complete, d.gaps, d.minutes_above) for d in found.days] == [
        (1, True, 0, 1440),
        (0.5, False, 1, 720),
        (0, False, 1, 0),
        (1, True, 0, 1440),
    ]
    assert found.days[2].max_celsius is None
    assert [gap.minutes for gap in found.gaps] == [36 * 60 + 5]


def test_mean_kinetic_temperature():
    rate = (3 * math.exp(-10_000 / 278.15) + math.exp(-10_000 / 298.15)) / 4
    expected = -10_000 / math.log(rate) - 273.15
    assert record([5, 5, 5, 25]).mean_kinetic_celsius == pytest.approx(expected, abs=0.001)


def test_the_day_that_clocks_go_back_has_25_hours():
    berlin = ZoneInfo("Europe/Berlin")
    start = datetime(2026, 10, 25, tzinfo=berlin).timestamp()
    [day] = record([9] * 300, start=start, zone=berlin).days
    assert (day.minutes_above, day.coverage, day.complete) == (1500, 1, True)


def test_recomputed_times_are_counted_and_placed():
    found = record([5] * 4, recomputed=np.array([False, True, True, False]))
    assert found.days[0].recomputed_times == 2
    assert [(span.start[11:16], span.end[11:16]) for span in found.recomputed] == [
        ("00:05", "00:10")
    ]


def test_a_second_reading_of_the_same_time_hides_no_excursion():
    assert record([5, 12, 5, 5], minutes=[0, 5, 5, 10]).minutes_above == 5


@pytest.mark.parametrize(("before", "after"), [(1, 10), (10, 1), (5, 60), (0.25, 15)])
def test_a_logger_whose_rate_changes_at_noon(before, after):
    minutes = np.concatenate((np.arange(0, 720, before), np.arange(720, 1440, after)))
    is_warm = (minutes >= 120) & (minutes < 240) | (minutes >= 840) & (minutes < 1200)
    found = record(np.where(is_warm, 12, 5), minutes)
    [day] = found.days
    assert (day.minutes_above, day.excursions, day.gaps, day.complete) == (480, 2, 0, True)
    assert [rate.period_s for rate in found.rates] == [60 * before, 60 * after]


def test_each_rate_has_gaps_of_its_own():
    minutes = [m for m in [*range(720), *range(720, 1440, 10)] if m not in (100, 101, 900)]
    assert [gap.minutes for gap in record([5] * len(minutes), minutes).gaps] == [3, 20]


@pytest.mark.parametrize("failed", [[0], [0, 1], [3], [3, 4], [7], [6, 7], list(range(8))])
def test_a_failed_probe_is_a_gap(failed):
    values = [math.nan if n in failed else 9 for n in range(8)]
    found = record(values)
    assert (found.readings, found.failed_samples) == (8 - len(failed), len(failed))
    assert (len(found.gaps), found.days[0].gaps) == (1, 1)
    assert found.minutes_above == 5 * found.readings


def test_another_quantity_has_its_own_limits_and_no_temperatures():
    found = record([50, 80, 50, 20], channel=Channel("damp", "%", high=70))
    [day], [excursion] = found.days, found.excursions
    assert (day.min, day.max, day.mean, day.minutes_above, day.minutes_below) == (20, 80, 50, 5, 0)
    assert (excursion.peak, found.allowed) == (80, "70 % or less")
    assert {day.max_celsius, found.mean_kinetic_celsius, excursion.peak_celsius} == {None}


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(-30, 40)), min_size=1, max_size=30))
def test_the_days_and_the_excursions_add_up_to_the_whole(readings):
    minutes, celsius = zip(*readings, strict=True)
    found = record(celsius, minutes)
    assert sum(day.readings for day in found.days) == len(readings)
    assert sum(day.minutes_above for day in found.days) == pytest.approx(found.minutes_above)
    below = [each.minutes for each in found.excursions if each.side == "below"]
    assert sum(below) == pytest.approx(found.minutes_below)
    assert found.min_celsius <= found.mean_kinetic_celsius <= found.max_celsius


def test_the_command_keeps_the_loggers_own_days(fleetdrill, tmp_path):
    (tmp_path / "logger.csv").write_text(
        'Serial: 1\n\nDate Time - GMT +05:00,"Temp, (*F)",Button\n'
        "2026-06-24 23:30:00,46.4,\n2026-06-24 23:31:00, ,Logged\n"
        "2026-06-24 23:45:00,50,\n2026-06-25 00:00:00,35.6,\n"
    )
    done = fleetdrill("records", "logger.csv", "--json", "--low", "3")
    [series] = json.loads(done.stdout)["series"]
    assert (series["readings"], series["first"]) == (3, "2026-06-24T23:30:00+05:00")
    assert [(d["date"], d["minutes_below"], d["minutes_above"]) for d in series["days"]] == [
        ("2026-06-24", 0, 15),
        ("2026-06-25", 15, 0),
    ]
    assert "skipped 1 row from line 5" in done.stderr
    assert "10.00*" in fleetdrill("records", "logger.csv").stdout


def test_a_file_without_times_has_figures_but_no_days(fleetdrill, tmp_path):
    (tmp_path / "mote.txt").write_text("n temperature\n1\t26.5\n2\t28\n")
    [series] = json.loads(fleetdrill("records", "mote.txt", "--json").stdout)["series"]
    assert (series["max_celsius"], series["days"], series["minutes_above"]) == (28, [], None)


def test_each_quantity_of_a_file_is_shown_in_its_unit(fleetdrill, tmp_path):
    rows = (
        f"{MIDNIGHT + 43200 * n},air,{air},C\n{MIDNIGHT + 43200 * n},damp,6{n},<b>%\n"
        for n, air in enumerate((4, -999, 9, 4))
    )
    (tmp_path / "a.csv").write_text("time,channel,value,unit\n" + "".join(rows))
    air, damp = json.loads(fleetdrill("records", "a.csv", "--json", "--out", "a").stdout)["series"]
    assert (air["high"], air["failed_samples"], len(air["gaps"])) == (8, 1, 1)
    assert (damp["unit"], damp["max"], damp["high"], damp["excursions"]) == ("<b>%", 63, None, [])
    assert "Mean &lt;b&gt;%" in (tmp_path / "a/report.html").read_text()


def test_limits_hold_for_a_file_without_temperatures(fleetdrill, tmp_path):
    (tmp_path / "a.csv").write_text(f"time,Humidity (%)\n{MIDNIGHT},50\n{MIDNIGHT + 60},75\n")
    assert "peak 75 %" in fleetdrill("records", "a.csv", "--high", "70").stdout


def test_a_fleet_gets_a_summary_with_its_worst_series(fleetdrill, tmp_path):
    rows = (f"d{d},{MIDNIGHT + 60 * n},{5 + 9 * (d == 37)}\n" for d in range(40) for n in range(3))
    (tmp_path / "a.csv").write_text("device,time,temp\n" + "".join(rows))
    lines = fleetdrill("records", "a.csv").stdout.splitlines()
    assert "1 of 40 series had a reading outside 2 to 8 °C" in lines[0]
    listed = [line.split()[0] for line in lines if line.startswith("d")]
    assert (listed[0], len(listed)) == ("d37", 10)


CHANNELS = """
faults = [
    {kind = "outage", at = "20m", lasts = "10m"},
    {kind = "probe_failure", at = "5m", lasts = "10m", probe = 0},
]
sla.no_loss_for = "1h"
fleet.devices = 1
fleet.channels = [
    {name = "freezer", low = -25, high = -15},
    {name = "damp", unit = "%RH", step = 0.5, high = 70},
]
"""


def test_a_run_and_its_store_know_their_channels(fleetdrill, tmp_path):
    (tmp_path / "a.toml").write_text(CHANNELS)
    fleetdrill("run", "a.toml", "--virtual", "--out", "run")
    of_run, of_store = (
        json.loads(fleetdrill("records", source, "--json").stdout)["series"]
        for source in ("run", "sqlite:///run/store.sqlite")
    )
    assert of_run == of_store
    assert [(s["name"], s["unit"], s["low"], s["high"], len(s["gaps"])) for s in of_run] == [
        ("dev-000001/freezer", "C", -25, -15, 1),
        ("dev-000001/damp", "%RH", None, 70, 0),
    ]
    assert [s["mean_kinetic_celsius"] is None for s in of_run] == [False, True]
