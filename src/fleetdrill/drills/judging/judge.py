"""Auditing a whole fleet, and giving the verdict."""

from collections.abc import Callable

from fleetdrill import __version__
from fleetdrill.backend.readings import DeviceHistory, device_history
from fleetdrill.backend.store import Store
from fleetdrill.checks.clauses import (
    Figures,
    Load,
    allowing_for_slip,
    clauses_of,
    metrics_of,
)
from fleetdrill.checks.result import Details, DeviceFigures, Finding, GroupResult, Outcome, Result
from fleetdrill.checks.truth import DeviceTruth
from fleetdrill.checks.verdict import overall
from fleetdrill.drills.judging.audit import DeviceAudit, truth_of
from fleetdrill.drills.judging.buffers import buffer_tests
from fleetdrill.drills.judging.timeline import TimelineBuilder, load_of
from fleetdrill.drills.scenario.plan import members
from fleetdrill.drills.world.network import Route
from fleetdrill.drills.world.simulation import Ending, World
from fleetdrill.units import show_duration

MOST_FINDINGS_OF_A_KIND = 20


def judge(
    name: str,
    world: World,
    ending: Ending,
    store: Store,
    route: Route,
    on_truth: Callable[[DeviceTruth], object] = lambda _: None,
) -> Outcome:
    def stored(index: int) -> DeviceHistory:
        return device_history(store.ledgers(world.devices[index].id), store.settings)

    outcome = judge_histories(name, store.fleet, route.name, world, ending, stored, on_truth)
    outcome.result.notes = _notes(world, store, route)
    return outcome


def judge_histories(
    name: str,
    run_id: str,
    transport: str,
    world: World,
    ending: Ending,
    history_of: Callable[[int], DeviceHistory],
    on_truth: Callable[[DeviceTruth], object],
) -> Outcome:
    scenario, timeline = world.scenario, TimelineBuilder(world, ending)
    figures: list[DeviceFigures] = []
    findings: dict[str, list[Finding]] = {}
    for index, device in enumerate(world.devices):
        truth = truth_of(world, index)
        on_truth(truth)
        audit = DeviceAudit(world, ending, index, truth, history_of(index))
        timeline.add_samples(audit.taken_s, audit.whole_at_s, device.fridge.probes)
        figures.append(audit.figures)
        for finding in audit.findings:
            if len(alike := findings.setdefault(finding.kind, [])) < MOST_FINDINGS_OF_A_KIND:
                alike.append(finding)
    buffers = buffer_tests(world)

    def judged(group: str | None, of: Figures, load: Load | None) -> GroupResult:
        metrics = metrics_of(of, load)
        tests = [test for test in buffers if group in (None, test.group)]
        clauses = clauses_of(scenario.sla, of, tests, metrics)
        clauses = [allowing_for_slip(clause, ending.slip_s) for clause in clauses]
        return GroupResult(group or name, len(of), overall(clauses), clauses, metrics)

    fleet = judged(None, figures, load_of(ending))
    groups = members(scenario) if scenario.groups else {}
    result = Result(
        verdict=fleet.verdict,
        clauses=fleet.clauses,
        metrics=fleet.metrics,
        groups=[judged(group, figures[at.start : at.stop], None) for group, at in groups.items()],
        findings=[finding for alike in findings.values() for finding in alike],
        notes=[],
        version=__version__,
        name=name,
        run_id=run_id,
        seed=scenario.seed,
        transport=transport,
        scenario=scenario.as_table(),
    )
    return Outcome(result, Details(timeline.build(), figures))


def _real_capacity(world: World, store: Store, route: Route) -> list[str]:
    servers = world.servers
    real = ["Redis"] * servers.has_queue + ["PostgreSQL"] * (store.db.product == "PostgreSQL")
    if not real:
        return []
    if route.virtual:
        return [f"The data really passed through {' and '.join(real)}, but took none of the time."]
    note = f"The capacity of {' and '.join(real)} was real: that time came on top of the model's."
    if servers.is_store_timed:
        note += f" The longest real commit took {show_duration(servers.longest_commit_s)}."
    return [note]


def _notes(world: World, store: Store, route: Route) -> list[str]:
    backend, cloud = world.scenario.backend, world.cloud
    notes = [
        f"The links and the backend's capacity ({backend.messages_per_s:,g} messages/s, "
        f"{backend.readings_per_s:,g} readings/s) were modelled.",
        *_real_capacity(world, store, route),
    ]
    if not route.virtual and not route.runs_at_true_speed:
        notes.append(
            "The clock jumped, so the broker's own timers and rate limits were not tested."
        )
    counts = {
        "connections were refused by the cloud's limit": cloud.refused_connects,
        "messages were over the cloud's limit": cloud.limited_messages,
        "messages could not be decoded and were set aside": len(store.set_aside()),
    }
    return notes + [f"{count:,} {what}." for what, count in counts.items() if count]
