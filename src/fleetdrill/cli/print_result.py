"""The result of a drill, an audit or a check of a real fleet, for a person at a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from fleetdrill.checks.findings import Finding
from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import Result
from fleetdrill.checks.verdict import Clause
from fleetdrill.cli.streams import escaped
from fleetdrill.cli.terminal import console, plain_table, print_lines, verdict_text
from fleetdrill.reports.clauses import show_measured
from fleetdrill.reports.figures import show_metric, shown_metrics
from fleetdrill.reports.findings import describe_channels, describe_finding
from fleetdrill.units import counted, show_figure

_MOST_SHOWN_OF_A_KIND = 5
# Each line has a label, and a phrase for each metric that the result holds.
_FIGURES = {
    "Readings": {
        "readings_taken": "{} taken",
        "readings_stored": "{} stored",
        "readings_lost": "{} lost",
        "readings_lost_to_power_cuts": "{} lost to power cuts",
    },
    "Alarms": {"excursions": "{} excursions", "alarms": "{} pages"},
    "Load": {"peak_messages_per_s": "{} in the worst minute", "peak_lag_s": "lag up to {}"},
    "Flash": {"flash_writes_per_day": "{} writes a day", "flash_life_years": "lasts {}"},
    "Data": {
        "bytes_per_reading": "{} bytes a reading in history",
        "data_bytes_per_month": "{} a device a month",
    },
}


def print_result(result: Result) -> None:
    about = ", ".join(filter(None, (counted(result.devices, "device"), result.transport)))
    caveats = f" ({'; '.join(result.caveats)})" if result.caveats else ""
    title = escaped(f"  {result.name}: {about}{caveats}")
    console().print(Text.assemble(verdict_text(result.verdict), title), soft_wrap=True)
    console().print("", _clauses(result), sep="\n")
    if details := [_detail(clause, result) for clause in result.clauses if clause.detail]:
        print_lines("", *details)
    for table in (_groups(result), _customers(result)):
        if table.row_count:
            console().print("", table, sep="\n")
    figures = [*_figures(result.metrics), *_channels(result)]
    for lines in (_findings(result), figures, result.notes):
        if lines:
            print_lines("", *lines)


def _clauses(result: Result) -> Table:
    table = plain_table("Clause", "Verdict", "Limit", "Measured", "Tested by", "Worst device")
    for clause in result.clauses:
        table.add_row(
            clause.name,
            verdict_text(clause.verdict),
            show_figure(clause.limit, clause.unit),
            show_measured(clause),
            clause.tested_by,
            clause.worst_device or "",
        )
    return table


def _detail(clause: Clause, result: Result) -> str:
    """The figures further down are the drill's, so a trial's must not pass for them."""
    where = f" (in the {clause.tested_by})" if result.is_from_a_trial(clause) else ""
    return f"{clause.name}: {clause.detail}{where}"


def _not_passed(clauses: Sequence[Clause]) -> str:
    return ", ".join(
        f"{clause.name} ({clause.worst_device})" if clause.worst_device else clause.name
        for clause in clauses
        if clause.verdict in ("fail", "inconclusive")
    )


def _groups(result: Result) -> Table:
    table = plain_table("Group", "Devices", "Verdict", "Live", "History", "Lost", "Not passed")
    shown = "live_visible_s", "history_complete_s", "readings_lost"
    for group in result.groups:
        table.add_row(
            group.name,
            f"{group.devices:,}",
            verdict_text(group.verdict),
            *(show_metric(name, shown_metrics(group.metrics)[name]) for name in shown),
            _not_passed(group.clauses),
        )
    return table


def _customers(result: Result) -> Table:
    table = plain_table("Customer", "Verdict", "Devices", "Not passed")
    for each in result.customers:
        verdict = verdict_text(each.verdict)
        table.add_row(each.customer, verdict, f"{each.devices:,}", _not_passed(each.clauses))
    return table


def _findings(result: Result) -> list[str]:
    by_kind: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        by_kind[finding.kind].append(finding)
    lines = [
        describe_finding(finding, result)
        for alike in by_kind.values()
        for finding in alike[:_MOST_SHOWN_OF_A_KIND]
    ]
    return lines + ["The report and --json name more."] * (len(lines) < len(result.findings))


def _figures(metrics: Metrics) -> Iterator[str]:
    shown = shown_metrics(metrics)
    for label, phrases in _FIGURES.items():
        known = [
            phrase.format(show_metric(name, value))
            for name, phrase in phrases.items()
            if (value := shown[name]) is not None
        ]
        if known:
            yield f"{label:10}{', '.join(known)}"


def _channels(result: Result) -> Iterator[str]:
    """Only those that the scenario names."""
    named = dict.fromkeys(
        channel
        for channels in result.channels.values()
        for number, channel in enumerate(channels)
        if channel.name != str(number)
    )
    if named:
        yield f"{'Channels':10}{describe_channels(named)}"
