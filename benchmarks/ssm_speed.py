"""SSM/PCA on the real scans, against `ssm-pca` and scikit-learn.

All use the 66 derivation scans of `fdg-ad` and the default mask, which `ssm-pca` is given
ready-made. Whole processes are timed by the wall clock, in turn, as the median of three runs, and
both may use every core. Ours also realigns all 96 scans, scores them, permutes and bootstraps 1,000
times each, and writes its report and figures. "Read and derive" leaves out the imports of both.

The refits are processor time on one thread. scikit-learn's best form is `KernelPCA` on a Gram
matrix that is computed once, which is our own method. `PCA` of the voxels is what a user would
write first, and its time is extrapolated from two fits.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, KernelPCA

from benchmarks.commands import BIDSSSM, cost_of, median_cost
from benchmarks.measurement import Measurement, cpu_seconds, real_data, sized
from bidsssm.estimators import SSMPattern
from bidsssm.estimators.gram import compact, transform_scans
from bidsssm.estimators.ssm.fitting import Ssm, combine_components
from bidsssm.estimators.types import Floats, Ints
from bidsssm.images.nifti import read_volume

FLAGS = "group --group-column diagnosis --case AD --control nAD --derive-on cohort=derivation"
PEER = """
import sys
from ssm_pca.main import ssm_pca
mask, folder, *files = sys.argv[1:]
ssm_pca(files, [0] * 33 + [1] * 33, preprocess_img=False, mask_file=mask, save_dir=folder + "/")
"""
RUNS = sized(3, 1)
REFITS = 2


def measure() -> list[Measurement]:
    dataset = real_data() / "fdg-ad"
    people = pd.read_csv(dataset / "participants.tsv", sep="\t").query("cohort == 'derivation'")
    people = people.sort_values("diagnosis", ascending=False, kind="stable")
    files = [next(dataset.glob(f"{person}/pet/*.nii.gz")) for person in people["participant_id"]]
    labels = (people["diagnosis"] == "AD").to_numpy().astype(int)
    with tempfile.TemporaryDirectory() as name:
        scratch, ours, theirs = Path(name), [], []
        for run in range(RUNS):
            ours.append(cost_of(BIDSSSM, dataset, scratch / f"ours{run}", *FLAGS.split()))
            mask = next((scratch / "ours0").rglob("*_mask.nii.gz"))
            theirs.append(cost_of(sys.executable, "-c", PEER, mask, scratch / f"peer{run}", *files))
        derivation, scans = _read_and_derive(files, labels, mask, scratch)
    own, peer = median_cost(ours), median_cost(theirs)
    ratio = own.seconds / peer.seconds
    help_seconds = median_cost([cost_of(BIDSSSM, "--help") for _ in range(RUNS)]).seconds
    return [
        derivation,
        Measurement(
            "Whole default group run",
            f"{own} in its largest process; `ssm-pca` deriving alone: {peer}",
            "under 1.5 GB",
            own.gigabytes < 1.5,
        ),
        Measurement("Its time over that of `ssm-pca`", f"{ratio:.2f}", "at most 1", ratio <= 1),
        Measurement("`bidsssm --help`", f"{help_seconds:.2f} s"),
        *_refits(scans, labels),
    ]


def _read_and_derive(
    files: list[Path], labels: Ints, mask_file: Path, scratch: Path
) -> tuple[Measurement, Floats]:
    from ssm_pca.main import ssm_pca

    own_seconds, peer_seconds = [], []
    for run in range(RUNS):
        start = time.perf_counter()
        inside = np.flatnonzero(nib.load(mask_file).get_fdata())
        scans = np.array([read_volume(file)[0].ravel()[inside] for file in files])
        fitted = SSMPattern().fit(scans, labels)
        own_seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            folder = f"{scratch}/inprocess{run}/"
            variance = ssm_pca(list(map(str, files)), list(labels), False, str(mask_file), folder)[
                2
            ]
        peer_seconds.append(time.perf_counter() - start)
    gap = np.abs(100 * fitted.explained_variance_ratio_[:5] - np.ravel(variance)[:5]).max()
    own, peer = np.median(own_seconds), np.median(peer_seconds)
    value = (
        f"{own:.2f} s against {peer:.1f} s, {peer / own:.1f}× faster; variances within {gap:.0e}%"
    )
    return Measurement(
        "Read and derive", value, "4× faster", bool(peer / own >= 4 and gap < 1e-3)
    ), scans


def _refits(scans: Floats, labels: Ints) -> list[Measurement]:
    rows = transform_scans(scans)
    rows -= rows.mean(axis=0)
    everyone = np.arange(len(rows))

    def score(pca, eigenvalues, train, training, new):
        scores = pca.fit_transform(training)[:, : len(train) - 1]
        case = labels[train][np.newaxis] == 1
        weights = combine_components(
            eigenvalues(pca)[: len(train) - 1], scores, case, "variance"
        ).weights[0]
        return pca.transform(new)[0, : len(weights)] @ weights

    def ours():
        ssm = Ssm(compact(rows).rows)
        return [ssm(labels, np.delete(everyone, n), [n]).test[0] for n in everyone]

    def by_kernel():
        gram, found = rows @ rows.T, []
        for n in everyone:
            train = np.delete(everyone, n)
            found.append(
                score(
                    KernelPCA(kernel="precomputed"),
                    lambda pca: pca.eigenvalues_,
                    train,
                    gram[np.ix_(train, train)],
                    gram[np.ix_([n], train)],
                )
            )
        return found

    def by_voxels():
        trains = (np.delete(everyone, n) for n in range(REFITS))
        return [
            score(
                PCA(svd_solver="full"),
                lambda pca: pca.singular_values_**2,
                train,
                rows[train],
                rows[[n]],
            )
            for n, train in enumerate(trains)
        ]

    (own, expected), measured = cpu_seconds(ours), []
    for name, peer in (
        ("`KernelPCA`, its best form", by_kernel),
        ("`PCA` of the voxels", by_voxels),
    ):
        seconds, found = cpu_seconds(peer)
        seconds *= len(rows) / len(found)
        gap = np.abs(np.subtract(found, expected[: len(found)])).max()
        measured.append(
            Measurement(
                f"Leave one out, against {name}",
                f"{own:.2f} s against {seconds:.2f} s, {seconds / own:,.1f} times as fast; scores "
                f"within {gap:.0e}",
                "equal scores",
                bool(gap < 1e-4),
            )
        )
    return measured
