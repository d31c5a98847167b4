"""Text payloads: one line for each reading, in which no name can pass for a part of the format."""

import re
from collections.abc import Callable
from functools import partial

from fleetdrill.drills.outside.message import Extent, Message
from fleetdrill.drills.outside.templates import PLACEHOLDER, Template, parts_of, text_template
from fleetdrill.errors import BadInput

Escape = Callable[[str], str]

_NAME = r'(?:\\.|[^\\ ,="])+'
_FIELD = rf'{_NAME}=(?:"(?:\\.|[^\\"])*"|[^ ,"]+)'
_LINE_PROTOCOL = re.compile(rf"({_NAME})(?:,{_NAME}={_NAME})* {_FIELD}(?:,{_FIELD})*(?: [^ ]+)?")
_QUOTE = re.compile(r'(?<!\\)"')
_SEPARATORS = set(',;|\t "=')


def lines_template(text: str) -> Template:
    """A failed probe has no line: neither InfluxDB nor most other readers have a word for one."""
    line = text.removesuffix("\n")
    if not line.replace("\t", " ").isprintable():
        raise ValueError("should be one line, which is repeated for each reading")
    render, extent, names = text_template(line, escapes_of(line))
    ending = text[len(line) :]

    def lines(message: Message) -> str:
        parts = parts_of(message, extent, omits_failed=extent is Extent.READING)
        return "\n".join(map(render, parts)) + ending * bool(parts)

    return Template(lines, Extent.BATCH, names)


def escapes_of(line: str) -> list[Escape]:
    """One for each placeholder, by where it stands."""
    places = [found.start() for found in PLACEHOLDER.finditer(line)]
    if not (shape := _LINE_PROTOCOL.fullmatch(line)):
        return [partial(_without, _SEPARATORS & set(PLACEHOLDER.sub("", line)))] * len(places)
    return [
        _in_quotes
        if len(_QUOTE.findall(line, 0, at)) % 2
        else partial(_in_a_name, ", " if at < shape.end(1) else ",= ")
        for at in places
    ]


def _in_quotes(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _in_a_name(special: str, text: str) -> str:
    if not text or "\\" in text or text.startswith("#"):
        raise BadInput(
            f"line protocol cannot hold {text!r} in a name or a tag: "
            "it must not be empty, start with # or hold a backslash"
        )
    for character in special:
        text = text.replace(character, f"\\{character}")
    return text


def _without(separators: set[str], text: str) -> str:
    if found := separators.intersection(text):
        raise BadInput(f"{text!r} holds {min(found)!r}, which parts the fields of your text line")
    return text
