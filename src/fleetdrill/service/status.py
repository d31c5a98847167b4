"""What is known of each device now, from the newest end of its ledger."""

from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from fleetdrill.backend.events import buffer_state
from fleetdrill.backend.ledger import StreamLedger, readable_block
from fleetdrill.backend.presence import silence_limit_s, unended_in, unended_silences
from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import BLOCK_COLUMNS, LIVE_COLUMNS, Store
from fleetdrill.backend.writing import lost_blocks
from fleetdrill.wire.blocks import Block, block_values
from fleetdrill.wire.channels import Channel, described
from fleetdrill.wire.messages import MAX_CHANNELS, Anchor, Gap, Hello
from fleetdrill.wire.topics import DEVICE_ID

_MOST_REASONS = 3
_BLOCKS_AT_ONCE = 500


class ProbeStatus(Struct):
    channel: int
    # The last value that the probe gave, in `unit`, and when. None if it has given none.
    celsius: float | None
    read_at: datetime | None
    # Nothing from before this is still on its way. What declared gaps took is counted apart.
    complete_through: datetime | None
    name: str
    unit: str
    age_s: float | None
    has_failed: bool


class SetAsideMessage(Struct):
    at: datetime
    stream: str
    reason: str


class DeviceStatus(Struct):
    device: str
    dark_since: datetime | None
    # Negative once it has begun to; None until a block is in, and a hello with `holds_s`.
    overwrites_in_s: float | None
    buffer: str
    gaps: int
    probes: list[ProbeStatus]
    # The newest of each reason.
    set_aside: list[SetAsideMessage] = []
    # Negative if its clock is behind; None if it is right.
    clock_ahead_s: float | None = None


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
        failed = unended_in(store, "probe_failed")
        ahead_s = {
            each.device: each.details["ahead_s"] for each in unended_in(store, "clock_wrong")
        }
        found = []
        for device in devices:
            own = {each.details["channel"] for each in failed if each.device == device}
            found.append(status := _device_status(store, device, now_s, silent_after_s, own))
            status.set_aside, status.clock_ahead_s = _set_aside(store, device), ahead_s.get(device)
        unended = unended_silences(store)
    found.sort(key=lambda d: (d.dark_since is None, d.overwrites_in_s is None, d.overwrites_in_s))
    silences = [Silence(moment(since_s), len(silent)) for since_s, silent in unended.items()]
    dark = sum(device.dark_since is not None for device in found)
    return FleetStatus(store.fleet, moment(now_s), dark, silences, found)


def devices_to_show(store: Store) -> list[str]:
    """A device whose every message was wrong is known only by what was set aside."""
    refused = store.query("SELECT DISTINCT device FROM set_aside WHERE fleet = ?", store.fleet)
    return sorted({*store.devices(), *(name for (name,) in refused if DEVICE_ID.fullmatch(name))})


def _set_aside(store: Store, device: str) -> list[SetAsideMessage]:
    rows = store.query(
        "SELECT max(stored_at_s), stream_name, reason FROM set_aside WHERE fleet = ? AND device = ?"
        " GROUP BY stream_name, reason ORDER BY max(message) DESC LIMIT ?",
        store.fleet,
        device,
        _MOST_REASONS,
    )
    return [SetAsideMessage(moment(at_s), stream, reason) for at_s, stream, reason in rows]


def _device_status(
    store: Store, device: str, now_s: float, silent_after_s: float, failed: set[int]
) -> DeviceStatus:
    tails = {stream[0]: _tail(store, *stream) for stream in store.streams(device)}
    if not tails:
        return DeviceStatus(device, None, None, "unknown", 0, [])
    heard_s = {key: _heard_s(store, key, tail) for key, tail in tails.items()}
    key = max(heard_s, key=heard_s.__getitem__)
    tail = tails[key]
    boots = device_history([tail], store.settings).boots
    acknowledged = _readable(tail.blocks)
    named, probes = store.channels(device), []
    for channel in sorted(failed.union(*(np.unique(boot.channel).tolist() for boot in boots))):
        value, read_s = _last_value(boots, channel) or _earlier_value(store, key, tail, channel)
        holding = [b for b in acknowledged if 0 <= channel - b.first_channel < b.channels]
        label = described(named, channel) or Channel(str(channel))
        probes.append(
            ProbeStatus(
                channel,
                value,
                None if read_s is None else moment(read_s),
                moment(_run_end_s(boots, holding[-1], channel)) if holding else None,
                label.name,
                label.unit,
                None if read_s is None else round(max(0.0, now_s - read_s), 1),
                channel in failed or _ends_failed(boots, channel),
            )
        )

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
        probes,
    )


def _tail(
    store: Store,
    key: int,
    generation: int,
    wanted: int,
    hello: Hello | None,
    with_live: bool = True,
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
    boot, sample = min(((b.boot, b.first_sample) for b in readable), default=(0, 0))
    anchors = store.query(
        "SELECT boot, mono_ms, utc_ms, error_ms, stored_at_s FROM anchors"
        " WHERE stream = ? AND boot >= ? ORDER BY boot, mono_ms",
        key,
        boot - 1,  # a boot that never synced is timed by its neighbours
    )
    sightings = store.query(
        "SELECT boot, mono_ms, seen_at_s FROM sightings WHERE stream = ? AND boot >= ?",
        key,
        boot - 1,
    )
    live = (
        store.query(
            f"SELECT {LIVE_COLUMNS} FROM live WHERE stream = ? AND (boot, sample) >= (?, ?)",
            key,
            boot,
            sample,
        )
        if with_live
        else []
    )
    gaps = [
        Gap(1, generation, *row[1:])
        for row in store.query("SELECT * FROM gaps WHERE stream = ?", key)
    ]
    timed, stored_s = [(row[0], Anchor(*row[1:4])) for row in anchors], [row[4] for row in anchors]
    return StreamLedger(
        generation, wanted, blocks, live, timed, gaps, [], hello, stored_s, sightings
    )


def _heard_s(store: Store, key: int, tail: StreamLedger) -> float:
    """History may have waited in a queue, so it says less than a live message."""
    greeted = store.query("SELECT stored_at_s FROM hellos WHERE stream = ?", key)
    times_s: list[float] = [row[4] for row in tail.live] + [at_s for (at_s,) in greeted]
    return max(times_s or [at_s for _, at_s, _ in tail.blocks], default=0.0)


def _last_value(boots: list[Readings], channel: int) -> tuple[float, float] | None:
    """With its time."""
    for boot in reversed(boots):
        if len(good := np.flatnonzero((boot.channel == channel) & ~np.isnan(boot.values))):
            return float(boot.values[good[-1]]), float(boot.time_s[good[-1]])
    return None


def _earlier_value(
    store: Store, key: int, tail: StreamLedger, channel: int
) -> tuple[float, float] | tuple[None, None]:
    """The last value of a probe that failed before the tail begins."""
    end = tail.next_sequence
    while rows := store.query(
        f"SELECT {BLOCK_COLUMNS} FROM blocks WHERE stream = ? AND sequence < ?"
        " ORDER BY sequence DESC LIMIT ?",
        key,
        end,
        _BLOCKS_AT_ONCE,
    ):
        for block in _readable(rows):
            column = channel - block.first_channel
            if 0 <= column < block.channels:
                values = block_values([block])[column :: block.channels]
                if not np.isnan(values).all():
                    then = _tail(store, key, tail.generation, block.sequence + 1, None, False)
                    boots = device_history([then], store.settings).boots
                    return _last_value(boots, channel) or (None, None)
        end = rows[-1][0]
    return None, None


def _ends_failed(boots: list[Readings], channel: int) -> bool:
    newest = next(boot for boot in reversed(boots) if channel in boot.channel)
    return bool(np.isnan(newest.values[newest.channel == channel][-1]))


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
