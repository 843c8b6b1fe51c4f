"""What a run says on the terminal and in its log."""

from collections.abc import Iterable
from typing import NamedTuple


class LogLine(NamedTuple):
    text: str
    is_warning: bool = False


def warning_line(text: str, indent: str = "") -> LogLine:
    return LogLine(f"{indent}Warning: {text}", is_warning=True)


def as_text(lines: Iterable[LogLine]) -> str:
    return "\n".join(line.text for line in lines)
