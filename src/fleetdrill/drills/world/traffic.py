"""What a device of the default firmware sends, by arithmetic."""

from dataclasses import dataclass

from fleetdrill.drills.scenario.tables import Group
from fleetdrill.drills.world.designs import config_of
from fleetdrill.firmware_sim.default.encodings import encoding_for
from fleetdrill.firmware_sim.default.live import live_stride
from fleetdrill.wire.topics import Topics


@dataclass(frozen=True)
class Traffic:
    live_per_s: float
    history_per_s: float
    readings_per_s: float
    live_readings_per_s: float
    samples_per_block: int

    @classmethod
    def of(cls, group: Group) -> "Traffic":
        period_s, period_ms = group.sample_every, round(group.sample_every * 1000)
        encoding = encoding_for(config_of(group, Topics("plan")), group.all_channels, period_ms)
        samples = encoding.samples_per_block
        live_per_s = 1 / (live_stride(group.firmware.live_every, period_ms) * period_s)
        history_per_s = encoding.blocks_a_cut / (samples * period_s)
        readings_per_s = group.probes / period_s
        return cls(live_per_s, history_per_s, readings_per_s, live_per_s * group.probes, samples)

    def backlog(self, dark_s: float) -> float:
        """In messages. The one more is the block that was open when the network went."""
        return dark_s * self.history_per_s + 1
