"""What a command shows: its progress, and a message with an exit code in place of a traceback."""

import argparse
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn, Self

from rich.console import Console
from rich.text import Text

from bidsssm.cli.process import tune_process
from bidsssm.core.errors import ExitCode, InputError, StepError, listing

_MOST_PROBLEMS_SHOWN = 50
_FIRST_REMINDER_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 120


class Parser(argparse.ArgumentParser):
    def error(self, message: str, code: ExitCode = ExitCode.USAGE) -> NoReturn:
        # argparse exits with 2, which the BIDS execution specification reserves.
        self.exit(code, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def guarded(work: Callable[[], object]) -> int:
    """Run a command's work and return its exit code."""
    tune_process()
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    handlers = {number: signal.signal(number, interrupt) for number in stops}
    try:
        work()
    except BaseException as error:
        # nipype and imports turn an interruption into errors of their own.
        if received:
            print("\nInterrupted. Run the same command to resume.", file=sys.stderr)
            return 128 + received[0]
        if isinstance(error, InputError):
            return _list_problems(error)
        if not isinstance(error, StepError):
            raise
        print(f"\n{error}", file=sys.stderr)
        return 1
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0


def _list_problems(error: InputError) -> int:
    count = len(error.problems)
    print(f"\nStopped by {count} problem{'s' if count > 1 else ''}:\n", file=sys.stderr)
    for problem in error.problems[:_MOST_PROBLEMS_SHOWN]:
        print(f"  - {problem}", file=sys.stderr)
    if count > _MOST_PROBLEMS_SHOWN:
        print(f"  ... and {count - _MOST_PROBLEMS_SHOWN} more.", file=sys.stderr)
    return min(problem.code for problem in error.problems)


class ConsoleProgress:
    def __init__(self, patience: float = _FIRST_REMINDER_SECONDS) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._status = self._console.status("")
        self._running: dict[str, float] = {}
        self._patience = patience
        self._spoke_at = time.monotonic()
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
            now = time.monotonic()
            spoke_at = self._spoke_at
            pause = min(max(self._patience, reminded_at - spoke_at), _LONGEST_SILENCE_SECONDS)
            if now - max(reminded_at, spoke_at) >= pause:
                self._console.print(self._still_working(now))
                reminded_at = now

    def _still_working(self, now: float) -> str:
        running = self._running.copy()  # the main thread changes it
        steps = [f"{label} ({now - start:.0f} s)" for label, start in running.items()]
        return f"  Still working: {listing(steps, 4)}" if steps else "  Still working"

    def say(self, text: str) -> None:
        self._spoke_at = time.monotonic()
        self._console.print(text)

    def started(self, label: str) -> None:
        self._running[label] = time.monotonic()
        self._status.update(Text("; ".join(self._running)))

    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None:
        seconds = time.monotonic() - self._running.pop(label, time.monotonic())
        self._status.update(Text("; ".join(self._running)))
        took = "cached" if reused else f"{seconds:.1f} s"
        self.say(f"[{number}/{total}] {label} ({took})")
