"""What a client shows the broker to be let in."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fleetdrill.errors import BadInput

USER = "FLEETDRILL_BROKER_USER"
PASSWORD = "FLEETDRILL_BROKER_PASSWORD"
PASSWORD_FILE = "FLEETDRILL_BROKER_PASSWORD_FILE"


@dataclass(frozen=True)
class Credentials:
    # Some platforms take an access token as the user name, so that is a secret too.
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    cert_file: Path | None = None
    key_file: Path | None = None


def credentials_from_environment() -> Credentials | None:
    user, password, password_file = (os.environ.get(key) for key in (USER, PASSWORD, PASSWORD_FILE))
    if password and password_file:
        raise BadInput(f"set {PASSWORD} or {PASSWORD_FILE}, not both")
    if password_file:
        password = read_secret(Path(password_file), PASSWORD_FILE).rstrip("\n")
        if not password:
            raise BadInput(f"{PASSWORD_FILE} names an empty file")
    if password and not user:
        raise BadInput(f"a broker password needs {USER} too")
    return Credentials(user, password or None) if user else None


def read_secret(path: Path, described_as: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {described_as}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"cannot read {described_as}: it is not UTF-8 text") from None
