import pytest
from drilling import Tap, drill, fault

from fleetdrill.wire.messages import decode_live


def heard_live(tap):
    return [(at_s, decode_live(data)) for at_s, topic, data in tap.heard if topic.endswith("live")]


@pytest.mark.parametrize(("live_every", "stride"), [("15s", 1), ("75s", 5), ("10m", 40)])
def test_each_live_message_goes_once_as_its_sample_is_taken(live_every, stride):
    firmware = {"live_every": live_every}
    done = drill(fault("outage", at="1h"), devices=1, firmware=firmware, prepare=(tap := Tap()))
    sampler = done.world.devices[0].boots[0].sampler
    _, *before = [(at_s, live) for at_s, live in heard_live(tap) if at_s < 3600]
    samples = [live.sample for _, live in before]
    assert samples == list(range(samples[0], 240, stride))
    for at_s, live in before:
        assert 0 < at_s - sampler.time_of(live.sample) < 1


@pytest.mark.parametrize("kind", ["outage", "power_cut"])
def test_messages_made_ahead_die_with_their_connection(kind):
    drill(fault(kind, lasts="20s"), devices=1, prepare=(tap := Tap()))
    identities = [(live.boot, live.sample) for _, live in heard_live(tap)]
    assert not [at_s for at_s, _ in heard_live(tap) if 600 < at_s < 620]
    assert identities == sorted(set(identities))


def test_no_live_message_is_sent_for_a_sample_that_was_never_taken():
    slow_to_finish = {"tempo": 0.01, "tempo_busy": 0.01}
    done = drill(fault("outage"), devices=1, backend=slow_to_finish, prepare=(tap := Tap()))
    assert done.world.loop.time() > done.ending.at_s + 15
    assert heard_live(tap)[-1][1].sample == done.world.devices[0].boots[0].sampler.end - 1
