"""Images as SPM and its relatives leave them, converted to NIfTI-1 with the same values."""

import gzip
import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from scipy.io.matlab import MatReadError, whosmat

from bidsssm.core.errors import Problems, listing, refusal, require_file
from bidsssm.estimators.types import Floats
from bidsssm.images.frames import sidecar_frames
from bidsssm.images.nifti import check_geometry, data_offset, reading
from bidsssm.inputs.dicom.name_and_number import Identity
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.files import read_json, with_ending
from bidsssm.inputs.loose.import_settings import Stated

IMAGE_ENDINGS = (".nii", ".nii.gz", ".img", ".hdr", ".img.gz", ".hdr.gz")
# Every other key of a sidecar is dropped, since a name or a number can be anywhere in it.
_ACQUISITION_KEYS = (
    *("Manufacturer", "ManufacturersModelName", "ConversionSoftware", "AttenuationCorrection"),
    *("ReconMethodName", "ReconFilterSize", "ReconMethodParameterValues", "SmoothingFWHM"),
    "ReconMethodDetails",
    *("TracerName", "Units", "FrameTimesStart", "FrameDuration", "InjectionStart"),
)


# SPM's codes for the other signedness: the standard code of that size, and the true type.
_SPM_TYPES = {130: (2, "i1"), 132: (4, "u2"), 136: (8, "u4")}


@dataclass(frozen=True)
class LooseImage:
    path: Path
    image: Any  # of nibabel, or a DICOM series
    affine: Floats
    records_sides: bool
    sidecar: dict[str, Any] = field(default_factory=dict)  # of a native scan
    facts: dict[str, str] = field(default_factory=dict)  # from a DICOM header
    identity: Identity | None = None

    @property
    def is_plain_nifti(self) -> bool:
        """Whether its file can be read as it is."""
        is_nifti = self.path.name.endswith((".nii", ".nii.gz")) and self.identity is None
        return is_nifti and self.records_sides

    def voxel_digest(self) -> str:
        """It stands for the scan in the outputs, where a file's name could say who it is of."""
        return digest_of(self.as_nifti())

    def as_nifti(self) -> nib.Nifti1Image:
        """The stored numbers and their scale factors, so that nothing is rounded."""
        if self.identity:
            return _in_millimetres(self.image.image())
        proxy = self.image.dataobj
        scaling = (float(proxy.slope), float(proxy.inter))
        fits_header = all(float(np.float32(factor)) == factor for factor in scaling)
        with reading(self.path):
            _check_gzip(Path(self.image.file_map["image"].filename))
            stored = proxy.get_unscaled() if fits_header else np.asarray(proxy, dtype=np.float64)
        voxels = np.asarray(stored, dtype=stored.dtype.newbyteorder("="))
        dimensions = 4 if _frame_count(self) > 1 else 3
        voxels = voxels.reshape(proxy.shape[:dimensions])
        nifti = nib.Nifti1Image(voxels, self.affine, dtype=voxels.dtype)
        nifti.header.set_slope_inter(*(scaling if fits_header else (1, 0)))
        nifti = _in_millimetres(nifti)
        if isinstance(self.image, nib.Nifti1Pair) and self.image.header["qform_code"]:
            nifti.header.set_qform(*self.image.get_qform(coded=True))  # it may contradict the sform
        return nifti


def _in_millimetres(nifti: nib.Nifti1Image) -> nib.Nifti1Image:
    nifti.header.set_xyzt_units("mm")
    nifti.header.set_qform(nifti.affine, code="aligned")
    return nifti


def digest_of(nifti: nib.Nifti1Image) -> str:
    return hashlib.sha256(np.ascontiguousarray(nifti.dataobj).data).hexdigest()[:16]


def open_images(
    sources: Sequence[Path | Series], stated: Stated, *, may_inherit: bool = False
) -> list[LooseImage]:
    """Check the headers alone.

    If they `may_inherit` sidecars from a dataset, their frame times are left to be checked later.
    """
    images = []
    problems = Problems()
    for source in sources:
        with problems.collect():
            image = _open_file(source, stated) if isinstance(source, Path) else _open_series(source)
            if _frame_count(image) > 1 and not may_inherit:
                sidecar_frames(image.sidecar, _frame_count(image), image.path)
            images.append(image)
    unsided = [image.path for image in images if not image.records_sides]
    if unsided and stated.orientation is None:
        remedy = (
            "State it: --orientation radiological if the first voxel of a row is on the "
            "patient's right (SPM's default, flip = 1), or --orientation neurological."
        )
        problems.add(listing(unsided, 3), "the file does not record which side is left", remedy)
    problems.raise_any()
    return images


def _frame_count(loose: LooseImage) -> int:
    if loose.identity:
        return len(loose.image.stack.slices[0])
    return max(loose.image.shape[3:], default=1)


def _open_series(series: Series) -> LooseImage:
    return LooseImage(
        series.files.path,
        series,
        series.stack.within_the_limit().affine,
        records_sides=True,
        sidecar=series.sidecar,
        facts=series.facts,
        identity=series.patient.identity,
    )


def _open_file(path: Path, stated: Stated) -> LooseImage:
    image = open_image(path, stated.orientation)
    beside = sidecar_beside(path)
    if not stated.is_native and _frame_count(image) == 1:
        return image
    return replace(image, sidecar={key: beside[key] for key in _ACQUISITION_KEYS if key in beside})


def sidecar_beside(path: Path) -> dict[str, Any]:
    if not path.name.endswith((".nii", ".nii.gz")):
        return {}
    sidecar = read_json(with_ending(path, ".json"))
    if "Radiopharmaceutical" in sidecar:  # as dcm2niix used to call it
        sidecar.setdefault("TracerName", sidecar["Radiopharmaceutical"])
    return sidecar


def open_image(path: Path, orientation: str | None) -> LooseImage:
    require_file(path)
    if not path.name.lower().endswith(IMAGE_ENDINGS):
        remedy = "Name a .nii or .nii.gz file, either half of an .img/.hdr pair, or DICOM."
        raise refusal(path, "is not a NIfTI or Analyze image", remedy)
    other = _other_half(path)
    if other is not None and not Path(f"{other}.gz").exists():
        require_file(other)
    with reading(path, MatReadError):
        image = _load(path)
        recorded = _records_sides(image)
    check_geometry(path, image)
    affine = np.array(image.affine, dtype=np.float64)
    if not recorded and orientation == "neurological":
        affine[0] *= -1  # nibabel has assumed radiological storage, as SPM does
    return LooseImage(path, image, affine, recorded)


def _load(path: Path) -> Any:
    """As nibabel does, but for what it gets wrong in the files of old programs."""
    if path.name.lower().endswith((".nii", ".nii.gz")):
        image: Any = nib.load(path, mmap=False)
        if not image.dataobj.offset:
            return _with_voxels(image, image.get_data_dtype(), data_offset(image))
        return image
    return _load_pair(path)


def _load_pair(path: Path) -> Any:
    """An .img with its .hdr, which is NIfTI or Analyze."""
    files = nib.Spm2AnalyzeImage.filespec_to_file_map(path)
    for half in files.values():  # only one of the two may be compressed
        name = Path(half.filename or "")
        other = name.with_suffix("") if name.suffix == ".gz" else Path(f"{name}.gz")
        half.filename = str(other if other.exists() and not name.exists() else name)
    with files["header"].get_prepare_fileobj("rb") as stream:
        block = stream.read(nib.Spm2AnalyzeHeader.sizeof_hdr)
    if nib.Nifti1Header.may_contain_header(block):
        return nib.load(path, mmap=False)
    header: Any = nib.Spm2AnalyzeHeader(block, check=False)
    if (header["pixdim"][2:4] < 0).any() and not Path(files["mat"].filename or "").exists():
        cause = "has a negative voxel size, so it may be stored back to front or upside down"
        raise refusal(path, cause, "Save it as NIfTI from the program that displays it right.")
    code, dtype = _SPM_TYPES.get(int(header["datatype"]), (header["datatype"], None))
    header["datatype"] = code
    if header["scl_slope"] < 0:  # no scale, but what was left in an unused field
        header["scl_slope"] = 1
        header["scl_inter"] = 0
    files["header"].fileobj = io.BytesIO(header.binaryblock)
    image = nib.Spm2AnalyzeImage.from_file_map(files, mmap=False)
    if dtype:
        return _with_voxels(image, np.dtype(header.endianness + dtype), image.dataobj.offset)
    return image


def _with_voxels(image: Any, dtype: Any, offset: int) -> Any:
    proxy = image.dataobj
    spec = (proxy.shape, dtype, offset, proxy.slope, proxy.inter)
    voxels = ArrayProxy(proxy.file_like, spec, mmap=False)
    return type(image)(voxels, image.affine, image.header, file_map=image.file_map)


def _other_half(path: Path) -> Path | None:
    other = {".img": ".hdr", ".hdr": ".img", ".IMG": ".HDR", ".HDR": ".IMG"}.get(path.suffix)
    return path.with_suffix(other) if other else None


def _records_sides(image: Any) -> bool:
    if isinstance(image, nib.Nifti1Pair):
        return bool(image.header["sform_code"] or image.header["qform_code"])
    # SPM2's variable `mat` includes the left-right flip. SPM99's `M` leaves it to a site default.
    beside = Path(image.file_map["mat"].filename)
    if not (beside.exists() or beside.is_symlink()):
        return False
    require_file(beside)
    return any(name == "mat" for name, _, _ in whosmat(beside))


def _check_gzip(path: Path) -> None:
    """nibabel stops reading before the checksum that would show a damaged file."""
    if path.suffix.lower() == ".gz":
        with gzip.open(path, "rb") as stream:
            while stream.read(1 << 22):
                pass
