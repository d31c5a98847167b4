"""Made-up exports whose answers are known."""

import hashlib
import json
from datetime import UTC, datetime
from random import Random

import pytest

from fleetdrill.checks.contract import Contract
from fleetdrill.errors import BadInput
from fleetdrill.exports.sla.fleet import NEEDS, judge_fleet
from fleetdrill.exports.sla.outages import typed_outage
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.readings import read_export

HOUR = 3600
START = datetime(2026, 6, 24, 8, tzinfo=UTC).timestamp()
END = START + 2 * HOUR
YEAR_2000 = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
WITH_AND_WITHOUT_SEQUENCE = pytest.mark.parametrize("counted", [True, False])


def iso(seconds, zone="Z"):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + zone


def probe(device, channel="0", drain_starts=100, until=END + 5 * HOUR):
    """A reading a minute; the 120 of the outage arrive one a second, oldest first."""
    rows = []
    for number, taken in enumerate(range(int(START - HOUR), int(until), 60)):
        arrived = END + drain_starts + (taken - START) / 60 if START <= taken < END else taken + 2
        rows.append(
            {"device": device, "channel": channel, "measured_at": taken, "received_at": arrived}
            | {"sequence": number, "value": 4}
        )
    return rows


def without(rows, first, last):
    return [row for row in rows if not first <= row["measured_at"] < last]


def write(path, rows, counted=False, zone="Z"):
    names = [name for name in rows[0] if counted or name != "sequence"]
    lines = (
        ",".join(iso(row[name], zone) if name.endswith("_at") else str(row[name]) for name in names)
        for row in rows
    )
    path.write_text("\n".join([",".join(names), *lines]))
    return path


@pytest.fixture
def judge(tmp_path):
    def run(rows, counted=False, zone="Z", outage=None, timezone=None, **terms):
        options = TableOptions(timezone)
        export = read_export(write(tmp_path / "fleet.csv", rows, counted, zone), NEEDS, options)
        outages = typed_outage(*(outage or (iso(START), iso(END))), options)
        result = judge_fleet(export, outages, Contract(**terms)).result
        return result, {clause.name: clause for clause in result.clauses}

    return run


def outcome(clause):
    return clause.verdict, clause.measured, clause.worst_device


@WITH_AND_WITHOUT_SEQUENCE
def test_a_sound_fleet_passes(judge, counted):
    result, clauses = judge((probe("a") + probe("b", drain_starts=200))[::-1], counted)
    assert (result.verdict, result.completeness) == ("pass", "sequence" if counted else "inferred")
    assert outcome(clauses["history_within"]) == ("pass", 319, "b")
    assert (result.metrics.live_visible_s, result.metrics.readings_stored) == (2, 960)
    assert clauses["stale_alarms"].verdict == clauses["buffer_holds"].verdict == "not_checked"


def test_late_history(judge):
    result, clauses = judge(probe("a") + probe("b", drain_starts=4 * HOUR))
    assert outcome(clauses["history_within"]) == ("fail", 4 * HOUR + 119, "b")
    assert clauses["no_loss"].verdict == "pass"
    assert [(each.device, each.clause) for each in result.problems] == [("b", "history_within")]


def test_old_readings_do_not_count_as_live(judge):
    late = probe("b", drain_starts=1)
    for row in late:
        if END <= row["measured_at"] < END + 600:
            row["received_at"] = END + 700
    assert outcome(judge(probe("a") + late)[1]["live_within"]) == ("fail", 602, "b")


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("silent", [("b", "0"), ("a", "1")], ids=["device", "probe"])
def test_what_never_came_back_fails(judge, counted, silent):
    _, clauses = judge(probe("a") + probe(*silent, until=START), counted)
    for name in ("no_loss", "history_within"):
        assert (clauses[name].verdict, clauses[name].worst_device) == ("fail", silent[0])
    assert clauses["live_within"].verdict == ("fail" if silent[0] == "b" else "inconclusive")


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("first", [START - 120, START, START + HOUR, END - 60, END + 600])
def test_one_missing_reading_fails(judge, counted, first):
    _, clauses = judge(probe("a") + without(probe("b"), first, first + 1), counted)
    assert outcome(clauses["no_loss"]) == ("fail", 1, "b")


@WITH_AND_WITHOUT_SEQUENCE
def test_a_backlog_thinned_by_half_fails(judge, counted):
    rows = without(probe("a", until=END + 300), 0, START - 300)
    rows = [row for row in rows if not (START < row["measured_at"] < END and row["sequence"] % 2)]
    assert judge(rows, counted)[0].verdict == "fail"


def test_a_device_with_nothing_from_before_the_return_fails(judge):
    _, clauses = judge(probe("a") + without(probe("b"), 0, END))
    assert outcome(clauses["no_loss"]) == ("fail", 120, "b")


def test_a_row_without_a_value_is_no_reading(judge):
    rows = probe("a")
    rows[100]["value"] = "null"
    assert outcome(judge(rows, counted=True)[1]["no_loss"]) == ("fail", 1, "a")


@WITH_AND_WITHOUT_SEQUENCE
def test_a_doubled_reading_does_not_make_up_for_a_lost_one(judge, counted):
    rows = probe("a")
    rows[100] = rows[101]
    result, _ = judge(rows, counted)
    assert (result.metrics.readings_lost, result.metrics.readings_duplicated) == (1, 1)


@pytest.mark.parametrize(("counted", "no_loss"), [(True, "pass"), (False, "inconclusive")])
def test_a_clock_that_fell_back_to_2000(judge, counted, no_loss):
    reset = probe("b")
    for step, row in enumerate(reset[100:150]):
        row["measured_at"] = YEAR_2000 + 60 * step
    result, clauses = judge(probe("a") + reset, counted)
    assert (clauses["timestamps"].verdict, clauses["timestamps"].worst_device) == ("fail", "b")
    assert (result.metrics.readings_mistimed, clauses["no_loss"].verdict) == (50, no_loss)


def test_a_reading_from_the_future_is_not_fresh(judge):
    rows = [row | {"measured_at": row["measured_at"] + 600} for row in probe("a")]
    _, clauses = judge(rows)
    assert outcome(clauses["timestamps"]) == ("fail", 598, "a")


@WITH_AND_WITHOUT_SEQUENCE
def test_an_export_that_ends_mid_drain_is_inconclusive(judge, counted):
    result, clauses = judge([r for r in probe("a") if r["received_at"] < END + 150], counted)
    assert (result.verdict, clauses["live_within"].verdict) == ("inconclusive", "pass")
    assert "too early" in clauses["history_within"].detail


@pytest.mark.parametrize(
    ("rows", "outage"),
    [
        (without(probe("a"), 0, START + HOUR), (START, END)),
        (probe("a"), (END + HOUR, END + 2 * HOUR)),
        (probe("a"), (START, END + 600)),
        (probe("a") + probe("b") + probe("c", until=END + HOUR), (START, END)),
    ],
    ids=["starts late", "nobody was dark", "the stated end is late", "silent again"],
)
def test_what_the_export_cannot_show_does_not_pass(judge, rows, outage):
    assert judge(rows, outage=tuple(map(iso, outage)))[0].verdict == "inconclusive"


@pytest.mark.parametrize(("counted", "verdict"), [(True, "pass"), (False, "inconclusive")])
def test_only_a_sequence_shows_irregular_readings_whole(judge, counted, verdict):
    rows = [r | {"measured_at": r["measured_at"] - r["sequence"] ** 2 % 47} for r in probe("a")]
    rows = [row for row in rows if row["received_at"] > START - HOUR]
    assert judge(rows, counted, fresh_within="2m")[0].verdict == verdict


@pytest.mark.parametrize("has_boot", [True, False])
@pytest.mark.parametrize(
    ("dropped", "verdict"), [(None, "pass"), (99, "inconclusive"), (100, "fail")]
)
def test_a_count_that_restarts(judge, has_boot, dropped, verdict):
    rows = [
        row | {"sequence": n - 100 * (n >= 100)} | ({"boot": int(n >= 100)} if has_boot else {})
        for n, row in enumerate(probe("a"))
        if n != dropped
    ]
    assert judge(rows, counted=True)[1]["no_loss"].verdict == verdict


def test_numbers_given_on_sending_do_not_hide_a_lost_backlog(judge):
    rows = [row | {"sequence": n} for n, row in enumerate(without(probe("a"), START, END))]
    assert judge(rows, counted=True)[0].verdict == "inconclusive"


def test_probes_may_share_one_counter(judge):
    rows = probe("a", "0") + probe("a", "1")
    rows = [row | {"sequence": 2 * row["sequence"] + int(row["channel"])} for row in rows]
    assert judge(rows, counted=True)[0].verdict == "pass"
    assert judge(rows[:100] + rows[101:], counted=True)[0].metrics.readings_lost == 1


def shifted(rows, by):
    return [row | {key: row[key] + by for key in ("measured_at", "received_at")} for row in rows]


def test_times_without_a_zone_pass_only_where_no_zone_could_matter(judge):
    assert judge(probe("a"), zone="", outage=(iso(START, ""), iso(END, "")))[0].verdict == "pass"
    assert "only offset" in judge(probe("a"), zone="")[0].input.notes[0]

    berlin = shifted(probe("a"), 2 * HOUR)
    with pytest.raises(BadInput, match="--timezone"):
        judge(berlin, zone="")
    assert judge(berlin, zone="", timezone="Europe/Berlin")[0].verdict == "pass"

    to_spring = datetime(2026, 3, 28, 22, tzinfo=UTC).timestamp() - START
    outage = (iso(START + to_spring, ""), iso(END + to_spring, ""))
    with pytest.raises(BadInput, match=r"change their clocks.*--timezone"):
        judge(shifted(probe("a"), to_spring), zone="", outage=outage)


def test_each_customer_gets_a_verdict(fleetdrill, tmp_path):
    export = write(tmp_path / "fleet.csv", probe("007") + shifted(probe("7"), 600) + probe("x"))
    (tmp_path / "cuts.csv").write_text(
        f"Device;Start;End;Customer\n007;{iso(START)};{iso(END)};Acme\n"
        f"7;{iso(START + 600)};{iso(END + 600)};Acme\ngone;{iso(START)};{iso(END)};Borg\n"
    )
    done = fleetdrill("sla", export, "--outages", "cuts.csv", "--json", "--out", "out")
    result = json.loads(done.stdout)
    assert (done.returncode, result["kind"]) == (1, "sla")
    assert {c["customer"]: c["verdict"] for c in result["customers"]} == {
        "Acme": "pass",
        "Borg": "fail",
    }
    assert result["input"]["sha256"] == hashlib.sha256(export.read_bytes()).hexdigest()
    assert "are not judged: 1" in done.stderr

    again = fleetdrill("sla", export, "--outages", "cuts.csv", "--out", "out")
    assert "live_within (gone)" in again.stdout
    assert json.loads((tmp_path / "out/result.json").read_text()) == result
    assert (tmp_path / "out/2/result.json").exists()


@pytest.mark.parametrize(
    ("terms", "code"), [('live_within = "off"', 0), ('history_within = "3m"', 1), ("live = 1", 2)]
)
def test_the_contract_sets_the_exit_code(fleetdrill, tmp_path, terms, code):
    export = write(tmp_path / "fleet.csv", probe("a"))
    export.write_text(export.read_text().replace("device", "sim", 1))
    (tmp_path / "terms.toml").write_text(f"[sla]\n{terms}\n")
    options = ("--contract", "terms.toml", "--column", "device=sim")
    assert fleetdrill("sla", export, "--outage", iso(START), iso(END), *options).returncode == code


def counted_as_sent(rows):
    ordered = sorted(rows, key=lambda row: row["measured_at"])
    return [row | {"sequence": number} for number, row in enumerate(ordered)]


def is_dark(row):
    return START <= row["measured_at"] < END


def taken_at(times_s, value=lambda number: 4 + number % 5):
    """Device b's rows at these times, with the backlog in one batch."""
    return [
        {"device": "b", "channel": "0", "measured_at": at, "sequence": number}
        | {"received_at": END + 100 if START <= at < END else at + 2, "value": value(number)}
        for number, at in enumerate(times_s)
    ]


def every(step_s, first_s=START - HOUR, end_s=END + 5 * HOUR):
    return list(range(int(first_s), int(end_s), step_s))


@pytest.mark.parametrize("kept_one_in", [2, 7, 50])
def test_a_message_counter_does_not_vouch_for_a_thinned_backlog(judge, kept_one_in):
    rows = [row for row in probe("a") if not is_dark(row) or row["sequence"] % kept_one_in == 0]
    _, clauses = judge(counted_as_sent(rows), counted=True)
    assert clauses["no_loss"].verdict == "inconclusive"
    assert "skips no number" in clauses["no_loss"].detail


def test_times_do_not_vouch_for_a_series_whose_numbers_skip(judge):
    _, clauses = judge(probe("a")[::2], counted=True)
    assert clauses["no_loss"].verdict == "inconclusive"


@pytest.mark.parametrize("steps_s", [every(60), [at + at**2 % 47 for at in every(60)]])
def test_a_huge_jump_in_a_sequence_is_no_count_of_lost_readings(judge, steps_s):
    rows = [
        r | {"sequence": r["sequence"] + 10**14 * (r["sequence"] > 99)} for r in taken_at(steps_s)
    ]
    result, clauses = judge(rows, counted=True, live_within="5m")
    assert (clauses["no_loss"].verdict, result.metrics.readings_missing) == ("inconclusive", 0)


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("apart_s", [0, 0.001, -0.001, 1, 5, 20])
@pytest.mark.parametrize("which", [slice(100, 101), slice(60, 180), slice(1, None)], ids=str)
def test_copies_under_a_new_number_or_another_time_are_doubles(judge, counted, apart_s, which):
    rows = taken_at(every(60))
    copies = [row | {"measured_at": row["measured_at"] + apart_s} for row in rows[which]]
    result, _ = judge(counted_as_sent(rows + copies), counted)
    assert (result.verdict, result.metrics.readings_duplicated) == ("fail", len(copies))
    assert result.metrics.readings_missing == 0


def test_a_backlog_sent_again_under_later_numbers_is_doubled(judge):
    rows = taken_at(every(60))
    again = [
        row | {"sequence": row["sequence"] + 420, "received_at": END + 6 * HOUR} for row in rows
    ]
    result, _ = judge(rows + again[60:180], counted=True)
    assert (result.metrics.readings_duplicated, result.metrics.readings_mistimed) == (120, 0)


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("code", [-999, -127, 32767, "ERR", "NaN"])
def test_an_error_code_is_not_a_reading(judge, counted, code):
    rows = [row | {"value": code} if is_dark(row) else row for row in probe("a", until=END + 600)]
    result, _ = judge(rows, counted)
    assert (result.verdict, result.metrics.lost_by_cause) == ("fail", {"an error code": 120})


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("last", [END + 360, END + 4.5 * HOUR])
@pytest.mark.parametrize("goes_on_with", [None, -999])
def test_a_device_that_stops_is_not_healthy(judge, counted, last, goes_on_with):
    rows = [
        row if row["measured_at"] < last else row | {"value": goes_on_with} for row in probe("b")
    ]
    _, clauses = judge(probe("a") + [row for row in rows if row["value"]], counted)
    assert outcome(clauses["no_loss"])[::2] == ("inconclusive", "b")
    assert "fell silent" in clauses["no_loss"].detail


def test_a_hole_far_from_the_outage_neither_fails_nor_passes(judge):
    _, clauses = judge(without(probe("a"), END + 4.5 * HOUR, END + 4.6 * HOUR))
    assert (clauses["no_loss"].verdict, clauses["history_within"].verdict) == (
        "inconclusive",
        "pass",
    )


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize(
    ("first", "verdict"),
    [(END + 600, "pass"), (END + 4 * HOUR, "pass"), (END - HOUR, "inconclusive")],
)
def test_a_device_installed_later_is_not_failed(judge, counted, first, verdict):
    assert judge(probe("a") + taken_at(every(60, first)), counted)[0].verdict == verdict


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("at", [START - 1800, START + HOUR, END, END + HOUR])
@pytest.mark.parametrize(("before_s", "after_s"), [(60, 300), (300, 60), (60, 90), (30, 60)])
def test_a_change_of_rate_is_not_loss(judge, counted, at, before_s, after_s):
    rows = taken_at(every(before_s, end_s=at) + every(after_s, at))
    assert judge(rows, counted, live_within="6m")[0].verdict == "pass"
    rows = without(rows, START + 900, START + 1200)
    assert judge(rows, counted, live_within="6m")[1]["no_loss"].verdict == "fail"


@pytest.mark.parametrize(("counted", "verdict"), [(True, "pass"), (False, "inconclusive")])
def test_only_a_sequence_tells_a_slower_hour_from_regular_loss(judge, counted, verdict):
    rows = [r for r in probe("a") if r["sequence"] % 2 or not 200 < r["sequence"] < 260]
    assert judge(counted_as_sent(rows), counted)[0].verdict == verdict


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("ahead_s", [-20, 10, 25, 50])
def test_a_clock_that_is_corrected_at_the_return_is_no_loss_and_no_copy(judge, counted, ahead_s):
    rows = [
        row | {"measured_at": row["measured_at"] + ahead_s * is_dark(row)} for row in probe("a")
    ]
    rows = [row | {"measured_at": row["measured_at"] + ahead_s} for row in rows[:60]] + rows[60:]
    assert judge(rows, counted)[0].verdict == "pass"


@WITH_AND_WITHOUT_SEQUENCE
@pytest.mark.parametrize("seed", range(3))
def test_a_few_seconds_of_jitter_are_steady(judge, counted, seed):
    rng = Random(seed)
    rows = taken_at([at + rng.uniform(0, 8) for at in every(60)], lambda _: 4)
    assert judge(rows, counted)[0].verdict == "pass"
    assert judge(rows[:100] + rows[101:], counted)[0].metrics.readings_lost == 1


def door(seed, grid_s):
    rng = Random(seed)
    times_s = [at for at in every(grid_s) if rng.random() < grid_s / 200]
    return [row | {"channel": "door"} for row in taken_at(times_s, lambda number: number % 2)]


@pytest.mark.parametrize("grid_s", [1, 60, 150])
@pytest.mark.parametrize("beside", [probe("a"), probe("b")], ids=["alone", "with a probe"])
@pytest.mark.parametrize("seed", range(2))
def test_an_event_driven_channel_is_reported_as_that(judge, seed, grid_s, beside):
    result, clauses = judge(beside + door(seed, grid_s))
    assert (result.verdict, result.metrics.readings_missing) == ("inconclusive", 0)
    assert "b/door is unsteady or event-driven" in clauses["no_loss"].detail


def test_a_sequence_shows_whether_an_event_is_missing(judge):
    events = door(0, 1)
    assert judge(probe("b") + events, counted=True)[0].verdict == "pass"
    del events[30]
    assert judge(probe("b") + events, counted=True)[0].metrics.readings_lost == 1
    kept = counted_as_sent([row for row in events if not is_dark(row) or row["sequence"] % 5 == 0])
    assert judge(probe("b") + kept, counted=True)[0].verdict == "inconclusive"


def test_the_headline_gives_the_outage_beside_the_term(judge):
    assert "for an outage of 2 h, where the contract's term is 72 h" in judge(probe("a"))[0].caveats


def test_a_message_counter_does_not_vouch_for_a_series_that_misses_beats_throughout(judge):
    rng = Random(0)
    rows = counted_as_sent([row for row in probe("a") if rng.random() < 0.6])
    assert judge(rows, counted=True, live_within="5m")[0].verdict == "inconclusive"


def test_a_moment_at_a_faster_rate_is_not_doubled(judge):
    rows = taken_at(sorted([*every(60), *every(15, END + 615, END + 660)]), lambda _: 4)
    result, _ = judge(rows)
    assert (result.verdict, result.metrics.readings_duplicated) == ("inconclusive", 0)
