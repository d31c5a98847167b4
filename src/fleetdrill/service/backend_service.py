"""The backend as a service: the drills' backend, with real servers behind it and no model."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from fleetdrill.backend.alarms import MOST_REMEMBERED
from fleetdrill.backend.backend import Backend, BackendConfig, Listeners
from fleetdrill.backend.capacity import RealCapacity
from fleetdrill.backend.event_writer import EventWriter, Lane
from fleetdrill.backend.ledger import FleetSettings, Page, Recalled, StoreError
from fleetdrill.backend.presence import SILENT_AFTER_S, Presence
from fleetdrill.backend.relay import SharedQueue
from fleetdrill.backend.unstored import Unstored, read_unstored, state_folder
from fleetdrill.backend.upkeep import Upkeep, log_notice
from fleetdrill.backend.urls import (
    create_store,
    is_postgres,
    lasting_url,
    open_queue,
)
from fleetdrill.backend.worker import Worker
from fleetdrill.backend.writer import Storage
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.broker.paho_transport import PahoTransport
from fleetdrill.drills.world.simulation import first_leaf
from fleetdrill.errors import CouldNotRun
from fleetdrill.extras import require_extra
from fleetdrill.service.sole_backend import SoleBackendTransport
from fleetdrill.service.stopping import holds_within, on_stop_signal
from fleetdrill.service.vitals import Vitals
from fleetdrill.wire.messages import Live, Tempo

FINISH_WITHIN_S = 5.0
RECALL_WITHIN_S = 15.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployment:
    config: BackendConfig
    settings: FleetSettings
    broker: BrokerAddress
    store_url: str
    queue_url: str | None = None
    silent_after_s: float = SILENT_AFTER_S
    # The host and port of the metrics and the health check.
    monitor: tuple[str, int] | None = None
    # What else makes the service unhealthy, by the name of the failing part.
    other_problems: Callable[[], dict[str, str]] = dict


def serve(deployment: Deployment) -> None:
    """Until SIGTERM or SIGINT."""
    # After each system call the loop waits this long for a busy writer's thread to let go.
    sys.setswitchinterval(0.001)
    try:
        asyncio.run(_serve(deployment))
    except ExceptionGroup as group:
        raise first_leaf(group) from None


async def _serve(deployment: Deployment) -> None:
    signalled = on_stop_signal()
    config = replace(deployment.config, capacity=RealCapacity(), takes_orders=True)
    fleet, url = config.topics.prefix, deployment.store_url
    transport = PahoTransport(deployment.broker)
    queue = None
    if deployment.queue_url:
        redis = open_queue(deployment.queue_url, fleet, config.writer_name or "backend")
        queue = SharedQueue(redis, Worker("queue").run, has_others=True)
    open_store = partial(create_store, url, fleet, deployment.settings)
    lane = Lane("store", open_store)
    # SQLite has one writer, and taking turns on a thread is fairer than competing for its lock.
    event_lane = Lane("events", open_store) if is_postgres(url) else lane
    presence, vitals = Presence(deployment.silent_after_s), Vitals()
    left = Unstored() if config.writer_name else read_unstored(url, fleet)
    folder = state_folder(url, fleet)
    events = EventWriter(event_lane, presence, folder, left)
    sole = SoleBackendTransport(transport, config.topics)

    with ExitStack() as stack:
        if deployment.monitor:
            require_extra("service", "--monitor")
            from fleetdrill.service.monitor import monitoring

            stack.enter_context(monitoring(*deployment.monitor, vitals))
        earlier_pages, recalled = await _recall(lane)
        storage = Storage(
            deployment.settings,
            earlier_pages + left.pages,
            vitals.counting(lane.commit),
            lane.worker.run,
            queue,
            events.keep_page,
            recalled,
        )
        link = transport if config.writer_name else sole
        backend = Backend(config, link, storage, time.time, _listeners(presence, vitals))
        upkeep = Upkeep(backend, presence, events)
        async with asyncio.TaskGroup() as tasks:
            watching = vitals.watch(backend, upkeep, presence, deployment.other_problems)
            jobs = [backend.run(), upkeep.run(), watching]
            if not config.writer_name:
                jobs += [events.run(backend.health, vitals.problems), sole.refuse_to_be_second()]
            running = [tasks.create_task(job) for job in jobs]
            running.append(tasks.create_task(_announce(backend, deployment)))
            await signalled.wait()
            is_finished = await _finish(backend, events)
            for task in running:
                task.cancel()
    await transport.aclose()
    try:
        await events.save()
    except OSError as error:
        raise CouldNotRun(
            f"alarms are lost: the store is down, and {folder} cannot be written: {error.strerror}"
        ) from None
    if not events.is_idle:
        log.warning("events wait for the store, until the next start", extra={"folder": folder})
    if is_finished:
        with suppress(TimeoutError):
            await asyncio.wait_for(lane.worker.run(lane.close), 1)
    log.info("stopped" if is_finished else "stopped; devices will resend what was not stored")


async def _recall(lane: Lane) -> tuple[list[Page], Recalled]:
    """Alarms do not wait for a store that is down. The event feed still holds each page once."""
    try:
        async with asyncio.timeout(RECALL_WITHIN_S):
            return await lane.worker.run(
                lambda: (lane.store.pages(MOST_REMEMBERED), lane.store.recall())
            )
    except (StoreError, TimeoutError):
        return [], Recalled()


async def _announce(backend: Backend, deployment: Deployment) -> None:
    await backend.connected.wait()
    places = {"broker": str(deployment.broker), "store": lasting_url(deployment.store_url)}
    log.info("serving", extra={"fleet": deployment.config.topics.prefix, **places})


async def _finish(backend: Backend, events: EventWriter) -> bool:
    """Store and acknowledge what has come. What waits in a shared queue can stay there."""
    backend.stop_listening()

    def is_finished() -> bool:
        is_stored = backend.writer.oldest_own_arrival_s == inf and events.is_idle
        return is_stored and (not backend.relay or backend.relay.is_settled)

    return await holds_within(is_finished, FINISH_WITHIN_S)


def _listeners(presence: Presence, vitals: Vitals) -> Listeners:
    def on_page(page: Page) -> None:
        vitals.pages += 1
        log.warning("temperature alarm", extra={"device": page.device, "channel": page.channel})

    def on_live(device: str, live: Live) -> None:
        now_s = time.time()
        presence.hear(device, live.period_ms / 1000, now_s)
        if anchor := live.anchor:
            vitals.note_live(now_s - (anchor.utc_ms + live.mono_ms - anchor.mono_ms) / 1000)

    def on_tempo(tempo: Tempo) -> None:
        if tempo.rate != vitals.tempo_per_s:
            log.info("tempo set", extra={"rate": tempo.rate})
        vitals.tempo_per_s = tempo.rate

    return Listeners(on_page=on_page, on_live=on_live, on_tempo=on_tempo, on_notice=log_notice)
