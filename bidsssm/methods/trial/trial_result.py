"""All that the report of a trial is written from."""

from typing import NamedTuple

import pandas as pd

from bidsssm.core.cohort import Cohort
from bidsssm.derivation.locked import LockedScores
from bidsssm.estimators.types import Floats
from bidsssm.methods.trial.rates import Rates, Unsteady
from bidsssm.methods.trial.sample_size import Progression


class TrialResult(NamedTuple):
    cohort: Cohort
    locked: LockedScores
    reported: dict[str, Rates]  # of each endpoint
    unsteady: Unsteady | None  # of z, if there are visits enough
    endpoints: dict[str, Progression]  # z first, and then the clinical scales
    visits: Floats  # of the trial that is sized
    sizes: pd.DataFrame
    unsized: dict[str, str]  # the other clinical scales, and why

    @property
    def rates(self) -> Rates:
        """Of z."""
        return self.reported[self.locked.model.name]
