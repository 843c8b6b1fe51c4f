"""An analysis of a locked model: score the scans, settle who counts, and apply the method."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import listing, refusal
from bidsssm.core.reasons import reason
from bidsssm.derivation.duplicates import without_copies
from bidsssm.derivation.locked import LockedScores, leaving_out
from bidsssm.derivation.settings import Context, check_sizes
from bidsssm.images.preparation import ScanStore
from bidsssm.model.covariates import usable_controls
from bidsssm.model.schema import FittedModel
from bidsssm.pipeline.analysis_inputs import AnalysisInputs
from bidsssm.pipeline.new_scans import NewScans
from bidsssm.pipeline.one_analysis import FinishedAnalysis, explained
from bidsssm.pipeline.score import scored_scans


def applied(inputs: AnalysisInputs, context: Context, store: ScanStore) -> FinishedAnalysis:
    """The store must have the scans."""
    (locked,) = inputs.locked
    scored = scored_scans(locked.scans, store)
    assert scored.data is not None and inputs.method.apply is not None
    scores = locked.scores_of(inputs.cohort, scored)
    cohort = _usable(inputs.cohort, scores, scored.data)
    check_sizes(inputs.name, inputs.settings, cohort.scans, _who_was_lost(inputs.cohort, cohort))
    with explained(inputs.name):
        report, model = inputs.method.apply(inputs.settings, cohort, scores, context)
    if model is not None:
        scored = scored_scans(_for_new_model(locked.scans, model, cohort), store)
    return FinishedAnalysis(
        model=model or locked.model.changed(name=inputs.name, method=inputs.settings.method),
        scores=scored.scores.assign(group=cohort.scans["group"].astype(object)),
        facts=scored.scans.facts,
        canvas=None,
        report=report,
        comparable=None,
        has_new_model=model is not None,
    )


def _usable(cohort: Cohort, locked: LockedScores, data: Measurements) -> Cohort:
    """Without the scans that have no fair z, and with copies counted once."""
    name = locked.model.name
    has_no_z = np.isnan(locked.z)
    if has_no_z.all():
        whys = locked.scores["reason"].dropna().mode()
        cause = f"gives a z to none of these scans{f': {whys[0]}' if len(whys) else ''}".rstrip(".")
        remedy = "Check that they suit the model, or calibrate it on controls from their site."
        raise refusal(f"Model {name}", cause, remedy)
    cohort = leaving_out(cohort, has_no_z, reason("no_score", name=name))
    cohort = leaving_out(cohort, locked.is_unsound, reason("unsound_score", name=name))
    cohort = leaving_out(cohort, locked.is_in_sample, reason("shaped_it", name=name))
    failures = dict.fromkeys(np.flatnonzero(has_no_z).tolist(), reason("no_score", name=name))
    cohort, _ = without_copies(cohort, replace(data, failures=failures))
    if not cohort.covariates:
        return cohort
    # What a person had at their first visit is what counts.
    facts = cohort.facts[list(cohort.covariates)].groupby(cohort.participants).first()
    facts = facts[facts.index.isin(cohort.participants[cohort.deriving])]
    is_unusable = np.isin(cohort.participants, facts.index[~usable_controls(facts)])
    return leaving_out(cohort, is_unusable, reason("unusable_covariates", names=cohort.covariates))


def _who_was_lost(before: Cohort, after: Cohort) -> str:
    whys = pd.Series(
        {who: why for who, why in after.left_out.items() if who not in before.left_out}
    )
    return " ".join(
        f"Left out ({why}): {listing(people.index, 4)}."
        for why, people in whys.groupby(whys.map(str))
    )


def _for_new_model(scans: NewScans, model: FittedModel, cohort: Cohort) -> NewScans:
    """The same scans, with the covariates that the new model reads too."""
    covariates = {name: cohort.facts[name] for name in cohort.covariates}
    return replace(
        scans,
        model=model.changed(recipes=scans.model.recipes),
        facts=scans.facts.assign(**covariates),
    )
