"""Which readings have their limits widened, so that no scanner becomes a finding."""

from collections.abc import Sequence

import numpy as np

from bidsssm.core.reasons import QcResult
from bidsssm.estimators.types import Bools
from bidsssm.model.acquisition_check import ScanShift
from bidsssm.model.eligibility import OF_OTHER_SCANNERS
from bidsssm.model.schema import ModelStages

_WIDENING_CODES = OF_OTHER_SCANNERS | {"acquisition_shift"}
# An acquisition counts as another scanner's if any effect is this many SDs from the usual.
_UNUSUAL_SDS = 4


def are_widened(
    model: ModelStages, checks: Sequence[QcResult], shifts: Sequence[ScanShift]
) -> Bools | None:
    """(n,) None if the model cannot tell what scanners do to a reading."""
    limits = model.norms.limits if model.norms else None
    if limits is None or limits.scanner is None:
        return None
    codes = [{each.code for each in check.reasons} for check in checks]
    is_widened = np.array([not _WIDENING_CODES.isdisjoint(each) for each in codes])
    if shifts:
        is_widened |= np.array([shift.sds > _UNUSUAL_SDS for shift in shifts])
    return is_widened
