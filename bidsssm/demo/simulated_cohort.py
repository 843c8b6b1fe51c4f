"""Simulated cohorts, written as BIDS datasets."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bidsssm import __version__
from bidsssm.core.spaces import Grid
from bidsssm.demo.clinical_measures import (
    aseg_stats,
    clinical_facts,
    nuclei_measures,
    time_to_dementia,
)
from bidsssm.demo.scans import Scanner, Simulator, as_scanned
from bidsssm.estimators.types import Floats
from bidsssm.images.nifti import nifti_bytes
from bidsssm.images.normalisation import SPACE
from bidsssm.outputs.writer import write_bytes, write_json, write_tsv

# Mean expression of each topography. The atypical syndromes share part of Parkinson's.
_EXPRESSION: dict[str, dict[str, float]] = {
    "HC": {},
    "PD": {"PD": 1},
    "MSA": {"PD": 0.45, "MSA": 1, "PSP": 0.2},
    "PSP": {"PD": 0.45, "MSA": 0.2, "PSP": 1},
}
_SEVERITY_SD = {"PD": 0.3, "MSA": 0.25, "PSP": 0.25}


def write_cohort(
    root: Path,
    simulator: Simulator,
    sizes: Mapping[tuple[str, str], int],
    *,
    name: str = "Simulated Parkinson's cohort",
    seed: int = 0,
    scanner: Scanner | Mapping[str, Scanner] | None = None,
    native: bool = False,
) -> None:
    """`sizes` gives the number of people for each diagnosis and cohort. Each cohort may have its
    own `scanner`."""
    rng = np.random.default_rng(seed)
    people = []
    nuclei = []
    everyone = [group for group, size in sizes.items() for _ in range(size)]
    digits = max(3, len(str(len(everyone))))
    for number, (diagnosis, cohort) in enumerate(everyone, start=1):
        person = f"sub-{number:0{digits}d}"
        means = _EXPRESSION[diagnosis]
        severities = {kind: rng.normal(means.get(kind, 0), sd) for kind, sd in _SEVERITY_SD.items()}
        cohort_scanner = scanner[cohort] if isinstance(scanner, Mapping) else scanner
        scan = simulator.scan(rng, severities, cohort_scanner)
        grid = simulator.grid
        if native:
            scan, grid = as_scanned(scan, grid, rng)
        _write_scan(root, (person,), scan, grid, scanner=cohort_scanner, native=native)
        severity = severities.get(diagnosis, 0)
        stats = root / "sourcedata" / "freesurfer" / person / "stats" / "aseg.stats"
        write_bytes(aseg_stats(rng, severity).encode(), stats)
        nuclei.append({"participant_id": person, **nuclei_measures(rng, severity)})
        facts = clinical_facts(rng, severity, patient=diagnosis != "HC")
        if diagnosis != "PD":
            facts["updrs"] = None
        facts |= {"months": None, "dementia": None}
        if diagnosis == "PD":
            facts |= time_to_dementia(np.random.default_rng([seed, number]), severity)
        people.append({"participant_id": person, "diagnosis": diagnosis, "cohort": cohort, **facts})
    write_tsv(pd.DataFrame(people), root / "participants.tsv")
    write_tsv(pd.DataFrame(nuclei), root / "phenotype" / "nuclei.tsv")
    for kind, topography in simulator.topographies.items():
        planted = nifti_bytes(topography.astype(np.float32), simulator.grid)
        write_bytes(planted, root / "sourcedata" / f"planted-{kind}.nii.gz")
    _describe(root, name, native=native)


def write_visits(root: Path, simulator: Simulator, people: int, scanner: Scanner) -> None:
    """Patients with three scans about a year apart, who get worse at their own rates.

    Every second one is treated, which slows that.
    """
    rng = np.random.default_rng(3)
    rows = []
    for number in range(1, people + 1):
        person = f"sub-{number:03}"
        first_day = rng.integers(300)
        intervals = rng.integers(300, 500, 2)
        days = np.cumsum([first_day, *intervals])
        severity = rng.normal(0.7, 0.2)
        is_treated = number % 2 == 0
        rate = rng.normal(0.15 if is_treated else 0.35, 0.05)
        sessions = []
        for visit, day in enumerate(days, start=1):
            now = {"PD": severity + rate * (day - days[0]) / 365}
            scan = simulator.scan(np.random.default_rng([3, number]), now, scanner, visit=rng)
            _write_scan(root, (person, f"ses-{visit}"), scan, simulator.grid, scanner=scanner)
            sessions.append(
                {"session_id": f"ses-{visit}", "scan_date": str(np.datetime64("2021-01-01") + day)}
            )
        write_tsv(pd.DataFrame(sessions), root / person / f"{person}_sessions.tsv")
        facts = {"age": round(rng.normal(63, 5)), "sex": "FM"[number // 2 % 2]}
        rows.append({"participant_id": person, **facts, "arm": "drug" if is_treated else "placebo"})
    write_tsv(pd.DataFrame(rows), root / "participants.tsv")
    _describe(root, "Simulated follow-up")


def _write_scan(
    root: Path,
    owner: tuple[str, ...],
    scan: Floats,
    grid: Grid,
    *,
    scanner: Scanner | None,
    native: bool = False,
) -> None:
    processing = [] if native else [f"space-{SPACE}", "desc-preproc"]
    name = "_".join([*owner, "trc-18FFDG", *processing, "pet"])
    stem = root.joinpath(*owner, "pet", name)
    write_bytes(nifti_bytes(scan, grid), stem.with_suffix(".nii.gz"))
    sidecar = {"Description": "Simulated", "TracerName": "FDG", "SkullStripped": not native}
    if scanner and scanner.name:
        sidecar["ManufacturersModelName"] = scanner.name
    write_json(sidecar, stem.with_suffix(".json"))


def _describe(root: Path, name: str, *, native: bool = False) -> None:
    write_bytes(b"Simulated by bidsssm-demo. No real person's data is in it.\n", root / "README")
    description = {
        "Name": name,
        "BIDSVersion": "1.11.1",
        "DatasetType": "raw" if native else "derivative",
        "GeneratedBy": [{"Name": "bidsssm-demo", "Version": __version__}],
    }
    write_json(description, root / "dataset_description.json")
