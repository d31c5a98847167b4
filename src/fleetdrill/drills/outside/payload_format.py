"""How the user's backend speaks: what it is sent, and what its answers mean. No I/O."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from fleetdrill.drills.outside.message import Extent, Message
from fleetdrill.drills.outside.tables import Outside, Publication, Stream
from fleetdrill.drills.outside.templates import topic_template
from fleetdrill.drills.plugins import Encoder
from fleetdrill.errors import BadInput
from fleetdrill.wire.messages import Tempo, encode

_NUMBER = int, float


class Encoded(bytes):
    """A payload that knows its readings, so that a model of their backend need not parse it."""

    message: Message


class StreamFormat:
    """The topic and the payload of one kind of message."""

    def __init__(self, table: Publication, encoder: Encoder | None) -> None:
        self.topic = topic_template(table.topic)
        self.extent = self.topic.extent
        # The placeholders in use; None where a plugin decides what a payload holds.
        self.names: frozenset[str] | None = None
        self._encode: Callable[[str, Message], bytes]
        # A stream always has a payload, if only the preset's.
        if encoder and (isinstance(table, Stream) or table.payload is None):
            self._encode = lambda topic, message: encoder(replace(message, topic=topic))
        elif payload := table.template:
            self.extent = Extent(max(self.extent, payload.extent))
            self.names = self.topic.names | payload.names
            as_bytes = str.encode if table.format == "text" else encode
            self._encode = lambda _, message: as_bytes(payload.render(message))
        else:
            raise BadInput(
                f"outside: the message on {table.topic} needs a payload, or a plugin with encode"
            )

    def lacks(self, *names: str) -> bool:
        """Whether it surely has none of these placeholders."""
        return self.names is not None and self.names.isdisjoint(names)

    def render(self, message: Message) -> list[tuple[str, bytes]]:
        rendered: list[tuple[str, bytes]] = []
        for part in message.split(self.extent):
            topic = self.topic.render(part)
            payload = Encoded(self._encode(topic, part))
            payload.message = part
            rendered.append((topic, payload))
        return rendered


class PayloadFormat:
    def __init__(self, table: Outside, run_id: str, encoder: Encoder | None) -> None:
        self.table = table
        self.run_id = run_id
        self.live, self.history = (
            StreamFormat(table.live, encoder),
            StreamFormat(table.history, encoder),
        )
        self.on_connect = [StreamFormat(each, encoder) for each in table.on_connect]
        self.will = StreamFormat(table.will, encoder) if table.will else None

    @property
    def streams(self) -> list[StreamFormat]:
        return [self.live, self.history, *self.on_connect, *filter(None, [self.will])]

    def for_device(self, template: str, device: str) -> str:
        nothing = Message(self.run_id, device, "live", None, 0, 0, 0, 0, [])
        return str(topic_template(template).render(nothing))

    def client_id(self, device: str) -> str:
        return self.for_device(self.table.client_id, device)

    def filters(self, device: str) -> list[str]:
        return sorted({self.for_device(topic, device) for topic in self.table.filters})

    def acknowledged(self, payload: bytes) -> range | None:
        """The numbers of the messages that an ack covers; None if it cannot be read."""
        assert self.table.ack
        number = _at(_parsed(payload), self.table.ack.field)
        if isinstance(number, str) and number.isdecimal() and len(number) < 20:
            number = int(number)
        if type(number) is not int or number < 0:
            return None
        means = self.table.ack.means
        return range(number if means == "this" else 0, number + (means != "next"))

    def tempo(self, payload: bytes) -> Tempo | None:
        assert self.table.tempo
        tree, jitter_field = _parsed(payload), self.table.tempo.jitter_field
        rate = _at(tree, self.table.tempo.field)
        jitter_s = None if jitter_field is None else _at(tree, jitter_field)
        if type(rate) not in _NUMBER:
            return None
        try:
            return msgspec.convert({"v": 1, "rate": rate, "jitter_s": jitter_s}, Tempo)
        except msgspec.ValidationError:
            return None


def _parsed(payload: bytes) -> Any:
    try:
        return msgspec.json.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _at(tree: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
