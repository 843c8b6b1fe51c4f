"""A line for each finished step, and a sign of life in between: a spinner, or a line in a log."""

import threading
import time
from typing import Self

from rich.console import Console
from rich.text import Text

from bidsssm.core.errors import listing

_FIRST_REMINDER_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 120


class ConsoleProgress:
    def __init__(self, patience: float = _FIRST_REMINDER_SECONDS) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._status = self._console.status("")
        self._running: dict[str, float] = {}
        self._patience, self._spoke_at = patience, time.monotonic()
        self._ended = threading.Event()
        self._reminder = threading.Thread(target=self._remind, daemon=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        else:
            self._reminder.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._status.stop()

    def _remind(self) -> None:
        """The longer the wait, the rarer the lines."""
        reminded_at = self._spoke_at
        while not self._ended.wait(self._patience / 10):
            now, spoke_at = time.monotonic(), self._spoke_at
            pause = min(max(self._patience, reminded_at - spoke_at), _LONGEST_SILENCE_SECONDS)
            if now - max(reminded_at, spoke_at) >= pause:
                steps = [
                    f"{label} ({now - at:.0f} s)" for label, at in self._running.copy().items()
                ]
                self._console.print("  Still working" + f": {listing(steps, 4)}" * bool(steps))
                reminded_at = now

    def say(self, text: str) -> None:
        self._spoke_at = time.monotonic()
        self._console.print(text)

    def started(self, label: str) -> None:
        self._running[label] = time.monotonic()
        self._status.update(Text("; ".join(self._running)))

    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None:
        seconds = time.monotonic() - self._running.pop(label, time.monotonic())
        self._status.update(Text("; ".join(self._running)))
        self.say(f"[{number}/{total}] {label} ({'cached' if reused else f'{seconds:.1f} s'})")
