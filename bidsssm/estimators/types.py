"""The array types, what a method must offer to be validated, and why a fit can fail."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]


class CannotFitError(ValueError):
    """Too few scans, or too little variation among them."""


class NotConvergedError(ArithmeticError):
    """A solver stopped short of its optimum."""


class FoldScores(NamedTuple):
    """What a method, fitted on one training set, says. Cases score higher.

    `train` is what the cut-off and the probability are learnt from, so a method with an inner
    loop gives its inner out-of-fold scores. `test` must be comparable between folds.
    """

    train: Floats
    test: Floats
    published: Floats | None = None  # the test rows' plain inner products, if `test` is robust


# (labels of all scans, training rows, test rows). It must not read the test rows' labels.
Procedure: TypeAlias = Callable[[AnyArray, Ints, Ints], FoldScores]


@runtime_checkable
class SharesPermutations(Protocol):
    def permuted(self, labels: AnyArray, train: Ints, test: Ints) -> Floats:
        """(P, len(test)) scores for P sets of labels, faster than one by one."""


@runtime_checkable
class SharesFolds(Protocol):
    def on_split(self, fold: Ints) -> Procedure:
        """The procedure for the folds of one split, which can then share their work."""
