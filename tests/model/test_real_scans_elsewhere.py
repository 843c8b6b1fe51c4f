"""Real scans of Alzheimer's disease, as other scanners and accidents would have left them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from benchmarks import alterations
from benchmarks.reconstruction import TUNING, rescanned
from bidsssm.core.spaces import Grid
from tests.helpers import scan_of

GROUPS = {"group_column": "diagnosis", "case": "AD", "control": "nAD"}
QUICK = {"permutations": 0, "bootstraps": 0, "derive_on": {"cohort": "derivation"}}
CONTROLS = ["sub-069", "sub-077"]
PEOPLE = [*CONTROLS, "sub-066", "sub-096"]


@pytest.fixture(scope="module")
def voxels(real_data):
    return bidsssm.derive(real_data / "fdg-ad", **GROUPS, **QUICK)


def scores_after(change, derived, real_data, people=PEOPLE, **facts):
    images = []
    for person in people:
        image = nib.load(scan_of(real_data / "fdg-ad", person))
        changed = change(image.get_fdata(dtype="f4"), Grid.of(image.shape, image.affine))
        images.append(nib.Nifti1Image(np.float32(changed), image.affine))
    table = pd.DataFrame({"participant_id": people}).assign(**facts)
    after = derived.model.score(images, table, space="IXI549Space", tracer="FDG")
    after = after.set_index("participant_id")
    before = derived.scores.set_index("participant_id").loc[people]
    shifts = after[["z", "z_published"]] - before[["z", "z_published"]]
    return after.assign(shift=shifts["z"], published_shift=shifts["z_published"])


def test_nearly_all_real_scans_stay_scored(voxels):
    assert (voxels.scores["status"] == "scored").mean() >= 0.95


@pytest.mark.parametrize("kind", ["voxels", "regions"])
def test_a_wrong_scatter_correction_moves_the_robust_z_far_less(voxels, real_data, kind):
    derived = voxels
    if kind == "regions":
        derived = bidsssm.derive(real_data / "fdg-ad", **GROUPS, **QUICK, kind=kind)
    (scanner,) = [each for each in TUNING if each.name == "scatter-undercorrected"]
    rng = np.random.default_rng(0)
    scores = scores_after(
        lambda scan, grid: rescanned(scan, grid.matrix, scanner, rng),
        derived,
        real_data,
        scanner="Another",
    )
    assert scores["provisional"].all()
    assert np.linalg.norm(scores["shift"]) < 0.4 * np.linalg.norm(scores["published_shift"])
    assert (scores["shift"].abs() < scores["scanner_shift"]).all()


@pytest.mark.parametrize("mm", [6, 10, 14])
def test_no_verdict_survives_motion_that_moves_z(voxels, real_data, mm):
    scores = scores_after(lambda *scan: alterations.with_motion(*scan, mm), voxels, real_data)
    assert (scores.loc[scores["verdict"].notna(), "shift"].abs() < 0.5).all()
    if mm == 6:
        assert scores["verdict"].notna().all()
    if mm == 14:
        assert set(scores["reason_codes"]) == {"acquisition_too_large"}
        assert scores["reason"].str.contains("head motion").all()


def test_a_gain_along_the_axis_hardly_moves_z(voxels, real_data):
    scores = scores_after(lambda *scan: alterations.with_axial_gain(*scan, 0.2), voxels, real_data)
    assert (scores["published_shift"].abs() > 0.9).all() and (scores["shift"].abs() < 0.45).all()


@pytest.mark.parametrize("territory", ["both-frontal-lobes", "left-hemisphere"])
def test_a_wide_loss_is_not_blamed_on_the_scanner(voxels, real_data, territory):
    def planted(scan, grid):
        return dict(alterations.diseases(scan, grid))[territory]

    scores = scores_after(planted, voxels, real_data, [*CONTROLS, "sub-092"])
    assert scores["z"].notna().all() and (scores["scanner_shift"] == 0).all()
