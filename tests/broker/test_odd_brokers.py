"""Brokers that keep to the standards in ways that paho does not expect."""

import asyncio
from dataclasses import replace

import pytest
from mqtt_clients import Recorder
from websockets.asyncio.server import serve

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.broker.transport import BrokerError, BrokerLimit


async def test_a_websocket_server_may_ping_and_send_any_header(mosquitto):
    sessions = []

    async def pass_on(client):
        sessions.append(client)
        reader, writer = await asyncio.open_connection("127.0.0.1", mosquitto.port)

        async def downstream():
            while data := await reader.read(9999):
                await client.send([data[:1], data[1:]])  # in two fragments

        task = asyncio.create_task(downstream())
        try:
            async for data in client:
                writer.write(data)
        finally:
            task.cancel()
            writer.close()

    def add_header(_, __, response):
        response.headers["X-Connection-Id"] = "17"

    async with serve(
        pass_on, "127.0.0.1", 0, subprotocols=["mqtt"], process_response=add_header
    ) as server:
        port = server.sockets[0].getsockname()[1]
        transport = PahoTransport(BrokerAddress.parse(f"ws://127.0.0.1:{port}"))
        client = await Recorder.connect(transport, "one", "t")
        await asyncio.wait_for(await sessions[0].ping(), 30)
        await client.publish("t", b"after the ping")
        assert await client.received(1) == [("t", b"after the ping")]
        await transport.aclose()


async def test_a_server_that_is_no_websocket_is_named(mosquitto):
    transport = PahoTransport(replace(mosquitto.address, scheme="ws"))
    with pytest.raises(BrokerError, match="not an MQTT WebSocket server"):
        await Recorder.connect(transport, "one")


async def test_a_property_that_paho_refuses_costs_no_message(mosquitto):
    def packet(kind, body):
        return bytes([kind, len(body)]) + body

    transport = PahoTransport(replace(mosquitto.address, version="5"))
    client = await Recorder.connect(transport, "one", "t")
    user_property = b"\x26\0\1k\0\3" + "\ufeff".encode()
    _, writer = await asyncio.open_connection("127.0.0.1", mosquitto.port)
    writer.write(packet(0x10, b"\0\4MQTT\5\2\0\0\0\0\1x"))
    writer.write(packet(0x30, b"\0\1t" + bytes([len(user_property)]) + user_property + b"read"))
    assert (await client.received(1), client.losses) == ([("t", b"read")], 0)
    writer.close()
    await transport.aclose()


async def test_a_packet_of_exactly_the_brokers_limit_goes(start_mosquitto):
    broker = start_mosquitto("max_packet_size 300")
    transport = PahoTransport(replace(broker.address, version="5"))
    client = await Recorder.connect(transport, "one")
    await client.publish("t", bytes(291))
    with pytest.raises(BrokerLimit, match=r"up to 300 bytes .* one has 301"):
        client.connection.publish("t", bytes(292))
    await transport.aclose()


@pytest.mark.parametrize(
    ("setting", "command", "limit"),
    [
        ("retain_available false", "backend", "Retain Available"),
        ("max_qos 0", "backend", "Maximum QoS"),
        ("retain_available false", "run quarterly --set fleet.devices=1", "Retain Available"),
        ("max_packet_size 200", "run quarterly --set fleet.devices=1", "Maximum Packet Size"),
    ],
)
def test_a_command_ends_by_naming_the_limit(start_mosquitto, fleetdrill, setting, command, limit):
    ended = fleetdrill(*command.split(), "--broker", f"{start_mosquitto(setting).url}?version=5")
    assert ended.returncode == 3
    assert limit in ended.stderr.splitlines()[-1]
