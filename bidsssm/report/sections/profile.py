"""A person's z beside the reference groups of each model."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bidsssm.model.privacy import QUANTILES
from bidsssm.model.stages import (
    ClassReference,
)
from bidsssm.model.verdicts import leading_quantiles
from bidsssm.report.sections.person_result import PersonResult

QUANTILE_COLUMNS = ["q05", "q25", "q50", "q75", "q95"]


def profile_rows(result: PersonResult) -> list[dict[str, Any]]:
    """The person's z beside the quantiles of each reference group."""
    model, row, rows = result.model, result.row, []
    if isinstance(model.reference, ClassReference):
        groups = model.reference.group_scores
        for at, name in enumerate(model.groups[1:]):
            if pd.notna(z := row.get(f"z_{name}")):
                mean, sd = (
                    groups[model.groups[0]].mean[at],
                    groups[model.groups[0]].covariance[at][at] ** 0.5,
                )
                for side, group in (("controls", model.groups[0]), ("patients", name)):
                    own = groups[group].mean[at] + groups[group].covariance[at][at] ** 0.5 * ndtri(
                        QUANTILES
                    )
                    rows.append(
                        (
                            f"{model.name}: {name}",
                            group,
                            side,
                            *(own - mean) / sd,
                            z,
                            np.nan,
                            np.nan,
                            np.nan,
                        )
                    )
    elif result.has_z:
        quantiles = leading_quantiles(model) if result.is_adjusted else model.controls.quantiles
        for group, own in (quantiles or {model.groups[0]: (np.nan,) * 5}).items():
            rows.append(
                (
                    model.name,
                    group,
                    "controls" if group == model.groups[0] else "patients",
                    *own,
                    *result.z,
                )
            )
    names = ["model", "group", "side", *QUANTILE_COLUMNS, "z", "lower", "upper", "limit"]
    return [dict(zip(names, own, strict=True)) for own in rows]
