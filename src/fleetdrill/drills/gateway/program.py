"""The program file: how to start a gateway program, and how to hand it readings."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from fleetdrill.drills.gateway.payloads import PayloadTemplate
from fleetdrill.drills.outside.templates import topic_template
from fleetdrill.errors import BadInput
from fleetdrill.settings import Duration, Table, read_toml, validated

_PLACEHOLDER = re.compile(r"\{(device|dir|relay_port|feed_port)\}")
# Debian keeps Mosquitto here, which is not on an ordinary user's PATH.
_SERVER_FOLDERS = "/usr/local/sbin", "/usr/sbin"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


def _inside_dir(name: str) -> str:
    path = PurePosixPath(name.removeprefix("{dir}/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or "{dir}" in str(path):
        raise ValueError("should name a file inside {dir}, such as conf/bridge.conf")
    return str(path)


def _variable_name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("is not a name for an environment variable")
    return name


def _topic(text: str) -> str:
    topic_template(text)
    return text


def _topic_filter(text: str) -> str:
    if not re.fullmatch(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)", text) or not text:
        raise ValueError('should be an MQTT filter, such as "sensors/#"')
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
Command = Annotated[list[Text], Field(min_length=1)]
Wait = Annotated[Duration, Field(gt=0)]


class Program(Table):
    command: Command
    # Run once in each copy's folder, before the program first starts.
    setup: Command | None = None
    feed: Literal["mqtt", "stdin", "subscribe"] = "mqtt"
    topic: Annotated[str, AfterValidator(_topic)] = "sensors/{device}"
    format: Literal["json", "text"] = "json"
    payload: str = '{"id": "{token}", "ts": "{time_ms}", "c": ["{celsius}"]}'
    hold: Wait = 150.0
    ready_within: Wait = 45.0
    # What the recorder subscribes to on the user's own broker.
    upstream_topic: Annotated[str, AfterValidator(_topic_filter)] = "#"
    env: dict[Annotated[Text, AfterValidator(_variable_name)], Text] = Field(default_factory=dict)
    files: dict[Annotated[Text, AfterValidator(_inside_dir)], str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_payload(self) -> "Program":
        try:
            _ = self.template
        except ValueError as error:
            raise ValueError(f"payload: {error}") from None
        if self.feed == "stdin" and self.format == "text" and "\n" in self.payload:
            raise ValueError('payload: with feed = "stdin" it must be one line')
        return self

    @property
    def template(self) -> PayloadTemplate:
        return PayloadTemplate(self.topic, self.payload, self.format == "json")


def read_program(path: Path) -> Program:
    return validated(Program, read_toml(path), str(path))


def fill(text: str, values: Mapping[str, object]) -> str:
    """Other braces stay, because configuration files and code are full of them."""
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), text)


def find_executable(name: str, folder: Path, program_file: Path, search_path: str) -> str:
    """A relative path is tried in the copy's folder, and then beside the program file."""
    if "/" in name:
        candidates = [str(folder / name), str(program_file.parent.absolute() / name)]
    else:
        candidates = [name]
    search_path = os.pathsep.join((search_path, *_SERVER_FOLDERS))
    for candidate in candidates:
        if found := shutil.which(candidate, path=search_path):
            return os.path.abspath(found)
    raise BadInput(f"{program_file}: cannot run {name!r}: it is not installed, or not executable")
