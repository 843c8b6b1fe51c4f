"""How every command ends: an exit code, and a message in place of a traceback."""

import argparse
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from bidsssm.core.errors import ExitCode, InputError
from bidsssm.workflow.failures import StepError

_MOST_PROBLEMS_SHOWN = 50


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse exits with 2, which the BIDS execution specification reserves.
        unknown_level = message.startswith("argument analysis_level")
        code = ExitCode.UNKNOWN_LEVEL if unknown_level else ExitCode.USAGE
        self.exit(code, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def guarded(work: Callable[[], None]) -> int:
    """Run a command's work and return its exit code."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    handlers = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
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
    print(f"\nStopped by {count} problem{'s' * (count > 1)}:\n", file=sys.stderr)
    for problem in error.problems[:_MOST_PROBLEMS_SHOWN]:
        print(f"  - {problem}", file=sys.stderr)
    if count > _MOST_PROBLEMS_SHOWN:
        print(f"  ... and {count - _MOST_PROBLEMS_SHOWN} more.", file=sys.stderr)
    return min(problem.code for problem in error.problems)
