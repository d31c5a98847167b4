"""A search's result, for a person at a terminal."""

import shlex
from collections.abc import Sequence
from math import inf
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fleetdrill.cli.terminal import console, plain_table, verdict_text
from fleetdrill.search.margins import long_drain_of, unkept
from fleetdrill.search.result import (
    Attempt,
    Effort,
    Limit,
    LimitsResult,
    Margin,
    SearchResult,
    Settings,
    SweepResult,
    TuneResult,
)
from fleetdrill.units import show_duration, show_figure

_LIMIT_TITLES = {
    "outage": "Longest outage",
    "devices": "Largest fleet",
    "capacity": "Least capacity",
}


def _spell(value: Any) -> str:
    """As `--set` reads it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inner!r}" for key, inner in value.items()) + "}"
    return str(value)


def _assignments(settings: Settings) -> list[str]:
    return [f"{key}={_spell(value)}" for key, value in settings.items()]


def as_options(settings: Settings) -> str:
    return " ".join(f"--set {shlex.quote(each)}" for each in _assignments(settings))


def _peak_and_drain(attempt: Attempt) -> tuple[str, str]:
    return (
        show_figure(attempt.peak_messages_per_s, "per_second"),
        show_figure(attempt.history_complete_s, "seconds"),
    )


def describe(attempt: Attempt) -> str:
    outcome = attempt.stopped_because or "peak {}, history {}".format(*_peak_and_drain(attempt))
    what = " ".join([*_assignments(attempt.settings), f"seed={attempt.seed}"])
    return f"{attempt.verdict:<8} {what}: {outcome}{' (reused)' if attempt.reused else ''}"


def _margins_table(margins: Sequence[Margin]) -> Table:
    table = plain_table("Clause", "Verdict", "Limit", "Worst", "To spare")
    for margin in margins:
        clause = margin.clause
        figures = (show_figure(value, clause.unit) for value in (clause.limit, clause.measured))
        spare = "" if margin.spare is None else f"{margin.spare:.1%}"
        table.add_row(clause.name, verdict_text(clause.verdict), *figures, spare)
    return table


def _attempts_table(attempts: Sequence[Attempt], keys: Sequence[str]) -> Table:
    table = plain_table(*keys, "Seed", "Verdict", "Peak", "History", "Not kept")
    for attempt in attempts:
        table.add_row(
            *(_spell(attempt.settings.get(key, "")) for key in keys),
            str(attempt.seed),
            "STOPPED" if attempt.verdict == "stopped" else verdict_text(attempt.verdict),
            *_peak_and_drain(attempt),
            ", ".join(unkept(attempt)),
        )
    return table


def _winner(result: TuneResult, winner: Attempt) -> list[RenderableType]:
    confirmation, (peak, drain) = result.confirmations[-1], _peak_and_drain(winner)
    figures = f"History is whole in {drain}, with a peak of {peak}."
    if result.physical_limit_s and winner.history_complete_s:
        times = winner.history_complete_s / result.physical_limit_s
        figures += (
            f" That is {times:,.2f} times the {show_duration(result.physical_limit_s)} "
            "that the load limits allow."
        )
    seeds = ", ".join(str(attempt.seed) for attempt in confirmation.fresh_seeds)
    lines: list[RenderableType] = [as_options(result.best or {}), "", figures]
    lines.append(f"Confirmed on seeds {seeds}, which the search did not see.")
    if (long := confirmation.long_outage) and long_drain_of(long) < inf:
        lines.append(
            f"With the whole fleet dark for {result.scenario['sla']['no_loss_for']}, "
            f"history is whole in {show_duration(long_drain_of(long))}."
        )
    return [*lines, "", _margins_table(result.margins)]


def _tune(result: TuneResult) -> list[RenderableType]:
    lines = _winner(result, result.winner) if result.winner else []
    if miss := result.nearest_miss:
        clause = miss.binding.clause
        lines += [
            f"Nothing that was tried passes. The clause that binds is {clause.name}"
            + (f" ({clause.detail})." if clause.detail else "."),
            f"Nearest miss, on seed {miss.trial.seed}: {as_options(miss.trial.settings)}",
            "",
            _margins_table([miss.binding]),
        ]
    if result.trade_off:
        keys = list(result.trade_off[0].settings)
        lines += ["", "Peak against drain time:", _attempts_table(result.trade_off, keys)]
    rejections = [
        f"Passed over {' '.join(_assignments(each.settings))}: {each.rejected_because}."
        for each in result.confirmations
        if each.rejected_because
    ]
    return [*lines, "", *rejections] if rejections else lines


def show_limit_value(limit: Limit, value: float | None) -> str:
    if limit.name == "outage":
        return show_figure(value, "seconds")
    if value is None:
        return "–"
    return f"{value:,.0f} devices" if limit.name == "devices" else f"{value:,.10g} messages/s"


def _limits(result: LimitsResult) -> list[RenderableType]:
    table, remarks = plain_table("Limit", "Holds at", "Fails at", "Not kept there", "Drills"), []
    for limit in result.limits:
        title = _LIMIT_TITLES[limit.name]
        values = (show_limit_value(limit, value) for value in (limit.holds_at, limit.fails_at))
        table.add_row(title, *values, ", ".join(limit.binding), str(len(limit.probes)))
        if limit.holds_at is None or limit.fails_at is None:
            low, high = (show_limit_value(limit, end) for end in limit.searched)
            found = (
                "fails even at the easy" if limit.holds_at is None else "still holds at the hard"
            )
            remarks.append(
                f"{title} was not found: the contract {found} end of the range, {low} to {high}. "
                f"Set another with --{limit.name}."
            )
    return [table, "", *remarks] if remarks else [table]


def _effort(effort: Effort) -> str:
    text = (
        f"{show_duration(effort.wall_s)} of wall time, {show_duration(effort.cpu_s)} of CPU time. "
        f"Drills computed: {effort.computed:,}; reused: {effort.reused:,}"
    )
    if effort.reused:
        text += f" (worth {show_duration(effort.reused_cpu_s)} of CPU time)"
    again = {
        "a damaged cache entry": effort.damaged_in_cache,
        "a lost worker": effort.lost_with_a_worker,
    }
    return (
        text + "".join(f"; computed again for {why}: {n:,}" for why, n in again.items() if n) + "."
    )


def print_search(result: SearchResult) -> None:
    if isinstance(result, TuneResult):
        title, body = f"the {result.goal} of {len(result.trials)} attempts", _tune(result)
    elif isinstance(result, SweepResult):
        passed = sum(attempt.verdict == "pass" for attempt in result.trials)
        title = f"{passed:,} of {len(result.trials):,} drills pass"
        body = [_attempts_table(result.trials, list(result.varied))]
    else:
        title, body = "the limits of its design", _limits(result)
    out = console()
    heading = Text.assemble(verdict_text(result.verdict), f"  {result.name}: {title}")
    closing = [*result.notes, _effort(result.effort), f"Saved in {result.folder}"]
    for line in (heading, "", *body, "", *closing):
        out.print(line, soft_wrap=not isinstance(line, Table))
