"""The tables and figures of each group's graphs."""

import numpy as np
import pandas as pd

from bidsssm.analyses.methods.network.graphs import GroupGraph
from bidsssm.analyses.tell.wording import counted
from bidsssm.core.blocks import Block, GraphView, Section, Table
from bidsssm.core.result import Account
from bidsssm.estimators.networks.measures import (
    centrality_correlations,
    edge_kinds,
)

_MAIN_HUBS = 3
_GRAPH_MEASURES = (
    "whole_sparsity",
    "connected_sparsity",
    "mean_clustering",
    "path_length",
    "small_worldness",
)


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
