"""What a command needs of a file, and what the user may say where the file itself does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
NO_COLUMN = "none"
# In the order in which they choose their columns.
ROLES = (
    *("received", "start", "end", "raised", "time", "sequence", "generation", "boot", "error"),
    *("zone", "unit", "customer", "device", "channel", "value"),
)


@dataclass(frozen=True)
class Needs:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()  # columns of these names hold values, whatever their quantity
    every_quantity: bool = False  # otherwise, other columns yield to those of temperatures
    counts_doubles: bool = True  # then a label on second copies must not make them a new series

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.required, *self.optional, "zone")


@dataclass(frozen=True)
class TableOptions:
    timezone: str | None = None
    date_order: DateOrder | None = None
    unit: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    header_line: int | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # role -> column names
