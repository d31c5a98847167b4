"""Every file format as sheets of text cells: the first rows as lists, the whole as pages."""

import csv
import glob
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

import python_calamine

from fleetdrill.errors import BadInput
from fleetdrill.tables import json_rows, pages
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.pages import Page, Row, cell_names, connect, row_pages, text_pages

HEAD_ROWS = 5000
SEPARATORS = ("\t", ";", ",", "|", " ")
_MOST_JSON_KEYS = 2000
_PARQUET = "read_parquet($1, hive_partitioning=false)"


@dataclass(frozen=True)
class Sheet:
    """One way to see a file as rows. `pages` takes the first row, the width and a folder."""

    head: list[Row]
    pages: Callable[[int, int, Path], Iterator[Page]]
    name: str | None = None  # of a worksheet
    row_word: str = "line"
    first_number: int = 1  # what people call head[0]
    is_split_at_spaces: bool = False


def sheets_of(path: Path, options: TableOptions) -> Iterator[Sheet]:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        yield _parquet(path)
    elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield from _workbook(path, options.sheet)
    else:
        open_text = partial(path.open, encoding=options.encoding)
        with open_text() as text:
            lines = [line.rstrip("\n") for line in itertools.islice(text, HEAD_ROWS)]
        if re.match(r"\[*\{", "".join("".join(line[:80] for line in lines[:20]).split())):
            yield _json(open_text, json_rows.is_one_document(lines))
            return
        # Semicolons are always tried, because they leave one column of decimal commas whole.
        for separator in [s for s in SEPARATORS if s == ";" or any(s in line for line in lines)]:
            head = [_split(line, separator) for line in lines]
            paged = partial(text_pages, open_text, separator)
            yield Sheet(head, paged, is_split_at_spaces=separator == " ")


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        return line.split()
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, python_calamine.CellError):
        return cell.value
    return "" if cell is None else str(cell)


def _workbook(path: Path, wanted: str | None) -> list[Sheet]:
    with path.open("rb") as file:
        try:
            return list(_worksheets(file, wanted))
        except OverflowError:
            pass
        try:
            return list(_worksheets(_with_durations_as_numbers(file), wanted))
        except (OverflowError, zipfile.BadZipFile):
            raise BadInput("holds a duration too long to read; save it as xlsx or CSV") from None


def _with_durations_as_numbers(file: BinaryIO) -> BinaryIO:
    """Calamine gives up on a whole sheet when one duration is too long for a timedelta."""
    copy = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            if name.endswith("styles.xml"):
                part = re.sub(
                    rb'(?i)formatCode="[^"]*\[(h+|m+|s+)\][^"]*"', b'formatCode="0"', part
                )
                part = part.replace(b'numFmtId="46"', b'numFmtId="0"')
            new.writestr(name, part)
    copy.seek(0)
    return copy


def _worksheets(file: BinaryIO, wanted: str | None) -> Iterator[Sheet]:
    with python_calamine.CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        chosen = [name for name in names if wanted is None or name.lower() == wanted.lower()]
        if not chosen:
            raise BadInput(f"no sheet {wanted!r}; the sheets are {', '.join(names)}")
        for name in chosen:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            cells = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [[_cell_text(cell) for cell in row] for row in cells]
            yield Sheet(rows[:HEAD_ROWS], partial(_listed_pages, rows), name, "row")


def _listed_pages(rows: list[Row], first: int, width: int, scratch: Path) -> Iterator[Page]:
    return row_pages(rows[first:], width, scratch)


def _json(open_text: Callable[[], TextIO], is_one_document: bool) -> Sheet:
    if is_one_document:
        with open_text() as text:
            document = json_rows.document_rows(text.read())

    def groups() -> Iterable[list[json_rows.Flat]]:
        return [document] if is_one_document else json_rows.line_rows(open_text)

    def rows() -> Iterator[Row]:
        objects = itertools.chain.from_iterable(groups())
        return ([_cell_text(entry.get(key)) for key in keys] for entry in objects)

    def paged(first: int, width: int, scratch: Path) -> Iterator[Page]:
        return row_pages(itertools.islice(rows(), first - 1, None), width, scratch)

    keys: json_rows.Flat = {}
    row_word = "object" if is_one_document else "line"
    for group in groups():
        row_word = "object" if len(group) > 1 else row_word
        for entry in group:
            keys.update(entry)
        if len(keys) > _MOST_JSON_KEYS:
            raise BadInput(f"has over {_MOST_JSON_KEYS:,} keys; give each reading the same ones")
    head = [list(keys), *itertools.islice(rows(), HEAD_ROWS)]
    return Sheet(head, paged, row_word=row_word, first_number=0)


def _parquet(path: Path) -> Sheet:
    literal_path = glob.escape(str(path.absolute()))
    with connect() as database:
        [(count,)] = database.execute(f"SELECT count(*) FROM {_PARQUET}", [literal_path]).fetchall()
        first_rows = database.execute(
            f"SELECT COLUMNS(*)::VARCHAR FROM {_PARQUET} LIMIT {HEAD_ROWS}", [literal_path]
        )
        names = [column[0] for column in first_rows.description]
        head = [names, *([cell or "" for cell in row] for row in first_rows.fetchall())]

    def paged(first: int, width: int, scratch: Path) -> Iterator[Page]:
        cells = ", ".join(
            f"{f'#{position}' if position <= len(names) else 'NULL'}::VARCHAR AS {name}"
            for position, name in enumerate(cell_names(width), 1)
        )
        source = literal_path
        if "file_row_number" in map(str.lower, names):  # it would hide DuckDB's own
            copy = str(scratch / "renamed.parquet")
            with connect() as database:
                database.execute(f"COPY (SELECT {cells} FROM {_PARQUET}) TO $2", [source, copy])
            source = glob.escape(copy)
        for start in range(first - 1, count, pages.PAGE_ROWS):
            end = min(start + pages.PAGE_ROWS, count)
            rows = f"file_row_number >= {start} AND file_row_number < {end}"
            yield Page(f"(SELECT {cells} FROM {_PARQUET} WHERE {rows})", [source], end - start)

    return Sheet(head, paged, row_word="row", first_number=0)
