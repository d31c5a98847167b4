"""Hand-made messages of a device that samples every 15 s, and the batches that they make."""

from math import inf

import numpy as np

from fleetdrill.backend.excursions import segments_in_live
from fleetdrill.backend.inbox import Inbox
from fleetdrill.backend.live_ingest import live_row
from fleetdrill.wire.blocks import Block, encode_binary
from fleetdrill.wire.channels import FAILED_COUNT
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import Anchor, Hello, Live, LiveRun, decode_live, encode
from fleetdrill.wire.packing import pack

START_S = 1_790_000_000
PERIOD_MS = 15_000
GENERATION = 7
LIMITS = Limits(2, 8)
FIRST_SYNC = Anchor(0, START_S * 1000, 100)


def block(sequence, celsius=5, *, samples=4, channels=3, first=None, boot=1, anchors=(), **fields):
    """It is of version 2 if a value is NaN."""
    first = sequence * samples if first is None else first
    sixteenths = np.nan_to_num(np.multiply(celsius, 16.0), nan=FAILED_COUNT)
    counts = np.broadcast_to(np.rint(sixteenths).astype(np.int16), (samples, channels))
    version = 2 if np.isnan(celsius).any() else 1
    header = {
        "generation": GENERATION,
        "mono_ms": first * PERIOD_MS,
        "period_ms": PERIOD_MS,
        "wall_ms": START_S * 1000 + first * PERIOD_MS,
    }
    return encode_binary(
        Block(
            version,
            sequence=sequence,
            boot=boot,
            first_sample=first,
            counts_per_degree=16,
            samples=samples,
            channels=channels,
            anchors=tuple(anchors),
            steps=((1, 16),) * channels,
            packed=pack(np.ascontiguousarray(counts), [0, samples])[0],
            **header | fields,
        )
    )


def live(sample, celsius=5.0, *, boot=1, anchor=FIRST_SYNC, since=None):
    """`since` is the sample at which the first probe's excursion began."""
    mono_ms = sample * PERIOD_MS
    stamps = mono_ms, START_S * 1000 + mono_ms, PERIOD_MS, anchor
    readings = celsius if isinstance(celsius, list) else [celsius] * 3
    since_ms = None if since is None else {0: since * PERIOD_MS}
    return Live(1, GENERATION, boot, sample, *stamps, readings, since_ms)


def live_run(first, last, values, stride=1, late_s=0.0, **fields):
    """`values` has a row for each sample from 0 on."""
    newest = encode(live(last, values[last].tolist(), **fields))
    return LiveRun(newest, values[first:last:stride], stride, stride * PERIOD_MS / 1000, late_s)


def sync(sample, ahead_s=0.0):
    """A sync at this sample, which says that it is later than the first boot's counter makes it."""
    return Anchor(sample * PERIOD_MS, round((START_S + ahead_s) * 1000) + sample * PERIOD_MS, 100)


def live_now(now_s, celsius=5.0, sample=0):
    """Taken at this moment."""
    return live(sample, celsius, anchor=Anchor(sample * PERIOD_MS, round(now_s * 1000), 1))


def hello(*, boot=1, anchor=FIRST_SYNC, **fields):
    health = {"holds_s": None, "bad_sectors": 0, "failed_writes": 0}
    positions = {"next_sequence": 0, "oldest_sequence": 0, "backlog_blocks": 0}
    return Hello(1, GENERATION, boot, anchor, **health | positions | fields)


def batch(*messages, device="dev-1", arrived_s=None):
    """A live message arrives as it is taken, unless `arrived_s` says when."""
    inbox = Inbox(lambda _: LIMITS, lambda *_: None)
    for message in messages:
        if isinstance(message, Live | LiveRun):
            payload = message if isinstance(message, LiveRun) else encode(message)
            message = decode_live(payload)
            row = live_row(message, message.readings, payload, arrived_s or message.wall_ms / 1000)
            inbox.open_batch.live.append((device, GENERATION, row))
            if message.anchor:
                inbox.open_batch.anchors.append(
                    ((device, GENERATION), message.boot, message.anchor)
                )
            inbox.open_batch.segments += [
                (device, s) for s in segments_in_live(message, message.readings, LIMITS)
            ]
        elif isinstance(message, bytes):
            inbox.queue.append((0.0, device, "history", message))
        else:
            inbox.queue.append((0.0, device, "status", encode(message)))
    while inbox.queue or inbox.oldest_postponed_s < inf:
        inbox.open_batch = inbox.take(inf, inf)[0]
    return inbox.open_batch
