import json
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from servers import Mosquitto

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.network import Route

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


@pytest.fixture
def drill(tmp_path):
    """Drills the backend behind a broker, by default after an outage of half an hour."""

    def run(url, settings=(), plugins=None, prepare=None):
        table = {"outside": {}, "faults": [{"at": "0s", "lasts": "30m"}]}
        source = Source("test", table, tmp_path).with_settings(BRISK | dict(settings))
        route = Route(False, BrokerAddress.parse(url))
        options = Options(route, folder=tmp_path / "run", on_world=prepare, plugins=plugins)
        return run_drill(source, options).result

    return run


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


class Spy:
    """Hears every message on a broker, and may answer."""

    def __init__(self, port, answer, login):
        self._heard, self._granted = [], threading.Semaphore(0)
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda client, _, message: self._hear(message, answer)
        self.client.on_subscribe = lambda *_: self._granted.release()
        self.client.username_pw_set(*login)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        self.messages()

    def _hear(self, message, answer):
        self._heard.append((message.topic, message.payload))
        answer(self.client, message)

    def messages(self, ending=""):
        """The broker answers in order, so all that it owed has come once this is granted."""
        self.client.subscribe("#")
        assert self._granted.acquire(timeout=60)
        return [(topic, payload) for topic, payload in self._heard if topic.endswith(ending)]

    def json(self, ending):
        return [json.loads(payload) for _, payload in self.messages(ending)]


@pytest.fixture
def spy_on():
    with ExitStack() as stack:

        def start(broker, answer=lambda client, message: None, login=(None, None)):
            spy = Spy(broker.port, answer, login)
            stack.callback(spy.client.loop_stop)
            stack.callback(spy.client.disconnect)
            return spy

        yield start
