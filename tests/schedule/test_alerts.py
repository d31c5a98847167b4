import base64
import json
import time
from pathlib import Path

import pytest
from scheduling import eventually

from fleetdrill.schedule import history, messages
from fleetdrill.schedule.outcome import outcome_of
from fleetdrill.schedule.steps import Step

FAILING = "small.toml --virtual --set sla.live_within=1ms"
CRASHES_ONCE = """
import os, signal
if not os.path.exists("crashed"):
    open("crashed", "w").close()
    os.kill(os.getpid(), signal.SIGKILL)
drain_delay_s = lambda backlog: 1
"""


def test_a_scheduled_drill_that_fails_sends_one_data_alert_with_its_report(
    scheduler, webhook, mailbox, fleetdrill
):
    scheduler.write(f"""
        channels = {{ mail = "{mailbox.url}", hook = "{webhook.url}" }}
        [jobs.quarterly]
        every = "90d"
        retries = 2
        steps = [{{ run = "{FAILING}" }}, {{ notify = "never reached" }}]
    """)
    # As if it had last run a year ago, so that four runs were missed.
    scheduler.drain()
    assert scheduler.runs() == []
    scheduler.state.set_mark("due/quarterly/None/None/7776000.0", time.time() - 365 * 86400)
    scheduler.drain()
    scheduler.drain()

    (run,) = scheduler.runs()
    assert (run.state, run.verdict, run.cause) == ("failed", "fail", "schedule")
    assert [len(step.attempts) for step in run.steps] == [1, 0]
    report = Path(run.steps[0].attempts[0].folder, "report.html").read_bytes()
    (post,), (mail,) = webhook.posts, mailbox.mails
    assert post["title"] == mail["Subject"] == "Data alert: FAIL: quarterly, step 1 (run)"
    assert "live_within FAIL" in post["message"]
    assert [base64.b64decode(each["base64"]) for each in post["attachments"]] == [report]
    assert [each.get_payload(decode=True) for each in mail.iter_attachments()] == [report]
    scheduler.assert_keeps_the_secret()

    shown = fleetdrill("schedule", "show", "jobs.toml", run.id, "--json")
    assert shown.returncode == 1
    printed = json.loads(shown.stdout)
    assert "step 1 ended: FAIL" in printed["log"]
    assert [each["delivered"] for each in printed["notifications"]] == [True, True]


def test_a_retry_silences_the_job_alert_but_not_the_data_alert(scheduler, webhook):
    (scheduler.folder / "crash.py").write_text(CRASHES_ONCE)
    scheduler.write(f"""
        workers = 2
        channels.hook = "{webhook.url}"
        [jobs.shaky]
        retries = 3
        retry_after = "10ms"
        steps = [{{ run = "{FAILING} --plugin crash.py" }}]
        [jobs.hopeless]
        retries = 1
        retry_after = "0s"
        steps = [{{ records = "'no such; touch file.csv'", on_failure = "continue" }},
                 {{ notify = "All done on {{date}}" }}]
    """)
    webhook.takes_attachments = False
    shaky, hopeless = scheduler.start("shaky"), scheduler.start("hopeless")
    scheduler.drain()
    assert [each.verdict for each in scheduler.run(shaky).steps[0].attempts] == ["error", "fail"]
    (told,) = scheduler.run(shaky).notifications
    assert told.detail == "without the report, for which the service answered 413"
    run = scheduler.run(hopeless)
    assert run.state == "failed"
    assert [each.verdict for each in run.steps[0].attempts] == ["error", "error"]
    assert "no such; touch file.csv" in run.steps[0].attempts[1].detail
    assert sorted(webhook.titles) == [
        "COULD NOT RUN: hopeless",
        "Data alert: FAIL: shaky, step 1 (run)",
        "Job alert: COULD NOT RUN: hopeless, step 1 (records)",
    ]


def test_a_refused_message_is_shown_and_outlives_a_kill(scheduler, webhook, fleetdrill):
    (scheduler.folder / "untimed.csv").write_text("temperature\n4.5\n4.6\n4.4\n")
    scheduler.write(f"""
        channels.hook = "{webhook.url}"
        jobs.check.steps = [{{ records = "untimed.csv" }}]
    """)
    webhook.refusals = [503] * 1000
    run_id = scheduler.start("check")
    scheduler.serve()
    eventually(lambda: any(each.tries for each in scheduler.ask(history.undelivered)))
    scheduler.kill()
    listed = fleetdrill("schedule", "list", "jobs.toml").stdout
    assert "NOT YET SENT to hook: Job alert: INCONCLUSIVE: check" in listed
    assert "the service answered 503" in listed
    assert "step 1 (records): INCONCLUSIVE" in listed
    assert "No scheduler is running" in listed
    scheduler.assert_keeps_the_secret()

    webhook.refusals = []
    scheduler.drain()
    assert webhook.titles == ["Job alert: INCONCLUSIVE: check, step 1 (records)"]
    run = scheduler.run(run_id)
    assert (run.state, run.verdict) == ("failed", "inconclusive")
    assert run.notifications[0].delivered
    assert run.notifications[0].tries > 1


@pytest.mark.parametrize(
    ("exit_code", "printed", "verdict"),
    [
        (0, {"verdict": "pass"}, "pass"),
        (1, {"verdict": "fail"}, "fail"),
        (3, {"verdict": "inconclusive"}, "inconclusive"),
        (0, {"verdict": "inconclusive"}, "error"),
        (-9, {"verdict": "pass"}, "error"),
        (0, {}, "error"),
        (0, [], "error"),
        (1, None, "error"),
    ],
)
def test_a_verdict_needs_the_result_and_the_exit_code_to_agree(exit_code, printed, verdict):
    text = b"" if printed is None else json.dumps(printed).encode()
    assert outcome_of("run", exit_code, text, "")["verdict"] == verdict


@pytest.mark.parametrize(
    ("gaps", "verdict"), [([], "pass"), ([{"start": "noon"}], "fail"), (None, "inconclusive")]
)
def test_a_gap_in_the_records_is_a_finding(gaps, verdict):
    printed = json.dumps({"series": [{"name": "fridge", "gaps": gaps, "excursions": []}]})
    assert outcome_of("records", 0, printed.encode(), "")["verdict"] == verdict


@pytest.mark.parametrize(
    ("verdicts", "title"),
    [
        ([], "Note: job"),
        (["pass", "pass"], "PASS: job"),
        (["inconclusive", "pass"], "INCONCLUSIVE: job"),
        (["pass", "fail", "inconclusive"], "FAIL: job"),
    ],
)
def test_a_note_is_titled_by_the_worst_step_whatever_its_text(verdicts, title):
    done = [(Step(run="quarterly"), {"verdict": each, "detail": ""}) for each in verdicts]
    assert messages.note("job", "run", done, "All is well")["title"] == title
