"""An existing pattern in the columns of another analysis."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np

from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.spaces import FeatureSpace, MeasureSpace, VoxelSpace
from bidsssm.derivation.locked import LockedScores
from bidsssm.estimators.gram import compact
from bidsssm.estimators.taking_out import RefittedPattern, unit
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.images.preparation import resample
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import ProfileStage, Transform
from bidsssm.validation.targets import Target

_LEAST_COVERED = 0.5  # of a pattern's squared weight


def carried_over(name: str, weights: Floats, source: FeatureSpace, space: FeatureSpace) -> Floats:
    """Weights (k, p) on the columns of `space`, with 0 where the `source` has no such column."""
    where = f"the pattern {name}"
    if isinstance(source, VoxelSpace) and isinstance(space, VoxelSpace):
        carried = np.empty((len(weights), space.size), np.float32)
        volume = np.zeros(source.grid.shape, np.float32)
        for number, of_source in enumerate(weights):
            volume[source.mask] = of_source
            carried[number] = np.nan_to_num(resample(volume, source.grid, space.grid)[space.mask])
        return carried
    if isinstance(source, MeasureSpace) and isinstance(space, MeasureSpace):
        at = {region: number for number, region in enumerate(source.names)}
        padded = np.column_stack([weights, np.zeros(len(weights))])
        carried = padded[:, [at.get(region, -1) for region in space.names]]
        covered = (carried**2).sum() / (weights**2).sum()
        if covered >= _LEAST_COVERED:
            return carried
        cause = f"has {1 - covered:.0%} of its weight in regions that these features do not have"
        raise refusal(where, cause, "Give its own regions, under the same names.", ExitCode.USAGE)
    cause = "and the features are not both of voxels, or both of regions"
    raise refusal(where, cause, "Give features of its kind.", ExitCode.USAGE)


def transform_of_one_pattern(model: FittedModel) -> Transform:
    """Any other kind of model is refused."""
    if len(model.patterns) != 1 or not isinstance(model.preparation, ProfileStage):
        cause = f"is of the method {model.method}, and is no single pattern"
        raise refusal(model.name, cause, "Give the model of one pattern.", ExitCode.USAGE)
    return model.preparation.transform


@dataclass(frozen=True)
class OtherPattern:
    """The pattern that `independent_of` names."""

    name: str
    space: FeatureSpace
    takes_logs: bool
    weights: Floats  # (p,)
    locked: LockedScores | None = None  # if it is from a file
    # If it is an analysis of this study, its weights on these axes (k, p) without some people:
    axes: Floats | None = None
    refit: Callable[[Collection[str]], Floats] | None = None
    people: frozenset[str] = frozenset()  # whom it was fitted to

    @classmethod
    def of_file(cls, locked: LockedScores) -> Self:
        model = locked.model
        takes_logs = transform_of_one_pattern(model).log
        return cls(model.name, model.space, takes_logs, model.patterns[0].weights, locked)

    def direction(self, space: FeatureSpace, stage: ProfileStage) -> Floats:
        """(p,) of unit length. A prepared scan times this is its expression of the pattern."""
        (direction,) = self._carried(self.weights[np.newaxis], space, stage)
        return unit(direction.astype(float))

    def share_within(self, space: FeatureSpace) -> float:
        """Of its squared weight, the share in the regions or voxels of `space`."""
        if isinstance(space, MeasureSpace):
            is_within = np.isin(cast(MeasureSpace, self.space).names, space.names)
        else:
            (within,) = carried_over(self.name, np.ones((1, space.size)), space, self.space)
            is_within = within > 0.5
        return float((self.weights[is_within] ** 2).sum() / (self.weights**2).sum())

    def _carried(self, weights: Floats, space: FeatureSpace, stage: ProfileStage) -> Floats:
        carried = carried_over(self.name, weights, self.space, space)
        self._check_names(space)
        if self.takes_logs != stage.transform.log and not stage.signed:
            # A small change of a value is that of its logarithm, times the value.
            carried *= np.exp(-stage.typical if self.takes_logs else stage.typical)
        if stage.transform.centring == "global":
            carried -= carried.mean(axis=1, keepdims=True)
        return carried

    def _check_names(self, space: FeatureSpace) -> None:
        """A region under another name would keep its share of the pattern."""
        if not (isinstance(self.space, MeasureSpace) and isinstance(space, MeasureSpace)):
            return
        lacking = [name for name in self.space.names if name not in space.names]
        unknown = [name for name in space.names if name not in self.space.names]
        if lacking and unknown:
            cause = f"has {listing(lacking)}, where these features have {listing(unknown)}"
            remedy = "Name the regions as it does, or leave out those that it lacks."
            raise refusal(f"the pattern {self.name}", cause, remedy, ExitCode.USAGE)

    def shares_people(self, target: Target) -> bool:
        return bool(self._shared_rows(target).any())

    def _shared_rows(self, target: Target) -> Bools:
        if self.locked:
            return self.locked.is_its_own[target.rows]
        return np.isin(target.participants, list(self.people))

    def for_folds(
        self, space: FeatureSpace, stage: ProfileStage, target: Target, rows: Floats
    ) -> RefittedPattern | None:
        """None if it is of other people, and so the same in every fold. `rows` are the target's."""
        if not self.shares_people(target):
            return None
        everyone = frozenset(target.participants.tolist())
        if self.refit and self.axes is not None:
            return RefittedPattern(self._carried(self.axes, space, stage), self.refit, everyone)
        # A file has no labels to refit by. Its pattern is a weighted sum of its people's scans,
        # though, from which those that a fold leaves out can be subtracted.
        direction = self.direction(space, stage)
        is_shared = self._shared_rows(target)
        shared = rows[is_shared]
        small = compact(shared)
        along = small.projected(direction[np.newaxis], shared)[0]
        amounts = np.linalg.lstsq(small.rows.T, along, rcond=1e-6)[0]
        refit = partial(_less_their_scans, target.participants[is_shared], amounts)
        return RefittedPattern(np.vstack([direction.astype(rows.dtype), shared]), refit, everyone)


def _less_their_scans(owners: AnyArray, amounts: Floats, left_out: Collection[str]) -> Floats:
    return np.append(1, -amounts * np.isin(owners, list(left_out)))
