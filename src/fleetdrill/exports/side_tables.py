"""A small table that comes with an export, such as its outages or its alarms."""

from dataclasses import replace
from pathlib import Path

from fleetdrill.errors import BadInput
from fleetdrill.tables.files import NoRows
from fleetdrill.tables.options import Needs, TableOptions
from fleetdrill.tables.reader import DataFile

# A --column for one of these may be meant for the export alone.
_SHARED_ROLES = ("device", "channel", "time", "zone")


def side_table(path: Path, needs: Needs, options: TableOptions) -> DataFile:
    """Use it inside `reading`."""
    options = replace(options, sheet=None, header_line=None)
    shared = [role for role in _SHARED_ROLES if role in options.columns]
    # Each of them is given up in turn, from the last.
    for role in reversed(shared):
        try:
            return DataFile(path, needs, options)
        except NoRows:
            raise
        except BadInput:
            columns = {key: names for key, names in options.columns.items() if key != role}
            options = replace(options, columns=columns)
    return DataFile(path, needs, options)
