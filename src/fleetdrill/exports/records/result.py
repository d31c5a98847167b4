"""The records of every series."""

from collections.abc import Iterable

from msgspec import Struct

from fleetdrill.exports.records.record import Record, Rules, Series, record_of
from fleetdrill.inputs import Input


class RecordsResult(Struct, tag_field="kind", tag="records"):
    low_celsius: float
    high_celsius: float
    series: list[Record]
    input: Input


def records_of(source: Input, series: Iterable[Series], rules: Rules) -> RecordsResult:
    records = [record_of(each, rules) for each in series]
    if repeated := sum(record.repeated_times for record in records):
        source.notes.append(
            f"{repeated:,} readings repeat a time of their series; "
            "if they are other probes', add --column channel=NAME"
        )
    return RecordsResult(rules.low_celsius, rules.high_celsius, records, source)
