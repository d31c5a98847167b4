"""A scenario as it was written, from a file or built in, and `--set` on top of it."""

import copy
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetdrill.drills.scenario.built_in import built_in_texts
from fleetdrill.drills.scenario.plan import check
from fleetdrill.drills.scenario.tables import Scenario
from fleetdrill.errors import BadInput
from fleetdrill.settings import read_toml, suggestion, validated


@dataclass(frozen=True)
class Source:
    name: str
    table: dict[str, Any]
    # Where the files that it names are.
    folder: Path = Path()

    @classmethod
    def find(cls, file_or_name: str) -> "Source":
        path, texts = Path(file_or_name), built_in_texts()
        if file_or_name in texts and not path.is_file():
            return cls(file_or_name, tomllib.loads(texts[file_or_name]))
        if not path.exists():
            hint = suggestion(file_or_name, list(texts))
            raise BadInput(f"{file_or_name!r} is neither a file nor a built-in scenario; {hint}")
        return cls(path.stem, read_toml(path), path.parent)

    def with_settings(self, settings: Mapping[str, Any]) -> "Source":
        """A copy with each dotted key set. A number in a key indexes a list."""
        table = copy.deepcopy(self.table)
        for key, value in settings.items():
            _set(table, key, copy.deepcopy(value))
        return replace(self, table=table)

    def scenario(self) -> Scenario:
        scenario = validated(Scenario, self.table, self.name)
        try:
            check(scenario)
        except BadInput as error:
            raise BadInput(f"{self.name}: {error}") from None
        return scenario


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise BadInput(f"--set {assignment}: write KEY=VALUE, as in fleet.devices=200")
        settings[key] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    """A TOML value; anything else, such as 9h, is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _set(table: dict[str, Any], key: str, value: Any) -> None:
    parts = key.split(".")
    inner: Any = table
    for depth, part in enumerate(parts):
        last, above = depth == len(parts) - 1, ".".join(parts[:depth])
        slot: int | str = part
        if isinstance(inner, list):
            if not part.isdecimal() or int(part) > len(inner):
                raise BadInput(f"--set {key}: {above} has {len(inner)} entries, counted from 0")
            slot = int(part)
            if slot == len(inner):
                inner.append({})
        elif not isinstance(inner, dict):
            raise BadInput(f"--set {key}: {above} is a value, not a table")
        elif not last:
            inner.setdefault(part, [] if parts[depth + 1].isdecimal() else {})
            if part == "link" and isinstance(inner[part], str):
                inner[part] = {"profile": inner[part]}
        if last:
            inner[slot] = value
        inner = inner[slot]
