"""A pattern, its mask and its mean from ScAnVP, which writes Analyze images."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm import InputError
from tests.helpers import group_file

KEYS = {"method": "calibrate", "group_column": "diagnosis", "case": "PD", "control": "HC"}
KEYS |= {"realign": False, "permutations": 99}
ENDINGS = {
    "weights": "stat-weight_desc-PDRP_statmap.nii.gz",
    "mean_profile": "stat-mean_desc-PDRP_statmap.nii.gz",
    "mask": "desc-PDRP_mask.nii.gz",
}


@pytest.fixture(scope="module")
def originals(unaligned):
    return {key: group_file(unaligned, ending) for key, ending in ENDINGS.items()}


@pytest.fixture(scope="module")
def expected(cohort, originals):
    return bidsssm.derive(cohort, **originals, **KEYS).scores["z"].to_numpy()


def as_analyze(originals, folder, orientation, sign=1, rows=slice(None)):
    """With no origin in their headers."""
    files = {}
    for key, path in originals.items():
        image = nib.as_closest_canonical(nib.load(path))
        voxels = np.float32(image.get_fdata())[:: -1 if orientation == "radiological" else 1, rows]
        analyze = nib.AnalyzeImage(voxels * (sign if key == "weights" else 1), None)
        analyze.header.set_zooms(image.header.get_zooms())
        files[key] = folder / f"{key}.img"
        nib.save(analyze, files[key])
    return files


@pytest.mark.parametrize("orientation", ["radiological", "neurological"])
def test_analyze_files_give_what_nifti_gives(cohort, originals, expected, tmp_path, orientation):
    files = as_analyze(originals, tmp_path, orientation)
    derived = bidsssm.derive(cohort, orientation=orientation, **files, **KEYS)
    assert derived.scores["z"].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_sides_and_a_place_that_are_unknown_are_asked_for(cohort, originals, tmp_path):
    with pytest.raises(InputError, match="which side is left"):
        bidsssm.derive(cohort, **as_analyze(originals, tmp_path, "radiological"), **KEYS)
    cropped = as_analyze(originals, tmp_path, "radiological", rows=slice(2, None))
    with pytest.raises(InputError, match="has no origin"):
        bidsssm.derive(cohort, orientation="radiological", **cropped, **KEYS)


def test_a_reversed_sign_is_said(cohort, originals, tmp_path):
    files = as_analyze(originals, tmp_path, "radiological", sign=-1)
    derived = bidsssm.derive(cohort, orientation="radiological", **files, **KEYS)
    assert "sign looks reversed" in repr(derived) and not derived.model.found


def test_the_specificity_at_the_limit_refers_each_control_to_the_others(tmp_path):
    rng = np.random.default_rng(0)
    facts = pd.DataFrame({"group": np.repeat(["HC", "PD"], 10)})
    profile, pattern = rng.normal(0, 0.3, (2, 12))

    def table(severity):
        logs = profile + np.outer(severity, 0.3 * pattern) + rng.normal(0, 0.001, (20, 12))
        return pd.DataFrame(np.exp(logs)).add_prefix("r")

    keys = {"group_column": "group", "case": "PD", "control": "HC", "permutations": 0}
    first = bidsssm.derive(table(np.linspace(-1, 1, 20)), facts, bootstraps=0, **keys)
    first.model.save(tmp_path / "first_model.zip")
    # The last control is beyond the limit of the other nine, and within that of all ten.
    severity = np.r_[np.linspace(-0.4, 0.4, 9), 0.62, np.linspace(1, 2, 10)]
    local = bidsssm.derive(
        table(severity), facts, method="calibrate", model=tmp_path / "first_model.zip", **keys
    )
    assert local.performance.held_out.specificity_at_limit == pytest.approx(0.9)
