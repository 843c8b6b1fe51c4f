"""How firm a sparse logistic model's choice of features is, and what each one adds."""

from typing import NamedTuple

import numpy as np

from bidsssm.estimators.resampling import strata
from bidsssm.estimators.tabular.models import Scaling, learn_scaling
from bidsssm.estimators.tabular.sparse_logistic import Penalty
from bidsssm.estimators.types import AnyArray, Floats, Ints


class ForwardOrder(NamedTuple):
    columns: Ints  # (k,) of the table, in their order of entry
    deviance: Floats  # (k,) once that column and those before it are in
    null_deviance: float


class CorrelatedPair(NamedTuple):
    selected: int
    other: int
    correlation: float


def half_samples(
    labels: Ints, participants: AnyArray, rows: Ints, *, count: int, seed: int
) -> list[Ints]:
    """Subsamples of `rows`, each with the paper's share of a group, 36 of 65, and at least 2."""
    person, stratum = strata(labels[rows], participants[rows])
    members = [np.flatnonzero(stratum == number) for number in np.unique(stratum)]
    rng = np.random.default_rng(seed)
    sizes = [max(2, round(36 / 65 * len(group))) for group in members]
    samples = []
    for _ in range(count):
        drawn = [rng.permutation(group)[:size] for group, size in zip(members, sizes, strict=True)]
        samples.append(rows[np.isin(person, np.concatenate(drawn))])
    return samples


def forward_order(features: Floats, labels: Ints, scaling: Scaling, ridge: float) -> ForwardOrder:
    """Add a model's columns one at a time, each time the one that lowers the deviance most.

    `features` (m, p) and `labels` (m,) are the training rows, and `scaling` is the model's. The
    deviance, -2 log likelihood, is in-sample. Submodels have no L1 penalty but keep the ridge.
    """
    values = scaling.apply(features)
    unpenalised = Penalty("lasso", ridge=ridge)

    def deviance(positions: list[int]) -> float:
        path, intercepts = unpenalised.path(values[:, positions], labels, np.zeros(1))
        logits = values[:, positions] @ path[0] + intercepts[0]
        return float(2 * np.logaddexp(0, (1 - 2 * labels) * logits).sum())

    order: list[int] = []
    deviances = []
    waiting = list(range(values.shape[1]))
    while waiting:
        lowest, best = min((deviance([*order, position]), position) for position in waiting)
        waiting.remove(best)
        order.append(best)
        deviances.append(lowest)
    counts = np.bincount(labels)
    null = -2 * counts @ np.log(counts / len(labels))
    return ForwardOrder(scaling.columns[order], np.array(deviances), float(null))


def correlated_pairs(
    features: Floats, selected: Ints, threshold: float = 0.6
) -> list[CorrelatedPair]:
    """Selected columns of `features` (m, p), each with any column that could stand in for it.

    Pearson's r is taken after imputation, as the model sees the data. Pairs with |r| of at least
    `threshold` are listed once, strongest first; the weakest that the paper blames is 0.627.
    """
    scaling = learn_scaling(features)
    values = scaling.apply(features)
    chosen = np.isin(scaling.columns, selected)
    pairs = []
    for position in np.flatnonzero(chosen):
        r = np.clip(values[:, position] @ values / len(values), -1, 1)
        column = int(scaling.columns[position])
        for other in np.flatnonzero(np.abs(r) >= threshold):
            if other > position or not chosen[other]:
                pairs.append(CorrelatedPair(column, int(scaling.columns[other]), float(r[other])))
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))
