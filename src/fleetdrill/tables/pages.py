"""A table as pages that DuckDB can query, with one row for each line of the file."""

import csv
import glob
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO
from uuid import uuid4

import duckdb

from fleetdrill.errors import BadInput

PAGE_CHARACTERS = 2**24
PAGE_ROWS = 250_000
# Stands for each further line of a quoted cell, so that a row's index gives its line.
CONTINUED = "\x1e"
_CELL_BREAK = "\x1f"
_PLAIN_TEXT = str.maketrans(dict.fromkeys("\n\r\0" + _CELL_BREAK, " "))
_SPARE_CELLS = 2
# DuckDB passes over a quote that is never closed. It then takes this line for part of the cell.
_LAST_LINE = b"end\n"

Row = list[str]


class Page(NamedTuple):
    sql: str  # a table with the text columns c0, c1, ...
    parameters: list[object]
    rows: int
    staged: Path | None = None  # a scratch file with one more row, to delete after use
    # For text that DuckDB refuses, or in which it finds fewer rows than lines.
    split_here: "Callable[[], Iterator[Page]] | None" = None


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def cell_names(width: int) -> list[str]:
    """The SQL names of a page's cells. Those past the width catch rows that are too long."""
    return [f"c{index}" for index in range(width + _SPARE_CELLS)]


def row_pages(rows: Iterable[Row], width: int, scratch: Path) -> Iterator[Page]:
    lines = map(_joined, rows)
    while text := "".join(itertools.islice(lines, PAGE_ROWS)):
        yield _staged(text, _CELL_BREAK, "", width, scratch)


def text_pages(
    open_text: Callable[[], TextIO], separator: str, first: int, width: int, scratch: Path
) -> Iterator[Page]:
    with open_text() as text:
        for _ in range(first):
            text.readline()
        while block := text.read(PAGE_CHARACTERS):
            block += text.readline()
            has_quotes = '"' in block
            if has_quotes and block.count('"') % 2:
                block += _through_next_quote(text)
            split_here = partial(_split_pages, block, separator, first, width, scratch)
            # DuckDB allows one space before an opening quote, and no more.
            if separator == " " or (has_quotes and " " in block and '  "' in block):
                yield from split_here()
                first += block.count("\n")
            else:
                page = _staged(block, separator, '"', width, scratch)
                yield page._replace(split_here=split_here)
                first += page.rows


def _staged(text: str, separator: str, quote: str, width: int, scratch: Path) -> Page:
    staged, ending = scratch / uuid4().hex, b"" if text.endswith("\n") else b"\n"
    with staged.open("wb") as file:
        file.writelines((text.encode(), ending, _LAST_LINE))
    columns = dict.fromkeys(cell_names(width), "VARCHAR")
    return Page(
        "read_csv($1, delim=$2, columns=$3, quote=$4, escape=$4, strict_mode=$5, new_line='\\n',"
        " header=false, auto_detect=false, null_padding=true, parallel=false,"
        " hive_partitioning=false)",
        [glob.escape(str(staged)), separator, columns, quote, bool(quote)],
        text.count("\n") + len(ending),
        staged,
    )


def _joined(row: Row) -> str:
    if not "".join(row).isprintable():
        row = [cell.translate(_PLAIN_TEXT) for cell in row]
    return _CELL_BREAK.join(row) + _CELL_BREAK + "\n"


def _through_next_quote(text: TextIO) -> str:
    """The rest of a quoted cell that a page would cut in two."""
    rest = ""
    for line in itertools.islice(text, 1000):
        rest += line
        if line.count('"') % 2:
            break
    return rest


def _split_pages(
    block: str, separator: str, lines_before: int, width: int, scratch: Path
) -> Iterator[Page]:
    if separator == " ":
        return row_pages(map(str.split, io.StringIO(block)), width, scratch)
    return row_pages(_quoted_rows(block, separator, lines_before), width, scratch)


def _quoted_rows(block: str, separator: str, lines_before: int) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True, strict=True)
    lines_read = 0
    try:
        for row in reader:
            yield row
            yield from [[CONTINUED]] * (reader.line_num - lines_read - 1)
            lines_read = reader.line_num
    except csv.Error as error:
        line = lines_before + lines_read + 1
        raise BadInput(f"line {line}: a quoted cell does not end properly ({error})") from None
