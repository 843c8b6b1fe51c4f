"""The step that notes where in the brain a file's values were cut off, at either end."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bidsssm.core.features import AtlasRecipe, ImageRecipe, VoxelRecipe
from bidsssm.core.spaces import Atlas, Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import atlas_of, read_labels, regional_means
from bidsssm.images.preparation import PreparationStep, SampleSegmentation, Scan, resample
from bidsssm.images.template import lattice_of


@dataclass(frozen=True)
class LocateCutoffs:
    """Notes `cutoffs`, the shares that lie at the file's ceiling and under its floor.

    They are (2,) of the `regions`. Without those they are (2, x, y, z) on the lattice of `grid`,
    since the mask is yet to be chosen. A scan that was cut off nowhere gets no note.
    """

    version: ClassVar[int] = 1
    grid: Grid | None = None
    atlas: Atlas | None = None
    segmentation: SampleSegmentation | None = None
    regions: tuple[str, ...] = ()

    def __call__(self, scan: Scan) -> Scan:
        notes = dict(scan.notes)
        if "cut_as_read" not in notes:
            return scan
        as_read = notes.pop("cut_as_read")
        to_file = notes.get("normalised_by", np.eye(4)) @ notes.get("realigned_by", np.eye(4))
        placed = Grid.of(as_read.shape[1:], np.linalg.solve(to_file, notes.pop("cut_affine")))
        notes["cutoffs"] = np.array([self._shares(end, placed) for end in as_read], np.float16)
        return replace(scan, notes=notes)

    def _shares(self, is_cut: Floats, placed: Grid) -> Floats | float:
        if self.grid is not None:
            return resample(is_cut, placed, lattice_of(self.grid), nearest=True)
        atlas = self.atlas
        if self.segmentation is not None:
            atlas, _ = read_labels(self.segmentation.path, self.segmentation.names, all_named=False)
        assert atlas is not None
        shares = np.nan_to_num(regional_means(is_cut, placed.matrix, atlas))
        # The root mean square, since a pattern may rest on a few regions, such as the putamen.
        squares = shares[np.isin(atlas.regions, self.regions)] ** 2
        return float(np.sqrt(squares.sum() / len(self.regions)))


def cutoff_steps(recipe: ImageRecipe) -> tuple[PreparationStep, ...]:
    """For scans in a template's space. Both ends of a tissue map are values like any other."""
    if recipe.zero_is_measured:
        return ()
    if isinstance(recipe, VoxelRecipe):
        return (LocateCutoffs(grid=recipe.grid),)
    if isinstance(recipe, AtlasRecipe):
        return (LocateCutoffs(atlas=atlas_of(recipe), regions=recipe.columns),)
    return ()
