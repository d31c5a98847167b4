"""The mended faults that the shared transport tests do not reach, mostly on bare sockets."""

import asyncio

import pytest
from mqtt_clients import Recorder

CONNECT = b"\x10\x10\x00\x04MQTT\x04\x02\x00\x00\x00\x04bare"
ACCEPTED = b"\x20\x02\x00\x00"
SUBSCRIBE_TO_T = b"\x82\x06\x00\x01\x00\x01t\x01"
GRANTED = b"\x90\x03\x00\x01\x01"
PING, PONG, DISCONNECT = b"\xc0\x00", b"\xd0\x00", b"\xe0\x00"


@pytest.fixture
async def bare(embedded):
    reader, writer = await asyncio.open_connection(embedded.address.host, embedded.address.port)
    yield reader, writer
    writer.close()


async def answer_to(bare, *packets):
    """Everything that the broker says before it hangs up."""
    reader, writer = bare
    writer.write(b"".join(packets))
    return await asyncio.wait_for(reader.read(), 60)


async def test_a_silent_link_fires_its_will_and_a_pinging_one_stays(paho, embedded, bare):
    watcher = await Recorder.connect(paho(embedded.address, keepalive_s=1), "watcher", "w")
    with_will_and_keepalive_2_s = b"\x10\x16\x00\x04MQTT\x04\x06\x00\x02\x00\x04bare\0\1w\0\1!"
    assert await answer_to(bare, with_will_and_keepalive_2_s) == ACCEPTED
    assert await watcher.received(1) == [("w", b"!")]
    assert watcher.losses == 0


async def test_a_new_client_gets_no_retained_message_of_another(paho, embedded, bare):
    other = await Recorder.connect(paho(embedded.address), "other", "private")
    await other.publish("private", retain=True)
    assert await answer_to(bare, CONNECT, PING, DISCONNECT) == ACCEPTED + PONG
    await other.publish("private", b"", retain=True)


async def test_qos_0_and_2_and_unsubscribing_work_for_other_clients(bare):
    at_qos_0 = b"\x30\x04\x00\x01t0"
    at_qos_2, release = b"\x34\x06\x00\x01t\x00\x072", b"\x62\x02\x00\x07"
    unsubscribe = b"\xa2\x05\x00\x02\x00\x01t"
    answer = await answer_to(
        bare,
        CONNECT,
        SUBSCRIBE_TO_T,
        at_qos_0,
        at_qos_2,
        release,
        unsubscribe,
        at_qos_0,
        DISCONNECT,
    )
    at_qos_1 = b"\x32\x06\x00\x01t\x00\x012"
    received, complete, unsubscribed = b"\x50\x02\x00\x07", b"\x70\x02\x00\x07", b"\xb0\x02\x00\x02"
    assert answer == ACCEPTED + GRANTED + at_qos_0 + at_qos_1 + received + complete + unsubscribed


async def test_an_invalid_filter_is_denied(bare):
    answer = await answer_to(bare, CONNECT, b"\x82\x08\x00\x01\x00\x03#/t\x01", DISCONNECT)
    assert answer == ACCEPTED + b"\x90\x03\x00\x01\x80"


@pytest.mark.parametrize(
    "packet",
    [b"\x30\x03\x00\x01#", b"\x32\x03\x00\x09t", b"\x30\xff\xff\xff\x7f", b"\xf0\x00", CONNECT],
    ids=["wildcard", "short", "too large", "reserved", "second connect"],
)
async def test_a_malformed_packet_ends_the_session(bare, packet):
    assert await answer_to(bare, CONNECT, packet, PING) == ACCEPTED


async def test_a_subscriber_that_does_not_read_is_cut_off(paho, embedded, bare):
    reader, writer = bare
    writer.write(CONNECT + SUBSCRIBE_TO_T)
    await reader.readexactly(len(ACCEPTED + GRANTED))
    publisher = await Recorder.connect(paho(embedded.address), "publisher")
    for _ in range(24):
        await publisher.publish("t", bytes(4 << 20))
    assert len(await answer_to(bare)) < 24 * (4 << 20)
    assert publisher.losses == 0
