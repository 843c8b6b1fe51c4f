"""The tables and figures of each group's graphs."""

import re

import numpy as np
import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.networks.bootstrap import MAIN_HUBS, NetworkBootstrap
from bidsssm.estimators.networks.graph_measures import GLOBAL_MEASURES, edge_kinds
from bidsssm.estimators.networks.graphs import CANDIDATE_COMPONENTS, PARTITION_PENALTY
from bidsssm.methods.network.analysis import NetworkDetails
from bidsssm.methods.network.bootstrap_report import bootstrap_part
from bidsssm.methods.network.graph_tables import GraphTables
from bidsssm.methods.network.group_graphs import GroupGraph
from bidsssm.methods.network.settings import NetworkSettings
from bidsssm.report.parts import (
    Block,
    Chart,
    GraphView,
    Panel,
    ReportPart,
    ResultMap,
    ResultTable,
    Section,
    section_of,
)
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.pattern import maps_side_by_side, pattern_part, standardised
from bidsssm.report.sections.performance_tables import validated_findings
from bidsssm.report.wording import counted, joined


def describe(result: AnalysisResult[NetworkDetails], settings: NetworkSettings) -> ReportPart:
    details, cases = result.details, result.model.groups[1]
    graphs, disease = [GraphTables(**vars(graph)) for graph in details.graphs], details.disease
    choice = (
        f"at a sparsity of {100 * settings.sparsity:g}%"
        if settings.sparsity
        else "at the largest penalty that kept the whole-brain graph connected, and for a "
        f"partition at {PARTITION_PENALTY:g} of its largest off-diagonal covariance"
    )
    methods = (
        "Each group's regional values were log-transformed, double-centred and decomposed by PCA. "
        "Graphs of the whole covariance and of single components (partitions) were estimated by "
        f"the graphical lasso [@Friedman2008], {choice} [@Spetsieris2021]. "
        "The pattern is the eigenvector centrality of "
        f"the partition of the PC, among the first {CANDIDATE_COMPONENTS} of {cases}, that "
        f"best separated the groups ({disease.key}), with that PC's signs."
    )
    summary = (
        f"The pattern is the signed centrality of the partition of {disease.key} of {cases}, which "
        "has "
        f"{disease.measures.edges} edges on {disease.measures.connected.sum()} regions."
    )
    if run := _run_of(disease, details):
        stable, frequency = (
            run.bands[-1].composite,
            run.hub_frequency(disease.measures.whole_sparsity),
        )
        count = 0 if stable is None else int(stable.sum()) // 2
        hubs = [
            f"{disease.regions['region'][at]} ({frequency[at]:.0%})"
            for at in disease.measures.hubs[:MAIN_HUBS]
        ]
        summary += (
            f" {counted(count, 'edge') if count else 'No edge'} of it "
            f"{'are' if count > 1 else 'is'} stable over the bootstrap."
        )
        if hubs:
            summary += (
                " Its main hubs, with the share of resamples in which they are that again, are "
                f"{joined(hubs)}."
            )
    description = (
        "AUC and t-test (paired in a paired design) of each pattern's scores. Apparent figures "
        "are in sample, with the sign chosen to suit them, and flatter. Only the analysis's own "
        "pattern is cross-validated."
    )
    frame = details.separation.copy()
    frame["note"] = frame.pop("has_edges").map({True: None, False: "no stable edge"})
    own = (
        ReportPart(summary=[summary], methods=[methods])
        + pattern_part(result, slices_only=True)
        + _graphs(graphs, details, settings.sparsity)
        + _maps(result)
        + bootstrap_part(graphs, details, settings.bootstraps)
        + section_of(
            "Other patterns",
            [
                ResultTable(
                    "separation", "How well they separate the groups", description, frame, 40
                )
            ],
        )
    )
    learnt = "the mean profile, the PCA, the choice of the disease PC, its graph"
    return framed(
        result, settings, findings=validated_findings(result, settings, learnt), particular=own
    )


def _run_of(graph: GroupGraph, details: NetworkDetails) -> NetworkBootstrap | None:
    return next(
        (
            one.run
            for one in details.resampled
            if one.graph.title == graph.title and not one.is_fixed
        ),
        None,
    )


def _maps(result: AnalysisResult[NetworkDetails]) -> ReportPart:
    details = result.details
    graphs = [graph for graph in details.graphs if graph.network.graph.converged]
    partitions = [graph for graph in graphs if graph.key]
    components = {
        graph.title: ResultMap(
            graph.key.lower(), f"{graph.title}, z-scored.", standardised(graph.weights), graph.group
        )
        for graph in partitions
    }
    centralities = {}
    for graph in graphs:
        signed = np.copysign(graph.measures.centrality, graph.weights)
        description = f"Signed eigenvector centrality of {graph.title}, over its RMS."
        centralities[graph.title] = ResultMap(
            f"centrality{graph.key}",
            description,
            signed / (np.sqrt((signed**2).mean()) or 1),
            graph.group,
        )
    weights = details.components.set_axis(pd.Index(details.disease.regions["region"])).reset_index()
    cases, controls = (
        details.components.filter(regex=rf"^{re.escape(name)} PC\d$")
        for name in result.model.groups[::-1]
    )
    across = details.components.corr().loc[cases.columns, controls.columns].reset_index(names="pc")
    frame = pd.concat(
        pd.DataFrame(
            {
                "graph": graph.title,
                "region": graph.regions["region"],
                "weight": graph.weights,
                "degree": graph.measures.degree,
            }
        )
        for graph in graphs
        if graph.label
    )
    caption = "Each point is a region. A partition's degree follows its own PC by construction."
    degrees = ResultTable("degrees", "Degree and PC weight", caption, frame, 0)
    panels = tuple(
        Panel(
            "points",
            degrees,
            "weight",
            "degree",
            "PC weight",
            "Degree",
            where={"graph": name},
            title=name,
        )
        for name in frame["graph"].unique()
    )
    return section_of(
        "Components and centrality",
        [
            *maps_side_by_side(
                "Each group's components", "The regional PCs that have a graph.", components, result
            ),
            ResultTable(
                "pcs",
                "Components",
                "Each group's leading PCs, signed so that cases score higher.",
                weights,
                0,
            ),
            ResultTable(
                "pccorrelations",
                "Components across the groups",
                "Pearson's r of the weights, over the regions.",
                across,
            ),
            *maps_side_by_side(
                "Signed centrality",
                "Each graph's eigenvector centrality, with the signs of its PC.",
                centralities,
                result,
            ),
            Chart("Degree against PC weight", caption, panels),
        ],
    )


def _graphs(
    everything: list[GraphTables], details: NetworkDetails, sparsity: float | None
) -> ReportPart:
    graphs = [graph for graph in everything if graph.network.graph.converged]
    disease = everything[details.graphs.index(details.disease)]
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
    tests = (
        "Whole-brain graphs of the two groups. p is two-sided, from permuting the groups after "
        "taking "
        "out each one's mean, and is not corrected for the number of measures."
    )
    compared = details.group_tests
    if any(graph.measures.is_star for graph in graphs if not graph.key) and len(compared):
        compared = compared[compared["measure"] != "small_worldness"]
    blocks: list[Block] = [
        _measures_table(graphs),
        ResultTable("graphtests", "Graph measures between the groups", tests, compared),
        _correlations(details.centrality),
    ]
    main: list[Block] = []
    glass = "A node's size is its eigenvector centrality, and its colour the weight in"
    for graph in graphs:
        colour = "that PC" if graph.key else "the PC that its centrality resembles most"
        partial = graph.matrix(
            f"partialcorrelation{graph.key}",
            "Shrunk by the penalty.",
            graph.network.graph.partial_correlation,
        )
        blocks += [graph.nodes, graph.adjacency, partial]
        (main if graph is disease else blocks).append(
            GraphView("brain", graph.title, f"{glass} {colour}.", (graph.adjacency,), graph.nodes)
        )
    structure: list[Block] = []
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
        structure.append(
            GraphView("ring", f"{graph.title}, on a ring", central, (table,), graph.nodes)
        )
        structure.append(
            GraphView(
                "orders",
                f"{graph.title}, adjacency",
                f"The Fiedler order brings modules together. {central}",
                (table,),
                graph.nodes,
            )
        )
    sections = [
        Section("The disease partition", main, is_main=True),
        Section("Graphs", blocks),
        Section("Structure", structure),
        Section("Hubs", _hubs(graphs, disease, details)),
    ]
    return ReportPart(warnings=warnings, sections=sections)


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
        "Sparsity is the share of possible edges that is absent, among all regions and among the "
        "connected ones. Small-worldness is against random graphs of the same size. It is not "
        "given for a "
        "star-shaped graph, where one node links to most others and so makes it high."
    )
    frame["small_worldness"] = frame["small_worldness"].mask(
        np.array([graph.measures.is_star for graph in graphs])
    )
    return ResultTable("graphs", "Graph measures", description, frame, display=frame.iloc[:, :-2])


def _correlations(frame: pd.DataFrame) -> ResultTable:
    words = [
        f"({r:.2f})" if own else "–" if np.isnan(r) else f"{r:z.2f}"
        for r, own in zip(frame["r_absolute"], frame["by_construction"], strict=True)
    ]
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


def _hubs(graphs: list[GraphTables], disease: GraphTables, details: NetworkDetails) -> list[Block]:
    names, rows = disease.regions["region"].to_numpy(), []
    for graph in graphs:
        strength = np.abs(graph.network.graph.partial_correlation) * graph.network.graph.adjacency
        run = _run_of(graph, details)
        frequency = (
            run.hub_frequency(graph.measures.whole_sparsity) if run else np.full(len(names), np.nan)
        )
        for rank, hub in enumerate(graph.measures.hubs, start=1):
            degree = graph.measures.degree[hub]
            linked = names[np.argsort(-strength[hub], kind="stable")[:degree]]
            row = {"graph": graph.title, "rank": rank, "hub": names[hub], "degree": degree}
            rows.append(
                row
                | {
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
    description = (
        "Each graph's most central hubs and their strongest links; the file has them all. The "
        f"frequency is how often a hub is among the {MAIN_HUBS} most central nodes of a resample's "
        "graph of the nearest sparsity."
    )
    blocks: list[Block] = [ResultTable("hubs", "Hubs", description, frame, 40, display=display)]
    for graph in (graph for graph in graphs if graph is disease or (graph.label and not graph.key)):
        if len(hubs := graph.measures.hubs[:MAIN_HUBS]):
            caption = "The links of the most central hubs, each in its own colour."
            title = f"Paths of the main hubs of {graph.title}"
            blocks.append(
                GraphView(
                    "brain", title, caption, (graph.adjacency,), graph.nodes, tuple(hubs.tolist())
                )
            )
    return blocks
