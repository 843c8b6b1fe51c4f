"""The status, reasons and codes of scans, as the columns of a scores table hold them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsssm.core.reasons import QcResult, Reason
from bidsssm.estimators.types import Bools
from bidsssm.model.eligibility import PROVISIONAL, forbids_a_verdict


def qc_columns(checks: Sequence[QcResult]) -> pd.DataFrame:
    """The checks of some scans, as a scores table has them."""
    rows = [(qc.status, qc.text, qc.codes) for qc in checks]
    return pd.DataFrame(rows, columns=["status", "reason", "reason_codes"])


def with_doubt(scores: pd.DataFrame, rows: pd.Index, doubt: Reason) -> pd.DataFrame:
    """A scores table in which these rows are flagged for one more reason. None is declined."""
    scores = scores.astype({"reason": object, "reason_codes": object})
    for row in rows:
        codes = codes_of(scores.loc[row])
        if doubt.code not in codes:
            earlier = [scores.at[row, "reason"]] if codes else []
            scores.at[row, "status"] = "flagged"
            scores.at[row, "reason"] = "; ".join(map(str, [*earlier, doubt]))
            scores.at[row, "reason_codes"] = ",".join([*codes, doubt.code])
    return scores


def codes_of(row: pd.Series) -> list[str]:
    """Those of one row of a scores table."""
    codes = row.get("reason_codes")
    return codes.split(",") if isinstance(codes, str) else []


def is_true(row: pd.Series, column: str) -> bool:
    """Of one row of a scores table, which may have been read back as text."""
    return str(row.get(column)).lower() == "true"


def is_provisional(row: pd.Series) -> bool:
    return is_true(row, PROVISIONAL)


def has_no_verdict(row: pd.Series) -> bool:
    """Whether one row of a scores table has a reason that forbids any conclusion."""
    return forbids_a_verdict(codes_of(row))


def without_verdict(scores: pd.DataFrame) -> Bools:
    """`has_no_verdict` of each row."""
    listed = scores["reason_codes"].astype(object).fillna("")
    return np.array([forbids_a_verdict(codes.split(",")) for codes in listed], dtype=bool)
