"""A drill's own export, reshaped and damaged as other backends would."""

import json
from datetime import UTC, datetime
from math import inf

import numpy as np
import pytest
from auditing import Drilled, moved, verdicts, write_rows

from fleetdrill.checks.contract import Contract
from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.errors import BadInput
from fleetdrill.exports.audit.alarms import read_alarms
from fleetdrill.exports.audit.fleet import Audit
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.readings import read_export

START = datetime.fromisoformat("2026-06-24T07:50:00Z")
BACK_S = START.timestamp() + 130 * 60
OUTAGE = {"kind": "outage", "at": "10m", "lasts": "2h"}
SCENARIO = {"start": START, "fleet": {"devices": 2}, "sla": {"no_loss_for": "2h"}}
BARE = ("device", "channel", "time", "value", "received_at")
COLUMNS = pytest.mark.parametrize("columns", [BARE, (*BARE, "sequence")], ids=["bare", "counted"])
TIMED = ("no_loss", "live_within", "history_within")
ROW = 700  # in the first device's backlog


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Drilled(tmp_path_factory.mktemp("plain"), SCENARIO | {"faults": [OUTAGE]})


@pytest.fixture
def rows(plain):
    return list(plain.rows)


def named(result):
    return [(finding.kind, finding.row) for finding in result.findings]


def is_about(finding, row):
    apart = datetime.fromisoformat(finding.time) - datetime.fromisoformat(row["time"])
    same_probe = (finding.device, str(finding.channel)) == (row["device"], row["channel"])
    return same_probe and abs(apart.total_seconds()) < 3


def seconds(row, column):
    return datetime.fromisoformat(row[column]).timestamp()


@COLUMNS
def test_a_clock_that_is_off_by_less_than_the_contract_allows_passes(plain, rows, columns):
    drifting = [moved(row, 20 + int(row["sequence"]) / 100) for row in rows]
    assert plain.audit(drifting[::-1], columns).verdict == "pass"
    del drifting[ROW]
    [finding] = plain.audit(drifting, columns).findings
    assert finding.kind == "missing"
    assert is_about(finding, rows[ROW])


@pytest.mark.parametrize("ahead_s", [13, 40])
def test_device_stamps_that_step_back_at_the_resync_pass(plain, rows, ahead_s):
    stamped = [moved(row, ahead_s * (seconds(row, "time") < BACK_S)) for row in rows]
    result = plain.audit(stamped, BARE)
    assert result.verdict == "pass"
    assert result.metrics.max_time_error_s == pytest.approx(ahead_s, abs=1)


@COLUMNS
@pytest.mark.parametrize(
    ("change", "kind", "line"),
    [
        (lambda row: [], "missing", None),
        (lambda row: [row | {"value": -999}], "missing", None),
        (lambda row: [row, row], "doubled", ROW + 3),
        (lambda row: [row, moved(row, 2)], "doubled", ROW + 3),
        (lambda row: [row | {"value": float(row["value"]) + 0.01}], "altered", ROW + 2),
        (lambda row: [moved(row, 90)], "mistimed", ROW + 2),
        (lambda row: [moved(row, -26 * 365 * 86400)], "mistimed", ROW + 2),
    ],
)
def test_one_wrong_row_is_named(plain, rows, columns, change, kind, line):
    result = plain.audit([*rows[:ROW], *change(rows[ROW]), *rows[ROW + 1 :]], columns)
    assert (result.verdict, named(result)) == ("fail", [(kind, line and f"line {line}")])
    assert is_about(result.findings[0], rows[ROW])


def test_a_copy_of_an_equal_neighbour_does_not_hide_a_loss(plain, rows):
    row = next(n for n in range(ROW, len(rows)) if rows[n]["value"] == rows[n + 3]["value"])
    rows[row] = rows[row + 3]
    assert {kind for kind, _ in named(plain.audit(rows, BARE))} == {"missing", "doubled"}
    rows[row] = moved(rows[row], 1)
    result = plain.audit(rows, BARE)
    assert (result.verdict, result.findings[0].kind) == ("inconclusive", "displaced")


def test_an_export_in_the_wrong_zone_is_mistimed_throughout(plain, rows):
    metrics = plain.audit([moved(row, 3600) for row in rows[1:]], BARE).metrics
    assert (metrics.readings_mistimed, metrics.readings_lost) == (len(rows) - 1, 1)


def test_a_time_must_be_within_the_bound_that_its_row_states(plain, rows):
    rows[ROW] = moved(rows[ROW], 5)
    assert plain.audit(rows, BARE).verdict == "pass"
    assert verdicts(plain.audit(rows), "no_loss", "timestamps") == ("pass", "fail")


@pytest.mark.parametrize("field", ["value", "channel"])
def test_a_row_that_matches_nothing(plain, rows, field):
    result = plain.audit([rows[ROW] | {field: "77"}, *rows], BARE)
    assert (result.verdict, named(result)) == ("fail", [("unmatched", "line 2")])


def test_rows_of_other_devices_are_counted_and_left_out(plain, rows):
    result = plain.audit([rows[ROW] | {"device": "other"}] * 2 + rows, BARE)
    assert result.verdict == "pass"
    assert result.notes[0].endswith("such as other, are left out: 2.")


@pytest.mark.parametrize("off_s", [0, 40])
@pytest.mark.parametrize("names", ["123", ("ds18b20-0", "ds18b20-1", "ds18b20-2"), "zyx"], ids=str)
def test_channels_with_other_names_are_paired_by_their_values(plain, rows, names, off_s):
    renamed = [moved(row, off_s) | {"channel": names[int(row["channel"])]} for row in rows]
    assert plain.audit(renamed, BARE).verdict == "pass"
    del renamed[ROW]
    assert named(plain.audit(renamed, BARE)) == [("missing", None)]


def test_swapped_probes_are_altered(plain, rows):
    swapped = [row | {"channel": "102"[int(row["channel"])]} for row in rows]
    assert verdicts(plain.audit(swapped), "no_loss") == ("fail",)


def test_a_store_that_rounds_needs_a_tolerance(plain, rows):
    rounded = [row | {"value": f"{float(row['value']):.1f}"} for row in rows]
    assert plain.audit(rounded, BARE).verdict == "fail"
    assert plain.audit(rounded, BARE, tolerance=0.05).verdict == "pass"


def test_arrival_times_decide_the_timing_clauses(plain, rows):
    def timed(rows, columns=BARE):
        return verdicts(plain.audit(rows, columns), *TIMED)

    assert timed(rows, BARE[:-1]) == ("pass", "inconclusive", "inconclusive")
    late = [*rows[:ROW], moved(rows[ROW], 4 * 3600, "received_at"), *rows[ROW + 1 :]]
    assert timed(late) == ("pass", "pass", "fail")
    assert timed([moved(row, 70, "received_at") for row in rows])[1] == "fail"
    assert timed([moved(row, -30, "received_at") for row in rows])[1] == "inconclusive"
    in_the_dark = [row | {"received_at": row["time"]} for row in rows]
    assert timed(in_the_dark) == ("pass", "inconclusive", "inconclusive")


@pytest.mark.parametrize("row_takes_s", [0, 3e-5, 4e-4, 0.02])
def test_rows_stamped_as_each_is_inserted_are_mistimed_and_not_lost(plain, rows, row_takes_s):
    stamped, free_s = [], 0
    for row in sorted(rows, key=lambda row: row["received_at"]):
        free_s = max(free_s, seconds(row, "received_at")) + row_takes_s
        stamp = datetime.fromtimestamp(free_s, UTC).isoformat(timespec="milliseconds")
        stamped.append(row | {"time": stamp, "received_at": stamp})
    result = plain.audit(stamped, BARE)
    assert result.metrics.readings_missing == result.metrics.readings_duplicated == 0
    # Without sample numbers, a row that is out of step might be a copy that hides a loss.
    assert verdicts(result, "timestamps", "no_loss") == ("fail", "inconclusive")


def test_rows_that_are_only_late_are_not_lost(plain, rows):
    def timed(rows, **given):
        return verdicts(plain.audit(rows, **given), *TIMED)

    early = [row for row in rows if row["received_at"] < "2026-06-24T09"]
    assert timed(early) == ("inconclusive",) * 3
    assert timed(early, observed_until_s=BACK_S + 5 * 3600) == ("fail",) * 3
    live = [row for row in rows if seconds(row, "received_at") - seconds(row, "time") < 60]
    assert timed(live) == ("fail", "pass", "fail")
    assert timed(live, observed_until_s=BACK_S + 3600) == ("inconclusive", "pass", "inconclusive")


def test_an_empty_store_has_lost_everything(plain):
    run = RunFolder(plain.folder)
    result = Audit(run.drill(), run.truth()).judge(None).result
    assert (result.verdict, result.metrics.readings_lost) == ("fail", len(plain.rows))


@pytest.mark.parametrize(
    ("earlier_s", "later_s", "verdict"),
    [(5, 5, "pass"), (inf, 5, "pass"), (90, 90, "inconclusive"), (-70, 90, "fail")],
)
def test_arrivals_that_are_only_bounded(plain, rows, earlier_s, later_s, verdict):
    arrived_s = np.array([seconds(row, "received_at") for row in rows])
    between_s = arrived_s - earlier_s, arrived_s + later_s
    result = plain.audit(rows, BARE[:-1], arrived_between_s=between_s)
    assert verdicts(result, *TIMED) == ("pass", verdict, "pass")


def test_an_export_that_cannot_be_compared_is_bad_input(plain, rows):
    with pytest.raises(BadInput, match="none of this run's devices"):
        plain.audit([row | {"device": "other"} for row in rows])
    with pytest.raises(BadInput, match="3 probes"):
        plain.audit(rows, ("device", "time", "value"))


def test_the_command_takes_its_options(fleetdrill, plain, rows, tmp_path):
    live = [row for row in rows if seconds(row, "received_at") - seconds(row, "time") < 60]
    export = write_rows(tmp_path / "a.csv", [r | {"value": float(r["value"]) + 0.4} for r in live])
    (tmp_path / "alarms.csv").write_text("device,raised_at\n")
    options = ("--tolerance", 0.5, "--exported-at", "2026-06-24T11:00:00Z", "--customer", "Acme")
    done = fleetdrill("audit", plain.folder, export, *options, "--alarms", "alarms.csv", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["customer"], result["metrics"]["alarms"]) == (3, "Acme", 0)
    assert "--tolerance" in fleetdrill("audit", plain.folder, export, "--tolerance=nan").stderr


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    channels = [
        {"name": "air", "unit": "C", "step": 0.1, "low": 2, "high": 8},
        {"name": "humidity", "unit": "%RH", "step": 0.5},
        {"name": "door", "unit": "", "step": 1},
        {"name": "battery", "unit": "V", "step": 0.01},
    ]
    groups = [{"name": "old", "devices": 1}, {"name": "new", "devices": 1, "channels": channels}]
    failure = {"kind": "probe_failure", "at": "30m", "lasts": "20m", "probe": 1}
    cut = {"kind": "power_cut", "at": "70m", "lasts": "10s"}
    scenario = SCENARIO | {"groups": groups, "faults": [OUTAGE, failure, cut]}
    return Drilled(tmp_path_factory.mktemp("mixed"), scenario, trials=True)


@pytest.mark.parametrize("columns", [None, BARE, (*BARE, "unit")], ids=str)
@pytest.mark.parametrize("failed", ["", -999, None], ids=["empty", "a code", "no row"])
def test_any_channel_a_failed_probe_and_a_power_cut_are_as_in_the_run(mixed, columns, failed):
    assert any(not row["value"] for row in mixed.rows)
    rows = [row | {"value": row["value"] or failed} for row in mixed.rows]
    result = mixed.audit([row for row in rows if row["value"] is not None], columns)
    assert result.verdict == mixed.result.verdict == "pass"
    for own, drilled in zip(result.groups, mixed.result.groups, strict=True):
        assert (own.name, own.metrics.readings_stored) == (
            drilled.name,
            drilled.metrics.readings_stored,
        )
        in_ram = own.metrics.readings_lost_to_power_cuts
        assert in_ram == drilled.metrics.readings_lost_to_power_cuts > 0


def test_the_runs_trials_count_under_the_contract_that_they_can_speak_for(mixed):
    def buffer(result):
        return next(clause for clause in result.clauses if clause.name == "buffer_holds")

    result = mixed.audit()
    assert (result.trials, buffer(result)) == (mixed.result.trials, buffer(mixed.result))
    longer = mixed.audit(contract=Contract(no_loss_for="9h"))
    assert (longer.trials, buffer(longer).verdict) == ([], "not_checked")
    assert "for an outage of 2 h, where the contract's term is 9 h" in longer.caveats
    stricter = mixed.audit(contract=Contract(no_loss_for="2h", power_cut_loss="14m"))
    [clause] = [clause for clause in stricter.clauses if clause.name == "power_cut_loss"]
    assert (clause.verdict, clause.tested_by[-5:]) == ("fail", "trial")


def test_an_outside_backends_load_comes_from_the_run(plain):
    run = RunFolder(plain.folder).drill()
    run.scenario["outside"], run.metrics.peak_lag_s = {}, None
    peak = run.metrics.peak_messages_per_s
    for limit, verdict in (peak, "pass"), (peak / 2, "fail"):
        terms = Contract(no_loss_for="2h", peak_messages_per_s=limit, peak_lag="1m")
        audit = Audit(run, RunFolder(plain.folder).truth(), terms)
        export = write_rows(plain.folder / "theirs.csv", plain.rows)
        result = audit.judge(read_export(export, audit.needs, TableOptions())).result
        assert verdicts(result, "peak_messages_per_s", "peak_lag") == (verdict, "not_checked")
        assert (result.verdict, result.metrics.peak_messages_per_s) == (verdict, peak)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """One excursion in the dark, and one after the return."""
    excursions = [
        {"kind": "excursion", "at": at, "lasts": "10m", "probe": 1} for at in ("30m", "150m")
    ]
    scenario = SCENARIO | {"fleet": {"devices": 1}, "faults": [OUTAGE, *excursions]}
    return Drilled(tmp_path_factory.mktemp("warm"), scenario)


@pytest.mark.parametrize(
    "columns",
    [("device", "raised_at"), ("device", "raised_at", "channel"), ("device", "raised_at", "time")],
    ids=str,
)
@pytest.mark.parametrize(
    ("paged", "stale", "missed"),
    [
        ("in time", "pass", "pass"),
        ("at each reading", "pass", "pass"),
        ("for the backlog too", "fail", "pass"),
        ("three minutes on", "pass", "fail"),
        ("never", "pass", "fail"),
    ],
)
def test_their_alarms_decide_the_alarm_clauses(warm, tmp_path, columns, paged, stale, missed):
    out = [row | {"raised_at": row["received_at"]} for row in warm.rows if float(row["value"]) > 8]
    online = [row for row in out if seconds(row, "time") > BACK_S]
    alarms = {
        "in time": online[:1],
        "at each reading": online,
        "for the backlog too": [out[0], online[0]],
        "three minutes on": online[12:13],
        "never": [],
    }[paged]
    table = write_rows(tmp_path / "alarms.csv", alarms, columns)
    result = warm.audit(alarms=read_alarms(table, TableOptions()))
    assert verdicts(result, "stale_alarms", "missed_alarms") == (stale, missed)
    assert result.metrics.alarms == len(alarms)


@pytest.mark.parametrize(
    ("at", "stale", "missed"), [("30m", "pass", "not_checked"), ("150m", "not_checked", "fail")]
)
def test_a_backend_that_never_alarms_passes_only_what_an_excursion_tested(
    tmp_path, at, stale, missed
):
    faults = [OUTAGE, {"kind": "excursion", "at": at, "lasts": "10m"}]
    drilled = Drilled(tmp_path, SCENARIO | {"fleet": {"devices": 1}, "faults": faults})
    (tmp_path / "alarms.csv").write_text("device,raised_at\n")
    result = drilled.audit(alarms=read_alarms(tmp_path / "alarms.csv", TableOptions()))
    assert verdicts(result, "stale_alarms", "missed_alarms") == (stale, missed)


def test_an_alarm_on_another_channel_is_not_the_one_that_was_due(warm, tmp_path):
    row = next(r for r in warm.rows if float(r["value"]) > 8 and seconds(r, "time") > BACK_S)
    alarm = {"device": row["device"], "channel": 0, "raised_at": row["received_at"]}
    alarms = read_alarms(write_rows(tmp_path / "alarms.csv", [alarm]), TableOptions())
    assert verdicts(warm.audit(alarms=alarms), "missed_alarms") == ("fail",)
    assert verdicts(warm.audit(), "stale_alarms", "missed_alarms") == ("not_checked",) * 2


def test_a_power_cut_excuses_only_what_was_in_ram(tmp_path):
    cut = {"kind": "power_cut", "at": "70m", "lasts": "10s"}
    scenario = SCENARIO | {"firmware": {"block_every": "2m"}, "faults": [OUTAGE, cut]}
    drilled = Drilled(tmp_path, scenario)
    sealed = next(row for row in drilled.rows if row["time"] > "2026-06-24T08:52")
    assert drilled.audit().verdict == "pass"
    assert verdicts(drilled.audit([r for r in drilled.rows if r is not sealed]), "no_loss") == (
        "fail",
    )


def test_alarms_listed_before_the_backlog_came_decide_nothing(warm, tmp_path):
    alarms = read_alarms(
        write_rows(tmp_path / "none.csv", [], ("device", "raised_at")), TableOptions()
    )
    early = [row for row in warm.rows if seconds(row, "received_at") < BACK_S]
    result = warm.audit(early, alarms=alarms, observed_until_s=BACK_S)
    assert verdicts(result, "stale_alarms", "missed_alarms") == ("inconclusive",) * 2


def test_probes_in_columns_and_in_fahrenheit(plain):
    samples = {}
    for row in plain.rows:
        own = samples.setdefault((row["device"], row["time"]), {name: row[name] for name in BARE})
        own[f"Probe {int(row['channel']) + 1} (°F)"] = float(row["value"]) * 1.8 + 32
    columns = ("device", "time", "received_at", *(f"Probe {n} (°F)" for n in "123"))
    assert plain.audit(list(samples.values()), columns).verdict == "pass"
