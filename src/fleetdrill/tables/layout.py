"""Finding the table in a file: its sheet or separator, its header, and the columns' roles."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetdrill.errors import BadInput
from fleetdrill.tables.dates import parse_stamp
from fleetdrill.tables.options import NO_COLUMN, Needs, TableOptions
from fleetdrill.tables.pages import Row
from fleetdrill.tables.quantities import is_unit, parse_figure, stated_unit, unit_in_name
from fleetdrill.tables.roles import (
    TIME_ROLES,
    Roles,
    assign_roles,
    cells_of,
    columns_of_times,
    is_identifier,
    is_split_time,
)
from fleetdrill.tables.sheets import Sheet

_SAMPLE_ROWS = 20
_HOLDS_TIME = re.compile(r"\d[-/.]\d\d?[-/.]\d+[ T]\d\d?:\d\d")
_WORD_WITH_DIGITS = re.compile(r"\b[^\W\d]*\d[\w.]*")
# Many rows that differ only in their numbers are data, though a wrong separator makes them text.
_MOST_HEADERS_ALIKE = 8
_USUAL_NAMES = {
    "time": "measured_at",
    "received": "received_at",
    "raised": "raised_at",
    "value": "temperature",
}

_Header = tuple[Row, list[str | None], int]  # names, units, and the first row below


class Fit(NamedTuple):
    """Reasons to believe in a layout, the weightiest first."""

    has_data: bool
    minus_missing: int
    rows_fit_header: bool
    keeps_names_whole: bool  # spaces would split "Temp (F)"
    starts_with_two_rows: bool  # a summary above the table has one
    roles: int
    has_several_columns: bool


@dataclass(frozen=True)
class Layout:
    sheet: Sheet
    header_row: int
    header: Row  # with the units from a row below it
    units: list[str | None]  # of each column, as its name or the row of units states
    first_row: int
    roles: Roles
    missing: list[str]
    sample: list[Row]
    spare_labels: tuple[int, ...] = ()  # columns of text that might tell series apart

    @property
    def titles(self) -> list[str]:
        return [" ".join(row) for row in self.sheet.head[: self.header_row]]

    @property
    def leading_role(self) -> str:
        """The role whose cell tells a row of data from a title or a trailer."""
        return next((role for role in TIME_ROLES if role in self.roles), "value")

    def is_data(self, row: Row) -> bool:
        indexes = self.roles.get(self.leading_role, ())
        cells = [row[index].strip() for index in indexes if index < len(row)]
        return any(map(_is_number if self.leading_role == "value" else _is_figure, cells))

    @property
    def fit(self) -> Fit:
        data = [row for row in self.sample[:4] if self.is_data(row)]
        return Fit(
            has_data=bool(data),
            minus_missing=-len(self.missing),
            starts_with_two_rows=len(data) > 1 and data[:2] == self.sample[:2],
            rows_fit_header=not any("".join(row[len(self.header) :]).strip() for row in data),
            keeps_names_whole=not self.sheet.is_split_at_spaces,
            roles=len(self.roles),
            has_several_columns=len(self.header) > 1,
        )


def find_layout(sheets: Iterable[Sheet], needs: Needs, options: TableOptions) -> Layout:
    layouts = [layout for sheet in sheets if (layout := _best_in(sheet, needs, options))]
    if not layouts:
        wanted = ", ".join(_USUAL_NAMES.get(role, role) for role in needs.required)
        raise BadInput(
            f"found no header with the columns {wanted}; name other columns with --column "
            "ROLE=NAME, or unnamed ones by their place, as in --column time=#1 --column value=#2"
        )
    tables = [
        layout.sheet.name
        for layout in layouts
        if layout.sheet.name and not layout.missing and layout.fit.has_data
    ]
    if len(tables) > 1:
        raise BadInput(f"the sheets {', '.join(tables)} each hold a table; choose with --sheet")
    best = max(layouts, key=lambda layout: layout.fit)
    _check_roles(best)
    if "channel" in needs.optional and options.columns.get("channel") != [NO_COLUMN]:
        return replace(best, spare_labels=_spare_labels(best, options))
    return best


def _spare_labels(layout: Layout, options: TableOptions) -> tuple[int, ...]:
    if options.columns.get("device") == [NO_COLUMN]:
        return ()
    used = {index for indexes in layout.roles.values() for index in indexes}
    head = layout.sheet.head[layout.first_row :]
    rows = [row for row in head[:: len(head) // 200 + 1] if layout.is_data(row)]

    def could_be_label(index: int) -> bool:
        cells = cells_of(rows, index)
        if not cells or 3 * len(cells) < len(rows):
            return False
        if is_identifier(layout.header[index]):
            return True
        return len(set(cells)) < len(cells) and not any(map(_is_figure, cells[:_SAMPLE_ROWS]))

    return tuple(i for i in range(len(layout.header)) if i not in used and could_be_label(i))


def _best_in(sheet: Sheet, needs: Needs, options: TableOptions) -> Layout | None:
    candidates: list[Layout] = []
    for layout in _candidates(sheet, needs, options):
        candidates.append(layout)
        if not layout.missing and layout.fit.starts_with_two_rows:
            # A header that is repeated starts the table where it first stands.
            return next(each for each in candidates if each.header == layout.header)
    return max(candidates, key=lambda layout: layout.fit, default=None)


def _candidates(sheet: Sheet, needs: Needs, options: TableOptions) -> Iterator[Layout]:
    named = [role for role, names in options.columns.items() if names != [NO_COLUMN]]
    required = dict.fromkeys([*needs.required, *(role for role in named if role in needs.wanted)])
    for index, (header, units, first_row) in _headers(sheet, options):
        sample = [
            row for row in sheet.head[first_row : first_row + _SAMPLE_ROWS] if _is_filled(row)
        ]
        roles = assign_roles(header, units, sample, needs, options.columns)
        may_lack_times = "time" in needs.optional and {*roles, *options.columns}.isdisjoint(
            ("time", "raised")
        )
        if may_lack_times and roles and (unnamed := columns_of_times(header, roles, sample)):
            roles["time"] = unnamed
        missing = [role for role in required if role not in roles]
        missing += [
            role
            for role in named
            if role in roles and len(roles[role]) < len(options.columns[role])
        ]
        if roles or len(header) > 1:
            yield Layout(sheet, index, header, units, first_row, roles, missing, sample)


def _headers(sheet: Sheet, options: TableOptions) -> Iterator[tuple[int, _Header]]:
    """Each row that might be the header, with its index."""
    if options.header_line is not None:
        if 0 <= (index := options.header_line - sheet.first_number) < len(sheet.head):
            yield index, _with_units(sheet, index)
        return
    shapes: Counter[str] = Counter()
    for index, row in enumerate(sheet.head):
        shapes[shape := _WORD_WITH_DIGITS.sub("0", "\n".join(row))] += 1
        if shapes[shape] > _MOST_HEADERS_ALIKE:
            continue
        if _could_be_header(row, options):
            if not _is_followed_by_header(sheet, index, options):
                yield index, _with_units(sheet, index)
        elif index == 0 and any(
            name[0] == "#" for names in options.columns.values() for name in names
        ):
            yield 0, ([f"#{place + 1}" for place in range(len(row))], [None] * len(row), 0)


def _is_filled(row: Row) -> bool:
    return any(cell.strip() for cell in row)


def _is_number(cell: str) -> bool:
    return not math.isnan(parse_figure(cell)[0])


def _is_figure(cell: str) -> bool:
    return _is_number(cell) or parse_stamp(cell) is not None


def _could_be_header(row: Row, options: TableOptions) -> bool:
    given = {name for names in options.columns.values() for name in names}
    if not _is_filled(row) or _HOLDS_TIME.search(" ".join(row)):
        return False
    # Some loggers put their own number above the first column.
    names = row[1:] if len(row) > 2 and row[0].isdigit() else row
    return not any(_is_figure(cell) for cell in names if cell not in given)


def _is_followed_by_header(sheet: Sheet, index: int, options: TableOptions) -> bool:
    """Whether this is a title or a row of group names, with the real names below it."""
    *_, first_row = _with_units(sheet, index)
    below = next(filter(_is_filled, sheet.head[first_row : first_row + _SAMPLE_ROWS]), [])
    names, names_below = (sum(map(bool, row)) for row in (sheet.head[index], below))
    return names_below > names and not any(re.match(r"\W*\d", cell) for cell in below)


def _with_units(sheet: Sheet, index: int) -> _Header:
    """The names are joined to a row of units, if one follows."""
    header = [" ".join(cell.split()) for cell in sheet.head[index]]
    below = sheet.head[index + 1] if index + 1 < len(sheet.head) else []
    if not any(map(is_unit, below)) or any(map(_is_figure, below)):
        return header, list(map(unit_in_name, header)), index + 1
    cells = [cell.strip(" ()[]-") for cell in below] + [""] * len(header)
    pairs = list(zip(header, cells, strict=False))
    units = [stated_unit(unit) or unit_in_name(name) for name, unit in pairs]
    return [f"{name} ({unit})" if unit else name for name, unit in pairs], units, index + 2


def _check_roles(layout: Layout) -> None:
    where = f"{layout.sheet.row_word} {layout.header_row + layout.sheet.first_number}"
    where = where if layout.sheet.first_number else "the file"
    if layout.missing:
        role = layout.missing[0]
        names = ", ".join(repr(name[:60]) for name in layout.header[:30] if name)
        raise BadInput(
            f"found no {_USUAL_NAMES.get(role, role)} column; {where} has {names}. "
            f"Name it with --column {role}=NAME"
        )
    for role, indexes in layout.roles.items():
        is_one_time = role in TIME_ROLES and is_split_time(indexes, layout.sample)
        if len(indexes) > 1 and role != "value" and not is_one_time:
            rivals = [layout.header[index] for index in indexes]
            choice = "NAME" if len(set(rivals)) == len(rivals) else f"#{indexes[0] + 1}, its place"
            raise BadInput(
                f"{' and '.join(map(repr, rivals))} could each be the {role}; "
                f"choose with --column {role}={choice}"
            )
