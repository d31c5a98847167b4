"""The files that a result was made from, and how they were read."""

from fleetdrill.inputs import Input
from fleetdrill.reports.page import Section
from fleetdrill.units import counted


def input_section(source: Input, title: str = "The input") -> Section:
    facts = [f"{counted(source.rows, 'row')} read."] if source.rows else []
    facts += [
        f"{counted(each.rows, 'row')} skipped, the first at {each.first}: {each.reason}."
        for each in source.skipped
    ]
    if source.columns:
        roles = (f"{role} from {', '.join(names)}" for role, names in source.columns.items())
        facts.append(f"Columns: {'; '.join(roles)}.")
    if source.unused_columns:
        facts.append(f"Columns not used: {', '.join(source.unused_columns)}.")
    facts += [f"Note: {note}." for note in source.notes]
    listings = [f"SHA-256 {source.sha256}"] if source.sha256 else []
    return Section(title, source.name, bullets=facts, listings=listings)
