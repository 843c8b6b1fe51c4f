"""Slices in their places: one or more volumes on one grid, or the reason why they make none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsssm.core.errors import InputError, refusal
from bidsssm.estimators.types import Floats
from bidsssm.images.nifti import MOST_VOXELS_PER_AXIS
from bidsssm.inputs.dicom.planes import Plane

EXPORT_AGAIN = "Export the whole series again, as the scanner wrote it."
_SAME_PLACE_MM = 0.1
_UNEVEN = 0.2  # of the gap between slices; positions are rounded in some headers
_SAME_DIRECTION = 2e-3
_HEAD_MM = 400
_TO_RAS = np.diag([-1.0, -1, 1, 1])  # DICOM's axes point to the left and to the back


@dataclass(frozen=True)
class Stack:
    slices: list[list[Plane]]  # at each place, those of all frames
    affine: Floats  # of columns, rows from the last to the first, and slices

    @property
    def length_mm(self) -> float:
        """From the lowest to the highest part of the body."""
        rows, columns = self.slices[0][0].shape
        return float(np.abs(self.affine[2, :3]) @ (columns, rows, len(self.slices)))

    def highest(self, millimetres: float) -> "Stack":
        """The slices at the head's end, if they lie across the body."""
        rise = self.affine[2, 2]
        count = int(millimetres / max(abs(rise), 1e-9))
        if count >= len(self.slices):
            return self
        first = len(self.slices) - count if rise > 0 else 0
        affine = self.affine.copy()
        affine[:, 3] = self.affine @ (0, 0, first, 1)
        return Stack(self.slices[first : first + count], affine)

    def within_the_limit(self) -> "Stack":
        """A whole body may have more slices than an image may, and only its head is needed."""
        if len(self.slices) <= MOST_VOXELS_PER_AXIS:
            return self
        return self.highest(min(_HEAD_MM, MOST_VOXELS_PER_AXIS * abs(self.affine[2, 2])))


def stacked(planes: Sequence[Plane], where: str) -> Stack:
    across, down = _directions(planes, where)
    normal = np.cross(across, down)
    positions = np.array([plane.position for plane in planes])
    order = np.argsort(positions @ normal, kind="stable")
    is_next = np.diff(positions[order] @ normal) > _SAME_PLACE_MM
    places = np.split(order, np.flatnonzero(is_next) + 1)
    if len(places) < 2:
        raise refusal(where, "has only one slice", "Give the folder that holds the whole series.")
    origins = np.array([positions[place[0]] for place in places])
    step = (origins[-1] - origins[0]) / (len(places) - 1)
    _check_gaps(np.diff(origins @ normal), where)
    for number, place in enumerate(places):
        astray = np.linalg.norm(positions[place] - origins[0] - number * step, axis=1)
        if astray.max() > 2 * _UNEVEN * np.linalg.norm(step):
            raise refusal(where, "has slices that are not evenly spaced in one line", EXPORT_AGAIN)
    counts = [len(place) for place in places]
    if lacking := max(counts) * len(counts) - sum(counts):
        cause = f"has missing or repeated slices: {lacking} more would make its frames equal"
        raise refusal(where, cause, EXPORT_AGAIN)
    rows, _ = planes[0].shape
    between_rows, between_columns = planes[0].spacing or ()
    affine = np.eye(4)
    # A tilted gantry shifts each slice sideways, which `step` keeps.
    affine[:3, :3] = np.array([between_columns * across, -between_rows * down, step]).T
    affine[:3, 3] = origins[0] + (rows - 1) * between_rows * down
    return Stack([[planes[at] for at in place] for place in places], _TO_RAS @ affine)


def _directions(planes: Sequence[Plane], where: str) -> Floats:
    """(2, 3) along a row, and down a column."""
    if not all(plane.orientation for plane in planes):
        raise _unplaced(where, "its orientation, so left and right are unknown")
    if not all(plane.position for plane in planes):
        raise _unplaced(where, "where its slices lie")
    if not all(plane.spacing and min(plane.spacing) > 0 and min(plane.shape) for plane in planes):
        raise _unplaced(where, "the size of its pixels")
    layouts = np.array([(*(p.orientation or ()), *(p.spacing or ()), *p.shape) for p in planes])
    if np.ptp(layouts, axis=0).max() > _SAME_DIRECTION:
        raise refusal(where, "has slices of different sizes or orientations", EXPORT_AGAIN)
    directions = layouts[0, :6].reshape(2, 3)
    if np.abs(directions @ directions.T - np.eye(2)).max() > 10 * _SAME_DIRECTION:
        raise _unplaced(where, "a valid orientation, so left and right are unknown")
    return directions


def _unplaced(where: str, what: str) -> InputError:
    return refusal(where, f"does not record {what}", EXPORT_AGAIN)


def _check_gaps(gaps: Floats, where: str) -> None:
    usual = np.percentile(gaps, 25, method="lower")
    if missing := int((np.rint(gaps / usual).clip(1) - 1).sum()):
        cause = f"has missing slices: {missing} between those that are there"
        raise refusal(where, cause, EXPORT_AGAIN)
    if np.abs(gaps - usual).max() > 2 * _UNEVEN * usual:
        raise refusal(where, "has slices that are not evenly spaced", EXPORT_AGAIN)
