"""Where a broker is and how to speak to it, read from a URL."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fleetdrill.errors import BadInput

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
MQTT_VERSIONS = ("3.1.1", "5")
_FILE_OPTIONS = ("ca_file", "cert_file", "key_file")
_OPTIONS = ("version", *_FILE_OPTIONS)


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    scheme: str = "mqtt"
    path: str = "/mqtt"  # WebSocket only
    version: str = "3.1.1"
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if self.version not in MQTT_VERSIONS:
            raise BadInput(f"the MQTT version must be {' or '.join(MQTT_VERSIONS)}")
        if not self.uses_tls and (self.ca_file or self.cert_file or self.key_file):
            raise BadInput(f"{self.scheme}:// has no TLS; certificates need {self.scheme}s://")
        if self.key_file and not self.cert_file:
            raise BadInput("the broker's key_file needs a cert_file beside it")

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        """No message quotes the URL: a mistyped one may hold a password anywhere."""
        if "@" in url:
            raise BadInput(
                "a broker URL cannot hold a user or password; set FLEETDRILL_BROKER_USER and "
                "FLEETDRILL_BROKER_PASSWORD (write an @ in a file name as %40)"
            )
        try:
            parts = urlsplit(url.strip(), allow_fragments=False)
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise BadInput("the broker URL's host is neither a name nor an address") from None
        if parts.scheme not in DEFAULT_PORTS:
            raise BadInput("a broker URL starts with mqtt://, mqtts://, ws:// or wss://")
        if not parts.hostname:
            raise BadInput(f"the broker URL needs a host, as in {parts.scheme}://localhost")
        try:
            port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
        except ValueError:
            port = 0
        if not port:
            raise BadInput("the broker URL's port must be a number from 1 to 65535")
        options = _parse_options(parts.query)
        address = cls(
            parts.hostname,
            port,
            parts.scheme,
            parts.path or cls.path,
            options.get("version", cls.version),
            *(Path(options[key]).expanduser() if key in options else None for key in _FILE_OPTIONS),
        )
        if parts.path.strip("/") and not address.uses_websocket:
            raise BadInput(f"{parts.scheme}:// takes no path; only ws:// and wss:// do")
        return address

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def uses_websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def is_loopback(self) -> bool:
        """Judged by the spelling alone: what another name resolves to can change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        path = self.path if self.uses_websocket else ""
        return f"{self.scheme}://{self.url_host}:{self.port}{path}"


def _parse_options(query: str) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        key, _, value = pair.partition("=")
        if key not in _OPTIONS:
            raise BadInput(f"the broker URL has an unknown option; it takes {', '.join(_OPTIONS)}")
        if not value or key in options:
            raise BadInput(f"the broker URL's option {key} needs exactly one value")
        options[key] = unquote(value)
    return options
