"""Several diseases and the controls as a target, and each class's rates with their intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsssm.estimators.discriminant.second_stage import class_performance
from bidsssm.estimators.statistics import auc, decide, perfect_share_bound, resampled_auc
from bidsssm.estimators.types import AnyArray, Floats, FoldScores, Ints
from bidsssm.model.schema import Discrimination, Interval, ModelStages
from bidsssm.model.scoring import class_columns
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

    def probabilities(self, said: Floats) -> Floats:
        return said[..., -len(self.groups) :]

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        return _mean_auc(self.probabilities(scores)[:, self.fitted], values[..., self.fitted])

    def fold_results(self, said: FoldScores, train: Ints) -> dict[str, AnyArray]:
        return {"score": said.test, "called": decide(self.probabilities(said.test), self.threshold)}

    def score_columns(self, held_out: HeldOut) -> pd.DataFrame:
        return pd.DataFrame(held_out["score"].mean(axis=0), self.rows, class_columns(self.groups))

    def as_held_out(self, model: ModelStages, said: Floats, facts: pd.DataFrame) -> HeldOut:
        return {
            "score": said[np.newaxis],
            "called": decide(self.probabilities(said), self.threshold)[np.newaxis],
        }

    def calibration(self, held_out: HeldOut) -> Calibration | None:
        """Of every class against the rest, together."""
        labels = self.values[self.fitted]
        weights = ((1 if self.priors is None else self.priors) / np.bincount(labels))[
            labels, np.newaxis
        ]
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


def _assess(target: Classes, outcomes: Outcomes, seed: int) -> Assessment:
    groups, priors, probabilities = (
        list(target.groups),
        target.priors,
        target.probabilities(outcomes.scores),
    )
    labels, people = outcomes.truth, outcomes.families
    decisions, sizes = outcomes.called, np.bincount(labels)
    draws = outcomes.draws(seed).astype(int)

    def measures(rows: Ints | slice, of: Outcomes = outcomes) -> Floats:
        found = class_performance(of.called[:, rows], of.truth[rows], priors)
        return np.array([getattr(found, name) for name in CLASS_MEASURES])

    everyone = np.arange(len(labels))
    values = measures(everyone)
    resampled = np.array([measures(np.repeat(everyone, counts)) for counts in draws])
    frame = pd.DataFrame({"class": groups, "scans": sizes})
    classes = range(len(groups))
    intervals = [
        class_intervals(
            dict(zip(CLASS_MEASURES, resampled[..., k].T, strict=True)), k, sizes, priors
        )
        for k in classes
    ]
    refitted = [
        one for one in outcomes.resampled or () if one and len(set(one.truth)) == len(groups)
    ]
    again = np.reshape([measures(slice(None), one) for one in refitted], (-1, *values.shape))
    for at, name in enumerate(CLASS_MEASURES):
        frame[name] = values[at]
        frame[[f"{name}_lower", f"{name}_upper"]] = [
            outcomes.widened(values[at, k], intervals[k][name], again[:, at, k]) for k in classes
        ]
    frame["auc"] = [auc(probabilities[..., k], labels == k).mean() for k in classes]
    aucs = np.mean(
        [
            resampled_auc(probabilities[..., k], labels == k, people, draws.astype(float))
            for k in classes
        ],
        axis=0,
    )
    names = {"auc": "AUC"} | {name: name.title().replace("_", "") for name in CLASS_MEASURES}
    per_class = frame.set_index("class")[list(names)].rename(columns=names).astype(object)
    typical, area = len(labels) // len(groups), frame["auc"].mean()
    overall = Discrimination(
        auc=area,
        auc_interval=outcomes.widened(
            area,
            auc_interval(area, aucs, typical, len(labels) - typical),
            [_mean_auc(target.probabilities(one.scores), one.truth)[0] for one in refitted],
        ),
        sensitivity=values[0].mean(),
        sensitivity_interval=outcomes.widened(
            values[0].mean(),
            share_interval(resampled[:, 0].mean(axis=1), len(labels)),
            again[:, 0].mean(axis=1),
        ),
        specificity=values[1].mean(),
        specificity_interval=outcomes.widened(
            values[1].mean(),
            share_interval(resampled[:, 1].mean(axis=1), len(labels)),
            again[:, 1].mean(axis=1),
        ),
        accuracy=(decisions == labels).mean(),
        cases=sizes[1:].sum(),
        controls=sizes[0],
        per_class=per_class.where(per_class.notna(), None).to_dict("index"),
    )
    curves = {g: roc_curve(probabilities[..., k], labels == k) for k, g in enumerate(groups)}
    return Assessment(overall, curves, frame)


def class_intervals(
    resampled: dict[str, Floats], number: int, sizes: Ints, priors: Floats | None
) -> dict[str, Interval]:
    """`resampled` has each measure of class `number`, (resamples,), NaN where it is undefined."""
    shares = np.ones(len(sizes)) if priors is None else priors
    own, others = shares[number] / shares.sum(), np.delete(shares, number)
    # False calls are weighted by prior, so the class with the most weight a scan sets the bound.
    rivals = others.sum() / (others / np.delete(sizes, number)).max()
    sensitivity = share_interval(resampled["sensitivity"], sizes[number])
    specificity = share_interval(resampled["specificity"], rivals)

    def predictive(hits: float, false_calls: float) -> float:
        return own * hits / (own * hits + (1 - own) * false_calls)

    lower = upper = np.nan
    if not np.isnan(resampled["predictive_value"]).all():
        lower, upper = np.nanpercentile(resampled["predictive_value"], [2.5, 97.5])
        # Resampling cannot show the false calls, or the hits, of which the sample has none.
        unseen_false = 1 - perfect_share_bound(rivals)
        unseen_hits = 1 - perfect_share_bound(sizes[number])
        lower = min(lower, predictive(sensitivity[0], unseen_false))
        upper = max(upper, predictive(unseen_hits, max(0, 1 - specificity[1])))
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "predictive_value": (lower, upper),
        "indeterminate": share_interval(resampled["indeterminate"], sizes[number]),
    }
