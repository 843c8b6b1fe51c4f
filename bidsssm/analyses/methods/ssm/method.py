"""SSM/PCA patterns of voxels or regions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bidsssm.analyses.assess.stability import pattern_blocks, stability_account
from bidsssm.analyses.assess.validation import (
    HeldOut,
    Validation,
    validate,
)
from bidsssm.analyses.conclusion import Fit, conclude, operating_point
from bidsssm.analyses.methods.ssm.account import components_account, halves_account
from bidsssm.analyses.methods.ssm.sensitivity import sensitivity_account
from bidsssm.analyses.methods.ssm.settings import SsmSettings, ssm_transform
from bidsssm.analyses.prepare.masking import choose_columns
from bidsssm.analyses.prepare.residuals import Prepared, prepare
from bidsssm.analyses.prepare.scan_checks import fit_checks
from bidsssm.analyses.settings import Context
from bidsssm.core.blocks import Section
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.result import Account, Result
from bidsssm.estimators.arrays import Ints
from bidsssm.estimators.ssm.fitting import Ssm, SsmFit, single_component

__all__ = ["SsmSettings", "derive"]


def derive(
    settings: SsmSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result:
    data, masked = choose_columns(settings, cohort, everything)
    prepared = prepare(
        cohort, data, ssm_transform(settings, cohort, data), fit_checks(cohort, data)
    )
    design, two_groups = prepared.design, len(cohort.groups) == 2
    refit, validation = (_two_groups if two_groups else _one_group)(
        settings, cohort, prepared, context
    )
    whole = refit(design.train)
    pattern = prepared.pattern(whole.coefficients, whole.rows)
    model = prepared.draft("ssm", pattern, cohort, context)
    if two_groups:
        model = operating_point(model, whole.scores[0, design.fitted], design)
    else:
        caution = (
            f"{context.name} is PC{settings.rule[0]} of one group alone. Its sign is "
            "arbitrary, and "
            "with no second group nothing shows that it belongs to a disease."
        )
        model = model.model_copy(update={"cautions": (caution,)})
    higher = f"in {cohort.groups[1]}" if two_groups else "where the score is high"
    account = masked.around(
        Account(
            list(model.cautions),
            [],
            [Section("The pattern", pattern_blocks(pattern, data, cohort, higher))],
        )
        + components_account(settings, design, whole)
        + stability_account(
            lambda rows: refit(rows).coefficients,
            pattern.weights,
            prepared,
            cohort,
            settings.bootstraps,
            context.seed,
            validation.significant,
        )
    )
    if settings.sensitivity:
        account += sensitivity_account(settings, cohort, everything, prepared, context.seed)
    fit = Fit(model, data, design, validation, account)
    if settings.z_reference == "derivation":
        fit = replace(fit, in_sample_scores=whole.scores[0])
    result = conclude(fit, settings, cohort, context)
    return replace(result, account=result.account + halves_account(cohort, result.scores))


def _two_groups(
    settings: SsmSettings, cohort: Cohort, prepared: Prepared, context: Context
) -> tuple[Callable[[Ints], SsmFit], Validation]:
    design, ssm = prepared.design, Ssm(prepared.gram, settings.rule, settings.pca_on)
    learnt = "the mean profile, the PCA, the choice of components"
    return partial(ssm.fit, design.labels), validate(ssm, design, settings, cohort, context, learnt)


def _one_group(
    settings: SsmSettings, cohort: Cohort, prepared: Prepared, context: Context
) -> tuple[Callable[[Ints], SsmFit], Validation]:
    design, number = prepared.design, int(settings.rule[0])
    scores = single_component(prepared.gram, design.train, number, like=None).scores[0]
    refit = partial(single_component, prepared.gram, number=number, like=scores)
    folds = design.split(settings.folds, settings.repeats, context.seed)
    held_out = HeldOut(np.empty(folds.shape), np.zeros(folds.shape, dtype=bool))
    for repeat, fold in enumerate(folds):
        for train, test in design.fold_rows(fold):
            held_out.scores[repeat, test] = refit(train).scores[0, test]
    return refit, Validation(held_out, folds, design.describe(folds))
