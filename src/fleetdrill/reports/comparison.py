"""Two results side by side: the shape that `compare --json` prints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import GroupResult, Result
from fleetdrill.checks.verdict import Clause, Verdict


class Side(Struct):
    label: str
    kind: str
    folder: str
    name: str
    run_id: str
    version: str
    transport: str
    saw_its_store: bool
    verdict: Verdict
    caveats: list[str]
    clauses: list[Clause]
    metrics: Metrics
    groups: list[GroupResult]


class Difference(Struct):
    """A setting under its `--set` key, or the runs' version or transport. None is not set."""

    key: str
    a: Any
    b: Any


class Comparison(Struct, tag_field="kind", tag="compare"):
    runs: tuple[Side, Side]
    differences: list[Difference]
    report: str | None = None

    def clause_pairs(self) -> list[tuple[str, list[Clause | None]]]:
        """An optional clause may be in one contract only."""
        named = [{clause.name: clause for clause in run.clauses} for run in self.runs]
        return [(name, [each.get(name) for each in named]) for name in named[0] | named[1]]


def compare_runs(a: tuple[Path, Result], b: tuple[Path, Result]) -> Comparison:
    # A real fleet has no scenario, which is no difference in any one setting.
    known = [pair for pair in zip(_settings(a[1]), _settings(b[1]), strict=True) if all(pair)]
    settings_a = {key: value for own, _ in known for key, value in leaves(own)}
    settings_b = {key: value for _, own in known for key, value in leaves(own)}
    differences = [
        Difference(key, settings_a.get(key), settings_b.get(key))
        for key in settings_a | settings_b
        if settings_a.get(key) != settings_b.get(key)
    ]
    alike = _name(a[1]) == _name(b[1])
    return Comparison((_side("A", *a, alike), _side("B", *b, alike)), differences)


def _name(result: Result) -> str:
    return result.title or result.name


def _side(letter: str, folder: Path, result: Result, names_are_alike: bool) -> Side:
    return Side(
        f"{letter}: {folder.resolve().name if names_are_alike else _name(result)}",
        result.kind,
        str(folder),
        result.name,
        result.run_id,
        result.version,
        result.transport,
        result.saw_its_store,
        result.verdict,
        result.caveats,
        result.clauses,
        result.metrics,
        result.groups,
    )


def _settings(result: Result) -> list[dict[str, Any]]:
    """In parts, each empty if the result does not have it."""
    return [
        {"(version)": result.version} if result.version else {},
        {"(transport)": result.transport} if result.transport else {},
        {key: value for key, value in result.scenario.items() if key != "sla"},
        {"sla": result.contract} if result.contract else {},
    ]


def leaves(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    """Each setting in a table, under its dotted key."""
    if isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield ".".join(path), value
        return
    for key, inner in value.items():
        yield from leaves(inner, *path, str(key))


def show_setting(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
