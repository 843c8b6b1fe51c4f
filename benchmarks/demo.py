"""The demo, which is simulated.

`bidsssm-demo` with two processes, first with no compiled solver on disk, as after a fresh install,
and then again. Recovery is Pearson's r between the SSM pattern and the planted one, in the mask.
The second site has more blur and a gain that falls from back to front.
"""

import json
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.commands import BIDSSSM, cost_of, performance
from benchmarks.measurement import Measurement


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        command = (
            "env",
            f"NUMBA_CACHE_DIR={scratch / 'solvers'}",
            BIDSSSM.with_name("bidsssm-demo"),
        )
        first, again = (cost_of(*command, scratch / run) for run in ("demo", "again"))
        demo = scratch / "demo"
        weights = nib.load(next(demo.rglob("*stat-weight_desc-PDRP_statmap.nii.gz"))).get_fdata()
        planted = nib.load(demo / "site1" / "sourcedata" / "planted-PD.nii.gz").get_fdata()
        r = np.corrcoef(weights[weights != 0], planted[weights != 0])[0, 1]
        reference = json.loads(next(demo.rglob("*desc-PDRP_model.json")).read_text())["Reference"]
        local = pd.read_csv(next(demo.rglob("tpl-*desc-PDRPsite2_scores.tsv")), sep="\t").query(
            "group == 'HC'"
        )
        before = (local["score"].mean() - reference["Mean"]) / reference["Sd"]
        which = performance(demo / "results", "Which")["HeldOut"]
    return [
        Measurement(
            "Run time, first and second",
            f"{first.seconds:.0f} s and {again.seconds:.0f} s",
            "about two minutes",
            first.seconds < 150,
        ),
        Measurement("Recovery of the planted pattern", f"r = {r:.2f}", "0.9", bool(r >= 0.9)),
        Measurement(
            "Mean z of the second site's controls, before and after calibration",
            f"{before:.2f} and {local['z'].mean():z.2f}",
        ),
        Measurement(
            "HC, PD, MSA or PSP: mean held-out AUC, and share decided rightly",
            f"{which['AUC']:.2f}, {which['Accuracy']:.0%}",
        ),
    ]
