"""How often each edge appears, over resamples of one group and a path of penalties in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from bidsssm.estimators.networks.glasso import PathSolver
from bidsssm.estimators.networks.graph_measures import (
    centrality_correlations,
    connected_sparsity,
    eigenvector_centrality,
)
from bidsssm.estimators.networks.graphs import (
    Decomposition,
    decompose,
    partition_covariance,
)
from bidsssm.estimators.networks.penalty import sparsity_of, sparsity_path
from bidsssm.estimators.types import Bools, Floats, Ints

# The paper's bands for its disease partition: lower sparsity, and high sparsity.
Bands: TypeAlias = tuple[tuple[float, float], ...]
BANDS: Bands = ((0.85, 0.92), (0.92, 0.95))
COMPOSITE_FREQUENCY = 0.95
_SPACING = 0.0125
_FINE_SPACING = 0.001
MAIN_HUBS = 3


@dataclass(frozen=True)
class Band:
    """The graphs with `lowest` <= whole sparsity < `highest`.

    The paper pools all graphs. Here each resample weighs the same, however many of its
    penalties fall in the band.
    """

    lowest: float
    highest: float
    frequency: Floats  # (p, p); NaN if no graph fell in the band
    mean_centrality: Floats  # (p,); likewise
    graphs: int
    resamples: int  # that have a graph in the band
    composite: Bools | None  # (p, p) edges of frequency >= 95%; None if most resamples missed it


@dataclass(frozen=True)
class NetworkBootstrap:
    """The bands, and one entry for each of the m fits. A failed fit has NaN for its measures."""

    resamples: int
    bands: tuple[Band, ...]
    resample: Ints  # (m,)
    penalty: Floats  # (m,)
    converged: Bools  # (m,)
    whole_sparsity: Floats  # (m,)
    connected_sparsity: Floats  # (m,)
    absolute_correlation: Floats  # (m, k) of centrality with each pattern's absolute weights
    signed_correlation: Floats  # (m, k) of centrality, given the pattern's signs, with the pattern
    centrality: Floats  # (m, p)

    def hub_frequency(self, sparsity: float) -> Floats:
        """(p,) how often a node is among the most central, in each resample's nearest graph."""
        gaps = np.nan_to_num(np.abs(self.whole_sparsity - sparsity), nan=np.inf)
        order = np.lexsort((gaps, self.resample))
        _, first_of_each = np.unique(self.resample[order], return_index=True)
        nearest = order[first_of_each]
        central = self.centrality[nearest[self.converged[nearest]]].round(10)
        # Nodes that tie share the places.
        last = np.sort(central, axis=1)[:, -min(MAIN_HUBS, central.shape[1]), np.newaxis]
        above = central > last
        tied = central == last
        places = (MAIN_HUBS - above.sum(axis=1)) / tied.sum(axis=1)
        return (above + tied * places[:, np.newaxis].clip(max=1)).mean(axis=0)

    @property
    def failures(self) -> int:
        return int((~self.converged).sum())


class PathFit(NamedTuple):
    """One graph of a path. A failed fit has NaN for its measures."""

    penalty: float
    converged: bool
    whole_sparsity: float
    connected_sparsity: float
    absolute_correlation: Floats
    signed_correlation: Floats
    centrality: Floats
    edges: Ints  # positions in the flattened adjacency matrix


def resampled_path(
    rows: Floats, patterns: Floats, like: Floats | None, drawn: Ints, bands: Bands = BANDS
) -> list[PathFit]:
    """Estimate the graphs of one group's rows (n, p) afresh, from the rows `drawn`.

    With `like`, a PC (p,), the graphs are those of its partition. The PCA is then repeated, and
    the PC most nearly parallel to it is taken. The paper holds the PC fixed, which cannot show
    stability: see `fixed_component_network`. Centrality is correlated with the `patterns` (k, p).
    """
    group = decompose(rows[drawn])
    if like is None:
        return _path(group.covariance, patterns, _SPACING, bands)
    matched = int(np.abs(group.components @ like).argmax())
    return _path(partition_covariance(group, matched), patterns, _SPACING, bands)


def fixed_component_network(
    group: Decomposition,
    component: int,
    patterns: Floats,
    bands: Bands = BANDS,
) -> NetworkBootstrap:
    """The paper's bootstrap of a partition, in which the PC is held fixed. Descriptive only.

    Resampling the scores on a fixed PC only rescales l v v', which is the same as changing the
    penalty. Every resample therefore lies on one path, and that path is followed once, finely.
    Pure noise gives as large a composite as a real pattern does.
    """
    path = _path(partition_covariance(group, component), patterns, _FINE_SPACING, bands)
    return tally([path], bands)


def _path(covariance: Floats, patterns: Floats, spacing: float, bands: Bands) -> list[PathFit]:
    lowest = min(lower for lower, _ in bands)
    graphs = list(sparsity_path(PathSolver(covariance), lowest, spacing))
    adjacencies = [graph.adjacency & graph.converged for graph in graphs]
    centrality, connected = map(
        np.array, zip(*map(eigenvector_centrality, adjacencies), strict=True)
    )
    absolute, signed = centrality_correlations(centrality, connected, patterns)
    return [
        PathFit(
            penalty=graph.penalty,
            converged=graph.converged,
            whole_sparsity=sparsity_of(graph.edges, len(covariance)) if graph.converged else np.nan,
            connected_sparsity=connected_sparsity(adjacency, connected[at]),
            absolute_correlation=absolute[at],
            signed_correlation=signed[at],
            centrality=centrality[at],
            edges=np.flatnonzero(adjacency).astype(np.int32),
        )
        for at, (graph, adjacency) in enumerate(zip(graphs, adjacencies, strict=True))
    ]


def tally(paths: Sequence[list[PathFit]], bands: Bands = BANDS) -> NetworkBootstrap:
    """Of one path for each resample. The last of its bands spans all that are asked for."""
    widest = (min(lowest for lowest, _ in bands), max(highest for _, highest in bands))
    bands = (*(band for band in dict.fromkeys(bands) if band != widest), widest)
    fits = [fit for path in paths for fit in path]
    return NetworkBootstrap(
        resamples=len(paths),
        bands=tuple(_band(paths, lowest, highest) for lowest, highest in bands),
        resample=np.repeat(np.arange(len(paths)), [len(path) for path in paths]),
        penalty=np.array([fit.penalty for fit in fits]),
        converged=np.array([fit.converged for fit in fits]),
        whole_sparsity=np.array([fit.whole_sparsity for fit in fits]),
        connected_sparsity=np.array([fit.connected_sparsity for fit in fits]),
        absolute_correlation=np.array([fit.absolute_correlation for fit in fits]),
        signed_correlation=np.array([fit.signed_correlation for fit in fits]),
        centrality=np.array([fit.centrality for fit in fits]),
    )


def _band(paths: Sequence[list[PathFit]], lowest: float, highest: float) -> Band:
    nodes = len(paths[0][0].centrality)
    inside = []
    for path in paths:
        in_band = [fit for fit in path if lowest <= fit.whole_sparsity < highest]
        if in_band:
            inside.append(in_band)
    edges = np.zeros(nodes**2)
    centrality = np.zeros(nodes)
    for in_band in inside:
        for fit in in_band:
            edges[fit.edges] += 1 / len(in_band)
            centrality += fit.centrality / len(in_band)
    count = len(inside) or np.nan
    frequency = edges.reshape(nodes, nodes) / count
    composite = None
    if 2 * len(inside) >= len(paths):
        composite = frequency.round(12) >= COMPOSITE_FREQUENCY
    return Band(
        lowest=lowest,
        highest=highest,
        frequency=frequency,
        mean_centrality=centrality / count,
        graphs=sum(map(len, inside)),
        resamples=len(inside),
        composite=composite,
    )
