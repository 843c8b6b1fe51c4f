"""No scan can be worked out from a model of images, whose file also has what readings need.

The attacker knows the anatomy and every effect. They fit each person's own noise by least squares
on every image in the file.
"""

import gzip
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm.images.normalisation import SPACE
from bidsssm.model.privacy import SHARE_LIMIT

pytestmark = pytest.mark.slow
PATTERN = {"group_column": "group", "case": "PD", "control": "HC", "permutations": 0}
DESIGNS = {
    "norms": {"method": "norms", "derive_on": {"group": "HC"}},
    "pattern": PATTERN | {"bootstraps": 0, "robust": True},
}


def stored_images(path, shape):
    with zipfile.ZipFile(path) as archive:
        packed = [archive.read(name) for name in archive.namelist() if name.endswith(".nii.gz")]
    volumes = [nib.Nifti1Image.from_bytes(gzip.decompress(each)).get_fdata() for each in packed]
    return np.array([volume for volume in volumes if volume.shape == shape])


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("covariates", [[], ["age", "hand"]])
def test_no_scan_shows_in_the_file(simulator, tmp_path, design, covariates):
    rng = np.random.default_rng(0)
    facts = pd.DataFrame({"group": ["HC"] * 22 + ["PD"] * 12, "age": rng.normal(65, 5, 34)})
    facts.loc[0, "age"] = 95
    facts["hand"] = ["left", "both", *np.resize(["left", "right"], 32)]
    facts["site"] = np.where(facts.index.isin([*range(2, 8), *range(22, 27)]), "small", "large")
    anatomy = simulator.anatomy + 1e-3
    disease = rng.normal(0, 0.03, anatomy.shape)
    noise = rng.normal(0, 0.03, (34, *anatomy.shape))
    scans = anatomy * np.exp(noise + np.multiply.outer(facts["group"].eq("PD").to_numpy(), disease))
    images = [nib.Nifti1Image(np.float32(scan), simulator.grid.matrix) for scan in scans]
    keys = DESIGNS[design] | {"covariates": covariates, "realign": False, "smooth_fwhm": 0}
    result = bidsssm.derive(images, facts, space=SPACE, tracer="FDG", **keys)
    assert result.scores["abnormal"].notna().any()
    result.model.save(tmp_path / "model.zip")

    stored = stored_images(tmp_path / "model.zip", anatomy.shape)
    inside = anatomy > 0.5 * anatomy.max()
    arrays = stored[:, inside]
    # Some arrays are logarithms of scans, and others are proportional to them.
    known = [np.ones(inside.sum()), np.log(anatomy[inside]), 1 / anatomy[inside], disease[inside]]
    design_matrix = np.column_stack([*known, *arrays, *(arrays / anatomy[inside])])
    secrets = noise[:, inside].T
    left = secrets - design_matrix @ np.linalg.lstsq(design_matrix, secrets)[0]
    recovered = 1 - left.var(axis=0) / secrets.var(axis=0)
    assert 0.04 < recovered.max() < SHARE_LIMIT
