"""fleetdrill's long-running commands as child processes."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing

import paho.mqtt.publish
import pytest
from databases import wait_for
from servers import free_port

from fleetdrill.backend.urls import open_store
from fleetdrill.errors import FleetdrillError
from fleetdrill.wire.messages import encode

QUICK_DEVICES = {
    "fleet.link": "ethernet",
    "firmware.jitter": "0s",
    "firmware.reconnect_max": "0.4s",
}


def settings(**others):
    """`--set` options; __ in a name stands for a dot."""
    named = QUICK_DEVICES | {name.replace("__", "."): value for name, value in others.items()}
    return [f"--set={name}={value}" for name, value in named.items()]


def stored(url, sql, fleet="fleetdrill"):
    """One number from the store; 0 while there is none to read."""
    try:
        with closing(open_store(url, fleet)) as store:
            return store.query(sql)[0][0] or 0
    except FleetdrillError:
        return 0


def send(broker, stream, *messages, device="dev-1", **login):
    payloads = [each if isinstance(each, bytes) else encode(each) for each in messages]
    paho.mqtt.publish.multiple(
        [(f"fleetdrill/{device}/{stream}", payload, 1) for payload in payloads],
        "127.0.0.1",
        broker.port,
        auth=login or None,
    )


class Command:
    def __init__(self, folder, name, arguments, environment=(), **options):
        self._command = [sys.executable, "-P", "-m", "fleetdrill", *map(str, arguments)]
        self._options = {"cwd": folder, "env": os.environ | dict(environment), **options}
        self._log_path = folder / f"{name}.log"
        self.process = None

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def messages(self):
        """Of its log, every line of which must be JSON."""
        return [json.loads(line)["message"] for line in self.log.split("\n")[:-1]]

    def start(self):
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(self._command, stderr=log, **self._options)
        return self

    def said(self, words):
        wait_for(lambda: words in self.log or self.process.poll() is not None, repr(words))
        assert words in self.log
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)


class Monitor:
    def __init__(self):
        pytest.importorskip("prometheus_client")
        self.port = free_port()
        self.option = f"--monitor={self.port}"

    def _get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.port}{path}") as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def health(self):
        return self._get("/health")

    def metrics(self):
        lines = self._get("/metrics")[1].replace("fleetdrill_", "").splitlines()
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        return {name: float(value) for name, value in pairs}


@pytest.fixture
def launch(tmp_path):
    commands = []

    def start(*arguments, **options):
        commands.append(Command(tmp_path, f"{arguments[0]}-{len(commands)}", arguments, **options))
        return commands[-1].start()

    yield start
    for command in commands:
        command.stop()
