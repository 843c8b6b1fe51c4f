"""The one scorer. Both levels and the API use it, and it looks at one scan at a time."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SCANNER, SITE, Measurements
from bidsssm.core.errors import Verdict, listing
from bidsssm.estimators.statistics import decide
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.model.checks import check_scan
from bidsssm.model.covariates import covariate_matrix, strange_covariates
from bidsssm.model.recognition import recognise
from bidsssm.model.reference import against_controls, against_outcome
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import (
    ClassReference,
    DifferentialDecision,
    LinearDecision,
    OutcomeReference,
    ProfileStage,
)

INDETERMINATE = "indeterminate"
NOTHING_FOUND = "the model did not pass its permutation test, so it gives no verdict"
CONFOUNDED = "the model cannot tell its groups from their scanners, so it gives no verdict"


def class_columns(groups: Sequence[str]) -> list[str]:
    """The columns of what a differential decision says."""
    return [f"score_{name}" for name in groups[1:]] + [f"probability_{name}" for name in groups]


def score_scans(
    model: FittedModel,
    data: Measurements,
    facts: pd.DataFrame,
    *,
    participants: AnyArray,
    held_out: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """One row per scan of `data`, which is in the model's space.

    `held_out` has the derivation's results by row. Without it they are looked up, so that a scan
    which shaped the pattern never passes for a new one.
    """
    rows = range(len(data.rows))
    in_sample = np.zeros(len(rows), dtype=bool)
    if held_out is None:
        held_out, in_sample = recognise(model, data, participants)
    strange = strange_covariates(model.adjustment, facts) if model.adjustment else {}
    lacking, withheld = _lacking_covariates(model, facts), no_verdict(model, facts)
    verdicts, figures = [], []
    known = set(held_out.index)
    derived = set(held_out.index[held_out["deriving"]])
    checked = in_threads(
        lambda row: check_scan(model, data, row, is_known=row in known, is_derived=row in derived),
        rows,
    )
    for row, (verdict, own) in enumerate(checked):
        seen = _in_sample_reason(model) if in_sample[row] else None
        for doubt in (data.doubts.get(row), strange.get(row) or lacking[row], seen, withheld[row]):
            verdict = verdict.joined(Verdict(reason=doubt))
        verdicts.append(verdict)
        figures.append(own)
    prepared = zip(rows, model.prepared(data, facts, rows), strict=True)
    results = pd.DataFrame(
        [_raw_results(model, data.rows[row], values) for row, values in prepared]
    )
    if isinstance(model.decision, DifferentialDecision):
        results.update(held_out)
        if controls := cast(ClassReference, model.reference).group_scores.get(model.groups[0]):
            sds = np.sqrt(np.diagonal(controls.covariance))
            for name, mean, sd in zip(model.groups[1:], controls.mean, sds, strict=True):
                results[f"z_{name}"] = (results[f"score_{name}"] - mean) / sd
        chances = results[[f"probability_{group}" for group in model.groups]].to_numpy()
        results["decision"] = np.array([*model.groups, INDETERMINATE])[
            decide(chances, model.decision.threshold)
        ]
        results.loc[list(map(bool, withheld)), "decision"] = None
    elif isinstance(model.reference, OutcomeReference):
        results = against_outcome(model.reference, results, held_out, facts)
    else:
        results = against_controls(model.controls, results, held_out, facts)
    if model.sites.names:
        results["site"] = facts[SITE].to_numpy()
    results[[verdict.status == "declined" for verdict in verdicts]] = np.nan
    deriving = held_out["deriving"].reindex(results.index, fill_value=False).to_numpy(dtype=bool)
    seen_role = "copy" if model.known_scans else "derivation"
    lead = pd.DataFrame(verdicts).assign(
        role=np.select([deriving, in_sample], ["derivation", seen_role], "prospective"),
        is_held_out=results.index.isin(held_out.index) & getattr(model.reference, "held_out", True),
    )
    parts = [
        lead[["role", "status"]],
        results,
        pd.DataFrame(figures),
        lead[["is_held_out", "reason"]],
    ]
    return pd.concat(parts, axis=1)


def no_verdict(model: FittedModel, facts: pd.DataFrame) -> list[str | None]:
    """For each scan, why nothing may be concluded from its score, if that is so."""
    if model.sites.confounded or model.found is False:
        return [CONFOUNDED if model.sites.confounded else NOTHING_FOUND] * len(facts)
    if not model.sites.known or SITE not in facts:
        return [None] * len(facts)
    known = listing((site.name for site in model.sites.known), 4)
    return [
        None
        if pd.notna(site)
        else (
            f"its scanner or site ({recorded}) is not one of the model's ({known}), so there is no "
            "verdict until the model is calibrated on controls from there"
        )
        if recorded
        else (
            f"nothing says which of the model's sites ({known}) it is from, so there is no "
            f"verdict; state its {listing(model.sites.told_by)}"
        )
        for site, recorded in zip(facts[SITE], facts[SCANNER], strict=True)
    ]


def _lacking_covariates(model: FittedModel, facts: pd.DataFrame) -> list[str | None]:
    """Where the score, its adjustment or the prediction needs them."""
    levels = (model.correction.levels if model.correction else {}) | getattr(
        model.reference, "levels", {}
    )
    levels |= {
        name: own
        for name, own in (model.adjustment.levels if model.adjustment else {}).items()
        if name != SITE
    }
    lacks = np.isnan(covariate_matrix(levels, facts).sum(axis=1))
    return [
        f"it lacks a usable {listing(levels)}, which the model needs" if one else None
        for one in lacks
    ]


def _raw_results(model: FittedModel, scan: Floats, values: Floats) -> dict[str, float]:
    stage, decision = model.preparation, model.decision
    if isinstance(decision, DifferentialDecision):
        found = dict(zip(class_columns(model.groups), decision(values), strict=True))
    else:
        found = {"score": decision(values)}
    if isinstance(stage, ProfileStage):
        if isinstance(decision, LinearDecision):
            positive = float((values - decision.profile) @ np.maximum(decision.weights, 0))
            found |= {"score_positive": positive, "score_negative": found["score"] - positive}
        found["global_mean"] = float(stage.filled(scan).mean(dtype=np.float64))
    return found


def contributions(model: FittedModel, data: Measurements, row: int) -> "pd.Series[float] | None":
    """Each region's part of the score's distance from the controls, in SDs; first, what is in
    none."""
    (names, region), decision = data.regions, model.decision
    if not isinstance(decision, LinearDecision) or not names:
        return None
    if (usual := model.controls.mean_values) is None or not model.controls.sd:
        return None
    terms = (model.preparation(data.rows[row]) - usual) * decision.weights
    sums = np.bincount(region + 1, terms, minlength=len(names) + 1) / model.controls.sd
    return pd.Series(sums, index=["outside the atlas", *names])


def _in_sample_reason(model: FittedModel) -> str:
    if model.known_scans:
        return "it is nearly the same as a derivation scan, so its result is in sample and flatters"
    return (
        "it was in the derivation, so its result is in sample and flatters; the group level's "
        "output folder has the held-out one"
    )


def partly_in_sample(model: FittedModel, sessions: pd.DataFrame) -> Bools:
    """Of one person's rows, the new scans of someone whose other scan shaped the pattern."""
    held_out = sessions["is_held_out"].eq(True).to_numpy()
    scored = (sessions["status"] != "declined").to_numpy()
    return scored & ~held_out & (held_out.any() and model.origin is None)
