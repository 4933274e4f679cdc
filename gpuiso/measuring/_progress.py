"""A line of progress on a terminal, for what turns out to take long."""

from __future__ import annotations

import shutil
import sys
import time

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 0.2
_BAR = 20


class Progress:
    def __init__(self, title: str) -> None:
        self._title, self._width = title, 0
        self._start = time.monotonic()
        self._next = self._start + _QUIET_SECONDS

    def show(self, fraction: float) -> None:
        if (now := time.monotonic()) < self._next:
            return
        self._next, fraction = now + _SECONDS_BETWEEN_LINES, min(fraction, 1)
        if sys.stderr is not None and sys.stderr.isatty():
            left = (now - self._start) * (1 - fraction) / fraction
            bar = "#" * round(_BAR * fraction)
            self._write(f"{self._title} [{bar:<{_BAR}}] {fraction:.0%}, {left:.0f} s left")

    def close(self) -> None:
        if self._width:
            self._write("")

    def _write(self, line: str) -> None:
        line = line[: shutil.get_terminal_size().columns - 1]  # A wrapped one could not be erased.
        print(f"\r{line:<{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = max(self._width, len(line))
