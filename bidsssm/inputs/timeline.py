"""The order of a person's sessions: by date, by a stated order, or by what their labels say."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from bidsssm.inputs.dates import DAYS_A_YEAR, Readings, date_of, day_of
from bidsssm.inputs.identifiers import Key, bids_id, without_prefix

_FIRST = (
    *("prior", "previous", "sc", "screen", "screening", "initial", "init", "first", "index"),
    *("bl", "base", "baseline", "randomisation", "randomization"),
    *("pre", "preop", "pretreatment", "before", "test"),
)
_LAST = ("end", "final", "last", "exit")
_ORDINALS = ("second", "third", "fourth", "fifth")
_DAYS = {
    "h|hrs?|hours?": 1 / 24,
    "d|days?": 1.0,
    "w|wks?|weeks?": 7.0,
    "m|mos?|mon|mths?|months?": DAYS_A_YEAR / 12,
    "y|yrs?|years?": DAYS_A_YEAR,
}
_UNIT = "|".join(_DAYS)
_DURATION = re.compile(rf"(?:fu|followup|post)?(?:(?:\d+(?:{_UNIT}))+|(?:(?:{_UNIT})\d+)+)(?:fu)?")


class _Place(NamedTuple):
    """Labels of one stage can be ordered only if they count on one scale."""

    stage: int
    scale: str
    value: tuple[float, ...]


@dataclass(frozen=True)
class Timeline:
    dates: dict[Key, datetime] = field(default_factory=dict)  # of the scans, where certain
    # All that bears on their order: 03/04/2021 has two readings, and "spring" has none.
    readings: dict[Key, Readings] = field(default_factory=dict)
    stated: tuple[str, ...] = ()  # session labels, first to last
    passed_over: frozenset[str] = frozenset()  # the sessions that a choice of sessions leaves out

    def of_people(self, people: Iterable[str]) -> "Timeline":
        chosen = set(people)
        return Timeline(
            {key: date for key, date in self.dates.items() if key[0] in chosen},
            {key: forms for key, forms in self.readings.items() if key[0] in chosen},
            self.stated,
            self.passed_over,
        )

    def with_dates(self, dates: dict[Key, datetime]) -> "Timeline":
        """With these too, for the scans of which nothing else gives the date."""
        added = {key: date for key, date in dates.items() if key not in self.dates}
        readings = {key: {"known": date} for key, date in added.items()}
        return replace(self, dates=self.dates | added, readings=self.readings | readings)

    def passed_over_before(self, key: Key) -> list[Key]:
        """Of the sessions that were not chosen, those that surely come before this one."""
        person, _ = key
        pairs = ([(person, session), key] for session in sorted(self.passed_over))
        return [pair[0] for pair in pairs if self.knows(pair) and self.in_order(pair) == pair]

    def in_order(self, keys: Iterable[Key]) -> list[Key]:
        """By participant and then by time. Where that is unknown, the order is merely fixed."""
        by_person = defaultdict(list)
        for key in sorted(keys):
            by_person[key[0]].append(key)
        return [key for sessions in by_person.values() for key in self._orders(sessions)[0].keys]

    def knows(self, keys: Sequence[Key], *, first_only: bool = False) -> bool:
        """Whether the order of one person's sessions is certain, or at least the first of them."""
        orders = self._orders(keys)
        if first_only:
            firsts = {order.keys[0] for order in orders}
            return len(firsts) == 1 and all(order.first_is_known for order in orders)
        return all(order.is_known and order.keys == orders[0].keys for order in orders)

    def _orders(self, keys: Sequence[Key]) -> list["_Order"]:
        """One person's sessions in order, for each way to read their dates."""
        stated = [_label(("", bids_id("ses", label))) for label in self.stated]
        if all(_label(key) in stated for key in keys):
            places = {key: _Place(0, "stated", (stated.index(_label(key)),)) for key in keys}
            return [_Order.by_places(places)]
        dated = {key: self.readings[key] for key in keys if key in self.readings}
        if len(keys) > 1 and not all(dated.values()):  # what was meant as a date is none
            return [_Order(sorted(keys), is_known=False, first_is_known=False)]
        if len(dated) < len(keys) or len(keys) == 1:
            return [_Order.by_labels(keys)]
        forms = sorted({form for readings in dated.values() for form in readings})
        return [_Order.by_dates(_read_as(form, dated)) for form in forms]


def _read_as(form: str, dated: dict[Key, Readings]) -> dict[Key, datetime]:
    """A date that has no reading in this form takes its earliest."""
    return {key: readings.get(form, min(readings.values())) for key, readings in dated.items()}


class _Order(NamedTuple):
    keys: list[Key]
    is_known: bool
    first_is_known: bool

    @classmethod
    def by_places(cls, places: dict[Key, _Place]) -> "_Order":
        def precedes(earlier: _Place, later: _Place) -> bool:
            is_on_one_scale = earlier.scale == later.scale and earlier != later
            return earlier.stage < later.stage or is_on_one_scale

        keys = sorted(places, key=lambda key: (places[key], key))
        ordered = [places[key] for key in keys]
        first, *others = ordered
        return cls(
            keys,
            is_known=all(precedes(*pair) for pair in pairwise(ordered)),
            first_is_known=all(precedes(first, other) for other in others),
        )

    @classmethod
    def by_labels(cls, keys: Iterable[Key]) -> "_Order":
        return cls.by_places({key: _place_of(_label(key)) for key in keys})

    @classmethod
    def by_dates(cls, dates: dict[Key, datetime]) -> "_Order":
        """Within a day the labels come before the hour, since the day may have been replaced."""
        by_day = defaultdict(list)
        for key in sorted(dates, key=dates.__getitem__):
            by_day[day_of(dates[key])].append(key)
        days = []
        for keys in by_day.values():
            order = cls.by_labels(keys)
            if not order.is_known and len({dates[key] for key in keys}) == len(keys):
                order = cls(keys, is_known=True, first_is_known=True)
            days.append(order)
        return cls(
            [key for day in days for key in day.keys],
            is_known=all(day.is_known for day in days),
            first_is_known=days[0].first_is_known,
        )


def are_different_visits(first: str, second: str) -> bool:
    """Whether two labels surely are, as bl and m12. A bare number may be the code of any visit."""
    labels = [_label(("", bids_id("ses", written))) for written in (first, second)]
    if not all(label and not label.isdecimal() for label in labels):
        return False
    here, there = map(_place_of, labels)
    if here.stage != there.stage:
        return True
    return here.stage == 1 and here.scale == there.scale and here.value != there.value


def _label(key: Key) -> str:
    return without_prefix("ses", key[1]).lower()


def _place_of(label: str) -> _Place:
    word = re.sub(r"\d+", "", label)
    numbers = tuple(map(float, re.findall(r"\d+", label)))
    if number := re.fullmatch(r"(minus)?(\d{1,4}(p\d+)?)", label):
        size = float(number[2].replace("p", "."))
        return _Place(1, "", (-size if number[1] else size,))
    if word.startswith("minus") or re.search(r"\dp\d", label):  # in units that we cannot weigh
        return _Place(1, label, ())
    if word in _FIRST:
        return _Place(0, "first", (_FIRST.index(word), *numbers))
    if label in _LAST:
        return _Place(2, label, ())
    if _DURATION.fullmatch(label):
        units = re.findall("[a-z]+", re.sub("^(fu|followup|post)|fu$", "", label))
        days = [_days_in(unit) for unit in units]
        total = sum(map(math.prod, zip(numbers, days, strict=True)))
        return _Place(1, "days", (total,)) if total else _Place(0, "first", (len(_FIRST),))
    if label in _ORDINALS:
        return _Place(1, "ordinal", (_ORDINALS.index(label),))
    if len(label) == 1 and label.isalpha():
        return _Place(1, "letter", (ord(label),))
    if re.search(r"\d{5}|\d[a-z]{3}\d{4}", label):  # a date, if it is anything
        date = date_of(label) if len(label) >= len("1jan2024") else None
        if date and 1950 < date.year < 2100:
            return _Place(1, "date", (date.toordinal(),))
        return _Place(1, label, ())
    if len(numbers) and word.startswith("pre"):  # it may count toward the event, or from it
        return _Place(0, label, ())
    return _Place(1, word, numbers)


def days_of(session: str) -> float | None:
    """The time that a label such as m06 states. A baseline or a screening visit is at 0."""
    place = _place_of(_label(("", bids_id("ses", session))))
    if place.scale == "first":
        return 0
    return place.value[0] if place.scale == "days" else None


def _days_in(unit: str) -> float:
    return next(days for spellings, days in _DAYS.items() if re.fullmatch(spellings, unit))


def against_their_labels(keys: Iterable[Key]) -> list[str]:
    """The people whose sessions, given in order of time, have labels that imply another order."""
    by_person = defaultdict(list)
    for key in keys:
        by_person[key[0]].append(key)
    orders = {person: _Order.by_labels(sessions) for person, sessions in by_person.items()}
    return [
        f"{person} ({', '.join(session for _, session in by_person[person])})"
        for person, order in orders.items()
        if order.is_known and order.keys != by_person[person]
    ]
