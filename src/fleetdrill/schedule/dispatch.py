"""The scheduler's beat: order the runs that are due, and wake the queues that can move."""

import time
from collections import Counter

from dbos import DBOS, WorkflowStatus

from fleetdrill.schedule.jobs import Job, JobsFile
from fleetdrill.schedule.run_requests import (
    ATTEMPT,
    RUN,
    UNFINISHED,
    WORKERS_QUEUE,
    job_queue,
    order_for,
    run_options,
)
from fleetdrill.schedule.state import State

_ON_SCHEDULE = "schedule"


def _mark_name(name: str, job: Job) -> str:
    """A changed timetable starts afresh, and so has missed nothing."""
    return f"due/{name}/{job.cron}/{job.timezone}/{job.every}"


class Timetable:
    """DBOS's own schedules have no intervals or priorities, and repeat every missed run."""

    def __init__(self, file: JobsFile, state: State) -> None:
        self._file, self._state = file, state
        self._next_s: dict[str, float | None] = {}
        for name, job in file.jobs.items():
            self._advance(name, state.mark(_mark_name(name, job)) or time.time())

    def _advance(self, name: str, done_until_s: float) -> None:
        job = self._file.jobs[name]
        self._state.set_mark(_mark_name(name, job), done_until_s)
        self._next_s[name] = job.next_due_s(done_until_s)

    def order_due_runs(self) -> None:
        now_s = time.time()
        for name, missed_s in self._next_s.items():
            if missed_s is None or missed_s > now_s:
                continue
            due_s = self._file.jobs[name].last_due_s(missed_s, now_s)
            queued = DBOS.list_workflows(queue_name=job_queue(name), status="ENQUEUED")
            # One run that has yet to start stands for all that fall due behind it.
            if not any(_is_unstarted_scheduled_run(run) for run in queued):
                order = order_for(self._file, name, _ON_SCHEDULE, due_s)
                DBOS.enqueue_workflow_with_options(run_options(order), order)
            self._advance(name, due_s)


def _is_unstarted_scheduled_run(run: WorkflowStatus) -> bool:
    assert run.input
    # A run that is being resumed passes through the queue again.
    return not run.recovery_attempts and run.input["args"][0]["cause"] == _ON_SCHEDULE


def wake_queues(workers: int) -> bool:
    """Whether any run is unfinished.

    A free worker is offered only once every run that can ask for it has asked. Otherwise it would
    go to the quickest thread, and not to the highest priority.
    """
    unfinished = DBOS.list_workflows(
        name=[RUN, ATTEMPT], status=UNFINISHED, load_input=False, load_output=False
    )
    runs = {each.workflow_id: each for each in unfinished if each.name == RUN}
    attempts = [each for each in unfinished if each.name == ATTEMPT]
    if cancelled := [each.workflow_id for each in attempts if each.parent_workflow_id not in runs]:
        DBOS.cancel_workflows(cancelled)
        return True
    asked = {each.parent_workflow_id for each in attempts}
    admitted = [run for run in runs.values() if run.status == "PENDING"]
    all_have_asked = all(run.workflow_id in asked for run in admitted)
    admitted_from = Counter(run.queue_name for run in admitted)
    for name in {str(run.queue_name) for run in runs.values() if run.status == "ENQUEUED"}:
        queue = DBOS.retrieve_queue(name)
        if queue and admitted_from[name] < (queue.global_concurrency or 0):
            DBOS.wake_queue(name)
            all_have_asked = False
    commands = Counter(each.status for each in attempts if each.queue_name == WORKERS_QUEUE)
    if all_have_asked and commands["ENQUEUED"] and commands["PENDING"] < workers:
        DBOS.wake_queue(WORKERS_QUEUE)
    return bool(runs)
