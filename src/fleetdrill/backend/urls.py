"""Store and queue URLs."""

from pathlib import Path
from typing import TYPE_CHECKING

from fleetdrill.backend import sqlite
from fleetdrill.backend.database import Database
from fleetdrill.backend.events import HEARTBEAT
from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.logins import ServerUrl
from fleetdrill.backend.store import Store, fleets_in, query
from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra

if TYPE_CHECKING:
    from fleetdrill.backend.redis_queue import RedisQueue

SERVICE_FLEET = "fleetdrill"
_SERVED = "SELECT fleet FROM states WHERE name = ?"
_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://")


def is_postgres(url: str) -> bool:
    return url.startswith(_POSTGRES)


def sqlite_path(url: str) -> Path:
    if not url.startswith(_SQLITE) or url == _SQLITE:
        raise BadInput(
            "a store URL is sqlite:///relative/path, sqlite:////absolute/path "
            "or postgresql://host/database"
        )
    return Path(url.removeprefix(_SQLITE))


def lasting_url(url: str) -> str:
    """The URL as a result keeps it: good from any folder, and with no login."""
    if is_postgres(url):
        return str(ServerUrl.parse(url, "store"))
    return f"{_SQLITE}{sqlite_path(url).resolve()}"


def _database(url: str, create: bool) -> Database:
    if not is_postgres(url):
        return sqlite.connect(sqlite_path(url), create)
    require_extra("postgres", "a PostgreSQL store")
    from fleetdrill.backend.postgres.database import Postgres

    return Postgres(ServerUrl.parse(url, "store"), create)


def create_store(url: str | None, fleet: str, settings: FleetSettings) -> Store:
    """A fleet's store for writing; in memory if there is no URL."""
    db = _database(url, create=True) if url else sqlite.connect(None, create=True)
    return Store(db, fleet, settings)


def open_store(url: str, fleet: str | None) -> Store:
    """A store that exists. The fleet need not be named if it holds only one.

    Drills may share a service's database, so a fleet that a backend has served comes first.
    """
    db = _database(url, create=False)
    if fleet is None:
        fleets = fleets_in(db)
        served = {name for (name,) in query(db, _SERVED, HEARTBEAT)} | {SERVICE_FLEET}
        fleets = [name for name in fleets if name in served] or fleets
        if len(fleets) != 1:
            listed = ", ".join(fleets[:10])
            raise BadInput(
                f"the store holds {len(fleets)} fleets; choose one with --fleet: {listed}"
            )
        (fleet,) = fleets
    return Store(db, fleet)


def open_queue(url: str, fleet: str, consumer: str) -> "RedisQueue":
    """It connects when first used."""
    if not url.startswith(("redis://", "rediss://")):
        raise BadInput("a queue URL is redis://host or, with TLS, rediss://host")
    require_extra("redis", "a Redis queue")
    from fleetdrill.backend.redis_queue import RedisQueue

    return RedisQueue(ServerUrl.parse(url, "queue"), fleet, consumer)
