"""How the score of a new pattern goes with that of the pattern which was taken out first."""

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from bidsssm.derivation.method_fit import MethodFit
from bidsssm.derivation.other_pattern import OtherPattern
from bidsssm.estimators.statistics import pearson
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import ProfileStage

_FEWEST_CORRELATED = 5
ALL_GROUPS = "all groups"


class Independence(NamedTuple):
    name: str  # of the other pattern
    is_a_file: bool
    shares_people: bool
    is_in_sample: bool  # whether both scores are those of the final patterns
    may_overlap: bool  # with its people, which cannot be checked
    share_taken_out: float  # of its squared weight, which these features have
    is_of_that_part: bool  # whether the correlations are with that part alone
    correlations: pd.DataFrame  # in the derivation, as a whole and in each group


def independence_of(
    other: OtherPattern, fit: MethodFit[Any], stages: ModelStages, scores: pd.DataFrame
) -> Independence:
    """Held-out scores go with held-out ones, or with those of a pattern from other people.

    Beside the in-sample expression of a pattern from the same people, they would hide a relation.
    """
    cohort = fit.cohort
    rows = np.flatnonzero(cohort.deriving)
    shares_people = other.shares_people(fit.target)
    new = scores.iloc[rows][_columns(stages, scores)]
    is_in_sample = False
    has_z = other.locked and other.locked.model.has_z
    theirs = other.locked.z[rows] if other.locked and has_z else np.full(len(rows), np.nan)
    is_of_that_part = bool(np.isnan(theirs).all())
    if is_of_that_part:
        direction = other.direction(stages.space, cast(ProfileStage, stages.preparation))
        prepared = stages.prepared(fit.data, cohort.facts, rows.tolist())
        directions = [direction, *(pattern.weights for pattern in stages.patterns)]
        products = np.array([[values @ each for each in directions] for values in prepared])
        theirs = products[:, 0]
        is_in_sample = shares_people and len(stages.patterns) == new.shape[1]
        if is_in_sample:
            new = pd.DataFrame(products[:, 1:], new.index, new.columns).where(new.notna())
            new = new.add_prefix("apparent ")
    groups = {ALL_GROUPS: np.ones(len(rows), dtype=bool)}
    if len(cohort.groups) > 1:
        groups |= {name: cohort.labels[rows] == at for at, name in enumerate(cohort.groups)}
    correlations = []
    for column, ours in new.items():
        values = ours.to_numpy(dtype=float)
        for group, members in groups.items():
            at = members & ~np.isnan(values + theirs)
            if at.sum() >= _FEWEST_CORRELATED:
                r = pearson(values[at], theirs[at])
                correlations.append((column, group, at.sum(), r.value, r.lower, r.upper))
    return Independence(
        name=other.name,
        is_a_file=other.locked is not None,
        shares_people=shares_people,
        is_in_sample=is_in_sample,
        may_overlap=bool(other.locked and other.locked.may_overlap),
        share_taken_out=other.share_within(stages.space),
        is_of_that_part=is_of_that_part,
        correlations=pd.DataFrame(
            correlations, columns=["score", "group", "scans", "r", "lower", "upper"]
        ),
    )


def _columns(stages: ModelStages, scores: pd.DataFrame) -> list[str]:
    if len(stages.patterns) > 1:
        return [f"z_{disease}" for disease in stages.groups[1:]]
    return ["predicted" if "predicted" in scores else "z"]
