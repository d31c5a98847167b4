from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def broker(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 1883,
    users: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="user:password lines; required beyond loopback."),
    ] = None,
) -> None:
    """Serve the embedded MQTT broker until stopped."""
    from fleetdrill.broker.address import BrokerAddress
    from fleetdrill.broker.serve import serve

    serve(
        BrokerAddress(host, port),
        users,
        lambda address: typer.echo(f"Listening on {address}", err=True),
    )
