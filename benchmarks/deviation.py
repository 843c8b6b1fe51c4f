"""Deviation maps.

The simulated cohorts are draws from the demo's simulator at 6 mm, with 15 or 40 controls and an age
that changes nothing; each is judged on 20 new controls. The real figures are of `fdg-ad` under the
default model. There, each of 40 cohorts draws 33 of the 50 people without Alzheimer's disease, and
is judged on the other 17. Those people were referred to a clinic, so some have real defects.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd

import bidsssm
from benchmarks.alignment import SETTINGS, SPACE, images, real_scans
from benchmarks.measurement import Measurement
from bidsssm.core.cohort import Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.demo.scans import Simulator
from bidsssm.derivation.norms import fit_norms
from bidsssm.images.atlases import aal95, regional_means
from bidsssm.model.deviation import deviation_of
from bidsssm.model.stages import ProfileStage, Transform

TYPICAL = (
    "Angular",
    "Parietal",
    "SupraMarginal",
    "Temporal_Mid",
    "Temporal_Inf",
    "Temporal_Sup",
    "Precuneus",
    "Cingulum_Post",
)


def false_alarms(rows, space, controls, new, cohorts):
    """The share of new people with any voxel beyond, when both are drawn from the rows."""
    rng, beyond = np.random.default_rng(0), []
    facts = pd.DataFrame({"age": rng.normal(65, 8, len(rows))})
    stage = ProfileStage(
        transform=Transform(), typical=np.log(rows[0]), rms=0, correlation=0, global_means=(1, 1, 1)
    )
    for _ in range(cohorts):
        order = rng.permutation(len(rows))
        cohort = SimpleNamespace(adjusters=facts[["age"]])
        are_controls = facts.index.isin(order[:controls])
        norms = fit_norms(cohort, Measurements(space, rows), stage, are_controls)
        beyond += [
            deviation_of(norms, rows[at], facts.iloc[[at]]).beyond.any()
            for at in order[controls : controls + new]
        ]
    return np.mean(beyond)


def alarms(what, share):
    return Measurement(
        f"New controls with any voxel beyond the threshold: {what}",
        f"{share:.1%}",
        "2 to 8%",
        bool(0.02 <= share <= 0.08),
    )


def measure() -> list[Measurement]:
    world, rng = Simulator(voxel_mm=6), np.random.default_rng(0)
    mask = world.anatomy > 0.35 * world.anatomy.max()
    rows = np.array([world.scan(rng, {})[mask] for _ in range(1500)])
    found = [
        alarms(
            f"100 simulated cohorts of {size}",
            false_alarms(rows, VoxelSpace(grid=world.grid, mask=mask), size, 20, 100),
        )
        for size in (15, 40)
    ]
    facts, scans = real_scans()
    deriving, is_ill = facts["cohort"] == "derivation", facts["diagnosis"] == "AD"
    result = bidsssm.derive(
        images(scans[at] for at in facts.index[deriving]), facts[deriving], space=SPACE, **SETTINGS
    )
    well = np.array([scans[at][0] for at in facts.index[~is_ill]])
    mask = (result.pattern.get_fdata() != 0) & (well > 0).all(axis=0)
    found.append(
        alarms(
            "`fdg-ad`",
            false_alarms(well[:, mask], VoxelSpace(grid=scans[0][1], mask=mask), 33, 17, 40),
        )
    )
    typical, hot = [], []
    for image in images(scans[at] for at in facts.index[is_ill & ~deriving]):
        t = result.model.deviation_map(image, space=SPACE, smoothed_fwhm=8).get_fdata()
        means = pd.Series(
            regional_means(np.where(t == 0, np.nan, t), image.affine, aal95()), aal95().regions
        )
        first = means.abs().idxmax()
        typical.append(first.startswith(TYPICAL) and means[first] < 0)
        hot.append(means.max() > result.model.deviation_threshold)
    return [
        *found,
        Measurement(
            "Validation patients whose leading region is a temporoparietal or posterior cingulate "
            "loss",
            f"{sum(typical)} of {len(typical)}",
            "most",
            bool(np.mean(typical) > 0.5),
        ),
        Measurement(
            "Those with a region that is called hyperactive",
            f"{sum(hot)} of {len(hot)}",
            "none",
            not any(hot),
        ),
    ]
