"""The one scorer. Both levels and the API use it, and it looks at one scan at a time."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SCANNER, SITE, Measurements
from bidsssm.core.reasons import QcResult, Reason, flagged, reason
from bidsssm.estimators.statistics import decide
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.model.checks import check_scan
from bidsssm.model.covariates import covariate_matrix, strange_covariates
from bidsssm.model.recognition import recognise
from bidsssm.model.reference import against_controls, against_outcome
from bidsssm.model.schema import FittedModel, ModelStages
from bidsssm.model.stages import (
    ClassReference,
    ControlReference,
    DifferentialDecision,
    LinearDecision,
    OutcomeReference,
    ProfileStage,
)

INDETERMINATE = "indeterminate"
# These say nothing about the scan itself, as every scan of such a model has them.
OF_THE_MODEL = ("nothing_found", "confounded")


def class_columns(groups: Sequence[str]) -> list[str]:
    """The columns of what a differential decision says."""
    return [f"score_{name}" for name in groups[1:]] + [f"probability_{name}" for name in groups]


def score_scans(
    model: FittedModel, data: Measurements, facts: pd.DataFrame, *, participants: AnyArray
) -> pd.DataFrame:
    """One row per scan of `data`, which is in the model's space.

    The scans are looked up, so that one which shaped the pattern never passes for a new one.
    """
    held_out, is_in_sample = recognise(model, data, participants)
    # With its private file, a model knows its own scans, so one that is only like them is a copy.
    has_private_file = model.known_scans is not None
    seen = reason("near_copy") if has_private_file else reason("in_sample")
    doubts = dict.fromkeys(np.flatnonzero(is_in_sample).tolist(), seen)
    scores = score_with_held_out(model, data, facts, held_out, doubts)
    scores.loc[is_in_sample, "role"] = "copy" if has_private_file else "derivation"
    return scores


def score_with_held_out(
    model: ModelStages,
    data: Measurements,
    facts: pd.DataFrame,
    held_out: pd.DataFrame,
    in_sample: dict[int, Reason],
) -> pd.DataFrame:
    """`held_out` has the validation's results of some rows, and `in_sample` has others that
    shaped the model and have no such result."""
    checks, figures = _checked(model, data, facts, held_out, in_sample)
    results = _results(model, data, facts, held_out)
    if model.sites.names:
        results["site"] = facts[SITE].to_numpy()
    results[[qc.is_declined for qc in checks]] = np.nan
    deriving = held_out["deriving"].reindex(results.index, fill_value=False).to_numpy(dtype=bool)
    is_held_out = results.index.isin(held_out.index)
    if isinstance(model.reference, ControlReference):
        is_held_out &= model.reference.held_out
    qc = qc_columns(checks)
    parts = [
        pd.DataFrame({"role": np.where(deriving, "derivation", "prospective")}),
        qc[["status"]],
        results,
        pd.DataFrame(figures),
        pd.DataFrame({"is_held_out": is_held_out}),
        qc.drop(columns="status"),
    ]
    return pd.concat(parts, axis=1)


def qc_columns(checks: Sequence[QcResult]) -> pd.DataFrame:
    """The checks of some scans, as a scores table has them."""
    rows = [(qc.status, qc.text, qc.codes) for qc in checks]
    return pd.DataFrame(rows, columns=["status", "reason", "reason_codes"])


def with_doubt(scores: pd.DataFrame, rows: pd.Index, doubt: Reason) -> pd.DataFrame:
    """A scores table in which these rows are flagged for one more reason. None is declined."""
    scores = scores.astype({"reason": object, "reason_codes": object})
    for row in rows:
        codes = codes_of(scores.loc[row])
        if doubt.code not in codes:
            earlier = [scores.at[row, "reason"]] if codes else []
            scores.at[row, "status"] = "flagged"
            scores.at[row, "reason"] = "; ".join(map(str, [*earlier, doubt]))
            scores.at[row, "reason_codes"] = ",".join([*codes, doubt.code])
    return scores


def codes_of(row: pd.Series) -> list[str]:
    """Those of one row of a scores table."""
    codes = row.get("reason_codes")
    return codes.split(",") if isinstance(codes, str) else []


def _checked(
    model: ModelStages,
    data: Measurements,
    facts: pd.DataFrame,
    held_out: pd.DataFrame,
    in_sample: dict[int, Reason],
) -> tuple[list[QcResult], list[dict[str, float]]]:
    known = set(held_out.index)
    derived = set(held_out.index[held_out["deriving"]])

    def check(row: int) -> tuple[QcResult, dict[str, float]]:
        return check_scan(model, data, row, is_known=row in known, is_derived=row in derived)

    strange = strange_covariates(model.adjustment, facts) if model.adjustment else {}
    lacking = _lacking_covariates(model, facts)
    withheld = no_verdict(model, facts)
    checks = []
    figures = []
    for row, (qc, scan_figures) in enumerate(in_threads(check, range(len(data.rows)))):
        of_covariates: Sequence[Reason | None] = strange.get(row) or [lacking[row]]
        doubts = [*data.doubts.get(row, ()), *of_covariates, in_sample.get(row), withheld[row]]
        checks.append(qc.joined(flagged(doubts)))
        figures.append(scan_figures)
    return checks, figures


def _results(
    model: ModelStages, data: Measurements, facts: pd.DataFrame, held_out: pd.DataFrame
) -> pd.DataFrame:
    prepared = model.prepared(data, facts, range(len(data.rows)))
    raw = pd.DataFrame(
        [_raw_results(model, data.rows[row], values) for row, values in enumerate(prepared)]
    )
    if isinstance(model.decision, DifferentialDecision):
        return _among_classes(model, model.decision, raw, held_out, facts)
    if isinstance(model.reference, OutcomeReference):
        return against_outcome(model.reference, raw, held_out, facts)
    return against_controls(model.controls, raw, held_out, facts)


def _among_classes(
    model: ModelStages,
    decision: DifferentialDecision,
    raw: pd.DataFrame,
    held_out: pd.DataFrame,
    facts: pd.DataFrame,
) -> pd.DataFrame:
    results = raw.copy()
    results.update(held_out)
    controls = cast(ClassReference, model.reference).group_scores.get(model.groups[0])
    if controls:
        sds = np.sqrt(np.diagonal(controls.covariance))
        for name, mean, sd in zip(model.groups[1:], controls.mean, sds, strict=True):
            results[f"z_{name}"] = (results[f"score_{name}"] - mean) / sd
    chances = results[[f"probability_{group}" for group in model.groups]].to_numpy()
    decisions = np.array([*model.groups, INDETERMINATE])
    results["decision"] = decisions[decide(chances, decision.threshold)]
    is_withheld = [cause is not None for cause in no_verdict(model, facts)]
    results.loc[is_withheld, "decision"] = None
    return results


def no_verdict(model: ModelStages, facts: pd.DataFrame) -> list[Reason | None]:
    """For each scan, why nothing may be concluded from its score, if that is so."""
    if model.sites.confounded:
        return [reason("confounded")] * len(facts)
    if model.found is False:
        return [reason("nothing_found")] * len(facts)
    if not model.sites.known or SITE not in facts:
        return [None] * len(facts)
    sites = tuple(site.name for site in model.sites.known)

    def without_site(recorded: str) -> Reason:
        if recorded:
            return reason("unknown_site", recorded=recorded, sites=sites)
        return reason("unstated_site", sites=sites, told_by=model.sites.told_by)

    return [
        None if pd.notna(site) else without_site(recorded)
        for site, recorded in zip(facts[SITE], facts[SCANNER], strict=True)
    ]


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


def _raw_results(model: ModelStages, scan: Floats, values: Floats) -> dict[str, float]:
    decision = model.decision
    if isinstance(decision, DifferentialDecision):
        results = dict(zip(class_columns(model.groups), decision(values), strict=True))
    else:
        results = {"score": decision(values)}
    if isinstance(model.preparation, ProfileStage):
        if isinstance(decision, LinearDecision):
            positive = float((values - decision.profile) @ np.maximum(decision.weights, 0))
            results["score_positive"] = positive
            results["score_negative"] = results["score"] - positive
        results["global_mean"] = float(model.preparation.filled(scan).mean(dtype=np.float64))
    return results


def contributions(model: FittedModel, data: Measurements, row: int) -> "pd.Series[float] | None":
    """Each region's part of the score's distance from the controls, in SDs; first, what is in
    none."""
    names, region = data.regions
    if not isinstance(model.decision, LinearDecision) or not names:
        return None
    controls = model.controls
    if controls.mean_values is None or not controls.sd:
        return None
    terms = (model.preparation(data.rows[row]) - controls.mean_values) * model.decision.weights
    sums = np.bincount(region + 1, terms, minlength=len(names) + 1) / controls.sd
    return pd.Series(sums, index=["outside the atlas", *names])


def partly_in_sample(model: FittedModel, sessions: pd.DataFrame) -> Bools:
    """Of one person's rows, the new scans of someone whose other scan shaped the pattern."""
    held_out = sessions["is_held_out"].eq(True).to_numpy()
    scored = (sessions["status"] != "declined").to_numpy()
    has_shaped_it = held_out.any() and model.origin is None
    return scored & ~held_out & has_shaped_it
