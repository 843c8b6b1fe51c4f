"""The stage that takes a scan's site, and any covariates, out of its features."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from bidsssm.core.cohort import SITE
from bidsssm.core.records import Array, Record
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.covariates import covariate_matrix


class SiteEffect(Record):
    """corrected = values * gain + shift."""

    name: str
    shift: Array
    gain: Array | None = None

    def subset(self, kept: Bools) -> Self:
        gain = None if self.gain is None else self.gain[kept]
        return self.changed(shift=self.shift[kept], gain=gain)


class Correction(Record):
    """A site that it does not know is left as it is, and a missing covariate is taken as the
    mean."""

    sites: tuple[SiteEffect, ...] = ()
    levels: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    means: tuple[float, ...] = ()  # of the covariates' columns
    slopes: tuple[Array, ...] = ()

    def for_scans(self, facts: pd.DataFrame) -> Callable[[Floats, int], Floats]:
        """A function of a scan's values and its row in `facts`."""
        effects = {site.name: site for site in self.sites}
        design = covariate_matrix(self.levels, facts)
        # The intercept is NaN where a category is unknown, which makes the whole row count as 0.
        amounts = np.nan_to_num(design[:, 1:] * design[:, :1] - self.means)
        sites = facts[SITE].tolist() if SITE in facts else [""] * len(facts)

        def corrected(values: Floats, row: int) -> Floats:
            if effect := effects.get(sites[row]):
                values = values * (1 if effect.gain is None else effect.gain) + effect.shift
            return values - sum(
                amount * slope for amount, slope in zip(amounts[row], self.slopes, strict=True)
            )

        return corrected

    def subset(self, kept: Bools) -> Self:
        """For some of the columns."""
        sites = tuple(site.subset(kept) for site in self.sites)
        slopes = tuple(slope[kept] for slope in self.slopes)
        return self.changed(sites=sites, slopes=slopes)
