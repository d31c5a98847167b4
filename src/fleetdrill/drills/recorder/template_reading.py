"""Reading messages back by the `[outside]` templates that describe them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from math import nan
from typing import Any, NamedTuple

import msgspec

from fleetdrill.drills.outside.tables import Stream
from fleetdrill.drills.outside.templates import repeats_the_last

# The placeholders' values for one reading.
Fields = dict[str, Any]
Matcher = Callable[[Any], list[Fields]]
# A channel's name or number, the time in ms if the message gives one, and the value.
Reading = tuple[int | str, float | None, float]

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_ESCAPED = re.compile(r"\\(.)")


class Read(NamedTuple):
    readings: list[Reading]
    # The `{message}` number, which an ack gives back.
    number: int | None = None


class StreamReader:
    def __init__(self, stream: Stream) -> None:
        self._topic = _text(stream.topic)
        self._payload = (_lines if stream.format == "text" else _json)(stream.payload)

    def read(self, topic: str, payload: bytes, channels: int) -> Read | None:
        """None if it is not a message of this stream."""
        if not (of_topic := self._topic(topic)):
            return None
        try:
            rows = _joined(of_topic, self._payload(payload))
            numbers = [int(row["message"]) for row in rows[:1] if "message" in row]
            return Read(_readings(rows, channels), *numbers) if rows else None
        except (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError):
            return None


def _readings(rows: list[Fields], channels: int) -> list[Reading]:
    """Values of one time that name no channel are in the channels' order."""
    readings: list[Reading] = []
    earlier: defaultdict[float | None, int] = defaultdict(int)
    for row in rows:
        time_ms, value = _time_ms(row), row["celsius" if "celsius" in row else "value"]
        if "channel" in row:
            channel = row["channel"] if type(row["channel"]) is int else str(row["channel"])
        elif "probe" in row:
            channel = int(row["probe"]) - 1
        else:
            channel = earlier[time_ms] % channels
            earlier[time_ms] += 1
        readings.append((channel, time_ms, nan if value in (None, "", "null") else float(value)))
    return readings


def _time_ms(row: Fields) -> float | None:
    if "time_ms" in row:
        return float(row["time_ms"])
    if "time_ns" in row:
        return int(row["time_ns"]) // 1_000_000
    if "time" in row:
        moment = datetime.fromisoformat(row["time"])
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    return float(row["time_s"]) * 1000 if "time_s" in row else None


def _joined(some: list[Fields], others: list[Fields]) -> list[Fields]:
    return [one | other for one in some for other in others]


def _text(template: str) -> Matcher:
    pieces = _PLACEHOLDER.split(template)
    names, pattern = pieces[1::2], re.compile("(.*?)".join(map(re.escape, pieces[::2])))

    def match(text: Any) -> list[Fields]:
        found = isinstance(text, str) and pattern.fullmatch(text)
        return [dict(zip(names, found.groups(), strict=True))] if found else []

    return match


def _json(template: str) -> Matcher:
    tree = _node(json.loads(template))
    return lambda payload: tree(msgspec.json.decode(payload))


def _lines(template: str) -> Matcher:
    """A backslash makes the next character a part of a name."""
    pieces = _PLACEHOLDER.split(template.removesuffix("\n"))
    pattern = re.compile(r"((?:\\.|[^\\])*?)".join(map(re.escape, pieces[::2])))

    def match(payload: bytes) -> list[Fields]:
        lines = filter(None, map(pattern.fullmatch, payload.decode().splitlines()))
        return [
            dict(zip(pieces[1::2], (_ESCAPED.sub(r"\1", t) for t in line.groups()), strict=True))
            for line in lines
        ]

    return match


def _has_fields(tree: Any) -> bool:
    if isinstance(tree, dict):
        return any(map(_has_fields, (*tree, *tree.values())))
    return any(map(_has_fields, tree)) if isinstance(tree, list) else "{" in str(tree)


def _node(tree: Any) -> Matcher:
    """No rows is no match. Whatever holds no placeholder matches anything, or nothing at all."""
    if not _has_fields(tree):
        return lambda _: [{}]
    if isinstance(tree, dict):
        return _object(tree)
    if isinstance(tree, list):
        return _array([_node(item) for item in tree], repeats_the_last(tree))
    if alone := _PLACEHOLDER.fullmatch(tree):
        name = alone[1]
        return lambda given: [{name: given}]
    return _text(tree)


def _array(items: list[Matcher], last_repeats: bool) -> Matcher:
    fixed = items[:-1] if last_repeats else items

    def match(given: Any) -> list[Fields]:
        if not isinstance(given, list):
            return []
        rows: list[Fields] = [{}]
        for item, each in zip(fixed, given[: len(fixed)] if last_repeats else given, strict=True):
            rows = _joined(rows, item(each))
        if not last_repeats:
            return rows
        return _joined(rows, [row for each in given[len(fixed) :] for row in items[-1](each)])

    return match


def _object(tree: dict[str, Any]) -> Matcher:
    fixed = {key: _node(v) for key, v in tree.items() if _has_fields(v) and not _has_fields(key)}
    repeated = [(_text(key), _node(value)) for key, value in tree.items() if _has_fields(key)]

    def match(given: Any) -> list[Fields]:
        if not isinstance(given, dict) or not fixed.keys() <= given.keys():
            return []
        rows: list[Fields] = [{}]
        for key, member in fixed.items():
            rows = _joined(rows, member(given[key]))
        for of_key, of_value in repeated:
            members = ((key, value) for key, value in given.items() if key not in tree)
            rows = _joined(rows, [r for k, v in members for r in _joined(of_key(k), of_value(v))])
        return rows

    return match
