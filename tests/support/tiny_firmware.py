"""A firmware that shares nothing with the default one but the board. Its queue is in RAM."""

import json

from fleetdrill.firmware_sim.hardware.firmware import Firmware


class TinyFirmware(Firmware):
    def __init__(self, board, prefix):
        self.board, self.topic = board, f"{prefix}/{board.device_id}"
        self.generation = board.rng.getrandbits(32)
        self.records, self.acked, self.anchor, self.is_online = [], 0, None, False

    def on_boot(self):
        self.board.modem.connect(self.topic, [f"{self.topic}/ack"])

    def on_disconnected(self):
        self.is_online = False
        self.board.call_later(10, self.on_boot)

    def on_connected(self):
        self.board.modem.request_time()

    def on_time(self, utc_ms, error_ms):
        now_ms = (self.board.now_s() - self.board.counter.started_s) * self.board.counter.ms_per_s
        self.anchor, self.is_online = [round(now_ms), utc_ms, error_ms], True

    def on_samples(self, first, counts, has_alert):
        period_ms, row = self.board.period_ms, counts[0].tolist()
        stamps = {"m": first * period_ms, "p": period_ms, "w": self.board.rtc.read_ms()}
        identity = {"v": 1, "g": self.generation, "q": first, "b": 1, "n": first}
        self.records.append(identity | stamps | {"k": 16, "h": len(row), "x": row})
        if self.is_online:
            live = {"v": 1, "generation": self.generation, "boot": 1, "sample": first}
            live |= {"mono_ms": stamps["m"], "wall_ms": stamps["w"], "period_ms": period_ms}
            self.send("live", live | {"anchor": self.anchor, "celsius": [c / 16 for c in row]})
            for record in self.records[self.acked : self.acked + 100]:
                self.send("history", record)

    def on_message(self, topic, payload):
        ack = json.loads(payload)
        if ack["generation"] == self.generation:
            self.acked = ack["next"]

    def send(self, stream, message):
        self.board.modem.publish(f"{self.topic}/{stream}", json.dumps(message).encode())


def tiny_firmware(group, topics):
    return lambda board: TinyFirmware(board, topics.prefix)
