"""Whether the groups are matched for age, sex and the covariates."""

import numpy as np
import pandas as pd
import scipy

from bidsssm.analyses.tell.wording import p_text, so_many
from bidsssm.core.blocks import Block, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import listing
from bidsssm.estimators.arrays import AnyArray, Bools
from bidsssm.estimators.statistics import group_p

# Reported whenever the tables have them, since nobody should have to ask about these two.
ALWAYS_COMPARED = ("age", "sex")
_FEWEST_EXPECTED = 5


def balance_blocks(cohort: Cohort, covariates: tuple[str, ...]) -> tuple[list[Block], list[str]]:
    """Each disease against the controls in the derivation, and a warning for each difference."""
    names = [name for name in cohort.facts if name in covariates or name.lower() in ALWAYS_COMPARED]
    rows, warnings = [], []
    for label, group in enumerate(cohort.groups[1:], start=1):
        among = cohort.deriving & np.isin(cohort.labels, (0, label))
        for name in names:
            at = among & cohort.facts[name].notna().to_numpy()
            values, case = cohort.facts.loc[at, name], cohort.labels[at] == label
            if min(case.sum(), (~case).sum()) < 2 or values.nunique() < 2:
                continue
            if values.dtype.kind == "f":
                cases, controls, difference, p = _numbers(values, case, cohort.participants[at])
                gap = (
                    f"is {abs(difference):.3g} {'higher' if difference > 0 else 'lower'} on average"
                )
            else:
                cases, controls, difference, p = _categories(values, case)
                gap = "is distributed differently"
            row = {"covariate": name, "group": group, "cases": cases, "controls": controls}
            rows.append(row | {"difference": difference, "p": p, "missing": (among & ~at).sum()})
            if p < 0.05:
                warnings.append(
                    f"The groups are not matched: {name} {gap} in {group} ({cases}) than in "
                    f"{cohort.groups[0]} ({controls}; {p_text(p)}). Part of what separates them "
                    f"may be {name} and not the disease."
                )
    description = (
        "The derivation's groups: mean ± SD with a t-test, paired in a paired design, or counts "
        "with Pearson's chi-squared test, or Fisher's exact test for a small 2 × 2 table."
    )
    table = Table("balance", "Balance of the groups", description, pd.DataFrame(rows))
    return [table] if rows else [], warnings


def _numbers(values: pd.Series, case: Bools, people: AnyArray) -> tuple[str, str, float, float]:
    decimals = max(1, -int(np.floor(np.log10(values.std() / 3))))
    cases, controls = (
        f"{part.mean():.{decimals}f} ± {part.std():.{decimals}f}"
        for part in (values[case], values[~case])
    )
    p = group_p(values.to_numpy()[:, np.newaxis], case, people)[0]
    return cases, controls, values[case].mean() - values[~case].mean(), float(p)


def _categories(values: pd.Series, case: Bools) -> tuple[str, str, float, float]:
    names, level = np.unique(values.to_numpy(dtype=str), return_inverse=True)
    counts = np.array([np.bincount(level[part], minlength=len(names)) for part in (case, ~case)])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    if len(names) == 2 and expected.min() < _FEWEST_EXPECTED:
        p = scipy.stats.fisher_exact(counts).pvalue
    else:
        p = scipy.special.chdtrc(len(names) - 1, ((counts - expected) ** 2 / expected).sum())
    cases, controls = (listing(map(so_many, row, names)) for row in counts)
    return cases, controls, np.nan, float(p)
