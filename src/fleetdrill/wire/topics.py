"""Where messages go. A device's identity is its topic level, never a field of the payload."""

import re
from dataclasses import dataclass
from sys import intern

LIVE, HISTORY, STATUS, ACK = "live", "history", "status", "ack"
# An id is also a user name on the broker, where "backend" is taken.
DEVICE_ID = re.compile(r"(?!backend$)[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def tempo(self) -> str:
        return f"{self.prefix}/tempo"

    def of(self, device: str, stream: str) -> str:
        # A table finds the very string that it holds without reading either.
        return intern(f"{self.prefix}/{device}/{stream}")

    def from_devices(self) -> list[str]:
        return [self.of("+", stream) for stream in (LIVE, HISTORY, STATUS)]

    def split(self, topic: str) -> tuple[str, str]:
        """The device and the stream of a topic that matched `from_devices`."""
        device, _, stream = topic[len(self.prefix) + 1 :].partition("/")
        return device, stream
