"""The region that a person's scan is scaled by, where a study names one."""

from typing import NamedTuple

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.derivation.selection import region_columns
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.types import Bools


class ReferenceRegion(NamedTuple):
    name: str
    columns: Bools


def reading_reference(
    settings: AnalysisSettings, cohort: Cohort, data: Measurements
) -> ReferenceRegion | None:
    """None for the best-preserved regions. `data` is in the model's space."""
    patterns = settings.reading_regions
    if not patterns:
        return None
    name = listing(settings.reading_reference, 20)
    columns = region_columns(patterns, cohort, data)
    if not columns.any() or columns.all():
        cause = f"({name}) {'is all of' if columns.any() else 'lies outside'} what is analysed"
        remedy = 'Name another region, widen `mask` or `submask`, or use "robust".'
        raise refusal("`reading_reference`", cause, remedy, ExitCode.USAGE)
    return ReferenceRegion(name, columns)
