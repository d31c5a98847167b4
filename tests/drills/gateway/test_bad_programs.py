import signal
import subprocess
import sys
import time

import psutil
import pytest
from drilling import fault
from gateways import drill_program, python_program, scenario_table, write_toml
from processes import is_alive

from fleetdrill.drills.gateway.process import MAX_LOG_BYTES
from fleetdrill.errors import BadInput

SCENARIO = scenario_table(fault("outage", lasts="1m"))
# A child in its own session, whose parent is gone, and one that only ignores SIGTERM.
FAMILY = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for leaves in (True, False):
    if not os.fork():
        if leaves and (os.setsid() or os.fork()):
            os._exit(0)
        open(os.environ["IDS"], "a").write(f"{os.getpid()}\\n")
        time.sleep(120)
        os._exit(0)
open(os.environ["IDS"], "a").write(f"{os.getpid()}\\n")
for line in sys.stdin: send(line)
"""


def shell(script, **keys):
    return {"command": ["sh", "-c", script], "feed": "stdin", "ready_within": "1s", **keys}


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ({"command": ["no-such-gateway"]}, "cannot run 'no-such-gateway'"),
        (shell("echo bad config >&2; exit 7", ready_within="1m"), "status 7.*\n  bad config"),
        (shell("sleep 60 &", ready_within="1m"), "in the foreground. It printed nothing"),
        (shell("", setup=["sh", "-c", "echo no cc; false"], ready_within="1m"), "setup.*\n  no cc"),
        (shell("", setup=["sleep", "60"]), "did not finish its setup within 1 s"),
        (shell("sleep 60"), "canary within 1 s.*did not read its standard input"),
        (shell("sleep 60", feed="mqtt"), "canary.*did not take a message on {feed_port}"),
        (shell("sleep 60", feed="subscribe"), "canary.*did not subscribe"),
        (shell("cat", ready_within="3s"), 'canary.*never dialled {relay_port}.*\n  {"id"'),
        (shell("", files={"a": "", "a/b": ""}), "files.a/b"),
        (python_program("for _ in range(20): send(input())\nos._exit(3)"), "exited with status 3"),
    ],
)
def test_the_message_says_what_the_program_did(program, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        drill_program(tmp_path, program, SCENARIO)


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        (scenario_table(fleet={"devices": 201}), "201 copies .* the limit is 200"),
        (scenario_table(fleet={"devices": 199}), "204 copies of the program with its trials"),
        (scenario_table(fault("outage", lasts="10d")), "864,000 messages; the limit is 500,000"),
        (scenario_table(fault("bit_rot")), "faults.0: bit_rot cannot be played"),
        (scenario_table(outside={}), r"cannot go with \[outside\]"),
    ],
)
def test_what_cannot_be_played_is_refused(scenario, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        drill_program(tmp_path, shell("false"), scenario, trials=True)


def test_only_the_end_of_a_log_is_kept(tmp_path):
    code = "print('x' * 500_000, 'end', flush=True)\nfor line in sys.stdin: send(line)"
    drill_program(tmp_path, python_program(code), SCENARIO, folder=tmp_path)
    log = (tmp_path / "logs/dev-000001.log").read_bytes()
    assert len(log) == MAX_LOG_BYTES
    assert log.endswith(b"x end\n")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the process group is killed")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_the_drill(stop, tmp_path):
    (ids := tmp_path / "ids").touch()
    (scratch := tmp_path / "scratch").mkdir()
    write_toml(tmp_path / "s.toml", SCENARIO)
    write_toml(tmp_path / "p.toml", python_program(FAMILY, env={"IDS": str(ids)}))
    command = "run", "s.toml", "--program", "p.toml", "--no-trials", "--out", "run"
    with subprocess.Popen(
        ["env", f"TMPDIR={scratch}", sys.executable, "-P", "-m", "fleetdrill", *command],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as drill:
        while len(ids.read_text().split()) < 3 and drill.poll() is None:
            time.sleep(0.05)
        family = [psutil.Process(int(each)) for each in ids.read_text().split()]
        drill.send_signal(stop)
        assert b"Traceback" not in drill.communicate(timeout=60)[1]
    assert len(family) == 3
    assert drill.returncode not in (0, 1)
    if stop == signal.SIGKILL:
        psutil.wait_procs(family, timeout=30)
    else:
        assert not (tmp_path / "run").exists()
        assert not any(scratch.iterdir())
    assert not any(map(is_alive, family))
