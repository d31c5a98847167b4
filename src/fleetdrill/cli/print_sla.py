"""The result of `sla`, for people."""

from fleetdrill.cli.terminal import console, plain_table, print_verdict, verdict_text
from fleetdrill.exports.sla.fleet import SlaResult


def print_sla(result: SlaResult) -> None:
    readings = result.metrics["readings_stored"]
    title = f"{result.input.name}: {result.devices:,} devices, {readings:,} readings"
    print_verdict(title, result.clauses)
    if not result.customers:
        return
    table = plain_table("Customer", "Verdict", "Devices", "Clauses not passed")
    for customer in result.customers:
        unmet = [
            f"{clause.name} ({clause.worst_device})" if clause.worst_device else clause.name
            for clause in customer.clauses
            if clause.verdict in ("fail", "inconclusive")
        ]
        verdict = verdict_text(customer.verdict)
        table.add_row(customer.customer, verdict, f"{customer.devices:,}", ", ".join(unmet))
    console().print("", table, sep="\n")
