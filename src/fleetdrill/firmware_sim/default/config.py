"""How a device's firmware is built and set up."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, NamedTuple

from fleetdrill.wire.topics import Topics


class Backlog(NamedTuple):
    """What a drain policy knows when it times a device's next history message."""

    device: str
    # In [0, 1), and the same for this id on every boot.
    fraction: float
    # History messages since the backlog began to drain, resends too.
    sent: int
    # The tempo in force: 0 is a pause, and infinity is no limit.
    tempo_per_s: float
    jitter_s: float


# Seconds from the last history message, or for the first from the reconnect, to the next.
DrainPolicy = Callable[[Backlog], float]


@dataclass(frozen=True, eq=False)
class FirmwareConfig:
    topics: Topics
    queue: Literal["split", "single"] = "split"
    encoding: Literal["blocks", "json"] = "blocks"
    release_on: Literal["stored", "puback", "sent"] = "stored"
    storage: Literal["flash", "ram"] = "flash"
    when_full: Literal["drop_oldest", "drop_newest"] = "drop_oldest"
    jitter_s: float = 300.0
    block_every_s: float = 900.0
    in_flight: int = 4
    reconnect_max_s: float = 20.0
    bytes_per_reading: float | None = None
    live_every_s: float | None = None
    readings_per_message: int | None = None
    max_age_s: float | None = None
    drain_policy: DrainPolicy | None = None


def id_fraction(device_id: str) -> float:
    """A number in [0, 1) that is the same on every boot, and spread even for consecutive ids."""
    return int.from_bytes(sha256(device_id.encode()).digest()[:4]) / 2**32


def first_block_samples(device_id: str, samples_per_block: int) -> int:
    """The id shortens a boot's first block, which keeps a fleet from sealing in step."""
    return 1 + int(id_fraction(f"{device_id}/block") * samples_per_block)
