"""What people are told. The title alone must never let trouble pass for success."""

from pathlib import Path
from textwrap import indent
from typing import Any, Literal, NotRequired, TypedDict

from fleetdrill.checks.run_folder import REPORT, RESULT
from fleetdrill.schedule.outcome import Outcome, StepVerdict, worst
from fleetdrill.schedule.steps import COMMANDS, Step
from fleetdrill.tables.zones import show_time

Tone = Literal["info", "warning", "failure"]
Done = list[tuple[Step, Outcome]]

_WORDS: dict[StepVerdict, str] = {
    "pass": "PASS",
    "fail": "FAIL",
    "inconclusive": "INCONCLUSIVE",
    "error": "COULD NOT RUN",
}
_TONES: dict[StepVerdict, Tone] = {
    "pass": "info",
    "fail": "failure",
    "inconclusive": "warning",
    "error": "failure",
}


class Message(TypedDict):
    title: str
    body: str
    tone: Tone
    report: NotRequired[str]


def verdict_word(kind: str, verdict: StepVerdict) -> str:
    """A wait or a message judges nothing, so it does not pass."""
    return "done" if verdict == "pass" and kind not in COMMANDS else _WORDS[verdict]


def alert(job: str, run_id: str, done: Done, attempts: int) -> Message:
    """About the last step done, which did not pass."""
    step, outcome = done[-1]
    verdict = outcome["verdict"]
    if verdict == "fail":
        kind, lead = "Data alert", "The work ran, and found a broken clause or a gap."
    else:
        tries = f"{attempts} attempt{'s' * (attempts != 1)}"
        kind, lead = "Job alert", f"After {tries}, this step has no result to rely on."
    title = f"{kind}: {_WORDS[verdict]}: {job}, step {len(done)} ({step.kind})"
    return _about_run(title, lead, _TONES[verdict], run_id, done, outcome)


def note(job: str, run_id: str, done: Done, text: str) -> Message:
    """A notify step: the user's text, under the worst verdict so far."""
    verdict = worst(outcome for _, outcome in done)
    judged = [outcome for step, outcome in done if step.kind in COMMANDS]
    state = _WORDS[verdict] if judged or verdict != "pass" else "Note"
    shown = next((each for each in reversed(judged) if each["verdict"] == verdict), None)
    return _about_run(f"{state}: {job}", text, _TONES[verdict], run_id, done, shown)


def _about_run(
    title: str, lead: str, tone: Tone, run_id: str, done: Done, reported: Outcome | None
) -> Message:
    lines = [lead, "", f"Run {run_id}"]
    for number, (step, outcome) in enumerate(done, 1):
        lines.append(f"{number}. {step}: {verdict_word(step.kind, outcome['verdict'])}")
        if outcome["detail"]:
            lines.append(indent(outcome["detail"], "   "))
    message = Message(title=title, body="\n".join(lines), tone=tone)
    if reported and "folder" in reported:
        page = Path(reported["folder"], REPORT)
        message["report"] = str(page if page.is_file() else page.with_name(RESULT))
        message["body"] += f"\n\nResults: {reported['folder']}"
    return message


def about_event(trigger: str, text: str, event: dict[str, Any]) -> Message:
    kind, details = event["kind"], event["details"]
    subject = event["device"] or "the fleet"
    if kind == "page":
        reading = f"channel {details['channel']} is at {details['celsius']:g} °C"
        title = f"Temperature alarm: {subject} {reading}"
    else:
        heading = "Data alert" if kind in ("gap", "conflict") else "Event"
        title = f"{heading}: {kind.replace('_', ' ')} on {subject}"
    # The list of silent devices can be as long as the fleet; `events` shows it whole.
    fields = [f"{key}: {value}" for key, value in details.items() if not isinstance(value, list)]
    lines = [text, "", f"Seen at {show_time(event['at_s'])} (trigger: {trigger})", *fields]
    tone: Tone = "info" if kind == "fleet_back" else "failure"
    return Message(title=title, body="\n".join(lines), tone=tone)


def feed_is_down(since_s: float) -> Message:
    return Message(
        title="Job alert: COULD NOT RUN: temperature alarms and triggers",
        body=f"The backend's store has been unreadable since {show_time(since_s)}. "
        "No alarm is passed on until it is back; the scheduler's log has the cause.",
        tone="failure",
    )
