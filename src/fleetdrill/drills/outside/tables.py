"""The `[outside]` table of a scenario, and its presets."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from fleetdrill.drills.outside.templates import Template, json_template, topic_template
from fleetdrill.drills.outside.text_lines import lines_template
from fleetdrill.drills.scenario.tables import Scenario, overlay
from fleetdrill.settings import Table, suggestion, validated
from fleetdrill.wire.channels import are_named

Format = Literal["json", "text"]


def _presets(has_names: bool) -> dict[str, dict[str, Any]]:
    """Numbered probes are all temperatures. Named channels can be of any unit."""
    value = '"value": "{value}", "unit": "{unit}"' if has_names else '"celsius": "{celsius}"'
    readings = '"readings": [{"channel": "{channel}", "time": "{time}", ' + value + "}]}"
    member = '"{channel}": "{value}"' if has_names else '"temperature{channel}": "{celsius}"'
    sample = '{"ts": "{time_ms}", "values": {' + member + "}}"
    line = "readings,device={device},channel={channel} value={value} {time_ns}"
    live, history = "telemetry/{device}/live", "telemetry/{device}/history"
    return {
        "json": {
            "live": {"topic": live, "payload": '{"device": "{device}", ' + readings},
            "history": {
                "topic": history,
                "payload": '{"device": "{device}", "message": "{message}", ' + readings,
            },
        },
        "thingsboard": {
            "failed_probe": "omit",
            "live": {"topic": "v1/devices/me/telemetry", "payload": sample},
            "history": {"topic": "v1/devices/me/telemetry", "payload": f"[{sample}]"},
        },
        "influxdb": {
            "format": "text",
            "live": {"topic": live, "payload": line},
            "history": {"topic": history, "payload": line},
        },
    }


def _with_preset(given: dict[str, Any], has_names: bool) -> Any:
    presets, usual = _presets(has_names), "influxdb" if given.get("format") == "text" else "json"
    name = str(given.get("preset", usual)).lower()
    if name not in presets:
        raise ValueError(f"unknown preset {name!r}; {suggestion(name, list(presets))}")
    return overlay(presets[name], given | {"preset": name})


def _checked(
    parse: Callable[[str], Template], needs: str | None = None, by_device: bool = False
) -> AfterValidator:
    def check(text: str) -> str:
        names = parse(text).names
        if needs and needs not in names:
            raise ValueError(f"needs {{{needs}}}")
        if by_device and names - {"device", "run"}:
            raise ValueError("can hold only the placeholders {device} and {run}")
        return text

    return AfterValidator(check)


class Publication(Table):
    """A kind of message that devices publish. What it leaves out comes from `[outside]`."""

    topic: Annotated[str, _checked(topic_template)]
    format: Format = "json"
    failed_probe: Literal["null", "omit"] = "null"
    # None leaves it to a plugin.
    payload: str | None = None

    @field_validator("payload")
    @classmethod
    def _check_payload(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is not None:
            is_text = info.data.get("format") == "text"
            cls._check_names((lines_template if is_text else json_template)(text).names)
        return text

    @classmethod
    def _check_names(cls, names: frozenset[str]) -> None:
        if found := names & {"message", "sample", "value", "celsius"}:
            raise ValueError(f"holds no readings, so it cannot have {{{min(found)}}}")

    @property
    def template(self) -> Template | None:
        if self.payload is None:
            return None
        if self.format == "text":
            return lines_template(self.payload)
        return json_template(self.payload, self.failed_probe == "omit")


class Stream(Publication):
    payload: str

    @classmethod
    def _check_names(cls, names: frozenset[str]) -> None:
        if not names & {"celsius", "value"}:
            raise ValueError("needs {celsius} or {value}")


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
    format: Format = "json"
    failed_probe: Literal["null", "omit"] = "null"
    live: Stream
    history: Stream
    will: Publication | None = None
    on_connect: Annotated[list[Publication], Field(max_length=100, default_factory=list)]
    ack: Acks | None = None
    tempo: Tempos | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> Any:
        if {"broker", "plugin"} & set(given):
            raise ValueError("only the command line can name a broker or a plugin")
        table = _with_preset(given, has_names=False)
        shared = {key: table[key] for key in ("format", "failed_probe") if key in table}
        for key in table.keys() & {"live", "history", "will"}:
            table[key] = overlay(shared, table[key])
        if isinstance(table.get("on_connect"), list):
            table["on_connect"] = [overlay(shared, each) for each in table["on_connect"]]
        return table

    @property
    def filters(self) -> list[str]:
        """The topics that a device listens to."""
        return [table.topic for table in (self.ack, self.tempo) if table]


def outside_of(scenario: Scenario, name: str) -> Outside:
    """A scenario's table, with the preset that suits its channels."""
    given = scenario.outside or {}
    if any(are_named(group.all_channels) for group in scenario.all_groups):
        with suppress(ValueError):  # the table reports an unknown preset
            given = _with_preset(given, has_names=True)
    return validated(Outside, given, f"{name}: outside")
