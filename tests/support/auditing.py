"""Auditing a file against a run's folder, without the command line."""

from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.exports.audit.fleet import Audit
from fleetdrill.tables.options import TableOptions
from fleetdrill.tables.readings import read_export


def audit_file(folder, export, contract=None, tolerance=None, **given):
    run = RunFolder(folder)
    audit = Audit(run.drill(), run.truth(), contract, tolerance)
    return audit.judge(read_export(export, audit.needs, TableOptions()), **given).result
