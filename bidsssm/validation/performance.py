"""Apparent, held-out and prospective performance, side by side and never pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit, stdtrit

from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.resampling import bootstrap_counts, without_small_mixtures
from bidsssm.estimators.statistics import (
    Estimate,
    auc,
    mean_roc,
    perfect_auc_bound,
    perfect_share_bound,
    resampled_auc,
    two_sided_p,
)
from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints
from bidsssm.model.schema import Discrimination, Figures, Interval

_MOST_RESAMPLES = 2000
_FEWEST_RESAMPLES = 10
APPARENT = "apparent"
HELD_OUT = "held-out"
PROSPECTIVE = "prospective"


@dataclass(frozen=True)
class Outcomes:
    """Scores and calls, each (repeats, n, ...), of scans whose truth is known."""

    scores: Floats
    called: AnyArray
    truth: AnyArray
    families: AnyArray
    units: Ints | None = None
    covariates: Floats | None = None
    # The whole validation again in resamples of the participants, None where one failed.
    resampled: tuple["Outcomes | None", ...] | None = None
    variance_ratio: float = 1  # a figure's true variance, over that among those resamples

    def widened(
        self,
        value: float,
        fixed: Interval,
        again: Sequence[float] | Floats,
        possible: Interval = (0, 1),
    ) -> Interval:
        """An interval that allows for training too, given the figure `again` in each resample.

        `fixed` takes the scores as given, which is right only for a model that is already made.
        """
        if self.resampled is None:
            return fixed
        margin = training_margin(again, self.variance_ratio)
        if margin is None:
            margin = 2 * max(value - fixed[0], fixed[1] - value)
        lower, upper = np.clip(
            [min(fixed[0], value - margin), max(fixed[1], value + margin)], *possible
        )
        return float(lower), float(upper)

    @property
    def refitted(self) -> list["Outcomes"]:
        """Those of the resamples that could be fitted."""
        return [resample for resample in self.resampled or () if resample is not None]

    @property
    def case(self) -> Bools:
        return self.truth == 1

    @property
    def has_both_groups(self) -> bool:
        return bool(self.case.any() and not self.case.all())

    @property
    def auc(self) -> float:
        return float(auc(self.scores, self.case).mean())

    def per_repeat(self, prevalence: float | None = None) -> pd.DataFrame:
        """Precision is under equal priors or the given prevalence, not the recruitment ratio."""
        right = self.called == self.case
        share = prevalence or 0.5
        frame = pd.DataFrame({"auc": auc(self.scores, self.case), "accuracy": right.mean(axis=1)})
        frame["sensitivity"] = right[:, self.case].mean(axis=1)
        frame["specificity"] = right[:, ~self.case].mean(axis=1)
        hits = share * frame["sensitivity"]
        false_calls = (1 - share) * (1 - frame["specificity"])
        return frame.assign(precision=hits / (hits + false_calls))

    def draws(self, seed: int) -> Floats:
        """(resamples, n) how often each scan is drawn, in whole families."""
        count = int(np.clip(1e6 // len(self.truth), 200, _MOST_RESAMPLES))
        labels = without_small_mixtures(self.truth, self.families)
        return bootstrap_counts(labels, self.families, count, seed).astype(float)


@dataclass(frozen=True)
class Assessment:
    summary: Figures
    curves: dict[str, tuple[Floats, Floats, float]]  # ROC curves, each with its area
    by_class: pd.DataFrame | None = None

    def with_groups_swapped(self) -> "Assessment":
        """Of two groups, with the controls as the cases."""
        assert isinstance(self.summary, Discrimination)
        figures = dict(self.summary)
        twins = {"cases": "controls", "sensitivity": "specificity"}
        twins["sensitivity_interval"] = "specificity_interval"
        twins |= {second: first for first, second in twins.items()}
        false_positives, hits, area = self.curves[""]
        return Assessment(
            self.summary.changed(**{name: figures[twin] for name, twin in twins.items()}),
            {"": (1 - hits[::-1], 1 - false_positives[::-1], area)},
        )


def _no_tighter_than_perfect(resampled: Floats, bound: float) -> Interval:
    """Resamples of a nearly perfect result hardly vary, so no interval may claim more than the
    `bound` that a perfect result of this size has."""
    lower, upper = np.nanpercentile(resampled, [2.5, 97.5])
    return float(min(lower, bound)), float(max(upper, 1 - bound))


def share_interval(resampled: Floats, size: float) -> Interval:
    """The 95% interval of a share of `size` scans, from its values in resamples."""
    return _no_tighter_than_perfect(resampled, perfect_share_bound(size))


def auc_interval(area: float, resampled: Floats, n_cases: int, n_controls: int) -> Interval:
    """It holds `area`, which in a paired design also counts each person against themselves."""
    lower, upper = _no_tighter_than_perfect(resampled, perfect_auc_bound(n_cases, n_controls))
    return min(lower, area), max(upper, area)


def _share_with_interval(hits: Floats, among: Bools, draws: Floats) -> tuple[float, Interval]:
    resampled = draws[:, among] @ hits[among] / draws[:, among].sum(axis=1)
    return float(hits[among].mean()), share_interval(resampled, int(among.sum()))


def discrimination(outcomes: Outcomes, seed: int) -> Discrimination:
    """The AUC, sensitivity and specificity of two groups, each with its interval."""
    case = outcomes.case
    draws = outcomes.draws(seed)
    correct = (outcomes.called == case).mean(axis=0)
    sensitivity, sensitivity_interval = _share_with_interval(correct, case, draws)
    specificity, specificity_interval = _share_with_interval(correct, ~case, draws)
    area = outcomes.auc
    resampled = resampled_auc(outcomes.scores, case, outcomes.families, draws)
    area_interval = auc_interval(area, resampled, int(case.sum()), int((~case).sum()))
    refits = [refit for refit in outcomes.refitted if refit.has_both_groups]
    hits = [refit.called[:, refit.case].mean() for refit in refits]
    false_calls = [refit.called[:, ~refit.case].mean() for refit in refits]
    return Discrimination(
        auc=area,
        auc_interval=outcomes.widened(area, area_interval, [refit.auc for refit in refits]),
        sensitivity=sensitivity,
        sensitivity_interval=outcomes.widened(sensitivity, sensitivity_interval, hits),
        specificity=specificity,
        # Only the spread counts, and that of the false calls is the specificity's.
        specificity_interval=outcomes.widened(specificity, specificity_interval, false_calls),
        accuracy=float(correct.mean()),
        cases=int(case.sum()),
        controls=int((~case).sum()),
    )


def roc_curve(scores: Floats, case: Bools) -> tuple[Floats, Floats, float]:
    """False and true positive rates, and the area, each averaged over the repeats."""
    return *mean_roc(scores, case), float(auc(scores, case).mean())


def assess_two_groups(outcomes: Outcomes, seed: int) -> Assessment:
    return Assessment(
        discrimination(outcomes, seed), {"": roc_curve(outcomes.scores, outcomes.case)}
    )


def training_margin(again: Sequence[float] | Floats, share: float) -> float | None:
    """Half the width of a 95% interval, from a figure's SD over resamples; None if those are
    few."""
    known = np.array(again, dtype=float)[~np.isnan(again)]
    if len(known) < _FEWEST_RESAMPLES:
        return None
    return float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) * np.sqrt(share))


def auc_difference(first: Outcomes, second: Outcomes) -> Estimate:
    """Of two procedures that had the same folds and resamples, with a t-test on its SD over
    those."""
    again = []
    for a, b in zip(first.resampled or (), second.resampled or (), strict=False):
        if a and b and a.has_both_groups and b.has_both_groups:
            again.append(a.auc - b.auc)
    difference = first.auc - second.auc
    margin = training_margin(again, first.variance_ratio)
    if margin is None:
        return Estimate(difference, np.nan, np.nan, np.nan)
    bound = perfect_auc_bound(int(first.case.sum()), int((~first.case).sum()))
    if max(first.auc, second.auc) > bound:  # then resamples hardly vary, though the truth may
        margin = max(margin, 1 - bound)
    t = difference / max(margin, 1e-12) * stdtrit(len(again) - 1, 0.975)
    return Estimate(
        difference, difference - margin, difference + margin, float(two_sided_p(t, len(again) - 1))
    )


@dataclass(frozen=True)
class Calibration:
    """The `slope` of the truth on the log-odds is 1 if they are right, and less if too bold."""

    slope: float
    bins: pd.DataFrame  # the mean probability and the observed share, in fifths


def calibration_of(probabilities: Floats, truth: Bools, weights: Floats) -> Calibration | None:
    """For arrays of one shape. The `weights` give the groups their assumed priors."""
    known = ~np.isnan(probabilities)
    chances = probabilities[known]
    truth = np.broadcast_to(truth, known.shape)[known]
    weights = np.broadcast_to(weights, known.shape)[known]
    if not len(chances) or np.ptp(chances) < 1e-6:
        return None
    odds = logit(chances.clip(1e-9, 1 - 1e-9))
    fit = fit_logistic(odds[np.newaxis, :, np.newaxis], truth[np.newaxis], firth=False)
    fifth = np.argsort(np.argsort(chances, kind="stable")) * 5 // len(chances)
    totals = np.bincount(fifth, weights)
    bins = {
        "probability": np.bincount(fifth, weights * chances) / totals,
        "observed": np.bincount(fifth, weights * truth) / totals,
    }
    return Calibration(np.nan if fit.separated[0] else float(fit.slopes[0, 0]), pd.DataFrame(bins))
