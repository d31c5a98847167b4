"""The verdict of a run that cannot see the store.

The devices are audited as if the backend had kept everything the moment it was sent. A clause
that fails even so has failed; one that holds has shown nothing about the backend.
"""

from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from fleetdrill.checks.clauses import RULES
from fleetdrill.checks.evidence import Fact
from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.metrics import Metrics
from fleetdrill.checks.result import GroupResult, Outcome, Result, TrialResult
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.checks.verdict import Clause
from fleetdrill.drills.judging.device_files import DeviceFiles
from fleetdrill.drills.judging.evidence import evidence_of, received_by, truth_of
from fleetdrill.drills.judging.judge import FleetJudge
from fleetdrill.drills.outside.play import OutsideWorld
from fleetdrill.drills.outside.throughput import note_on
from fleetdrill.drills.outside.translating_modem import TranslatingModem
from fleetdrill.drills.trials.playing import NO_TRIALS, Trials, worst_wear
from fleetdrill.drills.world.ending import drained
from fleetdrill.drills.world.simulation import Ending, World
from fleetdrill.units import iso_time, show_duration

STORE_UNSEEN = (
    "The run did not see your backend's store, so it counts neither stored readings nor alarms. "
    "Give it --export-command, or check an export with: fleetdrill audit RUN_DIR FILE"
)
_LEFT_TO_AUDIT = dict.fromkeys(
    ("no_loss", "power_cut_loss", "live_within", "history_within", "timestamps"),
    "only an export of the store can tell",
) | {"live_latency": "a drill cannot see this in your backend"}
_DEVICES_CAN_FAIL = ("no_loss", "live_within", "history_within", "live_latency")
_UNSEEN_METRICS = (
    *("readings_stored", "readings_duplicated", "readings_altered", "readings_mistimed"),
    *("devices_mistimed", "max_time_error_s", "live_visible_s", "history_complete_s"),
    *("alarms", "stale_alarms", "missed_alarms", "peak_lag_s", "data_bytes_per_month"),
)
_SLIP_WORTH_A_NOTE_S = 0.5


def judge(
    world: OutsideWorld,
    ending: Ending,
    on_truth: Callable[[DeviceTruth], object],
    plays_trials: bool,
    files: DeviceFiles,
) -> Outcome:
    drill, judge = world.drill, FleetJudge(world, ending)
    judge.load = judge.load and judge.load._replace(peak_lag_s=None)
    for index, device in enumerate(world.devices):
        truth = truth_of(world, index, world.cut_off_s)
        if isinstance(device.modem, TranslatingModem):
            sent = device.modem.outbox.as_history()
            evidence = evidence_of(world, index, truth, sent, Fact.ARRIVALS | Fact.METERS)
        else:
            assert world.listener
            evidence, sent = received_by(world.listener, device, truth)
        on_truth(truth)
        evidence.doubts = _LEFT_TO_AUDIT
        for series in evidence.series:
            series.rows = series.rows._replace(stated_s=None, bound_s=None)
        judge.add_device(index, evidence, sent)
    files.add(
        "drill", (c for c in judge.clauses(judge.figures) if c.verdict == "fail"), world.devices
    )
    trials, caveats = (_device_trials(world), []) if plays_trials else ([], [NO_TRIALS])
    result, details = judge.outcome(
        trials, caveats, name=drill.name, run_id=drill.run_id, transport=str(drill.broker)
    )
    if not world.translation.caps_tempo and drill.payload_format.table.tempo:
        # Written out, the default would cap their tempo when this scenario is played again.
        del result.scenario["backend"]["tempo"]
    result.notes = _what_was_sent(world, result.metrics) + _problems(world, ending)
    if not world.listener and (throughput := world.sends.throughput_by_acks()):
        result.throughput = throughput
        result.notes.append(note_on(throughput))
    parts: list[Result | GroupResult] = [result, *result.groups]
    for part in parts:
        part.clauses = list(map(_as_far_as_seen, part.clauses))
        part.metrics = replace(part.metrics, **dict.fromkeys(_UNSEEN_METRICS))
    details.devices = list(map(_without_the_store, details.devices))
    return Outcome(result, details)


def _device_trials(world: OutsideWorld) -> list[TrialResult]:
    """Against the recorder, which keeps everything at once: they can fail a device, but vouch
    for no clause that the user's backend has a part in."""
    drill, scenario = world.drill, world.drill.scenario
    ample = {"messages_per_s": 1e12, "readings_per_s": 1e12}
    changes = {"backend": scenario.backend.model_copy(update=ample)}
    trials = Trials(
        scenario.model_copy(update=changes), drill.plan, drill.parts, worst_wear(cast(World, world))
    ).play()

    def of_devices(clauses: list[Clause]) -> list[Clause]:
        return [
            clause
            for clause in clauses
            if RULES[clause.name].is_of_device
            or (clause.verdict == "fail" and clause.name in _DEVICES_CAN_FAIL)
        ]

    for trial in trials:
        trial.clauses = of_devices(trial.clauses)
        trial.groups = {group: of_devices(clauses) for group, clauses in trial.groups.items()}
    return [trial for trial in trials if trial.clauses]


def _as_far_as_seen(clause: Clause) -> Clause:
    if clause.name not in _LEFT_TO_AUDIT or not clause.tested_by.endswith("drill"):
        return clause
    if clause.verdict == "fail":
        detail = "; ".join(filter(None, ("judged on what the devices sent", clause.detail)))
        return replace(clause, detail=detail)
    return replace(clause, measured=None, worst_device=None, detail=_LEFT_TO_AUDIT[clause.name])


def _without_the_store(figures: DeviceFigures) -> DeviceFigures:
    return replace(
        figures,
        stored=0,
        time_error_s=None,
        time_bound_s=None,
        live_visible_s=None,
        live_latency_s=None,
        history_complete_s=None,
        missed_alarms=0,
        # A few minutes of draining say nothing of a month's data.
        data_bytes_per_month=0.0,
    )


def _what_was_sent(world: OutsideWorld, totals: Metrics) -> list[str]:
    drill = world.drill
    late = len(drill.plan.late_starts_s)
    ids, now = drill.roster.ids, iso_time(world.start_s + drill.now_s)
    notes = [
        STORE_UNSEEN,
        f"The devices, {ids[0]} to {ids[-1]}, sent {totals.readings_stored:,} of "
        f"{totals.readings_taken:,} readings over modelled links. A reading that went out live "
        "went again in history, with the same time.",
    ]
    if drill.now_s:
        notes.append(
            f"Nothing was sent before {now}: {len(ids) - late:,} of the devices had been dark "
            f"for {show_duration(drill.now_s)}, and {late:,} started then."
        )
    if totals.live_visible_s is not None and totals.history_complete_s is not None:
        notes.append(
            f"The slowest device sent live data {show_duration(totals.live_visible_s)} after its "
            f"return, and the last of its history after {show_duration(totals.history_complete_s)}."
        )
    if any(group.firmware.release_on == "puback" for group in world.scenario.all_groups):
        notes.append("Devices let go of history on the broker's PUBACK, which proves no storage.")
    return notes


def _problems(world: OutsideWorld, ending: Ending) -> list[str]:
    drill, translation, cloud = world.drill, world.translation, world.cloud
    table = drill.payload_format.table
    counts = {
        "Listed devices that the fleet had no room for": drill.roster.left_out,
        "Devices with unacknowledged history at the end": sum(
            not drained(device)()
            for device in world.devices
            if isinstance(device.modem, TranslatingModem)
        ),
        "Connections refused by the cloud's limit": cloud.refused_connects,
        "Messages over the cloud's limit": cloud.limited_messages,
        **{
            f"Connections that failed ({what})": count
            for what, count in world.transport.problems.items()
        },
        **{
            f"Ignored {what}, unreadable or out of range": n
            for what, n in translation.unread.items()
        },
    }
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    for what, source in (("acks", table.ack), ("tempo messages", table.tempo)):
        if source and not translation.heard[what] and not world.listener:
            notes.append(f"No {what} came on {source.topic}.")
    if world.has_given_up:
        notes.append(
            f"The drill ended after devices got no answer for {show_duration(world.patience_s)}."
        )
    if ending.slip_s > _SLIP_WORTH_A_NOTE_S:
        notes.append(
            f"The emulator was up to {show_duration(ending.slip_s)} off the real clock, so "
            "arrival times in your export may be out by that much through no fault of the backend."
        )
    return notes
