"""Every file format as sheets of text cells: the first rows as lists, the whole as SQL pages."""

import csv
import glob
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO
from uuid import uuid4

import duckdb
import msgspec
import python_calamine

from fleetdrill.errors import BadInput
from fleetdrill.tables.options import TableOptions

HEAD_ROWS = 5000
PAGE_CHARACTERS = 2**24
PAGE_ROWS = 250_000
SEPARATORS = ("\t", ";", ",", "|", " ")
# Stands for each further line of a quoted cell, so that a row's index gives its line.
CONTINUED = "\x1e"
_CELL_BREAK = "\x1f"
_PLAIN_TEXT = str.maketrans(dict.fromkeys("\n\r\0" + _CELL_BREAK, " "))
_SPARE_CELLS = 2

Row = list[str]


class Worksheet(NamedTuple):
    sql: str  # a table with the text columns c0, c1, ...
    parameters: list[object]
    staged: Path | None = None  # a scratch file to delete after use


@dataclass(frozen=True)
class Sheet:
    """One way to see a file as rows. `pages` takes the first row, the width and a folder."""

    head: list[Row]
    pages: Callable[[int, int, Path], Iterator[Worksheet]]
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
        yield from _worksheets(path, options.sheet)
    else:
        open_text = partial(path.open, encoding=options.encoding)
        with open_text() as text:
            lines = [line.rstrip("\n") for line in itertools.islice(text, HEAD_ROWS)]
        opening = "".join("".join(line[:80] for line in lines[:20]).split())
        if opening.startswith(("{", "[{")):
            yield _json(open_text, is_array=opening[0] == "[")
            return
        # Semicolons are always tried, because they leave one column of decimal commas whole.
        for separator in [s for s in SEPARATORS if s == ";" or any(s in line for line in lines)]:
            head = [_split(line, separator) for line in lines]
            pages = partial(_text_pages, open_text, separator)
            yield Sheet(head, pages, is_split_at_spaces=separator == " ")


def cell_names(width: int) -> list[str]:
    """The SQL names of a page's cells. Those past the width catch rows that are too long."""
    return [f"c{index}" for index in range(width + _SPARE_CELLS)]


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        return line.split()
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _staged(text: str, separator: str, width: int, scratch: Path) -> Worksheet:
    """Lines without quotes, one row each, which DuckDB cannot read in any other way."""
    staged = scratch / uuid4().hex
    staged.write_bytes(text.encode())
    columns = dict.fromkeys(cell_names(width), "VARCHAR")
    return Worksheet(
        "read_csv(?, delim=?, columns=?, quote='', escape='', new_line='\\n', header=false,"
        " auto_detect=false, null_padding=true, strict_mode=false, hive_partitioning=false)",
        [glob.escape(str(staged)), separator, columns],
        staged,
    )


def _row_pages(rows: Iterable[Row], width: int, scratch: Path) -> Iterator[Worksheet]:
    lines = map(_joined, rows)
    while text := "".join(itertools.islice(lines, PAGE_ROWS)):
        yield _staged(text, _CELL_BREAK, width, scratch)


def _joined(row: Row) -> str:
    if not "".join(row).isprintable():
        row = [cell.translate(_PLAIN_TEXT) for cell in row]
    return _CELL_BREAK.join(row) + _CELL_BREAK + "\n"


def _text_pages(
    open_text: Callable[[], TextIO], separator: str, first: int, width: int, scratch: Path
) -> Iterator[Worksheet]:
    with open_text() as text:
        for _ in range(first):
            text.readline()
        while block := text.read(PAGE_CHARACTERS) + text.readline():
            if '"' in block and block.count('"') % 2:
                block += _through_next_quote(text)
            if separator == " ":
                yield from _row_pages(map(str.split, io.StringIO(block)), width, scratch)
            elif '"' in block or "\n\n" in block or block[0] == "\n":
                yield from _row_pages(_quoted_rows(block, separator, first), width, scratch)
            else:
                yield _staged(block, separator, width, scratch)
            first += block.count("\n")


def _through_next_quote(text: TextIO) -> str:
    """The rest of a quoted cell that a page would cut in two."""
    rest = ""
    for line in itertools.islice(text, 1000):
        rest += line
        if line.count('"') % 2:
            break
    return rest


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


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, python_calamine.CellError):
        return cell.value
    return "" if cell is None else str(cell)


def _worksheets(path: Path, wanted: str | None) -> Iterator[Sheet]:
    with path.open("rb") as file, python_calamine.CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        chosen = [name for name in names if wanted is None or name.lower() == wanted.lower()]
        if not chosen:
            raise BadInput(f"no sheet {wanted!r}; the sheets are {', '.join(names)}")
        for name in chosen:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            cells = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [[_cell_text(cell) for cell in row] for row in cells]
            yield Sheet(rows[:HEAD_ROWS], partial(_listed_pages, rows), name, "row")


def _listed_pages(rows: list[Row], first: int, width: int, scratch: Path) -> Iterator[Worksheet]:
    return _row_pages(rows[first:], width, scratch)


def _json(open_text: Callable[[], TextIO], is_array: bool) -> Sheet:
    def objects() -> Iterator[dict[str, object]]:
        decode = msgspec.json.Decoder(dict[str, object]).decode
        with open_text() as text:
            if is_array:
                yield from msgspec.json.decode(text.read(), type=list[dict[str, object]])
                return
            for number, line in enumerate(text, 1):
                try:
                    yield {} if line.isspace() else decode(line)
                except msgspec.DecodeError as error:
                    raise BadInput(f"line {number} is not one JSON object: {error}") from None

    def rows() -> Iterator[Row]:
        return ([_cell_text(entry.get(key)) for key in keys] for entry in objects())

    def pages(first: int, width: int, scratch: Path) -> Iterator[Worksheet]:
        return _row_pages(itertools.islice(rows(), first - 1, None), width, scratch)

    keys = list(dict.fromkeys(itertools.chain.from_iterable(objects())))
    head = [keys, *itertools.islice(rows(), HEAD_ROWS)]
    return Sheet(head, pages, row_word="object" if is_array else "line", first_number=0)


def _parquet(path: Path) -> Sheet:
    source = "read_parquet(?, hive_partitioning=false)"
    literal_path = glob.escape(str(path.absolute()))
    with connect() as database:
        [(count,)] = database.execute(f"SELECT count(*) FROM {source}", [literal_path]).fetchall()
        first_rows = database.execute(
            f"SELECT COLUMNS(*)::VARCHAR FROM {source} LIMIT {HEAD_ROWS}", [literal_path]
        )
        names = [column[0] for column in first_rows.description]
        head = [names, *([cell or "" for cell in row] for row in first_rows.fetchall())]

    def pages(first: int, width: int, _scratch: Path) -> Iterator[Worksheet]:
        cells = ", ".join(
            f"{f'#{position}' if position <= len(names) else 'NULL'}::VARCHAR AS {name}"
            for position, name in enumerate(cell_names(width), 1)
        )
        for start in range(first - 1, count, PAGE_ROWS):
            rows = f"file_row_number >= {start} AND file_row_number < {start + PAGE_ROWS}"
            yield Worksheet(f"(SELECT {cells} FROM {source} WHERE {rows})", [literal_path])

    return Sheet(head, pages, row_word="row", first_number=0)


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database
