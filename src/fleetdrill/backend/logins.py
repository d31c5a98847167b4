"""A server's URL, split into what may be shown and what is secret."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from fleetdrill.broker.credentials import read_secret
from fleetdrill.errors import BadInput

_SECRET_OPTIONS = ("password", "sslpassword")


@dataclass(frozen=True)
class ServerUrl:
    """`str` gives the URL without its secrets."""

    role: Literal["store", "queue"]
    scheme: str
    place: str  # host and port
    path: str
    options: dict[str, str]
    user: str | None = field(repr=False)
    secrets: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str, role: Literal["store", "queue"]) -> "ServerUrl":
        """No message quotes the URL: a mistyped one may hold a password anywhere."""
        try:
            parts = urlsplit(url.strip(), allow_fragments=False)
        except ValueError:
            raise BadInput(f"the {role} URL's host is neither a name nor an address") from None
        login, _, place = parts.netloc.rpartition("@")
        if "@" in parts.path + parts.query:
            raise BadInput(f"the {role} URL has a stray @; percent-encode the user and password")
        if not all(port.isdecimal() and 0 < int(port) < 2**16 for port in _ports(place)):
            raise BadInput(f"the {role} URL's port must be a number from 1 to 65535")
        user, _, password = map(unquote, login.partition(":"))
        options = dict(parse_qsl(parts.query))
        secrets = {key: options.pop(key) for key in _SECRET_OPTIONS if key in options}
        if password:
            secrets["password"] = password
        user = user or options.pop("user", "")
        return cls(role, parts.scheme, place, parts.path, options, user or None, secrets)

    def login(self) -> tuple[str | None, str | None]:
        """The user and password: the URL's, or else the environment's. Files are read afresh."""
        prefix = f"FLEETDRILL_{self.role.upper()}"
        user, password, file = (
            os.environ.get(f"{prefix}_{name}") for name in ("USER", "PASSWORD", "PASSWORD_FILE")
        )
        if password and file:
            raise BadInput(f"set {prefix}_PASSWORD or {prefix}_PASSWORD_FILE, not both")
        if file and not (
            password := read_secret(Path(file), f"{prefix}_PASSWORD_FILE").rstrip("\n")
        ):
            raise BadInput(f"{prefix}_PASSWORD_FILE names an empty file")
        return self.user or user or None, self.secrets.get("password") or password or None

    def __str__(self) -> str:
        query = urlencode(self.options, safe="/")
        return f"{self.scheme}://{self.place}{self.path}{'?' if query else ''}{query}"


def _ports(place: str) -> list[str]:
    after_hosts = (host.rpartition("]")[2] for host in place.split(","))
    return [rest.partition(":")[2] for rest in after_hosts if ":" in rest]
