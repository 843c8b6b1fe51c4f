"""An image of another tracer is declined, and severe disease is not."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import bidsssm
from bidsssm.core.spaces import Grid
from bidsssm.images.atlases import icbm152
from bidsssm.images.normalisation import SPACE
from bidsssm.images.registration import all_points, moved
from bidsssm.model.tracer_check import contrast_limits

WAYS = [{}, {"realign": False}, {"kind": "regions"}, {"kind": "regions", "realign": False}]
QUICKLY = {"bootstraps": 0, "permutations": 0}


def places(grid):
    return all_points(grid).T.reshape(3, *grid.shape)


def white_matter(grid):
    return (
        ndimage.gaussian_filter(np.nan_to_num(moved(*icbm152("wm"), grid)), 4 / grid.voxel_mm) / 255
    )


def scan_with(tracer, world, rng, severity=0.0):
    fdg = world.scan(rng, {"PD": severity * (tracer == "fdg")})
    fdg /= np.percentile(fdg[fdg > 0], 90)
    x, y, z = places(world.grid)
    if tracer == "amyloid":
        plaques = 0.5 * severity / (1 + np.exp(-(z + 20) / 6))
        return world.head * (fdg * (1 + plaques) + 1.2 * white_matter(world.grid))
    if tracer == "dopamine":
        striatum = np.exp(-((abs(x) - 24) ** 2 + (y - 3) ** 2 + (z - 2) ** 2) / 200)
        return world.head * (0.6 * fdg + 0.5 + 2 * 0.5**severity * striatum)
    return fdg


def images(grid, volumes):
    return [nib.Nifti1Image(np.float32(volume), grid.matrix) for volume in volumes]


@pytest.mark.parametrize("settings", WAYS)
@pytest.mark.parametrize("tracer", ["fdg", "amyloid", "dopamine"])
def test_a_model_declines_the_other_tracers_and_scores_its_own(simulator, tracer, settings):
    rng = np.random.default_rng(0)
    scans = images(simulator.grid, [scan_with(tracer, simulator, rng, ill) for ill in (0, 1) * 8])
    groups = {"group_column": "group", "case": "ill", "control": "well"}
    facts = pd.DataFrame({"group": ["well", "ill"] * 8})
    model = bidsssm.derive(scans, facts, space=SPACE, **groups | QUICKLY | settings).model
    of_its_kind = [scan_with(tracer, simulator, rng, severity) for severity in (0, 1, 2.5)]
    assert model.score(images(simulator.grid, of_its_kind), space=SPACE)["z"].notna().all()
    others = sorted({"fdg", "amyloid", "dopamine"} - {tracer})
    of_others = [scan_with(other, simulator, rng) for other in others]
    scores = model.score(images(simulator.grid, of_others), space=SPACE)
    assert (scores["status"] == "declined").all()
    assert scores["reason_codes"].str.contains("other_tracer").any()


def test_a_limit_is_of_five_people_and_none_is_set_on_the_tracers_own_signal():
    contrasts = np.tile([0.4, 0.9, 1.8], (20, 1))
    assert set(contrast_limits(contrasts)) == {"white_matter", "striatum"}
    contrasts[4:] = np.nan
    assert contrast_limits(contrasts) == {}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"kind": "regions", "realign": False}])
def test_real_fdopa_is_declined_and_no_real_fdg_scan_is(real_data, settings):
    groups = {"group_column": "diagnosis", "case": "AD", "control": "nAD"}
    result = bidsssm.derive(
        real_data / "fdg-ad", derive_on={"cohort": "derivation"}, **groups | QUICKLY | settings
    )
    assert result.scores["z"].notna().sum() == 96
    fdopa = real_data / "other-tracers/fdopa-mean.nii.gz"
    assert "other_tracer" in result.model.score(fdopa, space="IXI549Space").at[0, "reason_codes"]
    control = nib.load(next(real_data.glob("fdg-ad/sub-069/pet/*.nii.gz")))
    grid = Grid.of(control.shape, control.affine)
    x, y, z = places(grid)
    scan = np.nan_to_num(control.get_fdata())
    frontal = scan * (1 - 0.3 * ndimage.gaussian_filter(1.0 * ((y > 0) & (z > -20)), 2))
    one_sided = scan * (1 - 0.3 * ndimage.gaussian_filter(1.0 * (x > 0), 2))
    amyloid = scan + (scan > 0) * scan.max() * white_matter(grid) / 2
    clipped = np.minimum(scan, 0.65 * scan.max())
    volumes = [frontal, one_sided, amyloid, clipped]
    scores = result.model.score(images(grid, volumes), space="IXI549Space")
    assert list(scores["status"] == "declined") == [False, False, True, True]
    assert "other_tracer" in scores.at[2, "reason_codes"]
    assert scores.at[3, "reason_codes"] == "clipped"
