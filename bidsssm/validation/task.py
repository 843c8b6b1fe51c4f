"""A method, its rows and its target, with all that must be done to the rows inside a fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self, TypeAlias

import numpy as np

from bidsssm.estimators.gram import compact
from bidsssm.estimators.harmonisation import Effects, fit_effects
from bidsssm.estimators.resampling import block_means
from bidsssm.estimators.robust.scanner_filter import ScannerFilter
from bidsssm.estimators.taking_out import RefittedPattern, without
from bidsssm.estimators.types import Floats, FoldScores, Ints, Procedure
from bidsssm.estimators.wide import release, wide_array
from bidsssm.validation.targets import Target

Harmonisation: TypeAlias = Literal["combat", "mean", "none"]
_VALUES_AT_ONCE = 2**23
_QUICK_INNER_FOLDS = 4
_WIDE = 2000  # columns; only ComBat keeps more, as it needs the voxels themselves


@dataclass(frozen=True)
class HarmoniserSettings:
    """How sites and covariates are taken out of the features."""

    harmonise: Harmonisation = "none"
    removes_covariates: bool = False
    own_units: bool = False  # the columns are unlike measures

    def fit(self, rows: Floats, target: Target, train: Ints) -> "Harmoniser | None":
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
        return Harmoniser(
            effects, harmonises, effects.slopes[truth.shape[1] :] if removes else None, means
        )


@dataclass(frozen=True)
class Harmoniser:
    effects: Effects
    harmonises: bool
    slopes: Floats | None  # (q, p) of the covariates that are removed
    covariate_means: Floats

    def apply(self, rows: Floats, target: Target) -> Floats:
        """To any rows of the target. It reads their sites and covariates, and never their truth."""
        corrected = wide_array(len(rows), rows.shape[1], rows.dtype)
        step = max(1, _VALUES_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            corrected[part] = rows[part]
            if self.harmonises and target.sites is not None:
                for site in set(target.sites[part].tolist()) - {-1}:
                    of_site = start + np.flatnonzero(target.sites[part] == site)
                    corrected[of_site] = self.effects.without_site(rows[of_site], site)
            if self.slopes is not None and target.covariates is not None:
                centred = np.nan_to_num(target.covariates[part] - self.covariate_means)
                corrected[part] -= centred @ self.slopes
            release(rows)
            release(corrected)
        return corrected


@dataclass(frozen=True)
class Task:
    """`learner` makes the method's procedure for a task's rows, inner folds and seed."""

    learner: Callable[["Task"], Procedure]
    rows: Floats
    target: Target
    harmonising: HarmoniserSettings = HarmoniserSettings()
    inner_folds: int = 10
    seed: int = 0
    centres_people: bool = False  # so that a linear method learns from changes within them alone
    is_quick: bool = False  # one of hundreds of fits, which may tune itself more coarsely
    scanner: ScannerFilter | None = None  # in the rows' columns, if scores are to be robust
    taken_out: RefittedPattern | None = None  # likewise, if each fold must fit it for itself

    def take(self, rows: Ints) -> Self:
        return replace(self, rows=self.rows[rows], target=self.target.take(rows))

    def on(self, train: Ints) -> Self:
        """With the rows as a fold that trains on `train` must see them."""
        rows = self.rows
        if harmoniser := self.harmonising.fit(rows, self.target, train):
            rows = harmoniser.apply(rows, self.target)
        elif self.centres_people and self.target.within_person:
            training = rows[train]
            everyones_mean = block_means(training, np.zeros_like(train))
            rows = rows.copy()
            rows[train] += everyones_mean - block_means(training, self.target.units[train])
        scanner = self.scanner
        if self.taken_out:
            leave = partial(without, self.taken_out.direction(self.target.participants[train]))
            rows = leave(rows)
            scanner = scanner and scanner.projected(leave)
        if rows.shape[1] > _WIDE and not self.harmonising.own_units:
            small = compact(rows)
            scanner = scanner and scanner.projected(partial(small.projected, wide=rows))
            rows = small.rows
        if rows is self.rows:
            return self
        done = replace(self, harmonising=HarmoniserSettings(), centres_people=False, taken_out=None)
        return replace(done, rows=rows, scanner=scanner)

    def procedure(self, train: Ints) -> Procedure:
        fold_task = self.on(train)
        return fold_task.learner(fold_task)

    def quick(self) -> Self:
        """For permutations and resamples, which need hundreds of fits."""
        step = 1 if self.harmonising.own_units else math.ceil(self.rows.shape[1] / _WIDE)

        def thinned(vectors: Floats) -> Floats:
            return vectors[:, ::step] * np.sqrt(step)

        return replace(
            self,
            rows=thinned(self.rows),
            scanner=self.scanner and self.scanner.projected(thinned),
            taken_out=self.taken_out and self.taken_out.projected(thinned),
            inner_folds=min(self.inner_folds, _QUICK_INNER_FOLDS),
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
    return Task(partial(_as_scored, scores.shape[1:]), scores.reshape(len(scores), -1), target)


def _as_scored(shape: tuple[int, ...], task: Task) -> Procedure:
    return _FixedScores(task.rows.reshape(len(task.rows), *shape))
