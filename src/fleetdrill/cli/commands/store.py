from contextlib import ExitStack, closing
from typing import Annotated

import typer

from fleetdrill.cli import service_options as options
from fleetdrill.cli.commands import FleetId, Json
from fleetdrill.cli.service_options import (
    LOCAL_BROKER,
    LOCAL_STORE,
    BrokerUrl,
    Devices,
    SilentAfter,
    Since,
    StoreUrl,
    Until,
)

app = typer.Typer()


@app.command()
def status(
    devices: Devices = None,
    store: StoreUrl = LOCAL_STORE,
    fleet: FleetId = None,
    silent_after: SilentAfter = "60s",
    as_json: Json = False,
) -> None:
    """Show who is dark, how far each record is complete, and when buffers overwrite."""
    import time

    from fleetdrill.checks.run_folder import stored_fleet
    from fleetdrill.cli.print_service import print_status
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.service.reconcile import chosen_devices
    from fleetdrill.service.status import devices_to_show, fleet_status

    silent_after_s = options.seconds("--silent-after", silent_after)
    with closing(stored_fleet(store, fleet)) as opened:
        chosen = chosen_devices(opened, devices) if devices else devices_to_show(opened)
        report = fleet_status(opened, chosen, time.time(), silent_after_s)
    (print_json if as_json else print_status)(report)


@app.command()
def reconcile(
    devices: Devices = None,
    store: StoreUrl = LOCAL_STORE,
    fleet: FleetId = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
) -> None:
    """Account for every block: duplicates, conflicts, gaps, and what the store has lost."""
    from fleetdrill.checks.run_folder import stored_fleet
    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.print_service import print_reconciliation
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.service.reconcile import Period, reconcile

    period = Period(*options.period_s(since, until))
    with closing(stored_fleet(store, fleet)) as opened:
        report = reconcile(opened, devices or [], period)
    (print_json if as_json else print_reconciliation)(report)
    raise typer.Exit(EXIT_CODES[report.verdict])


@app.command()
def repair(
    devices: Devices = None,
    store: StoreUrl = LOCAL_STORE,
    broker: BrokerUrl = LOCAL_BROKER,
    fleet: FleetId = None,
    since: Since = None,
    until: Until = None,
    apply: Annotated[bool, typer.Option("--apply", help="Carry the plan out.")] = False,
    most_blocks: Annotated[
        int, typer.Option(metavar="N", min=1, help="Ask no more of any one device.")
    ] = 1000,
    wait: Annotated[str, typer.Option(metavar="DURATION", help="For the blocks to come.")] = "2m",
    as_json: Json = False,
) -> None:
    """Plan how to get back what the store has lost, and with --apply do it."""
    import asyncio

    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.checks.run_folder import stored_fleet
    from fleetdrill.checks.verdict import EXIT_CODES
    from fleetdrill.cli.print_service import print_plan
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.service.reconcile import Period
    from fleetdrill.service.repair import carry_out, plan_repair

    period, wait_s = Period(*options.period_s(since, until)), options.seconds("--wait", wait)
    address = BrokerAddress.parse(broker)
    with closing(stored_fleet(store, fleet)) as opened:
        plan = left = plan_repair(opened, devices or [], period, most_blocks)
        print_plan("The plan" if apply else "With --apply", plan, stderr=as_json)
        if apply and not plan.is_empty:
            asyncio.run(carry_out(plan, opened, period, address, wait_s))
            left = plan_repair(opened, devices or [], period, most_blocks)
            print_plan("Still to do", left, stderr=as_json)
    if as_json:
        print_json({"whole": left.is_empty, "applied": apply, "plan": plan, "left": left})
    raise typer.Exit(EXIT_CODES["pass" if left.is_empty else "fail"])


@app.command()
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="Remove what was stored longer ago, as in 400d.")
    ],
    devices: Devices = None,
    store: StoreUrl = LOCAL_STORE,
    fleet: FleetId = None,
    apply: Annotated[bool, typer.Option("--apply", help="Carry the plan out.")] = False,
    as_json: Json = False,
) -> None:
    """Plan how to remove old readings from the store, and with --apply do it."""
    import time

    from fleetdrill.backend.urls import create_store, open_store
    from fleetdrill.cli.print_service import print_pruning
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.service.prune import prune
    from fleetdrill.service.reconcile import chosen_devices

    before_s = max(0.0, time.time() - options.seconds("--older-than", older_than))
    with ExitStack() as stack:
        opened = stack.enter_context(closing(open_store(store, fleet)))
        chosen = chosen_devices(opened, devices or [])
        if apply:  # opening it for writing brings an older store up to date
            opened = stack.enter_context(
                closing(create_store(store, opened.fleet, opened.settings))
            )
        plan = prune(opened, chosen, before_s, apply)
    (print_json if as_json else print_pruning)(plan)
