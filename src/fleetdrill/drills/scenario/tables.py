"""The tables of a scenario, with their defaults and limits."""

from datetime import UTC, datetime
from math import ceil, floor
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from fleetdrill.backend.timestamps import MAX_DRIFT_PPM
from fleetdrill.checks.contract import Contract
from fleetdrill.drills.scenario.channels import ChannelTable, channels_of
from fleetdrill.drills.scenario.faults import AnyFault, Temperature
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES
from fleetdrill.firmware_sim.hardware.link import LINKS
from fleetdrill.settings import (
    BitRate,
    Count,
    Duration,
    Number,
    OrOff,
    Rate,
    Size,
    Table,
    suggestion,
)
from fleetdrill.units import show_duration, spell_duration
from fleetdrill.wire.channels import PROBE_STEP, Channel
from fleetdrill.wire.messages import MAX_CHANNELS

MAX_DEVICES = 200_000
MAX_FLASH_BYTES = 2**30
DAY_S = 86_400.0


def _between(shortest_s: float, longest_s: float) -> AfterValidator:
    def check(seconds: float) -> float:
        if not shortest_s <= seconds <= longest_s:
            limits = f"{show_duration(shortest_s)} to {show_duration(longest_s)}"
            raise ValueError(f"should be from {limits}, not {show_duration(seconds)}")
        return seconds

    return AfterValidator(check)


def _flash_sized(size_bytes: int) -> int:
    if not 2 * SECTOR_BYTES <= size_bytes <= MAX_FLASH_BYTES:
        raise ValueError(f"should be from 8KiB to 1GiB, not {size_bytes} bytes")
    return size_bytes


Period = Annotated[Duration, _between(0.1, DAY_S)]
UpToADay = Annotated[Duration, _between(0, DAY_S)]
Positive = Annotated[Count, Field(ge=1)]
Ppm = Annotated[Number, Field(ge=0, le=100_000)]


class LinkTable(Table):
    round_trip: Annotated[Duration, _between(0.001, 60)]
    up: BitRate
    down: BitRate
    attach: Annotated[Duration, _between(0, 3600)]


def _fill_from_profile(given: Any) -> Any:
    """A profile's name, or a table that changes some of a profile's figures."""
    own = dict(given) if isinstance(given, dict) else {"profile": given}
    name = str(own.pop("profile", "gprs")).lower().replace("_", "-")
    if name not in LINKS:
        raise ValueError(f"unknown link {name!r}; {suggestion(name, list(LINKS))}")
    link = LINKS[name]
    profile = {
        "round_trip": spell_duration(link.round_trip_s),
        "up": f"{link.up_bits_per_s:f}bit/s",
        "down": f"{link.down_bits_per_s:f}bit/s",
        "attach": spell_duration(link.attach_s),
    }
    return profile | own


class Fleet(Table):
    devices: Annotated[Positive, Field(le=MAX_DEVICES)] = 50
    sample_every: Period = 15.0
    probes: Annotated[Positive, Field(le=MAX_CHANNELS)] = 3
    channels: Annotated[list[ChannelTable], Field(min_length=1, max_length=MAX_CHANNELS)] | None = (
        None
    )
    link: Annotated[LinkTable, BeforeValidator(_fill_from_profile)] = Field(
        default="gprs", validate_default=True
    )
    low: Temperature = 2.0
    high: Temperature = 8.0
    alarm_after: Duration = 0.0
    trace: str | None = None
    drift_ppm: Ppm = 50.0
    uptime: Annotated[Duration, _between(0, 10_000 * DAY_S)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _count_channels(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("channels"), list):
            return given
        count = len(given["channels"])
        if given.get("probes", count) != count:
            raise ValueError(f"there are {count} channels; leave out probes, which they replace")
        return given | {"probes": count} if 0 < count <= MAX_CHANNELS else given

    @model_validator(mode="after")
    def _check_limits(self) -> "Fleet":
        if ceil(self.low / PROBE_STEP) >= floor(self.high / PROBE_STEP):
            raise ValueError(f"low ({self.low:g}) must be well below high ({self.high:g})")
        _ = self.all_channels
        return self

    @property
    def all_channels(self) -> tuple[Channel, ...]:
        return channels_of(self.channels, self.probes, self.low, self.high, bool(self.trace))

    @property
    def traces(self) -> dict[int, str]:
        """The file that each replayed channel reads."""
        own = {at: table.trace for at, table in enumerate(self.channels or ()) if table.trace}
        return ({0: self.trace} if self.trace else {}) | own


def _c_string(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("should be text that is not empty, with no NUL in it")
    return text


def _setting(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise ValueError("should be text, a number, true or false")
    return value and _c_string(value) if isinstance(value, str) else value


CString = Annotated[str, AfterValidator(_c_string)]


class Firmware(Table):
    queue: Literal["split", "single"] = "split"
    encoding: Literal["blocks", "json"] = "blocks"
    release_on: Literal["stored", "puback", "sent"] = "stored"
    storage: Literal["flash", "ram"] = "flash"
    flash_size: Annotated[Size, AfterValidator(_flash_sized)] = 2**20
    jitter: UpToADay = 300.0
    block_every: Period = 900.0
    in_flight: Annotated[Positive, Field(le=1000)] = 4
    reconnect_max: Period = 20.0
    when_full: Literal["drop_oldest", "drop_newest"] = "drop_oldest"
    bytes_per_reading: Annotated[Number, Field(ge=1, le=1000)] | None = None
    live_every: Period | None = None
    readings_per_message: Positive | None = None
    keepalive: Period = 60.0
    max_age: Annotated[Duration, _between(1, 10_000 * DAY_S)] | None = None
    # A compiled firmware, which reads the keys above and its own `settings` as it likes.
    binary: str | None = None
    settings: dict[CString, Annotated[Any, AfterValidator(_setting)]] | None = None


class Group(Fleet):
    """Whatever a group leaves out comes from `[fleet]` and `[firmware]`."""

    name: Annotated[str, Field(min_length=1, max_length=100)]
    firmware: Firmware = Field(default_factory=Firmware)


class BackendTable(Table):
    kind: Literal["fleetdrill", "recorder"] = "fleetdrill"
    tempo: OrOff[Annotated[Number, Field(ge=0)]] = 10.0
    tempo_busy: Annotated[Number, Field(ge=0)] = 1.0
    messages_per_s: Rate = 2200.0
    readings_per_s: Rate = 50_000.0
    timestamps: Literal["recomputed", "device", "arrival"] = "recomputed"
    max_age: Annotated[Duration, _between(1, 10_000 * DAY_S)] | None = None
    stale_alarms: Literal["suppress", "page"] = "suppress"
    jitter: UpToADay | None = None
    max_drift_ppm: Ppm = MAX_DRIFT_PPM


class CloudTable(Table):
    connects_per_s: OrOff[Rate] = None
    messages_per_s: OrOff[Rate] = None
    in_flight: OrOff[Positive] = None
    over_limit: Literal["pause", "drop", "disconnect"] = "pause"


def _recent(start: datetime) -> datetime:
    if not 2001 <= start.year <= 2200:
        raise ValueError("should be in the years 2001 to 2200")
    return start


class Scenario(Table):
    format: Literal[1] = 1
    seed: Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)] = 1
    start: Annotated[AwareDatetime, AfterValidator(_recent)] = datetime(
        2026, 9, 24, 7, 54, tzinfo=UTC
    )
    at_least: Duration = 600.0
    fleet: Fleet = Field(default_factory=Fleet)
    firmware: Firmware = Field(default_factory=Firmware)
    backend: BackendTable = Field(default_factory=BackendTable)
    cloud: CloudTable = Field(default_factory=CloudTable)
    sla: Contract = Field(default_factory=Contract)
    groups: list[Group] = Field(default_factory=list)
    faults: list[AnyFault] = Field(default_factory=list)
    # Checked by `drills.outside`, so that other drills do not pay for its tables.
    outside: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("groups"), list):
            return given
        defaults = overlay(given.get("fleet", {}), {"firmware": given.get("firmware", {})})
        return given | {"groups": [_inherited(defaults, group) for group in given["groups"]]}

    @property
    def all_groups(self) -> list[Group]:
        """The groups, or the whole fleet as one."""
        whole = {**vars(self.fleet), "name": "fleet", "firmware": self.firmware}
        return self.groups or [Group.model_construct(**whole)]

    @property
    def files(self) -> list[str]:
        """The traces and the compiled firmware that it names, relative to its own folder."""
        named = (f for g in self.all_groups for f in (*g.traces.values(), g.firmware.binary))
        return list(dict.fromkeys(filter(None, named)))

    @property
    def device_count(self) -> int:
        return sum(group.devices for group in self.all_groups)

    @property
    def faults_over_s(self) -> float:
        return max((fault.over_at_s for fault in self.faults), default=0.0)

    @property
    def longest_wait_s(self) -> float:
        """How long after its last fault the drill waits for the fleet."""
        sla = self.sla
        history_s = 4 * 3600.0 if sla.history_within is None else sla.history_within
        return max(history_s, sla.live_within or 0.0)

    def as_table(self) -> dict[str, Any]:
        """Every setting, spelled as a file would."""
        table: dict[str, Any] = _without_none(self.model_dump())
        return table


def _inherited(defaults: Any, group: Any) -> Any:
    """`probes` and `channels` say the same thing, so a group's own replaces both."""
    if (
        isinstance(defaults, dict)
        and isinstance(group, dict)
        and {"probes", "channels"} & set(group)
    ):
        defaults = {
            key: value for key, value in defaults.items() if key not in ("probes", "channels")
        }
    return overlay(defaults, group)


def overlay(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: overlay(base.get(key), value) for key, value in changes.items()}


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(inner) for key, inner in value.items() if inner is not None}
    return [_without_none(inner) for inner in value] if isinstance(value, list) else value
