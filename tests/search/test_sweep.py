import pytest
from searching import session_of, small

from fleetdrill.drills.drill import run_drill
from fleetdrill.errors import BadInput
from fleetdrill.search.ranges import parse_varied
from fleetdrill.search.sweep import parse_seeds, sweep


def swept(cache, source, vary, seeds=None):
    return sweep(session_of(source, cache), parse_varied(source, vary), 3, seeds)


def test_each_combination_and_seed_gives_what_a_run_gives(tmp_path):
    result = swept(tmp_path, small(), ["backend.tempo=0.03,off", "firmware.jitter=0..1m"], [4, 9])
    assert result.varied == {"backend.tempo": [0.03, "off"], "firmware.jitter": [0, "30s", "1m"]}
    assert len({(str(attempt.settings), attempt.seed) for attempt in result.trials}) == 12
    for attempt in result.trials[::5]:
        run = run_drill(small(attempt.settings | {"seed": attempt.seed})).result
        assert (attempt.clauses, attempt.metrics) == (run.clauses, run.metrics)
    assert {attempt.verdict for attempt in result.trials} == {"pass", "fail"}
    assert result.verdict == "fail"


def test_a_key_that_a_group_overrides_is_varied_there_too(tmp_path):
    source = small({"groups": [{"name": "a", "probes": 3}]})
    one, two = swept(tmp_path, source, ["fleet.probes=1,2"]).trials
    assert two.metrics.backlog_readings == 2 * one.metrics.backlog_readings


def test_what_cannot_run_is_refused_before_any_drill(tmp_path):
    with pytest.raises(BadInput, match="well below"):
        swept(tmp_path, small(), ["fleet.low=2,6", "fleet.high=8,5"])
    with pytest.raises(BadInput, match="the limit is"):
        swept(tmp_path, small(), ["backend.tempo=1..9"], parse_seeds("1..10000"))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("assignment", "steps"),
    [
        ("backend.tempo=1..2", [1, 1.5, 2]),
        ("fleet.devices=2..3", [2, 3]),
        ("faults.0.lasts=1h..2h", ["1h", "1h30m", "2h"]),
        ("firmware.flash_size=64KiB..128KiB", ["64KiB", "98304B", "128KiB"]),
    ],
)
def test_a_range_has_the_type_of_its_key(assignment, steps):
    (values,) = parse_varied(small(), [assignment]).values()
    assert values.steps(3) == steps


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("backend.tempo", "write KEY="),
        ("backend.tempo=", "empty"),
        ("backend.tempo=[]", "empty"),
        ("backend.tempo=3..3", "empty"),
        ("backend.tempo=3..", "both its ends"),
        ("backend.tempo=..", "both its ends"),
        ("backend.tempo=9..1", "reversed; write 1..9"),
        ("backend.tempo=1..off", "not a number"),
        ("backend.tempo=-1,2", "greater than or equal to 0"),
        ("backend.temp=1..9", "did you mean 'tempo'"),
        ("firmware.jitter=1..9", "not a duration"),
        ("firmware.queue=single..split", "no order"),
        ("faults.7.lasts=1h,2h", "has 1 entries"),
        ("seed=1..3", "--seeds"),
    ],
)
def test_bad_ranges_and_keys(assignment, message):
    with pytest.raises(BadInput, match=message):
        parse_varied(small(), [assignment])


@pytest.mark.parametrize("text", ["", "5..1", "a,b", "1.5..3", "1..99999999999"])
def test_bad_seeds(text):
    with pytest.raises(BadInput):
        parse_seeds(text)
