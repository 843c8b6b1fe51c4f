"""Dates as people write them: a fixed list of forms, of which a column keeps to one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta
from functools import partial

from bidsssm.inputs.identifiers import Key

# What a cell means in each of the forms that fit its column. Empty if it is no date.
Readings = dict[str, datetime]

DAYS_A_YEAR = 365.25
_WEEKDAY = re.compile(
    r"^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?[.,]?\s+", re.IGNORECASE
)
_TIME_OF_DAY = re.compile(
    r"[T\s,]+(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d)([.,]\d+)?)?"
    r"\s*(?P<half>[AP]M)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)?$",
    re.IGNORECASE,
)
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = range(20_000, 60_000)  # the years 1954 to 2064
# BIDS has de-identified dates moved to this year or an earlier one.
_LAST_SHIFTED_YEAR = 1925
_UNIX_DAY_ZERO = datetime(1970, 1, 1).date()
_LONGEST_FOLLOW_UP = timedelta(days=25 * DAYS_A_YEAR)
_NEVER = 9000  # as in 9999-12-31


def _parsed(patterns: tuple[str, ...], text: str) -> datetime | None:
    for pattern in patterns:
        try:
            date = datetime.strptime(text, pattern)
        except ValueError:
            continue
        # Of the ways to read a year of two digits, one that lies ahead is no scan's.
        return None if "%y" in pattern and date > datetime.now() else date
    return None


def _compact(text: str) -> datetime | None:
    """strptime alone would also take 2021113, which is either of two days."""
    date = _parsed(("%Y%m%d",), text) if re.fullmatch(r"\d{8}", text) else None
    return date if date and (1800 < date.year < 2200 or date.year >= _NEVER) else None


def _spreadsheet_days(text: str) -> datetime | None:
    number = re.fullmatch(r"(\d{5})(-(\d+))?", text)
    if number is None or int(number[1]) not in _SPREADSHEET_DAYS:
        return None
    return _SPREADSHEET_DAY_ZERO + timedelta(days=float(f"{number[1]}.{number[3] or 0}"))


def _year(text: str) -> datetime | None:
    return _parsed(("%Y",), text) if re.fullmatch(r"(19|20)\d\d", text) else None


_NAMED_MONTH = ("%d-{}-%Y", "%d{}%Y", "{}-%d-%Y", "%Y-{}-%d", "%d-{}-%y", "%d{}%y")
# Each takes a cell whose separators are all hyphens.
_FORMS: dict[str, Callable[[str], datetime | None]] = {
    "2024-03-31": partial(_parsed, ("%Y-%m-%d",)),
    "20240331": _compact,
    "31/03/2024": partial(_parsed, ("%d-%m-%Y",)),
    "03/31/2024": partial(_parsed, ("%m-%d-%Y",)),
    "31/03/24": partial(_parsed, ("%d-%m-%y",)),
    "03/31/24": partial(_parsed, ("%m-%d-%y",)),
    "24-03-31": partial(_parsed, ("%y-%m-%d",)),
    "31 March 2024": partial(
        _parsed, tuple(form.format(month) for form in _NAMED_MONTH for month in ("%b", "%B"))
    ),
    "2024-03": partial(_parsed, ("%Y-%m", "%m-%Y", "%b-%Y", "%B-%Y")),
    "2024": _year,
    "45382": _spreadsheet_days,
}
_KEPT_AS_WRITTEN = ("2024-03-31", "2024-03", "2024")


def _every_reading(cell: str) -> Readings:
    text = _WEEKDAY.sub("", cell.strip())
    since_midnight = timedelta()
    if clock := _TIME_OF_DAY.search(text):
        text = text[: clock.start()]
        since_midnight = _since_midnight(clock)
    text = re.sub(r"[-./,\s]+", "-", text).strip("-")
    dates = {name: read(text) for name, read in _FORMS.items()}
    return {name: date + since_midnight for name, date in dates.items() if date}


def _since_midnight(clock: re.Match[str]) -> timedelta:
    hour = int(clock["hour"])
    if clock["half"]:
        hour %= 12
        if clock["half"].upper() == "PM":
            hour += 12
    whole = timedelta(hours=hour, minutes=int(clock["minute"]), seconds=int(clock["second"] or 0))
    return min(whole, timedelta(days=1, seconds=-1))


def read_dates(cells: Iterable[str]) -> dict[str, Readings]:
    """Each cell of a column, in the forms that read the most of them.

    One 28/02/2024 thus settles that the day comes first throughout.
    """
    readings = {cell: _every_reading(cell) for cell in set(cells)}
    counts = {form: sum(form in forms for forms in readings.values()) for form in _FORMS}
    fitting = [form for form in _FORMS if counts[form] == max(counts.values())]
    dates: dict[str, Readings] = {}
    for cell, forms in readings.items():
        if all(form in forms for form in fitting):
            dates[cell] = {form: forms[form] for form in fitting}
        else:  # forms that fit equally well, and not the same cells, show a column of mixed forms
            dates[cell] = {}
    return dates


def certain(readings: Readings) -> datetime | None:
    """The date, if every reading gives the same day."""
    days = {date.date() for date in readings.values()}
    return min(readings.values()) if len(days) == 1 else None


def date_of(cell: str) -> datetime | None:
    """The date in a cell that has no column to settle its form, if that is certain."""
    return certain(read_dates([cell])[cell])


def in_one_form(cells: Sequence[str]) -> list[str]:
    """A column's dates as 2024-03-31. A cell that is not certainly a day stays as it is."""
    readings = read_dates(cell for cell in cells if cell not in ("", "n/a"))
    written = []
    for cell in cells:
        forms = readings.get(cell, {})
        date = certain(forms) if forms.keys().isdisjoint(_KEPT_AS_WRITTEN) else None
        written.append(date.isoformat().removesuffix("T00:00:00") if date else cell)
    return written


def day_of(date: datetime) -> datetime:
    return datetime.combine(date.date(), time())


def placeholders(dates: Mapping[Key, datetime]) -> set[Key]:
    """The scans whose date only stands for an unknown or a withheld one, as 1900-01-01 does.

    Dates that were all moved into the past by one amount keep their intervals, and are none.
    """
    days_of_person = defaultdict(set)
    for (person, _), date in dates.items():
        days_of_person[person].add(day_of(date))

    def stands_alone(person: str, date: datetime) -> bool:
        others = days_of_person[person] - {day_of(date)}
        return all(abs(other - date) > _LONGEST_FOLLOW_UP for other in others)

    return {
        key
        for key, date in dates.items()
        if date.year >= _NEVER or (_is_early(date) and stands_alone(key[0], date))
    }


def _is_early(date: datetime) -> bool:
    return date.year <= _LAST_SHIFTED_YEAR or date.date() == _UNIX_DAY_ZERO
