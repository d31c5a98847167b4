import json
import re
from pathlib import Path

import pytest

from fleetdrill.drills.drill import Options, run_drill
from fleetdrill.drills.plugins import load_plugins
from fleetdrill.drills.scenario.source import Source
from fleetdrill.errors import BadInput

EXAMPLES = Path(__file__).parents[3] / "examples"
ONE_DEVICE = {"fleet.devices": 1, "firmware.jitter": "0s", "sla.no_loss_for": "1h"}


def virtual(*paths, **settings):
    source = Source("test", {"faults": [{"lasts": "2h"}]}).with_settings(ONE_DEVICE | settings)
    return run_drill(source, Options(plugins=load_plugins(paths))).result


@pytest.fixture
def plugin(tmp_path):
    def write(text):
        (tmp_path / "mine.py").write_text(text)
        return tmp_path / "mine.py"

    return write


def test_the_example_policy_slows_the_start_of_the_drain():
    usual, gentle = virtual(), virtual(EXAMPLES / "slow_start.py")
    assert gentle.verdict == "pass"
    # Its gaps are 16, 8, 4 s and so on, in place of a fraction of a second each.
    assert 29 < gentle.metrics.history_complete_s - usual.metrics.history_complete_s < 32


def test_the_example_policy_obeys_a_pause():
    result = virtual(EXAMPLES / "slow_start.py", **{"backend.tempo": 0})
    assert result.verdict == "fail"
    assert result.metrics.readings_pending > 0


def test_a_policy_that_is_too_slow_fails_the_contract(plugin):
    result = virtual(plugin("def drain_delay_s(backlog): return 3600"))
    assert [c.name for c in result.clauses if c.verdict == "fail"] == ["history_within"]


def test_a_plugin_imports_the_users_backend_package_and_may_print(fleetdrill, tmp_path):
    for folder in ("backend", "drills"):
        (tmp_path / folder).mkdir()
    (tmp_path / "backend" / "__init__.py").write_text("WAIT_S = 1000")
    (tmp_path / "drills" / "policy.py").write_text(
        "from backend import WAIT_S\nprint('hello')\n"
        "def drain_delay_s(backlog): return WAIT_S if backlog.sent == 5 else 0"
    )
    settings = ["--set", "fleet.devices=1", "--plugin", "drills/policy.py"]
    done = fleetdrill("run", "quarterly", "--virtual", *settings, "--json")
    assert (done.returncode, done.stderr) == (0, "hello\n")
    assert 1000 < json.loads(done.stdout)["metrics"]["history_complete_s"] < 1100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "defines neither"),
        ("def (", "mine.py: SyntaxError"),
        ("\nimport absent_module", "mine.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "line 1: SystemExit"),
        ("def drain_delay_s(backlog):\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("def drain_delay_s(backlog): raise SystemExit(0)", "SystemExit"),
        ("def drain_delay_s(backlog): pass", "returned None"),
        ("def drain_delay_s(backlog): return float('nan')", "returned nan"),
        ("def drain_delay_s(backlog): return -1", "returned -1"),
        ("def encode(message): return b''", "[outside]"),
    ],
)
def test_a_faulty_plugin_gets_one_message(plugin, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        virtual(plugin(text))


def test_two_plugins_cannot_supply_the_same_thing():
    with pytest.raises(BadInput, match="both define drain_delay_s"):
        load_plugins([EXAMPLES / "slow_start.py"] * 2)


@pytest.mark.parametrize("stream", ["live", "history"])
def test_an_encoder_must_return_bytes(plugin, drill, mosquitto, stream):
    path = plugin(f"def encode(message): return 'text' if message.stream == {stream!r} else b'x'")
    with pytest.raises(BadInput, match="encode returned str, not bytes"):
        drill(mosquitto.url, plugins=load_plugins([path]))
