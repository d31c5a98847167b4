"""What a device printed, and what the board has to say about it, over all its boots."""

from collections import Counter, deque

_LONGEST_LINE_BYTES = 240


class Console:
    __slots__ = ("_unfinished", "firsts", "lines", "mistakes", "printed")

    def __init__(self, kept_lines: int) -> None:
        # The newest lines, each with the drill's time.
        self.lines: deque[tuple[float, bytes]] = deque(maxlen=kept_lines)
        self.printed = 0
        # For each kind of mistake: how often it was made, and when and how the first was.
        self.mistakes: Counter[str] = Counter()
        self.firsts: dict[str, tuple[float, str]] = {}
        self._unfinished = b""

    def write(self, at_s: float, text: bytes) -> None:
        *whole, rest = (self._unfinished + text).split(b"\n")
        self._unfinished = rest[:_LONGEST_LINE_BYTES]
        self.lines += [(at_s, line[:_LONGEST_LINE_BYTES].rstrip(b"\r")) for line in whole]
        self.printed += len(whole)

    def remark(self, at_s: float, text: str) -> None:
        if self._unfinished:
            self.write(at_s, b"\n")
        self.lines.append((at_s, f"[board] {text}".encode()))
        self.printed += 1
