"""Store URLs."""

from pathlib import Path

from fleetdrill.backend.ledger import FleetSettings
from fleetdrill.backend.sqlite import connect
from fleetdrill.backend.store import Store, fleets_in
from fleetdrill.errors import BadInput

_SQLITE = "sqlite:///"


def _path(url: str) -> Path:
    if not url.startswith(_SQLITE) or url == _SQLITE:
        raise BadInput("a store URL is sqlite:///relative/path or sqlite:////absolute/path")
    return Path(url.removeprefix(_SQLITE))


def lasting_url(url: str) -> str:
    """The URL as a result keeps it: good from any folder."""
    return f"{_SQLITE}{_path(url).resolve()}"


def create_store(url: str | None, fleet: str, settings: FleetSettings) -> Store:
    """A fleet's store for writing; in memory if there is no URL."""
    return Store(connect(_path(url) if url else None, create=True), fleet, settings)


def open_store(url: str, fleet: str | None) -> Store:
    """A store that exists. The fleet need not be named if it holds only one."""
    db = connect(_path(url), create=False)
    if fleet is None:
        fleets = fleets_in(db)
        if len(fleets) != 1:
            listed = ", ".join(fleets[:10])
            raise BadInput(
                f"the store holds {len(fleets)} fleets; choose one with --fleet: {listed}"
            )
        (fleet,) = fleets
    return Store(db, fleet)
