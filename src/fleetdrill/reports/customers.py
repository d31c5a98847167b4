"""A result cut into one for each customer, with nothing of the others in it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from fleetdrill.checks.figures import DeviceFigures
from fleetdrill.checks.result import Details, HashedFile, Outcome, Result
from fleetdrill.checks.run_folder import CUSTOMERS
from fleetdrill.reports.provenance import files_of

_LONGEST_FILE_NAME = 50


def document_names(result: Result) -> dict[str, str]:
    """For each customer a path in the result's folder, distinct on any file system."""
    names: dict[str, str] = {}
    taken = set()
    for each in result.customers:
        stem = re.sub(r"\W+", "-", each.customer.casefold())[:_LONGEST_FILE_NAME].strip("-")
        stem = stem or "customer"
        candidates = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        taken.add(free := next(name for name in candidates if name not in taken))
        names[each.customer] = f"{CUSTOMERS}/{free}.html"
    return names


def customer_outcomes(outcome: Outcome) -> Iterator[Outcome]:
    """Each is built up from nothing, so that a field added to `Result` cannot leak."""
    result, details = outcome
    figures: defaultdict[str, list[DeviceFigures]] = defaultdict(list)
    for device in details.devices:
        figures[device.group].append(device)
    # A file's name can be another customer's.
    files = [HashedFile(file.role, "", file.sha256) for file in files_of(result)]
    for each in result.customers:
        assert each.metrics
        devices = {device.device for device in figures[each.customer]}
        own = Result(
            kind=result.kind,
            verdict=each.verdict,
            caveats=each.caveats,
            clauses=each.clauses,
            metrics=each.metrics,
            devices=each.devices,
            groups=[],
            findings=[finding for finding in result.findings if finding.device in devices],
            version=result.version,
            name="Outage report",
            contract=result.contract,
            files=files,
            title=result.title,
            customer=each.customer,
            made_at=result.made_at,
            completeness=result.completeness,
            problems=[problem for problem in result.problems if problem.device in devices],
        )
        yield Outcome(own, Details(None, figures[each.customer]))
