"""Scores against other facts: the groups' balance, covariates, clinical measures and sessions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy

from bidsssm.core.cohort import SCANNER, SITE, Cohort
from bidsssm.derivation.settings import EVERYONE, AnalysisSettings, Role
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.statistics import agreement_icc, group_p, mean_change, pearson
from bidsssm.estimators.types import Bools, Floats, FoldScores, Ints
from bidsssm.model.covariates import covariate_levels, covariate_matrix
from bidsssm.model.schema import Discrimination, ModelStages
from bidsssm.validation.cross_validation import CvOptions, shared_split, validate
from bidsssm.validation.performance import Outcomes, discrimination
from bidsssm.validation.targets import TwoGroups
from bidsssm.validation.task import Task

# Reported whenever the tables have them, since nobody should have to ask about these two.
ALWAYS_COMPARED = ("age", "sex")
_FEWEST_EXPECTED = 5
_FEWEST_PAIRS = 3


@dataclass(frozen=True)
class Balance:
    """One fact in a disease and in the controls: each one's mean and SD, or counts by category."""

    covariate: str
    group: str
    cases: dict[str, float]
    controls: dict[str, float]
    difference: float  # NaN for categories
    p: float
    missing: int


@dataclass(frozen=True)
class Associations:
    balance: list[Balance]
    covariates: dict[str, Discrimination]  # of the covariates alone, and of the unadjusted z
    clinical: pd.DataFrame  # correlations of z within each group
    changes: pd.DataFrame  # each later session against the first
    retest: pd.DataFrame


def associations_of(
    model: ModelStages,
    cohort: Cohort,
    scores: pd.DataFrame,
    *,
    settings: AnalysisSettings,
    seed: int,
) -> Associations:
    covariates = cohort.covariates
    pairs = _changes(scores.assign(group=cohort.group_names)) if "z" in scores else pd.DataFrame()
    retest = pd.DataFrame(_agreement(pairs) if len(pairs) else ())
    if len(retest):
        # Where the sessions shaped the pattern, held-out changes depend on one another.
        derived = scores[
            cohort.deriving & scores["participant_id"].where(cohort.deriving).duplicated(keep=False)
        ]
        shaped = (
            retest["first"].isin(derived["session_id"])
            & retest["later"].isin(derived["session_id"])
            & (model.origin is None)
        )
        retest.loc[shaped, ["change_lower", "change_upper", "p"]] = np.nan
    return Associations(
        list(_balance(cohort, covariates)),
        _with_and_without(cohort, scores, seed)
        if model.adjustment and len(cohort.groups) == 2
        else {},
        _correlations(cohort, scores, settings.columns_of(Role.CLINICAL)),
        pairs,
        retest,
    )


def unseen(cohort: Cohort, scores: pd.DataFrame) -> Bools:
    """The prospective evidence: scored scans of labelled people who shaped nothing."""
    fresh = (scores["status"] != "declined") & ~scores["is_held_out"]
    return cohort.independent & fresh.to_numpy()


def _balance(cohort: Cohort, covariates: tuple[str, ...]) -> Iterator[Balance]:
    names = [
        n
        for n in cohort.facts.columns.drop([SITE, SCANNER], errors="ignore")
        if n in covariates or n.lower() in ALWAYS_COMPARED
    ]
    for label, group in enumerate(cohort.groups[1:], start=1):
        among = cohort.deriving & np.isin(cohort.labels, (0, label))
        for name in names:
            at = among & cohort.facts[name].notna().to_numpy()
            values, case = cohort.facts[name][at], cohort.labels[at] == label
            if min(case.sum(), (~case).sum()) < 2 or values.nunique() < 2:
                continue
            if values.dtype.kind == "f":
                cases, controls = (
                    {"mean": v.mean(), "sd": v.std()} for v in (values[case], values[~case])
                )
                difference = cases["mean"] - controls["mean"]
                p = group_p(values.to_numpy()[:, np.newaxis], case, cohort.participants[at])[0]
            else:
                counts = pd.crosstab(~case, values.to_numpy(dtype=str))
                cases, controls = (
                    {str(k): v for k, v in row.items()} for _, row in counts.iterrows()
                )
                difference, p = np.nan, _independence_p(counts.to_numpy())
            yield Balance(
                name, group, cases, controls, difference, float(p), int((among & ~at).sum())
            )


def _independence_p(counts: Ints) -> float:
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    if counts.shape[1] == 2 and expected.min() < _FEWEST_EXPECTED:
        return scipy.stats.fisher_exact(counts).pvalue
    return scipy.special.chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum())


def _covariates_alone(cohort: Cohort, names: list[str], seed: int) -> Outcomes | None:
    """A cross-validated logistic regression on the covariates alone, if enough people have them."""
    facts = cohort.facts[names]
    rows = np.flatnonzero(cohort.deriving & facts.notna().all(axis=1).to_numpy())
    if np.bincount(cohort.labels[rows], minlength=2).min() < 3:
        return None
    target = TwoGroups(
        rows=rows,
        values=cohort.labels[rows],
        participants=cohort.participants[rows],
        families=cohort.families[rows],
        fitted=rows >= 0,
    )
    features = covariate_matrix(covariate_levels(facts.iloc[rows]), facts.iloc[rows])[:, 1:]

    def procedure(features: Floats, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        slopes = fit_logistic(features[train][np.newaxis], labels[train][np.newaxis] == 1).slopes[0]
        # No intercept and a unit SD: pooling folds' own logits would bias the AUC downward.
        scores = (features - features[train].mean(axis=0)) @ slopes
        scores /= scores[train].std() or 1
        return FoldScores(scores[train], scores[test])

    task = Task(lambda own: partial(procedure, own.rows), features, target, seed=seed)
    return validate(task, CvOptions(*shared_split(target.people), seed=seed)).outcomes(target)


def _with_and_without(cohort: Cohort, scores: pd.DataFrame, seed: int) -> dict[str, Discrimination]:
    alone = _covariates_alone(cohort, list(cohort.covariates), seed)
    rows = {} if alone is None else {"covariates alone": discrimination(alone, seed)}
    z = (
        scores["z"]
        .where(scores["is_held_out"] | ~cohort.deriving, scores["score_held_out"])
        .to_numpy()
    )
    above = (scores["z"] > scores["normal_limit"]).to_numpy()
    for name, among in (("held-out", cohort.deriving), ("prospective", unseen(cohort, scores))):
        at = among & ~np.isnan(z)
        outcomes = Outcomes(
            z[None, at],
            above[None, at],
            cohort.labels[at] == 1,
            cohort.families[at],
            resampled=() if name == "held-out" else None,
        )
        if outcomes.has_both_groups:
            rows[f"unadjusted z, {name}"] = discrimination(outcomes, seed)
    return rows


def long_format(cohort: Cohort, scores: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """One row for each counted scan and column of facts."""
    base = scores.filter(["participant_id", "session_id", "z", "global_mean"]).assign(
        group=[cohort.groups[label] for label in cohort.labels]
    )
    counted = cohort.deriving | cohort.independent
    order = np.flatnonzero(counted)[np.argsort(cohort.labels[counted], kind="stable")]
    parts = [base.assign(column=name, value=cohort.facts[name]).iloc[order] for name in columns]
    return pd.concat(parts).dropna(subset=["z", "value"])


def _correlations(cohort: Cohort, scores: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    if not columns:
        return pd.DataFrame()
    rows = []
    for (column, group), part in long_format(cohort, scores, columns).groupby(
        ["column", "group"], sort=False
    ):
        linear = pearson(part["value"].to_numpy(), part["z"].to_numpy())
        ranked = pearson(part["value"].rank().to_numpy(), part["z"].rank().to_numpy())
        row = {"column": column, "group": group, "n": len(part), "r": linear.value}
        row |= {"r_lower": linear.lower, "r_upper": linear.upper, "p": linear.p}
        rows.append(row | {"spearman": ranked.value, "spearman_p": ranked.p})
    return pd.DataFrame(rows)


def _changes(scores: pd.DataFrame) -> pd.DataFrame:
    """Each later session against the person's first scored one. `scores` is in time order."""
    scored = scores.loc[scores["z"].notna(), ["participant_id", "session_id", "group", "z"]]
    first = scored.drop_duplicates("participant_id")
    pairs = first.merge(
        scored.drop(first.index), on="participant_id", suffixes=("_first", "_later")
    )
    return pairs.assign(change=pairs["z_later"] - pairs["z_first"])


def _agreement(pairs: pd.DataFrame) -> Iterator[dict[str, object]]:
    """For each two sessions everyone, and then each group if there are several."""
    for (first, later), part in pairs.groupby(["session_id_first", "session_id_later"]):
        groups = list(part.groupby("group_first"))
        for group, own in [(EVERYONE, part), *(groups if len(groups) > 1 else [])]:
            if len(own) >= _FEWEST_PAIRS:
                change = mean_change(own["change"].to_numpy())
                icc, lower, upper = agreement_icc(own[["z_first", "z_later"]].to_numpy())
                yield (
                    {"first": first, "later": later, "group": group, "n": len(own)}
                    | {"mean_change": change.value, "change_lower": change.lower}
                    | {"change_upper": change.upper, "p": change.p}
                    | {"icc": icc, "icc_lower": lower, "icc_upper": upper}
                )
