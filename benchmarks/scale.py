"""Large cohorts of scans, simulated.

The scans are simulated FDG-PET of 91 × 109 × 91 voxels at 2 mm, half of them of patients. They go
through the default group run in one process. This needs about 60 GB of disk.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import BIDSSSM, cost_of
from benchmarks.measurement import Measurement, sized
from bidsssm.demo.scans import Simulator
from bidsssm.images.nifti import nifti_bytes
from bidsssm.images.normalisation import SPACE
from bidsssm.images.preparation import blur

FLAGS = "group --group-column diagnosis --case PD --control HC --nprocs 1"
GROUPS = {"group_column": "diagnosis", "case": "PD", "control": "HC"}
SIZES = sized((1000, 10_000), (12, 24))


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
    anatomy *= 10_000 / anatomy.max()
    for number, person in enumerate(write_dataset(root, diagnosis=["HC", "PD"] * (count // 2))):
        gain = sum(np.roll(field, rng.integers(90, size=3), (0, 1, 2)) for _ in range(3))
        gain += np.float32(rng.normal(number % 2, 0.4) * world.topographies["PD"])
        counts = (anatomy * np.exp(gain)).round().astype(np.int16)
        (root / person / "pet").mkdir(parents=True)
        (root / person / "pet" / f"{person}_space-{SPACE}_pet.nii.gz").write_bytes(
            nifti_bytes(counts, world.grid)
        )


def scans(scratch):
    small, large = (scratch / f"data{size}" for size in SIZES)
    write_scans(large, SIZES[1])
    for person in write_dataset(small, diagnosis=["HC", "PD"] * (SIZES[0] // 2)):
        shutil.copytree(large / person, small / person, copy_function=os.link)
    fewer = cost_of(BIDSSSM, small, scratch / "out", *FLAGS.split())
    shutil.rmtree(scratch / "out")
    more = cost_of(BIDSSSM, large, scratch / "out", *FLAGS.split())
    ratio = more.seconds / fewer.seconds
    yield Measurement(f"{SIZES[0]:,} scans", str(fewer))
    yield Measurement(
        f"{SIZES[1]:,} scans",
        f"{more}; {ratio:.1f} times as long",
        "at most 12 times, under 4 GB",
        ratio <= 12 and more.gigabytes < 4,
    )


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        return list(scans(Path(name)))
