"""The demo's datasets and their study files."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.demo.dicom_export import export_zip
from bidsssm.demo.scans import Scanner, Simulator, as_scanned
from bidsssm.demo.simulated_cohort import write_cohort, write_visits
from bidsssm.images.nifti import nifti_bytes
from bidsssm.inputs.readers.dataset_roots import generator
from bidsssm.outputs.writer import write_bytes, write_json

FIRST_SITE = {
    ("HC", "derivation"): 36,
    ("PD", "derivation"): 36,
    ("MSA", "derivation"): 18,
    ("PSP", "derivation"): 18,
    ("PD", "validation"): 10,
    ("HC", "validation"): 10,
    ("MSA", "validation"): 5,
    ("PSP", "validation"): 5,
}
SECOND_SITE = {("HC", "local"): 20, ("PD", "local"): 10}
FIRST_SCANNER = Scanner(name="Simulated A")
SECOND_SCANNER = Scanner(blur=7, gradient=0.2, name="Simulated B")
NATIVE = {("HC", "all"): 14, ("PD", "all"): 14}
# The second scanner has most of the patients, so it could pass for the disease.
BOTH_SITES = {("HC", "first"): 16, ("PD", "first"): 8, ("HC", "second"): 8, ("PD", "second"): 16}
NEW_PATIENT = "109"  # the first of those with PD who are kept for validation
STUDIES = ("study.toml", "calibration.toml", "trend.toml", "existing.toml", "trial.toml")


def write_demo(folder: Path) -> None:
    """A folder that already holds the demo is left as it is, with any edits."""
    if folder.exists() and generator(folder / "site2") == "bidsssm-demo":
        return
    if folder.exists() and not (folder.is_dir() and _only_ours(folder)):
        raise refusal(folder, "is not empty", "Name a new folder.", ExitCode.CANNOT_WRITE)
    try:
        _write_everything(folder)
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        remedy = "Check the permissions and the space."
        raise refusal(folder, cause, remedy, ExitCode.CANNOT_WRITE) from None


def _write_everything(folder: Path) -> None:
    """The second site comes last, since it marks the demo as complete."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in STUDIES:
        (folder / name).write_bytes((files("bidsssm.demo") / name).read_bytes())
    simulator = Simulator()
    write_cohort(
        folder / "native", simulator, NATIVE, name="Simulated native scans", seed=4, native=True
    )
    _write_patient(folder, simulator)
    write_cohort(folder / "site1", simulator, FIRST_SITE, scanner=FIRST_SCANNER)
    write_cohort(
        folder / "both-sites",
        simulator,
        BOTH_SITES,
        name="Two simulated sites",
        seed=2,
        scanner={"first": FIRST_SCANNER, "second": SECOND_SCANNER},
    )
    write_visits(folder / "visits", simulator, 10, FIRST_SCANNER)
    write_cohort(
        folder / "site2",
        simulator,
        SECOND_SITE,
        name="Simulated second site",
        seed=1,
        scanner=SECOND_SCANNER,
    )


def _write_patient(folder: Path, simulator: Simulator) -> None:
    rng = np.random.default_rng(5)
    normalised = simulator.scan(rng, {"PD": 1.3})
    scan, grid = as_scanned(normalised, simulator.grid, rng)
    write_bytes(nifti_bytes(scan, grid), folder / "patient.nii.gz")
    write_json({"TracerName": "FDG"}, folder / "patient.json")
    write_bytes(export_zip(scan, grid), folder / "export.zip")


def _only_ours(folder: Path) -> bool:
    """Empty, or left by a demo that was interrupted."""
    study = folder / STUDIES[0]
    ours = (
        study.is_file() and study.read_bytes() == (files("bidsssm.demo") / study.name).read_bytes()
    )
    return ours or not any(folder.iterdir())
