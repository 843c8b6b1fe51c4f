"""The mathematics: arrays in, arrays out. The scikit-learn estimators in `__all__` are public."""

import importlib
from typing import Any

_HOMES = {
    "SSMPattern": "ssm.estimators",
    "OutcomePattern": "outcome.estimators",
    "TrendPattern": "outcome.estimators",
    "GraphicalLasso": "networks.estimators",
    "PCALogisticPattern": "discriminant.estimators",
    "PCASVMPattern": "discriminant.estimators",
    "SVMPattern": "discriminant.estimators",
    "RankedSVM": "tabular.estimators",
    "FoldedConcaveLogistic": "tabular.estimators",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # On first use, since the command itself never needs scikit-learn's second of import time.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
