"""Nested validation of the discriminant patterns, against scikit-learn.

The data are the 66 derivation scans of `fdg-ad` in the default mask, normalised
and in memory. Every contender gets the same 10 x 10-fold outer split and the same inner 10 folds,
and the time is processor time on one thread. bidsssm runs the whole validation, Gram matrix
included, with its solvers already compiled.

The peer's best form is `SVC(kernel="precomputed")` or `LogisticRegression` in a plain loop, on the
same Gram matrix and grids, with `KernelPCA` once for each inner split. It is timed on two outer
folds and extrapolated to the hundred. The patterns of both are compared at one setting. What a user
would write first, `GridSearchCV` of a linear SVM on the voxels, is timed on one inner split.
"""

from functools import partial
from itertools import islice, product

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from benchmarks.measurement import Measurement, cpu_seconds, real_data, sized
from bidsssm.estimators.discriminant import paths
from bidsssm.estimators.discriminant.tuning import Discriminant, normalise_scans
from bidsssm.estimators.gram import compact
from bidsssm.estimators.resampling import splits, stratified_folds

CLASSIFIERS = {"PCA-LR": paths.pca_logistic(), "PCA-SVM": paths.pca_svm(), "SVM": paths.svm()}
REPEATS = sized(10, 1)
OUTER_FOLDS = 10 * REPEATS
INNER_FOLDS = sized(10, 2)
TIMED_FOLDS = sized(2, 1)


def measure() -> list[Measurement]:
    scans, labels = _derivation_scans()
    scans -= scans.mean(axis=0)
    scans /= np.sqrt((scans**2).sum() / len(scans))
    everyone = np.arange(len(labels))
    folds = stratified_folds(labels, everyone, 10, REPEATS, seed=0)
    timed = [train for train, _ in islice(splits(folds[0]), TIMED_FOLDS)]
    (once, gram), found = cpu_seconds(lambda: scans @ scans.T), []
    for name, classifier in CLASSIFIERS.items():
        method = Discriminant(compact(scans).rows, everyone, classifier)
        method.fit(labels, everyone)  # compiles the solver
        ours, _ = cpu_seconds(partial(_validate, scans, labels, folds, classifier))
        seconds = [
            cpu_seconds(partial(_tune, name, gram[np.ix_(rows, rows)], labels[rows]))[0]
            for rows in timed
        ]
        peer = once + OUTER_FOLDS * np.mean(seconds)
        settings = [
            dict(zip(classifier.grid, one, strict=True))
            for one in product(*classifier.grid.values())
        ]
        middle = len(settings) // 2
        own = method.rows @ method.refit(labels, everyone, settings[middle])
        r = np.corrcoef(own, list(_decisions(name, gram, labels, everyone))[middle])[0, 1]
        found.append(
            Measurement(
                f"{name}, against scikit-learn's best form",
                f"{ours:.1f} s against {peer:.0f} s, {peer / ours:.0f} times as fast; scores agree "
                f"at r = {r:.4f}",
                "the same scores",
                bool(r > 0.999),
            )
        )
    plain = _search_seconds(scans[timed[0]], labels[timed[0]])
    return [
        *found,
        Measurement(
            "SVM, against `GridSearchCV` on the voxels",
            f"{plain:,.0f} s, {plain / ours:,.0f} times as long",
        ),
    ]


def _derivation_scans():
    folder = real_data() / "fdg-ad"
    table = pd.read_csv(folder / "participants.tsv", sep="\t").query("cohort == 'derivation'")
    images = [nib.load(next(folder.glob(f"{name}/pet/*.nii.gz"))) for name in table.participant_id]
    values = np.stack([image.get_fdata(dtype=np.float32) for image in images])
    bright = values > 0.35 * np.nanmax(values, axis=(1, 2, 3), keepdims=True)
    mask = (bright.mean(axis=0) >= 0.9) & (values > 0).all(axis=0)
    scans = np.ascontiguousarray(normalise_scans(values[:, mask]))
    labels = (table.diagnosis == "AD").to_numpy(dtype=int)
    return scans, labels


def _validate(scans, labels, folds, classifier):
    procedure = Discriminant(compact(scans).rows, np.arange(len(scans)), classifier)
    scores = np.empty(folds.shape)
    for repeat, fold in zip(scores, folds, strict=True):
        for train, test in splits(fold):
            repeat[test] = procedure(labels, train, test).test
    return scores


def _inner_splits(labels):
    return list(splits(stratified_folds(labels, np.arange(len(labels)), INNER_FOLDS, 1, 0)[0]))


def _decisions(name, gram, labels, train):
    """Of every scan, for each setting of the grid in our order."""
    own, balanced = labels[train], {"class_weight": "balanced"}
    if name == "SVM":
        kernels = [gram[:, train]]
    else:
        scores = (
            KernelPCA(kernel="precomputed")
            .fit(gram[np.ix_(train, train)])
            .transform(gram[:, train])
        )
        counts = (int(min(count, scores.shape[1])) for count in paths.N_COMPONENTS)
        kernels = [scores[:, :count] @ scores[train, :count].T for count in counts]
    if name != "PCA-LR":
        for kernel, cost in product(kernels, paths.COSTS):
            yield (
                SVC(kernel="precomputed", C=cost / len(train), **balanced)
                .fit(kernel[train], own)
                .decision_function(kernel)
            )
        return
    largest = np.abs((own - own.mean()) @ scores[train]).max()
    for ratio in paths.L1_RATIOS:
        fit = LogisticRegression(
            solver="saga", l1_ratio=ratio, warm_start=True, max_iter=10_000, **balanced
        )
        for penalty in paths.PENALTIES:
            yield (
                fit.set_params(C=ratio / largest / penalty)
                .fit(scores[train], own)
                .decision_function(scores)
            )


def _tune(name, gram, labels):
    return [list(_decisions(name, gram, labels, train)) for train, _ in _inner_splits(labels)]


def _search_seconds(scans, labels):
    split = _inner_splits(labels)[0]
    grid = {"C": [cost / len(split[0]) for cost in paths.COSTS]}
    search = GridSearchCV(
        SVC(kernel="linear", class_weight="balanced"),
        grid,
        scoring="roc_auc",
        cv=[split],
        refit=False,
    )
    return cpu_seconds(partial(search.fit, scans, labels))[0] * INNER_FOLDS * OUTER_FOLDS
