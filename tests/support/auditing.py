"""Auditing a file, or rows, against a run's folder without the command line."""

import csv
import io
from datetime import datetime, timedelta

from fleetdrill.checks.run_folder import RunFolder, write_outcome
from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.scenario.source import Source
from fleetdrill.exports.audit.fleet import Audit
from fleetdrill.service import export as own_export
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.readings import read_export


def audit_file(folder, export, contract=None, tolerance=None, **given):
    run = RunFolder(folder)
    audit = Audit(run.drill(), run.truth(), contract, tolerance)
    return audit.judge(read_export(export, audit.needs, TableOptions()), **given).result


def write_rows(path, rows, columns=None):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns or rows[0], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def moved(row, seconds, column="time"):
    later = datetime.fromisoformat(row[column]) + timedelta(seconds=seconds)
    return row | {column: later.isoformat()}


class Drilled:
    """A drill in a folder, and the rows of its own export."""

    def __init__(self, folder, scenario, trials=False):
        outcome = run_drill(Source("test", scenario), Options(folder=folder, trials=trials))
        write_outcome(outcome, folder)
        store, text = RunFolder(folder).store(), io.BytesIO()
        own_export.write_csv(own_export.stored_series(store), own_export.STORE_COLUMNS, text)
        store.close()
        self.folder, self.result = folder, outcome.result
        self.rows = list(csv.DictReader(io.StringIO(text.getvalue().decode())))

    def audit(self, rows=None, columns=None, **options):
        export = write_rows(self.folder / "theirs.csv", rows or self.rows, columns)
        return audit_file(self.folder, export, **options)


def verdicts(result, *names):
    by_name = {clause.name: clause.verdict for clause in result.clauses}
    return tuple(by_name[name] for name in names)
