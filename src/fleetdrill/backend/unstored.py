"""Events that the store has not taken yet, kept in a file on the backend's machine.

The backend stores them when it can, even after a restart. Until then a scheduler on the same
machine reads the file, so an alarm reaches people while the store is down.
"""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct

from fleetdrill.backend.events import Notice
from fleetdrill.backend.ledger import Page
from fleetdrill.backend.urls import is_postgres, lasting_url, sqlite_path

_FILE_NAME = "unstored.json"


class Unstored(Struct):
    pages: list[Page] = []
    notices: list[Notice] = []

    def __bool__(self) -> bool:
        return bool(self.pages or self.notices)


def _store_folder(store_url: str) -> Path:
    if not is_postgres(store_url):
        return Path(f"{sqlite_path(store_url).resolve()}.state")
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    digest = hashlib.sha256(lasting_url(store_url).encode()).hexdigest()
    return Path(home, "fleetdrill", digest[:16])


def state_folder(store_url: str, fleet: str) -> Path:
    """Where this machine keeps a fleet's state that must not depend on the store."""
    return _store_folder(store_url) / f"fleet-{quote(fleet, safe='')}"


def save_unstored(folder: Path, unstored: Unstored) -> None:
    path = folder / _FILE_NAME
    if not unstored:
        return path.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(unstored))
        file.flush()
        # Before the slow sync: a kill loses nothing that has its name.
        draft.replace(path)
        os.fsync(file.fileno())


def read_unstored(store_url: str, fleet: str | None) -> Unstored:
    """With no fleet named, those of every fleet in the store."""
    folders = [state_folder(store_url, fleet)] if fleet else _store_folder(store_url).glob("*")
    found = Unstored()
    for folder in folders:
        try:
            saved = msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=Unstored)
        except (OSError, msgspec.DecodeError):
            continue
        found.pages += saved.pages
        found.notices += saved.notices
    return found
