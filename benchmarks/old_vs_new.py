"""Draw the README's picture from two finished runs. It needs Playwright, and Chromium on PATH.

fleetdrill run september-legacy --virtual --out runs/old
fleetdrill run september --virtual --out runs/new
python benchmarks/old_vs_new.py runs/old runs/new docs/old-vs-new.png
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from fleetdrill.checks.run_folder import RunFolder
from fleetdrill.errors import BadInput
from fleetdrill.reports.figures import show_metric
from fleetdrill.reports.over_time import RunRecord, over_time_section
from fleetdrill.reports.page import Banner, HtmlPage, Section, write_page
from fleetdrill.units import show_duration

STYLE = """
body { padding: 1.2rem 1.4rem .4rem; }
h1 { font-size: 1.45rem; }
.subtitle { margin-bottom: .6rem; }
.kind, h2, footer, figcaption small { display: none; }
.banner { padding: .55rem .8rem; }
.banner p, .banner .badge { font-size: .95rem; }
.charts { gap: .7rem 2rem; }
"""


def banner(run: RunRecord) -> Banner:
    metrics = run.result.metrics
    live = show_metric("live_visible_s", metrics.live_visible_s)
    history = show_metric("history_complete_s", metrics.history_complete_s)
    figures = f"live after {live}, history after {history}, {metrics.stale_alarms:,} stale alarms"
    return Banner(run.result.verdict, f"{run.label}: {figures}")


def picture_page(runs: list[RunRecord]) -> HtmlPage:
    devices, outage_s = len(runs[0].details.devices), runs[0].result.metrics.longest_outage_s
    charts = [chart for chart in over_time_section(runs).charts if "recovery" in chart.caption]
    return HtmlPage(
        "Comparison",
        f"{devices:,} emulated devices come back after {show_duration(outage_s)}",
        "Time runs from the network's return. A line ends where its drill did.",
        [banner(run) for run in runs],
        [Section("The recovery", charts=charts[:4])],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the old design against the new.")
    for name in ("old", "new", "picture"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        parser.error("chromium is not on PATH")
    sides = (RunFolder(given.old), "Old design"), (RunFolder(given.new), "New design")
    try:
        old, new = (RunRecord(run.result(), run.details(), label) for run, label in sides)
    except BadInput as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 880, "height": 400}, device_scale_factor=1.5)
        page.goto(write_page(picture_page([old.as_the_first_of_two(), new]), Path(folder)).as_uri())
        page.add_style_tag(content=STYLE)
        page.screenshot(path=given.picture, full_page=True)


if __name__ == "__main__":
    main()
