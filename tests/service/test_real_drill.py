"""`run --broker --queue --store`."""

import json
import subprocess
import sys

from stack import stored

from fleetdrill.backend.urls import open_store

SMALL = "quarterly", "--set=fleet.devices=3", "--set=faults.0.lasts=1h", "--set=faults.0.at=2m"


def test_a_drill_on_the_real_stack_leaves_another_fleet_alone(
    mosquitto, redis, postgres_url, launch, fleetdrill
):
    places = "--broker", mosquitto.url, "--queue", redis.url, "--store", postgres_url
    launch("backend", *places).said("serving")
    fleetdrill("tempo", "pause", *places[:2])
    crash = '--set=faults.1={kind="backend_crash", at="63m", lasts="5s"}'
    result = json.loads(fleetdrill("run", *SMALL, crash, *places, "--out=run", "--json").stdout)

    assert result["verdict"] == "pass"
    assert "were modelled" in result["notes"][0]
    assert "The capacity of Redis and PostgreSQL was real" in result["notes"][1]
    taken = result["metrics"]["readings_taken"]
    assert stored(postgres_url, "SELECT count(*) FROM readings") == taken
    assert redis.client().info("commandstats")["cmdstat_xadd"]["calls"] > 12
    assert open_store(postgres_url, "fleetdrill").devices() == []
    assert redis.client().keys() == [b"fleetdrill:fleetdrill:history"]
    assert fleetdrill("tempo", *places[:2]).stdout == "History is paused.\n"


def test_a_drill_names_a_server_that_is_down(redis, fleetdrill):
    redis.stop()
    answer = fleetdrill("run", *SMALL, "--virtual", "--queue", redis.url)
    assert answer.returncode == 3
    assert answer.stderr == f"fleetdrill: the queue at {redis.url} failed: connection refused\n"


def test_a_default_drill_needs_no_extra_and_a_missing_one_is_named(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['psycopg', 'redis', 'prometheus_client']));"
        "from fleetdrill.cli.main import main; main()"
    )

    def without_extras(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert without_extras("run", *SMALL, "--virtual").returncode == 0
    missing = without_extras("status", "--store", "postgresql://127.0.0.1/fleet")
    assert missing.returncode == 3
    assert "pip install 'fleetdrill[postgres]'" in missing.stderr
