"""Checking and refilling PostgreSQL's table of readings. SQLite keeps only the ledger."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from fleetdrill.backend.readings import Readings, device_history
from fleetdrill.backend.store import Store

if TYPE_CHECKING:
    from fleetdrill.backend.postgres.database import Postgres


def check_rows(
    store: Store, key: int, readings: Readings, chosen: NDArray[np.bool_]
) -> tuple[int, int]:
    """How many of the chosen readings have no row, and how many rows have no reading."""
    if store.db.product != "PostgreSQL" or not chosen.any():
        return 0, 0
    from fleetdrill.backend.postgres.rows import compare_rows

    absent, stray = compare_rows(cast("Postgres", store.db).connection, key, readings, chosen)
    return int(absent.sum()), stray


def refill_rows(store: Store, device: str, start_s: float, end_s: float) -> None:
    """Add the rows of the period that the ledger has and the table lacks."""
    from fleetdrill.backend.postgres.rows import compare_rows, copy_rows

    db = cast("Postgres", store.db)
    try:
        db.lock_devices(store.fleet, {device})
        keys = {generation: key for key, generation, _, _ in store.streams(device)}
        for readings in device_history(store.ledgers(device), store.settings).boots:
            key = keys[readings.generation]
            if (chosen := (readings.time_s >= start_s) & (readings.time_s < end_s)).any():
                absent, _ = compare_rows(db.connection, key, readings, chosen)
                copy_rows(db.connection, [(key, readings, absent)])
        db.commit_batch(store.settings, ())
    except db.errors as error:
        raise db.failure(error) from error
    finally:
        db.abandon()
