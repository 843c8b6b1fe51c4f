"""A change planted in real scans.

Each of 20 patients of `fdg-ad` is given two sessions at 4 mm, with their own smooth noise of SD 2%.
In the second, the thalami rise and the medial frontal cortex falls by up to 8%. The figure is the
correlation of the default pattern with that change.
"""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import bidsssm
from benchmarks.measurement import Measurement, real_data, sized

PEOPLE = sized(20, 10)
EVERY = slice(None, None, sized(2, 1))  # the quick data are coarse already
METHODS = {"SSM": {"method": "ssm"}, "PCA-SVM": {"method": "discriminant"}}

FEWER = sized({}, {"bootstraps": 0, "permutations": 0, "repeats": 1})


def _change(image):
    places = nib.affines.apply_affine(image.affine, np.moveaxis(np.indices(image.shape), 0, -1))
    places[..., 0] = np.abs(places[..., 0])
    rise, fall = (
        np.exp(-((np.linalg.norm(places - centre, axis=-1) / 16) ** 4))
        for centre in ((12, -18, 6), (10, 30, 38))
    )
    return 0.08 * (rise - fall)


def measure() -> list[Measurement]:
    root, rng, images = real_data() / "fdg-ad", np.random.default_rng(0), []
    patients = pd.read_csv(root / "participants.tsv", sep="\t").query("diagnosis == 'AD'")
    for person in patients["participant_id"][:PEOPLE]:
        scan = nib.load(next(root.glob(f"{person}/pet/*.nii.gz"))).slicer[EVERY, EVERY, EVERY]
        for session in (0, 1):
            noise = gaussian_filter(rng.normal(size=scan.shape), 1)
            gain = np.exp(session * _change(scan) + 0.02 * noise / noise.std())
            images.append(nib.Nifti1Image(scan.get_fdata() * gain, scan.affine))
    order = np.arange(2 * PEOPLE)
    facts = pd.DataFrame({"participant_id": order // 2, "session_id": order % 2})
    design = {"group_column": "session_id", "case": "1", "control": "0", "space": "IXI549Space"}
    rows = []
    for name, settings in METHODS.items():
        pattern = bidsssm.derive(images, facts, **design, **settings, **FEWER).pattern
        inside = (weights := pattern.get_fdata()) != 0
        r = np.corrcoef(weights[inside], _change(pattern)[inside])[0, 1]
        rows.append(Measurement(name, f"r = {r:.2f}", "0.85", bool(r >= 0.85)))
    return rows
