"""Fitting a normal database. Nothing in it is resampled."""

from dataclasses import replace
from typing import Any

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.method_fit import MethodFit
from bidsssm.derivation.norms import FEWEST_FOR_NORMS
from bidsssm.derivation.patterns import fit_profile
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import choose_columns
from bidsssm.derivation.settings import Context
from bidsssm.methods.norms.settings import NormsSettings
from bidsssm.model.stages import NoDecision, NormsReference, Transform
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.targets import Target


class NormsPlan:
    def __init__(
        self, settings: NormsSettings, cohort: Cohort, everything: Measurements, context: Context
    ) -> None:
        self.settings = settings
        self.context = context
        if everything.canvas is None:
            cause = "a normal database needs images in a template's space"
            remedy = 'Use features of kind = "voxels", or the regions of an atlas.'
            raise refusal(f"analyses.{context.name}", cause, remedy, ExitCode.USAGE)
        data, selection = choose_columns(settings, cohort, everything)
        stage = fit_profile(cohort, data, Transform())
        changes = simulate_scanners(settings, cohort, everything, data, stage)
        target = Target.of(cohort)
        no_scores = {"score": np.full((1, len(target.rows)), np.nan)}
        self.fit: MethodFit[None] = MethodFit(
            cohort=cohort,
            data=data,
            selection=selection,
            preparation=stage,
            correction=None,
            decision=NoDecision(),
            reference=NormsReference(count=int(cohort.references.sum())),
            made_from=None,
            target=target,
            validation=CvResult(no_scores, np.zeros((1, len(target.rows)), dtype=int)),
            details=None,
            scanner_changes=changes and replace(changes, is_robust=False),
        )

    @property
    def loops(self) -> list[Loop[Any]]:
        return []

    def finish(self, results: LoopResults) -> AnalysisResult[None]:
        result = build_model(self.fit, self.settings, self.context)
        if result.model.norms is None:
            cause = (
                f"too few controls: a normal database needs {FEWEST_FOR_NORMS}, one more for each "
                "covariate or further site, and five in each site or category"
            )
            remedy = "Add controls, or use fewer covariates."
            raise refusal(f"analyses.{self.context.name}", cause, remedy)
        return result
