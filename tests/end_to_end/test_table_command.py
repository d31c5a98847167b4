import shlex
import sys
import time
from threading import Event

import pytest

from fleetdrill.end_to_end.snapshots import Exports
from fleetdrill.end_to_end.table_command import CommandFailed, TableCommand
from fleetdrill.tables.options import Needs, TableOptions


def test_it_gets_the_runs_id_and_no_shell(tmp_path):
    TableCommand("--x", "echo '{run}  {other}' $HOME ; true", 60).print_to(
        tmp_path / "out", "r1", Event()
    )
    assert (tmp_path / "out").read_text() == "r1  {other} $HOME ; true\n"


def test_one_that_hangs_is_stopped(tmp_path):
    command = shlex.join([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    with pytest.raises(CommandFailed, match=r"--x \(python.*\) hung, and was stopped after 200 ms"):
        TableCommand("--x", command, 0.2).print_to(tmp_path / "out", "r1", Event())


def test_a_row_arrived_between_the_last_export_without_it_and_the_first_with_it(tmp_path):
    store, from_s = tmp_path / "store", time.time()
    command = TableCommand("--x", f"cat {store}", 60)
    needs = Needs(("device", "time", "value"))
    exports = Exports(command, tmp_path / "export.txt", needs, TableOptions(), "r1", {"A"}, from_s)

    def export(*rows):
        lines = (f"A,2026-01-01T00:00:{second}Z,{value}\n" for second, value in rows)
        store.write_text("device,time,value\n" + "".join(lines))
        return exports.take(Event())

    first, second = export((30, 4)), export((30, 4))
    # The same time with another value is a clock that was reset, and so a new row.
    last = export((15, 4), (30, 4), (30, 5))
    earliest_s, latest_s = last.arrived_between_s
    assert earliest_s.tolist() == [second.began_s, from_s, second.began_s]
    assert latest_s.tolist() == [last.ended_s, first.ended_s, last.ended_s]
