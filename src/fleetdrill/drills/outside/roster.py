"""Who the devices are: fresh ids, or the user's own with their logins."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleetdrill.broker.credentials import Credentials, read_secret
from fleetdrill.drills.outside.tables import Outside
from fleetdrill.drills.outside.templates import NO_TOPIC_LEVEL, is_topic_level
from fleetdrill.errors import BadInput

_SEPARATORS = ",;\t|"
_LONGEST_ID = 200
_LONGEST_LOGIN_BYTES = 65_535
_COLUMNS = {
    **dict.fromkeys(("device", "deviceid"), "device"),
    **dict.fromkeys(("user", "username", "token", "accesstoken"), "user"),
    "password": "password",
    "certfile": "cert_file",
    "keyfile": "key_file",
}


class Roster(NamedTuple):
    ids: list[str]
    # Empty when all devices log in as the environment says.
    logins: dict[str, Credentials]
    left_out: int = 0


def roster_of(table: Outside, count: int, run_id: str, folder: Path) -> Roster:
    logins = read_logins(folder / table.credentials) if table.credentials is not None else {}
    listed = table.devices or list(logins)
    if not listed:
        return Roster([f"dev-{run_id}-{number:06d}" for number in range(1, count + 1)], {})
    where = "outside.devices" if table.devices else table.credentials
    if len(listed) < count:
        raise BadInput(
            f"{where} names {len(listed):,} of the {count:,} devices; "
            f"name the rest, or set fleet.devices = {len(listed)}"
        )
    published = table.live, table.history, table.will, *table.on_connect
    topics = [*(each.topic for each in published if each), *table.filters]
    in_topics = any("{device}" in topic for topic in topics)
    for number, (name, times) in enumerate(Counter(listed[:count]).items(), 1):
        flaw = "is there twice" if times > 1 else _flaw_in(name, in_topics)
        if not flaw and logins and name not in logins:
            flaw = f"has no login in {table.credentials}"
        if flaw:
            # A cell of a mangled credentials file may hold a secret.
            who = repr(name[:_LONGEST_ID]) if table.devices else f"the id of device {number}"
            raise BadInput(f"{where}: {who} {flaw}")
    return Roster(listed[:count], logins, len(listed) - count)


def _flaw_in(name: str, in_topics: bool) -> str | None:
    if not 0 < len(name) <= _LONGEST_ID or not name.isprintable():
        return f"should be 1 to {_LONGEST_ID} printable characters"
    if name != " ".join(unicodedata.normalize("NFC", name).split()):
        return "has stray spaces or loose accents, which an export does not keep"
    if in_topics and not is_topic_level(name):
        return NO_TOPIC_LEVEL
    return None


def read_logins(path: Path) -> dict[str, Credentials]:
    """No message quotes a cell: any of them may be a secret."""
    logins: dict[str, Credentials] = {}
    for line, cells in _rows(path):
        where = f"{path}, line {line}"
        device, user, password = (cells.get(key) for key in ("device", "user", "password"))
        cert, key = (cells.get(key) for key in ("cert_file", "key_file"))
        if not device or not (user or cert):
            raise BadInput(f"{where}: needs a device, and a user, token or cert_file")
        if (password and not user) or (key and not cert):
            raise BadInput(f"{where}: a password needs a user, and a key_file a cert_file")
        if any(
            "\0" in cell or len(cell.encode()) > _LONGEST_LOGIN_BYTES for cell in cells.values()
        ):
            raise BadInput(f"{where}: a cell is too long for MQTT, or is not text")
        if device in logins:
            raise BadInput(f"{where}: this device has an earlier line too")
        files = (path.parent / file if file else None for file in (cert, key))
        logins[device] = Credentials(user, password, *files)
    if not logins:
        raise BadInput(f"{path} has a header but no devices")
    return logins


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its filled cells by column."""
    lines = io.StringIO(read_secret(path, str(path))).readlines()
    try:
        above, separator, header = _find_header(lines, path)
        rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
        for row in rows:
            line, cells = above + rows.line_num, [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise BadInput(f"{path}, line {line}: more cells than the header; use quotes")
            if any(cells) and _roles(cells) != header:
                yield line, {r: cell for r, cell in zip(header, cells, strict=False) if r and cell}
    except csv.Error:
        raise BadInput(f"{path} is not a CSV file") from None


def _roles(names: list[str]) -> list[str | None]:
    return [_COLUMNS.get("".join(filter(str.isalnum, name.lower()))) for name in names]


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str | None]]:
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            header = _roles(next(csv.reader([line], delimiter=separator), []))
            known = list(filter(None, header))
            if "device" in known and len(known) > 1:
                if len(set(known)) < len(known):
                    raise BadInput(f"{path}, line {number}: two columns mean the same")
                return number, separator, header
    raise BadInput(
        f"{path} has no header; its columns are device, user or token, password, "
        "cert_file and key_file"
    )
