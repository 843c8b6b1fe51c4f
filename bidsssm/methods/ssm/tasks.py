"""An SSM's settings as a transform of the scans, and as a task to validate."""

from functools import partial

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.derivation.patterns import Prepared
from bidsssm.derivation.selection import region_columns
from bidsssm.estimators.robust.shrinkage import robust_ssm
from bidsssm.estimators.ssm.fitting import Rule, SingleComponent, Ssm
from bidsssm.estimators.types import Floats, Procedure
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.model.stages import Transform
from bidsssm.validation.targets import TwoGroups
from bidsssm.validation.task import Task


def ssm_transform(settings: SsmSettings, cohort: Cohort, data: Measurements) -> Transform:
    reference = None
    if settings.uses_reference:
        reference = region_columns(settings.reference_region, cohort, data)
        if not reference.any():
            remedy = "Choose another region, or widen the mask."
            raise refusal("reference_region", "lies outside the mask", remedy, ExitCode.USAGE)
    return Transform(
        log=settings.log, scaling=settings.scaling, centring=settings.centring, reference=reference
    )


def ssm_task(settings: SsmSettings, prepared: Prepared, seed: int) -> Task:
    target = prepared.target
    if not isinstance(target, TwoGroups):
        # A component has no sign of its own, so each fold's follows the scores of the whole fit.
        whole = SingleComponent(prepared.compact.rows, settings.rule).fit(
            target.values, target.train
        )
        scores = np.zeros(target.rows.max() + 1)
        scores[target.rows] = whole.scores[0]
        return prepared.task(partial(_of_one_group, settings.rule, scores), seed=seed)
    is_paired = target.within_person and settings.pca_on == "both"
    learner = partial(_of_two_groups, settings, prepared.compact.share, is_paired)
    return prepared.task(learner, seed=seed, centres_people=is_paired)


def _of_one_group(rule: Rule, scores: Floats, task: Task) -> SingleComponent:
    return SingleComponent(task.rows, rule, like=scores[task.target.rows])


def _of_two_groups(settings: SsmSettings, share: float, is_paired: bool, task: Task) -> Procedure:
    ssm = Ssm(task.rows, settings.rule, settings.pca_on, share, is_paired)
    return ssm if task.scanner is None else robust_ssm(ssm, task.scanner, task.target.families)
