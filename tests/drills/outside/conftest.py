import json
import threading
from contextlib import ExitStack

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from their_side import BRISK, brisk_options, their_backend  # noqa: F401

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.cli.saved_drill import drill_and_save
from fleetdrill.drills.drill import Options
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.network import Route


@pytest.fixture
def drill(tmp_path):
    """Drills the backend behind a broker, by default after an outage of half an hour."""

    def run(url, settings=(), plugins=None, prepare=lambda _: None):
        table = {"outside": {}, "faults": [{"at": "0s", "lasts": "30m"}]}
        source = Source("test", table, tmp_path).with_settings(BRISK | dict(settings))
        route = Route(False, BrokerAddress.parse(url))
        options = Options(route, on_fleet=prepare, plugins=plugins)
        return drill_and_save(source, options, tmp_path / "run")

    return run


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
