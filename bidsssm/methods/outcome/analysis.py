"""Fitting and validating the pattern that predicts a number."""

from dataclasses import replace

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import MeasureSpace
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.regression_pattern import RegressionDetails, RegressionPlan
from bidsssm.derivation.settings import Context
from bidsssm.methods.outcome.settings import OutcomeSettings
from bidsssm.model.covariates import usable_levels
from bidsssm.model.stages import OutcomeReference
from bidsssm.validation.blocks import LoopResults
from bidsssm.validation.outcome_target import Outcome


class OutcomePlan(RegressionPlan):
    def __init__(
        self, settings: OutcomeSettings, cohort: Cohort, everything: Measurements, context: Context
    ) -> None:
        if isinstance(everything.space, MeasureSpace):
            # Features that several analyses share may name the outcome of one.
            outcome = settings.outcome.casefold()
            others = np.array([name.casefold() != outcome for name in everything.space.names])
            everything = everything.within(everything.space.subset(others))
        super().__init__(
            settings, cohort, everything, context, Outcome.of(cohort), settings.learner
        )
        self.settings = settings
        self.context = context

    def finish(self, results: LoopResults) -> AnalysisResult[RegressionDetails]:
        fit = self.fit(results)
        held_out = self.target.outcomes(fit.validation.held_out)
        covariates = self.cohort.facts.loc[self.cohort.references, list(self.cohort.covariates)]
        reference = OutcomeReference(
            column=self.settings.outcome,
            count=len(held_out.truth),
            error=np.sqrt(((held_out.scores - held_out.truth) ** 2).mean()),
            levels=usable_levels(covariates),
            slopes=self.covariate_slopes,
        )
        return build_model(replace(fit, reference=reference), self.settings, self.context)
