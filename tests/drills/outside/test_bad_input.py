import re

import pytest
from servers import free_port

from fleetdrill.broker.credentials import Credentials
from fleetdrill.drills.outside.roster import read_logins
from fleetdrill.errors import BadInput, CouldNotRun

SINGLE = '{"d": "{device}", "c": "{channel}", "v": "{celsius}"}'
CSV = {"outside.format": "text", "outside.live.payload": "{device},{channel},{time},{value}"}
SPARING = {"faults.0.devices": ["dev-000001"]}


@pytest.fixture
def nowhere():
    return f"mqtt://127.0.0.1:{free_port()}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outside.live.payload": '"{device.__class__}"'}, "unknown placeholder"),
        ({"outside.live.payload": '"{celsius:>9}"'}, "did you mean 'celsius'"),
        ({"outside.live.topic": "{{ 7 * 7 }}"}, "unknown placeholder"),
        ({"outside.live.topic": "a/{device"}, "belongs to no placeholder"),
        ({"outside.live.topic": "a/#"}, "without + or #"),
        ({"outside.live.payload": '{"v": {celsius}}'}, "placeholders go in quotes"),
        ({"outside.live.payload": '["\\ud800", "{celsius}"]'}, "is not JSON"),
        ({"outside.live.payload": '[NaN, "{celsius}"]'}, "NaN is not JSON"),
        ({"outside.live.payload": "[" * 30 + "]" * 30}, "nested"),
        ({"outside.live.payload": '{"v": "{celsius}", "v": 1}'}, "same key twice"),
        ({"outside.live.payload": '{"v": 1}'}, "live.payload: needs {celsius}"),
        ({"outside.live.payload": '"{celsius}"'}, "to tell 3 probes apart"),
        ({"outside.live.topic": "{message}"}, "only history"),
        ({"outside.client_id": "same"}, "client_id: needs {device}"),
        ({"outside.ack.topic": "acks"}, "ack.topic: needs {device}"),
        ({"outside.tempo.topic": "{channel}"}, "only the placeholders"),
        ({"outside.ack.topic": "{device}", "outside.history.payload": SINGLE}, "needs {message}"),
        ({"outside.preset": "thingboard"}, "did you mean 'thingsboard'"),
        ({"outside.preset": "thingsboard"}, "outside.credentials"),
        ({"outside.broker": "mqtt://localhost"}, "only the command line"),
        ({"outside.plugin": "evil.py"}, "only the command line"),
        ({"outside.credentials": "absent.csv"}, "cannot read"),
        ({"outside.devices": ["a"]}, "set fleet.devices = 1"),
        ({"outside.devices": ["a", "a"]}, "twice"),
        *(({"outside.devices": ["a", b]}, "one level of a topic") for b in ("x/y", "#", "$SYS")),
        *(({"outside.devices": ["a", b]}, "printable") for b in ("", "x\0")),
        ({"outside.devices": ["a", "a "]}, "stray spaces"),
        ({"firmware.release_on": "stored"}, "there is no [outside.ack]"),
        ({"outside.history.payload": SINGLE, "firmware.readings_per_message": 9}, "must be 1"),
        ({"backend.max_age": "1h"}, "sets up our backend"),
        ({"outside.will.topic": "gone"}, "needs a payload, or a plugin"),
        ({"outside.will": {"topic": "t", "payload": '"{value}"'}}, "holds no readings"),
        ({"outside.will": {"topic": "{channel}", "payload": "0"}}, "is one message"),
        ({"outside.format": "text", "outside.live.payload": "a\n{value}"}, "should be one line"),
        ({"outside.format": "text", "outside.devices": ["a", "b\\"]}, "line protocol cannot hold"),
        (CSV | {"outside.devices": ["a", "b,c"]}, "'b,c' holds ','"),
        (
            {"fleet.channels": [{"name": "a/b"}], "outside.live.topic": "{device}/{channel}"},
            "the channel 'a/b' cannot be one level",
        ),
        *(
            ({"faults.1.kind": kind}, f"faults.1: a drill cannot inject {kind}")
            for kind in ("broker_restart", "backend_crash", "backend_slow", "backend_restore")
        ),
        (SPARING | {"faults.1.kind": "excursion"}, "faults.1 on dev-000002: the outage spares"),
        ({"faults.1": {"kind": "message_loss", "lasts": "1m"}}, "no message is sent until then"),
    ],
)
def test_a_scenario_is_refused_before_any_connection(drill, nowhere, settings, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        drill(nowhere, settings)


def test_an_absent_broker_is_not_a_verdict(drill, nowhere):
    with pytest.raises(CouldNotRun, match="connection refused"):
        drill(nowhere)


def test_only_the_command_line_names_the_broker(fleetdrill):
    done = fleetdrill("run", "quarterly", "--set", "outside.preset=json")
    assert done.returncode == 2
    assert "run it with --broker URL" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "device,user,password\n007,u,p;w\n",
        '\ufeffOur fridges\r\n\r\nDevice ID;Site;User name;PASSWORD;\r\n;;;\r\n007;x;u;"p;w";\r\n',
        "token\tdevice\tpassword\ru \t007\tp;w",
    ],
)
def test_logins_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "logins").write_bytes(text.encode())
    assert read_logins(tmp_path / "logins") == {"007": Credentials("u", "p;w")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,s3cret\n", "has no header"),
        ("device,token\n", "no devices"),
        ("device,token\na,s3cret,s3cret\n", "line 2: more cells"),
        ("device,token\na,s3cret\n\na,s3cret\n", "line 4: this device has an earlier line"),
        ("device,token\ns3cret\n", "line 2: needs a device"),
        ("device,user,token\na,b,s3cret\n", "two columns mean the same"),
        ("device,cert_file,password\na,b,s3cret\n", "a password needs a user"),
    ],
)
def test_a_bad_file_of_logins_is_named_by_line_and_never_quoted(tmp_path, text, message):
    (tmp_path / "logins").write_text(text)
    with pytest.raises(BadInput, match=message) as refusal:
        read_logins(tmp_path / "logins")
    assert "s3cret" not in str(refusal.value)
