import json
import os
import re
import time

import psutil
from processes import is_alive
from scheduling import eventually

from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.schedule import history


def held_drills(scheduler):
    return [int(path.name.removeprefix("pid-")) for path in scheduler.folder.glob("pid-*")]


def held_processes(scheduler):
    """The drill that `held.py` has stopped, and its broker."""
    (pid,) = eventually(lambda: held_drills(scheduler))
    return [psutil.Process(pid), *psutil.Process(pid).children()]


def steps_begun(scheduler):
    return re.findall(r" (\w+)-\S+: step (\d), attempt", scheduler.log)


def test_a_killed_scheduler_resumes_its_run_and_repeats_nothing(scheduler, webhook):
    scheduler.write(f"""
        channels.hook = "{webhook.url}"
        jobs.nightly.steps = [
            {{ run = "small.toml --virtual" }},
            {{ notify = "halfway" }},
            {{ run = "small.toml --plugin held.py" }},
            {{ records = "{{folder}}/step-3" }},
        ]
    """)
    (scheduler.folder / "hold").touch()
    run_id = scheduler.start("nightly")
    scheduler.serve()
    drill_and_broker = held_processes(scheduler)
    assert len(drill_and_broker) == 2
    assert scheduler.run(run_id).state == "running"
    eventually(scheduler.has_sent_all)
    folder = scheduler.state.run_folder(run_id)
    first_result = (folder / "step-1/result.json").read_bytes()

    scheduler.kill()
    eventually(lambda: not any(map(is_alive, drill_and_broker)))
    (scheduler.folder / "hold").unlink()
    scheduler.write('jobs.other.steps = [{ run = "quarterly" }]')
    scheduler.drain()

    (run,) = scheduler.runs()
    assert run.state == "succeeded"
    assert steps_begun(scheduler) == [("nightly", "3"), ("nightly", "4")]
    restarts = [[each.restarts for each in step.attempts] for step in run.steps]
    assert restarts == [[0], [0], [1], [0]]
    assert (folder / "step-1/result.json").read_bytes() == first_result
    assert sorted(os.listdir(folder)) == ["log.txt", "step-1", "step-3", "step-4"]
    metrics = RunFolder(folder / "step-3").result().metrics
    assert metrics.readings_stored == metrics.readings_taken > 0
    assert webhook.titles == ["PASS: nightly"]


def test_the_higher_priority_goes_first_and_stays_ahead(scheduler):
    (scheduler.folder / "t.csv").write_text("time,value\n2026-01-01 00:00,4\n2026-01-01 00:01,4\n")
    scheduler.write("""
        jobs.low = { priority = -1, steps = [{ records = "t.csv" }] }
        jobs.usual = { steps = [{ records = "t.csv" }] }
        jobs.high = { priority = 7, steps = [{ records = "t.csv" }, { records = "t.csv" }] }
    """)
    for job in ("low", "usual", "high"):
        scheduler.start(job)
    scheduler.drain()
    assert steps_begun(scheduler) == [("high", "1"), ("high", "2"), ("usual", "1"), ("low", "1")]
    assert {run.state for run in scheduler.runs()} == {"succeeded"}


def test_one_worker_takes_a_run_and_cancel_stops_its_drill(scheduler, webhook, fleetdrill):
    scheduler.write(f"""
        workers = 3
        channels.hook = "{webhook.url}"
        jobs.drill.steps = [{{ run = "small.toml --plugin held.py" }}, {{ notify = "done" }}]
    """)
    (scheduler.folder / "hold").touch()
    # If DBOS saw this, it would refuse to start without its cloud's other settings.
    scheduler.serve(env=os.environ | {"DBOS__CLOUD": "true"})
    first = json.loads(fleetdrill("schedule", "start", "jobs.toml", "drill", "--json").stdout)["id"]
    drill_and_broker = held_processes(scheduler)
    second, third = scheduler.start("drill"), scheduler.start("drill")

    rival = fleetdrill("schedule", "serve", "jobs.toml")
    assert (rival.returncode, "another scheduler is serving" in rival.stderr) == (3, True)
    assert [run.state for run in scheduler.runs()] == ["queued", "queued", "running"]
    assert len(held_drills(scheduler)) == 1
    assert psutil.Process(scheduler.process.pid).net_connections("inet") == []

    scheduler.ask(history.cancel_run, second)
    assert fleetdrill("schedule", "cancel", "jobs.toml", first).stdout == f"{first}: cancelled\n"
    eventually(lambda: not any(map(is_alive, drill_and_broker)))
    (scheduler.folder / "hold").unlink()
    scheduler.reaches(third, "succeeded")
    eventually(scheduler.has_sent_all)
    attempts = [[each.state for each in step.attempts] for step in scheduler.run(first).steps]
    assert attempts == [["cancelled"], []]
    assert scheduler.run(second).started is None
    assert len(held_drills(scheduler)) == 2
    assert webhook.titles == ["PASS: drill"]


def test_a_wait_holds_no_worker_and_nothing_outlasts_its_deadline(scheduler, webhook):
    scheduler.write(f"""
        channels.hook = "{webhook.url}"
        jobs.patient.steps = [{{ wait = "export.csv", deadline = "1d", settle = "100ms" }}]
        jobs.absent.steps = [{{ wait = "never.csv", deadline = "300ms" }}, {{ notify = "hi" }}]
        jobs.stale.steps = [{{ wait = "held.py", deadline = "300ms", settle = "0s" }}]
        jobs.stuck.steps = [{{ run = "small.toml --virtual --plugin held.py", deadline = "1s" }}]
        [[jobs.lenient.steps]]
        wait = "held.py"
        deadline = "300ms"
        settle = "0s"
        accept_old = true
    """)
    (scheduler.folder / "hold").touch()
    scheduler.serve()
    patient = scheduler.start("patient")
    scheduler.reaches(patient, "waiting")
    reasons = {"absent": "did not come", "stale": "older than this run", "stuck": "its deadline"}
    for run_id in [scheduler.start(job) for job in reasons]:
        run = scheduler.reaches(run_id, "failed")
        assert reasons[run.job] in run.steps[0].attempts[0].detail
    scheduler.reaches(scheduler.start("lenient"), "succeeded")
    assert scheduler.run(patient).state == "waiting"

    (scheduler.folder / "export.csv").write_text("device,time\n")
    scheduler.reaches(patient, "succeeded")
    eventually(scheduler.has_sent_all)
    assert sorted(webhook.titles) == [
        "Job alert: COULD NOT RUN: absent, step 1 (wait)",
        "Job alert: COULD NOT RUN: stale, step 1 (wait)",
        "Job alert: COULD NOT RUN: stuck, step 1 (run)",
    ]


def test_runs_that_fall_due_behind_a_queued_one_do_not_pile_up(scheduler):
    scheduler.write('jobs.often = { every = "1s", steps = [{ wait = "x", deadline = "1d" }] }')
    scheduler.serve()
    eventually(lambda: len(scheduler.runs()) == 2)
    past_s = time.time() + 1.5
    eventually(lambda: scheduler.state.mark("due/often/None/None/1.0") > past_s)
    assert [run.state for run in scheduler.runs()] == ["queued", "waiting"]
    scheduler.process.terminate()
    assert scheduler.process.wait(120) == 0
