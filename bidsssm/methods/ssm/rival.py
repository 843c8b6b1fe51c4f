"""The shrinkage rule on the folds of the paper's rule, to tell when it would do better."""

from dataclasses import replace
from typing import Any

from bidsssm.derivation.patterns import Prepared
from bidsssm.estimators.statistics import Estimate
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.methods.ssm.tasks import ssm_task
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.cross_validation import CvOptions, CvPlan, CvResult, validate
from bidsssm.validation.performance import auc_difference

_LEAST_GAIN = 0.02


class ShrinkageRival:
    def __init__(self, settings: SsmSettings, prepared: Prepared, options: CvOptions) -> None:
        shrinkage = settings.model_copy(update={"components": "shrinkage"})
        self.task = ssm_task(shrinkage, prepared, options.seed)
        self.options = options.for_a_rival()
        self.folds = CvPlan(self.task, replace(self.options, resamples=0), "shrinkage")

    @property
    def loops(self) -> list[Loop[Any]]:
        return self.folds.loops

    def gain(self, validation: CvResult, results: LoopResults) -> Estimate | None:
        """Its held-out AUC less that of the `validation`, if it is clearly higher."""
        target = self.task.target
        papers = validation.outcomes(target)
        if self.folds.finish(results).outcomes(target).auc < papers.auc + _LEAST_GAIN:
            return None
        # The interval takes most of the time, and is seldom needed.
        gain = auc_difference(validate(self.task, self.options).outcomes(target), papers)
        return gain if gain.lower > 0 else None
