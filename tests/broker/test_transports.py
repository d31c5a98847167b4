"""What every transport promises, on every broker."""

import asyncio

import pytest
from mqtt_clients import Recorder, until
from servers import free_port

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.memory import MemoryBroker
from fleetdrill.broker.transport import BrokerError, Will

WILL = Will("a/status", b"gone")


@pytest.fixture(params=["memory", "amqtt", "mosquitto", "mosquitto-5", "mosquitto-websocket"])
def served(request, paho, start_mosquitto):
    if request.param == "memory":
        broker = MemoryBroker()
        return broker, broker
    if request.param == "amqtt":
        broker = request.getfixturevalue("embedded")
        return broker, paho(broker.address)
    if request.param == "mosquitto-websocket":
        port = free_port()
        listener = f"listener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4"
        return start_mosquitto(listener), paho(BrokerAddress.parse(f"ws://127.0.0.1:{port}"))
    broker = start_mosquitto()
    options = "?version=5" if request.param == "mosquitto-5" else ""
    return broker, paho(BrokerAddress.parse(broker.url + options))


@pytest.fixture
def transport(served):
    return served[1]


async def test_messages_reach_matching_filters_whole_and_in_order(transport):
    reader = await Recorder.connect(transport, "reader", "a/+/live", "b/#", "c")
    writer = await Recorder.connect(transport, "writer")
    wanted = [("a/é/live", b"\0\xff"), ("b/1/2", b""), ("c", bytes(range(256)) * 65), ("b", b"1")]
    for message in wanted:
        writer.connection.publish("a/1/history", b"unwanted")
        writer.connection.publish(*message)
    assert await reader.received(4) == wanted
    assert writer.messages == []


async def test_a_repeated_topic_reaches_whoever_has_subscribed_since(transport):
    writer = await Recorder.connect(transport, "writer")
    for topic_filter in ("a/b", "a/+"):
        await writer.publish("a/b", b"before")
        reader = await Recorder.connect(transport, topic_filter[-1], topic_filter)
        await writer.publish("a/b", b"after")
        assert await reader.received(1) == [("a/b", b"after")]


async def test_each_message_is_acknowledged_once(transport):
    writer = await Recorder.connect(transport, "writer")
    acknowledged = []
    for number in range(100):
        writer.connection.publish("a", b"x", lambda number=number: acknowledged.append(number))
    await writer.publish("a")
    assert acknowledged == list(range(100))


async def test_the_newest_retained_message_is_kept_until_cleared(transport):
    writer = await Recorder.connect(transport, "writer")
    await writer.publish("r/tempo", b"10", retain=True)
    await writer.publish("r/tempo", b"1", retain=True)
    for topic_filter in ("r/tempo", "r/+"):
        reader = await Recorder.connect(transport, topic_filter[-1], topic_filter)
        assert await reader.received(1) == [("r/tempo", b"1")]
    await writer.publish("r/tempo", b"", retain=True)
    late = await Recorder.connect(transport, "late", "r/+")
    await writer.publish("r/end")
    assert await late.received(1) == [("r/end", b"x")]


@pytest.mark.parametrize(("leave", "last_words"), [("close", []), ("abort", [WILL])])
async def test_leaving_flushes_and_only_abort_fires_the_will(transport, leave, last_words):
    reader = await Recorder.connect(transport, "reader", "a/#")
    # Its own messages come back unread, which would turn a plain close into a reset.
    writer = await Recorder.connect(transport, "writer", "a/#", will=WILL)
    sent = [("a/live", b"%d" % number) for number in range(500)]
    for message in sent:
        writer.connection.publish(*message)
    getattr(writer.connection, leave)()
    writer.connection.publish("a/live", b"too late")
    returned = await Recorder.connect(transport, "writer")
    await returned.publish("a/end")
    await until(lambda: ("a/end", b"x") in reader.messages)
    assert reader.messages == [*sent, *last_words, ("a/end", b"x")]
    assert writer.losses == 0
    with pytest.raises(BrokerError, match="closed"):
        await writer.connection.subscribe("a")


async def test_a_callback_may_publish_and_close(transport):
    def answer_and_leave(topic, payload):
        echo.publish("pong", payload)
        echo.close()

    echo = await transport.connect("echo", answer_and_leave, pytest.fail)
    await echo.subscribe("ping")
    caller = await Recorder.connect(transport, "caller", "pong")
    await caller.publish("ping", b"1")
    assert await caller.received(1) == [("pong", b"1")]


async def test_a_takeover_ends_the_old_session_and_the_new_one_hears(transport):
    old = await Recorder.connect(transport, "twin", "old", "both")
    new = await Recorder.connect(transport, "twin", "both")
    await until(lambda: old.losses)
    await new.publish("old")
    await new.publish("both")
    assert await new.received(1) == [("both", b"x")]
    assert (old.messages, old.losses, new.losses) == ([], 1, 0)


async def test_a_connect_storm_loses_nobody(transport):
    devices = await asyncio.gather(
        *(Recorder.connect(transport, f"d{n}", f"d{n}/ack", "all") for n in range(200))
    )
    await devices[0].publish("all")
    await until(lambda: all(device.messages for device in devices))
    assert all(device.messages == [("all", b"x")] and not device.losses for device in devices)


async def test_a_crash_is_reported_once_and_forgets_retained_messages(served):
    broker, transport = served
    before = await Recorder.connect(transport, "before")
    await before.publish("c/tempo", retain=True)
    broker.stop()
    try:
        await until(lambda: before.losses)
        before.connection.publish("c/lost", b"x")
        with pytest.raises(BrokerError):
            await Recorder.connect(transport, "during")
    finally:
        broker.start()
    after = await Recorder.connect(transport, "after", "c/#")
    await after.publish("c/end")
    assert await after.received(1) == [("c/end", b"x")]
    assert before.losses == 1
