"""A drill's result, for a person at a terminal."""

from fleetdrill.checks.findings import Finding
from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import Result
from fleetdrill.cli.terminal import console, plain_table, print_verdict, verdict_text
from fleetdrill.units import show_figure

_FINDINGS_SHOWN = 5


def describe(finding: Finding) -> str:
    cause = f" ({finding.cause})" if finding.cause else ""
    return (
        f"{finding.device}: {finding.readings:,} {finding.kind.replace('_', ' ')}{cause}, "
        f"from channel {finding.channel} at {finding.time}"
    )


def print_result(result: Result) -> None:
    out = console()
    devices = sum(group.devices for group in result.groups) or result.scenario["fleet"]["devices"]
    print_verdict(f"{result.name}: {devices:,} devices, {result.transport}", result.clauses)
    if result.groups:
        table = plain_table("Group", "Devices", "Verdict", "Live", "History", "Lost", "Fails")
        for group in result.groups:
            table.add_row(
                group.name,
                f"{group.devices:,}",
                verdict_text(group.verdict),
                show_figure(group.metrics.live_visible_s, "seconds"),
                show_figure(group.metrics.history_complete_s, "seconds"),
                f"{group.metrics.readings_lost:,}",
                ", ".join(clause.name for clause in group.clauses if clause.verdict == "fail"),
            )
        out.print("", table, sep="\n")
    lines = [
        *map(describe, result.findings[:_FINDINGS_SHOWN]),
        "",
        *(_seen_from_outside if "outside" in result.scenario else _figures)(result.metrics),
        "",
        *result.notes,
        f"Saved in {result.folder}; open report.html",
    ]
    out.print("\n".join(lines), soft_wrap=True)


def _seen_from_outside(metrics: Metrics) -> list[str]:
    return [
        f"Load      {metrics.messages:,} messages, "
        f"{show_figure(metrics.peak_messages_per_s, 'per_second')} in the worst minute",
        f"Data      {metrics.bytes_per_reading or 0:.2f} bytes a reading in history",
    ]


def _figures(metrics: Metrics) -> list[str]:
    life_years = metrics.flash_life_years or 0
    return [
        f"Readings  {metrics.readings_stored:,} of {metrics.readings_taken:,} stored, "
        f"{metrics.readings_lost_to_power_cuts:,} lost to power cuts",
        f"Alarms    {metrics.alarms:,} pages for {metrics.excursions:,} excursions",
        f"Load      {show_figure(metrics.peak_messages_per_s, 'per_second')} in the worst minute, "
        f"lag up to {show_figure(metrics.peak_lag_s, 'seconds')}",
        f"Flash     {metrics.flash_writes_per_day:,.0f} writes a day, "
        f"lasts {'over 100' if life_years > 100 else f'{life_years:.1f}'} years",
        f"Data      {metrics.bytes_per_reading or 0:.2f} bytes a reading in history, "
        f"{(metrics.data_bytes_per_month or 0) / 1e6:,.0f} MB a device a month",
    ]
