"""The time that a prognostic pattern takes.

The 96 scans of `fdg-ad` get simulated times, which are shorter for the patients. Each library
validates a ridge Cox model of their principal components on the same ten folds, on one thread. The
peers share bidsssm's fast PCA, do it once for each fold, and choose among seven penalties in five
inner folds. bidsssm weighs its penalties by their marginal likelihood instead. The elastic net is
compiled, and has Breslow's rule for ties. The whole runs are medians of three, on both cores.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.util import Surv

from benchmarks.commands import run_study
from benchmarks.measurement import Measurement, cpu_seconds, real_data, sized
from benchmarks.prognosis import SURVIVAL, follow_up
from bidsssm.estimators.event_times.concordance import pairs_of
from bidsssm.estimators.event_times.fitting import RidgeCox
from bidsssm.estimators.gram import compact, principal_components, transform_scans
from bidsssm.estimators.resampling import splits, stratified_folds

# For components whose variances sum to 1.
PENALTIES = 4.0 ** np.arange(5, sized(-2, 3), -1)
FOLDS = sized(10, 2)
RUNS = sized(3, 1)


def _by_coordinate_descent(rows, times, others):
    ratio = 1e-4  # of the lasso, which this solver cannot do without
    solver = CoxnetSurvivalAnalysis(alphas=PENALTIES / len(rows), l1_ratio=ratio)
    return (others @ solver.fit(rows, Surv.from_arrays(times > 0, np.abs(times))).coef_).T


def _by_newtons_method(rows, times, others):
    truth = Surv.from_arrays(times > 0, np.abs(times))
    solvers = (CoxPHSurvivalAnalysis(alpha=penalty, ties="efron") for penalty in PENALTIES)
    return np.array([others @ solver.fit(rows, truth).coef_ for solver in solvers])


def _by_lifelines(rows, times, others):
    frame = pd.DataFrame(rows).add_prefix("pc").assign(time=np.abs(times), event=times > 0)
    # It standardises the columns, which these factors undo.
    solvers = (CoxPHFitter(penalizer=each / len(rows) / rows.var(axis=0)) for each in PENALTIES)
    return np.array(
        [others @ each.fit(frame, "time", "event").params_.to_numpy() for each in solvers]
    )


def _nested(path_of, scans, times, fold):
    scores = np.empty(len(times))
    for train, test in splits(fold):
        rows = principal_components(scans, train).scores
        rows /= np.sqrt(rows[train].var(axis=0).sum())
        held_out = np.empty((len(PENALTIES), len(train)))
        for fitted, left_out in splits(np.arange(len(train)) % 5):
            inner = train[fitted]
            held_out[:, left_out] = path_of(rows[inner], times[inner], rows[train[left_out]])
        best = np.argmax(
            [pairs_of(each[np.newaxis], times[train]).concordance for each in held_out]
        )
        scores[test] = path_of(rows[train], times[train], rows[test])[best]
    return scores


def _ours(rows, times, fold):
    scores = np.empty(len(times))
    for train, test in splits(fold):
        scores[test] = RidgeCox(rows)(times, train, test).test
    return scores


def _against_the_peers(facts):
    scans = np.array(
        [
            nib.load(path).get_fdata()
            for path in sorted(real_data().glob("fdg-ad/sub-*/pet/*.nii.gz"))
        ]
    )
    scans = np.nan_to_num(scans)
    inside = (scans > 0.35 * scans.max(axis=(1, 2, 3), keepdims=True)).all(axis=0)
    logs = transform_scans(scans[:, inside])
    rows = compact(logs - logs.mean(axis=0)).rows
    times = (facts["months"] * (2 * facts["event"] - 1)).to_numpy()
    (fold,) = stratified_folds(facts["event"].to_numpy(), np.arange(len(rows)), FOLDS, 1, 0)

    def timed(work, runs):
        seconds, scores = min((cpu_seconds(work) for _ in range(runs)), key=lambda run: run[0])
        return seconds, pairs_of(scores[np.newaxis], times).concordance

    ours, concordance = timed(lambda: _ours(rows, times, fold), 3)
    measured = [Measurement("bidsssm", f"{ours:.3f} s; concordance {concordance:.3f}")]
    for name, solver, runs in (
        ("scikit-survival's elastic net, with almost no lasso", _by_coordinate_descent, 3),
        ("scikit-survival's ridge Cox model", _by_newtons_method, 1),
        ("lifelines", _by_lifelines, 1),
    ):
        with warnings.catch_warnings(action="ignore"):
            seconds, concordance = timed(partial(_nested, solver, rows, times, fold), runs)
        value = (
            f"{seconds:.2f} s, {seconds / ours:.1f} times as long; concordance {concordance:.3f}"
        )
        measured.append(Measurement(name, value, "at least 10 times", seconds >= 10 * ours))
    return measured


def _against_ssm(facts, scratch):
    facts.to_csv(scratch / "times.tsv", sep="\t", index=False)
    groups = {"method": "ssm", "group_column": "diagnosis", "case": "AD", "control": "nAD"}

    def seconds(analysis):
        study = {
            "tables": [str(scratch / "times.tsv")],
            "features": {"fdg": {"kind": "voxels"}},
            "analyses": {"A": analysis | {"derive_on": {"cohort": "derivation"}}},
        }
        out = Path(tempfile.mkdtemp(dir=scratch), "out")
        return run_study(real_data() / "fdg-ad", out, study).seconds

    ssm, survival = map(
        median, zip(*((seconds(groups), seconds(SURVIVAL)) for _ in range(RUNS)), strict=True)
    )
    value = f"{survival:.1f} s against {ssm:.1f} s, {survival / ssm:.2f} times"
    return Measurement(
        "A default run, against the default SSM", value, "at most twice", survival <= 2 * ssm
    )


def measure() -> list[Measurement]:
    people = pd.read_csv(real_data() / "fdg-ad" / "participants.tsv", sep="\t")
    facts = follow_up(np.random.default_rng(0), 2.0 * (people["diagnosis"] == "AD").to_numpy() - 1)
    facts.insert(0, "participant_id", people["participant_id"])
    with tempfile.TemporaryDirectory() as name:
        return [*_against_the_peers(facts), _against_ssm(facts, Path(name))]
