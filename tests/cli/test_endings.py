"""However a command ends, its exit code is right and it leaves nothing half done."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
from processes import is_alive

from fleetdrill import __version__
from fleetdrill.cli.main import JOBS

COMMAND = sys.executable, "-P", "-m", "fleetdrill"
TINY = "quarterly", "--set=fleet.devices=1", "--set=faults.0.lasts=30m", "--set=sla.no_loss_for=1h"
OUTAGE = "--outage", "2026-09-24T08:04:00Z", "2026-09-24T08:34:00Z"
WRITERS = {
    "run": ("run", *TINY, "--virtual"),
    "audit": ("audit", "{}/run", "{}/short.csv"),
    "sla": ("sla", "{}/short.csv", *OUTAGE),
    "records": ("records", "{}/short.csv"),
    "compare": ("compare", "{}/run", "{}/run"),
    "sweep": ("sweep", *TINY, "--vary", "firmware.jitter=1s", "--workers=1", "--cache={}/cache"),
}
CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b\u202e\r\nPASS"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with a run and its export."""
    folder = tmp_path_factory.mktemp("made")
    subprocess.run([*COMMAND, *WRITERS["run"], "--out=run"], cwd=folder, check=True)
    # So that the first file which a sweep must write is its report.
    sweep = [word.format(folder) for word in WRITERS["sweep"]]
    subprocess.run([*COMMAND, *sweep], cwd=folder, check=True)
    export = subprocess.check_output([*COMMAND, "export", "run"], cwd=folder)
    (folder / "export.csv").write_bytes(export)
    # Reading a table may copy it, and this one fits where a report does not.
    (folder / "short.csv").write_bytes(b"".join(export.splitlines(keepends=True)[:5]))
    return folder


@pytest.mark.parametrize(
    ("words", "exit_code"),
    [
        (WRITERS["run"], 0),
        ((*WRITERS["run"], "--set=sla.live_within=1ms", "--json"), 1),
        (("run", "nothing"), 2),
        (("export", "{}/run"), 0),
        (("--help",), 0),
    ],
)
def test_a_reader_that_has_gone_changes_no_exit_code(fleetdrill, made, words, exit_code):
    reader, writer = os.pipe()
    os.close(reader)
    words = [word.format(made) for word in words]
    done = fleetdrill(*words, capture_output=False, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == exit_code


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_output_that_found_no_room_is_not_taken_for_delivered(fleetdrill):
    with open("/dev/full", "w") as full:
        done = fleetdrill("scenarios", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 3
    assert done.stderr == "fleetdrill: cannot write to standard output: No space left on device\n"


@pytest.mark.parametrize("command", [*WRITERS, "init"])
def test_a_full_disk_gets_one_message_and_keeps_nothing(fleetdrill, made, tmp_path, command):
    words = [word.format(made) for word in WRITERS.get(command, ())]
    done = fleetdrill(
        *([*words, "--out=results/new"] if words else [command]),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.splitlines()[-1].startswith("fleetdrill: cannot write ")
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("number", "on_ctrl_c"),
    [
        (signal.SIGINT, signal.SIG_DFL),
        (signal.SIGTERM, signal.SIG_DFL),
        # As in a shell's background job.
        (signal.SIGTERM, signal.SIG_IGN),
    ],
)
def test_a_signal_leaves_no_child_and_no_folder(tmp_path, number, on_ctrl_c):
    with subprocess.Popen(
        [*COMMAND, "run", *TINY, "--real-time"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, on_ctrl_c),
    ) as drill:
        process = psutil.Process(drill.pid)
        while drill.poll() is None and not process.net_connections():
            time.sleep(0.05)
        (broker,) = process.children()
        drill.send_signal(number)
        errors = drill.communicate(timeout=60)[1]
    assert drill.returncode == 128 + number
    assert "Traceback" not in errors
    assert not is_alive(broker)
    assert not list(tmp_path.iterdir())


def test_a_real_time_run_tells_a_log_how_far_it_is(tmp_path):
    command = *COMMAND, "run", *TINY, "--real-time"
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as drill:
        line = drill.stderr.readline()
        drill.terminate()
    assert " into the drill (" in line


def on_a_terminal(folder, *words):
    screen, device = pty.openpty()
    environment = os.environ | {"NO_COLOR": "1", "TERM": "dumb"}
    shown = b""
    with subprocess.Popen(
        [*COMMAND, *words], cwd=folder, stdout=device, stderr=device, env=environment
    ):
        os.close(device)
        try:
            while chunk := os.read(screen, 65536):
                shown += chunk
        except OSError:  # how Linux says that the other side has closed
            pass
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    "words",
    [
        ("sla", "named.csv", "--contract=strict.toml", *OUTAGE),
        ("sla", "named.csv", "--contract=strict.toml", *OUTAGE, "--json"),
        ("records", "named.csv"),
        ("run", CONTROLS + ".toml", "--virtual"),
    ],
)
def test_control_characters_never_reach_a_terminal(made, tmp_path, words):
    export = (made / "export.csv").read_text().replace("dev-000001", f'"a{CONTROLS}"')
    (tmp_path / "named.csv").write_text(export)
    (tmp_path / "strict.toml").write_text('sla.live_within = "1ms"')
    (tmp_path / f"{CONTROLS}.toml").write_text("fleet.devices = 0")
    shown = on_a_terminal(tmp_path, *words)
    assert "\\u001b" in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e\r")
    if "--json" in words:
        clauses = json.loads(shown[shown.index("{") : shown.rindex("}") + 1])["clauses"]
        assert any(CONTROLS[:-6] in (clause["worst_device"] or "") for clause in clauses)


def test_help_puts_every_command_under_a_job_and_loads_no_heavy_library(fleetdrill):
    done = fleetdrill("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    headings = [line[:-1] for line in done.stdout.splitlines() if line.endswith(":")]
    assert len(headings) > 5
    assert set(headings) <= {"Options", *JOBS}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "duckdb", "rich", "jinja2"}


def test_version(fleetdrill):
    assert fleetdrill("--version").stdout == f"fleetdrill {__version__}\n"
