from contextlib import closing

import pytest

for module in ("dbos", "apprise", "aiosmtpd"):
    pytest.importorskip(module)

from databases import postgres, postgres_url  # noqa: E402, F401
from scheduling import Mailbox, Scheduler, Webhook  # noqa: E402
from stack import launch  # noqa: E402, F401

SMALL_DRILL = """
fleet.devices = 1
sla.no_loss_for = "2h"
faults = [{ kind = "outage", at = "10m", lasts = "1h" }]
"""
# A drain policy that stops its drill in mid-run for as long as the file `hold` is there.
HELD = """
import os, pathlib, time

def drain_delay_s(backlog):
    pathlib.Path(f"pid-{os.getpid()}").touch()
    while os.path.exists("hold"):
        time.sleep(0.02)
    return 1
"""


@pytest.fixture
def scheduler(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_DRILL)
    (tmp_path / "held.py").write_text(HELD)
    scheduler = Scheduler(tmp_path)
    yield scheduler
    scheduler.kill()


@pytest.fixture
def webhook():
    with closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def mailbox():
    with closing(Mailbox()) as mailbox:
        yield mailbox
