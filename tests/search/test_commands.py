import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
import tomli_w
from searching import SMALL

from fleetdrill.errors import CouldNotRun
from fleetdrill.extras import require_extra


@pytest.fixture(autouse=True)
def scenario_and_cache(tmp_path, monkeypatch):
    (tmp_path / "small.toml").write_text(tomli_w.dumps(SMALL))
    monkeypatch.setenv("FLEETDRILL_CACHE", str(tmp_path / "cache"))


def test_what_tune_prints_can_be_pasted_into_run(fleetdrill, tmp_path):
    tune = ("tune", "small.toml", "--trials", 4, "--workers", 1)
    first = fleetdrill(*tune, "--json", "--out", "tuned")
    assert first.returncode == 0, first.stderr
    result = json.loads(first.stdout)
    assert result == json.loads((tmp_path / "tuned" / "result.json").read_text())
    assert (result["kind"], len(result["trials"])) == ("tune", 4)
    assert (tmp_path / "tuned" / "report.html").is_file()

    printed = fleetdrill(*tune).stdout
    assert "Drills computed: 0;" in printed
    pasted = shlex.split(next(line for line in printed.splitlines() if line.startswith("--set")))
    assert pasted[1::2] == [f"{key}={value}" for key, value in result["best"].items()]
    assert fleetdrill("run", "small.toml", "--virtual", *pasted).returncode == 0


def test_limits_and_sweep_exit_as_their_drills_do(fleetdrill):
    limits = fleetdrill("limits", "small.toml", "--only", "devices", "--workers", 1)
    assert limits.returncode == 1
    assert "Largest fleet" in limits.stdout
    sweep = fleetdrill("sweep", "small.toml", "--vary", "fleet.devices=2,3", "--workers", 1)
    assert sweep.returncode == 0
    assert "2 of 2 drills pass" in sweep.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep small.toml", "nothing to sweep"),
        ("tune small.toml --vary firmware.jiter=0s..1m", "did you mean 'jitter'"),
        ("limits small.toml --only outage --devices 1..9", "leaves devices out"),
        ("sweep small.toml --seeds 1,2 --cache small.toml", "cannot keep attempts"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_result(fleetdrill, tmp_path, arguments, message):
    done = fleetdrill(*arguments.split(), "--out", "out")
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(CouldNotRun, match=r"fleetdrill\[tune\]"):
        require_extra("tune", "tune")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_search_that_is_stopped_leaves_no_child(tmp_path, stop):
    command = "-P -m fleetdrill sweep small.toml --vary fleet.devices=1,20000 --workers 1"
    with subprocess.Popen(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as search:
        assert "fleet.devices=1" in search.stderr.readline()
        children = psutil.Process(search.pid).children()
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if stop == signal.SIGINT else os.kill)(search.pid, stop)
        # Every child holds standard error open for as long as it lives.
        _, errors = search.communicate(timeout=30)
    assert children
    assert "Traceback" not in errors
    assert len(list((tmp_path / "cache").iterdir())) == 1
