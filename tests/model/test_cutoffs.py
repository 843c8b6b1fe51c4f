"""Scans whose values were clipped at a ceiling, or cut off at a threshold."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm.api.saved_model import Model
from bidsssm.demo.scans import as_scanned
from bidsssm.images.nifti import at_ceiling, under_floor
from bidsssm.images.normalisation import SPACE
from bidsssm.images.registration import all_points

QUICKLY = {"group_column": "group", "case": "PD", "control": "HC"}
QUICKLY |= {"bootstraps": 0, "permutations": 0, "space": SPACE, "tracer": "FDG"}


def clipped(volume, share=0.65):
    return np.minimum(volume, share * volume.max())


def in_levels(volume, levels):
    return np.round(volume / volume.max() * levels)


def image(world, volume):
    return nib.Nifti1Image(np.float32(volume), world.grid.matrix)


def model_of(world, change=lambda volume: volume, **settings):
    rng = np.random.default_rng(0)
    scans = [image(world, change(world.scan(rng, {"PD": ill}))) for ill in (0, 1) * 8]
    facts = pd.DataFrame({"group": ["HC", "PD"] * 8})
    return bidsssm.derive(scans, facts, **QUICKLY | settings).model


def codes(model, *scans, space=SPACE):
    scores = model.score(list(scans), space=space, tracer="FDG")
    return list(scores["reason_codes"].where(scores["status"] == "declined", ""))


@pytest.fixture(scope="module")
def scan(simulator):
    return simulator.scan(np.random.default_rng(7), {"PD": 1})


@pytest.fixture(scope="module")
def model(simulator):
    return model_of(simulator)


@pytest.mark.parametrize("levels", [8, 16, 50, 255, 30000])
def test_coarse_levels_are_no_ceiling_or_floor_and_hide_none(scan, levels):
    top = at_ceiling(in_levels(scan, levels))
    assert top is None or top.sum() < 0.005 * (scan > 0).sum()
    assert under_floor(in_levels(scan, levels)) is None
    assert at_ceiling(in_levels(clipped(scan), levels))[scan > 0.65 * scan.max()].all()


@pytest.mark.parametrize("value", [0, -1, 3, np.nan, np.inf])
def test_a_blank_frame_has_neither(value):
    frame = np.full((9, 9, 9), value, dtype=float)
    assert at_ceiling(frame) is None and under_floor(frame) is None


@pytest.mark.parametrize(
    "settings", [{}, {"realign": False, "smooth_fwhm": 8}, {"kind": "regions"}]
)
def test_a_scan_that_was_cut_off_at_either_end_is_declined(simulator, scan, settings):
    model = model_of(simulator, **settings)
    floor = 0.4 * scan.max()
    volumes = [scan, in_levels(scan, 16), clipped(scan), np.maximum(scan, floor)]
    assert codes(model, *(image(simulator, volume) for volume in volumes)) == [
        *("", ""),
        *("clipped", "thresholded"),
    ]
    assert "thresholded" in codes(model, image(simulator, scan * (scan > floor)))[0]


def test_so_is_a_file_of_scaled_integers_or_one_with_a_clipped_frame(
    simulator, model, scan, tmp_path
):
    stored = nib.Nifti1Image(clipped(scan), simulator.grid.matrix, dtype=np.int16)
    stored.to_filename(tmp_path / "integers.nii")
    image(simulator, np.stack([scan, clipped(scan), scan], -1)).to_filename(tmp_path / "frames.nii")
    times = {"FrameTimesStart": [1800, 2400, 3000], "FrameDuration": [600] * 3}
    (tmp_path / "frames.json").write_text(json.dumps(times))
    scores = model.score(sorted(tmp_path.glob("*.nii")), space=SPACE, window=(30, 60))
    assert list(scores["status"]) == ["declined"] * 2
    assert list(scores["reason_codes"]) == ["clipped"] * 2


def test_only_a_ceiling_in_the_brain_counts(simulator, model, scan):
    head, grid = as_scanned(scan, simulator.grid, np.random.default_rng(0))
    with_hot_neck = head.copy()
    with_hot_neck[25:45, 30:50, :5] = 1.05 * head.max()
    volumes = (with_hot_neck, clipped(head, 0.6))
    natives = [nib.Nifti1Image(volume, grid.matrix) for volume in volumes]
    assert codes(model, *natives, space="native") == ["", "clipped"]
    from_scalp = np.linalg.norm(all_points(simulator.grid) - (66, 55, 50), axis=1)
    with_lesion = np.where(from_scalp.reshape(scan.shape) < 20, 1.05 * scan.max(), scan)
    assert at_ceiling(with_lesion) is not None
    assert codes(model, image(simulator, with_lesion)) == [""]


def test_a_ceiling_that_the_models_scans_have_too_is_no_fault(simulator, scan):
    model = model_of(simulator, lambda volume: clipped(volume, 0.8))
    scans = [image(simulator, clipped(scan, share)) for share in (0.8, 1, 0.45)]
    assert codes(model, *scans) == ["", "", "clipped"]


def test_a_model_that_does_not_know_its_own_ceiling_only_flags(simulator, model, scan):
    (recipe,) = model._fitted.recipes
    earlier = Model(model._fitted.changed(recipes=(recipe.changed(usual_cutoffs=None),)))
    scores = earlier.score(image(simulator, clipped(scan)), space=SPACE, tracer="FDG")
    assert scores.at[0, "status"] == "flagged" and "clipped" in scores.at[0, "reason_codes"]


def test_a_clipped_scan_is_set_aside_and_does_not_shape_the_pattern(simulator):
    rng = np.random.default_rng(0)
    volumes = [simulator.scan(rng, {"PD": ill}) for ill in (0, 1) * 12]
    volumes[3] = clipped(volumes[3])
    facts = pd.DataFrame({"group": ["HC", "PD"] * 12})
    derived = bidsssm.derive([image(simulator, volume) for volume in volumes], facts, **QUICKLY)
    assert derived.scores["role"].eq("derivation").tolist() == [at != 3 for at in range(24)]
    assert derived.scores["reason_codes"][3] == "clipped"
