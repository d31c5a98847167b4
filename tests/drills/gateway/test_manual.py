"""The commands of docs/gateways.md, with a short hold. test_bench.py runs the relay's own."""

import json
import shlex
import tomllib

from gateways import write_toml
from manual import ROOT, blocks
from servers import find_program

from fleetdrill.drills.gateway.program import read_program

PAGE = ROOT / "docs/gateways.md"


def commands(block):
    return [shlex.split(line)[2:] for line in blocks(PAGE, "console")[block].splitlines()]


def test_the_first_drill_fails_as_the_manual_says(fleetdrill, tmp_path):
    find_program("mosquitto")
    init, run = commands(0)
    (tmp_path / "outage.toml").write_text(blocks(PAGE, "toml")[0])
    assert fleetdrill(*init).returncode == 0
    program = tomllib.loads((tmp_path / "mosquitto.toml").read_text()) | {"hold": "1s"}
    program["files"]["bridge.conf"] += "restart_timeout 1\n"
    write_toml(tmp_path / "mosquitto.toml", program)
    quick = "--set=fleet.link=ethernet", "--set=fleet.sample_every=4s", "--settle=1s"
    done = fleetdrill(*run, *quick, "--no-trials", "--out=run")
    assert done.returncode == 1, done.stderr
    assert "kept the oldest 1,000 messages" in done.stdout
    assert "8 h compressed to" in done.stdout
    assert "kept the oldest 1,000 messages" in (tmp_path / "run/report.html").read_text()
    assert "<failure" in (tmp_path / "run/junit.xml").read_text()
    assert " running" in (tmp_path / "run/logs/dev-000001.log").read_text()
    assert read_program(tmp_path / "run/program.toml").hold == 1
    assert (
        "jitter"
        not in json.loads((tmp_path / "run/result.json").read_text())["scenario"]["firmware"]
    )


def test_the_bench_commands_are_understood(fleetdrill):
    for command in commands(1):
        assert fleetdrill(*command, "--help").returncode == 0


def test_the_program_file_is_valid(tmp_path):
    _, text = blocks(PAGE, "toml")
    (tmp_path / "example.toml").write_text(text)
    assert read_program(tmp_path / "example.toml").feed == "mqtt"
