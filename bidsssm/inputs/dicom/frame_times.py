"""The order of a series' frames, their times, and the time of the injection."""

from statistics import median_low
from typing import Any

import numpy as np
from pydicom import Dataset

from bidsssm.core.errors import InputError, refusal
from bidsssm.estimators.types import Floats
from bidsssm.inputs.dicom.planes import Plane
from bidsssm.inputs.dicom.stacking import EXPORT_AGAIN, Stack
from bidsssm.inputs.dicom.tag_values import clock_time, first_item, seconds_after, text_of

_BRAIN_MM = 200
# Of the scan after the injection. Beyond these, the time is a placeholder or a slip.
_PLAUSIBLE_SECONDS = (-600, 6 * 3600)
_SAME_INJECTION_SECONDS = 300
_ROUNDING = 0.02  # of a frame's length, by which it may seem to miss the one before


def in_time_order(stack: Stack, where: str) -> Stack:
    return Stack([_ordered(planes, where) for planes in stack.slices], stack.affine)


def _ordered(planes: list[Plane], where: str) -> list[Plane]:
    if len(planes) == 1:
        return planes
    first = planes[0].start or 0
    starts = [None if p.start is None else seconds_after(p.start, first) for p in planes]
    for keys in (starts, [p.reference for p in planes], [p.frame_index for p in planes]):
        if None not in keys and len(set(keys)) == len(keys):
            return [planes[at] for at in np.argsort(np.array(keys))]
    raise refusal(where, "has several slices at the same place and time", EXPORT_AGAIN)


def timing(stack: Stack, tags: Dataset, where: str) -> dict[str, Any]:
    """As a sidecar has it, in seconds from the start of the first frame."""
    # A whole body is scanned bit by bit, and the head's time is the one that counts.
    frames = list(zip(*stack.highest(_BRAIN_MM).slices, strict=True))
    lengths = [_usual(frame, "seconds") for frame in frames]
    clock = [_usual(frame, "start") for frame in frames]
    if len(frames) == 1:
        # Without the injection, it would pass for the first minutes after it.
        injection = _injection(_injection_times(tags, clock[0]))
        if not injection:
            return {}
        return injection | {"FrameTimesStart": [0], "FrameDuration": [lengths[0] or 1]}
    if not all(length and length > 0 for length in lengths):
        raise _untimed(where)
    durations = np.array(lengths, dtype=float)
    if None not in clock and len(set(clock)) == len(clock):
        starts = np.array([seconds_after(each or 0, clock[0] or 0) for each in clock])
    else:
        references = [_usual(frame, "reference") for frame in frames]
        starts = _from_references(references, durations, _after_the_series(tags, clock[0]), where)
    times = {"FrameTimesStart": _abutting(starts, durations, where), "FrameDuration": lengths}
    recorded = _injection_times(tags, clock[0])
    _check_one_injection(recorded, where)
    return _injection(recorded) | times


def _usual(frame: tuple[Plane, ...], name: str) -> float | None:
    values = [value for plane in frame if (value := getattr(plane, name)) is not None]
    return median_low(values) if values else None


def _untimed(where: str) -> InputError:
    cause = "has several frames, and does not record when each began and how long it took"
    return refusal(where, cause, "Give a static reconstruction, or the scanner's own export.")


def _after_the_series(tags: Dataset, start: float | None) -> float:
    of_series = clock_time(tags, "SeriesTime")
    return 0 if start is None or of_series is None else seconds_after(start, of_series)


def _from_references(
    references: list[float | None], durations: Floats, first_start: float, where: str
) -> Floats:
    """Makers refer a frame to its start, its middle or its end. The first frame shows which."""
    if None in references or len(set(references)) < len(references):
        raise _untimed(where)
    moments = np.array(references, dtype=float)
    shares = np.array([0, 0.5, 1])
    candidates = moments - np.outer(shares, durations)
    candidates -= candidates[:, :1]
    gaps = np.abs(np.diff(candidates) - durations[:-1]) / durations[:-1]
    if (is_unbroken := gaps.max(axis=1) < _ROUNDING).any():
        return np.asarray(candidates[is_unbroken.argmax()])
    misfits = np.abs((moments[0] - first_start) / durations[0] - shares)
    if misfits.min() > 0.1:
        raise _untimed(where)
    return np.asarray(candidates[misfits.argmin()])


def _abutting(starts: Floats, durations: Floats, where: str) -> list[float]:
    """Times are rounded, so a frame that all but follows the last one does follow it."""
    mended = [0.0]
    for start, last_duration in zip(starts[1:].tolist(), durations[:-1].tolist(), strict=True):
        end = mended[-1] + last_duration
        slack = 1 + _ROUNDING * last_duration
        if start < end - slack:
            cause = "has frames that overlap in time"
            raise refusal(where, cause, "Give a static reconstruction, or frames in a row.")
        mended.append(round(end if start < end + 1 else start, 3))
    return mended


def _injection(recorded: list[float]) -> dict[str, float]:
    return {"InjectionStart": recorded[0]} if recorded else {}


def _check_one_injection(recorded: list[float], where: str) -> None:
    """A dose is measured before it is given, so a later time in the older tag contradicts it."""
    if recorded and recorded[-1] - recorded[0] > _SAME_INJECTION_SECONDS:
        minutes = (recorded[-1] - recorded[0]) / 60
        cause = (
            f"records two times of injection that are {minutes:.0f} minutes apart, so it is not "
            "known which frames to use"
        )
        remedy = (
            "Correct its Radiopharmaceutical Start DateTime or Start Time, or give a static "
            "reconstruction."
        )
        raise refusal(where, cause, remedy)


def _injection_times(tags: Dataset, start: float | None) -> list[float]:
    """The plausible ones, in seconds from the start of the scan. The first is the surer."""
    dose = first_item(tags, "RadiopharmaceuticalInformationSequence")
    zone = text_of(tags, "TimezoneOffsetFromUTC")
    least, most = _PLAUSIBLE_SECONDS
    # On some scanners, the older tag has the time at which the dose was measured.
    keywords = ["RadiopharmaceuticalStartDateTime", "RadiopharmaceuticalStartTime"]
    if not zone and text_of(dose, keywords[0]).endswith(("+0000", "-0000")):
        del keywords[0]  # it is in UTC, and the scan's own zone is unknown
    recorded = []
    for keyword in keywords:
        given = clock_time(dose, keyword, zone)
        if start is not None and given is not None and least < seconds_after(start, given) < most:
            recorded.append(round(seconds_after(given, start), 3))
    return recorded
