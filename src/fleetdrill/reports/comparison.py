"""Two runs side by side: the shape that `compare --json` prints."""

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
    folder: str
    name: str
    run_id: str
    version: str
    transport: str
    saw_its_store: bool  # false for a drill of an outside backend
    verdict: Verdict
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
    settings_a, settings_b = _settings(a[1]), _settings(b[1])
    differences = [
        Difference(key, settings_a.get(key), settings_b.get(key))
        for key in settings_a | settings_b
        if settings_a.get(key) != settings_b.get(key)
    ]
    alike = a[1].name == b[1].name
    return Comparison((_side("A", *a, alike), _side("B", *b, alike)), differences)


def _side(letter: str, folder: Path, result: Result, names_are_alike: bool) -> Side:
    return Side(
        f"{letter}: {folder.resolve().name if names_are_alike else result.name}",
        str(folder),
        result.name,
        result.run_id,
        result.version,
        result.transport,
        "outside" not in result.scenario,
        result.verdict,
        result.clauses,
        result.metrics,
        result.groups,
    )


def _settings(result: Result) -> dict[str, Any]:
    return {
        "(version)": result.version,
        "(transport)": result.transport,
        **dict(_leaves(result.scenario)),
    }


def _leaves(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield ".".join(path), value
        return
    for key, inner in value.items():
        yield from _leaves(inner, *path, str(key))


def show_setting(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
