"""Each group's graphs, their measures, and how well their patterns separate the groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bidsssm.analyses.preparation import Prepared
from bidsssm.analyses.scan_checks import declined
from bidsssm.analyses.wording import counted
from bidsssm.core.blocks import Block, GraphView, Section, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.result import Account
from bidsssm.estimators.arrays import AnyArray, Floats
from bidsssm.estimators.graph_measures import (
    GraphMeasures,
    centrality_correlations,
    edge_kinds,
    graph_measures,
)
from bidsssm.estimators.networks import (
    CANDIDATE_COMPONENTS,
    Decomposition,
    Network,
    closest_component,
    decompose,
    partition_network,
    separation,
    signed_centrality,
    toward_cases,
    whole_network,
)
from bidsssm.estimators.profiles import fill_missing
from bidsssm.estimators.roc import auc
from bidsssm.estimators.statistics import student_p

_MAIN_HUBS = 3
_NODE_MEASURES = ("connected", "degree", "centrality", "betweenness", "clustering", "hub_level")
_GRAPH_MEASURES = (
    "whole_sparsity",
    "connected_sparsity",
    "mean_clustering",
    "path_length",
    "small_worldness",
)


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


def graphs_account(
    everything: list[GroupGraph],
    disease: GroupGraph,
    components: pd.DataFrame,
    sparsity: float | None,
) -> Account:
    graphs = [graph for graph in everything if graph.network.graph.converged]
    warnings = [
        f"The graphical lasso failed for {graph.title} (optimality residual "
        f"{graph.network.graph.residual:.2g}), so that graph is not reported."
        for graph in everything
        if graph not in graphs
    ]
    warnings += [
        f"{graph.title} cannot reach a sparsity of {sparsity:.1%}; the nearest is "
        f"{graph.measures.whole_sparsity:.1%}, with {counted(graph.measures.edges, 'edge')}."
        for graph in graphs
        if not graph.network.reached
    ]
    blocks: list[Block] = [_measures_table(graphs), _correlations(graphs, components)]
    glass = "A node's size is its eigenvector centrality, and its colour the weight in"
    for graph in graphs:
        colour = "that PC" if graph.key else "the PC that its centrality resembles most"
        partial = graph.matrix(
            f"partialcorrelation{graph.key}",
            "Shrunk by the penalty.",
            graph.network.graph.partial_correlation,
        )
        blocks += [graph.nodes, graph.adjacency, partial]
        blocks.append(
            GraphView("brain", graph.title, f"{glass} {colour}.", (graph.adjacency,), graph.nodes)
        )
    details: list[Block] = []
    for graph in (graph for graph in graphs if graph is disease or not graph.key):
        kinds = edge_kinds(
            graph.network.graph.adjacency, graph.measures.centrality_z, graph.weights
        )
        meaning = (
            "0 none; 1 neither end central; 2 one; both central and 3 positive, 4 negative or 5 "
            "opposite."
        )
        table = graph.matrix(f"edgekind{graph.key}", meaning, kinds)
        central = (
            "A node is central when its centrality is an SD above the mean; signs are the PC's."
        )
        details.append(
            GraphView("ring", f"{graph.title}, on a ring", central, (table,), graph.nodes)
        )
        details.append(
            GraphView(
                "orders",
                f"{graph.title}, adjacency",
                f"The Fiedler order brings modules together. {central}",
                (table,),
                graph.nodes,
            )
        )
    sections = [
        Section("Graphs", blocks),
        Section("Structure", details),
        Section("Hubs", _hubs(graphs, disease)),
    ]
    return Account(warnings=warnings, sections=sections)


def _measures_table(graphs: list[GroupGraph]) -> Table:
    frame = pd.DataFrame(
        {
            "group": graph.group,
            "graph": graph.key or "whole",
            "variance_percent": 100
            * (1 if graph.component is None else graph.decomposition.shares[graph.component]),
            "edges": graph.measures.edges,
            "nodes": graph.measures.connected.sum(),
            **{name: getattr(graph.measures, name) for name in _GRAPH_MEASURES},
            "penalty": graph.network.graph.penalty,
            "optimality_residual": graph.network.graph.residual,
        }
        for graph in graphs
    )
    description = (
        "Sparsity is the share of possible edges that is absent, among all regions and among the "
        "connected ones. Small-worldness is against random graphs of the same size."
    )
    return Table("graphs", "Graph measures", description, frame, display=frame.iloc[:, :-2])


def _correlations(graphs: list[GroupGraph], components: pd.DataFrame) -> Table:
    rows = []
    for graph in graphs:
        both = centrality_correlations(
            graph.measures.centrality, graph.measures.connected, components.to_numpy().T
        )
        for name, absolute, signed in zip(components, *both, strict=True):
            own = name == graph.title
            rows.append(
                {
                    "graph": graph.title,
                    "pc": name,
                    "r_absolute": absolute,
                    "r_signed": signed,
                    "by_construction": own,
                }
            )
    frame = pd.DataFrame(rows)
    words = [
        f"({r:.2f})" if own else "–" if np.isnan(r) else f"{r:z.2f}"
        for r, own in zip(frame["r_absolute"], frame["by_construction"], strict=True)
    ]
    display = pd.DataFrame(np.reshape(words, (len(graphs), -1)), columns=components.columns)
    display.insert(0, "graph", [graph.title for graph in graphs])
    description = (
        "Pearson's r of centrality with each PC's absolute weights, over the connected nodes. A "
        "partition's graph is made from its own PC, so the values in brackets are high by "
        "construction and are not evidence. Nor is the file's signed r, whose signs are shared."
    )
    return Table("centrality", "Centrality against the PCs", description, frame, display=display)


def _hubs(graphs: list[GroupGraph], disease: GroupGraph) -> list[Block]:
    names, rows = disease.regions["region"].to_numpy(), []
    for graph in graphs:
        strength = np.abs(graph.network.graph.partial_correlation) * graph.network.graph.adjacency
        for rank, hub in enumerate(graph.measures.hubs, start=1):
            degree = graph.measures.degree[hub]
            linked = names[np.argsort(-strength[hub], kind="stable")[:degree]]
            row = {"graph": graph.title, "rank": rank, "hub": names[hub], "degree": degree}
            rows.append(
                row | {"centrality": graph.measures.centrality[hub], "linked_to": ", ".join(linked)}
            )
    if not rows:
        return ["No node stands out as a hub."]
    frame = pd.DataFrame(rows)
    display = frame[frame["rank"] <= _MAIN_HUBS].drop(columns="rank")
    display = display.assign(linked_to=display["linked_to"].str.split(", ").str[:3].str.join(", "))
    description = (
        "Each graph's most central hubs, and their strongest links. The file has them all."
    )
    blocks: list[Block] = [Table("hubs", "Hubs", description, frame, 40, display=display)]
    for graph in (graph for graph in graphs if graph is disease or (graph.label and not graph.key)):
        if len(hubs := graph.measures.hubs[:_MAIN_HUBS]):
            caption = "The links of the most central hubs, each in its own colour."
            title = f"Paths of the main hubs of {graph.title}"
            blocks.append(
                GraphView(
                    "brain", title, caption, (graph.adjacency,), graph.nodes, tuple(hubs.tolist())
                )
            )
    return blocks


def separation_section(
    graphs: list[GroupGraph],
    components: pd.DataFrame,
    composites: dict[str, Floats],
    prepared: Prepared,
    cohort: Cohort,
) -> Section:
    patterns = {name: column.to_numpy() for name, column in components.items()}
    patterns |= {
        f"{graph.title}, signed centrality": signed_centrality(
            graph.network.graph.adjacency, graph.weights
        )
        for graph in graphs
        if graph.network.graph.converged
    }
    data, typical = prepared.data, prepared.checks.typical
    rows = np.array([prepared.transform(fill_missing(scan, typical)) for scan in data.values])
    sets = {
        "apparent": cohort.deriving,
        "prospective": cohort.independent & ~declined(prepared.checks, data),
    }
    results = []
    for name, weights in (patterns | composites).items():
        row: dict[str, object] = {
            "pattern": name,
            "note": None if weights.any() else "no stable edge",
        }
        scores = rows @ toward_cases(rows[cohort.deriving], cohort.labels[cohort.deriving], weights)
        for kind, among in sets.items():
            case = cohort.labels[among] == 1
            if weights.any() and min(case.sum(), (~case).sum()) > 1:
                row |= {
                    f"auc_{kind}": float(auc(scores[among], case)),
                    f"p_{kind}": student_p(scores[among, None], case)[0],
                }
        results.append(row)
    frame = pd.DataFrame(results)
    description = (
        "AUC and Student's t-test of each pattern's scores. Apparent figures are in sample, with "
        "the sign chosen to suit them, and flatter. Only the analysis's own pattern is "
        "cross-validated."
    )
    frame = frame[[*frame.columns.drop("note"), "note"]]
    return Section(
        "Other patterns",
        [Table("separation", "How well they separate the groups", description, frame, 40)],
    )
