"""The files that a verdict rests on, with their hashes and how the tables among them were read."""

from fleetdrill.checks.result import HashedFile, Result
from fleetdrill.inputs import Input
from fleetdrill.reports.inputs import input_section
from fleetdrill.reports.page import Cell, Section, tables


def tables_read(result: Result) -> dict[str, Input]:
    """By role."""
    roles = {"export": result.input, "outages": result.outages_input, "alarms": result.alarms_input}
    return {role: source for role, source in roles.items() if source}


def files_of(result: Result) -> list[HashedFile]:
    read = tables_read(result).items()
    return [
        *(HashedFile(role, it.name, it.sha256) for role, it in read if it.sha256),
        *result.files,
    ]


def inputs_section(result: Result) -> Section:
    rows: list[list[Cell | str]] = [
        [Cell(file.role.capitalize(), [file.name] if file.name else []), file.sha256]
        for file in files_of(result)
    ]
    how_read = [
        f"{source.name}: {' '.join(input_section(source).bullets)}"
        for source in tables_read(result).values()
    ]
    intro = "A file with the same SHA-256 is the same file." if rows else ""
    listed = tables(("File", "SHA-256"), rows, most_rows=None)
    return Section("The inputs", intro, tables=listed, bullets=how_read)
