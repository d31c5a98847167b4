from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli import service_options as options
from fleetdrill.cli.commands import Json, Settings
from fleetdrill.cli.service_options import (
    LOCAL_BROKER,
    LOCAL_STORE,
    SERVICE_FLEET,
    BrokerUrl,
    FleetName,
    NotifyUrls,
    SilentAfter,
    StoreUrl,
)
from fleetdrill.errors import BadInput

app = typer.Typer()


def _option(metavar: str, meaning: str) -> typer.models.OptionInfo:
    info: typer.models.OptionInfo = typer.Option(metavar=metavar, help=meaning)
    return info


@app.command()
def backend(
    broker: BrokerUrl = LOCAL_BROKER,
    store: StoreUrl = LOCAL_STORE,
    queue: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="FLEETDRILL_QUEUE", help="Pass history through Redis."),
    ] = None,
    writer_only: Annotated[
        bool, typer.Option("--writer-only", help="Help another backend to empty its queue.")
    ] = False,
    fleet: FleetName = SERVICE_FLEET,
    notify: NotifyUrls = None,
    low: Annotated[float, _option("C", "The lowest temperature in range.")] = 2.0,
    high: Annotated[float, _option("C", "The highest.")] = 8.0,
    limits: Annotated[
        list[str] | None, _option("PATTERN=LOW:HIGH", "Other limits for the ids that match.")
    ] = None,
    alarm_after: Annotated[str, _option("DURATION", "An excursion pages after this.")] = "0s",
    fresh_within: Annotated[str, _option("DURATION", "An older reading never pages.")] = "60s",
    tempo: Annotated[str, _option("RATE", "History messages a second for each device.")] = "10",
    tempo_busy: Annotated[str, _option("RATE", "The same when the writer is behind.")] = "1",
    jitter: Annotated[
        str | None, _option("DURATION", "Spread drains over this [default: each device's own].")
    ] = None,
    max_drift_ppm: Annotated[
        int, typer.Option(metavar="PPM", min=0, max=10_000, help="The worst device clock.")
    ] = 150,
    silent_after: SilentAfter = "60s",
    monitor: Annotated[
        str | None, _option("[HOST:]PORT", "Serve /metrics and /health [default host: loopback].")
    ] = None,
) -> None:
    """Serve the backend until stopped.

    With --notify it sends alarms and notices itself. It cannot report that its own machine or
    container has died: for that, run `fleetdrill watch` somewhere else.
    """
    import secrets
    import time
    from dataclasses import replace

    from fleetdrill.backend.backend import BackendConfig
    from fleetdrill.backend.ledger import FleetSettings
    from fleetdrill.backend.unstored import state_folder
    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.cli.notifier import Notifier, NotifierSettings
    from fleetdrill.service.backend_service import Deployment, serve
    from fleetdrill.service.limits import limits_by_pattern
    from fleetdrill.service.logs import log_as_json
    from fleetdrill.wire.excursions import Limits
    from fleetdrill.wire.topics import Topics

    if writer_only and not queue:
        raise BadInput("--writer-only needs the --queue that it is to empty")
    usual = Limits(low, high, options.seconds("--alarm-after", alarm_after))
    config = BackendConfig(
        Topics(options.prefix_of(fleet)),
        limits_by_pattern(usual, limits or []),
        tempo_per_s=options.rate("--tempo", tempo),
        tempo_busy_per_s=options.rate("--tempo-busy", tempo_busy),
        jitter_s=None if jitter is None else options.seconds("--jitter", jitter),
        fresh_within_s=options.seconds("--fresh-within", fresh_within),
        writer_name=f"writer-{secrets.token_hex(4)}" if writer_only else None,
    )
    if (config.jitter_s or 0) > 86_400:
        raise BadInput("--jitter: devices take at most 24h")
    if not config.fresh_within_s:
        raise BadInput("--fresh-within: with 0s no reading could ever page")
    deployment = Deployment(
        config,
        FleetSettings(max_drift_ppm=float(max_drift_ppm)),
        BrokerAddress.parse(broker),
        store,
        queue,
        options.seconds("--silent-after", silent_after),
        None if monitor is None else _listening_place(monitor),
    )
    # An extra writer may share the backend's environment, and must not send everything again.
    urls = [] if writer_only else options.notify_urls(notify)
    log_as_json()
    if not urls:
        return serve(deployment)
    folder = state_folder(store, fleet) / "notify"
    folder.mkdir(parents=True, exist_ok=True)
    with Notifier(NotifierSettings(urls, store, fleet, str(folder), time.time())) as notifier:
        serve(replace(deployment, other_problems=notifier.problems))


@app.command()
def watch(
    notify: NotifyUrls = None, store: StoreUrl = LOCAL_STORE, fleet: FleetName = SERVICE_FLEET
) -> None:
    """Tell people when the backend or its store stops working."""
    if not (urls := options.notify_urls(notify)):
        raise BadInput("watch needs --notify URL, or FLEETDRILL_NOTIFY")
    from fleetdrill.backend.unstored import state_folder
    from fleetdrill.schedule import server
    from fleetdrill.schedule.jobs import file_for_channels
    from fleetdrill.schedule.state import State

    file = file_for_channels(urls, store, options.prefix_of(fleet), only_faults=True)
    server.serve(file, Path(), State(state_folder(store, fleet) / "watch"), until_idle=False)


def _listening_place(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 2**16:
        raise BadInput("--monitor takes a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


@app.command("fleet")
def run_fleet(
    scenario: Annotated[
        str | None,
        typer.Argument(
            metavar="[SCENARIO]", help="Its devices and their faults [default: 50, none]."
        ),
    ] = None,
    broker: BrokerUrl = LOCAL_BROKER,
    fleet: FleetName = SERVICE_FLEET,
    flash: Annotated[Path, _option("DIR", "Where each device's flash is kept.")] = Path("flash"),
    passwords: Annotated[
        Path | None, _option("FILE", "device:password lines, for each to log in as itself.")
    ] = None,
    backlog: Annotated[str, _option("DURATION", "Start as if dark for this long.")] = "0s",
    lasts: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="Then stop, once all is acknowledged."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Run devices on the true clock until stopped."""
    from math import inf

    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.drills.scenario.source import Source, parse_settings
    from fleetdrill.service import fleet_service
    from fleetdrill.service.logs import log_as_json
    from fleetdrill.wire.topics import Topics

    source = Source("fleet", {}) if scenario is None else Source.find(scenario)
    site = fleet_service.Site(
        BrokerAddress.parse(broker),
        Topics(options.prefix_of(fleet)),
        flash,
        passwords,
        options.seconds("--backlog", backlog),
        inf if lasts is None else options.seconds("--for", lasts),
    )
    log_as_json()
    fleet_service.run_fleet(source.with_settings(parse_settings(settings or [])), site)


@app.command()
def tempo(
    order: Annotated[
        str | None,
        typer.Argument(metavar="[RATE|pause|auto]", help="With none, the tempo is shown."),
    ] = None,
    broker: BrokerUrl = LOCAL_BROKER,
    fleet: FleetName = SERVICE_FLEET,
    as_json: Json = False,
) -> None:
    """Show or override how fast each device may send history."""
    import asyncio

    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.cli.terminal import print_json
    from fleetdrill.service.tempo_override import AUTOMATIC, manual, visit
    from fleetdrill.wire.topics import Topics

    named = {None: None, "show": None, "pause": manual(0.0), "auto": AUTOMATIC}
    signed = named[order] if order in named else manual(options.rate("RATE|pause|auto", str(order)))
    report = asyncio.run(
        visit(BrokerAddress.parse(broker), Topics(options.prefix_of(fleet)), signed)
    )
    (print_json if as_json else print)(report)
