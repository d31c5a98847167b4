"""Topic and payload templates. A placeholder is a name from a fixed list, never an expression.

A payload is built as data and then encoded, so no value can change the JSON's structure.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from math import isnan
from typing import Any, NamedTuple, NoReturn

from fleetdrill.drills.outside.message import Extent, Message
from fleetdrill.settings import suggestion
from fleetdrill.units import iso_time
from fleetdrill.wire.channels import Channel, are_named

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
NO_TOPIC_LEVEL = "cannot be one level of a topic, which has no /, + or # and no $ in front"
_DEEPEST = 20
_LONGEST_TOPIC = 1000
_OF_A_CHANNEL = {"channel", "probe"}


def _channel(message: Message) -> Channel:
    at = message.first_channel
    return message.channels[at] if message.channels else Channel(str(at))


def _value(message: Message) -> float | None:
    value = message.samples[0].values[0]
    return None if isnan(value) else value


_FIELDS: dict[str, tuple[Extent, Callable[[Message], object]]] = {
    "run": (Extent.BATCH, lambda m: m.run),
    "device": (Extent.BATCH, lambda m: m.device),
    "message": (Extent.BATCH, lambda m: m.number),
    "generation": (Extent.BATCH, lambda m: m.generation),
    "boot": (Extent.BATCH, lambda m: m.boot),
    "period_ms": (Extent.BATCH, lambda m: m.period_ms),
    "connection": (Extent.BATCH, lambda m: m.connection),
    "sample": (Extent.SAMPLE, lambda m: m.samples[0].number),
    "time": (Extent.SAMPLE, lambda m: iso_time(m.samples[0].time_ms / 1000)),
    "time_ms": (Extent.SAMPLE, lambda m: m.samples[0].time_ms),
    "time_ns": (Extent.SAMPLE, lambda m: m.samples[0].time_ms * 1_000_000),
    "time_s": (Extent.SAMPLE, lambda m: m.samples[0].time_ms // 1000),
    "uptime_ms": (Extent.SAMPLE, lambda m: m.samples[0].uptime_ms),
    "channel": (
        Extent.READING,
        lambda m: _channel(m).name if are_named(m.channels) else m.first_channel,
    ),
    "unit": (Extent.READING, lambda m: _channel(m).unit),
    "probe": (Extent.READING, lambda m: m.first_channel + 1),
    "celsius": (Extent.READING, _value),
    "value": (Extent.READING, _value),
}


class Template(NamedTuple):
    # Give it no more than `extent` at a time.
    render: Callable[[Message], Any]
    extent: Extent
    names: frozenset[str]


def parts_of(message: Message, extent: Extent, omits_failed: bool) -> list[Message]:
    parts = message.split(extent)
    if omits_failed and extent is Extent.READING and message.stream in ("live", "history"):
        return [part for part in parts if _value(part) is not None]
    return parts


def _spelled(name: str, escape: Callable[[str], str], message: Message) -> str:
    value = _FIELDS[name][1](message)
    return escape(value) if isinstance(value, str) else "null" if value is None else str(value)


def text_template(text: str, escapes: Sequence[Callable[[str], str]] = ()) -> Template:
    """`escapes` has one for each placeholder, or none."""
    pieces = PLACEHOLDER.split(text)
    literals, names = pieces[::2], pieces[1::2]
    for name in names:
        if name not in _FIELDS:
            raise ValueError(f"unknown placeholder {name!r}; {suggestion(name, list(_FIELDS))}")
    if any("{" in literal or "}" in literal for literal in literals):
        raise ValueError(f"{text!r} has a brace that belongs to no placeholder")
    spellings = (
        partial(_spelled, *each) for each in zip(names, escapes or repeat(str), strict=False)
    )
    rest = list(zip(spellings, literals[1:], strict=True))
    return Template(
        lambda message: literals[0] + "".join([f"{of(message)}{after}" for of, after in rest]),
        max((_FIELDS[name][0] for name in names), default=Extent.BATCH),
        frozenset(names),
    )


def is_topic_level(text: str) -> bool:
    return not text.startswith("$") and set(text).isdisjoint("/+#")


def topic_template(text: str) -> Template:
    if not 0 < len(text) <= _LONGEST_TOPIC or not text.isprintable() or {"+", "#"} & set(text):
        raise ValueError(f"should be 1 to {_LONGEST_TOPIC:,} printable characters, without + or #")
    return text_template(text)


def json_template(text: str, omits_failed: bool = False) -> Template:
    """A failed probe is null. `omits_failed` leaves it out of whatever repeats by channel."""
    try:
        tree = json.loads(text, object_pairs_hook=_distinct_keys, parse_constant=_refuse_constant)
        json.dumps(tree, ensure_ascii=False, allow_nan=False).encode()
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(
            f'is not JSON ({error}); placeholders go in quotes, as in {{"t": "{{celsius}}"}}'
        ) from None
    return _node(tree, 0, omits_failed)


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return dict(pairs)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _node(tree: object, depth: int, omits_failed: bool) -> Template:
    if depth > _DEEPEST:
        raise ValueError(f"is nested more than {_DEEPEST} deep")
    inner = partial(_node, depth=depth + 1, omits_failed=omits_failed)
    if isinstance(tree, str):
        text = text_template(tree)
        alone = PLACEHOLDER.fullmatch(tree)
        return text._replace(render=_FIELDS[alone[1]][1]) if alone else text
    if isinstance(tree, list):
        items = list(map(inner, tree))
        if not _repeats_the_last(tree, items):
            return _tuple(items)
        # In a pack, as in SenML, every record needs a value.
        return _repeating(items, omits_failed or len(items) > 1)
    if isinstance(tree, dict):
        return _object([(text_template(k), inner(v)) for k, v in tree.items()], omits_failed)
    return Template(lambda _: tree, Extent.BATCH, frozenset())


def repeats_the_last(tree: list[Any]) -> bool:
    """Whether an array's last item repeats, for each sample or reading that it speaks of."""
    return _repeats_the_last(tree, [_node(item, 0, False) for item in tree])


def _repeats_the_last(tree: list[Any], items: list[Template]) -> bool:
    """A lone item does, and so does a record that follows records about more than itself."""
    if len(items) < 2:
        return bool(items)
    are_records = all(isinstance(item, dict) for item in tree)
    return are_records and items[-1].extent > _tuple(items[:-1]).extent


def _names(parts: Iterable[Template]) -> frozenset[str]:
    return frozenset(name for part in parts for name in part.names)


def _tuple(items: list[Template]) -> Template:
    extent = max((item.extent for item in items), default=Extent.BATCH)
    return Template(lambda m: [item.render(m) for item in items], extent, _names(items))


def _repeating(items: list[Template], omits_failed: bool) -> Template:
    fixed, (render, extent, names) = _tuple(items[:-1]), items[-1]
    # Values that name no channel are known by their places.
    omits_failed &= bool(names & _OF_A_CHANNEL)
    return Template(
        lambda m: [*fixed.render(m), *map(render, parts_of(m, extent, omits_failed))],
        fixed.extent,
        fixed.names | names,
    )


def _object(members: list[tuple[Template, Template]], omits_failed: bool) -> Template:
    """A member whose key names the channel repeats for each channel of one sample."""
    extents, plan = [Extent.BATCH], []
    for key, value in members:
        repeats = bool(key.names & _OF_A_CHANNEL)
        extents.append(Extent.SAMPLE if repeats else max(key.extent, value.extent))
        plan.append((key.render, value.render, Extent.READING if repeats else Extent.BATCH))
    return Template(
        lambda m: {
            key(part): value(part)
            for key, value, by in plan
            for part in parts_of(m, by, omits_failed)
        },
        max(extents),
        _names(part for member in members for part in member),
    )
