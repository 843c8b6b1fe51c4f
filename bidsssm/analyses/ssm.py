"""SSM/PCA patterns of voxels or regions."""

from dataclasses import replace

import numpy as np

from bidsssm.analyses.conclusion import Fit, conclude
from bidsssm.analyses.findings import is_significant
from bidsssm.analyses.masking import choose_columns
from bidsssm.analyses.preparation import Prepared, prepare
from bidsssm.analyses.scan_checks import fit_checks
from bidsssm.analyses.settings import Context
from bidsssm.analyses.ssm_account import components_account, halves_account
from bidsssm.analyses.ssm_sensitivity import sensitivity_account
from bidsssm.analyses.ssm_variants import SsmSettings, ssm_transform
from bidsssm.analyses.stability import pattern_blocks, stability_account
from bidsssm.analyses.validation import (
    HeldOut,
    cross_validate,
    held_out_auc,
    null_aucs,
    permutation_p,
    shared_split,
)
from bidsssm.core.blocks import Section
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.result import Account, Result
from bidsssm.estimators.arrays import Ints
from bidsssm.estimators.component_rules import TooFewComponentsError
from bidsssm.estimators.roc import youden_cutoff
from bidsssm.estimators.ssm import Ssm, SsmFit, single_component

__all__ = ["SsmSettings", "derive"]


def derive(
    settings: SsmSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result:
    data, mask_account = choose_columns(settings, cohort, everything)
    prepared = prepare(
        cohort, data, ssm_transform(settings, cohort, data), fit_checks(cohort, data)
    )
    try:
        fit = (_two_groups if len(cohort.groups) == 2 else _one_group)(
            settings, cohort, prepared, context
        )
    except TooFewComponentsError as error:
        remedy = (
            "A fold or resample has fewer components than the cohort has scans. Name lower ones."
        )
        raise refusal(f"analyses.{context.name}", str(error), remedy, ExitCode.BAD_DATA) from error
    account = (
        Account(methods=mask_account.methods) + fit.account + replace(mask_account, methods=[])
    )
    if settings.sensitivity:
        account += sensitivity_account(settings, cohort, everything, prepared, context.seed)
    result = conclude(replace(fit, account=account), settings, cohort, context)
    return replace(result, account=result.account + halves_account(cohort, result.scores))


def _two_groups(settings: SsmSettings, cohort: Cohort, prepared: Prepared, context: Context) -> Fit:
    design, ssm = prepared.design, Ssm(prepared.gram, settings.rule, settings.pca_on)
    whole = ssm.fit(design.labels, design.train)
    pattern = prepared.pattern(whole.coefficients, whole.rows)
    folds = design.split(settings.folds, settings.repeats, context.seed)
    held_out = cross_validate(ssm, design, folds)
    null = null_aucs(ssm, design, settings, context.seed, ssm.permuted)
    found = is_significant(permutation_p(held_out_auc(held_out.scores, design), null))
    shown = pattern_blocks(pattern, prepared.data, cohort, f"in {cohort.groups[1]}")
    account = (
        Account([], design.fold_notes(folds, settings.folds), [Section("The pattern", shown)])
        + components_account(settings, design, whole)
        + stability_account(
            lambda rows: ssm.fit(design.labels, rows).coefficients,
            pattern.weights,
            prepared,
            cohort,
            settings.bootstraps,
            context.seed,
            found,
        )
    )
    cutoff = youden_cutoff(whole.scores[0, design.fitted], design.case)
    return Fit(
        prepared.draft("ssm", pattern, cohort, context).model_copy(update={"cutoff": cutoff}),
        prepared.data,
        design,
        held_out,
        f"{design.describe(folds)}, with the mean profile, the PCA, the choice of components and "
        "Youden's cut-off all learnt inside each fold",
        account,
        null,
        shared_split(ssm, design, cohort, context.seed, (folds, held_out))
        if context.compared
        else None,
        in_sample_reference=whole.scores[0] if settings.z_reference == "derivation" else None,
    )


def _one_group(settings: SsmSettings, cohort: Cohort, prepared: Prepared, context: Context) -> Fit:
    design, number = prepared.design, int(settings.rule[0])
    whole = single_component(prepared.gram, design.train, number, like=None)

    def refit(rows: Ints) -> SsmFit:
        return single_component(prepared.gram, rows, number, like=whole.scores[0])

    pattern = prepared.pattern(whole.coefficients, whole.rows)
    folds = design.split(settings.folds, settings.repeats, context.seed)
    scores = np.empty(folds.shape)
    for repeat, fold in enumerate(folds):
        for train, test in design.fold_rows(fold):
            scores[repeat, test] = refit(train).scores[0, test]
    summary = (
        f"{context.name} is PC{number} of one group alone. Its sign is arbitrary, and with no "
        "second group nothing shows that it belongs to a disease."
    )
    shown = pattern_blocks(pattern, prepared.data, cohort, "where the score is high")
    account = (
        Account([summary], [], [Section("The pattern", shown)])
        + components_account(settings, design, whole)
        + stability_account(
            lambda rows: refit(rows).coefficients,
            pattern.weights,
            prepared,
            cohort,
            settings.bootstraps,
            context.seed,
            found=False,
        )
    )
    return Fit(
        prepared.draft("ssm", pattern, cohort, context).model_copy(update={"cautions": (summary,)}),
        prepared.data,
        design,
        HeldOut(scores, np.zeros(folds.shape, dtype=bool)),
        design.describe(folds),
        account,
        in_sample_reference=whole.scores[0] if settings.z_reference == "derivation" else None,
    )
