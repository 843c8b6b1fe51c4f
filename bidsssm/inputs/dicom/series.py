"""One series of an export: what it is, and its image."""

import io
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import nibabel as nib
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from bidsssm.core.errors import refusal
from bidsssm.core.words import words_of
from bidsssm.estimators.types import AnyArray
from bidsssm.images.nifti import MOST_FRAMES, MOST_VOXELS_PER_AXIS
from bidsssm.inputs.dicom.export_files import ExportFiles, Member
from bidsssm.inputs.dicom.frame_times import in_time_order, timing
from bidsssm.inputs.dicom.patient_record import PatientRecord, facts_of
from bidsssm.inputs.dicom.planes import Plane
from bidsssm.inputs.dicom.protocol_tags import half_life, protocol_of
from bidsssm.inputs.dicom.stacking import EXPORT_AGAIN, Stack, stacked
from bidsssm.inputs.dicom.tag_values import number_of, seconds_after, text_of, values_of

MOST_SERIES_GB = 4
UNCORRECTED = "not corrected for attenuation"
PET_CLASSES = (
    uid.PositronEmissionTomographyImageStorage,
    uid.EnhancedPETImageStorage,
    uid.LegacyConvertedEnhancedPETImageStorage,
)
_WORDS_FOR_UNCORRECTED = {"nac", "noac", "nonac", "noctac", "uncorr", "uncorrected", "unkorrigiert"}
_PHRASES_FOR_UNCORRECTED = set(
    product(("no", "non", "not", "without", "o"), ("ac", "ctac", "mrac", "attn", "attenuation"))
) | {("ac", "off"), ("non", "corrig"), ("non", "corrige"), ("non", "corrigee")}  # "o" is of "w/o"
_PARAMETRIC_UNITS = {"MLMINML", "MLMING", "UMOLMINML", "MGMINML", "1MIN", "MLG", "STDDEV"}
_PROJECTIONS = {"REPROJECTION", "MIP", "PROJECTION IMAGE", "LOCALIZER", "SCREEN SAVE", "MAXIMUM"}
_PIXEL_TAGS = [
    *("SamplesPerPixel", "PhotometricInterpretation", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    *("PixelData", "FloatPixelData", "DoubleFloatPixelData"),
]


def is_pet_volume(tags: Dataset) -> bool:
    """Screen captures and reports of a PET study have its modality too."""
    return text_of(tags, "SOPClassUID") in PET_CLASSES and text_of(tags, "Modality") in ("PT", "")


@dataclass(eq=False)
class Series:
    files: ExportFiles
    tags: Dataset = field(repr=False)  # of its first file
    planes: list[Plane] = field(default_factory=list, repr=False)  # of PET alone
    study_place: str = ""  # in an export that has several
    read_ahead: nib.Nifti1Image | None = field(default=None, repr=False)  # until it is asked for

    @cached_property
    def patient(self) -> PatientRecord:
        return PatientRecord.of(self.tags)

    @property
    def facts(self) -> dict[str, str]:
        return facts_of(self.tags)

    @property
    def number(self) -> str:
        return text_of(self.tags, "SeriesNumber")

    @property
    def description(self) -> str:
        return text_of(self.tags, "SeriesDescription")

    @property
    def title(self) -> str:
        """With nothing that says who the person is."""
        modality = text_of(self.tags, "Modality").replace("PT", "PET")
        is_shown = self.description and not self.patient.may_be_told_by(self.description)
        parts = [modality, "series", self.number, f"“{self.description}”" if is_shown else ""]
        return "".join(filter(str.isprintable, " ".join(filter(None, parts))))

    @property
    def where(self) -> str:
        return ", ".join(filter(None, [str(self.files.path), self.study_place, self.title]))

    @cached_property
    def unfitness(self) -> str | None:
        """Why it could never be scored."""
        tags = self.tags
        kinds = {*values_of(tags, "SeriesType"), *values_of(tags, "ImageType")}
        if not is_pet_volume(tags):
            return "a picture or a document" if text_of(tags, "Modality") == "PT" else "not PET"
        if kinds & _PROJECTIONS or (number_of(tags, "SamplesPerPixel") or 1) > 1:
            return "a projection or a picture"
        if text_of(tags, "Units") == "1CM" or text_of(tags, "CountsSource") == "TRANSMISSION":
            return "a map of attenuation"
        if text_of(tags, "Units") in _PARAMETRIC_UNITS or "QUANTITY" in kinds:
            return "a parametric map"
        if self._is_uncorrected():
            return UNCORRECTED
        if "GATED" in kinds:
            return "gated"
        lossy = text_of(tags, "LossyImageCompression")
        if lossy == "01" or (not lossy and text_of(tags, "LossyImageCompressionMethod")):
            return "compressed with loss"
        return None

    def _is_uncorrected(self) -> bool:
        """By the list of corrections, or by the words that name the series."""
        corrections = values_of(self.tags, "CorrectedImage")
        if text_of(self.tags, "AttenuationCorrected") == "NO":
            return True
        if corrections and "ATTN" not in corrections:
            return True
        if not corrections and text_of(self.tags, "AttenuationCorrectionMethod").upper() == "NONE":
            return True
        for keyword in ("SeriesDescription", "AttenuationCorrectionMethod"):
            words = words_of(text_of(self.tags, keyword))
            if _WORDS_FOR_UNCORRECTED & set(words) or _PHRASES_FOR_UNCORRECTED & set(
                pairwise(words)
            ):
                return True
        return False

    @cached_property
    def stack(self) -> Stack:
        parts = len({plane.member for plane in self.planes})
        if parts < (in_all := number_of(self.tags, "InConcatenationTotalNumber") or 0):
            cause = f"has missing slices or frames: {parts} of its {in_all:g} files are there"
            raise refusal(self.where, cause, EXPORT_AGAIN)
        stack = in_time_order(stacked(self.planes, self.where), self.where)
        counts = {"NumberOfSlices": len(stack.slices), "NumberOfTimeSlices": len(stack.slices[0])}
        # A workstation that reslices or sums a series leaves the counts as they were.
        if "DERIVED" in values_of(self.tags, "ImageType"):
            return stack
        for noun, (keyword, count) in zip(("slices", "frames"), counts.items(), strict=True):
            if noun == "frames" and "DYNAMIC" not in values_of(self.tags, "SeriesType"):
                continue
            if count < (stated := number_of(self.tags, keyword) or 0):
                cause = f"has missing {noun}: {count} of its {stated:g} are there"
                raise refusal(self.where, cause, EXPORT_AGAIN)
        return stack

    @cached_property
    def protocol(self) -> dict[str, Any]:
        return protocol_of(self.tags, self.patient)

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        return self.protocol | timing(self.stack, self.tags, self.where)

    @property
    def gigabytes(self) -> float:
        """Of its image, at most."""
        return 4 * sum(plane.shape[0] * plane.shape[1] for plane in self.planes) / 2**30

    def image(self) -> nib.Nifti1Image:
        if (image := self.read_ahead) is not None:
            self.read_ahead = None
            return image
        stack = self.stack.within_the_limit()
        rows, columns = self.planes[0].shape
        shape = (columns, rows, len(stack.slices), len(stack.slices[0]))
        self._check_size(shape)
        by_file: dict[Member, list[tuple[Plane, int, int]]] = {}
        for place, planes in enumerate(stack.slices):
            for frame, plane in enumerate(planes):
                by_file.setdefault(plane.member, []).append((plane, place, frame))
        voxels = np.empty(shape, dtype=np.float32, order="F")
        for member, placed in by_file.items():
            pixels = self._pixels(member, max(plane.number for plane, _, _ in placed) + 1)
            for plane, place, frame in placed:
                if plane.scale is None:
                    raise refusal(self.where, "has slices without their scale", EXPORT_AGAIN)
                slope, intercept = np.array(plane.scale, dtype=np.float32)
                decay = self._decay_factor(plane, frame)
                voxels[:, :, place, frame] = (
                    pixels[plane.number, ::-1].T * (decay * slope) + decay * intercept
                )
        return nib.Nifti1Image(voxels[..., 0] if shape[3] == 1 else voxels, stack.affine)

    def _check_size(self, shape: tuple[int, ...]) -> None:
        size = " × ".join(map(str, shape))
        if max(shape[:3]) > MOST_VOXELS_PER_AXIS or shape[3] > MOST_FRAMES:
            cause = f"has {size} voxels, above the limit of {MOST_VOXELS_PER_AXIS} on an axis"
            raise refusal(self.where, cause, "Reconstruct it on a smaller matrix.")
        if 4 * np.prod(shape, dtype=float) > MOST_SERIES_GB * 2**30:
            cause = f"has {size} voxels, above the limit of {MOST_SERIES_GB} GB"
            raise refusal(self.where, cause, "Give a static reconstruction of the late frames.")

    @cached_property
    def _uncorrected_half_life(self) -> float | None:
        """None if the scanner has corrected the whole series to one moment."""
        stated = {text_of(self.tags, keyword) for keyword in ("DecayCorrection", "DecayCorrected")}
        corrections = values_of(self.tags, "CorrectedImage")
        has_a_factor = (number_of(self.tags, "DecayFactor") or 1) > 1
        is_unlisted = bool(corrections) and "DECY" not in corrections
        is_left_out = stated == {""} and is_unlisted and not has_a_factor
        if stated.isdisjoint({"NONE", "NO"}) and not is_left_out:
            return None
        return half_life(self.tags, self.protocol.get("TracerName", ""))

    def _decay_factor(self, plane: Plane, frame: int) -> float:
        """Frames and bed positions were acquired one after another."""
        if not self._uncorrected_half_life:
            return 1
        first = self.stack.slices[0][frame]
        start = self.sidecar.get("FrameTimesStart", [0])[frame]
        if plane.start is not None and first.start is not None and plane.start != first.start:
            start += seconds_after(plane.start, first.start)
        elif plane.reference is not None and first.reference is not None:
            start += plane.reference - first.reference
        return float(2 ** ((start + (plane.seconds or 0) / 2) / self._uncorrected_half_life))

    def _pixels(self, member: Member, count: int) -> AnyArray:
        """(slices, rows, columns) as they are stored, of which there must be `count`."""
        try:
            with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the header
                content = io.BytesIO(self.files.read(member))
                file = pydicom.dcmread(content, force=True, specific_tags=_PIXEL_TAGS)
                if "TransferSyntaxUID" not in file.file_meta:
                    file.file_meta = _meta_of_an_old_file(file)
                pixels = file.pixel_array.reshape(-1, *self.planes[0].shape)
            _ = pixels[count - 1]
        except MemoryError:
            raise
        except Exception:  # each codec fails in a way of its own
            cause = "has a slice that is cut short, damaged, or compressed in an unknown way"
            raise refusal(self.where, cause, "Export the series again, uncompressed.") from None
        return pixels


def _meta_of_an_old_file(file: Dataset) -> FileMetaDataset:
    _, is_little_endian = file.original_encoding
    meta = FileMetaDataset()
    meta.TransferSyntaxUID = (
        uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
    )
    return meta
