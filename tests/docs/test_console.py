"""The manual's `console` blocks need servers or minutes: they run on free ports and few devices."""

import re
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest
from databases import wait_for
from manual import PAGES, ROOT, WITH_OUR_COMMANDS, blocks
from servers import find_program, free_port
from stack import settings, stored

THREE_DEVICES = "--set=fleet.devices=3", "--set=sla.no_loss_for=1h"
# How many blocks of each page the tests below run.
COVERED = {
    "README": 1,
    "gateways": 2,  # in tests/drills/gateway
    "incident": 1,
    "plugins": 1,
    "reports": 1,
    "service": 4,
    "tuning": 1,
    "your-backend": 2,
}


def page_named(name):
    return next(page for page in PAGES if page.stem == name)


def commands(name, block=0, addresses=()):
    text = blocks(page_named(name), "console")[block].replace("\\\n", " ")
    for usual, ours in dict(addresses).items():
        assert usual in text
        text = text.replace(usual, ours)
    return [shlex.split(line.removeprefix("$ "), comments=True) for line in text.splitlines()]


@pytest.fixture
def typed(tmp_path):
    def run(command, *more, exit_code=0, **environment):
        done = subprocess.run(
            [*command, *more],
            cwd=tmp_path,
            env=WITH_OUR_COMMANDS | environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == exit_code, done.stdout + done.stderr
        return done.stdout

    return run


def test_no_block_is_left_out():
    found = {page.stem: len(blocks(page, "console")) for page in PAGES}
    assert {name: count for name, count in found.items() if count} == COVERED


def test_the_readme_shows_what_its_drill_prints(typed):
    def recipe(command):
        last_line = typed(command, "--dry-run", "--no-print-directory", "-C", ROOT).splitlines()[-1]
        return shlex.split(last_line.removeprefix(".venv/bin/"))

    find_program("make")
    drill, test = commands("README")
    assert recipe(test)[0] == "pytest"
    (shown,) = blocks(page_named("README"), "text")
    verdicts = r"^(\w+) +(PASS|FAIL|\w+:)"
    printed = re.findall(verdicts, typed(recipe(drill)), re.M)
    assert printed == re.findall(verdicts, shown, re.M)
    assert len(printed) == 9


def test_the_incident_and_its_picture(typed, tmp_path):
    old, new, compare = commands("incident")
    typed(old, *THREE_DEVICES, exit_code=1)
    typed(new, *THREE_DEVICES)
    assert "firmware.queue" in typed(compare)

    *runs, draw = commands("reports")
    assert runs == [old, new]
    find_program("chromium")
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (tmp_path / "docs").mkdir()
    typed(draw)
    assert (tmp_path / draw[-1]).read_bytes().startswith(b"\x89PNG")


def test_drilling_your_own_backend(their_backend, brisk_options, typed, tmp_path):
    (tmp_path / "own_backend.toml").write_text(blocks(page_named("your-backend"), "toml")[0])
    with their_backend("plain") as theirs:
        (tmp_path / "export.sh").write_text(f"#!/bin/sh\n{theirs.export_command}\n")
        (tmp_path / "export.sh").chmod(0o755)
        (run,) = commands("your-backend", 0, {"mqtt://localhost": theirs.url})
        assert typed(run, *brisk_options, "--set=faults.0.lasts=30m").startswith("PASS")


def test_an_encoder_and_an_export_by_hand(their_backend, brisk_options, typed, tmp_path):
    (tmp_path / "own_backend.toml").write_text(blocks(page_named("your-backend"), "toml")[0])
    shutil.copy(ROOT / "examples/binary_encoder.py", tmp_path)
    with their_backend("binary") as theirs:
        (run,) = commands("plugins", 0, {"mqtt://localhost": theirs.url})
        typed(run, *brisk_options, "--set=faults.0.lasts=30m", exit_code=3)
    shutil.copy(theirs.export, tmp_path)
    assert typed(commands("your-backend", 1)[0]).startswith("PASS")


def test_the_service_and_its_tempo(launch, typed, tmp_path):
    broker, backend, fleet = (command[1:] for command in commands("service"))
    port = free_port()
    where = {"FLEETDRILL_BROKER": f"mqtt://127.0.0.1:{port}"}
    launch(*broker, "--port", port)
    launch(*backend, environment=where).said("serving")
    launch(*fleet, *settings(fleet__devices=2), environment=where)
    url = f"sqlite:///{tmp_path / 'fleetdrill.sqlite'}"
    wait_for(lambda: stored(url, "SELECT count(*) FROM blocks") >= 16, "two hours of history")

    show, *orders = commands("service", 1)
    for order, shown in zip(orders, ("0.5 ", "paused", "10 "), strict=True):
        typed(order, **where)
        assert shown in typed(show, **where)


def test_a_drill_on_the_real_stack(mosquitto, redis, postgres_url, typed):
    addresses = {
        "mqtt://127.0.0.1": mosquitto.url,
        "redis://127.0.0.1": redis.url,
        "postgresql://127.0.0.1/fleetdrill": postgres_url,
    }
    (run,) = commands("service", 2, addresses)
    assert typed(run, *THREE_DEVICES).startswith("PASS")


def test_compose_finds_its_secrets(typed, tmp_path):
    """No container engine is assumed, so `up` gives way to `config`."""
    make_secrets, up = commands("service", 3)
    assert up[:3] == ["docker", "compose", "up"]
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    typed(make_secrets)
    files = re.findall(r" file: (\S+)", typed([find_program("docker-compose"), "config"]))
    assert files
    assert all((tmp_path / file).read_text() for file in files)


def test_tuning_on_a_cluster(typed, tmp_path):
    pytest.importorskip("distributed")
    depot = blocks(page_named("tuning"), "sh")[0]
    typed(["bash", "-c", depot])
    *servers, tune = commands("tuning", 0, {":8786": f":{(port := free_port())}", ":8787": ":0"})
    servers[0][-1:-1] = "--port", str(port)
    started = [
        psutil.Popen([sys.executable, "-m", *command[:-1]], cwd=tmp_path) for command in servers
    ]
    try:
        printed = typed(tune, "--trials=8", FLEETDRILL_CACHE=str(tmp_path / "cache"))
    finally:
        for process in [each for one in started for each in (one, *one.children(recursive=True))]:
            process.kill()
        psutil.wait_procs(started)
    assert "--set backend.tempo=" in printed
