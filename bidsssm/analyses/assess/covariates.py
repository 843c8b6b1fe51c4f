"""Confounds: their balance between the groups, and z-scores adjusted for them."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtrit

from bidsssm.analyses.assess.validation import SHARED_FOLDS, SHARED_REPEATS, Design, cross_validate
from bidsssm.analyses.tell.wording import joined, p_text
from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import listing, refusal
from bidsssm.core.model import Adjustment
from bidsssm.estimators.arrays import Bools, Floats, Ints
from bidsssm.estimators.folds import FoldScores
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.statistics import student_p

# Reported whenever the tables have them, since nobody should have to ask about these two.
ALWAYS_COMPARED = ("age", "sex")
_FEWEST_DEGREES = 3


def _levels(facts: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """Each covariate's categories; none for a number."""
    return {
        name: () if column.dtype.kind == "f" else tuple(sorted(column.dropna().unique()))
        for name, column in facts.items()
    }


def _design_matrix(levels: dict[str, tuple[str, ...]], facts: pd.DataFrame) -> Floats:
    """An intercept, the numbers and indicators. A missing or unknown value gives NaN."""
    columns = [np.ones(len(facts))]
    for name, categories in levels.items():
        column = facts.get(name, pd.Series(np.nan, index=facts.index))
        if not categories:
            columns.append(column.to_numpy(dtype=float))
            continue
        folded = [category.casefold() for category in categories]
        written = column.map(lambda cell: str(cell).casefold())
        columns[0] = np.where(written.isin(folded), columns[0], np.nan)
        columns += [(written == category).to_numpy(dtype=float) for category in folded[1:]]
    return np.column_stack(columns)


def fit_adjustment(scores: Floats, facts: pd.DataFrame) -> Adjustment:
    """Least squares of the controls' scores on their covariates, over those who have them all."""
    complete = facts.notna().all(axis=1).to_numpy()
    facts, scores = facts[complete], scores[complete]
    levels = _levels(facts)
    design = _design_matrix(levels, facts)
    degrees = len(design) - design.shape[1]
    where = f"covariates {listing(facts.columns)}"
    if degrees < _FEWEST_DEGREES:
        cause = f"need {design.shape[1]} terms, and only {len(design)} controls have them all"
        raise refusal(where, cause, "Use fewer covariates, or fill in the missing values.")
    if (
        np.linalg.matrix_rank(design / np.maximum(np.abs(design).max(axis=0), 1e-300))
        < design.shape[1]
    ):
        cause = "are constant among the controls, or one of them follows from the others"
        raise refusal(where, cause, "Leave that covariate out.")
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ scores
    numbers = [name for name, categories in levels.items() if not categories]
    return Adjustment(
        levels=levels,
        ranges={name: (facts[name].min(), facts[name].max()) for name in numbers},
        coefficients=coefficients,
        inverse_gram=inverse @ inverse.T,
        sd=float(np.sqrt(((scores - design @ coefficients) ** 2).sum() / degrees)),
        degrees=degrees,
    )


def leverage(adjustment: Adjustment, facts: pd.DataFrame) -> Floats:
    design = _design_matrix(adjustment.levels, facts)
    return ((design @ adjustment.inverse_gram) * design).sum(axis=1)


def adjusted_z(
    adjustment: Adjustment, scores: Floats, facts: pd.DataFrame
) -> tuple[Floats, Floats]:
    """The residual in control SDs, and its normal limit t(0.95, df) sqrt(1 + leverage)."""
    expected = _design_matrix(adjustment.levels, facts) @ adjustment.coefficients
    limit = stdtrit(adjustment.degrees, 0.95) * np.sqrt(1 + leverage(adjustment, facts))
    return (scores - expected) / adjustment.sd, limit


def balance(cohort: Cohort) -> tuple[pd.DataFrame, list[str]]:
    """Each covariate by group in the derivation, and a sentence for each that differs."""
    rows, warnings = [], []
    control_name, case_name = cohort.groups
    for name, column in cohort.facts[cohort.deriving].items():
        known = column.notna().to_numpy()
        values, case = column[known], cohort.labels[cohort.deriving][known] == 1
        if min(case.sum(), (~case).sum()) < 2 or values.nunique() < 2:
            continue
        compare = _compare_numbers if column.dtype.kind == "f" else _compare_categories
        in_cases, in_controls, difference, p = compare(values, case)
        row = {"covariate": name, "cases": in_cases, "controls": in_controls}
        rows.append(row | {"difference": difference, "p": p, "missing": int((~known).sum())})
        if p < 0.05:
            gap = (
                f"is {abs(difference):.1f} {'higher' if difference > 0 else 'lower'} on average"
                if column.dtype.kind == "f"
                else "is distributed differently"
            )
            warnings.append(
                f"The groups are not matched: {name} {gap} in {case_name} ({in_cases}) than in "
                f"{control_name} ({in_controls}; {p_text(p)}). Part of what separates them may "
                f"be {name} and not the disease."
            )
    return pd.DataFrame(rows), warnings


def _compare_numbers(values: pd.Series, case: Bools) -> tuple[str, str, float, float]:
    cases, controls = (
        f"{part.mean():.1f} ± {part.std():.1f}" for part in (values[case], values[~case])
    )
    p = student_p(values.to_numpy()[:, np.newaxis], case)[0]
    return cases, controls, values[case].mean() - values[~case].mean(), float(p)


def _compare_categories(values: pd.Series, case: Bools) -> tuple[str, str, float, float]:
    names, level = np.unique(values.to_numpy(dtype=str), return_inverse=True)
    counts = np.array([np.bincount(level[part], minlength=len(names)) for part in (case, ~case)])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    p = chdtrc(len(names) - 1, ((counts - expected) ** 2 / expected).sum())
    cases, controls = (
        listing(f"{count} {name}" for count, name in zip(row, names, strict=True)) for row in counts
    )
    return cases, controls, np.nan, float(p)


def covariates_alone(
    cohort: Cohort, names: tuple[str, ...], seed: int
) -> tuple[Design, Floats, Bools]:
    """Held-out scores and calls of a logistic regression on the covariates and nothing else."""
    facts = cohort.facts[list(names)]
    rows = np.flatnonzero(cohort.deriving & facts.notna().all(axis=1).to_numpy())
    if np.bincount(cohort.labels[rows], minlength=2).min() < 3:
        lacking = listing(scan_names(cohort.scans[cohort.deriving].drop(index=rows)))
        cause = f"are missing for too many of one group: {lacking}"
        raise refusal(f"covariates {joined(names)}", cause, "Fill them in, or leave them out.")
    design = Design(rows, cohort.labels[rows], cohort.participants[rows], np.ones(len(rows), bool))
    features = _design_matrix(_levels(facts.iloc[rows]), facts.iloc[rows])[:, 1:]

    def procedure(labels: Ints, train: Ints, test: Ints) -> FoldScores:
        slopes = fit_logistic(features[train][np.newaxis], labels[train][np.newaxis] == 1).slopes[0]
        # No intercept and a unit SD: pooling folds' own logits would bias the AUC downward.
        scores = (features - features[train].mean(axis=0)) @ slopes
        scores /= scores[train].std() or 1
        return FoldScores(scores[train], scores[test])

    held_out = cross_validate(procedure, design, design.split(SHARED_FOLDS, SHARED_REPEATS, seed))
    return design, held_out.scores, held_out.called
