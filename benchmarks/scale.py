"""Large cohorts, simulated.

The scans are simulated FDG-PET of 91 × 109 × 91 voxels at 2 mm, half of them of patients. They go
through the default group run in one process. The table has 20,000 people and 50 measures, of which
ten differ between the groups, and goes through each method with its default settings in one
process. The trend has two visits of each person.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import BIDSSSM, cost_of, run_study
from benchmarks.measurement import Measurement, sized
from bidsssm.demo.scans import Simulator
from bidsssm.images.nifti import nifti_bytes
from bidsssm.images.normalisation import SPACE
from bidsssm.images.preparation import blur

FLAGS = "group --group-column diagnosis --case PD --control HC --nprocs 1"
SIZES = sized((1000, 10_000), (12, 24))
ROWS = sized(20_000, 80)
COLUMNS = sized(50, 12)
GROUPS = {"group_column": "diagnosis", "case": "PD", "control": "HC"}
OF_TABLES = {
    "ssm": GROUPS,
    "network": GROUPS,
    "discriminant": GROUPS,
    "differential": {"group_column": "kind", "cases": ["A", "B"], "control": "HC"},
    "ranked-svm": GROUPS,
    "sparse-logistic": GROUPS,
    "outcome": {"outcome": "severity"},
    "trend": {"order": ["1", "2"]},
    "calibrate": GROUPS,
}


def write_dataset(root, **facts):
    root.mkdir(exist_ok=True)
    (root / "dataset_description.json").write_text(
        '{"Name": "Simulated", "DatasetType": "derivative"}'
    )
    table = pd.DataFrame(facts)
    table.insert(0, "participant_id", [f"sub-{number:05}" for number in table.index])
    table.to_csv(root / "participants.tsv", sep="\t", index=False)
    return table["participant_id"]


def write_scans(root, count):
    """Each person's variation is a few shifted copies of one random field, which is quick."""
    world, rng = Simulator(voxel_mm=sized(2, 6)), np.random.default_rng(0)
    field = blur(rng.normal(size=world.grid.shape), world.grid, 12)
    field, anatomy = np.float32(0.025 * field / field.std()), np.float32(world.anatomy * world.head)
    for number, person in enumerate(write_dataset(root, diagnosis=["HC", "PD"] * (count // 2))):
        gain = sum(np.roll(field, rng.integers(90, size=3), (0, 1, 2)) for _ in range(3))
        gain += np.float32(rng.normal(number % 2, 0.4) * world.topographies["PD"])
        (root / person / "pet").mkdir(parents=True)
        (root / person / "pet" / f"{person}_space-{SPACE}_pet.nii.gz").write_bytes(
            nifti_bytes(anatomy * np.exp(gain), world.grid)
        )


def scans(scratch):
    small, large = (scratch / f"data{size}" for size in SIZES)
    write_scans(large, SIZES[1])
    for person in write_dataset(small, diagnosis=["HC", "PD"] * (SIZES[0] // 2)):
        shutil.copytree(large / person, small / person, copy_function=os.link)
    fewer, more = (cost_of(BIDSSSM, data, f"{data}-out", *FLAGS.split()) for data in (small, large))
    ratio = more.seconds / fewer.seconds
    yield Measurement(f"{SIZES[0]:,} scans", str(fewer))
    yield Measurement(
        f"{SIZES[1]:,} scans",
        f"{more}; {ratio:.1f} times as long",
        "at most 12 times, under 4 GB",
        ratio <= 12 and more.gigabytes < 4,
    )


def tables(scratch):
    rng, kind = np.random.default_rng(0), np.arange(ROWS) % 4
    logs = rng.normal(size=(ROWS, 5)) @ rng.normal(0, 0.4, (5, COLUMNS)) + rng.normal(
        size=(ROWS, COLUMNS)
    )
    logs[kind > 1, :7] += 0.5
    logs[kind == 3, 7:10] += 0.5
    people = write_dataset(
        scratch / "table",
        diagnosis=np.where(kind > 1, "PD", "HC"),
        kind=np.array(["HC", "HC", "A", "B"])[kind],
        severity=(logs[:, :5].sum(axis=1) + rng.normal(0, 2, ROWS)).round(2),
    )
    measures = pd.DataFrame(np.exp(8 + 0.05 * logs), people).add_prefix("m")
    measures.to_csv(scratch / "table/measures.tsv", sep="\t")
    later = measures * np.exp(0.02 * rng.normal(np.arange(COLUMNS) < 5, 1, logs.shape))
    visits = pd.concat({"ses-1": measures, "ses-2": later}, names=["session_id"])
    visits.to_csv(scratch / "table/visits.tsv", sep="\t")
    for method, keys in OF_TABLES.items():
        if method == "calibrate":
            keys = keys | {"model": str(next((scratch / "ssm").rglob("*_model.zip")))}
        kind, file = (
            "regions" if method == "network" else "table",
            "visits" if method == "trend" else "measures",
        )
        features = {"x": {"kind": kind, "file": f"{file}.tsv"}}
        study = {"features": features, "analyses": {"x": {"method": method, **keys}}}
        cost = run_study(scratch / "table", scratch / method, study, "--nprocs", 1)
        yield Measurement(
            f"{ROWS:,} people, `{method}`", str(cost), "ten minutes", cost.seconds <= 600
        )


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        return [*scans(Path(name)), *tables(Path(name))]
