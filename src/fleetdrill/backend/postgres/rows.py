"""The table of readings, written with binary COPY straight from arrays."""

from collections import Counter
from collections.abc import Iterable
from math import isnan

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.postgres.connecting import Connection
from fleetdrill.backend.readings import Readings
from fleetdrill.wire.messages import MAX_CHANNELS

Mask = NDArray[np.bool_]

_COLUMNS = {
    "time": ">i8",
    "stream": ">i8",
    "boot": ">i8",
    "sample": ">i8",
    "celsius": ">f8",
    "error_s": ">f8",
    "device_time": ">i8",
    "received_at": ">i8",
    "channel": ">i4",
    "variant": ">i4",
}
# A row is its count of fields, then each field after its size.
_ROW = np.dtype(
    [("fields", ">i2")]
    + [part for name, kind in _COLUMNS.items() for part in ((f"{name}_size", ">i4"), (name, kind))]
)
_BLANK_ROW = np.array(
    (len(_COLUMNS), *(part for kind in _COLUMNS.values() for part in (np.dtype(kind).itemsize, 0))),
    _ROW,
).tobytes()
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_POSTGRES_EPOCH_S = 946_684_800


def copy_rows(connection: Connection, chosen: Iterable[tuple[int, Readings, Mask]]) -> None:
    """Add the chosen readings of each stream and boot."""
    command = f"COPY reading_rows ({', '.join(_COLUMNS)}) FROM STDIN (FORMAT binary)"
    with connection.cursor().copy(command) as copy:
        copy.write(_HEADER)
        for stream, readings, mask in chosen:
            copy.write(_encode(stream, readings, mask))
        copy.write(_TRAILER)


def _encode(stream: int, readings: Readings, mask: Mask) -> bytearray:
    identity = readings.sample * MAX_CHANNELS + readings.channel
    data = bytearray(_BLANK_ROW * np.count_nonzero(mask))
    rows = np.frombuffer(data, _ROW)
    rows["stream"], rows["boot"] = stream, readings.boot
    rows["variant"] = (np.arange(len(identity)) - identity.searchsorted(identity))[mask]
    rows["celsius"] = readings.values[mask]
    for name in ("sample", "channel", "error_s"):
        rows[name] = getattr(readings, name)[mask]
    for name, utc_s in (
        ("time", readings.time_s),
        ("device_time", readings.wall_s),
        ("received_at", readings.stored_at_s),
    ):
        rows[name] = np.rint((utc_s[mask] - _POSTGRES_EPOCH_S) * 1e6)
    return data


def compare_rows(
    connection: Connection, stream: int, readings: Readings, mask: Mask
) -> tuple[Mask, int]:
    """Which chosen readings have no row, and how many rows among them have no reading."""
    samples = readings.sample[mask]
    first, last = int(samples.min()), int(samples.max())
    unmatched = Counter(
        connection.execute(
            "SELECT sample, channel, nullif(celsius, 'NaN') FROM reading_rows"
            " WHERE stream = %s AND boot = %s AND sample BETWEEN %s AND %s",
            (stream, readings.boot, first, last),
            binary=True,
        ).fetchall()
    )
    absent = np.zeros(len(mask), bool)
    (at,) = ((readings.sample >= first) & (readings.sample <= last)).nonzero()
    values = [None if isnan(value) else value for value in readings.values[at].tolist()]
    columns = readings.sample[at].tolist(), readings.channel[at].tolist(), values
    for index, row in zip(at.tolist(), zip(*columns, strict=True), strict=True):
        if unmatched[row]:
            unmatched[row] -= 1
        else:
            absent[index] = True
    return absent & mask, unmatched.total()
