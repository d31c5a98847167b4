"""How a drill's messages travel: in memory, through the embedded broker, or through the user's."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.memory import MemoryBroker
from fleetdrill.broker.transport import BrokerError, Transport
from fleetdrill.checks.evidence import merged
from fleetdrill.drills.scenario.plan import Plan
from fleetdrill.drills.world.clock import DrillLoop
from fleetdrill.drills.world.service import Restartable
from fleetdrill.drills.world.tracking import TrackedTransport
from fleetdrill.wire.topics import Topics


@dataclass(frozen=True)
class Route:
    virtual: bool = True
    # None is the embedded broker.
    broker: BrokerAddress | None = None
    real_time: bool = False

    @property
    def name(self) -> str:
        return "virtual" if self.virtual else str(self.broker or "embedded amqtt")

    @property
    def runs_at_true_speed(self) -> bool:
        return self.real_time or bool(self.broker and not self.broker.is_loopback)


@dataclass(frozen=True)
class Network:
    transport: Transport
    brokers: list[Restartable]
    # How far the emulator's own slowness can have moved any moment.
    slip_s: Callable[[], float]


@asynccontextmanager
async def open_network(
    route: Route, plan: Plan, topics: Topics, loop: DrillLoop
) -> AsyncIterator[Network]:
    if route.virtual:
        broker = MemoryBroker()
        yield Network(broker, [broker], lambda: loop.slip_s)
        return

    from fleetdrill.broker.embedded import EmbeddedBroker  # only these runs pay for the import
    from fleetdrill.broker.paho_transport import PahoTransport

    async with AsyncExitStack() as stack:
        if route.broker:
            embedded, paho = None, PahoTransport(route.broker)
        else:
            embedded = stack.enter_context(EmbeddedBroker())
            paho = PahoTransport(embedded.address, credentials_for=lambda _: None)
        tracked = TrackedTransport(paho, loop)

        def slip_s() -> float:
            # The embedded broker is part of the emulator; the user's is part of what is measured.
            return max(loop.slip_s, tracked.overdue_s, tracked.longest_transit_s if embedded else 0)

        await _visit(paho, topics, loop)
        loop.start_over()
        if route.runs_at_true_speed:
            _hold_clock_unless_dark(plan, loop)
        try:
            yield Network(tracked, [tracked.shadow, embedded] if embedded else [], slip_s)
        finally:
            with suppress(BrokerError):
                await _visit(paho, topics, loop)
            with loop.held():
                await paho.aclose()


async def _visit(transport: Transport, topics: Topics, loop: DrillLoop) -> None:
    """Prove that the broker takes this run's topics, and leave no retained tempo on it."""
    with loop.held():
        connection = await transport.connect(
            f"{topics.prefix}/drill", lambda *_: None, lambda: None
        )
        try:
            await connection.subscribe(*topics.from_devices())
            connection.publish(topics.tempo, b"", retain=True)
        finally:
            connection.close()


def _hold_clock_unless_dark(plan: Plan, loop: DrillLoop) -> None:
    def change_holds(by: int) -> None:
        loop.holds += by

    present = merged(span for device in range(len(plan.groups)) for span in plan.presences(device))
    for start_s, end_s in present:
        loop.call_at(start_s, change_holds, +1)
        loop.call_at(end_s, change_holds, -1)
