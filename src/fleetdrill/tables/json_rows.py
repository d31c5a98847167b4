"""Nested JSON as flat objects, one for each row, whose keys are dotted paths."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TextIO

import msgspec

from fleetdrill.errors import BadInput
from fleetdrill.tables.quantities import is_other_quantity, names_temperature, words

Flat = dict[str, Any]
_NESTED = {dict, list}
_VALUE_KEYS = {"value", "val", "v", "state", "celsius"}


def is_one_document(lines: list[str]) -> bool:
    """As against JSON Lines, judged by a file's first lines."""
    first, *rest = (line.strip() for line in lines if line.strip())
    return not rest or first[0] + first[-1] not in ("{}", "[]")


def line_rows(open_text: Callable[[], TextIO]) -> Iterator[list[Flat]]:
    """The rows of each line. A blank line has one, which is empty."""
    with open_text() as text:
        for number, line in enumerate(text, 1):
            try:
                yield [{}] if line.isspace() else _rows(_decoded(line), "") or [{}]
            except (json.JSONDecodeError, BadInput) as error:
                reason = getattr(error, "msg", error)
                raise BadInput(f"line {number} is not one JSON object: {reason}") from None


def document_rows(text: str) -> list[Flat]:
    try:
        return _rows(_decoded(text), "", is_document=True)
    except json.JSONDecodeError as error:
        raise BadInput(f"is not valid JSON: {error}") from None


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # many programs write a failed probe as a bare NaN
        return json.loads(text, parse_int=float)


def _rows(node: Any, prefix: str, is_document: bool = False) -> list[Flat]:
    """A list of readings gives a row for each, which also has the fields around the list."""
    if isinstance(node, list):
        return [row for entry in node for row in _rows(entry, prefix)]
    if not isinstance(node, dict):
        raise BadInput(f"{str(node)[:40]!r} stands where an object should")
    if not prefix and _NESTED.isdisjoint(map(type, node.values())):
        return [node]
    fields = dict(_fields(node, prefix))
    lists = {path: each for path, each in fields.items() if _is_list_of_objects(each)}
    readings = {path: each for path, each in lists.items() if _holds_values(each[:20])}
    if is_document and lists and not readings:
        readings = dict([max(lists.items(), key=lambda pair: len(pair[1]))])
    around = {path: each for path, each in fields.items() if path not in readings}
    rows = []
    for path, entries in readings.items():
        parent, _, key = path.rpartition(".")
        if len(readings) > 1 or names_temperature(key) or is_other_quantity(key):
            own = _rows(entries, parent and f"{parent}.")
            rows += [around | {"key": key} | row for row in own]
        else:
            rows += [around | row for row in _rows(entries, f"{path}.")]
    return rows or [around]


def _fields(node: Flat, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        elif isinstance(value, list) and key in ("values", "rows", "data"):
            yield prefix + key, _with_names(node.get("columns"), value)
        else:
            yield prefix + key, value


def _with_names(columns: Any, rows: list[Any]) -> list[Any]:
    """Databases give the names of the columns once, and each row as a list."""
    if not isinstance(columns, list) or not all(isinstance(row, list) for row in rows):
        return rows
    return [dict(zip(map(str, columns), row, strict=False)) for row in rows]


def _is_list_of_objects(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and isinstance(node[0], dict)


def _holds_values(node: Any) -> bool:
    """A list of the gateways that heard a message does not, and must not multiply its row."""
    if isinstance(node, list):
        return any(map(_holds_values, node[:50]))
    if not isinstance(node, dict):
        return False
    is_gateway = any(key.lower().startswith(("gateway", "rssi")) for key in node)
    return any(map(_is_value_key, node)) or (not is_gateway and _holds_values([*node.values()]))


@lru_cache(maxsize=1024)
def _is_value_key(key: str) -> bool:
    return words(key) in {*_VALUE_KEYS, "values"} or names_temperature(key)
