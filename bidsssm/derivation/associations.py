"""Scores against other facts: the groups' balance, covariates, clinical measures and sessions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SCANNER, SEX_HEADERS, SITE, Cohort, category_of
from bidsssm.derivation.settings import EVERYONE, AnalysisSettings, Role
from bidsssm.estimators.group_tests import independence_p
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.statistics import agreement_icc, group_p, mean_change, pearson
from bidsssm.estimators.types import Bools, Floats, FoldScores, Ints, Procedure
from bidsssm.model.covariates import covariate_levels, covariate_matrix
from bidsssm.model.reference import local_reference
from bidsssm.model.schema import Discrimination, ModelStages
from bidsssm.validation.cross_validation import CvOptions, shared_split, validate
from bidsssm.validation.performance import Outcomes, discrimination
from bidsssm.validation.targets import TwoGroups
from bidsssm.validation.task import Task

# Reported whenever the tables have them, since nobody should have to ask about them.
ALWAYS_COMPARED = ("age", *SEX_HEADERS)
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
    """How the `scores`, a row for each scan of the cohort, go with its other facts."""
    pairs = _changes(scores.assign(group=cohort.group_names)) if "z" in scores else pd.DataFrame()
    retest = _retest(model, cohort, scores, pairs)
    balance = list(_balance(cohort, cohort.covariates))
    covariates = {}
    if model.adjustment and len(cohort.groups) == 2:
        covariates = _with_and_without(model, cohort, scores, seed)
    clinical = _correlations(cohort, scores, settings.columns_of(Role.CLINICAL))
    return Associations(balance, covariates, clinical, pairs, retest)


def _retest(
    model: ModelStages, cohort: Cohort, scores: pd.DataFrame, pairs: pd.DataFrame
) -> pd.DataFrame:
    """How well z agrees between each two sessions."""
    retest = pd.DataFrame(_agreement(pairs) if len(pairs) else ())
    if len(retest) and model.origin is None:
        # Where the sessions shaped the pattern, held-out changes depend on one another.
        is_repeated = scores["participant_id"].where(cohort.deriving).duplicated(keep=False)
        sessions = scores.loc[cohort.deriving & is_repeated, "session_id"]
        shaped = retest["first"].isin(sessions) & retest["later"].isin(sessions)
        retest.loc[shaped, ["change_lower", "change_upper", "p"]] = np.nan
    return retest


def unseen(cohort: Cohort, scores: pd.DataFrame) -> Bools:
    """The prospective evidence: scored scans of labelled people who shaped nothing."""
    fresh = (scores["status"] != "declined") & ~scores["is_held_out"]
    return cohort.independent & fresh.to_numpy()


def _balance(cohort: Cohort, covariates: tuple[str, ...]) -> Iterator[Balance]:
    names = [
        column
        for column in cohort.facts.columns.drop([SITE, SCANNER], errors="ignore")
        if column in covariates or column.lower() in ALWAYS_COMPARED
    ]
    for label, group in enumerate(cohort.groups[1:], start=1):
        among = cohort.deriving & np.isin(cohort.labels, (0, label))
        for name in names:
            at = among & cohort.facts[name].notna().to_numpy()
            values = cohort.facts[name][at]
            case = cohort.labels[at] == label
            if min(case.sum(), (~case).sum()) < 2 or values.nunique() < 2:
                continue
            # Two numbers, such as 1 and 2 for the sexes, are categories.
            if values.dtype.kind == "f" and values.nunique() > 2:
                cases = {"mean": values[case].mean(), "sd": values[case].std()}
                controls = {"mean": values[~case].mean(), "sd": values[~case].std()}
                difference = cases["mean"] - controls["mean"]
                p = group_p(values.to_numpy()[:, np.newaxis], case, cohort.participants[at])[0]
            else:
                meanings = cohort.category_meanings.get(name, {})
                categories = [meanings.get(each, each) for each in map(category_of, values)]
                counts = pd.crosstab(~case, np.array(categories))
                cases = {str(level): count for level, count in counts.iloc[0].items()}
                controls = {str(level): count for level, count in counts.iloc[1].items()}
                difference = np.nan
                p = independence_p(counts.to_numpy())
            missing = int((among & ~at).sum())
            yield Balance(name, group, cases, controls, difference, float(p), missing)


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
        fitted=np.ones(len(rows), dtype=bool),
    )
    features = covariate_matrix(covariate_levels(facts.iloc[rows]), facts.iloc[rows])[:, 1:]
    task = Task(_logistic_learner, features, target, seed=seed)
    return validate(task, CvOptions(*shared_split(target.people), seed=seed)).outcomes(target)


def _logistic_learner(task: Task) -> Procedure:
    return partial(_logistic_scores, task.rows)


def _logistic_scores(features: Floats, labels: Ints, train: Ints, test: Ints) -> FoldScores:
    slopes = fit_logistic(features[train][np.newaxis], labels[train][np.newaxis] == 1).slopes[0]
    # No intercept and a unit SD: pooling folds' own logits would bias the AUC downward.
    scores = (features - features[train].mean(axis=0)) @ slopes
    scores /= scores[train].std() or 1
    return FoldScores(scores[train], scores[test])


def _with_and_without(
    model: ModelStages, cohort: Cohort, scores: pd.DataFrame, seed: int
) -> dict[str, Discrimination]:
    alone = _covariates_alone(cohort, list(cohort.covariates), seed)
    rows = {} if alone is None else {"covariates alone": discrimination(alone, seed)}
    is_fair = scores["is_held_out"] | ~cohort.deriving
    local = local_reference(model.controls, cohort.facts)
    held_out = (scores["score_held_out"] - local["mean"].to_numpy()) / local["sd"].to_numpy()
    z = scores["z"].where(is_fair, held_out).to_numpy()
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
    table = long_format(cohort, scores, columns)
    for (column, group), part in table.groupby(["column", "group"], sort=False):
        linear = pearson(part["value"].to_numpy(), part["z"].to_numpy())
        ranked = pearson(part["value"].rank().to_numpy(), part["z"].rank().to_numpy())
        rows.append(
            {
                "column": column,
                "group": group,
                "n": len(part),
                "r": linear.value,
                "r_lower": linear.lower,
                "r_upper": linear.upper,
                "p": linear.p,
                "spearman": ranked.value,
                "spearman_p": ranked.p,
            }
        )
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
    """For each two sessions everyone, and then each group if there are several.

    Those whose label changed, as in a conversion, are a group of their own.
    """
    for (first, later), part in pairs.groupby(["session_id_first", "session_id_later"]):
        has_changed = part["group_later"].notna() & (part["group_later"] != part["group_first"])
        course = (
            part["group_first"].astype("string") + " to " + part["group_later"].astype("string")
        )
        groups = list(part.groupby(part["group_first"].astype("string").mask(has_changed, course)))
        if len(groups) <= 1:
            groups = []
        for group, members in [(EVERYONE, part), *groups]:
            if len(members) < _FEWEST_PAIRS:
                continue
            change = mean_change(members["change"].to_numpy())
            icc, lower, upper = agreement_icc(members[["z_first", "z_later"]].to_numpy())
            yield {
                "first": first,
                "later": later,
                "group": group,
                "n": len(members),
                "mean_change": change.value,
                "change_lower": change.lower,
                "change_upper": change.upper,
                "p": change.p,
                "icc": icc,
                "icc_lower": lower,
                "icc_upper": upper,
            }
