"""Removing old readings from a store.

Age is counted from when a block was stored, so no device's clock can have a reading removed early.
Each stream loses only an unbroken run of its oldest blocks, and records where that run ends.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from fleetdrill.backend.ledger import Batch, readable_block
from fleetdrill.backend.store import Store
from fleetdrill.service.status import moment

# The backend waits for each transaction, so they are kept short.
BLOCKS_AT_ONCE = 200

Position = tuple[int, int]  # a boot and a sample
_BEFORE_ALL, _AFTER_ALL = (-1, -1), (2**62, 0)


class Cut(NamedTuple):
    """Blocks before `end` go, and so do readings up to `through`."""

    end: int
    through: Position


class StreamPruning(Struct):
    device: str
    generation: int
    blocks: int
    size_bytes: int
    # The first block that is absent and not declared lost, if it keeps older blocks from going.
    held_at: int | None


class PrunePlan(Struct):
    fleet: str
    stored_before: datetime
    applied: bool
    streams: list[StreamPruning]


class _Stored(NamedTuple):
    sequence: int
    stored_at_s: float
    size_bytes: int
    # Beyond every position, and before every one, for a block that cannot be read.
    first: Position
    last: Position


def prune(store: Store, devices: list[str], before_s: float, apply: bool) -> PrunePlan:
    plan = PrunePlan(store.fleet, moment(before_s), apply, [])
    for device in devices:
        for key, generation, wanted, _ in store.streams(device):
            with store.snapshot():
                blocks = list(_stored_blocks(store, key))
                hole = _first_hole(store, key, wanted, {block.sequence for block in blocks})
                cuts = _cuts(store, key, blocks, before_s, hole)
            gone = [block for block in blocks if cuts and block.sequence < cuts[-1].end]
            is_held = any(b.sequence > hole and b.stored_at_s < before_s for b in blocks)
            if gone or is_held:
                size_bytes = sum(block.size_bytes for block in gone)
                held_at = hole if is_held else None
                plan.streams.append(
                    StreamPruning(device, generation, len(gone), size_bytes, held_at)
                )
            if apply:
                for cut in cuts[::-BLOCKS_AT_ONCE][::-1]:
                    _remove(store, (device, generation), key, cut)
    return plan


def _stored_blocks(store: Store, key: int) -> Iterator[_Stored]:
    sql = "SELECT sequence, stored_at_s, payload FROM {} WHERE stream = ?"
    both = f"{sql.format('blocks')} UNION ALL {sql.format('block_conflicts')} ORDER BY 1"
    for sequence, stored_at_s, payload in store.query(both, key, key):
        first, last = _AFTER_ALL, _BEFORE_ALL
        if block := readable_block(payload):
            first = block.boot, block.first_sample
            last = block.boot, block.first_sample + block.samples - 1
        yield _Stored(sequence, stored_at_s, len(payload), first, last)


def _first_hole(store: Store, key: int, wanted: int, present: set[int]) -> int:
    """The first block that is still to come, or that a repair could get back."""
    ((pruned_end, numbered_from),) = store.query(
        "SELECT pruned_end, numbered_from FROM streams WHERE stream = ?", key
    )
    gaps = store.query("SELECT first_sequence, end_sequence FROM gaps WHERE stream = ?", key)
    hole: int = max(pruned_end, numbered_from)
    for first, end in sorted([*gaps, *((sequence, sequence + 1) for sequence in present)]):
        if first > hole:
            break
        hole = max(hole, end)
    return min(hole, wanted)


def _cuts(store: Store, key: int, blocks: list[_Stored], before_s: float, hole: int) -> list[Cut]:
    """Each place where the stream may be cut, oldest first. A block before the hole stays."""
    synced = {b for (b,) in store.query("SELECT DISTINCT boot FROM anchors WHERE stream = ?", key)}
    firsts_kept = list(accumulate((block.first for block in reversed(blocks)), min))[::-1]
    cuts, through = [], _BEFORE_ALL
    for gone, kept, first_kept in zip(blocks, blocks[1:], firsts_kept[1:], strict=False):
        if gone.stored_at_s >= before_s or kept.sequence >= hole:
            break
        through = max(through, gone.last)
        # A sample goes or stays whole, and a boot that never synced is timed by its neighbours.
        if kept.sequence > gone.sequence and through < first_kept and first_kept[0] in synced:
            cuts.append(Cut(gone.sequence + 1, through))
    return cuts


def _remove(store: Store, stream: tuple[str, int], key: int, cut: Cut) -> None:
    db = store.db
    by_sequence = ["blocks", "block_conflicts", "duplicates"]
    by_position = ["live WHERE (boot, sample)", "spells WHERE (boot, last_sample)"]
    try:
        db.begin_batch(store.fleet, Batch(blocks={stream: []}))
        if db.product == "PostgreSQL":
            by_sequence.append("block_spans")
            # A dead probe's last value stays in `latest_values`.
            db.execute(
                "DELETE FROM reading_rows WHERE stream = ? AND (boot, sample) <= (?, ?)"
                " AND (channel, boot, sample) NOT IN ("
                "SELECT DISTINCT ON (channel) channel, boot, sample FROM newest_readings"
                " WHERE stream = ? ORDER BY channel, boot DESC)",
                (key, *cut.through, key),
            )
        for table in by_sequence:
            db.execute(f"DELETE FROM {table} WHERE stream = ? AND sequence < ?", (key, cut.end))
        for rows in by_position:
            db.execute(f"DELETE FROM {rows} <= (?, ?) AND stream = ?", (*cut.through, key))
        db.execute(
            "UPDATE streams SET pruned_end = ? WHERE stream = ? AND pruned_end < ?",
            (cut.end, key, cut.end),
        )
        db.commit_batch(store.settings, ())
    except db.errors as error:
        raise db.failure(error) from error
    finally:
        db.abandon()
