"""Accounting for a device and a period: what was sent, what is stored, and what is not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from math import inf, isfinite
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from fleetdrill.backend.ledger import StreamLedger, readable_block
from fleetdrill.backend.presence import SILENT_AFTER_S, silence_limit_s
from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import Store
from fleetdrill.errors import BadInput
from fleetdrill.service.readings_table import check_rows
from fleetdrill.service.status import moment
from fleetdrill.wire.messages import MAX_CHANNELS

DELETED, PENDING, PRUNED, UNUSED = "deleted", "not yet received", "pruned", "never used"

Span = tuple[float, float]


class Period(NamedTuple):
    """Its start is in it, and its end is not."""

    start_s: float = -inf
    end_s: float = inf

    def touches(self, first_s: float, last_s: float) -> bool:
        return first_s < self.end_s and last_s >= self.start_s


ALL_TIME = Period()


class Hole(Struct):
    """Blocks from `first` up to `end` that the store lacks, and the readings on either side."""

    generation: int
    first: int
    end: int
    # The device's word for a gap; "deleted" or "not yet received" if it has declared none.
    cause: str
    after: datetime | None
    before: datetime | None


class Conflict(Struct):
    generation: int
    sequence: int
    versions: int


class Rejection(Struct):
    at: datetime
    stream: str
    reason: str


class DeviceAccount(Struct):
    device: str
    # Each arrival of a block is an attempt; each identity is one event.
    attempts: int = 0
    blocks: int = 0
    duplicates: int = 0
    readings: int = 0
    conflicts: list[Conflict] = []
    conflicting_readings: int = 0
    gaps: list[Hole] = []
    missing: list[Hole] = []  # acknowledged, and no longer whole in the store
    pending: list[Hole] = []
    # Its newest reading, if the period ends well after it: the device may hold more.
    unheard_since: datetime | None = None
    set_aside: list[Rejection] = []
    # PostgreSQL's table of readings against the ledger.
    missing_rows: int = 0
    stray_rows: int = 0
    # Removed on purpose, so nothing can be said of them.
    pruned: list[Hole] = []
    # Those of the readings that a failed probe gave.
    failed_readings: int = 0

    @property
    def has_faults(self) -> bool:
        damage = self.missing, self.missing_rows, self.stray_rows
        return any((self.conflicts, self.conflicting_readings, self.gaps, *damage))


class Reconciliation(Struct):
    # Inconclusive while blocks may still be on their way, for a period with nothing in it, and
    # for one whose start is given and has been pruned.
    verdict: Literal["pass", "fail", "inconclusive"]
    fleet: str
    start: datetime | None
    end: datetime | None
    empty: bool
    devices: list[DeviceAccount]
    # Set aside under a topic that names no device of the store.
    unattributed_messages: int


def chosen_devices(store: Store, wanted: Iterable[str]) -> list[str]:
    """All of them if none is named."""
    known = store.devices()
    # A device whose every message was wrong is known only by what was set aside.
    refused = store.query("SELECT DISTINCT device FROM set_aside WHERE fleet = ?", store.fleet)
    if unknown := sorted(set(wanted).difference(known, (device for (device,) in refused))):
        raise BadInput(f"fleet {store.fleet} has no device {unknown[0]!r}")
    return sorted(set(wanted)) or known


def reconcile(
    store: Store, devices: Iterable[str] = (), period: Period = ALL_TIME
) -> Reconciliation:
    accounts = [account_for(store, device, period) for device in chosen_devices(store, devices)]
    ((unattributed,),) = store.query(
        "SELECT count(*) FROM set_aside WHERE fleet = ? AND stored_at_s >= ? AND stored_at_s < ?"
        " AND device NOT IN (SELECT device FROM streams WHERE fleet = ?)",
        store.fleet,
        *period,
        store.fleet,
    )
    empty = not any(account.readings for account in accounts)
    verdict: Literal["pass", "fail", "inconclusive"] = "pass"
    if any(account.has_faults for account in accounts):
        verdict = "fail"
    elif (
        empty
        or any(account.pending or account.unheard_since for account in accounts)
        or (isfinite(period.start_s) and any(account.pruned for account in accounts))
    ):
        verdict = "inconclusive"
    start, end = map(_moment_if_known, period)
    return Reconciliation(verdict, store.fleet, start, end, empty, accounts, unattributed)


def _moment_if_known(utc_s: float) -> datetime | None:
    return moment(utc_s) if isfinite(utc_s) else None


def account_for(store: Store, device: str, period: Period) -> DeviceAccount:
    account = DeviceAccount(device)
    with store.snapshot():
        ledgers = store.ledgers(device)
        keys = {generation: key for key, generation, _, _ in store.streams(device)}
        boots = device_history(ledgers, store.settings).boots
        for ledger in ledgers:
            own = {boot.boot: boot for boot in boots if boot.generation == ledger.generation}
            repeats = store.query(
                "SELECT sequence, repeats FROM duplicates WHERE stream = ?", keys[ledger.generation]
            )
            _account_for_blocks(account, ledger, own, dict(repeats), period)
        newest_s = max((float(boot.time_s.max()) for boot in boots), default=0.0)
        slack_s = silence_limit_s(
            SILENT_AFTER_S, max(map(store.live_period_s, keys.values()), default=0)
        )
        if ledgers and newest_s + slack_s < period.end_s < inf:
            account.unheard_since = moment(newest_s)
        for boot in boots:
            chosen = (boot.time_s >= period.start_s) & (boot.time_s < period.end_s)
            identities = (boot.sample * MAX_CHANNELS + boot.channel)[chosen]
            copies = np.unique(identities, return_counts=True)[1]
            account.readings += len(copies)
            account.failed_readings += int(np.isnan(boot.values[chosen]).sum())
            account.conflicting_readings += int((copies > 1).sum())
            missing, stray = check_rows(store, keys[boot.generation], boot, chosen)
            account.missing_rows += missing
            account.stray_rows += stray
        account.set_aside = [
            Rejection(moment(at_s), stream, reason)
            for at_s, stream, reason in store.query(
                "SELECT stored_at_s, stream_name, reason FROM set_aside WHERE fleet = ?"
                " AND device = ? AND stored_at_s >= ? AND stored_at_s < ? ORDER BY message",
                store.fleet,
                device,
                *period,
            )
        ]
    return account


def _account_for_blocks(
    account: DeviceAccount,
    ledger: StreamLedger,
    boots: dict[int, Readings],
    repeats: dict[int, int],
    period: Period,
) -> None:
    versions = Counter(sequence for sequence, _, _ in ledger.blocks)
    anchors = set(ledger.anchors)
    spans_s: dict[int, Span] = {}
    # Blocks whose anchors have been deleted count as absent: sending them again mends that too.
    whole = set(versions)
    for sequence, stored_at_s, payload in ledger.blocks:
        spans_s.setdefault(sequence, (stored_at_s, stored_at_s))
        if (block := readable_block(payload)) and block.boot in boots:
            readings, first = boots[block.boot], block.first_sample
            ends = readings.sample[:-1].searchsorted((first, first + block.samples - 1))
            spans_s[sequence] = tuple(readings.time_s[ends].tolist())
            if not anchors.issuperset((block.boot, anchor) for anchor in block.anchors):
                whole.discard(sequence)

    for sequence, count in versions.items():
        if period.touches(*spans_s[sequence]):
            account.blocks += 1
            account.duplicates += repeats.get(sequence, 0)
            account.attempts += count + repeats.get(sequence, 0)
            if count > 1:
                account.conflicts.append(Conflict(ledger.generation, sequence, count))

    sealed_end = max(ledger.next_sequence, ledger.hello.next_sequence if ledger.hello else 0)
    for first, end in _absent(sorted(whole), sealed_end):
        after_s = spans_s[first - 1][1] if first else -inf
        before_s = spans_s[end][0] if end in whole else inf
        if period.touches(*sorted((after_s, before_s))):
            around = _moment_if_known(after_s), _moment_if_known(before_s)
            for start, stop, cause in _by_cause(ledger, first, end):
                lists = {DELETED: account.missing, PENDING: account.pending, PRUNED: account.pruned}
                if cause != UNUSED:
                    hole = Hole(ledger.generation, start, stop, cause, *around)
                    lists.get(cause, account.gaps).append(hole)


def _absent(present: list[int], end: int) -> Iterator[tuple[int, int]]:
    expected = 0
    for sequence in present:
        if sequence > expected:
            yield expected, sequence
        expected = sequence + 1
    if end > expected:
        yield expected, end


def _by_cause(ledger: StreamLedger, first: int, end: int) -> Iterator[tuple[int, int, str]]:
    while first < end:
        cause: str
        if first < ledger.pruned_end:
            stop, cause = min(end, ledger.pruned_end), PRUNED
        elif covering := [gap for gap in ledger.gaps if gap.first <= first < gap.end]:
            widest = max(covering, key=lambda gap: gap.end)
            stop, cause = min(end, widest.end), widest.cause
        elif first < ledger.numbered_from:
            stop, cause = ledger.numbered_from, UNUSED
        else:
            edges = end, ledger.next_sequence, *(gap.first for gap in ledger.gaps)
            stop = min(edge for edge in edges if edge > first)
            cause = DELETED if first < ledger.next_sequence else PENDING
        yield first, stop, cause
        first = stop
