"""The methods. Each module has a settings class and `derive`, and is imported when first used."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from bidsssm.analyses.settings import AnalysisSettings, Context
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.result import Result

METHODS = {
    "ssm": "ssm.SsmSettings",
    "calibrate": "calibrate.CalibrateSettings",
}


class Method(NamedTuple):
    settings: type[AnalysisSettings]
    derive: Callable[[Any, Cohort, Measurements, Context], Result]


def method(name: str) -> Method:
    module_name, settings = METHODS[name].rsplit(".", 1)
    module = importlib.import_module(f"bidsssm.analyses.{module_name}")
    return Method(getattr(module, settings), module.derive)
