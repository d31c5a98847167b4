"""Pages of text cells to arrays. DuckDB reads plain cells; the others stay text, each kept once."""

import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np
from numpy.typing import NDArray

from fleetdrill.errors import BadInput
from fleetdrill.tables.arrays import Flags, Floats, Indexes
from fleetdrill.tables.pages import CONTINUED, Page, cell_names, connect
from fleetdrill.tables.sheets import Sheet

Content = Literal["label", "number", "time"]

_Arrays = dict[str, Any]  # one page's, by the names in the query
_WORKERS = 2  # each holds a page in memory
_ISO = r" ?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"


class Form(IntEnum):
    """The first codes of a column. Each higher code is one distinct text."""

    EMPTY = 0
    NUMBER = 1
    UTC_TIME = 2
    WALL_TIME = 3


class Shape(IntEnum):
    ORDINARY = 0
    BLANK = 1
    CONTINUED = 2
    COMMENT = 3
    TOO_LONG = 4


@dataclass(frozen=True)
class Request:
    cells: tuple[int, ...]  # several are joined, as a date and a time of day are
    content: Content


@dataclass
class Column:
    plain: Floats  # numbers, or seconds since 1970; NaN for texts; empty in a column of labels
    codes: Indexes
    texts: list[str]  # by code

    def text_at(self, row: int) -> str:
        code = self.codes[row]
        return f"{self.plain[row]:.15g}" if code == Form.NUMBER else self.texts[code]

    def of_rows(self, kept: Flags) -> "Column":
        plain = self.plain[kept] if self.plain.size else self.plain
        return Column(plain, self.codes[kept], self.texts)


def read_columns(
    sheet: Sheet, first_row: int, width: int, requests: Sequence[Request], scratch: Path
) -> tuple[Indexes, list[Column]]:
    """The shape of every row from `first_row` on, and a column for each request."""
    shapes: list[Indexes] = [np.empty(0, np.uint8)]
    growing = [_GrowingColumn(index) for index in range(len(requests))]
    parts = [_parts_sql(index, request) for index, request in enumerate(requests)]
    selection = ", ".join([*parts, _shape_sql(width, requests)])
    in_hand: deque[Future[list[_Arrays]]] = deque()

    def take_oldest() -> None:
        for arrays in in_hand.popleft().result():
            shapes.append(arrays["shape"])
            for column in growing:
                column.add(arrays)

    with connect() as database, ThreadPoolExecutor(_WORKERS) as pool:
        for page in sheet.pages(first_row, width, scratch):
            in_hand.append(pool.submit(_read_page, database.cursor(), page, selection))
            if len(in_hand) > _WORKERS:
                take_oldest()
        while in_hand:
            take_oldest()
    return np.concatenate(shapes), [growing.pop(0).whole() for _ in requests]


def _read_page(database: duckdb.DuckDBPyConnection, page: Page, selection: str) -> list[_Arrays]:
    try:
        query = f"SET enable_progress_bar = false; SELECT {selection} FROM {page.sql}"
        arrays = database.execute(query, page.parameters).fetchnumpy()
        if len(arrays["shape"]) == page.rows + bool(page.staged):
            return [{name: array[: page.rows] for name, array in arrays.items()}]
    except duckdb.InvalidInputException:
        if page.split_here is None:
            raise
    finally:
        if page.staged:
            page.staged.unlink()
    if page.split_here is None:
        raise BadInput("not all of its rows could be read")
    return [each for part in page.split_here() for each in _read_page(database, part, selection)]


class _GrowingColumn:
    def __init__(self, index: int) -> None:
        self._index = index
        self._code_of = defaultdict[str, int](itertools.count(len(Form)).__next__)
        self._codes: list[Indexes] = [np.empty(0, np.uint8)]
        self._plain: list[Floats] = [np.empty(0)]

    def add(self, page: _Arrays) -> None:
        plain, form, texts = (
            page.get(f"{part}{self._index}") for part in ("plain", "form", "text")
        )
        assert texts is not None
        if plain is None:
            codes = np.zeros(texts.size, np.uint8)
        else:
            self._plain.append(plain)
            codes = np.where(np.isnan(plain), np.uint8(0), np.uint8(1) if form is None else form)
        has_text = ~np.ma.getmaskarray(texts)
        if has_text.any():
            rows = slice(None) if has_text.all() else has_text
            text_codes = self._codes_of(np.ma.getdata(texts)[rows])
            codes = codes.astype(np.min_scalar_type(len(self._code_of) + len(Form)))
            codes[rows] = text_codes
            if plain is not None:
                plain[rows] = np.nan  # "inf" is text
        self._codes.append(codes)

    def _codes_of(self, texts: NDArray[np.object_]) -> Indexes:
        """Labels come in runs, so only the first of each run is looked up."""
        firsts = np.flatnonzero(np.append(True, texts[1:] != texts[:-1]))
        codes = np.fromiter(map(self._code_of.__getitem__, texts[firsts].tolist()), np.int32)
        return codes.repeat(np.diff(firsts, append=texts.size))

    def whole(self) -> Column:
        codes, texts = np.concatenate(self._codes), [text.strip() for text in self._code_of]
        if texts != list(self._code_of) or "" in texts:
            tidy = defaultdict[str, int](itertools.count(len(Form)).__next__, {"": Form.EMPTY})
            codes = np.array([*Form, *map(tidy.__getitem__, texts)], codes.dtype)[codes]
            texts = list(tidy)[1:]
        return Column(np.concatenate(self._plain), codes, [""] * len(Form) + texts)


def _parts_sql(index: int, request: Request) -> str:
    """Columns formN, plainN and textN. No text of the user's is ever part of the SQL."""
    cell = f"c{request.cells[0]}"
    if len(request.cells) > 1:
        parts = [f"trim(c{position})" for position in request.cells]
        if len(parts) > 2:  # or the minute would stand in for an empty hour
            parts[1:] = [f"coalesce(nullif({part}, ''), '?')" for part in parts[1:]]
        cell = f"concat_ws(' ', {', '.join(parts)})"
    if request.content == "label":
        return f"{cell} AS text{index}"
    number = f"coalesce(try_cast({cell} AS DOUBLE), 'nan')"
    form, plain = "", number
    if request.content == "time":
        # The commonest spellings come first, because a regular expression is slow.
        shaped = f"{cell} GLOB '[12]???-??-??[T ]??:??:??*'"
        form = (
            f"(CASE WHEN suffix({cell}, 'Z') AND {cell} GLOB '20??-*' THEN {Form.UTC_TIME:d}"
            f" WHEN strlen({cell}) = 19 AND {shaped} THEN {Form.WALL_TIME:d}"
            f" WHEN NOT contains({cell}, ':') THEN {Form.NUMBER:d}"
            f" WHEN regexp_full_match({cell}, '{_ISO}(Z|[+-]\\d\\d(:?\\d\\d)?)')"
            f" THEN {Form.UTC_TIME:d}"
            f" WHEN regexp_full_match({cell}, '{_ISO}') THEN {Form.WALL_TIME:d}"
            f" ELSE {Form.EMPTY:d} END)::UTINYINT AS form{index}, "
        )
        plain = (
            f"CASE form{index} WHEN {Form.EMPTY:d} THEN 'nan' WHEN {Form.NUMBER:d} THEN {number}"
            f" ELSE coalesce(epoch_us(try_cast({cell} AS TIMESTAMPTZ)) / 1e6, 'nan') END"
        )
    return (
        f"{form}{plain} AS plain{index},"
        f" CASE WHEN NOT isfinite(plain{index}) THEN {cell} END AS text{index}"
    )


def _shape_sql(width: int, requests: Sequence[Request]) -> str:
    """It looks at no other column than it must, because DuckDB then skips their cells."""
    spare = ", ".join(cell_names(width)[width:])
    cells = ["c0", *(f"c{position}" for request in requests for position in request.cells)]
    return (
        f"(CASE WHEN coalesce({spare}) IS NOT NULL AND trim(concat({spare})) <> ''"
        f" THEN {Shape.TOO_LONG:d}"
        f" WHEN starts_with(c0, '#') THEN {Shape.COMMENT:d}"
        f" WHEN c0 >= '!' THEN {Shape.ORDINARY:d}"
        f" WHEN c0 = chr({ord(CONTINUED)}) THEN {Shape.CONTINUED:d}"
        f" WHEN trim(concat({', '.join(cells)}), ' ' || chr(9)) = '' THEN {Shape.BLANK:d}"
        f" ELSE {Shape.ORDINARY:d} END)::UTINYINT AS shape"
    )
