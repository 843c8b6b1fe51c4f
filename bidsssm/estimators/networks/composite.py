"""The signed centrality of the disease partition, averaged over random halves of the people.

Which minor PC of one group holds the disease is partly chance, and an average evens that out.
"""

import math

import numpy as np

from bidsssm.estimators.networks.graphs import (
    CANDIDATE_COMPONENTS,
    GraphChoice,
    UnsolvedGraphError,
    decompose,
    toward_cases,
)
from bidsssm.estimators.types import Floats, Ints

RESAMPLED_COMPONENTS = 15  # of the whole group, within which each resample is decomposed
# The theory gives 2, where all hubs are linked. The strongest are not, and this allows for that.
_DIAGONAL = 2.5
_FEWEST_DRAWN = 3
_POWER_STEPS = 10
_BISECTIONS = 12
_LEAST_PENALTY = 1e-3


def composite_weights(
    rows: Floats, labels: Ints, choice: GraphChoice, *, resamples: int, seed: int
) -> Floats:
    """(p,) of unit length, for rows (n, p) of cases (1) and controls (0)."""
    components = disease_components(rows, labels, resamples, seed)
    mean = partition_centralities(components, choice).mean(axis=0)
    if not mean.any():
        raise UnsolvedGraphError("no partition has an edge at this sparsity")
    return toward_cases(rows, labels, mean / np.linalg.norm(mean))


def disease_components(rows: Floats, labels: Ints, resamples: int, seed: int) -> Floats:
    """(R, p) in each resample, the one of the cases' first five PCs with the largest t."""
    # In order of their values, so that neither names nor the order of people matter.
    order = np.argsort(np.einsum("ij,ij->i", rows, rows), kind="stable")
    axes = decompose(rows[labels == 1]).components[:RESAMPLED_COMPONENTS]
    scores = rows[order] @ axes.T
    rng = np.random.default_rng(seed)
    case_means, case_squares = _resampled(scores[labels[order] == 1], resamples, rng)
    control_means, control_squares = _resampled(scores[labels[order] == 0], resamples, rng)
    variances, vectors = np.linalg.eigh(case_squares)
    leading = vectors[..., -CANDIDATE_COMPONENTS:]
    differences = np.einsum("rk,rkc->rc", case_means - control_means, leading)
    pooled = np.einsum("rkc,rkc->rc", leading, (case_squares + control_squares) @ leading)
    exists = variances[:, -CANDIDATE_COMPONENTS:] > 1e-10 * variances.max()
    t = exists * differences / np.sqrt(pooled.clip(1e-300))
    best = np.abs(t).argmax(axis=1)
    each = np.arange(resamples)
    return np.sign(t[each, best])[:, np.newaxis] * (leading[each, :, best] @ axes)


def _resampled(scores: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The means (R, k) of random halves of one group, and their sums of squares (R, k, k).

    In a bootstrap, someone who is drawn three times would become a PC, and then the pattern.
    """
    size, axes = scores.shape
    half = max(math.ceil(size / 2), min(size, _FEWEST_DRAWN))
    drawn = rng.permuted(np.tile(np.arange(size) < half, (count, 1)), axis=1).astype(float)
    means = drawn @ scores / half
    products = (scores[:, :, np.newaxis] * scores[:, np.newaxis]).reshape(size, -1)
    squares = (drawn @ products).reshape(count, axes, axes)
    return means, squares - half * means[:, :, np.newaxis] * means[:, np.newaxis]


def partition_centralities(components: Floats, choice: GraphChoice) -> Floats:
    """(R, p) the signed centrality of each PC's partition, without the graphical lasso's solver.

    In order of falling |weight|, each node of such a graph is linked to the first few of all.
    """
    order = np.argsort(-np.abs(components), axis=1)
    sizes = np.take_along_axis(np.abs(components), order, axis=1)
    reach = _reach(sizes, _penalty_shares(sizes, choice))
    is_among_them = reach > np.arange(sizes.shape[1])
    places = reach + (sizes.shape[1] + 1) * np.arange(len(sizes))[:, np.newaxis]
    sums = np.zeros((len(sizes), sizes.shape[1] + 1))
    central = _unit(np.sqrt(reach - is_among_them))
    for _ in range(_POWER_STEPS):
        np.cumsum(central, axis=1, out=sums[:, 1:])
        of_neighbours = sums.take(places) - is_among_them * central
        # Without some of the last step, the vector of a star would swing for ever.
        central = _unit(_unit(of_neighbours) + central / 2)
    centrality = np.empty_like(central)
    np.put_along_axis(centrality, order, central, axis=1)
    return np.copysign(centrality, components)


def _unit(rows: Floats) -> Floats:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-300)[:, np.newaxis]


def _reach(sizes: Floats, shares: Floats) -> Ints:
    """(R, p) how many of the first nodes each node is linked to, itself counted if it is one.

    The lasso of a node on the k before it has a closed form, by Woodbury's identity. It takes in
    node k + 1 once the node's own weight exceeds that one's threshold.
    """
    nodes = np.arange(sizes.shape[1])
    penalty = _DIAGONAL * shares[:, np.newaxis] * sizes[:, :1] * sizes[:, 1:2]
    sums = sizes.cumsum(axis=1) - sizes
    squares = (sizes**2).cumsum(axis=1) - sizes**2
    divisors = (sums + (_DIAGONAL - nodes) * sizes).clip(1e-300)
    thresholds = np.maximum.accumulate((squares + penalty - sums * sizes) / divisors, axis=1)
    # Weights are at most 1, so with these offsets one search serves all rows.
    offsets = 2 * np.arange(len(sizes))[:, np.newaxis]
    starts = sizes.shape[1] * np.arange(len(sizes))[:, np.newaxis]
    thresholds = thresholds.clip(0, 1)
    as_a_leaf = np.searchsorted((offsets + thresholds).ravel(), offsets + sizes) - starts
    as_a_hub = np.searchsorted((offsets - sizes).ravel(), offsets - thresholds) - starts
    return np.where(as_a_hub > nodes, as_a_hub, np.minimum(as_a_leaf, nodes))


def _penalty_shares(sizes: Floats, choice: GraphChoice) -> Floats:
    """(R,) each partition's penalty, as a share of its largest off-diagonal covariance."""
    if choice.sparsity is None:
        return np.full(len(sizes), choice.partition_penalty)
    count = sizes.shape[1]
    wanted = (1 - choice.sparsity) * count * (count - 1)
    logs = np.full(len(sizes), np.log(_LEAST_PENALTY) / 2)
    step = -logs / 2
    for _ in range(_BISECTIONS):
        reach = _reach(sizes, np.exp(logs))
        degrees = (reach - (reach > np.arange(count))).sum(axis=1)
        logs += np.where(degrees > wanted, step, -step)
        step /= 2
    return np.exp(logs)
