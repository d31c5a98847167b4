"""Nothing takes a running backend's place, or its store, unnoticed."""

import json
import socket
import time

from databases import wait_for
from mqtt_clients import Recorder, until
from stack import Monitor, send, stored
from traffic import block, live_now

from fleetdrill.broker.credentials import Credentials
from fleetdrill.broker.paho_transport import PahoTransport

USERS = {"backend": "b", "dev-1": "d"}
LOGIN = {"FLEETDRILL_BROKER_USER": "backend", "FLEETDRILL_BROKER_PASSWORD": "b"}


async def test_on_the_shipped_broker_no_device_or_second_backend_disturbs_it(
    start_mosquitto, launch
):
    broker = start_mosquitto(users=USERS)
    backend = launch("backend", "--broker", broker.url, environment=LOGIN).said("serving")
    transport = PahoTransport(broker.address, lambda _: Credentials("dev-1", "d"))
    same_id = await Recorder.connect(transport, "fleetdrill/backend")
    device = await Recorder.connect(transport, "dev-1")
    device.connection.publish("fleetdrill/dev-1/history", bytes(2**21))
    await until(lambda: device.losses)

    other_store = "--store", "sqlite:///other.sqlite"
    second = launch("backend", "--broker", broker.url, *other_store, environment=LOGIN)
    assert second.process.wait(60) == 3
    assert f"another backend, on {socket.gethostname()}, is serving" in second.log

    send(broker, "live", live_now(time.time(), 12.0), username="dev-1", password="d")
    backend.said("temperature alarm")
    assert same_id.losses == 0
    assert set(backend.messages) == {"tempo set", "serving", "temperature alarm"}
    await transport.aclose()


async def test_a_deleted_store_gives_no_ack_and_is_unhealthy(mosquitto, launch, tmp_path):
    monitor, path = Monitor(), tmp_path / "fleetdrill.sqlite"
    backend = launch("backend", "--broker", mosquitto.url, monitor.option).said("serving")
    transport = PahoTransport(mosquitto.address)
    device = await Recorder.connect(transport, "dev-1", "fleetdrill/dev-1/ack")
    send(mosquitto, "history", block(0))
    await device.received(1)
    assert stored(f"sqlite:///{path}", "SELECT count(*) FROM blocks") == 1
    path.unlink()
    send(mosquitto, "history", block(1))
    wait_for(lambda: "store" in json.loads(monitor.health()[1])["problems"])
    assert monitor.health()[0] == 503
    backend.said("deleted")
    await device.publish("fleetdrill/other/x")  # a round trip, so every ack has come
    assert [json.loads(ack)["next"] for _, ack in device.messages] == [1]
    await transport.aclose()
