"""Pages of text cells to arrays. DuckDB reads plain cells; the others stay text, each kept once."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fleetdrill.tables.sheets import CONTINUED, Sheet, Worksheet, cell_names, connect

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indexes = NDArray[np.integer[Any]]
Content = Literal["label", "number", "time"]

_PageColumn = tuple[list[str], dict[str, Any]]  # its distinct texts, and its arrays by name
_WORKERS = 2  # each holds a page in memory
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"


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


def read_columns(
    sheet: Sheet, first_row: int, width: int, requests: Sequence[Request]
) -> tuple[Indexes, list[Column]]:
    """The shape of every row from `first_row` on, and a column for each request."""
    shapes: list[Indexes] = [np.empty(0, np.uint8)]
    growing = [_GrowingColumn() for _ in requests]
    in_hand: deque[Future[tuple[Indexes, list[_PageColumn]]]] = deque()

    def take_oldest() -> None:
        page_shapes, page_columns = in_hand.popleft().result()
        shapes.append(page_shapes)
        for column, page_column in zip(growing, page_columns, strict=True):
            column.add(*page_column)

    with TemporaryDirectory(prefix="fleetdrill-") as folder, ThreadPoolExecutor(_WORKERS) as pool:
        for page in sheet.pages(first_row, width, Path(folder)):
            in_hand.append(pool.submit(_read_page, page, width, requests))
            if len(in_hand) > _WORKERS:
                take_oldest()
        while in_hand:
            take_oldest()
    return np.concatenate(shapes), [growing.pop(0).whole() for _ in requests]


def _read_page(
    page: Worksheet, width: int, requests: Sequence[Request]
) -> tuple[Indexes, list[_PageColumn]]:
    parts = [_parts_sql(index, request) for index, request in enumerate(requests)]
    selection = ", ".join([*parts, _shape_sql(width)])
    columns = []
    with connect() as database:
        database.execute(
            f"CREATE TABLE page AS SELECT {selection} FROM {page.sql}", page.parameters
        )
        if page.staged:
            page.staged.unlink()
        for n, request in enumerate(requests):
            database.execute(
                f"CREATE TYPE texts{n} AS ENUM"
                f" (SELECT '' UNION SELECT DISTINCT text{n} FROM page WHERE text{n} IS NOT NULL)"
            )
            [(texts,)] = database.execute(f"SELECT enum_range(NULL::texts{n})").fetchall()
            plain = "" if request.content == "label" else f", plain{n} AS plain"
            code = f"coalesce(enum_code(text{n}::texts{n})::INT + {len(Form)}, form{n}) AS code"
            columns.append(
                (texts, database.execute(f"SELECT {code}{plain} FROM page").fetchnumpy())
            )
        return np.asarray(database.execute("SELECT shape FROM page").fetchnumpy()["shape"]), columns


class _GrowingColumn:
    def __init__(self) -> None:
        self._code_of: dict[str, int] = {"": Form.EMPTY}
        self._codes: list[Indexes] = [np.empty(0, np.uint8)]
        self._plain: list[Floats] = [np.empty(0)]

    def add(self, texts: list[str], page: dict[str, Any]) -> None:
        known = self._code_of
        codes = [*Form, *(known.setdefault(t.strip(), len(known) + len(Form) - 1) for t in texts)]
        self._codes.append(np.array(codes, np.min_scalar_type(int(max(codes))))[page["code"]])
        if "plain" in page:
            self._plain.append(np.asarray(page["plain"]))

    def whole(self) -> Column:
        texts = [""] * (len(Form) - 1) + list(self._code_of)
        return Column(np.concatenate(self._plain), np.concatenate(self._codes), texts)


def _parts_sql(index: int, request: Request) -> str:
    """Columns formN, plainN and textN. No text of the user's is ever part of the SQL."""
    cell = f"c{request.cells[0]}"
    if len(request.cells) > 1:
        cell = f"concat_ws(' ', {', '.join(f'trim(c{position})' for position in request.cells)})"
    if request.content == "label":
        return f"{Form.EMPTY:d}::UTINYINT AS form{index}, {cell} AS text{index}"
    cases = f"WHEN isfinite(try_cast({cell} AS DOUBLE)) THEN {Form.NUMBER:d}"
    if request.content == "time":
        cases = (
            f"WHEN regexp_full_match({cell}, ' ?{_ISO}(Z|[+-]\\d\\d(:?\\d\\d)?)')"
            f" THEN {Form.UTC_TIME:d}"
            f" WHEN regexp_full_match({cell}, ' ?{_ISO}') THEN {Form.WALL_TIME:d} {cases}"
        )
    return (
        f"(CASE {cases} ELSE {Form.EMPTY:d} END)::UTINYINT AS form{index},"
        f" coalesce(CASE form{index} WHEN {Form.EMPTY:d} THEN NULL"
        f" WHEN {Form.NUMBER:d} THEN try_cast({cell} AS DOUBLE)"
        f" ELSE epoch_us(try_cast({cell} AS TIMESTAMPTZ)) / 1e6 END, 'nan') AS plain{index},"
        f" CASE WHEN isnan(plain{index}) THEN {cell} END AS text{index}"
    )


def _shape_sql(width: int) -> str:
    cells = cell_names(width)
    return (
        f"(CASE WHEN trim(concat({', '.join(cells[width:])})) <> '' THEN {Shape.TOO_LONG:d}"
        f" WHEN starts_with(c0, '#') THEN {Shape.COMMENT:d}"
        f" WHEN c0 >= '!' THEN {Shape.ORDINARY:d}"
        f" WHEN c0 = chr({ord(CONTINUED)}) THEN {Shape.CONTINUED:d}"
        f" WHEN trim(concat({', '.join(cells)}), ' ' || chr(9)) = '' THEN {Shape.BLANK:d}"
        f" ELSE {Shape.ORDINARY:d} END)::UTINYINT AS shape"
    )
