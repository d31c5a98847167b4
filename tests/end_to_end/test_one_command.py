"""`run --export-command`, against a backend that shares no code with ours."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from servers import free_port
from their_side import serving

SCENARIO = """
[fleet]
devices = 2
link = "ethernet"

[firmware]
jitter = "0.1s"
reconnect_max = "0.1s"

[[faults]]
kind = "outage"
at = "0s"
lasts = "2h"

[[faults]]
kind = "excursion"
at = "30m"
lasts = "20m"

[outside]
"""
ACKS = ["--set", "outside.ack.topic=telemetry/{device}/stored", "--set", "outside.ack.field=id"]
BROKEN = shlex.join([sys.executable, "-S", "-c", "raise SystemExit('no table s3cret')"])
# The backend's fault, and options for the drill.
CASES = {
    "sound": ("", ["--set", 'faults.2={kind="excursion", at="119m", lasts="64s"}']),
    "slow": ("messages_per_s=2", ["--set", "backend.tempo=off", "--settle", "1m"]),
    "drops_old": ("drops_old", []),
    "stamps_on_arrival": ("stamps_on_arrival", []),
    "keeps_doubles": ("keeps_doubles", []),
    "pages_old": ("pages_old", []),
    "dies": ("dies=7", []),
    "dies owing acks": ("dies=7", ACKS),
    "no export": ("", ["--export-command", BROKEN]),
    "no alarms": ("", ["--alarms-command", BROKEN]),
}


@pytest.fixture
def drills(fleetdrill, tmp_path):
    """They take real time, so they run side by side."""

    def drill(name):
        fault, options = CASES[name]
        (folder := tmp_path / name).mkdir()
        (folder / "drill.toml").write_text(SCENARIO)
        with serving(folder, "plain", fault) as theirs:
            is_bare = name == "slow"
            done = fleetdrill(
                *("run", folder / "drill.toml", "--broker", theirs.url, "--out", folder / "run"),
                *(
                    "--export-command",
                    theirs.bare_export_command if is_bare else theirs.export_command,
                ),
                *(() if is_bare else ("--alarms-command", theirs.alarms_command)),
                *("--set", "sla.no_loss_for=2h", "--settle", "5s", "--json", *options),
                *["--no-trials"] * (name != "sound"),
            )
        assert done.stdout, done.stderr
        done.result, done.folder = json.loads(done.stdout), folder / "run"
        return done

    def run(*names):
        with ThreadPoolExecutor(len(names)) as pool:
            return list(pool.map(drill, names))

    return run


def clauses_with(verdict, done):
    return {clause["name"] for clause in done.result["clauses"] if clause["verdict"] == verdict}


def test_a_sound_backend_passes_every_clause(drills, fleetdrill):
    (done,) = drills("sound")
    assert done.returncode == 0
    assert len(clauses_with("pass", done)) == len(done.result["clauses"]) == 8
    metrics = done.result["metrics"]
    assert metrics["readings_stored"] == metrics["readings_taken"] >= 2 * 3 * 479
    assert metrics["messages"] > 0
    junit = ElementTree.parse(done.folder / "junit.xml")
    assert {case.get("name") for case in junit.iter("testcase")} >= clauses_with("pass", done)
    assert {part.tag for part in junit.findall(".//testcase/*")} <= {"system-out"}
    again = fleetdrill("audit", done.folder, done.folder / "export.txt", "--out", done.folder)
    assert again.returncode == 0


def test_late_rows_are_waited_for_and_repeated_exports_time_them(drills):
    (done,) = drills("slow")
    assert done.returncode == 0
    assert clauses_with("pass", done) >= {"live_within", "history_within"}
    # Sixteen blocks at two a second.
    assert done.result["metrics"]["history_complete_s"] > 7


def test_a_planted_fault_fails_its_clause(drills):
    wanted = {
        "drops_old": {"no_loss", "history_within"},
        "stamps_on_arrival": {"timestamps"},
        "keeps_doubles": {"no_loss"},
        "pages_old": {"stale_alarms"},
        "dies": {"no_loss", "history_within"},
        # The devices still hold what it never acknowledged.
        "dies owing acks": {"history_within"},
    }
    done = dict(zip(wanted, drills(*wanted), strict=True))
    failed = {name: clauses_with("fail", each) for name, each in done.items()}
    assert failed == wanted
    assert {each.returncode for each in done.values()} == {1}


def test_a_command_that_fails_is_named_and_fails_no_clause(drills):
    for option, done in zip(("export", "alarms"), drills("no export", "no alarms"), strict=True):
        assert (done.returncode, clauses_with("fail", done)) == (3, set())
        assert f"error: --{option}-command (python" in done.stderr
        assert "exited with 1: no table s3cret" in done.stderr
        assert not any(b"s3cret" in file.read_bytes() for file in done.folder.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--export-command", "absent-program x"], "there is no program 'absent-program'"),
        (["--export-command", "PASSWORD=s3cret true"], "'PASSWORD'; it gets no shell"),
        (["--export-command", "true 'x"], "no closing quotation"),
        (["--export-command", " "], "is empty"),
        (["--alarms-command", "true"], "need --export-command"),
        (["--settle", "1m"], "needs --export-command"),
    ],
)
def test_a_bad_command_is_refused_before_the_drill(fleetdrill, options, message):
    nowhere = f"mqtt://127.0.0.1:{free_port()}"
    done = fleetdrill("run", "quarterly", "--set", "outside={}", "--broker", nowhere, *options)
    assert done.returncode == 2
    assert message in done.stderr
