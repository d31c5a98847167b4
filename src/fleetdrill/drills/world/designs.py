"""From a group's settings to the firmware that its devices run."""

from collections.abc import Callable
from functools import partial

from fleetdrill.drills.scenario.tables import Group
from fleetdrill.firmware_sim.default.config import DrainPolicy, FirmwareConfig
from fleetdrill.firmware_sim.default.firmware import DefaultFirmware
from fleetdrill.firmware_sim.hardware.device import NewFirmware
from fleetdrill.wire.channels import are_named
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.topics import Topics

FirmwareOf = Callable[[Group, Topics], NewFirmware]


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
