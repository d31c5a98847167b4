"""Readings as CSV: what a store holds, or what the sensors gave."""

import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import duckdb
import numpy as np

from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.wire.channels import CELSIUS, Channel, are_named
from fleetdrill.wire.messages import MAX_CHANNELS

_ROWS_A_CHUNK = 500_000
_TIME = "strftime(epoch_ms(round({} * 1000)::BIGINT), '%Y-%m-%dT%H:%M:%S.%gZ')"
TRUTH_COLUMNS = {
    "device": "$devices[device]",
    "channel": "channel",
    "time": _TIME.format("time_s"),
    "value": """nullif("values", 'NaN')""",
    "generation": "generation",
    "boot": "boot",
    "sequence": "sample",
}
STORE_COLUMNS = {
    **TRUTH_COLUMNS,
    "received_at": _TIME.format("stored_at_s"),
    "error_s": "ceil(error_s * 1000) / 1000",
    "device_time": _TIME.format("wall_s"),
}

# In place of the column of that name, and after the last.
_NAMED_COLUMNS = {"channel": "$names[labels + channel]", "unit": "$units[labels + channel]"}
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")

# A device, its channels, and the readings of one boot.
Series = tuple[str, tuple[Channel, ...], Readings]


class FleetSeries(NamedTuple):
    has_named_channels: bool
    series: Iterable[Series]


def stored_series(store: Store, truths: Iterable[DeviceTruth] = ()) -> FleetSeries:
    """Given a drill's truth, what a device sampled after the drill's cut-off is left out."""
    named = store.named_channels()
    ends = {
        (truth.device, boot.generation, boot.boot): len(boot.counts)
        for truth in truths
        for boot in truth.boots
        if truth.cut_off_s is not None
        and boot.first_s + len(boot.counts) * boot.period_s >= truth.cut_off_s
    }

    def series() -> Iterator[Series]:
        for device in store.devices():
            for readings in device_history(store.ledgers(device), store.settings).boots:
                if (end := ends.get((device, *readings[:2]))) is not None:
                    kept = readings.sample.searchsorted(end)
                    readings = Readings._make(
                        [*readings[:2], *(each[:kept] for each in readings[2:])]
                    )
                yield device, named.get(device, ()), readings

    return FleetSeries(bool(named), series())


def true_series(truths: Iterable[DeviceTruth]) -> FleetSeries:
    # The header depends on the last device too, and a fleet's truth need not fit in memory.
    spool, devices, is_named = tempfile.TemporaryFile(), 0, False  # noqa: SIM115
    for truth in truths:
        pickle.dump(truth, spool)
        devices, is_named = devices + 1, is_named or are_named(truth.channels)
    spool.seek(0)

    def series() -> Iterator[Series]:
        with spool:
            for _ in range(devices):
                yield from _true_boots(pickle.load(spool))

    return FleetSeries(is_named, series())


def _true_boots(truth: DeviceTruth) -> Iterator[Series]:
    for boot in truth.boots:
        sample, channel = np.divmod(np.arange(boot.counts.size), boot.counts.shape[1])
        time_s = boot.times_s[sample]
        columns = sample, channel, boot.values.ravel(), time_s, time_s * 0, time_s, time_s
        yield truth.device, truth.channels, Readings(boot.generation, boot.boot, *columns)


def write_csv(fleet: FleetSeries, columns: dict[str, str], out: BinaryIO) -> None:
    if fleet.has_named_channels:
        columns = columns | _NAMED_COLUMNS
    out.write(",".join(columns).encode() + b"\n")
    with duckdb.connect() as db, tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "chunk.csv")
        for chunk in _chunks(fleet.series):
            devices, channels, boots = zip(*chunk, strict=True)
            sizes = [len(boot.sample) for boot in boots]
            arrays = {"device": np.arange(1, len(devices) + 1).repeat(sizes)}
            for field, parts in zip(Readings._fields, zip(*boots, strict=True), strict=True):
                arrays[field] = (
                    np.concatenate(parts) if np.ndim(parts[0]) else np.repeat(parts, sizes)
                )
            parameters = {"devices": list(devices), "file": str(file)}
            if fleet.has_named_channels:
                firsts = {own: 1 + at * MAX_CHANNELS for at, own in enumerate(set(channels))}
                arrays["labels"] = np.repeat([firsts[own] for own in channels], sizes)
                labels = [label for own in firsts for label in _labels(own)]
                parameters["names"], parameters["units"] = map(list, zip(*labels, strict=True))
            db.register("readings", arrays)
            query = f"SELECT {', '.join(columns.values())} FROM readings"
            db.execute(f"COPY ({query}) TO $file (HEADER false)", parameters)
            with file.open("rb") as rows:
                shutil.copyfileobj(rows, out)


def _labels(channels: Sequence[Channel]) -> list[tuple[str, str]]:
    """A name and a unit for every channel number."""
    own = [(_as_cell(each.name), _as_cell(each.unit)) for each in channels]
    return own + [(str(number), CELSIUS) for number in range(len(own), MAX_CHANNELS)]


def _as_cell(text: str) -> str:
    return f"'{text}" if text.startswith(_STARTS_A_FORMULA) else text


def _chunks(series: Iterable[Series]) -> Iterator[list[Series]]:
    chunk, rows = [], 0
    for entry in series:
        chunk.append(entry)
        rows += len(entry[2].sample)
        if rows >= _ROWS_A_CHUNK:
            yield chunk
            chunk, rows = [], 0
    if chunk:
        yield chunk
