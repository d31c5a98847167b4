"""Readings as CSV: what a store holds, or what the sensors gave."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import duckdb
import numpy as np

from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.truth import DeviceTruth

_ROWS_A_CHUNK = 500_000
_TIME = "strftime(epoch_ms(round({} * 1000)::BIGINT), '%Y-%m-%dT%H:%M:%S.%gZ')"
TRUTH_COLUMNS = {
    "device": "$devices[device]",
    "channel": "channel",
    "time": _TIME.format("time_s"),
    "value": '"values"',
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

Series = tuple[str, Readings]


def stored_series(store: Store) -> Iterator[Series]:
    for device in store.devices():
        for readings in device_history(store.ledgers(device), store.settings).boots:
            yield device, readings


def true_series(truths: Iterable[DeviceTruth]) -> Iterator[Series]:
    for truth in truths:
        for boot in truth.boots:
            sample, channel = np.divmod(np.arange(boot.counts.size), boot.counts.shape[1])
            time_s = boot.times_s[sample]
            columns = sample, channel, boot.values.ravel(), time_s, time_s * 0, time_s, time_s
            yield truth.device, Readings(boot.generation, boot.boot, *columns)


def write_csv(series: Iterable[Series], columns: dict[str, str], out: BinaryIO) -> None:
    out.write(",".join(columns).encode() + b"\n")
    with duckdb.connect() as db, tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "chunk.csv")
        for chunk in _chunks(series):
            devices, boots = zip(*chunk, strict=True)
            sizes = [len(boot.sample) for boot in boots]
            arrays = {"device": np.arange(1, len(devices) + 1).repeat(sizes)}
            for field, parts in zip(Readings._fields, zip(*boots, strict=True), strict=True):
                arrays[field] = (
                    np.concatenate(parts) if np.ndim(parts[0]) else np.repeat(parts, sizes)
                )
            db.register("readings", arrays)
            query = f"SELECT {', '.join(columns.values())} FROM readings"
            db.execute(
                f"COPY ({query}) TO $file (HEADER false)",
                {"devices": list(devices), "file": str(file)},
            )
            with file.open("rb") as rows:
                shutil.copyfileobj(rows, out)


def _chunks(series: Iterable[Series]) -> Iterator[list[Series]]:
    chunk, rows = [], 0
    for entry in series:
        chunk.append(entry)
        rows += len(entry[1].sample)
        if rows >= _ROWS_A_CHUNK:
            yield chunk
            chunk, rows = [], 0
    if chunk:
        yield chunk
