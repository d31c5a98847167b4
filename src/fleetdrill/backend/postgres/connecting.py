"""Reaching the server, and finding or making the schema."""

import ssl
from importlib import resources
from string import Template
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from fleetdrill.backend.database import SCHEMA_VERSION, refuse_newer, schema_steps
from fleetdrill.backend.ledger import StoreError
from fleetdrill.backend.logins import ServerUrl
from fleetdrill.broker.address import BrokerAddress
from fleetdrill.errors import BadInput
from fleetdrill.wire.excursions import apart_from_s, counts_from_s

Connection = psycopg.Connection[Any]

# The first half of every advisory lock's key.
LOCK_SPACE = int.from_bytes(b"FLDR")
_DEFAULTS = {
    "application_name": "fleetdrill",
    "connect_timeout": "5",
    # A server that vanishes without a word is noticed within half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Every query here looks rows up by key. Tables grow by orders of magnitude within a minute of a
# fleet's return, long before the planner's statistics catch up.
_SESSION = """
SET search_path = fleetdrill;
SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
SET enable_bitmapscan = off; SET jit = off;
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""
_CAUSES = {
    "password authentication failed": "wrong user or password",
    "no password supplied": "it wants a password; set FLEETDRILL_STORE_PASSWORD",
    "certificate verify failed": "its certificate is not trusted",
    "does not match host name": "its certificate is for another host",
    "does not support SSL": "it has no TLS; to do without, add sslmode=disable to the URL",
    "Connection refused": "connection refused",
}


def describe(error: Exception) -> str:
    """The first line only: later ones can quote rows."""
    text = str(error)
    known = next((cause for words, cause in _CAUSES.items() if words in text), None)
    return known or text.strip().partition("\n")[0]


def _parameters(url: ServerUrl) -> dict[str, Any]:
    query = urlencode(url.options, quote_via=quote)
    try:
        given = conninfo_to_dict(f"postgresql://{url.place}{url.path}?{query}")
    except psycopg.Error as error:
        raise BadInput(f"the store URL is not valid: {describe(error)}") from None
    hosts = str(given.get("host", "")).split(",")
    if not all(host[:1] in "/" or BrokerAddress(host, 0).is_loopback for host in hosts):
        given.setdefault("sslmode", "verify-full")
    if given.get("sslmode") == "verify-full":
        given.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile)
    user, password = url.login()
    return {**_DEFAULTS, **given, **url.secrets, "user": user, "password": password}


def connect(url: ServerUrl, create: bool) -> tuple[Connection, int]:
    """The connection, and the store's version. With `create`, that is the newest."""
    try:
        connection = psycopg.connect(autocommit=True, **_parameters(url))
        try:
            connection.execute(_SESSION)
            version = _check_schema(connection, url, create)
        except BaseException:
            connection.close()
            raise
    except psycopg.Error as error:
        raise StoreError(f"cannot connect to the store at {url}: {describe(error)}") from None
    return connection, version


def _check_schema(connection: Connection, url: ServerUrl, create: bool) -> int:
    with connection.transaction():
        # Several writers may start at once on an empty database.
        connection.execute("SELECT pg_advisory_xact_lock(%s, 0)", [LOCK_SPACE])
        tables = {
            name
            for (name,) in connection.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = 'fleetdrill'"
            )
        }
        version = 0
        if "schema_version" in tables:
            for (version,) in connection.execute("SELECT version FROM schema_version"):
                refuse_newer(url, version)
        elif tables:
            raise BadInput(f"{url} has a schema named fleetdrill that is not a fleetdrill store")
        elif not create:
            raise BadInput(f"there is no store at {url}")
        if create and version < SCHEMA_VERSION:
            _migrate(connection, version)
            return SCHEMA_VERSION
        return version


def _migrate(connection: Connection, version: int) -> None:
    if connection.execute("SELECT WHERE to_regnamespace('fleetdrill') IS NULL").rowcount:
        connection.execute("CREATE SCHEMA fleetdrill")
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    connection.execute(
        schema_steps(
            "fleetdrill.backend",
            version,
            serial_key=serial_key,
            blob="BYTEA",
            clustered="",
            no_bytes="''",
        )
    )
    connection.execute(schema_steps("fleetdrill.backend.postgres", version))
    views = Template(resources.files(__package__).joinpath("views.sql").read_text("utf-8"))
    connection.execute(
        views.substitute(
            apart_base_s=apart_from_s(0),
            apart_per_period=apart_from_s(1) - apart_from_s(0),
            counts_from_share=counts_from_s(1),
        )
    )
    connection.execute("UPDATE schema_version SET version = %s", [SCHEMA_VERSION])
