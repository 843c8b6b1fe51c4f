"""How a model performs at each age and in each sex, and where it falls short."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bidsssm.core.cohort import AGE, SEX_HEADERS, SITE, Cohort, category_of
from bidsssm.core.reasons import Reason, reason
from bidsssm.derivation.associations import unseen
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.schema import (
    Concordance,
    Discrimination,
    Figures,
    ModelStages,
    Performance,
    Prediction,
)
from bidsssm.model.stages import ControlReference
from bidsssm.model.verdicts import leading_z
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.performance import Outcomes, discrimination
from bidsssm.validation.targets import Target, TwoGroups

_AGE_STEP = 5
_FEWEST_OF_A_GROUP = 4
_FEWEST_PREDICTED = 10
_CLEARLY_LOWER = 0.1  # in AUC
_POOR_AUC = 0.75


class Subgroup(NamedTuple):
    kind: str  # age, sex or site
    name: str
    figures: Figures


def subgroups(
    stages: ModelStages,
    cohort: Cohort,
    scores: pd.DataFrame,
    *,
    target: Target,
    validation: CvResult,
    seed: int,
) -> list[Subgroup]:
    """Of each kind that has at least two with enough people. Their scores are taken as given."""
    if target.within_person or stages.found is False or stages.sites.confounded:
        return []
    assessed = []
    for kind, name, members in _divisions(cohort):
        if isinstance(target, TwoGroups):
            figures: Figures | None = _of_z(stages, cohort, scores, members, seed)
        else:
            figures = _held_out(target, validation, members[target.rows], seed)
        if figures:
            assessed.append(Subgroup(kind, name, figures))
    kinds = [each.kind for each in assessed]
    return [each for each in assessed if kinds.count(each.kind) > 1]


def of_all_subgroups(
    stages: ModelStages, cohort: Cohort, scores: pd.DataFrame, target: Target, seed: int
) -> Discrimination | None:
    """Where the subgroups pool the derivation with new people, the same of them all."""
    if not (isinstance(target, TwoGroups) and cohort.independent.any()):
        return None
    return _of_z(stages, cohort, scores, np.ones(len(scores), dtype=bool), seed)


def _divisions(cohort: Cohort) -> Iterator[tuple[str, str, Bools]]:
    counted = cohort.deriving | cohort.independent
    ages = cohort.facts[AGE].to_numpy(dtype=float)
    yield from (("age", *band) for band in _age_bands(np.where(counted, ages, np.nan)))
    columns = [
        name for sex in SEX_HEADERS for name in cohort.facts.columns if name.casefold() == sex
    ]
    for column in columns[:1]:
        sexes = cohort.facts[column].map(category_of, na_action="ignore")
        meanings = cohort.category_meanings.get(column, {})
        for sex in sorted(sexes.dropna().unique()):
            yield "sex", meanings.get(sex, sex), (sexes == sex).to_numpy()
    for site in cohort.sites.names:
        yield "site", site, (cohort.facts[SITE] == site).to_numpy()


def _age_bands(ages: Floats) -> Iterator[tuple[str, Bools]]:
    """The younger half, the next quarter and the oldest quarter, at round ages."""
    ages = np.where(np.isfinite(ages), ages, np.nan)
    if np.isnan(ages).all():
        return
    cuts = np.unique(_AGE_STEP * np.round(np.nanquantile(ages, (0.5, 0.75)) / _AGE_STEP))
    yield f"under {cuts[0]:g}", ages < cuts[0]
    if len(cuts) > 1:
        yield f"{cuts[0]:g} to {cuts[1] - 1:g}", (ages >= cuts[0]) & (ages < cuts[1])
    yield f"{cuts[-1]:g} and over", ages >= cuts[-1]


def _of_z(
    stages: ModelStages, cohort: Cohort, scores: pd.DataFrame, members: Bools, seed: int
) -> Discrimination | None:
    """The derivation's held-out z and that of new people together, called at the limit."""
    if not (stages.controls.sd and stages.controls.held_out):
        return None
    z, limit = (column.to_numpy(dtype=float) for column in leading_z(stages, scores))
    at = members & (cohort.deriving | unseen(cohort, scores)) & ~np.isnan(z) & (cohort.labels >= 0)
    if np.bincount(cohort.labels[at], minlength=2).min() < _FEWEST_OF_A_GROUP:
        return None
    outcomes = Outcomes(z[None, at], (z > limit)[None, at], cohort.labels[at], cohort.families[at])
    return discrimination(outcomes, seed)


def _held_out(target: Target, validation: CvResult, members: Bools, seed: int) -> Figures | None:
    outcomes = target.outcomes(validation.held_out, members)
    if len(outcomes.truth) < _FEWEST_PREDICTED:
        return None
    assessment = target.assess(outcomes, seed)
    return assessment.summary if assessment else None


def weaknesses(
    stages: ModelStages,
    performance: Performance,
    by_subgroup: list[Subgroup],
    of_everyone: Figures | None = None,
) -> list[Reason]:
    """Where the model does clearly worse: in new people than in its cross-validation, and in a
    subgroup than in `of_everyone` whom the subgroups divide."""
    held_out = performance.held_out
    if held_out is None or stages.found is False or stages.sites.confounded:
        return []
    doubts = [*_in_new_people(stages, held_out, performance.prospective)]
    for kind, name, figures in by_subgroup:
        if isinstance(figures, Discrimination) and _is_clearly_worse(
            figures, of_everyone or held_out
        ):
            values = {"auc": figures.auc, "interval": figures.auc_interval}
            doubts.append(reason("weak_in_subgroup", kind=kind, name=name, **values))
    return doubts


def _is_clearly_worse(figures: Discrimination, overall: Figures) -> bool:
    if not isinstance(overall, Discrimination) or figures.auc > overall.auc - _CLEARLY_LOWER:
        return False
    return figures.auc < _POOR_AUC or figures.auc_interval[1] < overall.auc


def _in_new_people(stages: ModelStages, held_out: Figures, new: Figures | None) -> Iterator[Reason]:
    if isinstance(new, Prediction) and new.q2 <= 0:
        yield reason("no_prediction_in_new_people", people=new.people, q2=new.q2)
    if isinstance(new, Concordance) and isinstance(held_out, Concordance):
        is_lower = new.concordance < held_out.concordance - _CLEARLY_LOWER
        if is_lower and new.concordance_interval[0] <= 0.5:
            yield reason("no_prognosis_in_new_people", people=new.people, value=new.concordance)
    if not isinstance(new, Discrimination) or new.within_person:
        return
    if _is_clearly_worse(new, held_out):
        people = new.cases + new.controls
        yield reason("weak_in_new_people", people=people, auc=new.auc, interval=new.auc_interval)
    if isinstance(stages.reference, ControlReference) and new.specificity_at_limit is not None:
        above = round((1 - new.specificity_at_limit) * new.controls)
        if above and bdtrc(above - 1, new.controls, 0.05) < 0.01:
            yield reason("new_controls_above", above=above, controls=new.controls)
