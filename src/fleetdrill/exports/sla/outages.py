"""When each device was cut off, and whether those times and the export's share a clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.exports.side_tables import side_table
from fleetdrill.inputs import Input
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import reading
from fleetdrill.tables.readings import Export
from fleetdrill.tables.times import typed_time
from fleetdrill.tables.zones import (
    HOUR_S,
    QUARTER_HOUR_S,
    ZONE_ADVICE,
    clocks_change_between,
)

_NEEDS = Needs(required=("device", "start", "end"), optional=("customer",))


class Outage(NamedTuple):
    start_s: float
    end_s: float
    customer: str | None = None


@dataclass(frozen=True)
class Outages:
    whole_fleet: Outage | None
    listed: Mapping[str, Sequence[Outage]]
    has_zone: bool
    input: Input | None = None

    def of(self, device: str) -> Sequence[Outage]:
        return [self.whole_fleet] if self.whole_fleet else self.listed.get(device, ())


def typed_outage(start: str, end: str, options: TableOptions) -> Outages:
    (start_s, start_has_zone), (end_s, end_has_zone) = (
        typed_time(text, options) for text in (start, end)
    )
    if start_has_zone != end_has_zone:
        raise BadInput("--outage: give both times a zone")
    if end_s <= start_s:
        raise BadInput(f"--outage: the end, {end}, is not after the start, {start}")
    return Outages(Outage(start_s, end_s), {}, end_has_zone)


def read_outages(path: Path, options: TableOptions) -> Outages:
    with reading(path):
        table = side_table(path, _NEEDS, options)
        codes, devices = table.labels("device")
        customers: Sequence[str | None] = [None] * len(codes)
        if table.has("customer"):
            customer_codes, names = table.labels("customer")
            customers = [names[code] for code in customer_codes]
        (starts_s, start_zone), (ends_s, end_zone) = table.times("start"), table.times("end")
        if (start_zone is None) != (end_zone is None):
            raise BadInput(f"only one of start and end has a zone; {ZONE_ADVICE}")
        if (backwards := ends_s <= starts_s).any():
            raise BadInput(
                f"{table.where(int(backwards.argmax()))}: the end is not after the start"
            )
    listed: dict[str, list[Outage]] = {}
    for code, start_s, end_s, customer in zip(
        codes, starts_s.tolist(), ends_s.tolist(), customers, strict=True
    ):
        listed.setdefault(devices[code], []).append(Outage(start_s, end_s, customer))
    return Outages(None, listed, end_zone is not None, table.input)


def check_same_clock(export: Export, outages: Outages) -> None:
    """Refuse times without a zone, unless no choice of zone could change the verdict."""
    assert export.received_s is not None
    if export.zone is not None and outages.has_zone:
        return
    every = [outage for member in export.members for outage in outages.of(member.probe.device)]
    first_s = min([export.received_s.min(), *(outage.start_s for outage in every)])
    if clocks_change_between(first_s, export.received_s.max()):
        raise BadInput(
            f"some times have no zone, and some zones change their clocks meanwhile; {ZONE_ADVICE}"
        )
    if export.zone is None and not outages.has_zone:
        return
    bare, zoned = ("export", "outage") if export.zone is None else ("outage", "export")
    if _offsets_that_fit_s(export, outages) != [0]:
        raise BadInput(f"the {zoned}'s times have a zone and the {bare}'s have none; {ZONE_ADVICE}")
    export.input.notes.append(
        f"the {bare}'s times have no zone and are read as UTC, "
        "the only offset at which the devices are silent for the whole outage"
    )


def _offsets_that_fit_s(export: Export, outages: Outages) -> list[int]:
    """The shifts of the outages that leave no arrival inside them and some on both sides."""
    assert export.received_s is not None
    offsets_s = np.arange(-14 * HOUR_S, 14 * HOUR_S + 1, QUARTER_HOUR_S)
    before, inside, after = np.zeros((3, offsets_s.size), np.int64)
    for member in export.members:
        arrivals_s = np.sort(export.received_s[member.rows])
        for outage in outages.of(member.probe.device):
            until_start = np.searchsorted(arrivals_s, outage.start_s + offsets_s + 60)
            until_end = np.searchsorted(arrivals_s, outage.end_s + offsets_s)
            before += until_start
            inside += np.maximum(until_end - until_start, 0)
            after += arrivals_s.size - until_end
    return list(offsets_s[(before > 0) & (inside == 0) & (after > 0)])
