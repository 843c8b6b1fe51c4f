"""Small datasets in the layouts of the pipelines, and the manual's examples run on them."""

import json
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bidsssm.core.spaces import Grid
from bidsssm.images.nifti import nifti_bytes
from tests.helpers import read_tsv, scan_of

MNI = "space-MNI152NLin2009cAsym"
GROUPS = {f"sub-{n:02}": "HC" if n <= 5 else "PD" for n in range(1, 11)}
TIMES = {"FrameTimesStart": [0, 1800, 2400, 3600], "FrameDuration": [1800, 600, 1200, 600]}


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(sep="\t", index=False, na_rep="n/a")
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def put_image(stem, volume, affine, **sidecar):
    path = Path(f"{stem}.nii.gz")
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = np.asarray(volume, dtype=np.float32)
    path.write_bytes(nifti_bytes(volume, Grid.of(volume.shape, affine)))
    if sidecar:
        put(f"{stem}.json", sidecar)
    return path


def describe(root, made_by=None):
    made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": made_by}]} if made_by else {}
    put(Path(root, "dataset_description.json"), {"Name": "Test", "BIDSVersion": "1.11.1", **made})
    return Path(root)


def raw_dataset(root, groups=GROUPS, **columns):
    table = {"participant_id": list(groups), "diagnosis": list(groups.values()), **columns}
    put(describe(root) / "participants.tsv", pd.DataFrame(table))
    return Path(root)


def brains_of(cohort):
    """A simulated scan for each of GROUPS, and their affine."""
    images = [nib.load(scan_of(cohort, f"sub-{n:03}")) for n in [*range(1, 6), *range(15, 20)]]
    return dict(zip(GROUPS, (image.get_fdata() for image in images), strict=True)), images[0].affine


def pet_stem(root, person, entities=f"{MNI}_desc-preproc", session=None):
    owner = [person, *([f"ses-{session}"] if session else [])]
    return Path(root, *owner, "pet", "_".join([*owner, entities, "pet"]))


def dynamic(volume):
    """Frames at TIMES. Only their mean by duration from 30 to 60 minutes is the volume."""
    tilt = np.linspace(-0.2, 0.2, volume.shape[1])[:, np.newaxis]
    return np.stack([volume[:, ::-1], volume * (1 + 2 * tilt), volume * (1 - tilt), volume**2], -1)


def prepared(out, name):
    """What the participant level tabulated without a model: a row for each scan."""
    paths = sorted(Path(out).glob(f"sub-*/**/*_stat-features_desc-{name}_stats.tsv"))
    rows = {
        re.match(r"sub-[^_]+(_ses-[^_]+)?", path.name)[0]: read_tsv(path).set_index("name")["value"]
        for path in paths
    }
    return pd.DataFrame(rows).T
