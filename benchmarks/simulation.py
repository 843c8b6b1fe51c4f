"""Small cohorts of regional values whose truth is known, and a method's result on them."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import pandas as pd
import scipy
from joblib import Parallel, delayed

from benchmarks.measurement import Measurement, real_data
from bidsssm.core.cohort import Measurements
from bidsssm.derivation.settings import Context
from bidsssm.estimators.gram import transform_scans
from bidsssm.estimators.resampling import block_means
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import aal95, regional_means
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.features.assembly import assemble
from bidsssm.inputs.readers.in_memory import read_measures
from bidsssm.pipeline.cohorts import find_cohorts
from bidsssm.pipeline.study_file import parse_study
from bidsssm.validation.blocks import run_loops
from bidsssm.validation.cross_validation import RESAMPLED_VALIDATIONS

PER_GROUP, FEATURES = 20, 45
GROUPS = {"group_column": "group", "case": "1", "control": "0"}
_SMALL = {"folds": 5, "repeats": 1}
METHODS = {
    "SSM": {"method": "ssm", "bootstraps": 0},
    "Network": {"method": "network", "bootstraps": 0, "partitions": 0},
    "PCA-LR": {"method": "discriminant", "classifier": "pca-lr", "bootstraps": 0, **_SMALL},
    "PCA-SVM": {"method": "discriminant", "classifier": "pca-svm", "bootstraps": 0, **_SMALL},
    "SVM": {"method": "discriminant", "classifier": "svm", "bootstraps": 0, **_SMALL},
    "Ranked SVM": {"method": "ranked-svm", **_SMALL},
    "MCP": {"method": "sparse-logistic", "subsamples": 0, **_SMALL},
}


@dataclass(frozen=True)
class World:
    """Logs are `mean` + noise @ `root` + severity * `effect`."""

    mean: Floats
    root: Floats
    effect: Floats

    @classmethod
    def of_factors(cls):
        rng = np.random.default_rng(0)
        factors = rng.normal(size=(6, FEATURES)) * 0.04 / np.arange(1, 7)[:, np.newaxis]
        return cls(
            rng.normal(8, 0.2, FEATURES),
            np.vstack([factors, 0.02 * np.eye(FEATURES)]),
            rng.normal(0, 0.04, FEATURES),
        )

    @classmethod
    def of_fdg(cls):
        """The left half of `aal95` in `fdg-ad`: its covariance within the groups, and their
        difference."""
        root = real_data() / "fdg-ad"
        scans = map(nib.load, sorted(root.glob("sub-*/pet/*.nii.gz")))
        means = [
            regional_means(np.where((v := s.get_fdata()) > 0, v, np.nan), s.affine, aal95())
            for s in scans
        ]
        logs = transform_scans(np.array(means)[:, : 2 * FEATURES : 2])
        ill = (pd.read_csv(root / "participants.tsv", sep="\t")["diagnosis"] == "AD").to_numpy()
        residuals = logs - block_means(logs, ill.astype(int))
        return cls(
            8 + logs[~ill].mean(axis=0),
            residuals / np.sqrt(len(logs) - 2),
            logs[ill].mean(axis=0) - logs[~ill].mean(axis=0),
        )

    def logs(self, rng, severity):
        return (
            self.mean
            + rng.normal(size=(len(severity), len(self.root))) @ self.root
            + np.outer(severity, self.effect)
        )


def analyse(logs, facts, *, resamples=RESAMPLED_VALIDATIONS, seed=0, **settings):
    """The method's `AnalysisResult`, found as the command finds it, but without a report."""
    values, facts = pd.DataFrame(np.exp(logs)).add_prefix("r"), pd.DataFrame(facts)
    features = {"kind": "table", "columns": list(values.columns)}
    study = parse_study({"features": {"x": features}, "analyses": {"A": settings}}, "", [])
    (inputs,) = find_cohorts(read_measures(values, facts).table, study)
    context = Context("A", seed, resamples=resamples)
    data = assemble(inputs.sets, ScanStore())
    plan = inputs.method.plan(inputs.settings, inputs.cohort, data, context)
    return plan.finish(run_loops(plan.loops))


def decisions(result, logs, facts=None):
    """What the saved model's decision function says of new people."""
    model, rows = result.model, range(len(logs))
    data = Measurements(model.space, np.exp(logs)[:, [int(name[1:]) for name in model.space.names]])
    facts = pd.DataFrame(facts, index=rows)
    return np.array([model.decision(values) for values in model.prepared(data, facts, rows)])


def over_cohorts(function, count, *arguments):
    """`function(*arguments, seed)` of each cohort, on every core."""
    return Parallel(-1)(delayed(function)(*arguments, seed) for seed in range(count))


def rate(what, hits, *, at_most=1.0, at_least=0.0):
    """A rate misses only if its 99% binomial interval excludes the target."""
    hits = np.asarray(hits, dtype=float)
    interval = scipy.stats.binomtest(int(np.sum(hits)), len(hits)).proportion_ci(0.99)
    target = " and ".join(
        [f"at least {at_least:.0%}"] * bool(at_least) + [f"at most {at_most:.0%}"] * (at_most < 1)
    )
    return Measurement(
        what,
        f"{np.mean(hits):.1%} of {len(hits)}",
        target,
        bool(interval.low <= at_most and interval.high >= at_least),
    )
