"""Drilling somebody else's backend, which is `their_backend.py`."""

import json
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


@pytest.fixture(scope="session")
def their_backend(tmp_path_factory):
    """A Mosquitto with their backend behind it; the export is there once the block is left."""

    @contextmanager
    def serve(format_name):
        folder = tmp_path_factory.mktemp("theirs")
        broker, program = Mosquitto(folder), Path(__file__).with_name("their_backend.py")
        broker.start()
        served = SimpleNamespace(url=broker.url, export=folder / "export.csv", traffic=None)
        command = [sys.executable, program, str(broker.port), format_name, served.export]
        try:
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as process:
                assert process.stdout.readline() == b"ready\n"
                yield served
                served.traffic = json.loads(process.communicate(timeout=60)[0])
        finally:
            broker.stop()

    return serve
