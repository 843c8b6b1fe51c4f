"""The one scorer. Both levels and the API use it, and it looks at one scan at a time."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from bidsssm.core.cohort import IS_PROVISIONAL, SITE, Measurements
from bidsssm.core.reasons import Reason, reason
from bidsssm.estimators.statistics import decide
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.model.acquisition_check import (
    FLAG_SHIFT,
    RMS_TO_LIMIT,
    AcquisitionCheck,
    ScanShift,
    expression_of,
    without_deep_losses,
)
from bidsssm.model.eligibility import (
    PROVISIONAL,
)
from bidsssm.model.reading.comparisons import WIDENED, compare_scans, reading_columns
from bidsssm.model.reading.widening import are_widened
from bidsssm.model.recognition import recognise
from bidsssm.model.reference import against_controls, against_outcome
from bidsssm.model.scan_review import review_scans
from bidsssm.model.schema import FittedModel, ModelStages
from bidsssm.model.stages import (
    ClassReference,
    ControlReference,
    DifferentialDecision,
    LinearDecision,
    OutcomeReference,
    ProfileStage,
)
from bidsssm.model.status import qc_columns, without_verdict

INDETERMINATE = "indeterminate"
# These say nothing about the scan itself, as every scan of such a model has them.
OF_THE_MODEL = ("nothing_found", "confounded")


def class_columns(groups: Sequence[str]) -> list[str]:
    """The columns of what a differential decision says."""
    return [f"score_{name}" for name in groups[1:]] + [f"probability_{name}" for name in groups]


def published_columns(groups: Sequence[str]) -> list[str]:
    return [f"score_published_{name}" for name in groups[1:]]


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
    deriving = held_out["deriving"].reindex(range(len(facts)), fill_value=False).to_numpy(bool)
    raw, shifts = _raw(model, data, facts)
    checks, figures, on_new_scanner = review_scans(
        model, data, facts, held_out=held_out, in_sample=in_sample, shifts=shifts
    )
    qc = qc_columns(checks)
    is_withheld = without_verdict(qc)

    allowances = _allowances(model, shifts, on_new_scanner)
    facts = facts.assign(**{IS_PROVISIONAL: on_new_scanner})
    results = _results(model, raw, facts, held_out, allowances)
    if "decision" in results:
        results.loc[is_withheld, "decision"] = None
    if model.sites.names:
        results["site"] = facts[SITE].to_numpy() if SITE in facts else None
    if model.acquisition and model.has_score:
        results["scanner_shift"] = allowances
    is_declined = np.array([check.is_declined for check in checks])
    results[is_declined] = np.nan
    results[PROVISIONAL] = on_new_scanner & ~is_declined & ~is_withheld
    is_held_out = results.index.isin(held_out.index)
    if isinstance(model.reference, ControlReference):
        is_held_out &= model.reference.held_out
    widened = are_widened(model, checks, shifts)
    for_readings = qc if widened is None else qc.assign(**{WIDENED: widened})
    comparisons = compare_scans(model, data, facts, scores=for_readings, held_out=held_out)
    readings = reading_columns(comparisons).join(for_readings.filter([WIDENED]))
    parts = [
        pd.DataFrame({"role": np.where(deriving, "derivation", "prospective")}),
        qc[["status"]],
        results,
        readings,
        pd.DataFrame(figures),
        pd.DataFrame({"is_held_out": is_held_out}),
        qc.drop(columns="status"),
    ]
    return pd.concat(parts, axis=1)


def _raw(
    model: ModelStages, data: Measurements, facts: pd.DataFrame
) -> tuple[pd.DataFrame, list[ScanShift]]:
    """Each scan's scores and, if the model can tell, how far its acquisition may have moved z."""
    sites = facts[SITE].tolist() if SITE in facts else [None] * len(facts)
    prepare = model.preparer(data, facts)

    def of_scan(row: int) -> tuple[dict[str, float], ScanShift | None]:
        scan = data.rows[row]
        values = prepare(row)
        check = model.acquisition
        shift = _shift(model, check, scan, values, sites[row]) if check else None
        return _raw_results(model, scan, values), shift

    both = list(in_threads(of_scan, range(len(data.rows))))
    return pd.DataFrame([raw for raw, _ in both]), [shift for _, shift in both if shift]


def _shift(
    model: ModelStages, check: AcquisitionCheck, scan: Floats, values: Floats, site: object
) -> ScanShift:
    stage = cast(ProfileStage, model.preparation)
    usual = model.patterns[0].profile if model.patterns else stage.typical
    spared = without_deep_losses(stage, scan, values, usual)
    shift = check.of_scan(values, spared, site, expression_of(model.patterns, values))
    return shift._replace(z=shift.z * _narrowness(model, site))


def _narrowness(model: ModelStages, site: object) -> float:
    """How much further z moves at a site whose controls vary less than all of them do."""
    controls = model.reference
    if not isinstance(controls, ControlReference) or controls.adjustment or not controls.sd:
        return 1
    local = controls.sites.get(str(site))
    return controls.sd / local.sd if local else 1


def _allowances(model: ModelStages, shifts: list[ScanShift], on_new_scanner: Bools) -> Floats:
    """(n,) the shift of z that each scan's interval includes, and that its verdict must survive."""
    if model.acquisition is None:
        return np.zeros(len(on_new_scanner))
    of_scans = np.array([shift.z for shift in shifts])
    of_other_scanners = np.hypot(of_scans, RMS_TO_LIMIT * model.acquisition.shift.used)
    return np.where(on_new_scanner, of_other_scanners, of_scans * (of_scans > FLAG_SHIFT))


def _results(
    model: ModelStages,
    raw: pd.DataFrame,
    facts: pd.DataFrame,
    held_out: pd.DataFrame,
    allowances: Floats,
) -> pd.DataFrame:
    if not model.has_score:
        return raw.drop(columns="score")
    if isinstance(model.decision, DifferentialDecision):
        return _among_classes(model, model.decision, raw, held_out, allowances)
    if isinstance(model.reference, OutcomeReference):
        return against_outcome(model.reference, raw, held_out, facts, allowances)
    return against_controls(model.controls, raw, held_out, facts, allowances)


def _among_classes(
    model: ModelStages,
    decision: DifferentialDecision,
    raw: pd.DataFrame,
    held_out: pd.DataFrame,
    allowances: Floats,
) -> pd.DataFrame:
    results = raw.copy()
    results.update(held_out)
    reference = cast(ClassReference, model.reference)
    controls = reference.group_scores.get(model.groups[0])
    published = published_columns(model.groups)
    if reference.published is None:
        results[published] = results[[f"score_{name}" for name in model.groups[1:]]].to_numpy()
    for kind, ellipse in (("", controls), ("published_", reference.published or controls)):
        if ellipse:
            for name, mean, sd in zip(model.groups[1:], ellipse.mean, ellipse.sds, strict=True):
                results[f"z_{kind}{name}"] = (results[f"score_{kind}{name}"] - mean) / sd
    chances = results[[f"probability_{group}" for group in model.groups]].to_numpy()
    decisions = np.array([*model.groups, INDETERMINATE])
    results["decision"] = decisions[decide(chances, decision.threshold)]
    if controls and allowances.any():
        scores = results[[f"score_{name}" for name in model.groups[1:]]].to_numpy()
        is_firm = _holds_across(decision, scores, np.outer(allowances, controls.sds))
        results.loc[(allowances > 0) & ~is_firm, "decision"] = INDETERMINATE
    return results


def _holds_across(decision: DifferentialDecision, scores: Floats, shifts: Floats) -> Bools:
    """(n,) whether a decision stays when any one of the scores (n, d) moves by its shift."""
    identity = np.eye(scores.shape[1])
    directions = np.vstack([np.zeros(len(identity)), identity, -identity])
    moved = scores + directions[:, np.newaxis] * shifts
    chances = softmax(moved @ decision.matrix.T + decision.offsets, axis=-1)
    decisions = decide(chances, decision.threshold)
    return np.asarray((decisions == decisions[0]).all(axis=0))


def _raw_results(model: ModelStages, scan: Floats, values: Floats) -> dict[str, float]:
    decision = model.decision
    if isinstance(decision, DifferentialDecision):
        results = dict(zip(class_columns(model.groups), decision(values), strict=True))
        published = (pattern.published(values) for pattern in decision.patterns)
        results |= zip(published_columns(model.groups), published, strict=True)
    else:
        results = {"score": decision(values)}
    if isinstance(model.preparation, ProfileStage):
        if isinstance(decision, LinearDecision):
            positive = float((values - decision.profile) @ np.maximum(decision.weights, 0))
            results["score_published"] = decision.published(values)
            results["score_positive"] = positive
            results["score_negative"] = results["score_published"] - positive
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
    decision = model.decision
    values = model.preparation(data.rows[row])
    terms = (values - controls.mean_values) * decision.scoring_weights
    if decision.robust:
        terms /= decision.robust.contrast_of(values - decision.profile)
    sums = np.bincount(region + 1, terms, minlength=len(names) + 1) / controls.sd
    return pd.Series(sums, index=["outside the atlas", *names])


def partly_in_sample(model: FittedModel, sessions: pd.DataFrame) -> Bools:
    """Of one person's rows, the new scans of someone whose other scan shaped the pattern."""
    held_out = sessions["is_held_out"].eq(True).to_numpy()
    scored = (sessions["status"] != "declined").to_numpy()
    has_shaped_it = held_out.any() and model.origin is None
    return scored & ~held_out & has_shaped_it
