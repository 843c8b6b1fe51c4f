"""Each group's graphs, with their measures and their matrices as tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bidsssm.analyses.prepare.residuals import Prepared
from bidsssm.core.blocks import Table
from bidsssm.core.cohort import Cohort
from bidsssm.estimators.arrays import AnyArray, Floats
from bidsssm.estimators.networks.graphs import (
    CANDIDATE_COMPONENTS,
    Decomposition,
    Network,
    closest_component,
    decompose,
    partition_network,
    separation,
    toward_cases,
    whole_network,
)
from bidsssm.estimators.networks.measures import (
    GraphMeasures,
    graph_measures,
)

_NODE_MEASURES = ("connected", "degree", "centrality", "betweenness", "clustering", "hub_level")


@dataclass(frozen=True, eq=False)
class GroupGraph:
    label: int
    group: str
    component: int | None  # from 0; None for the whole covariance
    decomposition: Decomposition
    network: Network
    measures: GraphMeasures
    weights: Floats  # of the PC that colours it, signed so that cases score higher
    regions: pd.DataFrame  # names and places

    @property
    def key(self) -> str:
        return "" if self.component is None else f"PC{self.component + 1}"

    @property
    def title(self) -> str:
        return f"{self.group} {self.key or 'whole brain'}"

    def node_table(self, measures: GraphMeasures, key: str, title: str) -> Table:
        frame = self.regions.assign(
            weight=self.weights, **{name: getattr(measures, name) for name in _NODE_MEASURES}
        )
        frame["fiedler_rank"] = np.argsort(measures.fiedler_order) + 1
        description = (
            "Measures within the graph's largest connected part. A hub level counts whole SDs by "
            "which degree or eigenvector centrality exceeds its mean."
        )
        return Table(f"nodes{key}", f"Nodes of {title}", description, frame, 0, group=self.group)

    @cached_property
    def nodes(self) -> Table:
        return self.node_table(self.measures, self.key, self.title)

    def matrix(self, key: str, measure: str, values: AnyArray) -> Table:
        names = list(self.regions["region"])
        frame = pd.DataFrame(values.astype(int) if values.dtype == bool else values, columns=names)
        frame.insert(0, "Node", names, allow_duplicates=True)
        sidecar: dict[str, object] = {
            "Measure": key,
            "MeasureDescription": measure,
            "Weighted": values.dtype != bool,
            "Directed": False,
            "ValidDiagonal": False,
            "StorageFormat": "Full",
            "NonNegative": not (values < 0).any(),
        }
        return Table(
            key, self.title, measure, frame, 0, "relmat", self.group, sidecar, nodes=self.nodes
        )

    @cached_property
    def adjacency(self) -> Table:
        return self.matrix(
            f"adjacency{self.key}",
            "1 where the precision is not zero.",
            self.network.graph.adjacency,
        )


def group_graphs(
    prepared: Prepared, cohort: Cohort, sparsity: float | None, leading: int, seed: int
) -> tuple[list[GroupGraph], pd.DataFrame]:
    """The graphs, cases first, and both groups' leading PCs as columns."""
    design, atlas = prepared.design, prepared.data.atlas
    rows, labels = prepared.residuals[design.train], design.labels[design.train]
    regions = pd.DataFrame({"region": prepared.data.regions[0]})
    if atlas is not None:
        centres = pd.DataFrame(
            atlas.centres(), index=atlas.regions, columns=["x_mm", "y_mm", "z_mm"]
        )
        regions = regions.join(centres, on="region")
    graphs, columns = [], dict[str, Floats]()
    for label in (1, 0):
        name, own = cohort.groups[label], decompose(rows[labels == label])
        signed = toward_cases(rows, labels, own.components[:CANDIDATE_COMPONENTS])
        columns |= {f"{name} PC{number + 1}": weights for number, weights in enumerate(signed)}
        best = int(separation(rows, labels, signed).argmax())
        for component in (None, *sorted({*range(min(leading, len(signed))), best})):
            network = (
                whole_network(own, sparsity)
                if component is None
                else partition_network(own, component, sparsity)
            )
            adjacency = network.graph.adjacency
            weights = signed[
                closest_component(adjacency, signed) if component is None else component
            ]
            graphs.append(
                GroupGraph(
                    label,
                    name,
                    component,
                    own,
                    network,
                    graph_measures(adjacency, seed),
                    weights,
                    regions,
                )
            )
    return graphs, pd.DataFrame(columns)
