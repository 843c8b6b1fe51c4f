"""How a run tells what it is doing."""

from typing import Protocol


class Progress(Protocol):
    def say(self, text: str) -> None: ...

    def started(self, label: str) -> None: ...

    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None: ...
