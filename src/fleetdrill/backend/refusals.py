"""Messages that cannot be stored. Each is set aside with its reason, and holds up no other."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from fleetdrill.backend.database import as_text
from fleetdrill.backend.ledger import Acks, Batch, RefusedBatch, SetAside
from fleetdrill.wire.messages import encode
from fleetdrill.wire.topics import HISTORY, LIVE, STATUS

KEPT_PAYLOAD_BYTES = 4096
LOG_EVERY_S = 60.0
_MOST_LOGGED = 20
# After this many refusals in one batch, the rest of a device's share goes with the next refusal.
_MOST_REFUSALS_A_DEVICE = 24
_STREAMS = {"live": LIVE, "sightings": LIVE, "followed": LIVE, "hellos": STATUS, "gaps": STATUS}

log = logging.getLogger(__name__)


def set_aside(device: str, stream: str, reason: object, payload: bytes) -> SetAside:
    device, stream, why = (as_text(text[:200]) for text in (device, stream, str(reason)))
    return SetAside(device, stream, why, payload[:KEPT_PAYLOAD_BYTES])


class _Entry(NamedTuple):
    """The least part of a batch that can be committed alone."""

    device: str
    field: str
    item: Any


def _entries(batch: Batch) -> Iterator[_Entry]:
    for stream, blocks in batch.blocks.items():
        yield from (_Entry(stream[0], "blocks", (stream, block)) for block in blocks)
    yield from (_Entry(item[0], "channels", item) for item in batch.channels.items())
    yield from (_Entry(item[0][0], "followed", item) for item in batch.followed.items())
    yield from (_Entry(item[0][0], "anchors", item) for item in batch.anchors)
    yield from (_Entry(item.device or "", "notices", item) for item in batch.notices)
    for field in "live", "sightings", "hellos", "gaps", "segments", "found", "pages", "set_aside":
        yield from (_Entry(item[0], field, item) for item in getattr(batch, field))


def _batch_of(entries: Iterable[_Entry]) -> Batch:
    batch = Batch()
    for _, field, item in entries:
        if field == "blocks":
            batch.blocks.setdefault(item[0], []).append(item[1])
        elif field in ("channels", "followed"):
            getattr(batch, field).update([item])
        else:
            getattr(batch, field).append(item)
    return batch


def commit_apart(commit: Callable[[Batch, float], Acks], batch: Batch, now_s: float) -> Acks:
    """Commit a batch that the store has refused, in halves, down to the messages at fault.

    Those join the batch's `set_aside`. A block among them is not acknowledged.
    """
    wanted: Acks = {}
    refusals: dict[str, int] = {}
    refused: list[SetAside] = []
    parts = [sorted(_entries(batch), key=lambda entry: entry.device)]
    while parts and (part := parts.pop()):
        try:
            wanted |= commit(_batch_of(part), now_s)
        except RefusedBatch as error:
            device, middle = part[0].device, len(part) // 2
            if device == part[-1].device:
                refusals[device] = refusals.get(device, 0) + 1
            else:
                edges = [at for at in range(1, len(part)) if part[at].device != part[at - 1].device]
                middle = edges[len(edges) // 2]
            if middle and (device != part[-1].device or refusals[device] < _MOST_REFUSALS_A_DEVICE):
                parts += part[middle:], part[:middle]
            else:
                refused += [_refused(entry, error) for entry in part]
    batch.set_aside += refused
    with suppress(RefusedBatch):
        commit(Batch(set_aside=refused), now_s)
    return wanted


def _refused(entry: _Entry, error: RefusedBatch) -> SetAside:
    payload = entry.item[1][1] if entry.field == "blocks" else encode(entry.item)
    return set_aside(entry.device, _STREAMS.get(entry.field, HISTORY), error, payload)


class SetAsideLog:
    """A line a minute for each device, and for only so many devices."""

    def __init__(self) -> None:
        self._since_s = -inf
        self._logged: set[str] = set()

    def note(self, messages: Iterable[SetAside], now_s: float) -> None:
        if now_s - self._since_s >= LOG_EVERY_S:
            self._since_s, self._logged = now_s, set()
        for device, stream, reason, _ in messages:
            if device not in self._logged and len(self._logged) < _MOST_LOGGED:
                self._logged.add(device)
                facts = {"device": device, "stream": stream, "reason": reason}
                log.warning("a message was set aside", extra=facts)
