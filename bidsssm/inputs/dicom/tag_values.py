"""The values of tags. One that is absent, empty or malformed is None, or an empty text."""

import math
import re
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue

DAY_SECONDS = 86_400
_DATE = re.compile(r"([12]\d{3})[.-]?(0[1-9]|1[0-2])[.-]?(0[1-9]|[12]\d|3[01])")
_TIME = re.compile(r"(\d\d):?(\d\d)(?::?(\d\d(?:\.\d*)?))?")
_DATE_TIME = re.compile(r"\d{8}(?P<time>[\d.]+)(?P<zone>[+-]\d{4})?")


def value_of(tags: Dataset, keyword: str) -> Any:
    try:
        return tags.get(keyword)
    except Exception:  # each kind of malformed value fails in a way of its own
        return None


def values_of(tags: Dataset, keyword: str) -> list[Any]:
    value = value_of(tags, keyword)
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def text_of(tags: Dataset, keyword: str) -> str:
    return "\\".join(map(str, values_of(tags, keyword))).strip()


def numbers_of(tags: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    try:
        numbers = tuple(map(float, values_of(tags, keyword)))
    except (TypeError, ValueError):
        return None
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None


def number_of(tags: Dataset, keyword: str) -> float | None:
    numbers = numbers_of(tags, keyword, 1)
    return numbers[0] if numbers else None


def first_item(tags: Dataset, keyword: str) -> Dataset:
    """Of a sequence. An empty one, if it has none."""
    items = value_of(tags, keyword)
    return items[0] if items and isinstance(items[0], Dataset) else Dataset()


def date_in(tags: Dataset, *keywords: str) -> str:
    """As 2024-03-05, from the first of these tags that has one."""
    for keyword in keywords:
        if date := _DATE.match(text_of(tags, keyword)):
            return "-".join(date.groups())
    return ""


def clock_time(tags: Dataset, keyword: str, zone: str = "") -> float | None:
    """Seconds since midnight, of a time or of a date with a time, in the `zone` of the scan.

    Dates are left aside, because anonymisers shift some of a file's dates and not the others.
    """
    written = text_of(tags, keyword)
    shift = 0
    if keyword.endswith("DateTime"):
        dated = _DATE_TIME.fullmatch(written)
        written = dated["time"] if dated else ""
        if dated and dated["zone"] and re.fullmatch(r"[+-]\d{4}", zone):
            shift = _offset_seconds(zone) - _offset_seconds(dated["zone"])
    time = _TIME.fullmatch(written)
    if time is None:
        return None
    return 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3] or 0) + shift


def _offset_seconds(zone: str) -> int:
    return int(f"{zone[0]}1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:]))


def seconds_after(time: float, earlier: float) -> float:
    """Between two times of day, the shorter way round midnight."""
    return (time - earlier + DAY_SECONDS / 2) % DAY_SECONDS - DAY_SECONDS / 2
