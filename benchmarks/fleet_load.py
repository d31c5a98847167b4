"""Send 96-byte QoS 1 messages to a broker on loopback, one unacknowledged for each connection.

    python benchmarks/fleet_load.py client|fleet|idle-fleet PORT CONNECTIONS

`client` is the MQTT transport alone, which is all that a load tool does. `fleet` is whole devices
draining blocks from flash over a modelled link. `idle-fleet` has no backlog, to show its memory.
"""

import asyncio
import sys

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.cloud import Cloud
from fleetdrill.drills.world.fleet import Parts, start_fleet
from fleetdrill.firmware_sim.hardware.runs import Runs
from fleetdrill.wire.messages import Tempo, encode
from fleetdrill.wire.topics import Topics

LONGEST_S = 90
PAYLOAD = bytes(96)
BACKLOG_MESSAGES = 700


def ignore(*_):
    pass


async def client(transport, connections):
    def keep_sending(connection, topic):
        def send():
            connection.publish(topic, PAYLOAD, send)

        send()

    opened = [await transport.connect(f"load-{n}", ignore, ignore) for n in range(connections)]
    for number, connection in enumerate(opened):
        keep_sending(connection, f"load/{number}")
    await asyncio.sleep(LONGEST_S)


async def fleet(transport, connections, dark_s):
    loop, topics = asyncio.get_running_loop(), Topics("load")
    link = {"profile": "ethernet", "round_trip": "1ms"}
    firmware = {"release_on": "puback", "in_flight": 1, "jitter": "0s", "reconnect_max": "1s"}
    firmware |= {"readings_per_message": 1, "bytes_per_reading": 96}
    table = {"fleet": {"devices": connections, "probes": 1, "link": link}, "firmware": firmware}
    scenario = Source("load", table).scenario()
    async with asyncio.TaskGroup() as tasks:
        cloud = Cloud(transport, loop.time)
        devices = start_fleet(scenario, Plan(scenario), Parts(), topics, cloud, Runs(), tasks)
        for device in devices:
            device.modem.cut()
        await asyncio.sleep(dark_s)
        for device in devices:
            device.settled_flash()
            device.modem.restore()
        with loop.held():
            announcer = await transport.connect("load-tempo", ignore, ignore)
            announcer.publish(topics.tempo, encode(Tempo(1, None)), retain=True)
            await asyncio.sleep(LONGEST_S)
            sys.exit()


async def main(mode, port, connections):
    transport = PahoTransport(BrokerAddress("127.0.0.1", int(port)))
    if mode == "client":
        with asyncio.get_running_loop().held():
            await client(transport, int(connections))
    else:
        await fleet(transport, int(connections), 15 * (BACKLOG_MESSAGES if mode == "fleet" else 1))


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=DrillLoop) as runner:
        runner.run(main(*sys.argv[1:]))
