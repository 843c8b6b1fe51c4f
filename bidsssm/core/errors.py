"""What is wrong with an input: the problems that stop a run."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    UNKNOWN_LEVEL = 17
    NOTHING_SELECTED = 18
    USAGE = 64
    BAD_DATA = 65
    MISSING_INPUT = 66
    CANNOT_WRITE = 73


@dataclass(frozen=True)
class Problem:
    where: str
    cause: str
    remedy: str
    code: ExitCode = ExitCode.BAD_DATA

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}\n    {self.remedy}"


class InputError(Exception):
    """One or more problems that the user can fix. Shown without a traceback."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def refusal(
    where: object, cause: str, remedy: str, code: ExitCode = ExitCode.BAD_DATA
) -> InputError:
    """An error with a single problem. `where` is a file, a setting or a scan."""
    return InputError(Problem(str(where), cause, remedy, code))


@dataclass
class Problems:
    """Gathers problems from independent checks, so that the user sees all of them at once."""

    gathered: list[Problem] = field(default_factory=list)

    def add(
        self, where: object, cause: str, remedy: str, code: ExitCode = ExitCode.BAD_DATA
    ) -> None:
        self.gathered.append(Problem(str(where), cause, remedy, code))

    def extend(self, error: InputError) -> None:
        self.gathered.extend(error.problems)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error)

    def raise_any(self) -> None:
        if self.gathered:
            raise InputError(*dict.fromkeys(self.gathered))


def listing(items: Iterable[object], most: int = 12) -> str:
    """Comma-separated items, cut short with a count."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more


def suggestion(word: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest known one, and those that exist."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    guess = f"Did you mean '{by_lower[nearest[0]]}'? " if nearest else ""
    return f"{guess}These exist: {listing(by_lower.values(), 30)}."


def require_file(path: Path) -> None:
    """Refuse a path that is no file, or a link to none."""
    if path.is_symlink() and not path.exists():
        remedy = f"In a DataLad dataset, run: datalad get {path}"
        raise refusal(path, "is a link to a file that is absent", remedy, ExitCode.MISSING_INPUT)
    if not path.is_file():
        raise refusal(path, "there is no such file", "Check the path.", ExitCode.MISSING_INPUT)


class StepError(Exception):
    """Its message is all that there is to show, with the step's own traceback if it has one."""
