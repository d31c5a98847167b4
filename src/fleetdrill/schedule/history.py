"""What ran, where it stopped and who was told, read from the workflow database."""

from collections.abc import Iterable
from typing import Any, Literal

from dbos import DBOSClient, WorkflowStatus
from msgspec import Struct

from fleetdrill.errors import BadInput
from fleetdrill.schedule.jobs import Job
from fleetdrill.schedule.outcome import CANCELLED, StepVerdict
from fleetdrill.schedule.run_requests import ATTEMPT, DELIVERY, FIRING, RUN, UNFINISHED, job_queue
from fleetdrill.tables.zones import show_time

RunState = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]


class Attempt(Struct):
    state: RunState
    started: str | None
    ended: str | None
    restarts: int
    verdict: StepVerdict | None
    detail: str
    folder: str | None


class StepRecord(Struct):
    number: int
    kind: str
    step: str
    attempts: list[Attempt]


class Notification(Struct):
    channel: str
    title: str
    delivered: bool
    tries: int
    detail: str
    given_up: bool = False


class Run(Struct):
    id: str
    job: str
    cause: str
    state: RunState
    verdict: StepVerdict | None
    due: str
    started: str | None
    ended: str | None
    steps: list[StepRecord]
    notifications: list[Notification]


class Fired(Struct):
    trigger: str
    event: dict[str, Any]
    run: str | None
    notifications: list[Notification]


def recent_runs(client: DBOSClient, limit: int, job: str | None = None) -> list[Run]:
    """Newest first."""
    found = client.list_workflows(
        name=RUN, queue_name=job and job_queue(job), sort_desc=True, limit=limit
    )
    # DBOS may keep whole seconds only.
    found.sort(key=lambda each: _arguments(each)[0]["due_s"], reverse=True)
    return [_run(client, each) for each in found]


def find_run(client: DBOSClient, run_id: str) -> Run:
    for found in client.list_workflows(name=RUN, workflow_ids=[run_id]):
        return _run(client, found)
    raise BadInput(f"there is no run {run_id!r}; `fleetdrill schedule list` shows their ids")


def cancel_run(client: DBOSClient, run_id: str) -> Run:
    """Alerts that the run has already raised still go out."""
    client.cancel_workflow(find_run(client, run_id).id)
    run = find_run(client, run_id)
    if run.state != "cancelled":
        raise BadInput(f"{run_id} has already {run.state}")
    return run


def recent_firings(client: DBOSClient, limit: int) -> list[Fired]:
    found = client.list_workflows(name=FIRING, sort_desc=True, limit=limit)
    return [
        Fired(
            firing["trigger"],
            firing["event"],
            firing["order"] and firing["order"]["run_id"],
            _notifications(_below(client, firing["id"], DELIVERY)),
        )
        for (firing,) in map(_arguments, found)
    ]


def undelivered(client: DBOSClient) -> list[Notification]:
    pending = client.list_workflows(name=DELIVERY, status=UNFINISHED)
    letters = map(_arguments, pending)
    before = [f"{letter['id']}/{tries - 1}" for letter, tries in letters if tries > 1]
    return _notifications([*pending, *client.list_workflows(workflow_ids=before or [""])])


def _arguments(workflow: WorkflowStatus) -> tuple[Any, ...]:
    assert workflow.input
    return tuple(workflow.input["args"])


def _below(client: DBOSClient, key: str, name: str) -> list[WorkflowStatus]:
    return client.list_workflows(name=name, workflow_id_prefix=f"{key}/")


def _ended(workflow: WorkflowStatus) -> str | None:
    return show_time(workflow.completed_at // 1000) if workflow.completed_at else None


def _run(client: DBOSClient, workflow: WorkflowStatus) -> Run:
    (order,) = _arguments(workflow)
    steps = [
        StepRecord(number, step.kind, str(step), [])
        for number, step in enumerate(Job.model_validate(order["job"]).steps, 1)
    ]
    for each in sorted(_below(client, order["run_id"], ATTEMPT), key=lambda a: _arguments(a)[1:]):
        step = steps[_arguments(each)[1] - 1]
        step.attempts.append(_attempt(each, step.kind, workflow.status == "CANCELLED"))
    attempts = [attempt for step in steps for attempt in step.attempts]
    state, verdict = _ending(workflow, workflow.output)
    if state is None:
        state = attempts[-1].state if attempts else "queued"
        state = state if state in ("queued", "waiting") else "running"
    return Run(
        order["run_id"],
        order["job_name"],
        order["cause"],
        state,
        verdict,
        show_time(int(order["due_s"])),
        attempts[0].started if attempts else None,
        _ended(workflow),
        steps,
        _notifications(_below(client, order["run_id"], DELIVERY)),
    )


def _ending(workflow: WorkflowStatus, verdict: Any) -> tuple[RunState | None, StepVerdict | None]:
    if workflow.status in UNFINISHED:
        return None, None
    if workflow.status == "CANCELLED":
        return "cancelled", None
    return "succeeded" if verdict == "pass" else "failed", verdict or "error"


def _attempt(workflow: WorkflowStatus, kind: str, run_is_cancelled: bool) -> Attempt:
    outcome = workflow.output or {}
    state, verdict = _ending(workflow, outcome.get("verdict"))
    if run_is_cancelled and (state is None or outcome == CANCELLED):
        state, verdict = "cancelled", None
    elif state is None and (kind == "wait" or workflow.status == "DELAYED"):
        state = "waiting"
    elif state is None:
        state = "queued" if workflow.status == "ENQUEUED" else "running"
    noted = workflow.attributes or {}
    return Attempt(
        state,
        show_time(int(noted["began_s"])) if noted else None,
        _ended(workflow),
        max(0, (workflow.recovery_attempts or 0) - 1),
        verdict,
        outcome.get("detail", str(workflow.error or "")),
        outcome.get("folder"),
    )


def _notifications(tries: Iterable[WorkflowStatus]) -> list[Notification]:
    letters: dict[str, Notification] = {}
    for each in sorted(tries, key=lambda each: _arguments(each)[1]):
        letter, number = _arguments(each)
        blank = Notification(letter["channel"], letter["message"]["title"], False, number - 1, "")
        shown = letters.setdefault(letter["id"], blank)
        if receipt := each.output:
            shown.delivered, shown.detail = receipt["delivered"], receipt["detail"]
            shown.tries, shown.given_up = number, receipt.get("has_ended", False)
    return list(letters.values())
