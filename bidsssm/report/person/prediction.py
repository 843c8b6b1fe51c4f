"""A person's predicted outcome."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.model.eligibility import of_the_model
from bidsssm.model.stages import OutcomeReference
from bidsssm.model.status import has_no_verdict
from bidsssm.report.person.caveats import no_verdict
from bidsssm.report.person.result import Answer, PersonResult


def prediction(result: PersonResult) -> Answer:
    row = result.row
    name = cast(OutcomeReference, result.model.reference).column
    if np.isnan(row["predicted"]):
        return Answer([no_verdict(result)], "no verdict")
    sentences = [
        f"The predicted {name} is {row['predicted']:.3g} (95% prediction interval "
        f"{row['predicted_lower']:.3g} to {row['predicted_upper']:.3g})."
    ]
    if of_the_model(result.model) or has_no_verdict(row):
        return Answer([no_verdict(result), *sentences], "no verdict")
    if pd.notna(row["observed"]):
        is_inside = row["predicted_lower"] <= row["observed"] <= row["predicted_upper"]
        side = "inside" if is_inside else "outside"
        direction = "higher" if row["difference"] > 0 else "lower"
        sentences.append(
            f"The observed {name} is {row['observed']:g}, {side} that interval. The prediction "
            f"is {abs(row['difference']):.3g} {direction}."
        )
    return Answer(sentences, f"predicts {name} of {row['predicted']:.3g}")
