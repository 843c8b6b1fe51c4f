"""What a series' tags say of its scanner, reconstruction and tracer, as a BIDS sidecar has it."""

import re
from contextlib import suppress
from typing import Any

from pydicom import Dataset

from bidsssm.core.sites import RECONSTRUCTION_DETAILS
from bidsssm.core.words import words_of
from bidsssm.inputs.dicom.patient_record import PatientRecord
from bidsssm.inputs.dicom.tag_values import first_item, number_of, text_of, values_of
from bidsssm.inputs.features.tracers import (
    HALF_LIVES,
    KNOWN_TRACERS,
    are_different_tracers,
    isotope_of,
    tracer_key,
)

_UNITS = {"BQML": "Bq/mL", "GML": "g/mL"}
_FDG_CODES = {("SRT", "C-B1031"), ("SNM3", "C-B1031"), ("99SDM", "C-B1031"), ("SCT", "35321007")}
_NO_TRACER = {"", "other", "unknown", "none", "na", "solution", "18f", "f18", "fluorine"}
_GE_TAGS = {"iterations": 0xB2, "subsets": 0xB3, "is_filtered": 0xBA, "filter_mm": 0xBB}
_KINDS_OF_TRACER = {"amyloid", "amyloide", "amiloide", "tau"}
_LEVODOPA = re.compile(r"(?i)(?<![\w-])l[- ]?dopa")  # the drug, which a patient is on or off
_DESCRIPTIONS = (
    *("SeriesDescription", "ProtocolName", "PerformedProcedureStepDescription"),
    *("StudyDescription", "RequestedProcedureDescription"),
)
_SAME_HALF_LIFE = 0.05
_OSEM = "Ordered Subset Expectation Maximization"
_PSF = "Point-Spread Function"
# The names are those that dcm2niix gives, so that a scanner is the same by either way in.
_WHOLE_METHODS = {
    "PSF+TOF3i21s": f"{_PSF} + Time Of Flight",
    "PSF TOF 3D OSEM": f"{_PSF} 3D Time Of Flight",
    "OP-OSEM": f"Ordinary Poisson - {_OSEM}",
    "OSEM3D-OP-PSF": f"Ordinary Poisson 3D {_OSEM} + {_PSF}",
    "LOR-RAMLA": "Line Of Response - Row Action Maximum Likelihood",
    "3D-RAMLA": "3D Row Action Maximum Likelihood",
    "3DRP": "3DRP",
    "3D Kinahan-Rogers": "3D Kinahan-Rogers",
}
_PARTS_OF_METHODS = {
    "OSEM": _OSEM,
    "^(?!.*OSEM).*OS": "Ordered Subset",
    "LOR": "Line Of Response",
    "RAMLA": "Row Action Maximum Likelihood",
    "OP": "Ordinary Poisson",
    "PSF": f"{_PSF} modelling",
    "TO?F": "Time Of Flight",
    "VPHD": "VUE Point HD",
    "VPFX": "VUE Point HD using Time Of Flight",
    r"Q\.Clear": "VUE Point HD with regularization (smoothing)",
    "BLOB": "3D spherically symmetric basis function",
    "Filtered ?Back": "Filtered Back Projection",
}


def protocol_of(tags: Dataset, patient: PatientRecord) -> dict[str, Any]:
    groups = first_item(tags, "SharedFunctionalGroupsSequence")
    enhanced = first_item(groups, "PETReconstructionSequence")
    method = text_of(tags, "ReconstructionMethod") or text_of(enhanced, "ReconstructionAlgorithm")
    of_ge = _ge_settings(tags)
    counts = [number_of(enhanced, each) for each in ("NumberOfSubsets", "NumberOfIterations")]
    counts = counts if all(counts) else [of_ge.get("subsets"), of_ge.get("iterations")]
    units = text_of(tags, "Units")
    stated = {
        "ConversionSoftware": "bidsssm",
        "Manufacturer": text_of(tags, "Manufacturer"),
        "ManufacturersModelName": text_of(tags, "ManufacturerModelName"),
        "ReconMethodName": _method_name(method) or ("" if patient.is_named_in(method) else method),
        "ReconMethodParameterValues": _subsets_and_iterations(method)
        or (counts if all(counts) else []),
        "ReconFilterSize": _filter_mm(text_of(tags, "ConvolutionKernel"))
        or (of_ge.get("is_filtered") and of_ge.get("filter_mm")),
        RECONSTRUCTION_DETAILS: _details(tags, method),
        "TracerName": _tracer(tags, patient),
        "Units": _UNITS.get(units, units),
    }
    return {key: value for key, value in stated.items() if value}


def _ge_settings(tags: Dataset) -> dict[str, float]:
    """GE keeps them in private tags, where an anonymiser has left those."""
    settings = {}
    for name, offset in _GE_TAGS.items():
        with suppress(KeyError, TypeError, ValueError):
            value = round(float(tags.get_private_item(9, offset, "GEMS_PETD_01").value), 2)
            settings[name] = int(value) if value.is_integer() else value
    return settings


def _details(tags: Dataset, method: str) -> str:
    """What the usual name of a method leaves out."""
    details = []
    if re.fullmatch("VP(HD|FX)-?S?", method):
        details.append("with SharpIR" if method.endswith("S") else "without SharpIR")
    corrections = values_of(tags, "CorrectedImage")
    if corrections or (stated := text_of(tags, "ScatterCorrected")):
        is_corrected = "SCAT" in corrections if corrections else stated == "YES"
        details.append("scatter corrected" if is_corrected else "not scatter corrected")
    return ", ".join(details)


def _method_name(method: str) -> str:
    if whole := next((name for part, name in _WHOLE_METHODS.items() if part in method), None):
        return whole
    return " ".join(name for part, name in _PARTS_OF_METHODS.items() if re.search(part, method))


def _subsets_and_iterations(method: str) -> list[int]:
    counts = re.search(r"(\d+)i ?(\d+)s$", method) or re.search(r"i(\d+) ?s(\d+)", method)
    return [int(counts[2]), int(counts[1])] if counts else []


def _filter_mm(kernel: str) -> float | None:
    width = re.fullmatch(r".*[A-Za-z] *(\d+(?:\.\d*)?)", kernel)
    return float(width[1]) if width else None


def half_life(tags: Dataset, tracer: str) -> float:
    dose = first_item(tags, "RadiopharmaceuticalInformationSequence")
    return HALF_LIVES[_isotope(dose) or isotope_of(tracer)]


def _tracer(tags: Dataset, patient: PatientRecord) -> str:
    """FDG is what a scanner records unless it is told otherwise, so any other name prevails."""
    dose = first_item(tags, "RadiopharmaceuticalInformationSequence")
    code = first_item(dose, "RadiopharmaceuticalCodeSequence")
    names = [text_of(dose, "Radiopharmaceutical"), text_of(code, "CodeMeaning")]
    if (text_of(code, "CodingSchemeDesignator"), text_of(code, "CodeValue")) in _FDG_CODES:
        names[1] = "FDG"
    names = [name for name in names if tracer_key(name) not in _NO_TRACER]
    names = [
        _known_in(name) or ("another tracer" if patient.is_named_in(name) else name)
        for name in names
    ]
    names += filter(None, [_described_tracer(tags)])
    name = max(
        names, default="", key=lambda each: (each != "FDG", tracer_key(each) in KNOWN_TRACERS)
    )
    isotope = _isotope(dose)
    if isotope and isotope != "fluorine-18" and (not name or are_different_tracers(name, isotope)):
        return isotope
    return name


def _described_tracer(tags: Dataset) -> str:
    """By the narrowest description that says. A study of two tracers names both."""
    for keyword in _DESCRIPTIONS:
        text = _LEVODOPA.sub("", text_of(tags, keyword))
        words = set(words_of(text))
        kinds = sorted(words & _KINDS_OF_TRACER)
        if kinds and "fdg" in set(map(tracer_key, words)):
            return ""
        if name := _known_in(text) or "".join(kinds[:1]):
            return name
    return ""


def _known_in(text: str) -> str:
    """The usual name of the one tracer that a text names, as a whole or in one of its words."""
    parts = (text, *re.split(r"[\s_,;()/]+", text), *words_of(text))
    keys = set(map(tracer_key, parts)) & KNOWN_TRACERS
    return keys.pop().upper() if len(keys) == 1 else ""


def _isotope(dose: Dataset) -> str:
    seconds = number_of(dose, "RadionuclideHalfLife") or 0
    for isotope, usual in HALF_LIVES.items():
        if abs(seconds - usual) < _SAME_HALF_LIFE * usual:
            return isotope
    words = set(words_of(text_of(first_item(dose, "RadionuclideCodeSequence"), "CodeMeaning")))
    return next((isotope for isotope in HALF_LIVES if words >= set(isotope.split("-"))), "")
