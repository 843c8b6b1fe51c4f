"""What the user states about an import. Light to import, since the command line needs it."""

from dataclasses import dataclass

# The folder and the end of the file name, as the usual pipeline for each kind writes them.
IMAGE_KINDS = {
    "pet": ("pet", "desc-preproc_pet"),
    "gm": ("anat", "label-GM_probseg"),
    "cbf": ("perf", "cbf"),
    "fa": ("dwi", "model-tensor_param-fa_dwimap"),
    "md": ("dwi", "model-tensor_param-md_dwimap"),
    "r2star": ("anat", "R2starmap"),
}


@dataclass(frozen=True)
class ImportSettings:
    space: str
    kind: str
    tracer: str | None
    smoothed_fwhm: float | None
    skull_stripped: bool
    orientation: str | None
    participant_column: str | None = None
    session_column: str | None = None
    image_column: str | None = None
    append: bool = False
    same_person: bool = False  # whatever names and numbers the DICOM headers have

    @property
    def is_native(self) -> bool:
        return self.space.lower() == "native"
