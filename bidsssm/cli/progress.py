"""A line for each step, and on a terminal a spinner for those that are running."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.text import Text


class ConsoleProgress:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._status = self._console.status("")
        self._running: dict[str, float] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._status.stop()

    def say(self, text: str) -> None:
        self._console.print(text)

    def started(self, label: str) -> None:
        self._running[label] = time.monotonic()
        self._status.update(Text("; ".join(self._running)))

    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None:
        seconds = time.monotonic() - self._running.pop(label, time.monotonic())
        self._status.update(Text("; ".join(self._running)))
        self.say(f"[{number}/{total}] {label} ({'cached' if reused else f'{seconds:.1f} s'})")
