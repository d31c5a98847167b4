"""The result of `audit`, for people."""

import itertools

from fleetdrill.cli.terminal import console, plain_table, print_verdict
from fleetdrill.exports.audit.fleet import AuditResult

_MOST_SHOWN_OF_A_KIND = 10


def print_audit(result: AuditResult) -> None:
    stored, taken = result.metrics["readings_stored"], result.metrics["readings_taken"]
    print_verdict(f"{result.input.name}: {stored:,} of {taken:,} readings", result.clauses)
    if not result.findings:
        return
    table = plain_table(
        "Reading", "Device", "Channel", "True time", "True °C", "Row", "Its time", "Its °C"
    )
    for kind, alike in itertools.groupby(result.findings, lambda finding: finding.kind):
        for each in itertools.islice(alike, _MOST_SHOWN_OF_A_KIND):
            true = (each.device, each.channel, each.time, each.celsius)
            cells = (*true, each.row, each.exported_time, each.exported_celsius)
            table.add_row(kind.replace("_", " "), *("" if c is None else str(c) for c in cells))
    console().print("", table, sep="\n")
    if table.row_count < len(result.findings):
        console().print("--json names more.")
