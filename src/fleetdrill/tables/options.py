"""What the user may say about a file, where the file itself does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
NO_COLUMN = "none"
# In the order in which they choose their columns.
ROLES = (
    *("received", "start", "end", "time", "sequence", "generation", "boot", "error"),
    *("unit", "customer", "device", "channel", "value"),
)


@dataclass(frozen=True)
class TableOptions:
    timezone: str | None = None
    date_order: DateOrder | None = None
    unit: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    header_line: int | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # role -> column names
