"""The JSON messages. Every field is bounded, so whatever decodes can also be stored."""

from collections.abc import Callable
from math import nan
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from numpy.typing import NDArray

from fleetdrill.wire.channels import CELSIUS

MAX_PAYLOAD_BYTES = 65_000
MAX_CHANNELS = 32
# A device that cannot persist its boot number draws one at random from here up.
FIRST_UNORDERED_BOOT = 2**31

U32 = Annotated[int, Meta(ge=0, lt=2**32)]
# 2**45 ms is over a thousand years, and still a date that every tool can print.
MAX_MILLISECONDS = 2**45
Milliseconds = Annotated[int, Meta(ge=0, lt=MAX_MILLISECONDS)]
MAX_PERIOD_MS = 86_400_000
PeriodMs = Annotated[int, Meta(ge=1, le=MAX_PERIOD_MS)]
Celsius = Annotated[float, Meta(ge=-32768, le=32767)]
# The most that a count and a step can make.
Value = Annotated[float, Meta(ge=-(2**31), le=2**31)]
Version = Literal[1, 2]
GapCause = Literal["overwritten", "corrupt", "expired", "full"]
# The default of a required field that follows an optional one.
_MISSING = -1


class WireError(ValueError):
    """A payload that is not a valid message; the text is the reason."""


class Anchor(Struct, frozen=True, array_like=True, gc=False):
    """One time sync: when the boot's counter read `mono_ms`, UTC was `utc_ms` ± `error_ms`."""

    mono_ms: Milliseconds
    utc_ms: Milliseconds
    error_ms: U32


class Live(Struct, omit_defaults=True, gc=False):
    """The newest sample. It carries its anchor, so its age is known with no other message."""

    v: Version
    generation: U32
    boot: U32
    sample: U32
    mono_ms: Milliseconds
    wall_ms: Milliseconds
    period_ms: PeriodMs
    # None until the boot has synced.
    anchor: Anchor | None = None
    # Version 1 calls the readings `celsius`, and version 2 `values`. None is a failed probe.
    celsius: Annotated[list[Celsius | None], Meta(max_length=MAX_CHANNELS)] = []
    # For each channel that is out of range, the counter when its excursion began.
    out_since_ms: dict[int, Milliseconds] | None = None
    values: Annotated[list[Value | None], Meta(max_length=MAX_CHANNELS)] = []

    @property
    def readings(self) -> list[float]:
        """In either version, with NaN for a failed probe."""
        return [nan if value is None else value for value in self.celsius or self.values]


class LiveRun(bytes):
    """A live message's payload, which also stands for the steady messages just before it.

    Those were all in range, had no failed probe, and had the same anchor. A run never crosses a
    real broker.
    """

    earlier: NDArray[np.float64]  # message, channel; oldest first
    stride: int  # samples between messages
    every_s: float  # true seconds between their arrivals
    late_s: float  # how long ago the newest arrived

    def __new__(
        cls,
        payload: bytes,
        earlier: NDArray[np.float64],
        stride: int,
        every_s: float,
        late_s: float = 0.0,
    ) -> "LiveRun":
        run = super().__new__(cls, payload)
        run.earlier, run.stride, run.every_s, run.late_s = earlier, stride, every_s, late_s
        return run


class ChannelLabel(Struct, frozen=True, gc=False):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    unit: Annotated[str, Meta(max_length=200)] = CELSIUS


class Hello(Struct, tag="hello"):
    """Sent on connecting, when the backend restarts, and when the buffer's health changes."""

    v: Version
    generation: U32
    boot: U32
    anchor: Anchor | None = None
    next_sequence: U32 = _MISSING
    oldest_sequence: U32 = 0
    backlog_blocks: U32 = 0
    # How long the buffer lasts from empty, at the pace at which it has been filling.
    holds_s: U32 | None = None
    bad_sectors: U32 = 0
    failed_writes: U32 = 0
    channels: Annotated[tuple[ChannelLabel, ...], Meta(max_length=MAX_CHANNELS)] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.next_sequence == _MISSING:
            raise ValueError("Object missing required field `next_sequence`")
        names = [channel.name for channel in self.channels or ()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two channels are named {name!r}")


class Gap(Struct, tag="gap"):
    """The blocks from `first` up to, but not including, `end` will never come."""

    v: Version
    generation: U32
    first: U32
    end: U32
    cause: GapCause

    def __post_init__(self) -> None:
        if self.end <= self.first:
            raise ValueError("a gap must end after it begins")


class Offline(Struct, tag="offline"):
    """The last will."""

    v: Version


class Ack(Struct, tag="ack", gc=False):
    v: Literal[1]
    generation: U32
    next: U32


class Repair(Struct, tag="repair"):
    """On the ack topic: send again those blocks of this range that you still hold."""

    v: Literal[1]
    generation: U32
    first: U32
    end: U32


class Tempo(Struct, frozen=True):
    v: Literal[1]
    # History messages a second for each device: 0 pauses, and None is no limit.
    rate: Annotated[float, Meta(ge=0)] | None
    # None leaves each device its own window.
    jitter_s: Annotated[float, Meta(ge=0, le=86_400)] | None = None
    # Changes when the backend may have missed messages, which asks devices to say hello again.
    epoch: int = 0


_Answer: Any = Ack | Repair
_Status: Any = Hello | Gap | Offline
_Message = TypeVar("_Message")


def json_decoder(kind: type[_Message]) -> Callable[[bytes], _Message]:
    decode = msgspec.json.Decoder(kind).decode

    def checked(payload: bytes) -> _Message:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise oversized(payload)
        try:
            message: _Message = decode(payload)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            unknown_version = str(error).startswith("Invalid enum") and str(error).endswith("$.v`")
            raise WireError("unknown version" if unknown_version else str(error)[:200]) from None
        return message

    return checked


def oversized(payload: bytes) -> WireError:
    return WireError(f"oversized: {len(payload)} bytes, and the limit is {MAX_PAYLOAD_BYTES}")


encode = msgspec.json.Encoder().encode
_decode_live = json_decoder(Live)
decode_ack: Callable[[bytes], Ack | Repair] = json_decoder(_Answer)
decode_tempo = json_decoder(Tempo)
decode_status: Callable[[bytes], Hello | Gap | Offline] = json_decoder(_Status)


def decode_live(payload: bytes) -> Live:
    live = _decode_live(payload)
    own, other = (live.celsius, live.values) if live.v == 1 else (live.values, live.celsius)
    if other or not own:
        name = "celsius" if live.v == 1 else "values"
        raise WireError(f"version {live.v} lists its readings, one or more, in `{name}` alone")
    return live
