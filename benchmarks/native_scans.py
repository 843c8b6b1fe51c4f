"""The rows of the alignment benchmark on native scans that are filtered, mirrored or turned."""

from collections.abc import Iterable, Iterator

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.measurement import Measurement, sized
from bidsssm.api import Model
from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.normalisation import blurred

Scan = tuple[Floats, Grid]
FILTERS_MM = np.arange(0, 8.5, sized(0.5, 8))
FILTERED_SCANS = 10
# The axes that are reversed, and the reason that is right for it.
TURNS = {
    (1,): "back_to_front",
    (0, 1): "back_to_front",
    (2,): "upside_down",
    (0, 2): "upside_down",
    (1, 2): "upside_down",
}


def scored(model: Model, scans: Iterable[Scan]) -> pd.DataFrame:
    images = [nib.Nifti1Image(volume, grid.matrix) for volume, grid in scans]
    return model.score(images, space="native", smoothed_fwhm=8)


def recognised(model: Model, scans: list[Scan], axes: tuple[int, ...], code: str) -> pd.Series:
    scores = scored(model, ((np.flip(volume, axes), grid) for volume, grid in scans))
    return (scores["status"] == "declined") & (scores["reason_codes"] == code)


def filters(model: Model, scans: list[Scan]) -> Iterator[Measurement]:
    z = np.array(
        [
            scored(model, ((blurred(volume, grid, fwhm), grid) for fwhm in FILTERS_MM))["z"]
            for volume, grid in scans
        ]
    )
    ranges = np.ptp(z, axis=1)
    yield Measurement(
        f"Range of z as a native scan's filter goes from 0 to 8 mm, in {len(scans)} scans",
        f"{np.median(ranges):.2f}, and at most {ranges.max():.2f}",
        "0.2",
        bool(ranges.max() <= 0.2),
    )
    yield Measurement(
        "Largest change of z from 0.5 mm more filter", f"{np.abs(np.diff(z)).max():.2f}"
    )


def orientations(model: Model, scans: list[Scan]) -> Iterator[Measurement]:
    mirrored = recognised(model, scans, (0,), "mirrored")
    turned = pd.concat([recognised(model, scans, axes, code) for axes, code in TURNS.items()])
    for name, are_right in (("Mirrored", mirrored), ("Turned", turned)):
        yield Measurement(
            f"{name} native scans that are declined for that reason",
            f"{are_right.sum()} of {len(are_right)}",
            "95%",
            bool(are_right.mean() >= 0.95),
        )
    declined = int((scored(model, scans)["status"] == "declined").sum())
    yield Measurement(
        "Upright native scans that are declined",
        f"{declined} of {len(scans)}",
        "none",
        declined == 0,
    )


def measurements(model: Model, scans: list[Scan]) -> list[Measurement]:
    return [*filters(model, scans[:FILTERED_SCANS]), *orientations(model, scans)]
