"""Reading NIfTI images: the header first, and then one frame at a time."""

import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import array_from_file

from bidsssm.core.errors import refusal
from bidsssm.core.spaces import Grid
from bidsssm.estimators.arrays import Floats
from bidsssm.inputs.text_files import require_file

MOST_VOXELS_PER_AXIS = 512
MOST_FRAMES = 1000

_READ_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    NotImplementedError,
    ImageFileError,
    HeaderDataError,
    zlib.error,
    isal_zlib.error,
)


class Header(NamedTuple):
    grid: Grid
    frames: int


@contextmanager
def reading(path: Path, *more_errors: type[Exception]) -> Iterator[None]:
    errors = _READ_ERRORS + more_errors
    try:
        yield
    except errors as error:
        cause = f"is truncated, damaged or unreadable ({' '.join(str(error).split())})"
        raise refusal(path, cause, "Copy or make it again, or exclude the scan.") from None


def check_geometry(path: Path, image: Any) -> None:
    size = " × ".join(map(str, image.shape))
    if max(image.shape[:3], default=0) > MOST_VOXELS_PER_AXIS:
        cause = f"has {size} voxels, above the limit of {MOST_VOXELS_PER_AXIS} on an axis"
        raise refusal(path, cause, "Resample it to the template's grid.")
    if len(image.shape) < 3 or min(image.shape) < 1 or max(image.shape[4:], default=1) > 1:
        raise refusal(path, f"is not a volume: its size is {size}", "Give a 3D image of the brain.")
    if math.prod(image.shape[3:]) > MOST_FRAMES:
        cause = f"has {image.shape[3]} frames, above the limit of {MOST_FRAMES}"
        raise refusal(path, cause, "Average its frames first.")
    if image.get_data_dtype().kind not in "iuf":
        raise refusal(path, "holds colours or complex numbers", "Give the image of the measure.")
    if not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine[:3, :3]) < 3:
        raise refusal(path, "has no usable voxel-to-world matrix", "Normalise the scan again.")
    if isinstance(image, nib.Nifti1Pair) and image.header["xyzt_units"] % 8 in (1, 3):
        cause = "gives its voxel size in metres or microns"
        raise refusal(path, cause, "Save it with its coordinates in millimetres.")


def _open(path: Path) -> Any:
    require_file(path)
    with reading(path):
        image: Any = nib.load(path)
    if not isinstance(image, nib.Nifti1Image):
        raise refusal(path, "is not a .nii or .nii.gz image", "Convert it with bidsssm-import.")
    check_geometry(path, image)
    if not (image.header["sform_code"] or image.header["qform_code"]):
        cause = "does not record which side is left (its sform and qform codes are 0)"
        raise refusal(path, cause, "Import it with bidsssm-import --orientation.")
    return image


def _stream(path: Path) -> BufferedIOBase:
    return igzip.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb")


def read_header(path: Path) -> Header:
    """Check all that can be checked without decompressing the voxels."""
    image = _open(path)
    header = Header(Grid.of(image.shape, image.affine), math.prod(image.shape[3:]))
    expected = image.dataobj.offset + math.prod(image.shape) * image.get_data_dtype().itemsize
    with reading(path), path.open("rb") as stream:
        size = stream.seek(-4, os.SEEK_END) + 4
        # gzip ends with the length of its last member, which is usually the only one.
        stated = int.from_bytes(stream.read(), "little") if path.suffix.lower() == ".gz" else size
    if stated != expected % 2**32:
        read_volume(path, [0] * (header.frames - 1) + [1])
    return header


def read_volume(path: Path, frame_weights: Sequence[float] = (1,)) -> tuple[Floats, Grid]:
    """The weighted sum of the frames. Only one is in memory at a time."""
    image = _open(path)
    proxy, shape = image.dataobj, image.shape[:3]
    if math.prod(image.shape[3:]) != len(frame_weights):
        raise refusal(path, f"has {image.shape[3]} volumes, and one is needed", "Give a 3D image.")
    frame_bytes = math.prod(shape) * proxy.dtype.itemsize
    total: Floats | None = None
    with reading(path), _stream(path) as stream, np.errstate(invalid="ignore"):
        for number in np.flatnonzero(frame_weights).tolist():
            offset = proxy.offset + number * frame_bytes
            frame = array_from_file(shape, proxy.dtype, stream, offset, mmap=False)
            # Reordered while it is small, since all that follows works in C order.
            weight = frame_weights[number] * proxy.slope
            part = np.multiply(np.ascontiguousarray(frame), weight, dtype=np.float64)
            total = part if total is None else np.add(total, part, out=total)
        # gzip compares its checksum only at the end.
        while stream.read(1 << 16):
            pass
    assert total is not None
    if proxy.inter:
        total += proxy.inter
        # With an intercept, a stored zero comes back as a rounding error and not as background.
        if proxy.dtype.kind in "iu":
            total[np.abs(total) < 0.5001 * abs(proxy.slope)] = 0
    return total, Grid.of(shape, image.affine)
