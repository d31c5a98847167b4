"""Drilling somebody else's backend, which is `their_backend.py`."""

import json
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from servers import Mosquitto

# The part after the network's return runs at true speed, so everything in it is made short.
BRISK = {
    "fleet.devices": 2,
    "fleet.link": "ethernet",
    "firmware.jitter": "0.1s",
    "firmware.reconnect_max": "0.1s",
    "sla.no_loss_for": "1h",
    "sla.history_within": "2m",
}


@pytest.fixture(scope="session")
def brisk_options():
    return [word for key, value in BRISK.items() for word in ("--set", f"{key}={value}")]


def _printing(folder, query):
    return [
        sys.executable,
        "-S",
        str(Path(__file__).with_name("their_export.py")),
        str(folder),
        query,
    ]


@contextmanager
def serving(folder, format_name, fault=""):
    """A Mosquitto with their backend behind it; `export` is written once the block is left."""
    broker, program = Mosquitto(folder), Path(__file__).with_name("their_backend.py")
    broker.start()
    everything = _printing(folder, "SELECT * FROM readings ORDER BY 1, 2, 3")
    without_arrivals = "SELECT device, probe, measured_at, temperature_c FROM readings"
    served = SimpleNamespace(
        url=broker.url,
        export=folder / "export.csv",
        traffic=None,
        export_command=shlex.join(everything),
        bare_export_command=shlex.join(_printing(folder, without_arrivals)),
        alarms_command=shlex.join(_printing(folder, "SELECT * FROM alarms")),
    )
    command = [sys.executable, program, str(broker.port), format_name, folder, fault]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            yield served
            served.traffic = json.loads(process.communicate(timeout=60)[0])
        served.export.write_bytes(subprocess.check_output(everything))
    finally:
        broker.stop()


@pytest.fixture(scope="session")
def their_backend(tmp_path_factory):
    return lambda *how: serving(tmp_path_factory.mktemp("theirs"), *how)
