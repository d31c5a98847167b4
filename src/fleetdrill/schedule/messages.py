"""What people are told. The title alone must never let trouble pass for success."""

from pathlib import Path
from textwrap import indent
from typing import Literal, NotRequired, TypedDict

from fleetdrill.checks.run_folder import REPORT, RESULT
from fleetdrill.schedule.outcome import Outcome, StepVerdict, worst
from fleetdrill.schedule.steps import COMMANDS, Step
from fleetdrill.tables.zones import show_time
from fleetdrill.units import counted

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
# The title for a failing part, and the harm that it does.
_FAULTS = {
    "event feed": (
        "Job alert: COULD NOT RUN: temperature alarms and triggers",
        "The backend's store cannot be read. Until it is back, alarms are passed on only if the "
        "backend runs on this machine, and other events are not.",
    ),
    "backend": ("Service alert: the backend is down or stuck", "A warm fridge may raise no alarm."),
    "broker": ("Service alert: the broker is failing", "No device can raise an alarm."),
    "store": ("Service alert: the store is failing", "Devices keep their readings meanwhile."),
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
        tries = counted(attempts, "attempt")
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


def fault(part: str, problem: str, since_s: float) -> Message:
    """A part of the way from a device to a person has failed."""
    title, harm = _FAULTS.get(part, (f"Service alert: the {part} is failing", ""))
    lines = [f"{problem[:1].upper()}{problem[1:]}.", harm, f"Noticed at {show_time(int(since_s))}."]
    return Message(title=title, body="\n".join(filter(None, lines)), tone="failure")


def fault_ended(part: str, since_s: float) -> Message:
    return Message(
        title=f"Resolved: the {part} is working again",
        body=f"It had been failing since {show_time(int(since_s))}.",
        tone="info",
    )
