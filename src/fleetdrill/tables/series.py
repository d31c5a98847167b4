"""Which rows form a series: by device and channel, and by any text that tells probes apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fleetdrill.errors import BadInput
from fleetdrill.tables import quantities
from fleetdrill.tables.arrays import Floats, Indexes
from fleetdrill.tables.reader import SPARE, DataFile
from fleetdrill.tables.sampling import is_same_rate, usual_step_s

_MOST_SERIES_TESTED = 15
_MOST_PAIRED = 3
_LEAST_ROWS = 3


class Probe(NamedTuple):
    device: str
    channel: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


@dataclass(frozen=True)
class Grouping:
    codes: Indexes  # of each row
    labels: list[tuple[str, ...]]  # of each code

    def split_by(self, codes: Indexes, texts: list[str]) -> "Grouping":
        if len(texts) == 1 or len(self.labels) == 1:
            labels = [(*own, text) for own in self.labels for text in texts]
            return Grouping(self.codes if len(texts) == 1 else codes, labels)
        pairs = self.codes.astype(np.int64) * len(texts) + codes
        if len(self.labels) * len(texts) <= pairs.size:
            is_used = np.bincount(pairs) > 0
            used, recoded = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)
            new = recoded.astype(np.min_scalar_type(used.size))[pairs]
        else:
            used, new = np.unique(pairs, return_inverse=True)
        olds, news = np.divmod(used, len(texts))
        return Grouping(new, [(*self.labels[a], texts[b]) for a, b in zip(olds, news, strict=True)])

    def rows(self) -> list[Indexes]:
        """Those of each code, in the file's order."""
        order = np.argsort(self.codes, kind="stable").astype(np.int32)
        return np.split(order, np.cumsum(np.bincount(self.codes))[:-1])


def grouped_by(table: DataFile, roles: list[str]) -> Grouping:
    grouping = Grouping(np.zeros(table.input.rows, np.uint8), [()])
    for role in roles:
        grouping = grouping.split_by(*table.labels(role))
    return grouping


def find_series(table: DataFile, roles: list[str]) -> tuple[Grouping, list[Probe]]:
    """`roles` are those of device and channel that the file has."""
    grouping, roles = grouped_by(table, roles), list(roles)
    spare = {index: table.labels(SPARE, True, index) for index in table.layout.spare_labels}

    def use(index: int, role: str) -> Grouping:
        name = table.layout.header[index]
        roles.append(role)
        table.input.columns.setdefault(role, []).append(name)
        table.input.unused_columns = [each for each in table.input.unused_columns if each != name]
        table.input.notes.append(f"{name!r} tells series apart; --column channel=none ignores it")
        return grouping.split_by(*spare.pop(index))

    for index in list(spare):
        if "channel" not in roles and _names_the_quantity(table, *spare[index]):
            grouping = use(index, "channel")
    while found := _columns_of_probes(table, grouping, spare):
        for index in found:
            grouping = use(index, "channel" if "device" in roles else "device")

    def joined(labels: tuple[str, ...], wanted: str) -> str:
        return " ".join(t for t, role in zip(labels, roles, strict=True) if t and role == wanted)

    probes = [Probe(joined(each, "device"), joined(each, "channel")) for each in grouping.labels]
    if len(set(probes)) < len(probes):
        raise BadInput("two series would have one name; choose with --column channel=NAME")
    spellings: dict[str, Probe] = {}
    for probe in probes:
        if (other := spellings.setdefault(str(probe).casefold().rstrip("."), probe)) != probe:
            table.input.notes.append(f"{other} and {probe} are spelled differently and stay apart")
    return grouping, probes


def _names_the_quantity(table: DataFile, codes: Indexes, texts: list[str]) -> bool:
    """Whether a column of values says nothing of itself, and these labels do."""
    names = [table.layout.header[index] for index in table.layout.roles.get("value", ())]
    if len(names) != 1 or quantities.names_quantity(names[0]):
        return False
    return bool(np.array(list(map(quantities.is_quantity, texts)))[codes].mean() >= 0.5)


def _columns_of_probes(
    table: DataFile, grouping: Grouping, spare: Mapping[int, tuple[Indexes, list[str]]]
) -> tuple[int, ...]:
    """The first spare column, or failing that pair of them, that splits these series further."""
    finer = {index: grouping.split_by(*labels) for index, labels in spare.items()}
    varied = [index for index in finer if len(finer[index].labels) > len(grouping.labels)]
    if "time" not in table.layout.roles or np.isnan(table.written_times_s("time")).any():
        return ()
    for index in varied:
        if _tells_probes_apart(table, grouping, finer[index]):
            return (index,)
    for first, second in combinations(varied[:_MOST_PAIRED], 2):
        if _tells_probes_apart(table, grouping, finer[first].split_by(*spare[second])):
            return first, second
    return ()


def _tells_probes_apart(table: DataFile, coarse: Grouping, finer: Grouping) -> bool:
    times_s = table.written_times_s("time")
    values = None
    if value_columns := table.layout.roles.get("value"):
        cells = table.cells(value_columns[0])
        values = np.where(np.isnan(cells.plain), cells.codes + 0.001, cells.plain)  # texts too
    votes = []
    for rows in coarse.rows():
        if np.ptp(codes := finer.codes[rows]):
            own = codes, times_s[rows]
            is_doubled = table.needs.counts_doubles and _are_copies(
                *own, None if values is None else values[rows]
            )
            votes.append(not is_doubled and _are_probes(*own))
            if len(votes) == _MOST_SERIES_TESTED:
                break
    return 2 * sum(votes) > len(votes)


def _are_probes(codes: Indexes, times_s: Floats) -> bool:
    """Whether the labels in one series mark probes that ran side by side.

    A status does not: its labels take turns in one steady series.
    """
    order = np.argsort(times_s, kind="stable")
    steps_s, is_switch = np.diff(times_s[order]), np.diff(codes[order]) != 0
    is_tie = is_switch & (steps_s == 0)
    counts = np.bincount(codes)
    largest = [code for code in np.argsort(-counts)[:8] if counts[code] >= _LEAST_ROWS]
    if len(largest) < 2:
        return False
    # How often a label's next row, in time, comes after another label's.
    turns = [is_switch[codes[order][:-1] == code].mean() for code in largest]
    if max(turns) < 0.5:
        return False
    own_steps_s = [np.diff(times_s[codes == code]) for code in largest]
    if is_tie.sum() >= counts[largest[1]] / 2 or all(map(_is_steady, own_steps_s)):
        return True
    # Probes that keep no rate show by being listed one after the other.
    is_listed_apart = np.count_nonzero(np.diff(codes)) < np.count_nonzero(counts)
    return bool(is_listed_apart and not _is_steady(steps_s))


def _are_copies(codes: Indexes, times_s: Floats, values: Floats | None) -> bool:
    """Whether the closest rows of different labels have one value; with no values, one time."""
    order = np.argsort(times_s, kind="stable")
    steps_s, is_switch = np.diff(times_s[order]), np.diff(codes[order]) != 0
    closest_s = np.quantile(steps_s[is_switch], 0.25)
    if values is None:
        return bool(closest_s <= np.quantile(steps_s, 0.9) / 20)
    changes = np.diff(values[order])
    return bool((changes[is_switch & (steps_s < closest_s + 1e-3)] == 0).mean() > 0.9)


def _is_steady(steps_s: Floats) -> bool:
    steps_s = np.abs(steps_s[steps_s != 0])
    usual_s = usual_step_s(steps_s)
    return usual_s is not None and bool(is_same_rate(steps_s, usual_s).mean() >= 0.8)
