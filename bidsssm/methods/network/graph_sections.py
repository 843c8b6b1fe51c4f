"""The measures, pictures and hubs of each group's graphs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bidsssm.estimators.networks.bootstrap import MAIN_HUBS, NetworkBootstrap
from bidsssm.estimators.networks.graph_measures import GLOBAL_MEASURES, edge_kinds
from bidsssm.methods.network.analysis import NetworkDetails
from bidsssm.methods.network.graph_tables import GraphTables
from bidsssm.methods.network.group_graphs import GroupGraph
from bidsssm.methods.network.network_themes import GRAPHS, STRUCTURE
from bidsssm.methods.network.settings import NetworkSettings
from bidsssm.report.parts import (
    Block,
    GraphView,
    ReportPart,
    ResultTable,
    Section,
)
from bidsssm.report.themes import TABLE_OF_A_METHOD, TABLE_OF_DETAILS
from bidsssm.report.wording import counted

_MOST_LABELLED = 6


def bootstrap_of(graph: GroupGraph, details: NetworkDetails) -> NetworkBootstrap | None:
    """The graph's bootstrap that repeats the PCA, if it has one."""
    for resampled in details.resampled:
        if resampled.graph.title == graph.title and not resampled.is_fixed:
            return resampled.run
    return None


def graphs_part(
    everything: list[GraphTables], details: NetworkDetails, settings: NetworkSettings
) -> ReportPart:
    """The sections on the graphs that converged, and warnings of the others."""
    graphs = [graph for graph in everything if graph.network.graph.converged]
    disease = everything[details.graphs.index(details.disease)]
    warnings = [
        f"The graphical lasso failed for {graph.title} (optimality residual "
        f"{graph.network.graph.residual:.2g}), so that graph is not reported."
        for graph in everything
        if graph not in graphs
    ]
    warnings += [
        f"{graph.title} cannot reach a sparsity of {settings.sparsity:.1%}; the nearest is "
        f"{graph.measures.whole_sparsity:.1%}, with {counted(graph.measures.edges, 'edge')}."
        for graph in graphs
        if not graph.network.reached
    ]
    warnings += [
        f"The graph of {graph.title} falls into separate parts. Centrality and the other measures "
        f"are of the largest, which has {graph.measures.connected.sum()} of the "
        f"{graph.measures.linked} regions that have an edge. A lower `sparsity` may join them."
        for graph in graphs
        if graph.measures.connected.sum() < graph.measures.linked
    ]
    tests = (
        "Whole-brain graphs of the two groups. p is two-sided, from permuting the groups after "
        "taking out each one's mean, and is not corrected for the number of measures."
    )
    compared = _with_reported_measures(details.group_tests, everything)
    if any(graph.measures.is_star for graph in graphs if not graph.key) and len(compared):
        compared = compared[compared["measure"] != "small_worldness"]
    blocks: list[Block] = [
        _measures_table(graphs),
        ResultTable("graphtests", "Graph measures between the groups", tests, compared),
        _correlations(details.centrality),
    ]
    main: list[Block] = []
    for graph in graphs:
        partial = graph.matrix(
            f"partialcorrelation{graph.key}",
            "Shrunk by the penalty.",
            graph.network.graph.partial_correlation,
        )
        blocks += [graph.nodes, graph.adjacency, partial]
        view = GraphView(
            "brain",
            graph.title,
            _legend_of_nodes(graph),
            (graph.adjacency,),
            graph.nodes,
            note=_note(graph),
            theme=GRAPHS if details.is_in_the_manuscript(graph) else None,
        )
        if graph is disease:
            main.append(view)
        else:
            blocks.append(view)
    structure: list[Block] = []
    for graph in graphs:
        if graph is disease or not graph.key:
            structure += _structure_views(graph)
    sections = [
        Section("The disease partition", main, is_main=True),
        Section("Graphs", blocks),
        Section("Structure", structure),
        Section("Hubs", _hubs(graphs, disease, details, settings.trace)),
    ]
    return ReportPart(warnings=warnings, sections=sections)


def _legend_of_nodes(graph: GraphTables) -> str:
    component = "that PC" if graph.key else "the PC that its centrality resembles most"
    return (
        f"A node's size is its eigenvector centrality, and its colour the weight in {component}: "
        "red is positive, and blue negative."
    )


def _note(graph: GraphTables) -> str:
    measures = graph.measures
    return (
        f"{graph.title}: {counted(measures.edges, 'edge')} on {measures.linked} regions, "
        f"sparsity {measures.whole_sparsity:.1%}"
    )


def _with_reported_measures(tests: pd.DataFrame, graphs: list[GraphTables]) -> pd.DataFrame:
    """The permutations estimate each measure more roughly, and a report must give one value."""
    if tests.empty:
        return tests
    whole = {graph.label: graph.measures for graph in graphs if not graph.key}
    cases, controls = (
        [getattr(whole[label], name) for name in tests["measure"]] for label in (1, 0)
    )
    return tests.assign(cases=cases, controls=controls)


def _structure_views(graph: GraphTables) -> list[GraphView]:
    kinds = edge_kinds(graph.network.graph.adjacency, graph.measures.centrality_z, graph.weights)
    meaning = (
        "0 none; 1 neither end central; 2 one; both central and 3 positive, 4 negative or 5 "
        "opposite."
    )
    edges = (graph.matrix(f"edgekind{graph.key}", meaning, kinds),)
    central = "A node is central when its centrality is an SD above the mean; signs are the PC's."
    modules = f"The Fiedler order brings modules together, and the main hubs are named. {central}"
    on_a_ring = f"{_legend_of_nodes(graph)} {central}"
    hubs = tuple(graph.measures.hubs[:_MOST_LABELLED].tolist())
    orders = GraphView("orders", f"{graph.title}, adjacency", modules, edges, graph.nodes, hubs)
    return [
        GraphView("ring", f"{graph.title}, on a ring", on_a_ring, edges, graph.nodes),
        replace(orders, note=_note(graph), theme=STRUCTURE if graph.label else None),
    ]


def _measures_table(graphs: list[GraphTables]) -> ResultTable:
    frame = pd.DataFrame(
        {
            "group": graph.group,
            "graph": graph.key or "whole",
            "variance_percent": 100
            * (1 if graph.component is None else graph.decomposition.shares[graph.component]),
            "edges": graph.measures.edges,
            "nodes": graph.measures.connected.sum(),
            **{name: getattr(graph.measures, name) for name in GLOBAL_MEASURES},
            "penalty": graph.network.graph.penalty,
            "optimality_residual": graph.network.graph.residual,
        }
        for graph in graphs
    )
    description = (
        "Edges and whole sparsity are of all regions. Nodes and the other measures are of the "
        "largest connected part. Sparsity is the share of possible edges that is absent. "
        "Small-worldness is against random graphs of the same size. It is not given for a "
        "star-shaped graph, where one node links to most others and so makes it high."
    )
    frame["small_worldness"] = frame["small_worldness"].mask(
        np.array([graph.measures.is_star for graph in graphs])
    )
    return ResultTable(
        "graphs",
        "Graph measures",
        description,
        frame,
        display=frame.iloc[:, :-2],
        manuscript=TABLE_OF_A_METHOD,
    )


def _r_text(r: float, by_construction: bool) -> str:
    if by_construction:
        return f"({r:.2f})"
    return "–" if np.isnan(r) else f"{r:z.2f}"


def _correlations(frame: pd.DataFrame) -> ResultTable:
    pairs = zip(frame["r_absolute"], frame["by_construction"], strict=True)
    words = [_r_text(r, by_construction) for r, by_construction in pairs]
    graphs = pd.Index(frame["graph"].unique(), name="graph")
    display = pd.DataFrame(
        np.reshape(words, (len(graphs), -1)), graphs, frame["pc"].unique()
    ).reset_index()
    description = (
        "Pearson's r of centrality with each PC's absolute weights, over the connected nodes. A "
        "partition's graph is made from its own PC, so the values in brackets are high by "
        "construction and are not evidence. Nor is the file's signed r, whose signs are shared."
    )
    return ResultTable(
        "centrality", "Centrality against the PCs", description, frame, display=display
    )


def _hubs(
    graphs: list[GraphTables], disease: GraphTables, details: NetworkDetails, trace: tuple[str, ...]
) -> list[Block]:
    names = disease.regions["region"].to_numpy()
    rows = []
    for graph in graphs:
        strength = np.abs(graph.network.graph.partial_correlation) * graph.network.graph.adjacency
        run = bootstrap_of(graph, details)
        frequency = (
            run.hub_frequency(graph.measures.whole_sparsity) if run else np.full(len(names), np.nan)
        )
        for rank, hub in enumerate(graph.measures.hubs, start=1):
            degree = graph.measures.degree[hub]
            linked = names[np.argsort(-strength[hub], kind="stable")[:degree]]
            rows.append(
                {
                    "graph": graph.title,
                    "rank": rank,
                    "hub": names[hub],
                    "degree": degree,
                    "centrality": graph.measures.centrality[hub],
                    "bootstrap_frequency": frequency[hub],
                    "linked_to": ", ".join(linked),
                }
            )
    if not rows:
        return ["No node stands out as a hub."]
    frame = pd.DataFrame(rows)
    display = frame[frame["rank"] <= MAIN_HUBS].drop(columns="rank")
    display = display.assign(linked_to=display["linked_to"].str.split(", ").str[:3].str.join(", "))
    description = "Each graph's most central hubs and their strongest links; the file has them all."
    if frame["bootstrap_frequency"].notna().any():
        description += (
            f" The frequency is how often a hub is among the {MAIN_HUBS} most central nodes of a "
            "resample's graph of the nearest sparsity."
        )
    blocks: list[Block] = [
        ResultTable(
            "hubs", "Hubs", description, frame, 40, display=display, manuscript=TABLE_OF_DETAILS
        )
    ]
    for graph in graphs:
        hubs = graph.traced(graph.measures, trace)
        is_drawn = graph is disease or (graph.label and not graph.key)
        if is_drawn and len(hubs):
            which = "the chosen regions" if trace else "the most central hubs"
            caption = f"The links of {which}, each in its own colour."
            title = f"Paths of the main hubs of {graph.title}"
            blocks.append(GraphView("brain", title, caption, (graph.adjacency,), graph.nodes, hubs))
    return blocks
