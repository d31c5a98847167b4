"""The `[[fleet.channels]]` tables."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from fleetdrill.firmware_sim.hardware.signals import counts_in_range
from fleetdrill.settings import Number, Table
from fleetdrill.wire.channels import (
    CELSIUS,
    MAX_COUNT,
    PROBE_STEP,
    Channel,
    numbered_probes,
    step_of,
)

# A trace is finer than a probe.
TRACE_STEP = 0.01


class ChannelTable(Table):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    unit: Annotated[str, Field(max_length=100)] = CELSIUS
    step: Number | None = None
    low: Number | None = None
    high: Number | None = None
    trace: str | None = None


def channels_of(
    tables: Sequence[ChannelTable] | None, probes: int, low: float, high: float, has_trace: bool
) -> tuple[Channel, ...]:
    """`low` and `high` are for the temperatures that have no limit of their own."""
    if not tables:
        return numbered_probes(probes, low, high, TRACE_STEP if has_trace else PROBE_STEP)
    channels: dict[str, Channel] = {}
    for table in tables:
        is_probe = table.unit == CELSIUS
        step = (PROBE_STEP if is_probe else 0.1) if table.step is None else table.step
        limits = table.low, table.high
        channel = Channel(
            table.name,
            table.unit,
            step,
            *((low, high) if is_probe and limits == (None, None) else limits),
        )
        try:
            if table.name in channels:
                raise ValueError("is there twice")
            _check(channel)
        except ValueError as error:
            raise ValueError(f"the channel {table.name!r} {error}") from None
        channels[table.name] = channel
    return tuple(channels.values())


def _check(channel: Channel) -> None:
    if not channel.name.isprintable() or channel.name != channel.name.strip():
        raise ValueError("should have a printable name, with no space at either end")
    if not channel.unit.isprintable():
        raise ValueError("should have a printable unit")
    if channel.step <= 0:
        raise ValueError(f"needs a step above 0, not {channel.step:g}")
    try:
        step_of(channel.step)
    except ValueError as error:
        raise ValueError(f"has a step that a block cannot state: {error}") from None
    for limit in (channel.low, channel.high):
        count_of(channel, limit or 0)
    least, most = counts_in_range(channel)
    if least > most:
        raise ValueError(f"has no step of {channel.step:g} between its low and its high")


def count_of(channel: Channel, value: float) -> int:
    if not abs(value / channel.step) < MAX_COUNT + 0.5:
        reach = f"±{MAX_COUNT * channel.step:g}"
        raise ValueError(f"cannot hold {value:g}: in steps of {channel.step:g} it reaches {reach}")
    return round(value / channel.step)
