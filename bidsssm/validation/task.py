"""A method, its rows and its target, with all that must be done to the rows inside a fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np

from bidsssm.estimators.gram import compact
from bidsssm.estimators.harmonisation import Effects, fit_effects
from bidsssm.estimators.resampling import block_means
from bidsssm.estimators.types import Floats, FoldScores, Ints, Procedure
from bidsssm.estimators.wide import release, wide_array
from bidsssm.validation.targets import Target

Harmonisation: TypeAlias = Literal["combat", "mean", "none"]
_VALUES_AT_ONCE = 2**23
_WIDE = 2000  # columns; only ComBat keeps more, as it needs the voxels themselves


@dataclass(frozen=True)
class Cleaning:
    """How sites and covariates are taken out of the features."""

    harmonise: Harmonisation = "none"
    removes_covariates: bool = False
    own_units: bool = False  # the columns are unlike measures

    def fit(self, rows: Floats, target: Target, train: Ints) -> "Cleaned | None":
        """Learnt from the rows `train`, whose truth and covariates are protected."""
        harmonises = target.sites is not None and self.harmonise != "none"
        removes = target.covariates is not None and self.removes_covariates
        if target.within_person or not (harmonises or removes):
            return None
        sites = np.zeros_like(target.rows) if target.sites is None else target.sites
        covariates = np.zeros((len(sites), 0)) if target.covariates is None else target.covariates
        # Of the same people throughout, so that no two stored means differ by one of them.
        complete = covariates[train][~np.isnan(covariates[train]).any(axis=1)]
        means = complete.mean(axis=0) if len(complete) else np.zeros(covariates.shape[1])
        truth = target.predictors[train] - target.predictors[train].mean(axis=0)
        effects = fit_effects(
            rows if np.array_equal(train, np.arange(len(rows))) else rows[train],
            sites[train],
            np.column_stack([truth, np.nan_to_num(covariates[train] - means)]),
            site_count=sites.max() + 1,
            combat=harmonises and self.harmonise == "combat",
            doubted=truth.shape[1],
            own_units=self.own_units,
        )
        return Cleaned(
            effects, harmonises, effects.slopes[truth.shape[1] :] if removes else None, means
        )


@dataclass(frozen=True)
class Cleaned:
    effects: Effects
    harmonises: bool
    slopes: Floats | None  # (q, p) of the covariates that are removed
    covariate_means: Floats

    def apply(self, rows: Floats, target: Target) -> Floats:
        """To any rows of the target. It reads their sites and covariates, and never their truth."""
        cleaned = wide_array(len(rows), rows.shape[1], rows.dtype)
        step = max(1, _VALUES_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            at = slice(start, start + step)
            cleaned[at] = rows[at]
            if self.harmonises and target.sites is not None:
                for site in set(target.sites[at].tolist()) - {-1}:
                    own = start + np.flatnonzero(target.sites[at] == site)
                    cleaned[own] = self.effects.without_site(rows[own], site)
            if self.slopes is not None and target.covariates is not None:
                cleaned[at] -= (
                    np.nan_to_num(target.covariates[at] - self.covariate_means) @ self.slopes
                )
            release(rows)
            release(cleaned)
        return cleaned


@dataclass(frozen=True)
class Task:
    """`learner` makes the method's procedure for a task's rows, inner folds and seed."""

    learner: Callable[["Task"], Procedure]
    rows: Floats
    target: Target
    cleaning: Cleaning = Cleaning()
    inner_folds: int = 10
    seed: int = 0
    centres_people: bool = False  # so that a linear method learns from changes within them alone
    is_quick: bool = False  # one of hundreds of fits, which may tune itself more coarsely

    def take(self, rows: Ints) -> Self:
        return replace(self, rows=self.rows[rows], target=self.target.take(rows))

    def on(self, train: Ints) -> Self:
        """With the rows as a fold that trains on `train` must see them."""
        rows = self.rows
        if cleaned := self.cleaning.fit(rows, self.target, train):
            rows = cleaned.apply(rows, self.target)
        elif self.centres_people and self.target.within_person:
            rows, own = rows.copy(), rows[train]
            rows[train] += block_means(own, 0 * train) - block_means(own, self.target.units[train])
        if rows.shape[1] > _WIDE and not self.cleaning.own_units:
            rows = compact(rows).rows
        return (
            self
            if rows is self.rows
            else replace(self, rows=rows, cleaning=Cleaning(), centres_people=False)
        )

    def procedure(self, train: Ints) -> Procedure:
        own = self.on(train)
        return own.learner(own)

    def quick(self, inner_folds: int) -> Self:
        """For permutations and resamples, which need hundreds of fits."""
        step = 1 if self.cleaning.own_units else -(-self.rows.shape[1] // _WIDE)
        return replace(
            self,
            rows=self.rows[:, ::step] * np.sqrt(step),
            inner_folds=min(self.inner_folds, inner_folds),
            is_quick=True,
        )


@dataclass(frozen=True)
class _FixedScores:
    scores: Floats

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        return FoldScores(self.scores[train], self.scores[test])

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        return np.repeat(self.scores[np.newaxis, test], len(labels), axis=0)


def fixed_task(scores: Floats, target: Target) -> Task:
    """Scores (n,) or (n, k) of a model that is already made, and learns nothing from the labels."""

    def learner(own: Task) -> Procedure:
        return _FixedScores(own.rows.reshape(len(own.rows), *scores.shape[1:]))

    return Task(learner, scores.reshape(len(scores), -1), target)
