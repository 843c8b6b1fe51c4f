"""All checks of the scans that are being scored, put together for each of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Measurements
from bidsssm.core.reasons import QcResult, Reason, flagged, reason
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Bools
from bidsssm.model.acquisition_check import ScanShift
from bidsssm.model.checks import check_scan
from bidsssm.model.covariates import covariate_matrix, strange_covariates
from bidsssm.model.eligibility import (
    PROVISIONAL,
    forbids_a_verdict,
    of_the_ages,
    of_the_model,
    of_the_scanners,
)
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import OutcomeReference


class Review(NamedTuple):
    checks: list[QcResult]
    figures: list[dict[str, float]]  # that the checks measured
    is_provisional: Bools  # by its scanner; another reason may still leave no verdict at all


def review_scans(
    model: ModelStages,
    data: Measurements,
    facts: pd.DataFrame,
    *,
    held_out: pd.DataFrame,
    in_sample: dict[int, Reason],
    shifts: list[ScanShift],
) -> Review:
    deriving = held_out["deriving"].reindex(range(len(facts)), fill_value=False).to_numpy(bool)
    checks, figures = _checked(model, data, held_out)
    # The model's figures include its own scans, and the papers' procedure scores every scan.
    keeps_score = deriving | (not any(pattern.robust for pattern in model.patterns))
    keeps_score[list(in_sample)] = True
    for row, shift in enumerate(shifts):
        checks[row] = checks[row].joined(shift.judged(keeps_score=keeps_score[row]))
    for row, doubts in enumerate(_doubts(model, data, facts, in_sample)):
        checks[row] = checks[row].joined(flagged(doubts))
    is_provisional = np.zeros(len(facts), dtype=bool)
    for row, doubt in enumerate(of_the_scanners(model, facts)):
        # The model's own scans are from its own scanners, whatever is said of them now.
        if doubt is None or deriving[row]:
            continue
        is_provisional[row] = doubt.code == PROVISIONAL
        if is_provisional[row] and forbids_a_verdict(each.code for each in checks[row].reasons):
            doubt = reason("other_scanner", **dict(doubt.values))  # nothing is left to qualify
        checks[row] = checks[row].joined(flagged([doubt]))
    return Review(checks, figures, is_provisional)


def _checked(
    model: ModelStages, data: Measurements, held_out: pd.DataFrame
) -> tuple[list[QcResult], list[dict[str, float]]]:
    """What each scan's own values show."""
    known = set(held_out.index)
    derived = set(held_out.index[held_out["deriving"]])

    def check(row: int) -> tuple[QcResult, dict[str, float]]:
        return check_scan(model, data, row, is_known=row in known, is_derived=row in derived)

    checked = list(in_threads(check, range(len(data.rows))))
    return [qc for qc, _ in checked], [figures for _, figures in checked]


def _doubts(
    model: ModelStages, data: Measurements, facts: pd.DataFrame, in_sample: dict[int, Reason]
) -> list[list[Reason | None]]:
    """For each scan, those that come from its facts, other than its scanner."""
    strange = strange_covariates(model.adjustment, facts) if model.adjustment else {}
    lacking = _lacking_covariates(model, facts)
    ages = of_the_ages(model, facts)
    doubts = []
    for row in range(len(data.rows)):
        of_covariates: Sequence[Reason | None] = strange.get(row) or [lacking[row], ages[row]]
        of_data = data.doubts.get(row, ())
        doubts.append([*of_data, *of_covariates, in_sample.get(row), of_the_model(model)])
    return doubts


def _lacking_covariates(model: ModelStages, facts: pd.DataFrame) -> list[Reason | None]:
    """Where the score, its adjustment or the prediction needs them."""
    levels: dict[str, tuple[str, ...]] = {}
    if model.correction:
        levels |= model.correction.levels
    if isinstance(model.reference, OutcomeReference):
        levels |= model.reference.levels
    if model.adjustment:
        levels |= model.adjustment.levels
    levels.pop(SITE, None)
    is_lacking = np.isnan(covariate_matrix(levels, facts).sum(axis=1))
    lack = reason("lacks_covariates", names=tuple(levels))
    return [lack if lacks else None for lacks in is_lacking]
