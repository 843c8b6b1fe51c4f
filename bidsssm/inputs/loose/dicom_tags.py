"""What the tags of a DICOM folder say, read into memory, and copies that say nothing of who."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from bidsssm.core.words import words_of
from bidsssm.inputs.ages import years_of

# A name or a number can be in any free text or private tag, so only these are copied.
_COPIED = frozenset(
    {
        *("SOPClassUID", "Modality", "ImageType", "SeriesType", "FrameType", "Units"),
        *("Manufacturer", "ManufacturerModelName", "ReconstructionMethod", "PatientPosition"),
        *("SeriesNumber", "AcquisitionNumber", "InstanceNumber", "ImageIndex"),
        *("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime"),
        *("StudyTime", "SeriesTime", "AcquisitionTime", "FrameReferenceTime", "TriggerTime"),
        *("ActualFrameDuration", "NumberOfSlices", "NumberOfTimeSlices", "NumberOfTimeSlots"),
        *("TemporalPositionIdentifier", "NumberOfTemporalPositions"),
        *("CorrectedImage", "DecayCorrection", "DecayFactor"),
        *("RadiopharmaceuticalInformationSequence", "Radiopharmaceutical"),
        *("RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"),
        *("ImageOrientationPatient", "ImagePositionPatient", "SliceLocation", "PixelSpacing"),
        *("SliceThickness", "SpacingBetweenSlices", "GantryDetectorTilt"),
        *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
        *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
        *("PhotometricInterpretation", "RescaleIntercept", "RescaleSlope", "RescaleType"),
        *("PixelData", "FloatPixelData", "DoubleFloatPixelData"),
        # The enhanced form keeps the same facts for each of its frames.
        *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
        *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence"),
        *("PixelValueTransformationSequence", "FrameContentSequence", "PETFrameTypeSequence"),
        *("DimensionIndexSequence", "DimensionIndexPointer", "FunctionalGroupPointer"),
        *("DimensionIndexValues", "InStackPositionNumber", "StackID", "TemporalPositionIndex"),
        *("FrameAcquisitionDateTime", "FrameReferenceDateTime", "FrameAcquisitionDuration"),
    }
)
_WORDS_FOR_UNCORRECTED = {"nac", "noac", "nonac", "uncorr", "uncorrected"}
_PHRASES_FOR_UNCORRECTED = {("no", "ac"), ("non", "ac"), ("no", "attenuation")}
_UNEVEN = 0.2  # of the usual gap between slices; positions are rounded in some headers


def read_images(folder: Path) -> list[Dataset]:
    """Each image below the folder, once. Its pixels stay on disk until they are copied."""
    images = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        try:
            with warnings.catch_warnings(action="ignore"):
                # Older scanners write no preamble, which only `force` gets past.
                image = pydicom.dcmread(path, force=True, defer_size="4 KB")
                if "SOPClassUID" in image and "Rows" in image:
                    images[_instance(image)] = image
        except Exception:  # whatever else lies in the folder fails in a way of its own
            continue
    return list(images.values())


def _instance(image: Dataset) -> tuple[str, ...]:
    """Some anonymisers give every file one identifier."""
    keywords = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "AcquisitionTime")
    return tuple(str(image.get(keyword)) for keyword in keywords)


def is_uncorrected(image: Dataset) -> bool:
    """For attenuation, by the list of corrections or by the words that name the series."""
    if image.get("AttenuationCorrected") == "NO":
        return True
    corrections = image.get("CorrectedImage")
    if corrections and "ATTN" not in np.atleast_1d(corrections):
        return True
    for keyword in ("SeriesDescription", "AttenuationCorrectionMethod"):
        words = words_of(str(image.get(keyword, "")))
        pairs = set(pairwise(words))
        if _WORDS_FOR_UNCORRECTED.intersection(words) or _PHRASES_FOR_UNCORRECTED & pairs:
            return True
    return False


def lacks_slices(images: list[Dataset]) -> bool:
    """Whether the slices are unevenly spaced, or some frames have fewer than others."""
    counts = Counter(position for image in images for position in _positions(image))
    if len(counts) < 2:
        return False
    positions = np.array(list(counts))
    along = positions[:, np.ptp(positions, axis=0).argmax()]
    gaps = np.diff(np.sort(along))
    is_uneven = np.abs(gaps - np.median(gaps)).max() > _UNEVEN * np.median(gaps)
    return bool(is_uneven) or len(set(counts.values())) > 1


def _positions(image: Dataset) -> Iterator[tuple[float, ...]]:
    frames = image.get("PerFrameFunctionalGroupsSequence", ())
    planes = [plane for frame in frames for plane in frame.get("PlanePositionSequence", ())]
    for plane in planes or [image]:
        if position := plane.get("ImagePositionPatient"):
            yield tuple(round(float(millimetres), 2) for millimetres in position)


def facts_of(image: Dataset) -> dict[str, str]:
    """The date of the scan, the age in years and the sex, where the header has them."""
    facts = {}
    keywords = ("AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "StudyDate")
    written = next(filter(None, map(image.get, keywords)), "")
    if date := re.fullmatch(r"(\d{4})(\d\d)(\d\d)([\d.+-]*)", str(written)):
        facts["scan_date"] = "-".join(date.groups()[:3])
    if age := re.fullmatch(r"0*([1-9]\d*)Y?", str(image.get("PatientAge"))):
        facts["age"] = age[1]
    elif (years := years_of(image.get("PatientAge"))) > 0:  # an infant's, in months or less
        facts["age"] = f"{years:.2g}"
    if image.get("PatientSex") in ("F", "M"):
        facts["sex"] = image.PatientSex
    return facts


def write_anonymous_copy(image: Dataset, number: int, folder: Path) -> None:
    """Of one series, so new identifiers need only tell its images apart."""
    copy = _only_copied_tags(image)
    copy.StudyInstanceUID = "2.25.1"
    copy.SeriesInstanceUID = "2.25.2"
    copy.SOPInstanceUID = f"2.25.3{number}"
    copy.file_meta = FileMetaDataset()
    copy.file_meta.TransferSyntaxUID = _syntax_of(image)
    copy.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def _only_copied_tags(tags: Dataset) -> Dataset:
    copy = Dataset()
    for keyword in _COPIED.intersection(tags.dir()):
        element = tags[keyword]
        if element.VR == "SQ":
            copy.add_new(element.tag, "SQ", [_only_copied_tags(item) for item in element.value])
        else:
            copy.add(element)
    return copy


def _syntax_of(image: Dataset) -> UID:
    syntax = image.file_meta.get("TransferSyntaxUID")
    if syntax is None:
        _, is_little_endian = image.original_encoding
        return ImplicitVRLittleEndian if is_little_endian else ExplicitVRBigEndian
    return ExplicitVRLittleEndian if syntax.is_deflated else UID(syntax)
