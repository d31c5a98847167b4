"""The mobile link: its delay, its bandwidth, and what a message costs on it."""

from dataclasses import dataclass
from functools import cached_property

# IP, TCP and MQTT headers; the topic comes on top, with a prefix of a usual length.
PACKET_BYTES = 44
MESSAGE_OVERHEAD_BYTES = PACKET_BYTES + 32
HANDSHAKE_BYTES = 10 * PACKET_BYTES + 200


@dataclass(frozen=True)
class Link:
    round_trip_s: float
    up_bits_per_s: float
    down_bits_per_s: float
    attach_s: float

    @cached_property
    def delays_s(self) -> tuple[float, float, float]:
        """One way, for a byte up, and for a byte down."""
        return self.round_trip_s / 2, 8 / self.up_bits_per_s, 8 / self.down_bits_per_s


LINKS = {
    "gprs": Link(0.5, 20e3, 50e3, 3.0),
    "nb-iot": Link(0.837, 60e3, 26e3, 6.0),
    "lte-m": Link(0.1, 375e3, 300e3, 1.5),
    "ethernet": Link(0.02, 10e6, 10e6, 0.0),
}
