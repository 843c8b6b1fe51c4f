"""What a check has found, as a code with its numbers, and what that means for a scan.

Code decides by the codes alone. Each code's sentence is the macro of that name in one of the
templates in `sentences/`. A macro `CODE_comment` adds what follows from it, such as advice.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from bidsssm.core.errors import listing

Status = Literal["scored", "flagged", "declined"]


@dataclass(frozen=True)
class Reason:
    """Make one with `reason`. `str` gives its sentence, which has no capital and no full stop."""

    code: str
    values: tuple[tuple[str, Any], ...] = ()
    subject: str = ""  # of a sentence that starts with its verb, such as a file's name

    def about(self, subject: str) -> Self:
        return replace(self, subject=subject)

    @property
    def finding(self) -> str:
        """The sentence without its comment."""
        return f"{self.subject} {self._rendered(self.code)}".strip()

    @property
    def sentence(self) -> str:
        """With a capital, to stand on its own."""
        text = str(self)
        return text[0].upper() + text[1:]

    def __str__(self) -> str:
        comment = f"{self.code}_comment"
        if comment not in macros():
            return self.finding
        return f"{self.finding}; {self._rendered(comment)}"

    def _rendered(self, macro: str) -> str:
        return " ".join(macros()[macro](**dict(self.values)).split())


def reason(code: str, /, **values: object) -> Reason:
    """The values must be hashable, so a sequence is a tuple."""
    return Reason(code, tuple(values.items()))


@functools.cache
def macros() -> dict[str, Callable[..., str]]:
    """The public macros of all templates in `sentences/`, by name."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # most scans need no sentence

    loader = PackageLoader("bidsssm.core", "sentences")
    environment = Environment(loader=loader, undefined=StrictUndefined)
    environment.filters |= {"listing": listing, "number": format}
    by_name: dict[str, Callable[..., str]] = {}
    for template in environment.list_templates():
        members = vars(environment.get_template(template).module)
        by_name |= {name: macro for name, macro in members.items() if not name.startswith("_")}
    return by_name


@dataclass(frozen=True)
class QcResult:
    """What the checks of one scan come to. With no arguments, it has passed them."""

    status: Status = "scored"
    reasons: tuple[Reason, ...] = ()

    @property
    def is_declined(self) -> bool:
        return self.status == "declined"

    @property
    def text(self) -> str | None:
        return "; ".join(map(str, self.reasons)) or None

    @property
    def codes(self) -> str | None:
        """As a scores table has them."""
        return ",".join(dict.fromkeys(each.code for each in self.reasons)) or None

    def joined(self, other: "QcResult") -> "QcResult":
        """The worse of the two. Doubts add up, and the first cause to decline is enough."""
        if self.is_declined:
            return self
        if other.is_declined:
            return other
        return flagged([*self.reasons, *other.reasons])


def flagged(doubts: Iterable[Reason | None]) -> QcResult:
    """Of a scan that keeps its score. It has passed if there is no doubt."""
    reasons = tuple(dict.fromkeys(doubt for doubt in doubts if doubt))
    return QcResult("flagged", reasons) if reasons else QcResult()


def declined(*reasons: Reason) -> QcResult:
    return QcResult("declined", reasons)
