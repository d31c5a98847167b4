"""The messages that a program is fed. A token in each names its readings, wherever it turns up."""

import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from fleetdrill.drills.outside.message import Extent, Message
from fleetdrill.drills.outside.templates import json_template, text_template, topic_template
from fleetdrill.wire.messages import encode

# Each message has a token of its own, so it goes in after the template has been rendered.
_TOKEN_MARK = "\ue000token\ue000"
_TIME_FIELDS = {"time", "time_ms", "time_s"}
# The number in the token of a message that only shows that the program is up.
CANARY = 0xFFFFFF


class Fed(NamedTuple):
    topic: str
    payload: bytes


class PayloadTemplate:
    def __init__(self, topic: str, payload: str, is_json: bool) -> None:
        if "{token}" not in payload:
            raise ValueError("needs {token}, by which the recorder knows each message")
        marked = payload.replace("{token}", _TOKEN_MARK)
        try:
            self._payload = (json_template if is_json else text_template)(marked)
        except ValueError as error:
            hint = ', or set format = "text"' if "not JSON" in str(error) else ""
            raise ValueError(f"{error}{hint}".replace(repr(_TOKEN_MARK)[1:-1], "{token}")) from None
        self._topic, self._is_json = topic_template(topic), is_json
        self._extent = Extent(max(self._topic.extent, self._payload.extent))
        self.has_time = not _TIME_FIELDS.isdisjoint(self._payload.names)

    def messages_a_sample(self, channels: int) -> int:
        return channels if self._extent is Extent.READING else 1

    def render(self, sample: Message, tokens: Iterator[bytes]) -> Iterator[Fed]:
        for part in sample.split(self._extent):
            rendered = self._payload.render(part)
            payload = encode(rendered) if self._is_json else rendered.encode()
            yield Fed(self._topic.render(part), payload.replace(_TOKEN_MARK.encode(), next(tokens)))


class Tokens:
    """A token is the run's, the copy's and the message's number. No other run's can match."""

    def __init__(self) -> None:
        self._prefix = f"t{secrets.token_hex(3)}".encode()
        self._pattern = re.compile(self._prefix + rb"([0-9a-f]{2})([0-9a-f]{6})")

    def of(self, copy: int, number: int) -> bytes:
        return b"%s%02x%06x" % (self._prefix, copy, number)

    def found_in(self, payload: bytes) -> set[tuple[int, int]]:
        return {(int(copy, 16), int(number, 16)) for copy, number in self._pattern.findall(payload)}
