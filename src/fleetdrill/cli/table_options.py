"""The options that every command which reads a table has. Light, so that --help stays quick."""

import codecs
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from fleetdrill.errors import BadInput
from fleetdrill.tables.options import ROLES, DateOrder, TableOptions
from fleetdrill.units import parse_duration

ResultFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to write the report [default: in runs/].")
]
ContractFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A TOML file with an [sla] table.")
]


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, show_default=False)


def _table_options(
    column: Annotated[
        list[str] | None,
        _option("ROLE=NAME", f"A column with another name, or ROLE=none. {', '.join(ROLES)}."),
    ] = None,
    timezone: Annotated[
        str | None, _option("ZONE", "Of times that name none: UTC, +02:00, Europe/Berlin.")
    ] = None,
    date_order: Annotated[str | None, _option("dmy|mdy|ymd", "How to read 01/02/03.")] = None,
    unit: Annotated[str | None, _option("C|F|K", "Of temperatures that name none.")] = None,
    encoding: Annotated[str | None, _option("NAME", "Of a text file that is not UTF-8.")] = None,
    sheet: Annotated[str | None, _option("NAME", "The worksheet to read.")] = None,
    header_line: Annotated[int | None, _option("N", "The line with the column names.")] = None,
) -> TableOptions:
    columns: dict[str, list[str]] = {}
    for pair in column or ():
        role, _, name = pair.partition("=")
        role = {"measured_at": "time", "received_at": "received"}.get(role.lower(), role.lower())
        if role not in ROLES or not name:
            raise BadInput(f"--column {pair!r}: write ROLE=NAME, with a role of {', '.join(ROLES)}")
        columns.setdefault(role, []).append(name)
    date_order, unit = date_order and date_order.lower(), unit and unit.lower().lstrip("°")
    if date_order not in (None, *get_args(DateOrder)):
        raise BadInput(f"--date-order is dmy, mdy or ymd, not {date_order!r}")
    if unit not in (None, "c", "f", "k"):
        raise BadInput(f"--unit is C, F or K, not {unit!r}")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise BadInput(f"--encoding {encoding!r} is not an encoding; try cp1252") from None
    if encoding is None or codecs.lookup(encoding).name == "utf-8":
        encoding = TableOptions.encoding
    order = cast(DateOrder | None, date_order)
    return TableOptions(timezone, order, unit, encoding, sheet, header_line, columns)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command, which receives them as its `table` argument."""
    shared = inspect.signature(_table_options).parameters
    own = inspect.signature(command).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        table = _table_options(**{name: arguments.pop(name) for name in shared})
        command(table=table, **arguments)

    parameters = [p for p in (*own.values(), *shared.values()) if p.name != "table"]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def duration_s(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    if not seconds:
        raise BadInput(f"{option} must be longer than 0 s")
    return seconds
