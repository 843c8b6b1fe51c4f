"""A number as the target, and how well it is predicted."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import scipy

from bidsssm.estimators.resampling import block_means, bootstrap_counts, crossed
from bidsssm.estimators.types import AnyArray, Floats, Ints
from bidsssm.model.reference import predictions
from bidsssm.model.schema import ModelStages, Prediction
from bidsssm.model.stages import OutcomeReference
from bidsssm.validation.performance import Assessment, Outcomes
from bidsssm.validation.targets import Continuous, HeldOut

_FEWEST = 5
_RESAMPLES = 400


def q_squared(predicted: Floats, observed: Floats, known: Floats | None = None) -> Floats:
    """1 - mean squared error / variance, along the last axis.

    With `known` columns (n, q), the variance is what a regression on those leaves.
    """
    design = np.ones((observed.shape[-1], 1))
    basis = scipy.linalg.orth(design if known is None else np.column_stack([design, known]))
    left = observed - observed @ basis @ basis.T
    variance = (left**2).sum(axis=-1) / max(1, len(basis) - basis.shape[1] + 1)
    return 1 - ((predicted - observed) ** 2).mean(axis=-1) / variance.clip(1e-300)


def _figures(outcomes: Outcomes, rows: Ints | slice = slice(None)) -> Floats:
    """Q², r and the mean absolute error, each averaged over the repeats."""
    predicted = outcomes.scores[:, rows]
    observed = outcomes.truth[rows]
    known = None if outcomes.covariates is None else outcomes.covariates[rows]
    a = predicted - predicted.mean(axis=1, keepdims=True)
    b = observed - observed.mean()
    r = a @ b / (np.linalg.norm(a, axis=1) * np.linalg.norm(b)).clip(1e-300)
    return np.array(
        [
            q_squared(predicted, observed, known).mean(),
            r.mean(),
            np.abs(predicted - observed).mean(),
        ]
    )


@dataclass(frozen=True, kw_only=True)
class Outcome(Continuous):
    """A score is a prediction, in the outcome's units."""

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        known = None if self.covariates is None else self.covariates[self.judged]
        scores = scores[..., self.judged]
        values = values[..., self.judged]
        if self.sites is not None:  # what differs between sites is no evidence of a pattern
            at = crossed(self.sites[self.judged])
            scores = scores - block_means(scores.T, at).T
            values = values - block_means(values.T, at).T
        return q_squared(scores, values, known)

    def score_columns(self, held_out: HeldOut) -> pd.DataFrame:
        return pd.DataFrame({"predicted": held_out["score"].mean(axis=0)}, index=self.rows)

    def as_held_out(self, model: ModelStages, decisions: Floats, facts: pd.DataFrame) -> HeldOut:
        predicted = predictions(cast(OutcomeReference, model.reference), decisions, facts)
        return {"score": predicted[np.newaxis]}

    def assess(self, outcomes: Outcomes, seed: int) -> Assessment | None:
        size = len(outcomes.truth)
        if size < _FEWEST or np.ptp(outcomes.truth) == 0:
            return None
        q2, r, mae = _figures(outcomes)
        counts = bootstrap_counts(np.zeros(size), outcomes.families, _RESAMPLES, seed)
        draws = [np.repeat(np.arange(size), times) for times in counts]
        resampled = [_figures(outcomes, rows) for rows in draws if np.ptp(outcomes.truth[rows])]
        fixed_q2, fixed_r, fixed_mae = np.percentile(resampled, [2.5, 97.5], axis=0).T
        refitted = [_figures(refit) for refit in outcomes.refitted]
        again_q2, again_r, again_mae = np.reshape(refitted, (-1, 3)).T
        summary = Prediction(
            q2=q2,
            q2_interval=outcomes.widened(q2, tuple(fixed_q2), again_q2, (-np.inf, 1)),
            r=r,
            r_interval=outcomes.widened(r, tuple(fixed_r), again_r, (-1, 1)),
            mae=mae,
            mae_interval=outcomes.widened(mae, tuple(fixed_mae), again_mae, (0, np.inf)),
            people=size,
        )
        return Assessment(summary, {})
