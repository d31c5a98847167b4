"""A short drill vouches for the whole contract, and fails no sound fleet."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from drilling import drill, fault

from fleetdrill.checks.result import TrialResult
from fleetdrill.checks.verdict import Clause
from fleetdrill.drills.trials import confirming
from fleetdrill.drills.trials.full_term import Played
from fleetdrill.drills.world.designs import default_firmware

DARK = fault("outage", lasts="3h")
# Few live messages, to keep these quick.
SLOW = {"sample_every": "45s", "probes": 1}


def vouched(*faults, **tables):
    return drill(*(faults or [DARK]), trials=True, **tables)


def failed_by(played):
    return {name: played.clauses[name].tested_by for name in played.failed}


@pytest.mark.parametrize(
    ("tables", "clause", "trial"),
    [
        ({"backend": {"tempo": 0.01}}, "history_within", "72 h trial"),
        ({"sla": {"time_error": "10s"}}, "timestamps", "72 h trial"),
        ({"firmware": {"block_every": "4h"}}, "power_cut_loss", "72 h trial"),
        ({"firmware": {"storage": "ram"}}, "power_cut_loss", "72 h trial"),
        ({"firmware": {"max_age": "72h"}}, "no_loss", "72 h trial"),
        ({"firmware": {"reconnect_max": "58s"}}, "live_within", "72 h trial"),
        ({"firmware": {"release_on": "sent"}}, "no_loss", "blackhole trial"),
        ({"firmware": {"live_every": "2m"}}, "missed_alarms", "excursion trial"),
        ({"backend": {"stale_alarms": "page"}}, "stale_alarms", "trial"),
    ],
)
def test_a_trial_fails_what_the_drill_alone_passes(tables, clause, trial):
    assert not drill(DARK, **tables).failed
    assert failed_by(vouched(**tables))[clause].endswith(trial)


def test_the_flash_must_hold_the_scenarios_own_excursion():
    warm, firmware = fault("excursion", "20m", "8h", probe=0), {"flash_size": "96KiB"}
    assert not vouched(firmware=firmware).failed
    assert not drill(DARK, warm, firmware=firmware).failed
    assert failed_by(vouched(DARK, warm, firmware=firmware))["buffer_holds"] == "72 h trial"


def test_history_that_is_made_faster_than_it_drains_fails():
    played = vouched(
        fault("outage", lasts="10m"),
        fleet=SLOW,
        firmware={"encoding": "json", "flash_size": "8MiB"},
        backend={"tempo": 0.03, "tempo_busy": 0.03},
    )
    assert failed_by(played)["history_within"] == "72 h trial"


def test_a_bad_group_fails_though_the_outage_spares_it():
    groups = [{"name": "new"}, {"name": "old", "firmware": {"queue": "single"}}]
    played = vouched(DARK | {"group": "new"}, groups=groups)
    assert {group.name: group.verdict for group in played.result.groups} == {
        "new": "pass",
        "old": "fail",
    }


def test_the_verdict_does_not_turn_on_the_minute_of_the_return():
    fleet = {"sample_every": "5m"}
    faults = [fault("outage", lasts=f"{minutes}m") for minutes in range(180, 185)]
    assert len({drill(each, devices=1, fleet=fleet).result.verdict for each in faults}) == 2
    assert all("live_within" in vouched(each, devices=1, fleet=fleet).failed for each in faults)


def test_a_sample_that_goes_stale_on_its_way_is_found():
    played = vouched(fleet={"sample_every": "60s"}, firmware={"live_every": "5m"})
    assert played.clauses["live_within"].measured > 240


def test_a_small_flash_fails_the_buffer_clause_though_three_hours_fit():
    played = vouched(firmware={"flash_size": "16KiB"})
    assert played.metrics.readings_lost == 0
    assert 10 * 3600 < played.clauses["buffer_holds"].measured < 24 * 3600


@pytest.mark.parametrize(
    ("firmware", "hours_held", "hours_too_long"),
    [
        ({"flash_size": "8KiB"}, 6, 7),
        ({"flash_size": "16KiB"}, 19, 22),
        ({"flash_size": "16KiB", "when_full": "drop_newest"}, 19, 22),
        ({"flash_size": "16KiB", "jitter": "3h"}, 16, 20),
        ({"flash_size": "44KiB"}, 64, 72),
    ],
)
def test_the_buffer_clause_fails_if_any_device_at_any_hour_would_lose(
    firmware, hours_held, hours_too_long
):
    for hours, holds in ((hours_held, True), (hours_too_long, False)):
        played = [
            vouched(
                fault("outage", at, f"{hours}h"),
                devices=12,
                firmware=firmware | {"live_every": "5m"},
                sla={"no_loss_for": f"{hours}h"},
            )
            for at in ("5h", "7h")
        ]
        assert any(each.metrics.readings_lost for each in played) != holds
        assert all(("buffer_holds" in each.failed) != holds for each in played)


def sharing(devices, messages_per_s, **tables):
    """After 12 h each device has 49 blocks, and 30 min to send them."""
    return vouched(
        fault("outage", lasts="10m"),
        devices=devices,
        fleet=SLOW,
        backend={"messages_per_s": messages_per_s},
        sla={"no_loss_for": "12h", "history_within": "30m"},
        **tables,
    )


@pytest.mark.parametrize(
    ("messages_per_s", "devices", "late_in"),
    [
        (2200, 4, None),
        (6.5, 32, None),
        (4.6, 80, "common power cut trial"),
        (4.1, 80, "12 h trial"),
        (2.8, 32, "12 h trial"),
    ],
)
def test_a_share_of_the_backend_is_confirmed_on_as_many_devices_as_it_takes(
    messages_per_s, devices, late_in
):
    played = sharing(80, messages_per_s)
    assert (played.trials[0].devices, failed_by(played).get("history_within")) == (devices, late_in)
    assert played.result.verdict == ("fail" if late_in else "pass")


@pytest.mark.parametrize(("messages_per_s", "failed"), [(1.6, {"history_within"}), (2.2, set())])
def test_a_fleet_that_boots_together_must_still_drain_in_time(messages_per_s, failed):
    tables = {
        "devices": 24,
        "fleet": SLOW,
        "backend": {"messages_per_s": messages_per_s, "tempo": 0.034},
        "sla": {"no_loss_for": "12h", "history_within": "32m"},
    }
    dark = fault("outage", "1h", "12h")
    assert not drill(dark, **tables).failed
    assert drill(dark, fault("power_cut", "12h50m", "1m"), **tables).failed == failed
    assert vouched(fault("outage", lasts="10m"), **tables).failed == failed


def test_a_common_power_cut_does_not_widen_a_sound_fleets_time_bounds():
    played = vouched(devices=3, fleet=SLOW, backend={"messages_per_s": 0.6})
    assert (played.trials[-1].name, played.result.verdict) == ("common power cut trial", "pass")


def test_a_common_power_cut_that_is_too_large_to_play_is_not_passed(monkeypatch):
    monkeypatch.setattr(confirming, "_MOST_WORK", 1000)
    played = sharing(80, 20)
    assert (played.trials[0].devices, played.result.verdict) == (4, "inconclusive")


def test_a_limit_that_only_too_large_a_fleet_could_decide_is_not_passed(monkeypatch):
    monkeypatch.setattr(confirming, "_MOST_WORK", 3000)
    assert sharing(80, 4.6).clauses["history_within"].verdict == "inconclusive"


def test_a_sound_fleet_is_not_failed_by_its_share_of_a_slow_backend():
    backend = {"messages_per_s": 50, "readings_per_s": 750}
    assert vouched(fault("outage"), devices=150, backend=backend).result.verdict == "pass"


def test_a_sound_fleet_in_small_groups_is_not_failed():
    played = sharing(1, 0.5, groups=[{"name": f"site-{number}"} for number in range(6)])
    assert played.result.verdict == "pass"
    assert all(group.clauses[2].verdict == "pass" for group in played.result.groups)


@pytest.mark.parametrize(("connects_per_s", "failed"), [(1, {"live_within"}), (10, set())])
def test_the_whole_fleet_must_get_past_the_clouds_limit_on_connections(connects_per_s, failed):
    cloud = {"connects_per_s": connects_per_s}
    assert vouched(DARK | {"devices": 1}, devices=60, fleet=SLOW, cloud=cloud).failed == failed


def test_a_design_that_fails_a_shorter_outage_is_spared_a_costly_term(monkeypatch):
    monkeypatch.setattr(confirming, "_QUICK_WORK", 1000)
    played = vouched(firmware={"flash_size": "8KiB"})
    assert failed_by(played)["buffer_holds"] == "9 h trial"
    assert played.clauses["buffer_holds"].limit == 72 * 3600


VOUCHING = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "vouching.py")


def test_no_random_design_passes_falsely(tmp_path):
    outcomes = {VOUCHING["compare"](seed, tmp_path, chances=0)[0] for seed in range(9, 12)}
    assert outcomes == {"rightly passed", "rightly failed"}


def test_a_small_fleet_whose_drain_depends_on_chance_is_not_passed_on_one_lucky_timing(tmp_path):
    """Three devices, whose trial takes 97% of the limit."""
    assert VOUCHING["compare"](391, tmp_path, chances=0)[0] == "rightly failed"
    replays = [trial for trial in VOUCHING["drill"](391, tmp_path).trials if trial.devices == 3]
    drains_s = [c.measured for t in replays for c in t.clauses if c.name == "history_within"]
    assert len(set(drains_s)) == len(drains_s) > 1


def test_a_drain_on_a_lagging_backend_depends_on_chance_even_with_no_tempo():
    played = vouched(
        devices=4,
        fleet=SLOW,
        firmware={"in_flight": 16},
        backend={"tempo": "off", "messages_per_s": 0.3},
        sla={"no_loss_for": "12h", "history_within": "50m"},
    )
    replays = [trial for trial in played.trials if trial.name == "12 h trial"]
    drains_s = {c.measured for t in replays for c in t.clauses if c.name == "history_within"}
    assert len(drains_s) == 4


@pytest.mark.parametrize(("wait_s", "failed"), [(1100, set()), (1400, {"history_within"})])
def test_a_pace_of_the_users_own_is_tried_on_many_devices(wait_s, failed):
    """A few devices wait, and none of them is among the first trial's. Sending takes 8 min."""

    def policy(backlog):
        return 10 if backlog.sent else wait_s * (backlog.fraction < 0.08)

    played = vouched(
        fault("outage", lasts="10m"),
        devices=40,
        fleet=SLOW,
        sla={"no_loss_for": "12h", "history_within": "30m"},
        firmware_of=partial(default_firmware, policy=policy),
    )
    assert played.failed == failed
    assert "fail" not in {c.verdict for c in played.trials[0].clauses}


def test_a_changing_tempo_does_not_put_a_fleet_in_step():
    """The backend has 1.42 messages a second to spare, for 12 h of blocks from 58 devices."""
    fleet, backend = {"sample_every": "30s", "link": "lte-m"}, {"messages_per_s": 3.387}
    played = drill(fault("outage", lasts="12h"), devices=58, fleet=fleet, backend=backend)
    assert played.result.metrics.history_complete_s < 1.15 * 58 * 48 / 1.42


@pytest.mark.parametrize(
    ("drains_s", "was_congested", "verdicts"),
    [
        ([70, 72, 71, 75], True, ["pass"] * 4),
        ([70, 90, 71, 75], True, ["pass", "inconclusive", "pass", "pass"]),
        ([96, 96, 96, 96], True, ["inconclusive", "pass", "pass", "pass"]),
        ([70, 110], True, ["pass", "fail"]),
        ([40], True, ["pass"]),
        ([90], False, ["pass"]),
    ],
)
def test_a_drain_that_depends_on_chance_is_replayed(drains_s, was_congested, verdicts):
    def play(_sizes, replay):
        verdict = "pass" if drains_s[replay] <= 100 else "fail"
        clause = Clause(
            name="history_within", verdict=verdict, limit=100, measured=drains_s[replay]
        )
        return Played(TrialResult("trial", 4, [clause], {}), False, was_congested)

    trial = SimpleNamespace(play=play, queues_live_data=False)
    results = confirming._replayed(trial, [4], play([4], 0), replays=3)
    assert [result.clauses[0].verdict for result in results] == verdicts
