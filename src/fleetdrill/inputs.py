"""What a result says of a file that it was made from."""

from msgspec import Struct

from fleetdrill.units import counted


class Skipped(Struct):
    reason: str
    rows: int
    first: str  # such as "line 12"


class Input(Struct):
    """What was read, and how."""

    name: str
    sha256: str | None
    rows: int = 0
    columns: dict[str, list[str]] = {}
    unused_columns: list[str] = []
    skipped: list[Skipped] = []
    notes: list[str] = []

    def how_read(self) -> list[str]:
        """All that was passed over or assumed, a line each."""
        lines = [
            f"skipped {counted(each.rows, 'row')} from {each.first}: {each.reason}"
            for each in self.skipped
        ]
        if self.unused_columns:
            lines.append(f"columns not used: {', '.join(map(repr, self.unused_columns))}")
        return [f"{self.name}: {line}" for line in (*lines, *self.notes)]
