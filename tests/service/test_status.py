import json
from contextlib import closing

import pytest
from traffic import FIRST_SYNC, START_S, batch, block

from fleetdrill.backend.ledger import Batch, FleetSettings
from fleetdrill.backend.urls import create_store
from fleetdrill.service.status import fleet_status
from fleetdrill.wire.blocks import decode_block, encode_binary
from fleetdrill.wire.channels import FAILED_COUNT, Channel


@pytest.fixture
def store(store_url):
    with closing(create_store(store_url, "fleetdrill", FleetSettings())) as store:
        yield store


def half_failed(sequence):
    written = decode_block(block(sequence, [5, FAILED_COUNT / 16], channels=2))
    written.v, written.steps = 2, ((1, 16), (1, 16))
    return encode_binary(written)


def test_a_dead_probes_last_value_stays_with_its_age_and_name(store, store_url, fleetdrill):
    store.commit(Batch(channels={"dev-1": (Channel("air"), Channel("[door]\n", "%"))}), START_S)
    good = block(0, [5, 40], channels=2, anchors=[FIRST_SYNC])
    store.commit(batch(good, *map(half_failed, range(1, 100))), START_S + 6000)
    (device,) = fleet_status(store, ["dev-1"], START_S + 6000, 60).devices
    shown = [(p.name, p.unit, p.celsius, p.age_s, p.has_failed) for p in device.probes]
    assert shown == [("air", "C", 5, 15, False), ("[door]\n", "%", 40, 6000 - 45, True)]
    printed = fleetdrill("status", "--store", store_url).stdout
    assert "channel [door]\\u000a has failed" in printed


def test_a_device_whose_messages_are_all_wrong_is_shown_with_the_reason(
    store, store_url, fleetdrill
):
    store.commit(batch(b"nonsense", b"nonsense", device="new"), START_S)
    reason = store.set_aside()[0].reason
    assert f"new: a history message was set aside at 2026-09-21T14:13:20Z: {reason}" in (
        fleetdrill("status", "--store", store_url).stdout
    )
    (device,) = json.loads(fleetdrill("status", "new", "--store", store_url, "--json").stdout)[
        "devices"
    ]
    assert [each["reason"] for each in device["set_aside"]] == [reason]
