"""A file's table, with every row either kept, skipped for a stated reason, or refused."""

import csv
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import python_calamine

from fleetdrill.errors import BadInput
from fleetdrill.inputs import Input, Skipped
from fleetdrill.tables.arrays import Floats, Indexes
from fleetdrill.tables.columns import Column, Content, Form, Request, Shape, read_columns
from fleetdrill.tables.dates import order_in_name
from fleetdrill.tables.files import NoRows, plain_file, shown
from fleetdrill.tables.layout import find_layout
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.quantities import is_quantity, parse_figure, unit_in_name, words
from fleetdrill.tables.roles import TIME_ROLES
from fleetdrill.tables.sheets import sheets_of
from fleetdrill.tables.skipping import CLOCK_NOT_SET, rows_to_skip
from fleetdrill.tables.times import (
    Times,
    cell_as_text,
    place_in_own_zones,
    place_in_zone,
    read_times,
)
from fleetdrill.tables.zones import parse_zone, zone_in_cell, zone_in_name, zone_in_titles

_CONTENT: dict[str, Content] = {
    **dict.fromkeys(TIME_ROLES, "time"),
    **dict.fromkeys(("value", "sequence", "error"), "number"),
}
# The role of a column of text that has none yet, but might tell series apart.
SPARE = "spare"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Makes whatever goes wrong with a file one message that starts with its name."""
    path = shown(path)
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{path}: {error}") from None
    except UnicodeError:
        raise BadInput(
            f"{path} is not text in the expected encoding; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise BadInput(f"cannot read {path}: it is nested too deeply") from None
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, python_calamine.CalamineError, csv.Error) as error:
        raise BadInput(f"cannot read {path}: {str(error).splitlines()[0]}") from None


def _tidy_label(text: str) -> str:
    """Spaces and accents that look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


class DataFile:
    """The rows of data, as columns by role. Use it inside `reading`."""

    def __init__(self, path: Path, needs: Needs, options: TableOptions) -> None:
        self.needs, self._options = needs, options
        with TemporaryDirectory(prefix="fleetdrill-") as folder:
            file, sha256 = plain_file(path, Path(folder))
            self.layout = layout = find_layout(sheets_of(file, options), needs, options)
            requests = {
                (role, cells[0]): Request(cells, _CONTENT.get(role, "label"))
                for role, indexes in (layout.roles | {SPARE: layout.spare_labels}).items()
                for cells in ([(i,) for i in indexes] if role in ("value", SPARE) else [indexes])
            }
            shapes, columns = read_columns(
                layout.sheet,
                layout.first_row,
                len(layout.header),
                [*requests.values()],
                Path(folder),
            )
        self._columns = dict(zip(requests, columns, strict=True))
        del columns
        self._first_number = layout.first_row + layout.sheet.first_number
        # What people call each row.
        self.row_numbers: Indexes = np.arange(shapes.size, dtype=np.int32) + self._first_number
        self.input = self._describe(shown(path).name, sha256)
        # Their rows were skipped, but the devices must not vanish.
        self.devices_without_time: set[str] = set()
        roles = [role for role in TIME_ROLES if role in layout.roles]
        order = options.date_order or order_in_name(self.name(layout.leading_role))
        times = read_times([self._column(role) for role in roles], order)
        self._times = dict(zip(roles, times, strict=True))
        self._keep_data(shapes)
        self.input.rows = self.row_numbers.size
        self._rows_in_zone = self._read_zones() if "zone" in layout.roles else {}
        if not self._rows_in_zone:
            self.input.unused_columns += self.input.columns.pop("zone", [])

    def has(self, role: str) -> bool:
        """Whether the role has a column with anything in it."""
        return role in self.layout.roles and bool(self._column(role).codes.any())

    def name(self, role: str) -> str:
        return " ".join(self.layout.header[index] for index in self.layout.roles[role])

    def note_skipped(self, rows: Indexes, reason: str) -> None:
        if rows.size:
            self.input.skipped.append(Skipped(reason, rows.size, self.where(int(rows.min()))))

    def where(self, row: int) -> str:
        return f"{self.layout.sheet.row_word} {self.row_numbers[row]}"

    def labels(
        self, role: str, may_be_empty: bool = False, index: int | None = None
    ) -> tuple[Indexes, list[str]]:
        """A code for each row, and the text of each code."""
        column = self._column(role, index)
        if not may_be_empty and not column.codes.all():
            raise self.refuse(role, int(column.codes.argmin()), "is empty")
        is_used = np.zeros(len(column.texts), bool)
        is_used[column.codes] = True
        spelled = [_tidy_label(column.texts[code]) for code in np.flatnonzero(is_used)]
        if role in ("channel", SPARE):
            # Ids that differ stay apart, but a quantity is one however it is typed.
            keys = [
                words(text) if is_quantity(text) and not unit_in_name(text) else text
                for text in spelled
            ]
            usual = dict(zip(keys, spelled, strict=True))
            spelled = [usual[key] for key in keys]
        code_of = {text: code for code, text in enumerate(sorted(set(spelled)))}
        recoded = np.zeros(len(column.texts), column.codes.dtype)
        recoded[is_used] = [code_of[text] for text in spelled]
        return recoded[column.codes], list(code_of)

    def written_times_s(self, role: str) -> Floats:
        """Before `times` has placed them in a zone; enough to compare the rows' order."""
        return self._times[role].seconds

    def times(self, role: str, series: Indexes | None = None) -> tuple[Floats, tzinfo | None]:
        """Seconds since 1970, and the zone they were written in: None for a bare wall clock.

        They can be taken once.
        """
        times = self._times.pop(role)
        if (unread := np.isnan(times.seconds)).any():
            raise self.refuse(role, int(unread.argmax()), "is not a date with a time")
        name, refuse = self.name(role), partial(self.refuse, role)
        zone = zone_in_name(name)
        if zone is None and self._rows_in_zone and times.is_wall.any():
            self.input.notes.append(
                f"{name!r} is read in the zones that {self.name('zone')!r} gives; "
                "--column zone=none turns this off"
            )
            zone = place_in_own_zones(times, self._rows_in_zone, refuse, series)
        else:
            if zone is None and self._options.timezone:
                zone = parse_zone(self._options.timezone)
            if not zone and times.is_wall.any() and (zone := zone_in_titles(self.layout.titles)):
                self.input.notes.append(f"{name!r} is read in {zone}, as the title says")
            zone = place_in_zone(times, zone, refuse, series)
        del self._columns[role, self.layout.roles[role][0]]
        return times.seconds, zone

    def numbers(self, role: str, whole: bool = False) -> Floats:
        column = self._column(role)
        values = _figures(column)
        if not whole and "inf" in column.texts:
            values[column.codes == column.texts.index("inf")] = np.inf
        wrong = ~(values >= 0) | (whole and values != np.floor(values))
        if wrong.any():
            kind = "whole number" if whole else "number"
            raise self.refuse(role, int(wrong.argmax()), f"is not a {kind}, 0 or more")
        return values

    def cells(self, index: int) -> Column:
        """One of the columns of values."""
        return self._column("value", index)

    def refuse(self, role: str, row: int, reason: str, index: int | None = None) -> BadInput:
        name = self.name(role) if index is None else self.layout.header[index]
        text = cell_as_text(self._column(role, index), row)
        cell = f"{text[:80]!r} in {name!r} {reason}" if text else f"{name!r} is empty"
        return BadInput(f"{self.where(row)}: {cell}")

    def _read_zones(self) -> dict[tzinfo, Indexes]:
        """Beside times that have a zone of their own, the column only says where a device is."""
        role, options = self.layout.leading_role, self._options
        is_bare = bool(self._times) and self._times[role].is_wall.any()
        is_chosen = "zone" in options.columns
        if not is_chosen and (not is_bare or zone_in_name(self.name(role))):
            return {}
        codes, texts = self.labels("zone", may_be_empty=True)
        zones = list(map(zone_in_cell, texts))
        if not is_chosen and not any(zones):
            return {}
        if None in zones:
            row = int((codes == zones.index(None)).argmax())
            raise self.refuse("zone", row, "is not a time zone such as +02:00 or Europe/Berlin")
        if not is_chosen and options.timezone and set(zones) != {parse_zone(options.timezone)}:
            raise BadInput(
                f"--timezone and {self.name('zone')!r} give different zones; add --column "
                "zone=NAME to read the times by that column, or --column zone=none to ignore it"
            )
        return {
            zone: np.flatnonzero(np.array([each == zone for each in zones])[codes])
            for zone in dict.fromkeys(filter(None, zones))
        }

    def _column(self, role: str, index: int | None = None) -> Column:
        return self._columns[role, self.layout.roles[role][0] if index is None else index]

    def _describe(self, name: str, sha256: str) -> Input:
        layout, found = self.layout, Input(name, sha256)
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
            is_data = ~np.isnan(_figures(self._column(role)))
        if (too_long := is_data & (shapes == Shape.TOO_LONG)).any():
            raise BadInput(
                f"{self.where(int(too_long.argmax()))} has more cells than the header; "
                "a decimal comma needs quotes, or another separator"
            )
        devices = self._column("device") if "device" in self.layout.roles else None
        kept = np.ones(shapes.size, bool)
        for reason, skipped in rows_to_skip(
            shapes,
            is_data,
            role,
            self._column(role),
            self.name(role),
            devices,
            self._columns.values(),
        ):
            self.note_skipped(np.flatnonzero(skipped), reason)
            kept &= ~skipped
            if reason == CLOCK_NOT_SET and devices:
                codes = np.unique(devices.codes[skipped])
                self.devices_without_time = {_tidy_label(devices.texts[c]) for c in codes if c}
        if not kept.any() and self.devices_without_time:
            raise BadInput("holds no row whose clock was set")
        if not kept.any():
            raise NoRows("has a header but no rows")
        if not kept.all():
            self.row_numbers = self.row_numbers[kept]
            for key, column in self._columns.items():
                self._columns[key] = column.of_rows(kept)
            for role, times in self._times.items():
                self._times[role] = Times(times.seconds[kept], times.is_wall[kept])


def _figures(column: Column) -> Floats:
    if len(column.texts) == len(Form):
        return column.plain
    numbers = np.array([parse_figure(text)[0] for text in column.texts])
    return np.where(column.codes < len(Form), column.plain, numbers[column.codes])
