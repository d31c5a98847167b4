"""What is known of each device now, from the newest end of its ledger."""

from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from fleetdrill.backend.events import buffer_state
from fleetdrill.backend.ledger import StreamLedger, readable_block
from fleetdrill.backend.presence import silence_limit_s, unended_silences
from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import BLOCK_COLUMNS, LIVE_COLUMNS, Store
from fleetdrill.backend.writing import lost_blocks
from fleetdrill.wire.blocks import Block
from fleetdrill.wire.messages import MAX_CHANNELS, Anchor, Gap, Hello


class ProbeStatus(Struct):
    channel: int
    celsius: float
    read_at: datetime
    # Nothing from before this is still on its way. What declared gaps took is counted apart.
    complete_through: datetime | None


class DeviceStatus(Struct):
    device: str
    dark_since: datetime | None
    # Negative once it has begun to; None until a block is in, and a hello with `holds_s`.
    overwrites_in_s: float | None
    buffer: str
    gaps: int
    probes: list[ProbeStatus]


class Silence(Struct):
    since: datetime
    devices: int


class FleetStatus(Struct):
    fleet: str
    at: datetime
    dark_devices: int
    mass_silences: list[Silence]
    devices: list[DeviceStatus]


def moment(utc_s: float) -> datetime:
    return datetime.fromtimestamp(round(float(utc_s), 3), UTC)


def fleet_status(
    store: Store, devices: list[str], now_s: float, silent_after_s: float
) -> FleetStatus:
    """Those that overwrite soonest come first."""
    with store.snapshot():
        found = [_device_status(store, device, now_s, silent_after_s) for device in devices]
        unended = unended_silences(store)
    found.sort(key=lambda d: (d.dark_since is None, d.overwrites_in_s is None, d.overwrites_in_s))
    silences = [Silence(moment(since_s), len(silent)) for since_s, silent in unended.items()]
    dark = sum(device.dark_since is not None for device in found)
    return FleetStatus(store.fleet, moment(now_s), dark, silences, found)


def _device_status(store: Store, device: str, now_s: float, silent_after_s: float) -> DeviceStatus:
    tails = {stream[0]: _tail(store, *stream) for stream in store.streams(device)}
    heard_s = {key: _heard_s(store, key, tail) for key, tail in tails.items()}
    key = max(heard_s, key=heard_s.__getitem__)
    tail = tails[key]
    boots = device_history([tail], store.settings).boots
    acknowledged = _readable(tail.blocks)
    channels = sorted({channel for boot in boots for channel in np.unique(boot.channel).tolist()})

    overwrites_in_s = None
    if tail.hello and tail.hello.holds_s == 0:
        overwrites_in_s = 0.0
    elif tail.hello and tail.hello.holds_s and acknowledged:
        # The buffer fills from the last block that was acknowledged, whatever came live since.
        filling_since_s = _run_end_s(boots, acknowledged[-1], None)
        overwrites_in_s = round(filling_since_s + tail.hello.holds_s - now_s, 1)
    is_dark = now_s - heard_s[key] > silence_limit_s(silent_after_s, store.live_period_s(key))
    return DeviceStatus(
        device,
        moment(heard_s[key]) if is_dark else None,
        overwrites_in_s,
        buffer_state(tail.hello) if tail.hello else "unknown",
        sum(
            lost_blocks(store.db, k, gap) > 0 for k, ledger in tails.items() for gap in ledger.gaps
        ),
        [_probe_status(channel, boots, acknowledged) for channel in channels],
    )


def _tail(
    store: Store, key: int, generation: int, wanted: int, hello: Hello | None
) -> StreamLedger:
    """The last acknowledged blocks, and all that came live since."""
    blocks = store.query(
        f"SELECT {BLOCK_COLUMNS} FROM blocks WHERE stream = ? AND sequence < ?"
        " ORDER BY sequence DESC LIMIT ?",
        key,
        wanted,
        MAX_CHANNELS,  # a JSON record may hold one channel
    )[::-1]
    readable = _readable(blocks)
    boot, sample, mono_ms = min(
        ((b.boot, b.first_sample, b.mono_ms) for b in readable), default=(0, 0, 0)
    )
    anchors = (
        "SELECT boot, mono_ms, utc_ms, error_ms FROM anchors WHERE stream = ? AND (boot, mono_ms)"
    )
    synced = store.query(
        f"{anchors} < (?, ?) ORDER BY boot DESC, mono_ms DESC LIMIT 1", key, boot, mono_ms
    ) + store.query(f"{anchors} >= (?, ?)", key, boot, mono_ms)
    live = store.query(
        f"SELECT {LIVE_COLUMNS} FROM live WHERE stream = ? AND (boot, sample) >= (?, ?)",
        key,
        boot,
        sample,
    )
    gaps = [
        Gap(1, generation, *row[1:])
        for row in store.query("SELECT * FROM gaps WHERE stream = ?", key)
    ]
    timed = [(row[0], Anchor(*row[1:])) for row in synced]
    return StreamLedger(generation, wanted, blocks, live, timed, gaps, [], hello)


def _heard_s(store: Store, key: int, tail: StreamLedger) -> float:
    """History may have waited in a queue, so it says less than a live message."""
    greeted = store.query("SELECT stored_at_s FROM hellos WHERE stream = ?", key)
    times_s: list[float] = [row[4] for row in tail.live] + [at_s for (at_s,) in greeted]
    return max(times_s or [at_s for _, at_s, _ in tail.blocks], default=0.0)


def _probe_status(channel: int, boots: list[Readings], acknowledged: list[Block]) -> ProbeStatus:
    newest = next(boot for boot in reversed(boots) if channel in boot.channel)
    at = np.flatnonzero(newest.channel == channel)[-1]
    holding = [b for b in acknowledged if 0 <= channel - b.first_channel < b.channels]
    through = moment(_run_end_s(boots, holding[-1], channel)) if holding else None
    return ProbeStatus(channel, float(newest.values[at]), moment(newest.time_s[at]), through)


def _run_end_s(boots: list[Readings], block: Block, channel: int | None) -> float:
    """When a block ends; given a channel, when the unbroken run of its samples from there does."""
    readings = next(boot for boot in boots if boot.boot == block.boot)
    last = block.first_sample + block.samples - 1
    if channel is not None:
        following = np.unique(
            readings.sample[(readings.channel == channel) & (readings.sample > last)]
        )
        last += int((following == last + 1 + np.arange(len(following))).sum())
    return float(readings.time_s[readings.sample.searchsorted(last)])


def _readable(rows: list[tuple[int, float, bytes]]) -> list[Block]:
    return [block for _, _, payload in rows if (block := readable_block(payload))]
