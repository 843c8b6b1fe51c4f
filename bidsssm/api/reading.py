"""One person's reading in the API."""

import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.spaces import Canvas, VoxelSpace
from bidsssm.model.deviation import Deviation, by_region
from bidsssm.outputs.writer import write_bytes
from bidsssm.report.findings_text import findings_frame, regions_frame
from bidsssm.report.pages import in_a_frame, participant_page
from bidsssm.report.person.page import impression_of, person_page
from bidsssm.report.person.result import PersonResult


def map_of(result: PersonResult) -> nib.Nifti1Image | pd.DataFrame:
    data, _ = cast(tuple[Measurements, int], result.scan)
    deviation = cast(Deviation, result.comparison.deviation)
    if isinstance(data.space, VoxelSpace):
        volume = cast(Canvas, data.canvas).paint(np.nan_to_num(deviation.t))
        return nib.Nifti1Image(volume, data.space.grid.matrix)
    return by_region(deviation, data).astype({"beyond": bool})


@dataclass(frozen=True, repr=False)
class Reading:
    """One person against a model's controls. Get one from `Model.read`."""

    _person: str
    _result: PersonResult

    @property
    def abnormal(self) -> bool | None:
        """Whether the scan differs significantly from the controls; None if there is no reading."""
        return self._result.is_abnormal if self._result.reading else None

    @property
    def findings(self) -> pd.DataFrame | None:
        """A row for each finding, the strongest first; None if there is no reading."""
        reading = self._result.reading
        return findings_frame(reading.findings) if reading else None

    @property
    def largest_deviations(self) -> pd.DataFrame | None:
        """The findings or, where there is none, the largest deviations with their p."""
        reading = self._result.reading
        return findings_frame(reading.deviations) if reading else None

    @property
    def regions(self) -> pd.DataFrame | None:
        """The change in percent and the t of each lobar region, on each side."""
        reading = self._result.reading
        return regions_frame(reading) if reading else None

    @property
    def map(self) -> nib.Nifti1Image | pd.DataFrame | None:
        """As `Model.deviation_map` gives it; None if there are no controls to compare with."""
        return map_of(self._result) if self._result.comparison.deviation else None

    @property
    def scores(self) -> pd.Series:
        """The scan's row of a scores table."""
        return self._result.row.copy()

    @property
    def impression(self) -> str:
        """The sentences that the page opens with, and then its warnings, a line each."""
        part = impression_of(self._result)
        return "\n".join([*part.summary, *part.warnings])

    @cached_property
    def page(self) -> str:
        """The HTML of the person's page."""
        page, _ = person_page(self._person, [self._result], links_to_files=False)
        return participant_page(page, time.strftime("%Y-%m-%d %H:%M %Z"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page.

        Args:
            path: An HTML file. One that exists is replaced.

        Raises:
            InputError: If the file cannot be written.
        """
        try:
            write_bytes(self.page.encode(), Path(path))
        except OSError as error:
            cause = f"cannot be written ({error.strerror})"
            remedy = "Name a file, such as patient.html, in a folder that you may write to."
            raise refusal(path, cause, remedy, ExitCode.CANNOT_WRITE) from None

    def __repr__(self) -> str:
        return self.impression

    def _repr_html_(self) -> str:
        return in_a_frame(self.page)
