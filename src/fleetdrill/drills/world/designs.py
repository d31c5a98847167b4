"""From a group's settings to the firmware that its devices run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fleetdrill.drills.scenario.tables import Group, Scenario
from fleetdrill.drills.world.compiled_settings import settings_of
from fleetdrill.errors import BadInput
from fleetdrill.extras import require_extra
from fleetdrill.firmware_sim.compiled.interface import SETTINGS_BYTES, packed_settings
from fleetdrill.firmware_sim.default.config import DrainPolicy, FirmwareConfig
from fleetdrill.firmware_sim.default.firmware import DefaultFirmware
from fleetdrill.firmware_sim.hardware.device import NewFirmware
from fleetdrill.wire.channels import are_named
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.topics import Topics

FirmwareOf = Callable[[Group, Topics], NewFirmware]

# Each instance takes some of the memory mappings that a process may have.
MAX_COMPILED_DEVICES = 10_000
_LARGEST_BINARY_BYTES = 64 * 2**20
# Room for the device's id and the run's topic prefix.
_SPARE_SETTINGS_BYTES = 256
# The topic prefix that compiled firmware is given where it is not heard by our backend.
_USUAL_PREFIX = "fleetdrill"


def limits_of(group: Group) -> Limits:
    channels = group.all_channels
    return Limits(group.low, group.high, group.alarm_after, channels if are_named(channels) else ())


def config_of(group: Group, topics: Topics, policy: DrainPolicy | None = None) -> FirmwareConfig:
    firmware = group.firmware
    return FirmwareConfig(
        topics,
        queue=firmware.queue,
        encoding=firmware.encoding,
        release_on=firmware.release_on,
        storage=firmware.storage,
        when_full=firmware.when_full,
        jitter_s=firmware.jitter,
        block_every_s=firmware.block_every,
        in_flight=firmware.in_flight,
        reconnect_max_s=firmware.reconnect_max,
        bytes_per_reading=firmware.bytes_per_reading,
        live_every_s=firmware.live_every,
        readings_per_message=firmware.readings_per_message,
        max_age_s=firmware.max_age,
        drain_policy=policy,
    )


def default_firmware(
    group: Group, topics: Topics, policy: DrainPolicy | None = None
) -> NewFirmware:
    return partial(DefaultFirmware, config_of(group, topics, policy))


@dataclass(frozen=True)
class Designs:
    """The firmware of each group: its own binary, or else ours."""

    binaries: Mapping[str, bytes]
    policy: DrainPolicy | None = None
    # From a device's id, for a receiver other than our backend.
    client_id: Callable[[str], str] | None = None

    def __call__(self, group: Group, topics: Topics) -> NewFirmware:
        if not group.firmware.binary:
            return default_firmware(group, topics, self.policy)
        from fleetdrill.firmware_sim.compiled import firmware, sandbox  # an optional extra

        return firmware.Build(
            sandbox.load_program(self.binaries[group.firmware.binary]),
            settings_of(group, _USUAL_PREFIX if self.client_id else topics.prefix),
            self.client_id or (lambda device: f"{topics.prefix}/{device}"),
            group.devices,
        )


def has_our_pace(firmware_of: FirmwareOf, scenario: Scenario) -> bool:
    """Whether every device times its drain by the protocol's jitter and tempo."""
    if isinstance(firmware_of, Designs):
        return not (firmware_of.policy or any(g.firmware.binary for g in scenario.all_groups))
    return firmware_of is default_firmware


def load_designs(scenario: Scenario, folder: Path, policy: DrainPolicy | None = None) -> Designs:
    compiled = [group for group in scenario.all_groups if group.firmware.binary]
    if sum(group.devices for group in compiled) > MAX_COMPILED_DEVICES:
        raise BadInput(f"at most {MAX_COMPILED_DEVICES:,} devices can run compiled firmware")
    if policy and len(compiled) == len(scenario.all_groups):
        raise BadInput("drain_delay_s is for our firmware, and every device here runs your own")
    for group in compiled:
        if len(packed_settings(settings_of(group, ""))) > SETTINGS_BYTES - _SPARE_SETTINGS_BYTES:
            raise BadInput(f"firmware.settings: the board holds {SETTINGS_BYTES >> 10} KiB of them")
    names = dict.fromkeys(filter(None, (group.firmware.binary for group in compiled)))
    return Designs({name: _read_binary(folder / name) for name in names}, policy)


def _read_binary(path: Path) -> bytes:
    require_extra("firmware", "firmware.binary")
    from fleetdrill.firmware_sim.compiled.sandbox import load_program

    try:
        if not path.is_file():
            raise BadInput("there is no such file; make it with fleetdrill build")
        if path.stat().st_size > _LARGEST_BINARY_BYTES:
            raise BadInput(f"it is over {_LARGEST_BINARY_BYTES >> 20} MiB")
        load_program(binary := path.read_bytes())
    except (BadInput, OSError) as error:
        raise BadInput(f"firmware.binary {path}: {getattr(error, 'strerror', error)}") from None
    return binary
