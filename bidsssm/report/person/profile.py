"""A person's z beside the reference groups of each model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bidsssm.model.privacy import QUANTILES
from bidsssm.model.stages import (
    ClassReference,
)
from bidsssm.report.person.result import JudgedZ, PersonResult

_QUANTILE_COLUMNS = ["q05", "q25", "q50", "q75", "q95"]


def profile_rows(result: PersonResult) -> list[dict[str, Any]]:
    """The person's z beside the quantiles of each reference group."""
    model = result.model
    if isinstance(model.reference, ClassReference):
        return _disease_rows(result, model.reference)
    if not result.has_z or model.is_only_prognostic:
        return []
    controls = model.groups[0]
    by_group = result.quantiles or {controls: (np.nan,) * len(_QUANTILE_COLUMNS)}
    rows = []
    for group, quantiles in by_group.items():
        side = "controls" if group == controls else "patients"
        rows.append(_row(model.name, group, side, quantiles, result.z))
    return rows


def _disease_rows(result: PersonResult, reference: ClassReference) -> list[dict[str, Any]]:
    """For each disease's pattern, the normal quantiles of the controls and of that disease."""
    controls, *diseases = result.model.groups
    rows = []
    for at, disease in enumerate(diseases):
        value = result.row.get(f"z_{disease}", np.nan)
        if pd.isna(value):
            continue
        z = JudgedZ(value, np.nan, np.nan, np.nan)
        normal = reference.group_scores[controls]
        for side, group in (("controls", controls), ("patients", disease)):
            ellipse = reference.group_scores[group]
            scores = ellipse.mean[at] + ellipse.covariance[at][at] ** 0.5 * ndtri(QUANTILES)
            quantiles = (scores - normal.mean[at]) / normal.covariance[at][at] ** 0.5
            rows.append(_row(f"{result.model.name}: {disease}", group, side, quantiles, z))
    return rows


def _row(
    model: str, group: str, side: str, quantiles: Iterable[float], z: JudgedZ
) -> dict[str, Any]:
    return {
        "model": model,
        "group": group,
        "side": side,
        **dict(zip(_QUANTILE_COLUMNS, quantiles, strict=True)),
        "z": z.value,
        "lower": z.lower,
        "upper": z.upper,
        "limit": z.limit,
    }
