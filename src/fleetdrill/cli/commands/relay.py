from pathlib import Path
from typing import Annotated

import typer

from fleetdrill.cli.commands import ScenarioName, Settings

app = typer.Typer()


@app.command()
def relay(
    scenario: ScenarioName,
    broker: Annotated[str, typer.Option(metavar="URL", help="Where the devices' bytes go.")],
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A device's id in your export; repeat it for each device."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(min=0, max=65_535, help="The first device's; the rest follow. 0 picks any."),
    ] = 18830,
    outages: Annotated[
        Path, typer.Option(metavar="FILE", help="A new file for the table that `sla` reads.")
    ] = Path("outages.csv"),
    settings: Settings = None,
) -> None:
    """Stand between real devices and their broker, and cut them off on the scenario's schedule."""
    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.drills.gateway.bench import relay_bench
    from fleetdrill.drills.scenario.source import Source, parse_settings

    size = {"fleet.devices": len(device)} if device else {}
    source = Source.find(scenario).with_settings(size | parse_settings(settings or []))
    relay_bench(
        source.scenario(),
        device or (),
        BrokerAddress.parse(broker),
        BrokerAddress(host, port),
        outages,
        lambda line: typer.echo(line, err=True),
    )
