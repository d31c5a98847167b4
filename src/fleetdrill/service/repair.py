"""Getting back what a store has lost, from the devices' flash. It only ever adds."""

import asyncio
from collections.abc import Iterable

from msgspec import Struct

from fleetdrill.backend.store import Store
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.service.readings_table import refill_rows
from fleetdrill.service.reconcile import Period, reconcile
from fleetdrill.service.session import operator_session
from fleetdrill.wire.messages import Repair, encode
from fleetdrill.wire.topics import ACK, Topics

LOOK_EVERY_S = 0.5
# A request is lost if its device is dark or reconnects.
ASK_AGAIN_AFTER_S = 15.0


class Range(Struct):
    device: str
    generation: int
    first: int
    end: int


class RepairPlan(Struct):
    resend: list[Range] = []
    # Over this repair's bound, and left for the next.
    deferred: list[Range] = []
    # By the device's last hello, its flash has been overwritten there.
    no_longer_held: list[Range] = []
    # For each device, the rows of readings to make again from the ledger.
    refill_rows: dict[str, int] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.resend or self.deferred or self.no_longer_held or self.refill_rows)


def plan_repair(
    store: Store, devices: Iterable[str], period: Period, most_blocks: int
) -> RepairPlan:
    """`most_blocks` bounds what is asked of each device."""
    plan = RepairPlan()
    for account in reconcile(store, devices, period).devices:
        device, room = account.device, most_blocks
        if account.missing_rows:
            plan.refill_rows[device] = account.missing_rows
        hellos = {generation: hello for _, generation, _, hello in store.streams(device)}
        for hole in account.missing:
            hello = hellos[hole.generation]
            held_from = min(hole.end, max(hole.first, hello.oldest_sequence if hello else 0))
            asked_to = min(hole.end, held_from + room)
            room -= asked_to - held_from
            for ranges, first, end in (
                (plan.no_longer_held, hole.first, held_from),
                (plan.resend, held_from, asked_to),
                (plan.deferred, asked_to, hole.end),
            ):
                if first < end:
                    ranges.append(Range(device, hole.generation, first, end))
    return plan


async def carry_out(
    plan: RepairPlan, store: Store, period: Period, broker: BrokerAddress, wait_s: float
) -> None:
    """Returns when the blocks asked for are stored, or the wait is over."""
    for device in plan.refill_rows:
        refill_rows(store, device, *period)
    if not plan.resend:
        return
    topics, loop = Topics(store.fleet), asyncio.get_running_loop()
    async with operator_session(broker, topics) as connection:
        deadline_s, ask_at_s, awaited = loop.time() + wait_s, 0.0, plan.resend
        while awaited:
            if loop.time() >= ask_at_s:
                ask_at_s = loop.time() + ASK_AGAIN_AFTER_S
                for wanted in awaited:
                    request = Repair(1, wanted.generation, wanted.first, wanted.end)
                    connection.publish(topics.of(wanted.device, ACK), encode(request))
            if loop.time() >= deadline_s:
                break
            await asyncio.sleep(LOOK_EVERY_S)
            awaited = _still_missing(store, plan.resend, period)


def _still_missing(store: Store, asked: list[Range], period: Period) -> list[Range]:
    accounts = reconcile(store, {wanted.device for wanted in asked}, period).devices
    holes = {account.device: account.missing for account in accounts}
    return [
        Range(wanted.device, wanted.generation, first, end)
        for wanted in asked
        for hole in holes[wanted.device]
        if hole.generation == wanted.generation
        and (first := max(hole.first, wanted.first)) < (end := min(hole.end, wanted.end))
    ]
