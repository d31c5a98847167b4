"""A file's table, with every row either kept, skipped for a stated reason, or refused."""

import csv
import hashlib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import python_calamine

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input, Skipped
from fleetdrill.tables.columns import (
    Column,
    Content,
    Flags,
    Floats,
    Form,
    Indexes,
    Request,
    Shape,
    read_columns,
)
from fleetdrill.tables.dates import order_in_name
from fleetdrill.tables.layout import Needs, find_layout
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.quantities import parse_figure
from fleetdrill.tables.roles import TIME_ROLES
from fleetdrill.tables.sheets import sheets_of
from fleetdrill.tables.skipping import rows_to_skip
from fleetdrill.tables.times import Times, cell_as_text, place_in_zone, read_times
from fleetdrill.tables.zones import parse_zone, zone_in_name

_CONTENT: dict[str, Content] = {
    **dict.fromkeys(TIME_ROLES, "time"),
    **dict.fromkeys(("value", "sequence", "error"), "number"),
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Makes whatever goes wrong with a file one message that starts with its name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except UnicodeError:
        raise BadInput(
            f"{path} is not text in the expected encoding; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, python_calamine.CalamineError, msgspec.DecodeError, csv.Error) as error:
        raise BadInput(f"cannot read {path}: {str(error).splitlines()[0]}") from None


def _tidy_label(text: str) -> str:
    """Spaces and accents that look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


class DataFile:
    """Columns by role, each to be taken once. Use it inside `reading`."""

    def __init__(self, path: Path, needs: Needs, options: TableOptions) -> None:
        if path.exists() and not (path.is_file() and path.stat().st_size):
            raise BadInput("is empty" if path.is_file() else "is not a regular file")
        self._options = options
        self.layout = layout = find_layout(sheets_of(path, options), needs, options)
        requests = {
            (role, cells[0]): Request(cells, _CONTENT.get(role, "label"))
            for role, indexes in layout.roles.items()
            for cells in ([(index,) for index in indexes] if role == "value" else [indexes])
        }
        shapes, columns = read_columns(
            layout.sheet, layout.first_row, len(layout.header), list(requests.values())
        )
        self._columns = dict(zip(requests, columns, strict=True))
        self._kept: Flags = np.ones(shapes.size, bool)
        self.input = self._describe(path)
        roles = [role for role in TIME_ROLES if role in layout.roles]
        order = options.date_order or order_in_name(self._name(layout.leading_role))
        times = read_times([self._column(role) for role in roles], order)
        self._times = dict(zip(roles, times, strict=True))
        self._keep_data(shapes)
        self.input.rows = int(self._kept.sum())

    def has(self, role: str) -> bool:
        """Whether the role has a column with anything in it."""
        return role in self.layout.roles and bool(self._column(role).codes[self._kept].any())

    def note_skipped(self, rows: Indexes, reason: str) -> None:
        """Report some of the kept rows as unused."""
        if rows.size:
            self.input.skipped.append(Skipped(reason, rows.size, self.where(int(rows.min()))))

    def where(self, kept_row: int) -> str:
        return self._place(int(np.flatnonzero(self._kept)[kept_row]))

    def row_numbers(self) -> Indexes:
        """What people call each kept row."""
        return np.flatnonzero(self._kept) + self.layout.first_row + self.layout.sheet.first_number

    def labels(self, role: str, may_be_empty: bool = False) -> tuple[Indexes, list[str]]:
        """A code for each row, and the text of each code."""
        column = self._column(role)
        codes = column.codes[self._kept]
        if not may_be_empty and not codes.all():
            raise self.refuse(role, int(codes.argmin()), "is empty")
        used = np.flatnonzero(np.bincount(codes))
        spelled = [_tidy_label(column.texts[code]) for code in used]
        code_of = {text: code for code, text in enumerate(sorted(set(spelled)))}
        recoded = np.zeros(len(column.texts), np.int32)
        recoded[used] = [code_of[text] for text in spelled]
        return recoded[codes], list(code_of)

    def times(self, role: str, series: Indexes | None = None) -> tuple[Floats, tzinfo | None]:
        """Seconds since 1970, and the zone they were written in: None for a bare wall clock."""
        every = self._times.pop(role)
        times = Times(every.seconds[self._kept], every.is_wall[self._kept])
        if (unread := np.isnan(times.seconds)).any():
            raise self.refuse(role, int(unread.argmax()), "is not a date with a time")
        zone = zone_in_name(self._name(role))
        if zone is None and self._options.timezone:
            zone = parse_zone(self._options.timezone)
        zone = place_in_zone(times, zone, partial(self.refuse, role), series)
        del self._columns[role, self.layout.roles[role][0]]
        return times.seconds, zone

    def numbers(self, role: str, whole: bool = False) -> Floats:
        column = self._column(role)
        values = self._figures(column)
        if not whole and "inf" in column.texts:
            values[column.codes[self._kept] == column.texts.index("inf")] = np.inf
        wrong = ~(values >= 0) | (whole and values != np.floor(values))
        if wrong.any():
            kind = "whole number" if whole else "number"
            raise self.refuse(role, int(wrong.argmax()), f"is not a {kind}, 0 or more")
        del self._columns[role, self.layout.roles[role][0]]
        return values

    def cells(self, index: int) -> Column:
        """One of the columns of values."""
        column = self._columns["value", index]
        return Column(column.plain[self._kept], column.codes[self._kept], column.texts)

    def _figures(self, column: Column) -> Floats:
        codes, values = column.codes[self._kept], column.plain[self._kept]
        is_text = codes >= len(Form)
        values[is_text] = np.array([parse_figure(text)[0] for text in column.texts])[codes[is_text]]
        return values

    def _column(self, role: str) -> Column:
        return self._columns[role, self.layout.roles[role][0]]

    def _name(self, role: str) -> str:
        return " ".join(self.layout.header[index] for index in self.layout.roles[role])

    def _place(self, row: int) -> str:
        sheet = self.layout.sheet
        return f"{sheet.row_word} {self.layout.first_row + sheet.first_number + row}"

    def refuse(self, role: str, kept_row: int, reason: str, index: int | None = None) -> BadInput:
        column = self._column(role) if index is None else self._columns[role, index]
        name = self._name(role) if index is None else self.layout.header[index]
        text = cell_as_text(column, int(np.flatnonzero(self._kept)[kept_row]))
        cell = f"{text[:80]!r} in {name!r} {reason}" if text else f"{name!r} is empty"
        return BadInput(f"{self.where(kept_row)}: {cell}")

    def _describe(self, path: Path) -> Input:
        layout = self.layout
        with path.open("rb") as file:
            found = Input(path.name, hashlib.file_digest(file, "sha256").hexdigest())
        found.columns = {r: [layout.header[i] for i in cells] for r, cells in layout.roles.items()}
        used = {index for indexes in layout.roles.values() for index in indexes}
        found.unused_columns = [n for i, n in enumerate(layout.header) if n and i not in used]
        if layout.header_row:
            first = f"{layout.sheet.row_word} {layout.sheet.first_number}"
            found.skipped.append(Skipped("above the header", layout.header_row, first))
        return found

    def _keep_data(self, shapes: Indexes) -> None:
        role = self.layout.leading_role
        if self._times:
            is_data = np.any([~np.isnan(times.seconds) for times in self._times.values()], axis=0)
        else:
            is_data = ~np.isnan(self._figures(self._column(role)))
        if (too_long := is_data & (shapes == Shape.TOO_LONG)).any():
            raise BadInput(
                f"{self._place(int(too_long.argmax()))} has more cells than the header; "
                "a decimal comma needs quotes, or another separator"
            )
        devices = self._column("device") if "device" in self.layout.roles else None
        for reason, skipped in rows_to_skip(
            shapes, is_data, self._column(role), self._name(role), devices, self._columns.values()
        ):
            first = self._place(int(skipped.argmax()))
            self.input.skipped.append(Skipped(reason, int(skipped.sum()), first))
            self._kept &= ~skipped
        if not self._kept.any():
            raise BadInput("has a header but no rows")
