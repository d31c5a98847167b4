from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetdrill.cli.commands import Json
from fleetdrill.cli.service_options import require_scheduler

if TYPE_CHECKING:
    from fleetdrill.schedule.jobs import JobsFile
    from fleetdrill.schedule.state import State

app = typer.Typer()
schedule = typer.Typer(
    help="Run drills and checks on a timetable, and tell people what happened.",
    no_args_is_help=True,
)
app.add_typer(schedule, name="schedule")

File = Annotated[Path, typer.Argument(metavar="JOBS.toml", help="The jobs file.")]
StateFolder = Annotated[
    Path | None,
    typer.Option("--state", metavar="DIR", help="Where runs are kept [default: JOBS.state]."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, max=10**6, help="How many to show.")]


def _state(file: Path, folder: Path | None) -> "State":
    """Every subcommand calls this first."""
    require_scheduler("schedule")
    from fleetdrill.schedule.state import State

    return State.of(file, folder)


def _jobs(file: Path) -> "JobsFile":
    from fleetdrill.cli.step_check import check_command
    from fleetdrill.schedule.jobs import load_jobs

    return load_jobs(file, check_command)


@schedule.command()
def serve(
    file: File,
    folder: StateFolder = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Stop once no run or message is unfinished.")
    ] = False,
) -> None:
    """Run the jobs, follow the backend's events and send the messages."""
    state = _state(file, folder)
    from fleetdrill.schedule import server

    server.serve(_jobs(file), file.parent, state, until_idle)


@schedule.command()
def check(file: File, as_json: Json = False) -> None:
    """Load the file, and say when each job runs."""
    _state(file, None)
    from fleetdrill.cli.print_schedule import print_file, timetable_of
    from fleetdrill.cli.terminal import print_json

    jobs = _jobs(file)
    if as_json:
        triggers, channels = list(jobs.all_triggers()), list(jobs.channels)
        print_json({"jobs": timetable_of(jobs), "triggers": triggers, "channels": channels})
    else:
        print_file(jobs)


@schedule.command()
def start(
    file: File,
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's name.")],
    device: Annotated[str | None, typer.Option(metavar="ID", help="The value of {device}.")] = None,
    folder: StateFolder = None,
    as_json: Json = False,
) -> None:
    """Queue a run of a job, and print its id."""
    state = _state(file, folder)
    from fleetdrill.cli.terminal import console, print_json
    from fleetdrill.schedule.run_requests import start_by_hand

    run_id = start_by_hand(_jobs(file), state, job, device)
    if not state.is_served():
        console(stderr=True).print("Queued. It starts when `fleetdrill schedule serve` does.")
    if as_json:
        print_json({"id": run_id})
    else:
        print(run_id)


@schedule.command("list")
def list_runs(
    file: File,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only this job's runs.")] = None,
    limit: Limit = 20,
    folder: StateFolder = None,
    as_json: Json = False,
) -> None:
    """The newest runs, where each stopped, and every message not yet delivered."""
    state = _state(file, folder)
    from fleetdrill.cli.print_schedule import print_runs
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.schedule.history import recent_runs, undelivered

    with state.client() as client:
        runs, unsent = recent_runs(client, limit, job), undelivered(client)
    if as_json:
        print_json({"runs": runs, "undelivered": unsent, "serving": state.is_served()})
    else:
        print_runs(runs, unsent, state.is_served())


@schedule.command()
def show(file: File, run_id: RunId, folder: StateFolder = None, as_json: Json = False) -> None:
    """A run's steps, attempts, messages and log. Exits with 0 only if it succeeded."""
    state = _state(file, folder)
    from msgspec.structs import asdict

    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.print_schedule import print_run
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.schedule.history import find_run

    with state.client() as client:
        run = find_run(client, run_id)
    log_file = state.log_file(run.id)
    log = log_file.read_text("utf-8", errors="replace") if log_file.exists() else ""
    if as_json:
        print_json(asdict(run) | {"log": log})
    else:
        print_run(run, log)
    raise typer.Exit(EXIT_CODES[run.verdict if run.verdict in ("pass", "fail") else "inconclusive"])


@schedule.command()
def cancel(file: File, run_id: RunId, folder: StateFolder = None, as_json: Json = False) -> None:
    """Stop a run, and the drill that it is running."""
    state = _state(file, folder)
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.schedule.history import cancel_run

    with state.client() as client:
        run = cancel_run(client, run_id)
    if as_json:
        print_json(run)
    else:
        print(f"{run.id}: {run.state}")


@schedule.command()
def events(
    file: File, limit: Limit = 20, folder: StateFolder = None, as_json: Json = False
) -> None:
    """The newest events that fired a trigger or an alarm, with their payloads."""
    state = _state(file, folder)
    from fleetdrill.cli.print_schedule import print_firings
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.schedule.history import recent_firings

    with state.client() as client:
        firings = recent_firings(client, limit)
    if as_json:
        print_json({"events": firings})
    else:
        print_firings(firings)
