"""Asking for a run. An order holds its job whole, so editing the file changes no run under way."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any, TypedDict

from dbos import DBOSClient, EnqueueOptions

from fleetdrill.errors import BadInput
from fleetdrill.schedule.jobs import Job, JobsFile
from fleetdrill.schedule.state import WORKFLOWS_VERSION, State
from fleetdrill.wire.topics import DEVICE_ID

# The names of workflows, as the database keeps them.
RUN, ATTEMPT, FIRING, DELIVERY = "run", "attempt", "firing", "delivery"
WORKERS_QUEUE = "workers"
UNFINISHED = ["DELAYED", "ENQUEUED", "PENDING"]
# The scheduler wakes a queue when it has work; a queue's own polling is only a safety net.
QUEUE_POLLING_S = 300.0


class Order(TypedDict):
    run_id: str
    job_name: str
    job: dict[str, Any]
    cause: str
    due_s: float
    device: str | None


def job_queue(job_name: str) -> str:
    return f"job/{job_name}"


def register_job_queue(client: DBOSClient, job_name: str, job: Job) -> None:
    client.register_queue(
        job_queue(job_name),
        global_concurrency=job.at_once,
        polling_interval_sec=QUEUE_POLLING_S,
    )


def order_for(
    file: JobsFile, name: str, cause: str, due_s: float, tag: str = "", device: str | None = None
) -> Order:
    """The same time and tag give the same id, and DBOS runs an id once."""
    return Order(
        run_id=f"{name}-{datetime.fromtimestamp(due_s, UTC):%Y%m%d-%H%M%S}{tag and '-'}{tag}",
        job_name=name,
        job=file.job(name).model_dump(mode="json", exclude_unset=True),
        cause=cause,
        due_s=due_s,
        device=device,
    )


def run_options(order: Order) -> EnqueueOptions:
    return EnqueueOptions(
        workflow_name=RUN,
        workflow_id=order["run_id"],
        queue_name=job_queue(order["job_name"]),
        app_version=WORKFLOWS_VERSION,
    )


def start_by_hand(file: JobsFile, state: State, name: str, device: str | None = None) -> str:
    job = file.job(name)
    if job.needs_device != (device is not None):
        raise BadInput(f"{name} {'needs' if job.needs_device else 'has no use for'} --device")
    if device is not None and not DEVICE_ID.fullmatch(device):
        raise BadInput(f"{device!r} is not a device id")
    order = order_for(file, name, "started by hand", time.time(), secrets.token_hex(3), device)
    state.create()
    with state.client() as client:
        register_job_queue(client, name, job)
        client.enqueue(run_options(order), order)
    return order["run_id"]
