"""Rows less their expression of another pattern, which each fold may have to fit anew."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bidsssm.estimators.gram import combine_rows, row_products
from bidsssm.estimators.types import AnyArray, Floats
from bidsssm.estimators.wide import release, wide_array


def unit(vector: Floats) -> Floats:
    return vector / (np.linalg.norm(vector) or 1)


def without(direction: Floats, rows: Floats) -> Floats:
    """Rows (n, p), made orthogonal to a direction (p,) of unit length."""
    left = wide_array(len(rows), rows.shape[1], rows.dtype)
    for number, amount in enumerate(row_products(rows, direction)):
        left[number] = rows[number] - amount * direction
        release(left)
    return left


@dataclass(frozen=True)
class RefittedPattern:
    """It lies in the span of the `axes`, on which `refit` gives its weights without some people."""

    axes: Floats  # (k, columns)
    refit: Callable[[Collection[str]], Floats]
    people: frozenset[str]  # all of the analysis that it is taken out of

    def projected(self, project: Callable[[Floats], Floats]) -> Self:
        """For other columns. `project` takes vectors (j, columns) to those."""
        return replace(self, axes=project(self.axes))

    def direction(self, training: AnyArray) -> Floats:
        """As a fold has it that trains on these people."""
        return unit(combine_rows(self.refit(self.people.difference(training.tolist())), self.axes))
