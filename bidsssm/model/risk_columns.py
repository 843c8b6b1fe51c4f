"""The risk of an event, as the columns of a scores table."""

import numpy as np
import pandas as pd

from bidsssm.core.reasons import reason
from bidsssm.model.prognosis import RISK_COLUMNS, Z_TERM, risks
from bidsssm.model.schema import ModelStages
from bidsssm.model.status import with_doubt
from bidsssm.model.verdicts import leading_z


def with_risks(model: ModelStages, scores: pd.DataFrame, facts: pd.DataFrame) -> pd.DataFrame:
    """`facts` has a row for each scan of the `scores` that was not refused."""
    prognosis = model.prognosis
    if prognosis is None or "z" not in scores:
        return scores
    z = leading_z(model, scores)[0].to_numpy(dtype=float)
    shifts = np.nan_to_num(scores.get("scanner_shift", pd.Series(0 * z)).to_numpy(dtype=float))
    chances = risks(prognosis, z, facts.reindex(scores.index), shifts)
    scores = scores.copy()
    for place, column in enumerate(RISK_COLUMNS, start=scores.columns.tolist().index("score")):
        scores.insert(place, column, chances[column].to_numpy())
    is_lacking = chances["risk"].isna().to_numpy() & ~np.isnan(z)
    lack = reason("no_risk", names=tuple(prognosis.levels))
    scores = with_doubt(scores, scores.index[is_lacking], lack)
    for name, (low, high) in prognosis.ranges.items():
        values = z if name == Z_TERM else facts.reindex(scores.index, columns=[name])[name]
        is_outside = ((values < low) | (values > high)) & ~is_lacking & ~np.isnan(z)
        doubt = reason("extrapolated_risk", name=name.strip(), low=low, high=high)
        scores = with_doubt(scores, scores.index[np.asarray(is_outside)], doubt)
    return scores
