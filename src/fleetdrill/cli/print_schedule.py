"""A schedule's history, for people."""

import json
import time
from textwrap import indent

from fleetdrill.cli.terminal import console, plain_table
from fleetdrill.schedule.history import Attempt, Fired, Notification, Run
from fleetdrill.schedule.jobs import JobsFile
from fleetdrill.schedule.messages import verdict_word
from fleetdrill.tables.zones import show_time
from fleetdrill.units import show_duration


def _say(text: str) -> None:
    console().print(text, soft_wrap=True)


def timetable_of(file: JobsFile) -> dict[str, str]:
    timetable = dict.fromkeys(file.jobs, "when started")
    for name, job in file.jobs.items():
        if job.every:
            timetable[name] = f"every {show_duration(job.every)}"
        elif next_s := job.next_due_s(time.time()):
            timetable[name] = f"next at {show_time(next_s, job.zone)}"
    return timetable


def print_file(file: JobsFile) -> None:
    for name, when in timetable_of(file).items():
        _say(f"job {name}: {len(file.jobs[name].steps)} step(s), {when}")
    for name, trigger in file.all_triggers().items():
        _say(f"trigger {name}: on {trigger.on}")
    _say(f"channels: {', '.join(file.channels) or 'none, so nobody will be alerted'}")


def _result(kind: str, attempt: Attempt) -> str:
    return verdict_word(kind, attempt.verdict) if attempt.verdict else attempt.state


def _where(run: Run) -> str:
    """The steps that did not succeed, which include the one under way."""
    return "; ".join(
        f"step {step.number} ({step.kind}): {_result(step.kind, step.attempts[-1])}"
        for step in run.steps
        if step.attempts and step.attempts[-1].state != "succeeded"
    )


def _print_notifications(notifications: list[Notification]) -> None:
    for each in notifications:
        state = "Sent" if each.delivered else "NOT SENT" if each.given_up else "NOT YET SENT"
        detail = f" ({each.tries} tries; {each.detail})" if each.detail else ""
        _say(f"{state} to {each.channel}: {each.title}{detail}")


def print_runs(runs: list[Run], undelivered: list[Notification], is_served: bool) -> None:
    table = plain_table("Run", "State", "Started", "Ended", "Where")
    table.columns[0].no_wrap = True
    for run in runs:
        table.add_row(run.id, run.state, run.started or "", run.ended or "", _where(run))
    console().print(table if runs else "No runs yet.")
    _print_notifications(undelivered)
    if not is_served:
        _say("No scheduler is running.")


def print_run(run: Run, log: str) -> None:
    _say(f"{run.id}: {run.state}\nCause: {run.cause}, at {run.due}")
    _say(f"Started: {run.started or '–'}\nEnded: {run.ended or '–'}\n")
    for step in run.steps:
        _say(f"{step.number}. {step.step}{'' if step.attempts else ': not reached'}")
        for number, attempt in enumerate(step.attempts, 1):
            restarts = f", resumed after {attempt.restarts} restart(s)" if attempt.restarts else ""
            times = f"{attempt.started or '–'} to {attempt.ended or '–'}{restarts}"
            lines = [f"attempt {number}: {_result(step.kind, attempt)}, {times}"]
            _say(indent("\n".join(filter(None, [*lines, attempt.detail, attempt.folder])), "   "))
    _print_notifications(run.notifications)
    if log:
        _say(f"\nLog:\n{log.rstrip()}")


def print_firings(firings: list[Fired]) -> None:
    for fired in firings:
        _say(f"{show_time(fired.event['at_s'])} {fired.trigger}: {json.dumps(fired.event)}")
        if fired.run:
            _say(f"Started {fired.run}")
        _print_notifications(fired.notifications)
    if not firings:
        _say("No trigger has fired yet.")
