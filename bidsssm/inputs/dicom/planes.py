"""Each slice of a series: where it lies, when it was acquired, and its scale."""

from collections.abc import Iterator
from typing import NamedTuple

from pydicom import Dataset

from bidsssm.inputs.dicom.export_files import Member
from bidsssm.inputs.dicom.tag_values import (
    clock_time,
    first_item,
    number_of,
    numbers_of,
    text_of,
    value_of,
)

_UNSCALED = (1.0, 0.0)
_FLOAT_BITS = 32


class Plane(NamedTuple):
    member: Member
    number: int  # among the slices of its file
    shape: tuple[int, int]  # rows and columns
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float, ...] | None  # between rows, and between columns
    scale: tuple[float, float] | None  # slope and intercept
    start: float | None  # the time of day, in seconds
    seconds: float | None
    reference: float | None  # seconds after the series' time, of a moment within its frame
    frame_index: float | None  # rises from each frame to the next


def planes_of(tags: Dataset, member: Member) -> Iterator[Plane]:
    shape = (int(number_of(tags, "Rows") or 0), int(number_of(tags, "Columns") or 0))
    if frames := value_of(tags, "PerFrameFunctionalGroupsSequence"):
        for number, groups in enumerate(frames):
            yield _enhanced(tags, groups, Plane(member, number, shape, *[None] * 8))
        return
    is_one = (number_of(tags, "NumberOfFrames") or 1) == 1
    yield Plane(
        member,
        0,
        shape,
        position=numbers_of(tags, "ImagePositionPatient", 3) if is_one else None,
        orientation=numbers_of(tags, "ImageOrientationPatient", 6),
        spacing=numbers_of(tags, "PixelSpacing", 2),
        scale=_first_scale(_rescaling(tags), _real_world(tags)) or _of_floats(tags),
        start=clock_time(tags, "AcquisitionTime") or clock_time(tags, "AcquisitionDateTime"),
        seconds=_in_seconds(number_of(tags, "ActualFrameDuration")),
        reference=_in_seconds(number_of(tags, "FrameReferenceTime")),
        frame_index=number_of(tags, "ImageIndex"),
    )


def _enhanced(tags: Dataset, groups: Dataset, plane: Plane) -> Plane:
    shared = first_item(tags, "SharedFunctionalGroupsSequence")

    def group(keyword: str) -> Dataset:
        return first_item(groups, keyword) or first_item(shared, keyword)

    content = group("FrameContentSequence")
    zone = text_of(tags, "TimezoneOffsetFromUTC")
    # A classic series that was converted keeps here what has no place in the enhanced form.
    classic = Dataset()
    classic.update(first_item(shared, "UnassignedSharedConvertedAttributesSequence"))
    classic.update(first_item(groups, "UnassignedPerFrameConvertedAttributesSequence"))
    start = clock_time(content, "FrameAcquisitionDateTime", zone)
    duration = number_of(content, "FrameAcquisitionDuration")
    return plane._replace(
        position=numbers_of(group("PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=numbers_of(group("PlaneOrientationSequence"), "ImageOrientationPatient", 6),
        spacing=numbers_of(group("PixelMeasuresSequence"), "PixelSpacing", 2),
        scale=_enhanced_scale(groups, shared) or _rescaling(tags) or _of_floats(tags),
        start=clock_time(classic, "AcquisitionTime") if start is None else start,
        seconds=_in_seconds(duration or number_of(classic, "ActualFrameDuration")),
        reference=_in_seconds(number_of(classic, "FrameReferenceTime")),
        frame_index=number_of(content, "TemporalPositionIndex"),
    )


def _enhanced_scale(*groups: Dataset) -> tuple[float, float] | None:
    scales = []
    for each in groups:
        scales.append(_rescaling(first_item(each, "PixelValueTransformationSequence")))
        scales.append(_real_world(each))
    return _first_scale(*scales)


def _real_world(tags: Dataset) -> tuple[float, float] | None:
    return _rescaling(first_item(tags, "RealWorldValueMappingSequence"), "RealWorldValue")


def _first_scale(*scales: tuple[float, float] | None) -> tuple[float, float] | None:
    """Makers put the scale in either of two places, and may leave the other at 1."""
    stated = list(filter(None, scales))
    return next((scale for scale in stated if scale != _UNSCALED), _UNSCALED if stated else None)


def _rescaling(tags: Dataset, prefix: str = "Rescale") -> tuple[float, float] | None:
    slope = number_of(tags, f"{prefix}Slope")
    return None if slope is None else (slope, number_of(tags, f"{prefix}Intercept") or 0)


def _of_floats(tags: Dataset) -> tuple[float, float] | None:
    return _UNSCALED if (number_of(tags, "BitsAllocated") or 0) >= _FLOAT_BITS else None


def _in_seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000
