"""What a real webhook and a real mail server do to a message."""

import pytest
from scheduling import eventually

from fleetdrill.schedule import history
from fleetdrill.schedule.channels import send
from fleetdrill.schedule.state import State

MESSAGE = {"title": "Title", "body": "Text", "tone": "info"}
NOTE = 'jobs.tell.steps = [{{ notify = "Hello", to = ["{}"] }}]'


@pytest.mark.parametrize(
    ("status", "has_ended"), [(301, False), (302, False), (307, False), (404, False), (410, True)]
)
def test_only_a_webhook_that_takes_the_message_has_been_sent_it(webhook, status, has_ended):
    webhook.refusals = [status]
    sending = send(webhook.url, MESSAGE, False, ())
    assert sending.failure.startswith(f"the service answered {status}")
    assert (sending.has_ended, webhook.posts) == (has_ended, [])


def test_each_recipient_gets_one_copy_and_a_permanent_refusal_is_reported(
    scheduler, mailbox, webhook, fleetdrill
):
    others = ",busy@example.com,gone@example.com&cc=copy@example.com"
    mailbox.refusals = {
        "busy@example.com": ["450 Try later"],
        "gone@example.com": ["550 No such user"] * 100,
    }
    channels = f'channels = {{ mail = "{mailbox.url}{others}", hook = "{webhook.url}" }}'
    scheduler.write(f"{channels}\n{NOTE.format('mail')}")
    run_id = scheduler.start("tell")
    scheduler.serve()
    eventually(lambda: webhook.posts and scheduler.has_sent_all())
    assert sorted(mailbox.recipients) == [f"{to}@example.com" for to in ("busy", "copy", "ops")]
    assert webhook.titles == ["Service alert: the channel mail is failing"]
    assert "gone@example.com (550)" in webhook.posts[0]["message"]
    assert "NOT SENT to mail" in fleetdrill("schedule", "show", "jobs.toml", run_id).stdout


def test_a_mail_that_is_too_large_for_good_goes_without_its_report(scheduler, mailbox):
    mailbox.most_bytes = 5000
    scheduler.write(f"""
        channels.mail = "{mailbox.url}"
        jobs.drill.steps = [{{ run = "small.toml --virtual --set sla.live_within=1ms" }}]
    """)
    run_id = scheduler.start("drill")
    scheduler.drain()
    (told,) = scheduler.run(run_id).notifications
    assert (told.delivered, told.tries, len(mailbox.mails)) == (True, 1, 1)


def test_removing_a_channel_ends_its_messages(scheduler, webhook):
    webhook.refusals = [503] * 1000
    scheduler.write(f'channels.old = "{webhook.url}"\n{NOTE.format("old")}')
    run_id = scheduler.start("tell")
    scheduler.serve()
    eventually(lambda: any(each.tries for each in scheduler.ask(history.undelivered)))
    scheduler.kill()
    scheduler.write(f'channels.new = "{webhook.url}"\n{NOTE.format("new")}')
    scheduler.drain()
    (told,) = scheduler.run(run_id).notifications
    assert (told.given_up, told.detail) == (True, "the jobs file no longer has this channel")


@pytest.mark.parametrize("name", ["what?now", "100%3F #1"])
def test_the_database_is_inside_the_state_folder_whatever_its_name(tmp_path, name):
    state = State(tmp_path / name)
    state.create()
    with state.client() as client:
        assert history.recent_runs(client, 1) == []
    assert list(tmp_path.iterdir()) == [state.folder]
