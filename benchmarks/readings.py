"""Readings: is a scan abnormal, and where?

The real figures are of `fdg-ad`, aligned and masked as by the default model. Each of 30 draws takes
33 of the 50 people without Alzheimer's disease as its controls, and is judged on the other 17 and
on the 46 patients. Those people were referred to a clinic, so some have real defects. **The test's
constants were chosen on other draws of these same scans.** A planted loss takes 30% from the
territory before the scan is aligned. It counts as found if it is the leading finding, with its
side. Whether a pattern explains a scan is judged under the default model.

The simulated cohorts are draws from the demo's simulator at 6 mm, with an age that changes nothing.
Each of 200 is judged on 20 new controls. The section on other scanners has the readings there.
"""

from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
import pandas as pd

import bidsssm
from benchmarks.alignment import SETTINGS, SPACE, images, real_scans
from benchmarks.alterations import FRONTAL_LOBE, PLANTED_LOSS, territory
from benchmarks.measurement import Measurement, sized
from bidsssm.api import saved_model
from bidsssm.api.given_scans import stated_of
from bidsssm.core.cohort import Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.demo.scans import Simulator
from bidsssm.derivation.norms import fit_norms
from bidsssm.images.preparation import ScanStore
from bidsssm.model.covariates import covariate_matrix
from bidsssm.model.deviation import deviation_of
from bidsssm.model.reading.anatomy import anatomy_of
from bidsssm.model.reading.extents import extents_in
from bidsssm.model.reading.findings import described
from bidsssm.model.reading.scan_statistics import SIGNIFICANT, ScanStatistics
from bidsssm.model.stages import ProfileStage, Transform

DRAWS = sized(30, 1)
SIMULATED_COHORTS = sized(200, 2)
# The parcels' names and sides, the finding's side and place, and the share that must be found.
LOSSES = {
    "both frontal lobes": (FRONTAL_LOBE, ("_L", "_R"), "both", "frontal", 0.9),
    "the left temporal pole": (("Temporal_Pole",), ("_L",), "left", "temporal", 0.5),
    "the right parietal lobe": (
        ("Parietal", "Angular", "SupraMarginal", "Precuneus"),
        ("_R",),
        "right",
        ("parietal", "precuneus"),
        0.9,
    ),
}


class Database:
    """The norms of some rows, and the reading of any other."""

    def __init__(self, rows, space, recipe, facts):
        stage = ProfileStage(
            transform=Transform(),
            typical=np.log(np.nanmean(rows, axis=0)),
            rms=0,
            correlation=0,
            global_means=(1, 1, 1),
        )
        cohort = SimpleNamespace(adjusters=facts.reset_index(drop=True), recipes=(recipe,))
        self.norms = fit_norms(cohort, Measurements(space, rows), stage, np.ones(len(rows), bool))
        self.anatomy = anatomy_of(space, recipe, ())

    def read(self, scan, facts):
        """The strongest deviation, and whether any voxel is beyond the map's threshold."""
        (design,) = covariate_matrix(self.norms.levels, facts)
        deviation = deviation_of(self.norms, scan, design, is_among=False)
        limits = self.norms.limits
        statistics = ScanStatistics(deviation, self.anatomy, limits.contrast_sds)
        strongest = described(statistics, extents_in(statistics, limits)[0], limits)
        return strongest, deviation.beyond.any()


def share_row(what, shares, low=0.0, high=1.0):
    share = float(np.mean(shares))
    target = f"{low:.0%} to {high:.0%}"
    if low == 0 or high == 1:
        target = f"at most {high:.0%}" if low == 0 else f"at least {low:.0%}"
    return Measurement(what, f"{share:.1%}", target, bool(low <= share <= high))


def simulated(recipe) -> Iterator[Measurement]:
    world, rng = Simulator(voxel_mm=6), np.random.default_rng(1)
    mask = world.anatomy > 0.35 * world.anatomy.max()
    space = VoxelSpace(grid=world.grid, mask=mask)
    rows = np.array([world.scan(rng, {})[mask] for _ in range(sized(1500, 60))])
    facts = pd.DataFrame({"age": rng.normal(65, 8, len(rows))})
    for size in (15, 40):
        results = []
        for _ in range(SIMULATED_COHORTS):
            controls, new = np.split(rng.permutation(len(rows))[: size + 20], [size])
            database = Database(rows[controls], space, recipe, facts.iloc[controls])
            results += [database.read(rows[at], facts.iloc[[at]]) for at in new]
        abnormal = [finding.p < SIGNIFICANT for finding, _ in results]
        yield share_row(
            f"Simulated cohorts of {size}: new controls `abnormal`", abnormal, 0.03, 0.07
        )
        beyond = [is_beyond for _, is_beyond in results]
        yield share_row("The same, with any voxel beyond the map's threshold", beyond, 0.02, 0.08)


def prepared(model, scans):
    """The scans' values as the model compares them, and their scores."""
    stated = stated_of({"suffix": "pet"}, SPACE, "FDG", 8, None)
    new_scans, _ = saved_model._find(model._fitted, images(scans), None, stated)
    scored = saved_model._scored(new_scans, ScanStore())
    return np.array(list(scored.data.rows)), scored.scores


def is_the_loss(finding, side, place):
    names = " ".join(each.name for each in finding.places[:1])
    is_there = any(word in names for word in np.atleast_1d(place))
    return finding.p < SIGNIFICANT and finding.direction < 0 and finding.side == side and is_there


def real(result, scans, is_ill) -> Iterator[Measurement]:
    model = result.model._fitted
    rows, _ = prepared(result.model, scans)
    well = np.flatnonzero(~is_ill)
    planted = {}
    for name, (parcels, sides, *_) in LOSSES.items():
        left = 1 - PLANTED_LOSS * territory(scans[0][1], parcels, sides)
        planted[name] = prepared(result.model, [(scans[at][0] * left, scans[at][1]) for at in well])
    rng = np.random.default_rng(1)
    no_facts = pd.DataFrame(index=range(33))
    controls, patients, leading = [], [], {name: [] for name in LOSSES}
    for _ in range(DRAWS):
        chosen, others = np.split(rng.permutation(len(well)), [33])
        database = Database(rows[well[chosen]], model.space, model.recipes[0], no_facts)
        controls += [database.read(scan, no_facts[:1]) for scan in rows[well[others]]]
        patients += [database.read(scan, no_facts[:1])[0] for scan in rows[is_ill]]
        for name, (_, _, side, place, _) in LOSSES.items():
            findings = [database.read(scan, no_facts[:1])[0] for scan in planted[name][0][others]]
            leading[name] += [is_the_loss(finding, side, place) for finding in findings]
    yield share_row("Patients `abnormal`", [each.p < SIGNIFICANT for each in patients], low=0.55)
    abnormal = [finding.p < SIGNIFICANT for finding, _ in controls]
    yield share_row("Other controls `abnormal`", abnormal, high=0.08)
    beyond = [is_beyond for _, is_beyond in controls]
    yield share_row("The same, with any voxel beyond the map's threshold", beyond, 0.02, 0.08)
    for name, (*_, least) in LOSSES.items():
        yield share_row(f"A loss in {name} is the leading finding", leading[name], low=least)
    _, frontal = planted["both frontal lobes"]
    yield share_row("Frontal losses `unexplained`", frontal["unexplained"].eq(True), low=0.6)
    of_patients = result.scores.loc[is_ill, "unexplained"].eq(True)
    yield share_row("Patients `unexplained`", of_patients, high=0.15)


def measure() -> list[list[Measurement]]:
    facts, scans = real_scans()
    result = bidsssm.derive(images(scans), facts, space=SPACE, **SETTINGS)
    is_ill = (facts["diagnosis"] == "AD").to_numpy()
    return [list(real(result, scans, is_ill)), list(simulated(result.model._fitted.recipes[0]))]
