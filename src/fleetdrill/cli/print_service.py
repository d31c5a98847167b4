"""The operator's reports, for people."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from fleetdrill.cli.terminal import console, plain_table, print_lines, verdict_text
from fleetdrill.service.prune import PrunePlan
from fleetdrill.service.reconcile import DeviceAccount, Reconciliation
from fleetdrill.service.repair import RepairPlan
from fleetdrill.service.status import DeviceStatus, FleetStatus, ProbeStatus
from fleetdrill.units import counted, show_duration
from fleetdrill.wire.channels import CELSIUS


def _when(moment: datetime | None, unknown: str = "–") -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}" if moment else unknown


def _blocks(first: int, end: int) -> str:
    return f"block {first}" if end == first + 1 else f"blocks {first} to {end - 1}"


def _time_left(device: DeviceStatus) -> str:
    if device.overwrites_in_s is None:
        return "unknown"
    return show_duration(device.overwrites_in_s) if device.overwrites_in_s > 0 else "overwriting"


def print_status(status: FleetStatus) -> None:
    out = console()
    out.print(f"{status.dark_devices:,} of {len(status.devices):,} devices are dark.")
    for silence in status.mass_silences:
        out.print(f"Mass silence: {silence.devices:,} devices since {_when(silence.since)}.")
    table = plain_table(
        "Device",
        "Channel",
        "Value",
        "Age",
        "Dark since",
        "Complete through",
        "Overwrites in",
        "Buffer",
        "Gaps",
    )
    for device in status.devices:
        probes = [(p.name, _value(p), _age(p), p.complete_through) for p in device.probes]
        for name, value, age, through in probes or [("–", "–", "–", None)]:
            table.add_row(
                device.device,
                name,
                value,
                age,
                _when(device.dark_since),
                _when(through),
                _time_left(device),
                device.buffer,
                str(device.gaps),
            )
    out.print("", table, sep="\n")
    for device in status.devices:
        for fault in _faults(device):
            print_lines(f"{device.device}: {fault}")


def _value(probe: ProbeStatus) -> str:
    if probe.celsius is None:
        return "–"
    return f"{probe.celsius:.1f} °C" if probe.unit == CELSIUS else f"{probe.celsius:g} {probe.unit}"


def _age(probe: ProbeStatus) -> str:
    return "–" if probe.age_s is None else show_duration(round(probe.age_s))


def _faults(device: DeviceStatus) -> Iterator[str]:
    for probe in device.probes:
        if probe.has_failed:
            yield f"the probe of channel {probe.name} has failed"
    if ahead_s := device.clock_ahead_s:
        yield f"its clock is {show_duration(abs(ahead_s))} {'ahead' if ahead_s > 0 else 'behind'}"
    for message in device.set_aside:
        yield f"a {message.stream} message was set aside at {_when(message.at)}: {message.reason}"


def print_pruning(plan: PrunePlan) -> None:
    out = console()
    blocks = sum(stream.blocks for stream in plan.streams)
    devices = len({stream.device for stream in plan.streams if stream.blocks})
    out.print(
        f"{'Removed' if plan.applied else 'With --apply, this removes'} "
        f"{counted(blocks, 'block')} of {counted(devices, 'device')}, "
        f"stored before {_when(plan.stored_before)}, and their readings.",
        soft_wrap=True,
    )
    for stream in plan.streams:
        line = f"  {stream.device}: {counted(stream.blocks, 'block')}, {stream.size_bytes:,} bytes"
        if stream.held_at is not None:
            line += f"; more stay until block {stream.held_at} arrives or is repaired"
        out.print(line, soft_wrap=True)


def print_reconciliation(report: Reconciliation) -> None:
    out = console()
    period = f"{_when(report.start, 'the beginning')} to {_when(report.end, 'the last heard')}"
    out.print(Text.assemble(verdict_text(report.verdict), f"  {report.fleet}, from {period}"))
    if report.empty:
        out.print("The store was read, and holds no readings for this period.")
    table = plain_table(
        "Device", "Attempts", "Blocks", "Duplicates", "Readings", "Conflicts", "Gaps", "Set aside"
    )
    for a in report.devices:
        lists = len(a.conflicts), len(a.gaps), len(a.set_aside)
        counts = a.attempts, a.blocks, a.duplicates, a.readings, *lists
        table.add_row(a.device, *(f"{count:,}" for count in counts))
    out.print("", table, "", sep="\n")
    for account in report.devices:
        for finding in _findings(account):
            print_lines(f"{account.device}: {finding}")
    if report.unattributed_messages:
        out.print(f"{report.unattributed_messages:,} messages of no known device were set aside.")


def _findings(account: DeviceAccount) -> Iterator[str]:
    for hole in (*account.missing, *account.gaps, *account.pending, *account.pruned):
        between = f"between {_when(hole.after, 'its start')} and {_when(hole.before, 'now')}"
        yield f"{_blocks(hole.first, hole.end)} {hole.cause}, {between}"
    if account.unheard_since:
        yield f"nothing is known after {_when(account.unheard_since)}"
    for conflict in account.conflicts:
        yield f"block {conflict.sequence} came with {conflict.versions} different contents"
    for count, what in (
        (account.failed_readings, "readings are of a failed probe, and have no value"),
        (account.conflicting_readings, "readings have more than one value"),
        (account.missing_rows, "readings are in the ledger, and not in the table of readings"),
        (account.stray_rows, "rows of readings are not in the ledger"),
    ):
        if count:
            yield f"{count:,} {what}"
    for message in account.set_aside:
        yield f"a {message.stream} message was set aside at {_when(message.at)}: {message.reason}"


def print_plan(title: str, plan: RepairPlan, stderr: bool = False) -> None:
    out = console(stderr)
    out.print("The store has lost nothing." if plan.is_empty else f"{title}:")
    for ranges, step in (
        (plan.resend, "ask for {}"),
        (plan.deferred, "leave {} for a later repair (--most-blocks)"),
        (plan.no_longer_held, "the device no longer holds {}"),
    ):
        for span in ranges:
            out.print(f"  {span.device}: {step.format(_blocks(span.first, span.end))}")
    for device, rows in plan.refill_rows.items():
        out.print(f"  {device}: make {rows:,} rows of readings again from the ledger")
