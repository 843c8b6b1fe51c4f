"""The leading principal components of an SSM fit, each as a pattern of its own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort
from bidsssm.derivation.patterns import Prepared
from bidsssm.estimators.ssm.fitting import LEADING, SsmFit
from bidsssm.estimators.statistics import auc, group_p
from bidsssm.estimators.types import Bools, Floats


@dataclass(frozen=True)
class LeadingComponents:
    weights: Floats  # (k, p), signed so that cases score higher
    scores: Floats  # (n, k) of every scan
    tests: pd.DataFrame  # a row for each


def separation_of(scores: Floats, cohort: Cohort, new: Bools) -> pd.DataFrame:
    """For each column of the scores (n, k), the t-test in sample, and the AUC and t-test among the
    `new` people, where there are both groups. Each of several cohorts has its own too."""
    columns = {}
    sets = {"": cohort.deriving, "_prospective": new}
    if len(cohort.test_cohorts) > 1:
        sets |= {f"_in_{name}": new & members for name, members in cohort.test_cohorts.items()}
    for ending, among in sets.items():
        case = cohort.labels[among] == 1
        if min(case.sum(), (~case).sum()) > 1:
            columns[f"p{ending}"] = group_p(scores[among], case, cohort.participants[among])
            if ending:
                columns[f"auc{ending}"] = auc(scores[among].T, case)
    return pd.DataFrame(columns, index=range(scores.shape[1]))


def leading_components(
    fit: SsmFit, prepared: Prepared, cohort: Cohort, new: Bools
) -> LeadingComponents:
    weights = prepared.compact.expanded(fit.components.axes[:, :LEADING].T, prepared.residuals)
    scores = prepared.scores(weights, cohort)
    case = cohort.labels[cohort.deriving] == 1
    if case.any():
        in_sample = scores[cohort.deriving]
        signs = np.where(in_sample[case].mean(axis=0) < in_sample[~case].mean(axis=0), -1, 1)
        weights = weights * signs[:, np.newaxis]
        scores = scores * signs
    eigenvalues = fit.components.eigenvalues
    shares = 100 * prepared.compact.share * eigenvalues / eigenvalues.sum()
    tests = pd.DataFrame(
        {"component": np.arange(len(weights)) + 1, "variance_percent": shares[:LEADING]}
    )
    return LeadingComponents(weights, scores, tests.join(separation_of(scores, cohort, new)))
