"""What happens to a live message as it arrives: it is checked, alarmed on, and put in the batch."""

import struct
from math import isnan

from fleetdrill.backend.alarms import AlarmEngine, OutOfRange
from fleetdrill.backend.excursions import segments_in_live
from fleetdrill.backend.faults import DeviceFaults
from fleetdrill.backend.freshness import Freshness
from fleetdrill.backend.ledger import Batch, LiveRow, first_of_run
from fleetdrill.wire.channels import described
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import MAX_CHANNELS, Anchor, Live, LiveRun

# Of one device. More can still page, but are not stored: their readings come again in blocks.
MOST_STORED_A_SECOND = 200
_PACK_DOUBLES = [struct.Struct(f"<{count}d").pack for count in range(MAX_CHANNELS + 1)]


def live_row(live: Live, readings: list[float], payload: bytes, now_s: float) -> LiveRow:
    stride, every_s, earlier = 0, 0.0, b""
    if isinstance(payload, LiveRun):
        stride, every_s, now_s = payload.stride, payload.every_s, now_s - payload.late_s
        earlier = payload.earlier.astype("<f8", copy=False).tobytes()
    values = _PACK_DOUBLES[len(readings)](*readings)
    return (
        live.boot, live.sample, live.mono_ms, live.wall_ms, now_s, values,
        stride, stride * live.period_ms, every_s, earlier,
    )  # fmt: skip


class LiveIngest:
    """One device's."""

    __slots__ = (
        "_alarms",
        "_count",
        "_counted_from_s",
        "_device",
        "_faults",
        "_freshness",
        "_is_sighted",
        "_sync",
        "_width",
    )

    def __init__(
        self, device: str, freshness: Freshness, alarms: AlarmEngine, faults: DeviceFaults
    ) -> None:
        self._device = device
        self._freshness = freshness
        self._alarms = alarms
        self._faults = faults
        # The generation, boot and anchor of the last message, and whether a sighting has them.
        self._sync: tuple[int, int, Anchor | None] | None = None
        self._is_sighted = False
        self._width = 0
        self._counted_from_s, self._count = 0.0, 0

    def take(
        self, live: Live, payload: bytes, limits: Limits, batch: Batch, loop_s: float, now_s: float
    ) -> None:
        device, generation, anchor = self._device, live.generation, live.anchor
        readings, faults = live.readings, self._faults
        row = live_row(live, readings, payload, now_s)
        if loop_s - self._counted_from_s >= 1:
            self._counted_from_s, self._count = loop_s, 0
        self._count += 1
        if self._count > MOST_STORED_A_SECOND:
            batch = Batch()
        batch.live.append((device, generation, row))
        arrived_s = row[4]
        is_new = self._sync != (generation, live.boot, anchor)
        if is_new or not self._is_sighted:
            self._sync = generation, live.boot, anchor
            if is_new and anchor:
                batch.anchors.append(((device, generation), live.boot, anchor))
            # A sample from before the sync was sent after it, and maybe not at once.
            sent_ms = max(live.mono_ms, anchor.mono_ms if anchor else 0)
            self._is_sighted = sent_ms == live.mono_ms
            # Of a run, the first message says most about the sync.
            _, _, first_ms, _, first_at_s = first_of_run(row)
            sighting = live.boot, first_ms + sent_ms - live.mono_ms, first_at_s
            batch.sightings.append((device, generation, sighting))

        age_s = self._freshness.age_s(live, loop_s - (now_s - arrived_s), arrived_s)
        ahead_s = self._freshness.ahead_s
        if ahead_s or (ahead_s is not None and device in faults.wrong_clocks):
            faults.check_clock(device, ahead_s, now_s)
        if len(readings) != self._width or isnan(sum(readings)) or device in faults.failed_probes:
            self._width = max(len(readings), len(limits.channels) or self._width)
            faults.check_probes(device, readings, self._width, limits.channels, now_s)
        for segment in segments_in_live(live, readings, limits):
            batch.segments.append((device, segment))
            since_ms = min(
                (live.out_since_ms or {}).get(segment.channel, live.mono_ms), live.mono_ms
            )
            out = OutOfRange(device, segment, since_ms, described(limits.channels, segment.channel))
            self._alarms.on_live(out, age_s + now_s - arrived_s, now_s)
