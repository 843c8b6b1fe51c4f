"""A graph's nodes and matrices, as the tables that are written and drawn."""

from functools import cached_property

import numpy as np
import pandas as pd

from bidsssm.core.features import matching
from bidsssm.estimators.networks.bootstrap import MAIN_HUBS
from bidsssm.estimators.networks.graph_measures import GraphMeasures
from bidsssm.estimators.types import AnyArray
from bidsssm.methods.network.group_graphs import GroupGraph
from bidsssm.report.parts import (
    ResultTable,
)

_NODE_MEASURES = ("connected", "degree", "centrality", "betweenness", "clustering", "hub_level")


class GraphTables(GroupGraph):
    """A graph with its nodes and matrices as tables."""

    def node_table(self, measures: GraphMeasures, key: str, title: str) -> ResultTable:
        frame = self.regions.assign(
            weight=self.weights, **{name: getattr(measures, name) for name in _NODE_MEASURES}
        )
        is_in_another_part = ~measures.connected & (measures.degree > 0)
        frame.loc[is_in_another_part, ["betweenness", "clustering"]] = np.nan
        frame["fiedler_rank"] = np.argsort(measures.fiedler_order) + 1
        description = (
            "Measures within the graph's largest connected part. A hub level counts whole SDs by "
            "which degree or eigenvector centrality exceeds its mean."
        )
        return ResultTable(
            f"nodes{key}", f"Nodes of {title}", description, frame, 0, group=self.group
        )

    @cached_property
    def nodes(self) -> ResultTable:
        return self.node_table(self.measures, self.key, self.title)

    def traced(self, measures: GraphMeasures, trace: tuple[str, ...]) -> tuple[int, ...]:
        """The nodes whose links are coloured: those that `trace` names, or else the main hubs."""
        if not trace:
            return tuple(measures.hubs[:MAIN_HUBS].tolist())
        return tuple(np.flatnonzero(matching(list(self.regions["region"]), trace)).tolist())

    def matrix(self, key: str, measure: str, values: AnyArray) -> ResultTable:
        """`values` (regions, regions) as a BIDS relationship matrix, which `measure` describes."""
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
        return ResultTable(
            key, self.title, measure, frame, 0, "relmat", self.group, sidecar, nodes=self.nodes
        )

    @cached_property
    def adjacency(self) -> ResultTable:
        return self.matrix(
            f"adjacency{self.key}",
            "1 where the precision is not zero.",
            self.network.graph.adjacency,
        )
