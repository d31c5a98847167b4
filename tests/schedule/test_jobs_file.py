import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from scheduling import SECRET

from fleetdrill.errors import BadInput
from fleetdrill.schedule.jobs import Job

STEPS = 'steps = [{ run = "quarterly" }]'
EVENTS = 'backend.store = "sqlite:///fleet.db"\nchannels.ops = "json://127.0.0.1"\n'


def job(keys):
    return f"[jobs.a]\n{keys}\n{STEPS}"


def step(keys):
    return f"jobs.a.steps = [{{ {keys} }}]"


def trigger(keys):
    return f'{EVENTS}[triggers.t]\non = "gap"\nnotify = "look"\n{keys}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to do"),
        (job('cron = "61 * * * *"\ntimezone = "UTC"'), "not a cron expression"),
        (job('cron = "0 0 30 2 *"\ntimezone = "UTC"'), "ever falls due"),
        (job('cron = "0 0 2 * * *"\ntimezone = "UTC"'), "not a cron expression"),
        (job('cron = "R R * * *"\ntimezone = "UTC"'), "random time"),
        (job('cron = "0 1,r(2-5) * * *"\ntimezone = "UTC"'), "random time"),
        (job('cron = ""\ntimezone = "UTC"'), "not a cron expression"),
        (job('cron = "0 2 * * *"'), "needs a timezone"),
        (job('cron = "0 2 * * *"\ntimezone = "Mars/Base"'), "'Mars/Base' is not a time zone"),
        (job('cron = "0 2 * * *"\nevery = "1h"'), "not both"),
        (job("every = 5"), "jobs.a.every: 5 is not a duration"),
        (job("at_once = 0"), "jobs.a.at_once"),
        (job("retry = 1"), "did you mean 'retries'"),
        (job('data_alerts = ["ops"]'), "no channel 'ops'"),
        (f'[jobs."../a"]\n{STEPS}', "a name has"),
        ("jobs.a.steps = []", "jobs.a.steps"),
        (step('shell = "ls"'), "unknown key 'shell'"),
        (step('run = "quarterly", notify = "hi"'), "exactly one of"),
        (step('run = "quarterli"'), "did you mean 'quarterly'"),
        (step('run = "quarterly --virtul"'), "steps.0: No such option"),
        (step('run = "quarterly \'"'), "No closing quotation"),
        (step('run = "quarterly --set fleet.devices=many"'), "fleet.devices"),
        (step('run = "quarterly --out=x"'), "leave out --out"),
        (step('run = "quarterly --broker http://host"'), "a broker URL starts"),
        (step('run = "quarterly --store mysql://host"'), "a store URL is"),
        (step('run = "quarterly --queue amqp://host"'), "a queue URL is"),
        (step(f'records = "postgresql://me:{SECRET}@host/db"'), "cannot hold a password"),
        (step('sla = "export.csv"'), "--outage"),
        (step('wait = "export.csv"'), "needs a deadline"),
        (step('wait = "{dat}.csv", deadline = "1h"'), "did you mean 'date'"),
        (step('run = "quarterly", settle = "1s"'), "means nothing"),
        (step('notify = "hi"'), "add a [channels] table"),
        ('jobs.a = { every = "1h", steps = [{ records = "{device}" }] }', "from an event"),
        (f'channels.ops = "https://me:{SECRET}@127.0.0.1/x"\n{job("")}', "apprise cannot use"),
        (f'channels.ops = "{SECRET}"\n{job("")}', "apprise cannot use"),
        (f'channels.ops = ["json://{SECRET}@127.0.0.1"]', "one URL"),
        (f'channels = "json://me:{SECRET}@127.0.0.1"', "channels"),
        (job(f'job_alerts = ["json://me:{SECRET}@127.0.0.1"]'), "no channel"),
        ('channels.ops = "${FLEETDRILL_UNSET}"', "'FLEETDRILL_UNSET' is not set"),
        (trigger("when = \"__import__('os').system('id')\""), "triggers.t.when"),
        (trigger('when.blocks = "1 + 1"'), "is a number"),
        (trigger("when.blocks = { above = 1 }"), "is a number"),
        (trigger("when.blocks = { at_least = 2, at_most = 1 }"), "at_least is above"),
        (trigger("when.block = 1"), "did you mean 'blocks'"),
        (trigger('when.cause = "corupt"'), "is one of"),
        (trigger('start = "b"'), "no job 'b'"),
        ('triggers.t = { on = "gap", notify = "look" }', "[backend]"),
    ],
)
def test_a_bad_file_is_refused_as_it_is_loaded(scheduler, text, message):
    with pytest.raises(BadInput) as refusal:
        scheduler.write(text)
    assert message in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_a_refusal_is_one_line_and_leaves_no_state(scheduler, fleetdrill):
    scheduler.file.write_text(f'channels.ops = "nothing://me:{SECRET}@127.0.0.1"\n{job("")}')
    refused = fleetdrill("schedule", "serve", "jobs.toml")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)
    assert SECRET not in refused.stderr
    assert not scheduler.state.folder.exists()


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['dbos'] = None; from fleetdrill.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "schedule", "list", "jobs.toml"]
    refused = subprocess.run(arguments, capture_output=True, text=True)
    assert refused.returncode == 3
    assert "pip install 'fleetdrill[schedule]'" in refused.stderr


def test_a_url_can_come_from_the_environment(scheduler, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", SECRET)
    scheduler.write('channels.ops = "json://127.0.0.1/${HOOK_TOKEN}"\n' + job(""))
    assert scheduler.jobs.channels == {"ops": f"json://127.0.0.1/{SECRET}"}


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def in_berlin(cron):
    return Job(cron=cron, timezone="Europe/Berlin", steps=[{"notify": "hi"}])


@pytest.mark.parametrize(
    ("cron", "after", "due"),
    [
        ("0 2 1 */3 *", "2026-01-01T02:00+01:00", "2026-04-01T02:00+02:00"),
        ("30 2 * * *", "2026-03-28T02:30+01:00", "2026-03-29T03:00+02:00"),
        ("30 2 * * *", "2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"),
        ("30 * * * *", "2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00"),
    ],
)
def test_a_change_of_clocks_neither_skips_nor_doubles_a_run(cron, after, due):
    assert in_berlin(cron).next_due_s(seconds(after)) == seconds(due)


def test_the_latest_of_the_missed_times_stands_for_them_all():
    nightly, now_s = in_berlin("30 2 * * *"), seconds("2026-06-20T09:00+02:00")
    due_s = nightly.last_due_s(seconds("2026-06-01T02:30+02:00"), now_s)
    assert due_s == seconds("2026-06-20T02:30+02:00")
    assert nightly.next_due_s(due_s) > now_s
    assert Job(every="10s", steps=[{"notify": "hi"}]).last_due_s(100, 137) == 130


def test_the_documented_file_loads(scheduler, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/schedule.md").read_text("utf-8")
    monkeypatch.setenv("SMTP_PASSWORD", SECRET)
    monkeypatch.setenv("PAGER_TOKEN", SECRET)
    scheduler.write(page.split("```toml\n")[1].split("```")[0])
    assert list(scheduler.jobs.all_triggers()) == ["temperature alarm", "big-gap"]
