"""Showing the tempo, and giving orders about it."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetdrill.backend.tempo_override import SignedTempo, read_signed
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.errors import CouldNotRun
from fleetdrill.firmware_sim.default.pace import SLOW_RATE_PER_S
from fleetdrill.service.session import operator_session
from fleetdrill.service.stopping import holds_within
from fleetdrill.wire.messages import encode
from fleetdrill.wire.topics import Topics

RETAINED_WITHIN_S, ANSWER_WITHIN_S = 0.5, 3.0


class TempoReport(Struct):
    mode: Literal["automatic", "manual", "paused", "unset"]
    rate: float | None = None
    jitter_s: float | None = None
    # False while an order waits for a backend to take it up.
    from_backend: bool = False

    def __str__(self) -> str:
        if self.mode == "unset":
            return "No tempo is set, so devices use their slow rate."
        rate = "no limit" if self.rate is None else f"{self.rate:g} messages/s for each device"
        text = (
            "History is paused." if self.mode == "paused" else f"The tempo is {self.mode}: {rate}."
        )
        return text if self.from_backend else f"{text} No backend has taken this order up yet."


def manual(rate_per_s: float) -> SignedTempo:
    return SignedTempo(1, rate_per_s, manual=True, by="operator")


# Its rate holds only until a backend answers.
AUTOMATIC = SignedTempo(1, SLOW_RATE_PER_S, by="operator")


async def visit(broker: BrokerAddress, topics: Topics, order: SignedTempo | None) -> TempoReport:
    seen: list[SignedTempo | None] = []
    async with operator_session(
        broker, topics, lambda _, payload: seen.append(read_signed(payload))
    ) as connection:
        await connection.subscribe(topics.tempo)
        await holds_within(lambda: bool(seen), RETAINED_WITHIN_S)
        if order:
            if seen and seen[-1]:  # a new epoch would make every device say hello
                order = replace(order, jitter_s=seen[-1].jitter_s, epoch=seen[-1].epoch)
            seen.clear()
            connection.publish(topics.tempo, encode(order), retain=True)
            await holds_within(
                lambda: order in seen[:-1] and _obeys(seen[-1], order), ANSWER_WITHIN_S
            )
            # A broker acknowledges what its ACL makes it drop, so only the echo counts.
            if order not in seen:
                raise CouldNotRun(f"{broker} dropped the order; log in as the user backend")
    if not seen or not (tempo := seen[-1]):
        return TempoReport("unset")
    mode: Literal["automatic", "manual", "paused"] = "automatic"
    if tempo.manual:
        mode = "paused" if tempo.rate == 0 else "manual"
    return TempoReport(mode, tempo.rate, tempo.jitter_s, tempo.by == "backend")


def _obeys(answer: SignedTempo | None, order: SignedTempo | None) -> bool:
    return bool(answer and order and answer.by == "backend" and answer.manual == order.manual)
