"""An SSM's settings as a transform of the scans, and as a task to validate."""

from dataclasses import replace
from functools import partial

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.spaces import VoxelSpace
from bidsssm.derivation.patterns import Prepared
from bidsssm.derivation.selection import region_columns
from bidsssm.estimators.robust.shrinkage import robust_ssm
from bidsssm.estimators.ssm.fitting import Rule, SingleComponent, Ssm, is_a_global_factor
from bidsssm.estimators.types import Bools, Floats, Procedure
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
    brightest: tuple[Bools, ...] = ()
    takes_brightest = settings.centring == "reference" and settings.reference_voxels == "brightest"
    if reference is not None and takes_brightest and isinstance(data.space, VoxelSpace):
        is_left = data.space.grid.millimetres(np.argwhere(data.space.mask))[:, 0] < 0
        sides = (reference & is_left, reference & ~is_left)
        brightest = tuple(side for side in sides if side.any())
    return Transform(
        log=settings.log,
        scaling=settings.scaling,
        centring=settings.centring,
        reference=reference,
        brightest=brightest,
    )


def has_global_factor(prepared: Prepared) -> bool:
    """Whether the scans keep their gain, and that is their first component."""
    if not prepared.stage.transform.keeps_gain or prepared.data.signed:
        return False
    scans = (prepared.data.rows[row] for row in prepared.target.rows.tolist())
    levels = np.array([prepared.stage.filled(scan).mean() for scan in scans])
    if prepared.stage.transform.log:
        levels = np.log(levels)
    return is_a_global_factor(prepared.compact.rows, levels)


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
    ssm = Ssm(
        np.empty(0),
        settings.rule,
        settings.pca_on,
        prepared.compact.share,
        paired=is_paired,
        has_global_factor=has_global_factor(prepared),
    )
    learner = partial(_of_two_groups, ssm)
    return prepared.task(learner, seed=seed, centres_people=is_paired)


def _of_one_group(rule: Rule, scores: Floats, task: Task) -> SingleComponent:
    return SingleComponent(task.rows, rule, like=scores[task.target.rows])


def _of_two_groups(without_rows: Ssm, task: Task) -> Procedure:
    ssm = replace(without_rows, rows=task.rows)
    return ssm if task.scanner is None else robust_ssm(ssm, task.scanner, task.target.families)
