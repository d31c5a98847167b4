import json
import re

import pytest
from gateways import write_toml

from fleetdrill.drills.gateway.payloads import PayloadTemplate, Tokens
from fleetdrill.drills.gateway.program import fill, find_executable, read_program
from fleetdrill.drills.gateway.ready_files import ready_texts
from fleetdrill.drills.outside.message import Message, Sample
from fleetdrill.errors import BadInput

SAMPLE = Message("run", "dev", "live", 0, 0, 0, 1000, 0, [Sample(0, 5000, 0, [4.5, 6.0])])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"command": "mosquitto -c x"}, "command: should be a valid list"),
        ({"command": []}, "command"),
        ({"command": ["a\0"]}, "NUL"),
        ({"feed": "http"}, "feed"),
        ({"hold": 150}, "with a unit"),
        ({"hold": "0s"}, "hold"),
        ({"hodl": "1s"}, "did you mean 'hold'"),
        ({"payload": '{"c": "{celsius}"}'}, "needs {token}"),
        ({"payload": '{"id": "{token}", "c": "{celcius}"}'}, "did you mean 'celsius'"),
        ({"payload": "{token} {celsius}"}, 'format = "text"'),
        ({"payload": "{token} }", "format": "text"}, "'{token} }' has a brace"),
        ({"payload": "{token}\n1", "format": "text", "feed": "stdin"}, "one line"),
        ({"topic": "a/#"}, "topic"),
        ({"upstream_topic": "a/#/b"}, "MQTT filter"),
        ({"env": {"A=B": "1"}}, "environment variable"),
        *(
            ({"files": {name: ""}}, "inside {dir}")
            for name in ("../x", "/etc/x", "a/../../x", "", ".", "{dir}/../x", "{dir}x", "{dir}//x")
        ),
    ],
)
def test_a_wrong_key_is_named(keys, said, tmp_path):
    file = write_toml(tmp_path / "p.toml", {"command": ["true"]} | keys)
    with pytest.raises(BadInput, match=re.escape(said)):
        read_program(file)


def test_only_the_four_placeholders_are_filled():
    values = {"device": "{dir}", "dir": "/d", "relay_port": 1, "feed_port": 2}
    text = "{device} {dir} {{relay_port}} {feed_port} {token} {} ${HOME}"
    assert fill(text, values) == "{dir} /d {1} 2 {token} {} ${HOME}"


def test_a_relative_command_may_be_beside_the_program_file(tmp_path):
    (tmp_path / "run").touch(0o700)
    found = find_executable("./run", tmp_path / "copy", tmp_path / "p.toml", "")
    assert found == str(tmp_path / "run")


@pytest.mark.parametrize(
    ("payload", "is_json", "wanted"),
    [
        ('{"i": "{token}", "c": ["{celsius}"]}', True, [b'{"i":"A","c":[4.5,6.0]}']),
        ('["{token}", "{celsius}"]', True, [b'["A",4.5]', b'["B",6.0]']),
        ("{token} {time_s}", False, [b"A 5"]),
    ],
)
def test_each_message_has_a_token_of_its_own(payload, is_json, wanted):
    template = PayloadTemplate("t/{device}", payload, is_json)
    assert list(template.render(SAMPLE, iter([b"A", b"B"]))) == [("t/dev", p) for p in wanted]
    assert template.messages_a_sample(2) == len(wanted)


def test_tokens_are_found_anywhere_and_only_by_their_own_run():
    ours, theirs = Tokens(), Tokens()
    batch = json.dumps({"batch": [json.dumps([ours.of(3, n).decode()]) for n in (7, 500_000)]})
    payload = b"\xff" + batch.encode() + theirs.of(3, 8)
    assert ours.found_in(payload) == {(3, 7), (3, 500_000)}


@pytest.mark.parametrize("name", ready_texts())
def test_a_ready_file_is_whole(name, tmp_path):
    (file := tmp_path / "p.toml").write_text(ready_texts()[name])
    program = read_program(file)
    words = [*program.command, *(program.setup or ())]
    named = {word for word in words if re.fullmatch(r"\w+\.(py|c|js|json|conf)", word)}
    assert named
    assert named <= set(program.files)
