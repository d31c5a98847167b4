import array
import asyncio
import fcntl
import ssl
import termios
from contextlib import asynccontextmanager, suppress
from time import monotonic

import pytest
import trustme

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.drills.gateway.relay import DROPS_PACKETS, LinkState, Relay
from fleetdrill.drills.scenario.tables import LinkTable

QUICK = {"round_trip": "2ms", "up": "100Mbit/s", "down": "100Mbit/s", "attach": "0s"}


@asynccontextmanager
async def relay_to_an_echo(tls=None, **link):
    async def echo(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    server = await asyncio.start_server(echo, "127.0.0.1", 0, ssl=tls)
    upstream = BrokerAddress(*server.sockets[0].getsockname())
    async with asyncio.timeout(60), Relay(upstream, LinkTable(**QUICK | link)) as relay:
        yield relay
    server.close()


async def connected(relay, **options):
    reader, writer = await asyncio.open_connection("127.0.0.1", relay.port, **options)
    writer.write(b"hello")
    assert await reader.readexactly(5) == b"hello"
    return reader, writer


def unacknowledged_bytes(writer):
    count = array.array("i", [0])
    fcntl.ioctl(writer.get_extra_info("socket").fileno(), termios.TIOCOUTQ, count)
    return count[0]


async def test_bytes_take_the_links_time_and_all_come_before_the_end():
    async with relay_to_an_echo(round_trip="200ms", up="800kbit/s") as relay:
        reader, writer = await connected(relay)
        data, began_s = bytes(range(250)) * 200, monotonic()
        writer.write(data)
        writer.write_eof()
        assert await reader.read() == data
        assert monotonic() - began_s > 0.2 + 0.5 - 0.06


async def test_an_outage_resets_connections_and_counts_dials():
    async with relay_to_an_echo(attach="200ms") as relay:
        reader, _ = await connected(relay)
        relay.set_state(LinkState.CUT)
        with pytest.raises(ConnectionResetError):
            await reader.read()
        await asyncio.sleep(0.02)
        with pytest.raises(ConnectionError):
            await connected(relay)
        back_s = monotonic()
        relay.set_state(LinkState.UP)
        await connected(relay)
        assert monotonic() - back_s > 0.2
        assert len(relay.dials_s) == 3


@pytest.mark.skipif(not DROPS_PACKETS, reason="only Linux can drop a socket's packets")
async def test_a_blackhole_drops_packets_and_its_connection_survives():
    async with relay_to_an_echo() as relay:
        reader, writer = await connected(relay)
        relay.set_state(LinkState.BLACKHOLE)
        writer.write(b"in the hole")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.open_connection("127.0.0.1", relay.port), 0.3)
        assert unacknowledged_bytes(writer) == 11
        relay.set_state(LinkState.UP)
        assert await reader.readexactly(11) == b"in the hole"


async def test_after_a_blackhole_that_ends_in_a_reset_the_next_byte_draws_it():
    async with relay_to_an_echo() as relay:
        reader, writer = await connected(relay)
        relay.set_state(LinkState.BLACKHOLE)
        relay.set_state(LinkState.UP, forget=True)
        await connected(relay)
        assert not reader.exception()
        assert not reader.at_eof()
        writer.write(b"again")
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_tls_passes_through():
    authority, server = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("broker.example").configure_cert(server)
    authority.configure_trust(client := ssl.create_default_context())
    async with relay_to_an_echo(server) as relay:
        _, writer = await connected(relay, ssl=client, server_hostname="broker.example")
        assert writer.get_extra_info("peercert")["subjectAltName"] == (("DNS", "broker.example"),)
