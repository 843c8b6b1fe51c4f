"""What an analysis of a locked model is given: that model's own results for the cohort's scans."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.reasons import Reason
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.schema import FittedModel
from bidsssm.model.status import codes_of
from bidsssm.model.verdicts import leading_z

_IN_SAMPLE = {"in_sample", "near_copy", "partly_in_sample"}


@dataclass(frozen=True)
class LockedScores:
    model: FittedModel
    scores: pd.DataFrame  # a row for each scan of the cohort, as the participant level gives it

    @property
    def z(self) -> Floats:
        """The one that the model judges a person by. NaN where there is none."""
        return leading_z(self.model, self.scores)[0].to_numpy(dtype=float)

    @property
    def is_unsound(self) -> Bools:
        return self._has_any({"acquisition_too_large"})

    @property
    def is_held_out(self) -> Bools:
        """The scans of its own people, whose z is from fits that left them out."""
        return self.scores["is_held_out"].eq(True).to_numpy()

    @property
    def is_in_sample(self) -> Bools:
        """The scans that shaped it, or whose person did, and that have no held-out z."""
        is_its_own = self.scores["role"].eq("derivation").to_numpy()
        return self._has_any(_IN_SAMPLE) | (
            is_its_own & ~self.is_held_out & (self.model.origin is None)
        )

    @property
    def is_its_own(self) -> Bools:
        return self.is_held_out | self.is_in_sample

    @property
    def may_overlap(self) -> bool:
        """A model of tables has no fingerprints, and knows its people only by its private file."""
        return not self.model.fingerprints and self.model.known_scans is None

    def _has_any(self, codes: set[str]) -> Bools:
        return np.array([not codes.isdisjoint(codes_of(row)) for _, row in self.scores.iterrows()])


def leaving_out(cohort: Cohort, rows: Bools, why: Reason) -> Cohort:
    """The cohort in which these scans no longer count."""
    scans = cohort.scans.copy()
    scans.loc[rows, ["counted", "role"]] = False, "prospective"
    left_out = cohort.left_out | dict.fromkeys(scan_names(scans[rows & cohort.deriving]), why)
    return replace(cohort, scans=scans, left_out=left_out)
