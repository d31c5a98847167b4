"""The layout of the memory that the host shares with a module: `struct shared` in c/board.c."""

from collections.abc import Mapping
from enum import IntEnum
from struct import Struct

RUN, SHARED, TRAP = "board_run_v1", "board_shared", "board_trap"
NEVER_MS = 2**64 - 1


class Event(IntEnum):
    NOTHING = 0
    BOOT = 1
    CONNECTED = 2
    DISCONNECTED = 3
    MESSAGE = 4
    PUBACK = 5
    TIME = 6


# until_ms, utc_ms, event, number, samples, has_coverage
CALL = Struct("<QqIIII")
# now_ms, wake_ms, rtc_at_boot_ms, steps, has_more
ANSWER, ANSWER_AT = Struct("<QQqII"), 32
# random, uptime_at_boot_ms, period_ms, channels, dial_ms, flash_size
HARDWARE, HARDWARE_AT = Struct("<QIIIII"), 64
FLASH_HAS_CHANGED_AT, IMPORT_HAS_FAILED_AT = 92, 94

VALUES_AT, MOST_VALUES = 96, 4096
SETTINGS_AT, SETTINGS_BYTES = VALUES_AT + 4 * MOST_VALUES, 16384
USED_SECTORS_AT = SETTINGS_AT + SETTINGS_BYTES
MESSAGE_AT, MESSAGE_BYTES = USED_SECTORS_AT + 32768, 65536
SHARED_BYTES = MESSAGE_AT + MESSAGE_BYTES


def packed_settings(settings: Mapping[str, str]) -> bytes:
    return "".join(f"{key}\0{value}\0" for key, value in settings.items()).encode()
