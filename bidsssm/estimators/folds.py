"""Splits that keep each participant whole, and what a method must offer to be validated."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from bidsssm.estimators.arrays import AnyArray, Floats, Ints


class FoldScores(NamedTuple):
    """What a method, fitted on one training set, says. Cases score higher.

    `train` is what the cut-off and the probability are learnt from, so a method with an inner
    loop gives its inner out-of-fold scores. `test` must be comparable between folds.
    """

    train: Floats
    test: Floats


# (labels of all scans, training rows, test rows). It must not read the test rows' labels.
Procedure: TypeAlias = Callable[[Ints, Ints, Ints], FoldScores]


def strata(labels: AnyArray, participants: AnyArray) -> tuple[Ints, Ints]:
    """Number each scan's participant in sorted order, and each participant's set of groups.

    Strata are numbered by their first participant, so renaming the groups changes nothing.
    """
    people, person = np.unique(participants, return_inverse=True)
    groups, group = np.unique(labels, return_inverse=True)
    member = np.zeros((len(people), len(groups)), dtype=bool)
    member[person, group] = True
    _, first, stratum = np.unique(member, axis=0, return_index=True, return_inverse=True)
    return person, np.argsort(np.argsort(first))[stratum.ravel()]


def stratified_folds(
    labels: AnyArray, participants: AnyArray, n_folds: int, n_repeats: int, seed: int
) -> Ints:
    """Each scan's fold in each repeat, shape (n_repeats, n).

    The split depends on the participants, their groups and the seed alone. A group too small
    for `n_folds` lowers the number of folds to its size, and to no less than two.
    """
    person, stratum = strata(labels, participants)
    smallest = min(len(np.unique(person[labels == group])) for group in np.unique(labels))
    dealt = np.arange(len(stratum)) % max(2, min(n_folds, smallest))
    rng = np.random.default_rng(seed)
    folds = np.empty((n_repeats, len(stratum)), dtype=np.int64)
    for fold in folds:
        fold[np.lexsort((rng.permutation(len(stratum)), stratum))] = dealt
    return folds[:, person]


def leave_one_out(participants: AnyArray) -> Ints:
    """One fold per participant, shape (1, n)."""
    return np.unique(participants, return_inverse=True)[1][np.newaxis]


def splits(fold: Ints) -> Iterator[tuple[Ints, Ints]]:
    """The training and test rows of each fold of one repeat."""
    for number in np.unique(fold):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)
