import asyncio
import queue

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv31, MQTTv311
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from fleetdrill.drills.gateway.mqtt_server import MqttServer


def visit(port, version, as_bridge):
    """Whether the server had a session for it."""
    is_v5, present = version == MQTTv5, queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2, "one", None if is_v5 else False, protocol=version)
    client.on_connect = lambda _, __, flags, *___: present.put(flags.session_present)
    if as_bridge:
        client.enable_bridge_mode()
    client.connect("127.0.0.1", port, **{"clean_start": False} if is_v5 else {})
    client.loop_start()
    expiring = Properties(PacketTypes.PUBLISH)
    expiring.MessageExpiryInterval = 3600
    for qos in range(3):
        sent = client.publish("t", b"%d" % qos * 200, qos, properties=expiring if is_v5 else None)
        sent.wait_for_publish(30)
        assert sent.is_published()
    client.disconnect()
    client.loop_stop()
    return present.get(timeout=30)


@pytest.mark.parametrize(
    ("version", "as_bridge"), [(MQTTv31, False), (MQTTv311, True), (MQTTv5, False)]
)
async def test_it_takes_every_version_and_qos_and_remembers_sessions(version, as_bridge):
    heard = []
    async with MqttServer(heard.append) as server:
        for was_known in (False, True):
            assert (
                await asyncio.to_thread(visit, server.address.port, version, as_bridge) == was_known
            )
    assert heard == [b"%d" % qos * 200 for qos in range(3)] * 2


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.1\r\n\r\n" * 9, b"\x10\xff\xff\xff\x7f", b"\x10\0"]
)
async def test_it_hangs_up_on_anything_else(data):
    async with MqttServer() as server, asyncio.timeout(30):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.address.port)
        writer.write(data)
        assert await reader.read() == b""
