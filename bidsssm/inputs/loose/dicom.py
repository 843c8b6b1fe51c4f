"""A DICOM folder as an image, through dcm2niix, without anything that says who the person is."""

import errno
import os
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bidsssm.core.errors import listing, refusal
from bidsssm.images.frames import FRAME_KEYS
from bidsssm.inputs.files import read_json
from bidsssm.inputs.loose.marks import Identity

if TYPE_CHECKING:
    from pydicom import Dataset

# Every other key is dropped, since a name or a number can be anywhere in a header.
ACQUISITION_KEYS = (
    "Manufacturer",
    "ManufacturersModelName",
    "ReconMethodName",
    "ReconFilterSize",
    "ReconMethodParameterValues",
    "AttenuationCorrection",
    "TracerName",
    "Units",
    "FrameTimesStart",
    "FrameDuration",
    "InjectionStart",
    "SmoothingFWHM",
)
_RENAMED = {"Radiopharmaceutical": "TracerName", "ReconstructionMethod": "ReconMethodName"}
_BYTES_A_VOXEL = 4  # as dcm2niix writes a series whose slices each have their own scale


class Series(NamedTuple):
    image: Path
    sidecar: dict[str, Any]
    facts: dict[str, str]
    identity: Identity


def converted(folder: Path, scratch: Path) -> Series:
    """The one PET series of a folder, with its image in `scratch`.

    dcm2niix is given anonymous copies, so it cannot write anything that says who the person is.
    """
    from bidsssm.inputs.loose import dicom_tags  # pydicom is slow to import

    into = Path(tempfile.mkdtemp(dir=scratch))
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the header's values
        images = dicom_tags.read_images(folder)
        _check_series(folder, images)
        first = min(images, key=lambda image: str(image.get("AcquisitionDate") or "9"))
        if dicom_tags.is_uncorrected(first):
            remedy = "Give the attenuation-corrected series."
            raise refusal(folder, "is not corrected for attenuation", remedy)
        image_file = _convert(folder, images, into)
        identity = Identity(str(first.get("PatientID") or ""), str(first.get("PatientName") or ""))
        facts = dicom_tags.facts_of(first)
    header = read_json(image_file.with_suffix(".json"))
    header = {new: header[old] for old, new in _RENAMED.items() if old in header} | header
    return Series(image_file, _sidecar(header), facts, identity)


def _convert(folder: Path, images: list["Dataset"], into: Path) -> Path:
    """The NIfTI file that dcm2niix makes of anonymous copies, which lie beside `into` meanwhile."""
    from bidsssm.inputs.loose import dicom_tags

    cause = "holds a series with missing or damaged slices"
    damaged = refusal(folder, cause, "Export the whole series again.")
    with tempfile.TemporaryDirectory(dir=into.parent) as copies:
        try:
            if dicom_tags.lacks_slices(images):
                raise damaged
            for number, image in enumerate(images):
                dicom_tags.write_anonymous_copy(image, number, Path(copies))
        except (ValueError, TypeError, EOFError):
            raise damaged from None
        _check_room(images, into)
        succeeded = _run_dcm2niix(Path(copies), into)
    written = list(into.glob("*.nii"))
    # Whatever it writes beside the one image is a part of the series, or a resampled copy.
    if not succeeded or len(written) != 1:
        raise damaged
    return written[0]


def _check_series(folder: Path, images: list["Dataset"]) -> None:
    series = {
        (image.get("SeriesInstanceUID"), image.get("SeriesNumber")): image for image in images
    }
    if not series:
        raise refusal(folder, "holds no DICOM image", "Give the folder of one PET series.")
    if len(series) > 1:
        names = listing(
            f"{image.get('Modality', '?')} series {image.get('SeriesNumber', '?')} "
            f"“{image.get('SeriesDescription', '')}”"
            for image in series.values()
        )
        remedy = "Put the attenuation-corrected PET series in a folder of its own."
        raise refusal(folder, f"holds several series: {names}", remedy)
    modality = images[0].get("Modality", "PT")
    if modality != "PT":
        cause = f"holds a series of the modality {modality}, and not PET"
        raise refusal(folder, cause, "Give the folder of the PET series.")


def _check_room(images: list["Dataset"], into: Path) -> None:
    """dcm2niix ends with one code for a full disk and for a damaged series."""
    voxels = sum(
        image.Rows * image.Columns * int(image.get("NumberOfFrames") or 1) for image in images
    )
    if shutil.disk_usage(into).free < _BYTES_A_VOXEL * voxels:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _run_dcm2niix(copies: Path, into: Path) -> bool:
    import dcm2niix

    ignore_the_users_defaults = ("-g", "i")
    output = ("-b", "y", "-z", "n", "-f", "series", "-o", str(into))
    command = [dcm2niix.bin, *ignore_the_users_defaults, *output, str(copies)]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _sidecar(header: dict[str, Any]) -> dict[str, Any]:
    sidecar = {key: header[key] for key in ACQUISITION_KEYS if key in header}
    sidecar.pop("AttenuationCorrection", None)
    if len(sidecar.get("FrameTimesStart", ())) < 2 and not sidecar.get("InjectionStart"):
        # Times on the scan's own clock would pass for the first minutes after the injection.
        for key in (*FRAME_KEYS, "InjectionStart"):
            sidecar.pop(key, None)
    return sidecar
