"""One outcome from two: what the devices saw of a drill, and what the audit of its store found."""

from msgspec.structs import replace

from fleetdrill.checks.result import Details, GroupResult, Outcome, Result
from fleetdrill.checks.verdict import overall
from fleetdrill.drills.outside.judge import STORE_UNSEEN

# Only the devices can count these.
_METRICS = (
    *("bytes_per_reading", "flash_writes_per_day", "flash_life_years", "dead_buffers"),
    *("peak_messages_per_s", "burst_messages_per_s", "messages", "duration_s"),
)
_FIGURES = (
    *("block_bytes", "block_readings", "flash_writes_per_day", "flash_life_years", "dead_buffer"),
    *("buffer_held_s", "crashes", "first_crash"),
)
# What the backend lost says nothing of the devices' buffers.
_CLAUSES = ("buffer_holds", "no_crash")


def merged(drilled: Outcome, audited: Outcome) -> Outcome:
    run = drilled.result
    notes = [*audited.result.notes, *(note for note in run.notes if note != STORE_UNSEEN)]
    result = replace(
        audited.result, kind="run", name=run.name, notes=notes, throughput=run.throughput
    )
    pairs: list[tuple[Result | GroupResult, Result | GroupResult]] = [(result, run)]
    pairs += zip(result.groups, run.groups, strict=True)
    for part, own in pairs:
        part.metrics = replace(part.metrics, **{key: getattr(own.metrics, key) for key in _METRICS})
        of_devices = {
            clause.name: clause
            for clause in own.clauses
            if clause.name in _CLAUSES or (clause.name, clause.verdict) == ("live_latency", "fail")
        }
        part.clauses = list(({each.name: each for each in part.clauses} | of_devices).values())
        part.verdict = overall(part.clauses)
    figures = [
        replace(stored, **{key: getattr(sent, key) for key in _FIGURES})
        for stored, sent in zip(audited.details.devices, drilled.details.devices, strict=True)
    ]
    return Outcome(result, Details(drilled.details.timeline, figures))
