"""Seeded damages to a good export, each beyond the contract's tolerance. None may pass.

    python benchmarks/export_damages.py [DAMAGES] [FIRST_SEED]

`audit` gets every kind. `sla` gets the rows that were dropped or doubled in the outage.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from export_agreement import drill_and_export

from fleetdrill.checks.contract import Contract
from fleetdrill.exports.sla.fleet import judge_fleet
from fleetdrill.exports.sla.outages import Outage, Outages

OUTAGE = {"kind": "outage", "at": "30m", "lasts": "3h"}
EXCURSION = {"kind": "excursion", "at": "1h", "lasts": "30m"}
FLEETS = (
    {"fleet": {"devices": 2}, "faults": [OUTAGE]},
    {"fleet": {"devices": 3, "probes": 1, "sample_every": "30s"}, "faults": [OUTAGE, EXCURSION]},
    {"fleet": {"devices": 2, "probes": 2, "sample_every": "5s"}, "faults": [OUTAGE]},
)
COLUMNS = ("measured_s", "received_s", "sequence", "run", "error_s", "row_numbers")


class Table:
    """An export's columns, to be damaged."""

    def __init__(self, export, rng, outage):
        self._export, self.rng, self.outage = export, rng, outage
        self.columns = {name: getattr(export, name).copy() for name in COLUMNS}
        self.columns["value"] = export.members[0].values.copy()
        self.columns["member"] = np.zeros(export.input.rows, int)
        for number, member in enumerate(export.members):
            self.columns["member"][member.rows] = number
        self.period_s = float(np.median(np.diff(export.measured_s[export.members[0].rows])))

    def __getitem__(self, name):
        return self.columns[name]

    def pick(self):
        """Some of the outage's rows: one, a stretch, a scattering, or one in every few."""
        rng, members = self.rng, self._export.members
        member = members[rng.integers(len(members))]
        times_s = self["measured_s"][member.rows]
        inside = member.rows[(times_s > self.outage[0] + 1) & (times_s < self.outage[1] - 1)]
        first = rng.choice([0, len(inside) - 1, *rng.integers(len(inside), size=4)])
        count = int(len(inside) ** rng.random())
        return [
            inside[first : first + 1],
            inside[first : first + count],
            rng.choice(inside, count, replace=False),
            inside[first :: rng.integers(2, 5)][:count],
            inside[:: rng.integers(1, 4)],
        ][rng.integers(5)]

    def keep(self, rows):
        self.columns = {name: column[rows] for name, column in self.columns.items()}

    def number_as_sent(self):
        for member in range(len(self._export.members)):
            (rows,) = (self["member"] == member).nonzero()
            self["sequence"][rows[self["measured_s"][rows].argsort()]] = np.arange(len(rows))

    def as_export(self, without):
        members = [
            replace(member, rows=(self["member"] == number).nonzero()[0], values=self["value"])
            for number, member in enumerate(self._export.members)
        ]
        columns = {name: None if name in without else self[name] for name in COLUMNS}
        return replace(self._export, members=members, **columns)


def dropped(table):
    table.keep(np.delete(np.arange(len(table["value"])), table.pick()))


def doubled(table):
    """At the same time, or a little apart."""
    count, rng = len(table["value"]), table.rng
    table.keep(np.append(np.arange(count), table.pick()))
    apart_s = rng.choice([0, 0.001, 1, table.period_s * rng.uniform(0, 0.5)])
    table["measured_s"][count:] += apart_s * rng.choice([-1, 1])


def swapped_for_a_copy(table):
    """A row is lost, and a near one with the same value is doubled."""
    row = table.pick()[0]
    (alike,) = (
        (table["member"] == table["member"][row]) & (table["value"] == table["value"][row])
    ).nonzero()
    other = alike[np.abs(alike - row).argsort()[:2][-1]]
    rows = np.arange(len(table["value"]))
    table.keep(np.append(np.delete(rows, row), other if other != row else rows[0]))
    table["measured_s"][-1] += table.rng.choice([0, 0.001, 1])


def shifted(table):
    rng = table.rng
    by_s = rng.choice([rng.uniform(62, 200), 75, 90, 3600, 86400, 26 * 365 * 86400])
    rows = table.pick() if rng.random() < 0.8 else slice(None)
    table["measured_s"][rows] += by_s * rng.choice([-1, 1])


def altered(table):
    rng, rows = table.rng, table.pick()
    table["value"][rows] += rng.choice([0.001, 1 / 16, 1, 100]) * rng.choice([-1, 1])


def stamped_on_arrival(table):
    rows = table.pick() if table.rng.random() < 0.5 else np.arange(len(table["value"]))
    rows = np.union1d(rows, (table["received_s"] - table["measured_s"]).argmax())
    table["measured_s"][rows] = table["received_s"][rows]


def cut_short(table):
    """The file ends early, or was made before everything had arrived."""
    rng = table.rng
    keys = [np.arange(len(table["value"])), table["received_s"], table["measured_s"]]
    key = keys[rng.integers(3)]
    table.keep(key < np.quantile(key, rng.choice([rng.uniform(0.1, 1), 0.999, 1])))


DAMAGES = dropped, doubled, swapped_for_a_copy, shifted, altered, stamped_on_arrival, cut_short
SHAPES = (), ("error_s",), ("run", "error_s"), ("sequence", "run", "error_s"), ("sequence", "run")


def good_exports():
    for seed, fleet in enumerate(FLEETS):
        scenario = {"seed": seed, "sla": {"no_loss_for": "3h"}, **fleet}
        with tempfile.TemporaryDirectory() as folder:
            _, truths, audit, export = drill_and_export(scenario, Path(folder))
        yield audit, export, Outages(Outage(*truths[0].absences[0]), {}, True)


def verdicts(good, damage, rng, without):
    audit, export, outages = good
    table = Table(export, rng, outages.whole_fleet)
    damage(table)
    yield "audit", audit.judge(table.as_export(without)).result.verdict
    if damage in (dropped, doubled, swapped_for_a_copy, undamaged):
        if rng.random() < 0.5:
            table.number_as_sent()
        yield "sla", judge_fleet(table.as_export(without), outages, Contract()).result.verdict


def undamaged(table):
    """Shows that the others fail for their damage alone."""


def main(count=1000, first=0):
    goods, tally, wrong = list(good_exports()), Counter(), 0
    for good in goods:
        for without in SHAPES:
            found = dict(verdicts(good, undamaged, np.random.default_rng(0), without))
            assert set(found.values()) == {"pass"}, (found, without)
    for seed in range(first, first + count):
        rng, damage = np.random.default_rng(seed), DAMAGES[seed % len(DAMAGES)]
        good, without = goods[rng.integers(len(goods))], SHAPES[rng.integers(len(SHAPES))]
        for command, verdict in verdicts(good, damage, rng, without):
            tally[command, damage.__name__, verdict] += 1
            if verdict == "pass":
                wrong += 1
                print(f"seed {seed}: {command} passes rows {damage.__name__}, without {without}")
    for (command, name), own in groupby(sorted(tally), lambda key: key[:2]):
        print(f"{command:6}{name:20}", ", ".join(f"{tally[key]} {key[2]}" for key in own))
    print(f"{wrong} of {count} damages pass")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
