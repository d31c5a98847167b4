"""The `[outside]` table of a scenario, and its presets."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from fleetdrill.drills.outside.templates import Template, json_template, topic_template
from fleetdrill.drills.scenario.tables import overlay
from fleetdrill.settings import Table, suggestion

_READING = '{"channel": "{channel}", "time": "{time}", "celsius": "{celsius}"}'
_THINGSBOARD_SAMPLE = '{"ts": "{time_ms}", "values": {"temperature{channel}": "{celsius}"}}'
PRESETS = {
    "json": {
        "live": {
            "topic": "telemetry/{device}/live",
            "payload": '{"device": "{device}", "readings": [' + _READING + "]}",
        },
        "history": {
            "topic": "telemetry/{device}/history",
            "payload": '{"device": "{device}", "message": "{message}", "readings": ['
            + _READING
            + "]}",
        },
    },
    "thingsboard": {
        "live": {"topic": "v1/devices/me/telemetry", "payload": _THINGSBOARD_SAMPLE},
        "history": {"topic": "v1/devices/me/telemetry", "payload": f"[{_THINGSBOARD_SAMPLE}]"},
    },
}


def _checked(
    parse: Callable[[str], Template], needs: str | None = None, by_device: bool = False
) -> AfterValidator:
    def check(text: str) -> str:
        names = parse(text).names
        if needs and needs not in names and not (needs == "celsius" and "value" in names):
            raise ValueError(f"needs {{{needs}}}")
        if by_device and names - {"device", "run"}:
            raise ValueError("can hold only the placeholders {device} and {run}")
        return text

    return AfterValidator(check)


class Stream(Table):
    topic: Annotated[str, _checked(topic_template)]
    payload: Annotated[str, _checked(json_template, "celsius")]


class Acks(Table):
    topic: Annotated[str, _checked(topic_template, "device", by_device=True)]
    # A dotted path into the JSON; empty when the payload is the number itself.
    field: str = "message"
    means: Literal["this", "up_to", "next"] = "this"


class Tempos(Table):
    topic: Annotated[str, _checked(topic_template, by_device=True)]
    field: str = "rate"
    jitter_field: str | None = None


class Outside(Table):
    preset: str = "json"
    devices: Annotated[list[str], Field(min_length=1)] | None = None
    credentials: str | None = None
    client_id: Annotated[str, _checked(topic_template, "device", by_device=True)] = "{device}"
    timestamps: Literal["device", "corrected"] = "device"
    live: Stream
    history: Stream
    ack: Acks | None = None
    tempo: Tempos | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> Any:
        if {"broker", "plugin"} & set(given):
            raise ValueError("only the command line can name a broker or a plugin")
        name = str(given.get("preset", "json")).lower()
        if name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}; {suggestion(name, list(PRESETS))}")
        return overlay(PRESETS[name], given | {"preset": name})

    @property
    def filters(self) -> list[str]:
        """The topics that a device listens to."""
        return [table.topic for table in (self.ack, self.tempo) if table]
