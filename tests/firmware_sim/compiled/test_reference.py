"""The reference firmware keeps the protocol and the contract."""

import re

import msgspec
import pytest
from compiled import EXAMPLE, Played, built, reference, source_of
from drilling import fault
from manual import ROOT

from fleetdrill.drills.scenario.source import Source
from fleetdrill.drills.world.network import Route
from fleetdrill.firmware_sim.hardware.flash import SECTOR_BYTES

VECTORS = r"""
static Block example = {0xa1b2c3d4, 7, 2, 120, 15000, 1800000, 1790236440000, 5, 2, 1,
    {{5000, 1790234645000, 253}}, {{1, 16}, {1, 16}}, {64, 80, 65, 80, 65, 80, 63, 80, 66, 80}};
static Block version_2 = {7, 0, 1, 0, 15000, 0, 0, 2, 2, 0, {{0}}, {{1, 16}, {1, 10}},
    {64, 455, FAILED_COUNT, 456}, true};
static void show(const Block *block) {
    uint8_t bytes[MAX_BLOCK_SIZE];
    for (uint32_t i = 0, size = block_encode(block, bytes); i < size; i++) printf("%02x", bytes[i]);
    puts("");
}
void fw_boot(void) {
    show(&example);
    show(&version_2);
    example.channels = example.samples = 1, example.anchor_count = 0, example.counts[0] = -400;
    show(&example);
    example.samples = 3;
    memcpy(example.counts, (int16_t[]){32767, -32768, 0}, 6);
    show(&example);
    printf("%f\n", id_fraction("dev-000001"));
}
void fw_sample(const float *values, uint32_t channels) {}
"""


def test_its_blocks_are_the_protocol_s_test_vectors():
    page = (ROOT / "docs" / "protocol.md").read_text("utf-8")
    examples = [
        "".join(line.split("  ")[0].replace(" ", "") for line in text.splitlines())
        for text in re.findall(r"```text\n(0[12] .*?)```", page, re.S)
    ]
    tails = re.findall(r"^\| `[-\d ]+` \| `([\da-f ]+)` \|", page, re.M)
    vectors = [examples[0][:78] + tail.replace(" ", "") for tail in tails]
    code = "".join(f'#include "{EXAMPLE / name}"\n' for name in ("block.c", "jitter.c")) + VECTORS
    printed = Played(source_of(built(code), sla__history_within="1s")).printed()
    assert printed == [*examples, *vectors, "0.642594"]


def quarterly(**settings):
    changes = {"firmware.binary": reference(), "fleet.devices": 10, "faults.1.devices": 1}
    return Source.find("quarterly").with_settings(changes | settings)


def test_it_passes_the_quarterly_drill_and_its_trials_the_same_each_time():
    first, second = (Played(quarterly(), trials=True) for _ in range(2))
    assert {clause.verdict for clause in first.result.clauses} == {"pass"}
    first.result.run_id = second.result.run_id
    assert msgspec.json.encode(first.result) == msgspec.json.encode(second.result)


def test_it_passes_over_real_mqtt():
    played = Played(quarterly(**{"faults.0.lasts": "1h"}), route=Route(virtual=False))
    assert not played.failed
    assert played.clauses["no_loss"].verdict == "pass"


@pytest.mark.parametrize(
    ("rotten_bytes", "boots"),
    [(2, range(3, 4)), (40, range(SECTOR_BYTES, 2 * SECTOR_BYTES))],
    ids=["mended", "past mending"],
)
def test_it_reuses_no_number_when_the_newest_sector_s_headers_rot(rotten_bytes, boots):
    def rot(device):
        flash = device.settled_flash()
        newest = max(flash.used_sectors())
        assert newest > 0
        cells = bytearray(flash.read(newest, 0, SECTOR_BYTES))
        for turn in range(rotten_bytes):
            cells[turn % 2 * 28 + turn // 2 + turn % 2] ^= 1 << turn % 8
        flash.erase(newest)
        flash.program(newest, 0, bytes(cells).rstrip(b"\xff"))

    class Rotted(Played):
        def _keep(self, world):
            super()._keep(world)
            world.loop.call_at(6030, rot, world.devices[0])

    cuts = fault("power_cut", "97m", "1m", every="3m", times=2)
    played = Rotted(source_of(reference(), cuts, fleet__devices=1, fleet__sample_every="1s"))
    assert played.clauses["no_loss"].verdict == "pass"
    *_, boot = re.findall(r"^boot (\d+)", "\n".join(played.printed()), re.M)
    assert int(boot) in boots


CHANNELS = [
    {"name": 'air "A"', "unit": "C", "step": 0.1, "low": 2, "high": 8},
    {"name": "battery", "unit": "V", "step": 0.003},
]


@pytest.mark.parametrize(
    "story",
    [
        [fault("outage"), fault("backend_restore", "90m", "1m", backup_age="1h")],
        [fault("outage"), fault("probe_failure", "5m", "20m", probe=1)],
        [fault("flash_wear", "1m", "1s", share=0.5), fault("outage", "10m", "20h")],
        [fault("outage"), fault("message_loss", "70m", "20m", rate=0.3)],
        [fault("outage"), fault("power_cut", "12m", "1m", during="write", every="9m", times=5)],
    ],
)
def test_it_loses_nothing(story):
    played = Played(source_of(reference(), *story, fleet__channels=CHANNELS))
    assert played.clauses["no_loss"].verdict == "pass"
    assert played.result.metrics.max_time_error_s < 10
    assert "set aside" not in played.notes
    assert "illegal" not in played.notes


def test_it_declares_what_it_overwrote_and_sends_the_rest():
    source = source_of(reference(), fault("outage", "10m", "40h"), firmware__flash_size="12KiB")
    played = Played(source.with_settings({"fleet.devices": 1, "sla.history_within": "20m"}))
    assert [line for line in played.printed() if line.endswith("gone: overwritten")]
    assert 0 < played.figures[0].lost < played.figures[0].stored * 2
