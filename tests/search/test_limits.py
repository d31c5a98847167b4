import pytest
from searching import answer, session_of, small

from fleetdrill.drills.drill import run_drill
from fleetdrill.errors import BadInput
from fleetdrill.search.limit_parameters import parameter_for
from fleetdrill.search.limits import find_limits

HOLDS = {"backend.tempo": 0.04, "firmware.jitter": "60s", "sla.history_within": "20m"}
ALL = {"outage": None, "devices": None, "capacity": None}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return find_limits(session_of(small(HOLDS), tmp_path_factory.mktemp("trials")), ALL, 0.1)


def test_whole_drills_agree_with_both_sides_of_each_limit(found):
    assert found.verdict == "pass"
    assert [limit.name for limit in found.limits] == list(ALL)
    for limit in found.limits:
        settings = {probe.value: probe.trial.settings for probe in limit.probes}
        assert run_drill(small(HOLDS | settings[limit.holds_at])).result.verdict == "pass"
        beyond = run_drill(small(HOLDS | settings[limit.fails_at])).result
        assert set(limit.binding) <= {c.name for c in beyond.clauses if c.verdict != "pass"}
        assert limit.binding
        easier, harder = sorted((limit.holds_at, limit.fails_at))
        assert harder <= max(1.1 * easier, easier + 1 if limit.name == "devices" else 0)


def test_the_longest_outage_is_what_the_tempo_can_drain(found):
    # A block every 25 s, for the 20 min less the jitter and the reconnect: about 45 blocks.
    assert found.limits[0].holds_at == pytest.approx(45 * 900, rel=0.12)


def test_a_capacity_that_holds_only_by_falling_behind_comes_with_a_warning(tmp_path):
    source = small({"backend.tempo": "off", "sla.peak_messages_per_s": "off"})
    result = find_limits(session_of(source, tmp_path), {"capacity": "0.3..2"}, 0.3)
    (warning,) = (note for note in result.notes if "sla.peak_lag" in note)
    assert "capacity" in warning


def test_the_longest_outage_is_also_the_contracts_term(found):
    for probe in found.limits[0].probes:
        assert probe.trial.settings["sla.no_loss_for"] == probe.trial.settings["faults.0.lasts"]


def test_the_largest_fleet_keeps_its_peak_after_the_full_term(tmp_path):
    settings = {"firmware.jitter": "10m", "sla.no_loss_for": "24h", "sla.peak_messages_per_s": 4}
    result = find_limits(session_of(small(settings), tmp_path), {"devices": None}, 0.05)
    (limit,) = result.limits
    assert result.verdict == "pass"
    for devices, verdict in ((limit.holds_at, "pass"), (limit.fails_at, "fail")):
        long = {"fleet.devices": devices, "faults.0.at": "10m", "faults.0.lasts": "24h"}
        assert run_drill(small(settings | long)).result.verdict == verdict


def test_the_order_in_which_drills_finish_changes_nothing(found, tmp_path):
    two = {"outage": None, "devices": None}
    again = find_limits(session_of(small(HOLDS), tmp_path, order_seed=5), two, 0.1)
    assert answer(again.limits) == answer(found.limits[:2])


def test_a_scenario_that_fails_is_searched_towards_the_easy_end(tmp_path):
    result = find_limits(session_of(small(), tmp_path), {"devices": None}, 0.05)
    assert result.verdict == "fail"
    assert result.limits[0].holds_at + 1 == result.limits[0].fails_at <= 8


def test_the_end_of_a_range_is_not_reported_as_a_limit(tmp_path):
    ranges = {"outage": "1h..4h", "devices": "30..40"}
    outage, devices = find_limits(session_of(small(HOLDS), tmp_path), ranges, 0.05).limits
    assert (outage.holds_at, outage.fails_at) == (4 * 3600, None)
    assert (devices.holds_at, devices.fails_at) == (None, 30)


def test_groups_keep_their_shares_and_the_range_keeps_to_what_can_run():
    groups = [{"name": "a", "devices": 6}, {"name": "b", "devices": 2}]
    parameter = parameter_for("devices", small({"groups": groups, "faults.0.devices": 5}), None)
    assert parameter.settings(20) == {"groups.0.devices": 15, "groups.1.devices": 5}
    assert parameter.low == 5


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("outage", "9h..1h", "reversed"),
        ("outage", "1..9", "not a duration"),
        ("outage", "1h..900d", "could last"),
        ("devices", "0..9", "above 0"),
        ("capacity", "100", "both its ends"),
    ],
)
def test_bad_ranges(name, text, message):
    with pytest.raises(BadInput, match=message):
        parameter_for(name, small(), text)
