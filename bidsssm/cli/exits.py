"""How every command ends: an exit code, and a message in place of a traceback."""

import argparse
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from bidsssm.core.errors import ExitCode, InputError

_MOST_PROBLEMS_SHOWN = 50


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse exits with 2, which the BIDS execution specification reserves.
        unknown_level = message.startswith("argument analysis_level")
        code = ExitCode.UNKNOWN_LEVEL if unknown_level else ExitCode.USAGE
        self.exit(code, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def guarded(work: Callable[[], None]) -> int:
    """Run a command's work and return its exit code."""
    try:
        work()
    except InputError as error:
        count = len(error.problems)
        print(f"\nStopped by {count} problem{'s' * (count > 1)}:\n", file=sys.stderr)
        for problem in error.problems[:_MOST_PROBLEMS_SHOWN]:
            print(f"  - {problem}", file=sys.stderr)
        if count > _MOST_PROBLEMS_SHOWN:
            print(f"  ... and {count - _MOST_PROBLEMS_SHOWN} more.", file=sys.stderr)
        return min(problem.code for problem in error.problems)
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to resume.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
