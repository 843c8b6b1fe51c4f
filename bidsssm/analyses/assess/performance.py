"""Apparent, held-out and prospective performance, side by side and never pooled."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.validation import Design, HeldOut
from bidsssm.analyses.tell.wording import with_interval
from bidsssm.core.blocks import Panel, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.model import Discrimination, Interval
from bidsssm.estimators.arrays import AnyArray, Bools, Floats
from bidsssm.estimators.resampling import bootstrap_counts
from bidsssm.estimators.roc import (
    auc,
    mean_roc,
    perfect_auc_bound,
    perfect_share_bound,
    resampled_auc,
)

RESAMPLES = 2000
APPARENT, HELD_OUT, PROSPECTIVE = "apparent", "held-out", "prospective"


@dataclass(frozen=True)
class Outcomes:
    """Scores and calls, each (repeats, n), of scans whose group is known."""

    scores: Floats
    called: Bools
    case: Bools
    participants: AnyArray

    @classmethod
    def of(cls, held_out: HeldOut, design: Design, among: Bools | None = None) -> Self:
        at = design.fitted if among is None else design.fitted & among
        case = design.labels[at] == 1
        return cls(held_out.scores[:, at], held_out.called[:, at], case, design.participants[at])

    @property
    def has_both_groups(self) -> bool:
        return bool(self.case.any() and not self.case.all())

    def per_repeat(self, prevalence: float | None = None) -> pd.DataFrame:
        """Precision is under equal priors or the given prevalence, not the recruitment ratio."""
        right, share = self.called == self.case, prevalence or 0.5
        frame = pd.DataFrame({"auc": auc(self.scores, self.case), "accuracy": right.mean(axis=1)})
        frame["sensitivity"] = right[:, self.case].mean(axis=1)
        frame["specificity"] = right[:, ~self.case].mean(axis=1)
        true, false = share * frame["sensitivity"], (1 - share) * (1 - frame["specificity"])
        return frame.assign(precision=true / (true + false))

    def draws(self, seed: int) -> Floats:
        return bootstrap_counts(self.case, self.participants, RESAMPLES, seed).astype(float)


def unseen(cohort: Cohort, scores: pd.DataFrame) -> Bools:
    """The prospective evidence: scored scans of labelled people who shaped nothing."""
    fresh = (scores["status"] != "declined") & ~scores["is_held_out"]
    return cohort.independent & fresh.to_numpy()


def _no_tighter_than_perfect(resampled: Floats, bound: float) -> Interval:
    """Resamples of a nearly perfect result hardly vary, so no interval may claim more than the
    `bound` that a perfect result of this size has."""
    lower, upper = np.nanpercentile(resampled, [2.5, 97.5])
    return float(min(lower, bound)), float(max(upper, 1 - bound))


def share_interval(resampled: Floats, size: float) -> Interval:
    return _no_tighter_than_perfect(resampled, perfect_share_bound(size))


def auc_interval(area: float, resampled: Floats, n_cases: int, n_controls: int) -> Interval:
    """It holds `area`, which in a paired design also counts each person against themselves."""
    lower, upper = _no_tighter_than_perfect(resampled, perfect_auc_bound(n_cases, n_controls))
    return min(lower, area), max(upper, area)


def _share_with_interval(hits: Floats, among: Bools, draws: Floats) -> tuple[float, Interval]:
    resampled = draws[:, among] @ hits[among] / draws[:, among].sum(axis=1)
    return float(hits[among].mean()), share_interval(resampled, int(among.sum()))


def discrimination(outcomes: Outcomes, seed: int, p: float | None = None) -> Discrimination:
    case, draws = outcomes.case, outcomes.draws(seed)
    correct = (outcomes.called == case).mean(axis=0)
    sensitivity = _share_with_interval(correct, case, draws)
    specificity = _share_with_interval(correct, ~case, draws)
    area = float(auc(outcomes.scores, case).mean())
    resampled = resampled_auc(outcomes.scores, case, outcomes.participants, draws)
    return Discrimination(
        auc=area,
        auc_interval=auc_interval(area, resampled, int(case.sum()), int((~case).sum())),
        sensitivity=sensitivity[0],
        sensitivity_interval=sensitivity[1],
        specificity=specificity[0],
        specificity_interval=specificity[1],
        accuracy=float(correct.mean()),
        cases=int(case.sum()),
        controls=int((~case).sum()),
        permutation_p=p,
    )


def performance_table(
    key: str, title: str, description: str, rows: dict[str, Discrimination], first: str = "set"
) -> Table:
    numbers, words = [], []
    for name, result in rows.items():
        row = {first: name, "cases": result.cases, "controls": result.controls}
        worded = dict(row)
        for measure in ("auc", "sensitivity", "specificity"):
            value, interval = getattr(result, measure), getattr(result, f"{measure}_interval")
            row |= {
                measure: value,
                f"{measure}_lower": interval[0],
                f"{measure}_upper": interval[1],
            }
            worded[measure] = with_interval(value, interval)
        numbers.append(row | {"accuracy": result.accuracy})
        words.append(worded)
    description += " The 95% intervals come from resampling participants."
    return Table(key, title, description, pd.DataFrame(numbers), display=pd.DataFrame(words))


def roc_panel(key: str, curves: dict[str, Outcomes]) -> Panel:
    frames, muted = [], []
    for name, outcomes in curves.items():
        false, true = mean_roc(outcomes.scores, outcomes.case)
        label = f"{name}, AUC {auc(outcomes.scores, outcomes.case).mean():.2f}"
        muted += [label] * (name == APPARENT)
        frames.append(
            pd.DataFrame({"curve": label, "false_positive_rate": false, "sensitivity": true})
        )
    description = "ROC curves, averaged over the repeats of the validation where it has several."
    table = Table(key, "ROC curves", description, pd.concat(frames), shown=0)
    x, y = "false_positive_rate", "sensitivity"
    return Panel(
        "line",
        table,
        x,
        y,
        "1 − specificity",
        "Sensitivity",
        by="curve",
        muted=tuple(muted),
        roc=True,
    )
