"""Several diseases and the controls as a target, and each class's rates with their intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsssm.estimators.discriminant.second_stage import class_performance
from bidsssm.estimators.statistics import auc, decide, perfect_share_bound, resampled_auc
from bidsssm.estimators.types import AnyArray, Floats, FoldScores, Ints
from bidsssm.model.schema import Discrimination, Interval, ModelStages
from bidsssm.model.scoring import class_columns, published_columns
from bidsssm.validation.performance import (
    Assessment,
    Calibration,
    Outcomes,
    auc_interval,
    calibration_of,
    roc_curve,
    share_interval,
)
from bidsssm.validation.targets import HeldOut, Target

CLASS_MEASURES = ("sensitivity", "specificity", "predictive_value", "indeterminate")


@dataclass(frozen=True, kw_only=True)
class Classes(Target):
    """Controls (0) and each disease. A "score" is all that a `DifferentialDecision` says."""

    groups: tuple[str, ...]
    threshold: float
    priors: Floats | None

    def probabilities(self, scores: Floats) -> Floats:
        """(..., classes) the last columns of the scores."""
        return scores[..., -len(self.groups) :]

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        return _mean_auc(self.probabilities(scores)[:, self.fitted], values[..., self.fitted])

    def fold_results(self, scores: FoldScores, train: Ints) -> dict[str, AnyArray]:
        return {
            "score": scores.test,
            "called": decide(self.probabilities(scores.test), self.threshold),
        }

    def score_columns(self, held_out: HeldOut) -> pd.DataFrame:
        frame = pd.DataFrame(held_out["score"].mean(axis=0), self.rows, class_columns(self.groups))
        if "published" in held_out:
            frame[published_columns(self.groups)] = held_out["published"].mean(axis=0)
        return frame

    def as_held_out(self, model: ModelStages, decisions: Floats, facts: pd.DataFrame) -> HeldOut:
        return {
            "score": decisions[np.newaxis],
            "called": decide(self.probabilities(decisions), self.threshold)[np.newaxis],
        }

    def calibration(self, held_out: HeldOut) -> Calibration | None:
        """Of every class against the rest, together."""
        labels = self.values[self.fitted]
        priors = 1 if self.priors is None else self.priors
        weights = (priors / np.bincount(labels))[labels, np.newaxis]
        return calibration_of(
            self.probabilities(held_out["score"][:, self.fitted]),
            np.equal.outer(labels, range(len(self.groups))),
            weights,
        )

    def assess(self, outcomes: Outcomes, seed: int) -> Assessment | None:
        has_all = len(set(outcomes.truth)) == len(self.groups)
        return _assess(self, outcomes, seed) if has_all else None


def _mean_auc(chances: Floats, labels: Ints) -> Floats:
    """The mean over the classes of each one's AUC against the rest, for each repeat."""
    return np.mean([auc(chances[..., k], labels == k) for k in range(chances.shape[-1])], axis=0)


class _Rates(NamedTuple):
    """Each ends in (measures, classes), in the order of `CLASS_MEASURES`."""

    observed: Floats
    resampled: Floats  # first by resample of the scans, whose calls are taken as given
    refitted: Floats  # first by resample in which the whole validation was run again


def _rates(outcomes: Outcomes, priors: Floats | None, rows: Ints | slice = slice(None)) -> Floats:
    """(measures, classes) among these rows."""
    rates = class_performance(outcomes.called[:, rows], outcomes.truth[rows], priors)
    return np.array(
        [rates.sensitivity, rates.specificity, rates.predictive_value, rates.indeterminate]
    )


def _assess(target: Classes, outcomes: Outcomes, seed: int) -> Assessment:
    groups = target.groups
    priors = target.priors
    labels = outcomes.truth
    sizes = np.bincount(labels)
    draws = outcomes.draws(seed).astype(int)
    refits = [refit for refit in outcomes.refitted if len(set(refit.truth)) == len(groups)]
    everyone = np.arange(len(labels))
    observed = _rates(outcomes, priors, everyone)
    rates = _Rates(
        observed,
        np.array([_rates(outcomes, priors, np.repeat(everyone, counts)) for counts in draws]),
        np.reshape([_rates(refit, priors) for refit in refits], (-1, *observed.shape)),
    )
    frame = _class_table(target, outcomes, rates)
    area = frame["auc"].mean()
    sensitivity, sensitivity_interval = _mean_rate("sensitivity", outcomes, rates)
    specificity, specificity_interval = _mean_rate("specificity", outcomes, rates)
    overall = Discrimination(
        auc=area,
        auc_interval=_mean_auc_interval(area, target, outcomes, draws, refits),
        sensitivity=sensitivity,
        sensitivity_interval=sensitivity_interval,
        specificity=specificity,
        specificity_interval=specificity_interval,
        accuracy=(outcomes.called == labels).mean(),
        cases=sizes[1:].sum(),
        controls=sizes[0],
        per_class=_as_stored(frame).to_dict("index"),
    )
    probabilities = target.probabilities(outcomes.scores)
    curves = {
        group: roc_curve(probabilities[..., k], labels == k) for k, group in enumerate(groups)
    }
    return Assessment(overall, curves, frame)


def _class_table(target: Classes, outcomes: Outcomes, rates: _Rates) -> pd.DataFrame:
    """A row for each class: its measures with their intervals, and its AUC against the rest."""
    labels = outcomes.truth
    sizes = np.bincount(labels)
    classes = range(len(target.groups))
    intervals = []
    for k in classes:
        resampled = dict(zip(CLASS_MEASURES, rates.resampled[..., k].T, strict=True))
        intervals.append(class_intervals(resampled, k, sizes, target.priors))
    frame = pd.DataFrame({"class": list(target.groups), "scans": sizes})
    for at, name in enumerate(CLASS_MEASURES):
        frame[name] = rates.observed[at]
        frame[[f"{name}_lower", f"{name}_upper"]] = [
            outcomes.widened(rates.observed[at, k], intervals[k][name], rates.refitted[:, at, k])
            for k in classes
        ]
    probabilities = target.probabilities(outcomes.scores)
    frame["auc"] = [auc(probabilities[..., k], labels == k).mean() for k in classes]
    return frame


def _as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """Each class's figures under the names that a model gives them, with None for NaN."""
    names = {"auc": "AUC"} | {name: name.title().replace("_", "") for name in CLASS_MEASURES}
    figures = table.set_index("class")[list(names)].rename(columns=names).astype(object)
    return figures.where(figures.notna(), None)


def _mean_rate(measure: str, outcomes: Outcomes, rates: _Rates) -> tuple[float, Interval]:
    """A measure's mean over the classes, and its interval."""
    at = CLASS_MEASURES.index(measure)
    mean = rates.observed[at].mean()
    fixed = share_interval(rates.resampled[:, at].mean(axis=1), len(outcomes.truth))
    return mean, outcomes.widened(mean, fixed, rates.refitted[:, at].mean(axis=1))


def _mean_auc_interval(
    area: float, target: Classes, outcomes: Outcomes, draws: Ints, refits: list[Outcomes]
) -> Interval:
    labels = outcomes.truth
    probabilities = target.probabilities(outcomes.scores)
    by_class = [
        resampled_auc(probabilities[..., k], labels == k, outcomes.families, draws.astype(float))
        for k in range(len(target.groups))
    ]
    typical = len(labels) // len(target.groups)
    fixed = auc_interval(area, np.mean(by_class, axis=0), typical, len(labels) - typical)
    again = [_mean_auc(target.probabilities(refit.scores), refit.truth)[0] for refit in refits]
    return outcomes.widened(area, fixed, again)


def class_intervals(
    resampled: dict[str, Floats], number: int, sizes: Ints, priors: Floats | None
) -> dict[str, Interval]:
    """`resampled` has each measure of class `number`, (resamples,), NaN where it is undefined."""
    shares = np.ones(len(sizes)) if priors is None else priors
    prior = shares[number] / shares.sum()
    others = np.delete(shares, number)
    # False calls are weighted by prior, so the class with the most weight a scan sets the bound.
    rivals = others.sum() / (others / np.delete(sizes, number)).max()
    sensitivity = share_interval(resampled["sensitivity"], sizes[number])
    specificity = share_interval(resampled["specificity"], rivals)

    def predictive(hits: float, false_calls: float) -> float:
        return prior * hits / (prior * hits + (1 - prior) * false_calls)

    lower = upper = np.nan
    if not np.isnan(resampled["predictive_value"]).all():
        lower, upper = np.nanpercentile(resampled["predictive_value"], [2.5, 97.5])
        # Resampling cannot show the false calls, or the hits, of which the sample has none.
        least_sensitivity, _ = sensitivity
        _, most_specificity = specificity
        unseen_false = 1 - perfect_share_bound(rivals)
        unseen_hits = 1 - perfect_share_bound(sizes[number])
        lower = min(lower, predictive(least_sensitivity, unseen_false))
        upper = max(upper, predictive(unseen_hits, max(0, 1 - most_specificity)))
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "predictive_value": (lower, upper),
        "indeterminate": share_interval(resampled["indeterminate"], sizes[number]),
    }
