"""Each device's channels and their limits: from the configuration, or else from its hello."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from fleetdrill.backend.excursions import LimitsOf
from fleetdrill.wire.channels import CELSIUS, Channel, are_named
from fleetdrill.wire.excursions import Limits
from fleetdrill.wire.messages import ChannelLabel, Hello

_MOST_CACHED = 250_000

Labels = tuple[tuple[str, str], ...]  # each channel's name and unit


@lru_cache(1024)
def _labelled(limits: Limits, labels: Labels) -> Limits:
    """The limits for probes say nothing about another quantity."""
    channels = tuple(
        Channel(name, unit, low=limits.low, high=limits.high)
        if unit == CELSIUS
        else Channel(name, unit)
        for name, unit in labels
    )
    return replace(limits, channels=channels)


def _labels(channels: Iterable[Channel | ChannelLabel]) -> Labels:
    return tuple((each.name, each.unit) for each in channels)


class FleetChannels(dict[str, Limits]):
    """Each device's limits, worked out when first asked for."""

    def __init__(self, limits_of: LimitsOf, stored: Mapping[str, tuple[Channel, ...]]) -> None:
        self._limits_of = limits_of
        self._declared = {device: _labels(channels) for device, channels in stored.items()}

    def __missing__(self, device: str) -> Limits:
        if len(self) >= _MOST_CACHED:
            self.clear()
        limits = self._limits_of(device)
        if not limits.channels and device in self._declared:
            limits = _labelled(limits, self._declared[device])
        self[device] = limits
        return limits

    def configured(self, device: str) -> tuple[Channel, ...] | None:
        """The channels to store for a device before any hello, if there are any."""
        channels = self._limits_of(device).channels
        return channels if are_named(channels) else None

    def declare(self, device: str, hello: Hello) -> tuple[Channel, ...] | None:
        """The channels to store after a hello. One that lists none is from numbered probes."""
        had_labels = self._declared.pop(device, None)
        if hello.channels:
            self._declared[device] = _labels(hello.channels)
        self.pop(device, None)
        if are_named(channels := self[device].channels):
            return channels
        return () if had_labels else None
