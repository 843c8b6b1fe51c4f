"""The demo, which is simulated.

`bidsssm-demo` runs on two processes, with no compiled solver on disk, as after a fresh install.
Recovery is Pearson's r between the SSM pattern and the planted one, in the mask. The second site is
an illustration and no evidence: we chose its blur and its gain, which falls by a fifth from the
bottom of the field to the top. It is calibrated on 20 controls, and judged on 30 others.
"""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.commands import BIDSSSM, cost_of, performance
from benchmarks.measurement import Measurement
from bidsssm.demo.demo_folder import SECOND_SCANNER
from bidsssm.demo.scans import Simulator
from bidsssm.demo.simulated_cohort import write_cohort


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        command = (
            "env",
            f"NUMBA_CACHE_DIR={scratch / 'solvers'}",
            BIDSSSM.with_name("bidsssm-demo"),
        )
        first = cost_of(*command, scratch / "demo")
        demo = scratch / "demo"
        weights = nib.load(
            next(demo.glob("results/**/*stat-weight_desc-PDRP_statmap.nii.gz"))
        ).get_fdata()
        planted = nib.load(demo / "site1" / "sourcedata" / "planted-PD.nii.gz").get_fdata()
        r = np.corrcoef(weights[weights != 0], planted[weights != 0])[0, 1]
        before, after = _new_controls(demo, scratch)
        which = performance(demo / "results", "Which")["HeldOut"]
    return [
        Measurement("Run time", f"{first.seconds:.0f} s", "two minutes", first.seconds <= 120),
        Measurement("Recovery of the planted pattern", f"r = {r:.2f}", "0.9", bool(r >= 0.9)),
        Measurement(
            "Mean `z_published` of new controls at the second site, before and after calibration",
            f"{before['z_published']:.2f} and {after['z_published']:z.2f}",
            "biased, then within two standard errors (0.58) of 0",
            bool(before["z_published"] > 1 and abs(after["z_published"]) < 0.58),
        ),
        Measurement(
            "The same of `z`",
            f"{before['z']:.2f} and {after['z']:z.2f}",
            "within 0.58 of 0 after it",
            bool(abs(after["z"]) < 0.58),
        ),
        Measurement(
            "HC, PD, MSA or PSP: mean held-out AUC, and share decided rightly",
            f"{which['AUC']:.2f}, {which['Accuracy']:.0%}",
        ),
    ]


def _new_controls(demo: Path, scratch: Path) -> list[pd.Series]:
    data, out, names = scratch / "new", scratch / "scored", ("PDRP", "PDRPsite2")
    write_cohort(data, Simulator(), {("HC", "new"): 30}, seed=2, scanner=SECOND_SCANNER)
    folders = (demo / "results", demo / "results-site2")
    models = [
        next(own.rglob(f"*desc-{name}_model.zip")) for own, name in zip(folders, names, strict=True)
    ]
    cost_of(BIDSSSM, data, out, "participant", "--model", *models)
    tables = ([pd.read_csv(p, sep="\t") for p in out.rglob(f"*-{n}_scores.tsv")] for n in names)
    return [pd.concat(rows)[["z", "z_published"]].mean() for rows in tables]
