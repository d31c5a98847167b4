"""What only a transport on real sockets can get wrong."""

import asyncio
import socket
from dataclasses import replace

import pytest
from mqtt_clients import Recorder, until
from servers import free_port

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.transport import BrokerError

ACCEPTED = b"\x20\x02\x00\x00"


@pytest.fixture
async def scripted():
    """A server that gives each reply after one read, then says nothing; it records all it hears."""
    servers = []

    async def start(*replies, heard=None):
        async def converse(reader, writer):
            script = iter(replies)
            try:
                while data := await reader.read(65_536):
                    if heard is not None:
                        heard.extend(data)
                    writer.write(next(script, b""))
            finally:
                writer.close()

        servers.append(await asyncio.start_server(converse, "127.0.0.1", 0))
        return BrokerAddress(*servers[-1].sockets[0].getsockname())

    yield start
    for server in servers:
        server.close()


async def test_a_closed_port_is_named(paho):
    address = BrokerAddress("127.0.0.1", free_port())
    with pytest.raises(BrokerError, match=f"{address}: connection refused"):
        await Recorder.connect(paho(address), "client")


async def test_an_unknown_host_is_named(paho, monkeypatch):
    def find_nothing(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", find_nothing)
    with pytest.raises(BrokerError, match="unknown host"):
        await Recorder.connect(paho(BrokerAddress("broker.invalid", 1883)), "client")


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts", "ws"])
async def test_a_silent_server_times_out(paho, scripted, scheme):
    address = replace(await scripted(), scheme=scheme)
    with pytest.raises(BrokerError, match="timed out"):
        await Recorder.connect(paho(address, timeout_s=0.1), "client")


@pytest.mark.parametrize(
    ("scheme", "replies", "cause"),
    [
        ("mqtt", [b"HTTP/1.1 400 Bad Request\r\n\r\n"], "not an MQTT server"),
        ("ws", [b"HTTP/1.1 404 Not Found\r\n\r\n"], "not an MQTT WebSocket server"),
        ("mqtt", [b"\x20\x02\x00\x01"], "not for version 3.1.1"),
        ("mqtt", [b"\x20\x02\x00\x03"], "server unavailable"),
        ("mqtt", [ACCEPTED, b"\x90\x04\x00\x01\x01\x80"], "denied the subscription to second$"),
    ],
)
async def test_a_refusal_is_named(paho, scripted, scheme, replies, cause):
    address = replace(await scripted(*replies), scheme=scheme)
    with pytest.raises(BrokerError, match=cause):
        await Recorder.connect(paho(address), "client", "first", "second")


async def test_a_broker_is_pinged_as_often_as_it_asks_and_lost_if_it_is_silent(paho, scripted):
    heard = bytearray()
    accepted_with_keepalive_1_s = b"\x20\x06\x00\x00\x03\x13\x00\x01"
    address = replace(await scripted(accepted_with_keepalive_1_s, heard=heard), version="5")
    client = await Recorder.connect(paho(address, keepalive_s=3600), "client")
    await until(lambda: client.losses)
    assert heard.endswith(b"\xc0\x00")


async def test_messages_do_not_wait_for_acknowledgements(paho, scripted):
    heard = bytearray()
    client = await Recorder.connect(paho(await scripted(ACCEPTED, heard=heard)), "client")
    for _ in range(1000):
        client.connection.publish("a", b"payload")
    client.connection.close()
    await client.connection.ended
    assert heard.count(b"payload") == 1000


async def test_an_mqtt_5_brokers_receive_maximum_is_obeyed(paho, scripted):
    heard = bytearray()
    address = await scripted(b"\x20\x06\x00\x00\x03\x21\x00\x02", heard=heard)
    client = await Recorder.connect(paho(replace(address, version="5")), "client")
    for _ in range(5):
        client.connection.publish("a", b"payload")
    subscribing = asyncio.create_task(client.connection.subscribe("marker"))
    await until(lambda: b"marker" in heard)
    assert heard.count(b"payload") == 2
    client.connection.sever()
    with pytest.raises(BrokerError, match="hung up"):
        await subscribing


async def test_a_connection_outlives_its_packet_ids(paho, mosquitto):
    client = await Recorder.connect(paho(mosquitto.address), "client")
    acknowledged = []
    for number in range(66_000):
        client.connection.publish("a", b"", lambda number=number: acknowledged.append(number))
    await client.publish("a")
    assert acknowledged == list(range(66_000))


async def test_a_callbacks_exception_reaches_the_loop_and_the_session_goes_on(paho, embedded):
    def explode(topic, payload):
        raise RuntimeError(payload.decode())

    raised = []
    asyncio.get_running_loop().set_exception_handler(
        lambda loop, context: raised.append(str(context["exception"]))
    )
    connection = await paho(embedded.address).connect("client", explode, pytest.fail)
    await connection.subscribe("a")
    connection.publish("a", b"first")
    connection.publish("a", b"second")
    await until(lambda: len(raised) >= 2)
    assert raised == ["first", "second"]
