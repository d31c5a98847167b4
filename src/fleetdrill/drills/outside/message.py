"""What a device has to say, before it is put into the user's format."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetdrill.wire.channels import Channel


class Extent(IntEnum):
    """How much one thing holds, widest first."""

    BATCH = 0
    SAMPLE = 1
    READING = 2


class Sample(Struct, frozen=True, gc=False):
    number: int  # from 0 at each boot
    time_ms: int  # since 1970; the same in every message that carries this sample
    uptime_ms: int
    # One for each channel from the message's `first_channel` on. NaN is a failed probe.
    values: list[float]

    @property
    def celsius(self) -> list[float]:
        return self.values


class Message(Struct, frozen=True, gc=False):
    run: str
    device: str
    stream: Literal["live", "history", "connect", "will"]
    # Counts a device's history messages from 0, and a resend keeps it. Live messages have none.
    number: int | None
    generation: int
    boot: int
    period_ms: int
    first_channel: int
    samples: list[Sample]
    # All of the device's, with their names and units.
    channels: tuple[Channel, ...] = ()
    # Counts the device's connections from 0. A will has that of the connection that leaves it.
    connection: int = 0
    # Where it goes. It is filled in for a plugin's `encode`.
    topic: str = ""

    @property
    def readings(self) -> list[tuple[int | str, float | None, float]]:
        """The channel, the time in ms and the value of each."""
        return [
            (channel, sample.time_ms, value)
            for sample in self.samples
            for channel, value in enumerate(sample.values, self.first_channel)
        ]

    def split(self, extent: Extent) -> list["Message"]:
        """The same readings, in parts that each hold no more than `extent`."""
        if extent is Extent.BATCH:
            return [self]
        if extent is Extent.SAMPLE:
            return [replace(self, samples=[sample]) for sample in self.samples]
        return [
            replace(self, first_channel=channel, samples=[replace(sample, values=[value])])
            for sample in self.samples
            for channel, value in enumerate(sample.values, self.first_channel)
        ]
