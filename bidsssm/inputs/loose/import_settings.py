"""What the user states about loose scans. Light to import, since the command line needs it."""

from collections.abc import Sequence
from dataclasses import dataclass

# The BIDS entities of each kind of image, as its usual pipeline names it.
IMAGE_KINDS = {
    "pet": {"datatype": "pet", "suffix": "pet"},
    "gm": {"datatype": "anat", "label": "GM", "suffix": "probseg"},
    "cbf": {"datatype": "perf", "suffix": "cbf"},
    "fa": {"datatype": "dwi", "model": "tensor", "param": "fa", "suffix": "dwimap"},
    "md": {"datatype": "dwi", "model": "tensor", "param": "md", "suffix": "dwimap"},
    "r2star": {"datatype": "anat", "suffix": "R2starmap"},
}
# A name that ends otherwise, such as sub-01_baseline, does not say what the image is.
IMAGE_SUFFIXES = {
    *(entities["suffix"] for entities in IMAGE_KINDS.values()),
    *("mimap", "asl", "probability", "dseg", "T1w", "T2w", "FLAIR", "ct"),
}


@dataclass(frozen=True, kw_only=True)
class Stated:
    """Of the images. What is None is left to their names and sidecars."""

    entities: dict[str, str]  # of their kind, as in `IMAGE_KINDS`
    space: str | None
    tracer: str | None = None
    smoothed_fwhm: float | None = None
    orientation: str | None = None
    series: Sequence[str] = ()  # of a DICOM study, by their numbers or descriptions

    @property
    def is_native(self) -> bool:
        return self.space is not None and self.space.lower() == "native"

    @property
    def is_pet(self) -> bool:
        return self.entities["suffix"] == "pet"


@dataclass(frozen=True, kw_only=True)
class ImportSettings(Stated):
    space: str
    skull_stripped: bool = False
    participant_column: str | None = None
    session_column: str | None = None
    image_column: str | None = None
    append: bool = False
    same_person: bool = False  # whatever names and numbers the DICOM headers have
