"""The `[[faults]]` tables."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializeAsAny,
    model_validator,
)

from fleetdrill.settings import Count, Duration, Number, Table, suggestion
from fleetdrill.units import parse_duration, spell_duration

Share = Annotated[Number, Field(ge=0, le=1)]
Temperature = Annotated[Number, Field(ge=-273, le=300)]
MAX_REPEATS = 10_000
_LARGEST_OFFSET_S = 30 * 365.25 * 86400


def _devices(given: object) -> int | str | list[str]:
    if type(given) is int and given > 0:
        return given
    share = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", given) if isinstance(given, str) else None
    if share and 0 < float(share[1]) <= 100:
        return f"{share[1]}%"
    if isinstance(given, list) and given and all(isinstance(name, str) for name in given):
        return given
    raise ValueError(
        f'should be a count above 0, a share such as "10%", or ids such as ["dev-000001"], '
        f"not {given!r}"
    )


def _signed_duration(given: object) -> float:
    text = str(given).strip()
    seconds = parse_duration(text.removeprefix("-").removeprefix("+"))
    if not 0 < seconds <= _LARGEST_OFFSET_S:
        raise ValueError("should be above 0 and at most 30 years, either way")
    return -seconds if text.startswith("-") else seconds


def _rtc(given: object) -> object:
    if given in ("kept", "reset", "stale"):
        return given
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        raise ValueError(
            f'should be "kept", "reset", "stale" or a date such as 2042-01-01, not {given!r}'
        ) from None
    if not 1970 <= moment.year <= 2900:
        raise ValueError("should be in the years 1970 to 2900")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Offset = Annotated[
    float,
    BeforeValidator(_signed_duration),
    PlainSerializer(lambda seconds: "-" * (seconds < 0) + spell_duration(abs(seconds))),
]
# A channel, by its number or its name.
Probe = Count | Annotated[str, Field(strict=True)]


class Fault(Table):
    kind: str = "outage"
    at: Duration = 600.0
    lasts: Duration = 8 * 3600.0
    every: Duration | None = None
    times: Annotated[Count, Field(ge=1, le=MAX_REPEATS)] = 1

    may_be_instant: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_repeats(self) -> "Fault":
        if not self.lasts and not self.may_be_instant:
            raise ValueError("lasts must be above 0")
        if (self.every is None) != (self.times == 1):
            raise ValueError("a repeating fault needs both every and times, with times above 1")
        if self.every is not None and self.every <= self.spread_s + self.lasts:
            raise ValueError("every must be longer than the fault lasts")
        return self

    @property
    def spread_s(self) -> float:
        """How much later than `lasts` the fault may end for a device."""
        return 0.0

    @property
    def starts_s(self) -> list[float]:
        return [self.at + turn * (self.every or 0) for turn in range(self.times)]

    @property
    def over_at_s(self) -> float:
        return self.starts_s[-1] + self.lasts + self.spread_s


class DeviceFault(Fault):
    devices: Annotated[int | str | list[str], BeforeValidator(_devices)] | None = None
    group: str | None = None


class Absence(DeviceFault):
    """The device has no network or no power, and the contract's clocks start when it is back."""

    returns_over: Duration = 0.0
    # From `at` on, it waits for the device to be doing this.
    during: Literal["write", "drain"] | None = None

    @model_validator(mode="after")
    def _check_moment(self) -> "Absence":
        if self.during == "write" and not isinstance(self, PowerCut):
            raise ValueError('only a power_cut can strike during = "write"')
        return self

    @property
    def spread_s(self) -> float:
        return self.returns_over


class Outage(Absence):
    pass


class Blackhole(Absence):
    # What becomes of a connection that its keepalive has not ended.
    ending: Literal["survives", "reset"] | None = None


class PowerCut(Absence):
    rtc: Annotated[Literal["kept", "reset", "stale"] | AwareDatetime, BeforeValidator(_rtc)] = (
        "kept"
    )

    may_be_instant = True


class FlashWipe(Absence):
    lasts: Duration = 0.0

    may_be_instant = True


class Excursion(DeviceFault):
    celsius: Temperature = 12.0
    # In place of `celsius`, for a channel in any unit.
    value: Number | None = None
    probe: Probe | None = None


class ProbeFailure(DeviceFault):
    probe: Probe | None = None


class BadTimeSync(DeviceFault):
    lasts: Duration = 120.0
    offset: Offset = 3650 * 86400.0


class MessageLoss(DeviceFault):
    rate: Share = 0.1


class BitRot(DeviceFault):
    lasts: Duration = 0.0
    bits: Annotated[Count, Field(ge=1, le=10_000)] = 1

    may_be_instant = True


class FlashWear(DeviceFault):
    lasts: Duration = 0.0
    share: Share = 1.0

    may_be_instant = True


class Interruption(Fault):
    """The service itself is down, for every device."""

    may_be_instant = True


class BrokerRestart(Interruption):
    pass


class BackendCrash(Interruption):
    pass


class BackendRestore(Interruption):
    backup_age: Duration = 3600.0


class BackendSlow(Fault):
    factor: Annotated[Number, Field(ge=1, le=1e6)] = 10.0
    delay: Duration = 0.0
    fail_rate: Share = 0.1


FAULT_KINDS: dict[str, type[Fault]] = {
    "outage": Outage,
    "blackhole": Blackhole,
    "power_cut": PowerCut,
    "flash_wipe": FlashWipe,
    "excursion": Excursion,
    "probe_failure": ProbeFailure,
    "bad_time_sync": BadTimeSync,
    "message_loss": MessageLoss,
    "bit_rot": BitRot,
    "flash_wear": FlashWear,
    "broker_restart": BrokerRestart,
    "backend_crash": BackendCrash,
    "backend_restore": BackendRestore,
    "backend_slow": BackendSlow,
}


def _of_its_kind(given: Any) -> Fault:
    kind = str(given.get("kind", "outage")) if isinstance(given, dict) else "outage"
    if kind not in FAULT_KINDS:
        raise ValueError(f"unknown kind {kind!r}; {suggestion(kind, list(FAULT_KINDS))}")
    return FAULT_KINDS[kind].model_validate(given)


AnyFault = Annotated[SerializeAsAny[Fault], BeforeValidator(_of_its_kind)]
