"""The methods. Each module has a settings class and `derive`, and is imported when first used."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from bidsssm.analyses.settings import AnalysisSettings, Context
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import refusal
from bidsssm.core.result import Result
from bidsssm.estimators.errors import CannotFitError

METHODS = {
    "ssm": "ssm.method.SsmSettings",
    "calibrate": "calibrate.CalibrateSettings",
    "network": "network.method.NetworkSettings",
    "discriminant": "discriminant.DiscriminantSettings",
    "differential": "differential.method.DifferentialSettings",
    "ranked-svm": "ranked_svm.method.RankedSvmSettings",
    "sparse-logistic": "sparse_logistic.method.SparseLogisticSettings",
}


class Method(NamedTuple):
    settings: type[AnalysisSettings]
    derive: Callable[[Any, Cohort, Measurements, Context], Result]


def method(name: str) -> Method:
    module_name, settings = METHODS[name].rsplit(".", 1)
    module = importlib.import_module(f"bidsssm.analyses.methods.{module_name}")

    def derive(own: Any, cohort: Cohort, data: Measurements, context: Context) -> Result:
        try:
            return module.derive(own, cohort, data, context)
        except (CannotFitError, ArithmeticError) as error:
            remedy = (
                "Folds and resamples hold fewer scans than the cohort. Add some, or simplify the "
                "settings."
            )
            raise refusal(
                f"analyses.{context.name}", f"cannot be fitted: {error}", remedy
            ) from None

    return Method(getattr(module, settings), derive)
