import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fleetdrill.checks.result import Outcome
from fleetdrill.checks.run_folder import JUNIT, REPORT, RunFolder
from fleetdrill.cli.saved_drill import drill_and_save
from fleetdrill.drills.drill import Options
from fleetdrill.drills.scenario.source import Source
from fleetdrill.reports.result_report import write_report

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="session")
def hostile():
    return "<img src=x id=planted>\"'&amp;</title><script>alert(1)</script>{{7*7}}[red]"


@pytest.fixture(scope="session")
def drill(tmp_path_factory):
    """Runs five devices through an outage of an hour, and gives the run's folder."""

    def run(settings=None, name="depot", trials=True):
        table = {"fleet": {"devices": 5}, "faults": [{"kind": "outage", "lasts": "1h"}]}
        source = Source(name, table).with_settings({"sla.no_loss_for": "2h", **(settings or {})})
        folder = tmp_path_factory.mktemp("run")
        drill_and_save(source, Options(trials=trials), folder)
        return folder

    return run


@pytest.fixture(scope="session")
def passing_run(drill):
    return drill()


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """Writes a run's report into a new folder."""

    def write(run_dir, details=None, result=None):
        run, folder = RunFolder(run_dir), tmp_path_factory.mktemp("report")
        reports = shutil.ignore_patterns(REPORT, JUNIT)
        shutil.copytree(run_dir, folder, ignore=reports, dirs_exist_ok=True)
        write_report(Outcome(result or run.result(), details or run.details()), folder)
        return folder

    return write


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    # Playwright's event loop would get in the way of a drill's, were both on one thread.
    with ThreadPoolExecutor(1) as thread:
        playwright = thread.submit(api.sync_playwright().start).result()
        chromium = thread.submit(playwright.chromium.launch, executable_path=path, args=QUIET)
        yield lambda work: thread.submit(work, chromium.result()).result()
        thread.submit(playwright.stop).result()


@pytest.fixture
def view(browser):
    """What Chromium shows of a folder's report, once it has passed what every report must."""
    reading = (Path(__file__).parent / "read_page.js").read_text("utf-8")

    def look(folder, name="report.html"):
        url, requests, complaints = (folder / name).as_uri(), [], []

        def visit(chromium):
            with chromium.new_context(offline=True) as context:
                page = context.new_page()
                page.on("request", lambda request: requests.append(request.url))
                for event in ("console", "pageerror", "dialog"):
                    page.on(event, lambda complaint: complaints.append(str(complaint)))
                page.goto(url)
                shown = page.evaluate(reading)
                page.set_viewport_size({"width": 360, "height": 740})
                return shown, page.evaluate("document.documentElement.scrollWidth")

        shown, phone_width = browser(visit)
        assert complaints == []
        assert requests == [url]
        assert shown["foreign"] == 0
        assert phone_width == 360
        return shown

    return look
