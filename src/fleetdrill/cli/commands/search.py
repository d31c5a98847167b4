from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from fleetdrill.cli.commands import Json, Out, ScenarioName, Settings
from fleetdrill.errors import BadInput

if TYPE_CHECKING:
    from fleetdrill.drills.scenario.source import Source
    from fleetdrill.search.result import LimitName, SearchResult
from fleetdrill.extras import require_extra

app = typer.Typer()

Vary = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUES", help="A key and its values: LOW..HIGH, or A,B,C."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=1024, help="Local processes [default: one a core]."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Compute on this dask.distributed cluster.")
]
Cache = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        envvar="FLEETDRILL_CACHE",
        help="Where finished drills are kept [default: in your cache folder].",
    ),
]
Calibrate = Annotated[
    Path | None,
    typer.Option(metavar="RUN_DIR", help="Take the backend's capacity from this drill of it."),
]
Plugin = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE.py", help="Run your plugin in every drill; may be repeated."),
]
Range = Annotated[str | None, typer.Option(metavar="LOW..HIGH", help="The range to search.")]


class Goal(StrEnum):
    fastest = "fastest"
    gentlest = "gentlest"


class LimitParameter(StrEnum):
    outage = "outage"
    devices = "devices"
    capacity = "capacity"


def _source(scenario: str, settings: list[str] | None, calibrate: Path | None) -> "Source":
    from fleetdrill.drills.scenario.source import Source, parse_settings

    source = Source.find(scenario)
    if calibrate:
        from fleetdrill.drills.outside.throughput import calibrated_settings

        source = source.with_settings(calibrated_settings(calibrate))
    source = source.with_settings(parse_settings(settings or []))
    source.scenario()
    return source


def _report(result: "SearchResult", as_json: bool) -> NoReturn:
    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.print_search import print_search
    from fleetdrill.cli.terminal import print_json

    (print_json if as_json else print_search)(result)
    raise typer.Exit(EXIT_CODES[result.verdict])


@app.command()
def tune(
    scenario: ScenarioName,
    goal: Annotated[
        Goal, typer.Option(help="The shortest drain, or the lowest peak.")
    ] = Goal.fastest,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=10_000, help="How many settings to try.")
    ] = 24,
    vary: Vary = None,
    settings: Settings = None,
    calibrate: Calibrate = None,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cache: Cache = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the tempo and jitter that keep every clause."""
    from fleetdrill.cli.searching import search_and_save
    from fleetdrill.search.keys import CAPACITY_KEYS, look_up
    from fleetdrill.search.ranges import parse_varied
    from fleetdrill.search.session import Means

    source = _source(scenario, settings, calibrate)
    varied = parse_varied(source, vary or [])
    require_extra("tune", "tune")
    from fleetdrill.search.tune import tune as search

    means = Means(workers, scheduler, cache, plugin or ())
    # Printed with the answer, so that a run of it has the same backend.
    measured = {key: look_up(source.table, key) for key in CAPACITY_KEYS} if calibrate else {}
    result = search_and_save(
        "tune",
        source,
        means,
        out,
        lambda session: search(session, goal.value, trials, varied, measured),
    )
    _report(result, as_json)


@app.command()
def limits(
    scenario: ScenarioName,
    only: Annotated[
        list[LimitParameter] | None,
        typer.Option(help="Search this limit; may be repeated [default: all]."),
    ] = None,
    outage: Range = None,
    devices: Range = None,
    capacity: Range = None,
    precision: Annotated[
        int, typer.Option(metavar="PERCENT", min=0, max=100, help="How near each limit to get.")
    ] = 5,
    settings: Settings = None,
    calibrate: Calibrate = None,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cache: Cache = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the longest outage, largest fleet and least capacity that keep the contract."""
    from fleetdrill.cli.searching import search_and_save
    from fleetdrill.search.limits import find_limits
    from fleetdrill.search.session import Means

    ranges: dict[LimitName, str | None] = {
        "outage": outage,
        "devices": devices,
        "capacity": capacity,
    }
    source = _source(scenario, settings, calibrate)
    if source.scenario().backend.kind == "recorder" and not only and capacity is None:
        del ranges["capacity"]
    for name in [name for name in ranges if only and name not in only]:
        if ranges.pop(name) is not None:
            raise BadInput(f"--{name} gives a range, but --only leaves {name} out")
    means = Means(workers, scheduler, cache, plugin or ())
    result = search_and_save(
        "limits", source, means, out, lambda session: find_limits(session, ranges, precision / 100)
    )
    _report(result, as_json)


@app.command()
def sweep(
    scenario: ScenarioName,
    vary: Vary = None,
    steps: Annotated[
        int, typer.Option(metavar="N", min=2, max=10_000, help="Values taken from each range.")
    ] = 5,
    seeds: Annotated[
        str | None, typer.Option(metavar="VALUES", help="As in 1..5 [default: the scenario's].")
    ] = None,
    settings: Settings = None,
    calibrate: Calibrate = None,
    plugin: Plugin = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cache: Cache = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a drill for every combination of some settings and seeds."""
    from fleetdrill.cli.searching import search_and_save
    from fleetdrill.search.ranges import parse_varied
    from fleetdrill.search.session import Means
    from fleetdrill.search.sweep import parse_seeds
    from fleetdrill.search.sweep import sweep as search

    if not vary and seeds is None:
        raise BadInput("there is nothing to sweep; give --vary KEY=VALUES or --seeds")
    source = _source(scenario, settings, calibrate)
    means = Means(workers, scheduler, cache, plugin or ())
    varied, chosen = parse_varied(source, vary or []), None if seeds is None else parse_seeds(seeds)
    result = search_and_save(
        "sweep", source, means, out, lambda session: search(session, varied, steps, chosen)
    )
    _report(result, as_json)
