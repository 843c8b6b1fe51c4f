"""A network analysis: its pattern, its components, and the sections on its graphs."""

import re

import numpy as np
import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.networks.bootstrap import MAIN_HUBS
from bidsssm.estimators.networks.graphs import CANDIDATE_COMPONENTS, PARTITION_PENALTY
from bidsssm.methods.network.analysis import NetworkDetails
from bidsssm.methods.network.bootstrap_report import bootstrap_part
from bidsssm.methods.network.graph_sections import bootstrap_of, graphs_part
from bidsssm.methods.network.graph_tables import GraphTables
from bidsssm.methods.network.group_graphs import GroupGraph
from bidsssm.methods.network.settings import NetworkSettings
from bidsssm.report.parts import (
    Chart,
    PointPanel,
    ReportPart,
    ResultMap,
    ResultTable,
    section_of,
)
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.pattern import maps_side_by_side, pattern_part, standardised
from bidsssm.report.sections.performance_tables import validated_findings
from bidsssm.report.wording import counted, joined


def describe(result: AnalysisResult[NetworkDetails], settings: NetworkSettings) -> ReportPart:
    details = result.details
    cases = result.model.groups[1]
    graphs = [GraphTables(**vars(graph)) for graph in details.graphs]
    particular = (
        ReportPart(
            summary=[_summary(details, cases)], methods=[_methods(details.disease, cases, settings)]
        )
        + pattern_part(result, slices_only=True)
        + graphs_part(graphs, details, settings.sparsity)
        + _maps(result)
        + bootstrap_part(graphs, details, settings.bootstraps)
        + section_of("Other patterns", [_separation_table(details)])
    )
    learnt = "the mean profile, the PCA, the choice of the disease PC, its graph"
    findings = validated_findings(result, settings, learnt)
    return framed(result, settings, findings=findings, particular=particular)


def _methods(disease: GroupGraph, cases: str, settings: NetworkSettings) -> str:
    if settings.sparsity:
        choice = f"at a sparsity of {100 * settings.sparsity:g}%"
    else:
        choice = (
            "at the largest penalty that kept the whole-brain graph connected, and for a "
            f"partition at {PARTITION_PENALTY:g} of its largest off-diagonal covariance"
        )
    return (
        "Each group's regional values were log-transformed, double-centred and decomposed by PCA. "
        "Graphs of the whole covariance and of single components (partitions) were estimated by "
        f"the graphical lasso [@Friedman2008], {choice} [@Spetsieris2021]. "
        "The pattern is the eigenvector centrality of "
        f"the partition of the PC, among the first {CANDIDATE_COMPONENTS} of {cases}, that "
        f"best separated the groups ({disease.key}), with that PC's signs."
    )


def _summary(details: NetworkDetails, cases: str) -> str:
    disease = details.disease
    summary = (
        f"The pattern is the signed centrality of the partition of {disease.key} of {cases}, which "
        f"has {disease.measures.edges} edges on {disease.measures.connected.sum()} regions."
    )
    run = bootstrap_of(disease, details)
    if run is None:
        return summary
    stable = run.bands[-1].composite
    count = 0 if stable is None else int(stable.sum()) // 2
    edges = counted(count, "edge") if count else "No edge"
    summary += f" {edges} of it {'are' if count > 1 else 'is'} stable over the bootstrap."
    frequency = run.hub_frequency(disease.measures.whole_sparsity)
    hubs = [
        f"{disease.regions['region'][at]} ({frequency[at]:.0%})"
        for at in disease.measures.hubs[:MAIN_HUBS]
    ]
    if hubs:
        summary += (
            " Its main hubs, with the share of resamples in which they are that again, are "
            f"{joined(hubs)}."
        )
    return summary


def _separation_table(details: NetworkDetails) -> ResultTable:
    description = (
        "AUC and t-test (paired in a paired design) of each pattern's scores. Apparent figures "
        "are in sample, with the sign chosen to suit them, and flatter. Only the analysis's own "
        "pattern is cross-validated."
    )
    frame = details.separation.copy()
    frame["note"] = frame.pop("has_edges").map({True: None, False: "no stable edge"})
    return ResultTable("separation", "How well they separate the groups", description, frame, 40)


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
            _degree_chart(graphs),
        ],
    )


def _degree_chart(graphs: list[GroupGraph]) -> Chart:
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
        PointPanel(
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
    return Chart("Degree against PC weight", caption, panels)
