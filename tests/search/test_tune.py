import pytest
from searching import answer, compute, session_of, small

from fleetdrill.drills.drill import run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput
from fleetdrill.search import screening
from fleetdrill.search.margins import PEAK, unkept
from fleetdrill.search.ranges import parse_varied
from fleetdrill.search.tune import tune
from fleetdrill.units import parse_duration


def tuned(cache, settings=None, goal="fastest", attempts=8, vary=(), **options):
    source = small(settings)
    return tune(session_of(source, cache, **options), goal, attempts, parse_varied(source, vary))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("trials")


@pytest.fixture(scope="module")
def fastest(cache):
    return tuned(cache, attempts=12)


def test_the_best_settings_mend_a_failing_scenario_on_seeds_that_tune_never_ran(fastest):
    assert run_drill(small()).result.verdict == "fail"
    for seed in (101, 102, 103):
        assert run_drill(small(fastest.best | {"seed": seed})).result.verdict == "pass"


def test_the_winner_is_near_the_physical_limit(fastest):
    assert fastest.physical_limit_s == pytest.approx(8 * 13 / (1.2 - 8 / 15), abs=0.01)
    assert fastest.winner.history_complete_s < 1.6 * fastest.physical_limit_s


def test_each_confirmation_has_seeds_of_its_own_and_the_last_a_long_outage(fastest):
    seeds = [attempt.seed for each in fastest.confirmations for attempt in each.fresh_seeds]
    assert len(set(seeds)) == len(seeds) >= 4
    assert {attempt.seed for attempt in fastest.trials} == {1}
    assert 1 not in seeds
    long = fastest.confirmations[-1].long_outage
    assert long.metrics.longest_outage_s == 6 * 3600
    assert long.history_complete_s <= 0.75 * 3600


def test_margins_are_the_worst_over_the_seeds(fastest):
    drills = [fastest.winner, *fastest.confirmations[-1].fresh_seeds]
    peak = max(attempt.peak_messages_per_s for attempt in drills)
    (margin,) = (each for each in fastest.margins if each.clause.name == "peak_messages_per_s")
    assert margin.clause.measured == peak
    assert margin.spare == pytest.approx(1 - peak / 1.2, abs=1e-4)


def test_along_the_trade_off_a_higher_peak_buys_a_shorter_drain(fastest):
    peaks = [attempt.peak_messages_per_s for attempt in fastest.trade_off]
    drains = [attempt.history_complete_s for attempt in fastest.trade_off]
    assert peaks == sorted(set(peaks))
    assert drains == sorted(set(drains), reverse=True)
    assert peaks[0] < 1.2 < peaks[-1]


def test_attempts_that_cannot_win_are_stopped(fastest):
    assert len(fastest.trials) == 12
    assert any(attempt.verdict == "stopped" for attempt in fastest.trials)


def test_the_order_in_which_attempts_finish_changes_nothing(fastest, tmp_path):
    assert answer(tuned(tmp_path, attempts=12, order_seed=7)) == answer(fastest)


def test_a_second_search_computes_nothing(fastest, cache):
    again = tuned(cache, attempts=12)
    assert answer(again) == answer(fastest)
    assert (again.effort.computed, again.effort.reused) == (0, fastest.effort.computed)


def test_an_interrupted_search_resumes(fastest, tmp_path):
    seen = []

    def interrupt(attempt):
        seen.append(attempt)
        if len(seen) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuned(tmp_path, attempts=12, on_attempt=interrupt)
    resumed = tuned(tmp_path, attempts=12, order_seed=3)
    assert answer(resumed) == answer(fastest)
    assert resumed.effort.reused >= 7
    assert resumed.effort.computed > 0


def test_gentlest_has_a_lower_peak_and_still_spares_a_quarter(fastest, cache):
    gentlest = tuned(cache, goal="gentlest")
    assert gentlest.winner.peak_messages_per_s < fastest.winner.peak_messages_per_s
    assert gentlest.winner.history_complete_s > fastest.winner.history_complete_s
    assert gentlest.confirmations[-1].long_outage.history_complete_s <= 0.75 * 3600


def test_when_nothing_passes_it_names_the_clause_and_the_nearest_miss(cache):
    result = tuned(cache, {"sla.peak_messages_per_s": 0.5}, attempts=5)
    assert (result.verdict, result.best, result.physical_limit_s) == ("fail", None, None)
    assert result.nearest_miss.binding.clause.name == "peak_messages_per_s"
    assert result.nearest_miss.binding.spare < 0
    lowest = min(attempt.peak_messages_per_s for attempt in result.trials)
    assert result.nearest_miss.trial.peak_messages_per_s == lowest


def test_settings_that_pass_the_scenario_but_not_the_long_outage_do_not_win(cache):
    # 24 blocks at one in 25 s take 10 min: inside the 12 min, but without a quarter to spare.
    slow = ["backend.tempo=0.04", "firmware.jitter=0s"]
    settings = {"sla.history_within": "12m", "sla.peak_messages_per_s": "off"}
    result = tuned(cache, settings, attempts=2, vary=slow)
    assert {attempt.verdict for attempt in result.trials} == {"pass"}
    assert (result.verdict, result.best) == ("fail", None)
    assert result.confirmations[0].long_outage.verdict == "pass"
    assert result.nearest_miss.binding.clause.name == "history_within"
    assert result.nearest_miss.binding.clause.limit == 9 * 60


def spoiling(is_target, settings):
    """Computes drills as usual, but the first that fits gets a harder world."""
    spoilt = []

    def compute_job(job):
        if not spoilt and is_target(job):
            spoilt.append(job)
            job.parcel.table = Source("small", job.parcel.table).with_settings(settings).table
        return compute(job)

    return compute_job


def assert_passed_over(result, reason):
    (rejected,) = (each for each in result.confirmations if reason in each.rejected_because)
    assert result.verdict == "pass"
    assert result.best != rejected.settings


def test_a_favourite_that_fails_on_a_fresh_seed_is_passed_over(tmp_path):
    crowded = spoiling(lambda job: job.parcel.table.get("seed") == 2, {"fleet.devices": 9})
    result = tuned(tmp_path, {"sla.peak_messages_per_s": 1.6}, attempts=12, compute_job=crowded)
    assert_passed_over(result, "seed 2 did not keep peak")


def test_a_favourite_that_is_late_after_the_long_outage_is_passed_over(tmp_path):
    late = spoiling(lambda job: job.method.is_long_only, {"backend.tempo": 0.008})
    assert_passed_over(tuned(tmp_path, goal="gentlest", compute_job=late), "of the 45 min allowed")


def test_other_keys_are_searched_on_request(cache):
    slow_to_dial = {"firmware.reconnect_max": "10m", "sla.peak_messages_per_s": 3}
    assert "live_within" in unkept(tuned(cache, slow_to_dial, attempts=2).nearest_miss.trial)
    result = tuned(cache, slow_to_dial, vary=["firmware.reconnect_max=5s..2m"])
    assert parse_duration(result.best["firmware.reconnect_max"]) < 60


def test_a_range_for_tempo_is_kept_to(cache):
    result = tuned(cache, {"sla.peak_messages_per_s": 2}, attempts=6, vary=["backend.tempo=1..4"])
    assert all(1 <= attempt.settings["backend.tempo"] <= 4 for attempt in result.trials)


def test_a_jitter_that_a_group_or_the_backend_overrides_is_tuned_there_too(cache):
    groups = [
        {"name": "a", "devices": 4},
        {"name": "b", "devices": 4, "firmware": {"jitter": "0s"}},
    ]
    best = tuned(cache, {"groups": groups, "backend.jitter": "0s"}, attempts=1).best
    assert best["groups.1.firmware.jitter"] == best["backend.jitter"] == best["firmware.jitter"]
    assert "groups.0.firmware.jitter" not in best


def test_settings_that_break_a_load_limit_only_after_the_full_term_do_not_win(cache):
    settings = {"sla.no_loss_for": "48h", "sla.peak_messages_per_s": 3}
    result = tuned(cache, settings, attempts=3, vary=["backend.tempo=10"])
    assert run_drill(small(settings | result.nearest_miss.trial.settings)).result.verdict == "pass"
    binding = result.nearest_miss.binding.clause
    assert (result.best, binding.name, binding.tested_by) == (None, PEAK, "48 h drill")


def test_tuned_settings_keep_the_peak_after_the_full_term(cache):
    settings = {"sla.no_loss_for": "48h", "sla.peak_messages_per_s": 3}
    best = tuned(cache, settings, attempts=4).best
    assert run_drill(small(settings | best | {"faults.0.lasts": "48h"})).result.verdict == "pass"


def test_a_large_fleet_is_screened_on_a_fraction_and_confirmed_whole(cache, monkeypatch):
    monkeypatch.setattr(screening, "SCREENED_DEVICES", 8)
    settings = {"fleet.devices": 32, "sla.peak_messages_per_s": 4.8, "faults.0.devices": 30}
    result = tuned(cache, settings, attempts=4)
    assert {attempt.devices for attempt in result.trials} == {8}
    confirmation = result.confirmations[-1]
    whole = [result.winner, *confirmation.fresh_seeds, confirmation.long_outage]
    assert {(attempt.devices, attempt.verdict) for attempt in whole} == {(32, "pass")}
    assert result.winner.metrics == run_drill(small(settings | result.best)).result.metrics
    passed = (attempt for attempt in result.trials if attempt.verdict == "pass")
    screened = min(passed, key=lambda attempt: attempt.metrics.history_complete_s)
    assert screened.peak_messages_per_s == pytest.approx(result.winner.peak_messages_per_s, rel=0.2)


def test_there_must_be_a_drain_and_the_contract_is_not_for_tuning(cache):
    with pytest.raises(BadInput, match="no outage"):
        tuned(cache, {"faults": []})
    with pytest.raises(BadInput, match="use sweep"):
        tuned(cache, vary=["sla.live_within=1m..5m"])


def test_a_margin_that_no_setting_can_widen_gets_a_note(cache):
    pinned = ["backend.tempo=0.05", "backend.tempo_busy=0.05", "firmware.jitter=1m"]
    roomy = tuned(cache, attempts=1, vary=pinned)
    (peak,) = (margin.clause.measured for margin in roomy.margins if margin.clause.name == PEAK)
    result = tuned(cache, {"sla.peak_messages_per_s": peak + 0.001}, attempts=1, vary=pinned)
    assert result.best == roomy.best
    assert any(f"margin on {PEAK}" in note for note in result.notes)
