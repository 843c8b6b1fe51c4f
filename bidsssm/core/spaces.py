"""What the columns of a feature matrix are: voxels of a mask, or named measures."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from bidsssm.core.frozen import Array, Record
from bidsssm.estimators.arrays import AnyArray, Bools, Floats, Ints

Row: TypeAlias = tuple[float, float, float, float]


class Grid(Record):
    shape: tuple[int, int, int]
    affine: tuple[Row, Row, Row, Row]

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: Floats) -> Self:
        return cls.model_validate({"shape": shape[:3], "affine": np.asarray(affine).tolist()})

    @property
    def matrix(self) -> Floats:
        return np.array(self.affine)

    @property
    def voxel_mm(self) -> Floats:
        return np.linalg.norm(self.matrix[:3, :3], axis=0)

    def millimetres(self, voxels: AnyArray) -> Floats:
        return voxels @ self.matrix[:3, :3].T + self.matrix[:3, 3]


class VoxelSpace(Record):
    kind: Literal["voxels"] = "voxels"
    grid: Grid
    mask: Array

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def unit(self) -> str:
        return "voxels"

    def subset(self, kept: Bools) -> "VoxelSpace":
        mask = np.zeros(self.grid.shape, dtype=bool)
        mask[self.mask] = kept
        return VoxelSpace(grid=self.grid, mask=mask)


class MeasureSpace(Record):
    kind: Literal["measures"] = "measures"
    names: tuple[str, ...]
    sets: tuple[str, ...]  # the feature set that each name is from

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def unit(self) -> str:
        return "regions"

    @property
    def labels(self) -> list[str]:
        """Names for people to read, with the feature set where a name alone is ambiguous."""
        uses = Counter(self.names)
        pairs = zip(self.sets, self.names, strict=True)
        return [f"{owner}: {name}" if uses[name] > 1 else name for owner, name in pairs]

    def subset(self, kept: Bools) -> "MeasureSpace":
        at = np.flatnonzero(kept)
        names, sets = tuple(self.names[i] for i in at), tuple(self.sets[i] for i in at)
        return MeasureSpace(names=names, sets=sets)


FeatureSpace: TypeAlias = VoxelSpace | MeasureSpace


def positions(part: FeatureSpace, whole: FeatureSpace) -> Ints:
    """Where each column of `part` is among the columns of `whole`, which contains it."""
    if isinstance(part, VoxelSpace) and isinstance(whole, VoxelSpace):
        return np.flatnonzero(part.mask[whole.mask])
    assert isinstance(part, MeasureSpace) and isinstance(whole, MeasureSpace)
    at = {pair: i for i, pair in enumerate(zip(whole.sets, whole.names, strict=True))}
    return np.array([at[pair] for pair in zip(part.sets, part.names, strict=True)], dtype=int)


@dataclass(frozen=True)
class Canvas:
    """Where in the brain each column is."""

    grid: Grid
    column: Ints  # per voxel: its column plus one, or 0 outside

    def paint(self, values: Floats) -> Floats:
        return np.concatenate([[0], values]).astype(np.float32)[self.column]

    @property
    def mask(self) -> Bools:
        return self.column > 0
