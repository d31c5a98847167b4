"""Attempts kept on disk: a file each, which opens with a checksum of its key and its contents."""

import secrets
from hashlib import sha256
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from fleetdrill.errors import BadInput
from fleetdrill.search.result import Attempt


def _checksum(key: str, body: bytes) -> bytes:
    return sha256(key.encode() + body).hexdigest().encode()


class AttemptCache:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or user_cache_path("fleetdrill") / "trials"
        self.damaged = 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> BadInput:
        return BadInput(
            f"cannot keep attempts in {self.folder}: {error.strerror}; name a folder with --cache"
        )

    def get(self, key: str) -> Attempt | None:
        try:
            checksum, _, body = (self.folder / f"{key}.trial").read_bytes().partition(b"\n")
            if checksum == _checksum(key, body):
                return msgspec.json.decode(body, type=Attempt)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError):
            pass
        self.damaged += 1
        return None

    def put(self, key: str, attempt: Attempt) -> None:
        """By renaming, so that searches which share the folder never see half a file."""
        body, draft = msgspec.json.encode(attempt), self.folder / f".{secrets.token_hex(8)}"
        try:
            draft.write_bytes(_checksum(key, body) + b"\n" + body)
            draft.replace(self.folder / f"{key}.trial")
        except OSError as error:
            raise self._unusable(error) from None
        finally:
            draft.unlink(missing_ok=True)
