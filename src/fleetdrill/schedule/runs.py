"""A run, as durable workflows.

A run sits in its job's queue, which keeps `at_once`. Each attempt at a step is a workflow of its
own; a command's goes through the workers' queue, which keeps `workers` and the priorities, and a
wait's does not. After a crash DBOS replays the run, and finished attempts answer from the record.
"""

import time
from datetime import datetime
from pathlib import Path

from dbos import DBOS, EnqueueOptions, SetWorkflowID

from fleetdrill.schedule import messages
from fleetdrill.schedule.deliveries import Post
from fleetdrill.schedule.jobs import TOP_PRIORITY, Job, JobsFile
from fleetdrill.schedule.outcome import Outcome, StepVerdict, worst
from fleetdrill.schedule.run_requests import ATTEMPT, RUN, WORKERS_QUEUE, Order
from fleetdrill.schedule.state import State
from fleetdrill.schedule.steps import COMMANDS, Step
from fleetdrill.schedule.work import await_file, clear_folder, run_command

_RESULT_POLLING_S = 0.2


class Runs:
    def __init__(self, file: JobsFile, state: State, post: Post) -> None:
        self._file, self._state, self._post = file, state, post

        @DBOS.workflow(name=RUN, max_recovery_attempts=None)
        def run(order: Order) -> StepVerdict:
            return self._run(order)

        @DBOS.workflow(name=ATTEMPT, max_recovery_attempts=None)
        def attempt(order: Order, number: int, tries: int) -> Outcome:
            began_s = DBOS.run_step({"name": "now"}, lambda: time.time())
            # DBOS forgets its own start time on a restart or a cancel.
            DBOS.update_workflow_attributes(str(DBOS.workflow_id), {"began_s": began_s})
            return DBOS.run_step({"name": "work"}, self._work, order, number, tries, began_s)

        self._attempt = attempt

    def _run(self, order: Order) -> StepVerdict:
        job = Job.model_validate(order["job"])
        name, run_id = order["job_name"], order["run_id"]
        done: messages.Done = []
        for number, step in enumerate(job.steps, 1):
            outcome, tries = self._settle(order, job, number)
            key = f"{run_id}/{number}"
            if step.notify:
                note = messages.note(name, run_id, done, self._words(order, step)[0])
                self._tell(key, note, step.to)
            done.append((step, outcome))
            if outcome["verdict"] != "pass":
                to = job.data_alerts if outcome["verdict"] == "fail" else job.job_alerts
                self._tell(f"{key}/alert", messages.alert(name, run_id, done, tries), to)
                if step.on_failure == "stop":
                    break
        return worst(outcome for _, outcome in done)

    def _tell(self, key: str, message: messages.Message, named: list[str] | None) -> None:
        # A step, because the file's channels may differ when the run is replayed.
        self._post.post(key, message, DBOS.run_step({"name": "to"}, self._file.audience, named))

    def _settle(self, order: Order, job: Job, number: int) -> tuple[Outcome, int]:
        """A broken clause is an answer. Trying again until it passes would hide it."""
        is_command = job.steps[number - 1].kind in COMMANDS
        for tries in range(1, 2 + job.retries * is_command):
            attempt_id = f"{order['run_id']}/{number}/{tries}"
            if is_command:
                options = EnqueueOptions(
                    workflow_name=ATTEMPT,
                    workflow_id=attempt_id,
                    queue_name=WORKERS_QUEUE,
                    priority=1 + TOP_PRIORITY - job.priority,  # DBOS takes the lowest first
                )
                if tries > 1 and job.retry_after:
                    options["delay_seconds"] = job.retry_after
                handle = DBOS.enqueue_workflow_with_options(options, order, number, tries)
            else:
                with SetWorkflowID(attempt_id):
                    handle = DBOS.start_workflow(self._attempt, order, number, tries)
            try:
                outcome: Outcome = handle.get_result(polling_interval_sec=_RESULT_POLLING_S)
            except Exception as error:
                outcome = Outcome(verdict="error", detail=str(error))
            if outcome["verdict"] in ("pass", "fail"):
                break
        return outcome, tries

    def _words(self, order: Order, step: Step) -> list[str]:
        zone = Job.model_validate(order["job"]).zone
        return step.filled(
            {
                "date": datetime.fromtimestamp(order["due_s"], zone).date().isoformat(),
                "device": order["device"] or "",
                "folder": str(self._state.run_folder(order["run_id"])),
            }
        )

    def _work(self, order: Order, number: int, tries: int, began_s: float) -> Outcome:
        state, run_id = self._state, order["run_id"]
        step = Job.model_validate(order["job"]).steps[number - 1]
        words = self._words(order, step)

        def is_cancelled() -> bool:
            status = DBOS.get_workflow_status(run_id)
            return status is None or status.status == "CANCELLED"

        state.log(run_id, f"step {number}, attempt {tries}: {step.kind} {' '.join(words)}")
        if step.wait:
            outcome = await_file(step, Path(words[0]), order["due_s"], began_s, is_cancelled)
        elif step.notify:
            outcome = Outcome(verdict="pass", detail="")
        else:
            folder = state.run_folder(run_id) / f"step-{number}"
            clear_folder(folder, tries)
            outcome = run_command(step, words, folder, state.log_file(run_id), is_cancelled)
        word = messages.verdict_word(step.kind, outcome["verdict"])
        state.log(run_id, f"step {number} ended: {word}. {outcome['detail']}".strip())
        return outcome
