"""How stable each graph's edges and centrality are over the bootstrap."""

import pandas as pd

from bidsssm.estimators.networks.bootstrap import MAIN_HUBS, Band, NetworkBootstrap
from bidsssm.methods.network.analysis import NetworkDetails
from bidsssm.methods.network.graph_tables import GraphTables
from bidsssm.report.parts import (
    Block,
    Chart,
    GraphView,
    Panel,
    ReportPart,
    ResultTable,
    Section,
)
from bidsssm.report.wording import counted

_REPEATED, _FIXED = "Resampled", "PC fixed (descriptive)"


def bootstrap_part(graphs: list[GraphTables], details: NetworkDetails, count: int) -> ReportPart:
    if not count:
        return ReportPart()
    bands, blocks, shown = [], list[Block](), dict[GraphTables, list[ResultTable]]()
    for one in details.resampled:
        graph, kind = graphs[details.graphs.index(one.graph)], _FIXED if one.is_fixed else _REPEATED
        bands += [_band_row(graph, kind, band, one.run) for band in one.run.bands]
        *_, (frequency, composite) = tables = [
            _matrices(graph, kind, band) for band in one.run.bands
        ]
        blocks += [table for pair in tables for table in pair if table]
        if (
            composite is None
            or frequency is None
            or (graph.key and one.graph is not details.disease)
        ):
            continue
        shown.setdefault(graph, []).append(composite if one.is_fixed else frequency)
        if one.composite is not None:
            nodes = graph.node_table(one.composite, composite.key.capitalize(), one.title)
            nodes.frame["composite_centrality"] = nodes.frame["centrality"]
            nodes.frame["centrality"] = one.run.bands[-1].mean_centrality
            caption = (
                "Edges in at least 95% of the graphs of sparsity 85 to 95%, with those of the main "
                "hubs "
                "in colour. A node's size is its mean centrality over those graphs."
            )
            if one.is_fixed:
                caption += " Noise gives such a graph too: it does not show stability."
            blocks.append(
                GraphView(
                    "brain",
                    one.title,
                    caption,
                    (composite,),
                    nodes,
                    tuple(one.composite.hubs[:MAIN_HUBS].tolist()),
                )
            )
    for graph, matrices in shown.items():
        caption = (
            "How often each edge appears at sparsity 85 to 95%, with regions in Fiedler order."
        )
        if len(matrices) > 1:
            caption += " The right one holds the PC fixed, and only describes that PC."
        blocks.append(
            GraphView(
                "frequency", f"{graph.title}, edge frequency", caption, tuple(matrices), graph.nodes
            )
        )
    description = (
        "A composite has the edges of at least 95% frequency, and needs half of the resamples to "
        "reach the band. Those that hold the PC fixed do not measure stability."
    )
    frame = pd.DataFrame(bands).astype({"composite_edges": "Int64"})
    blocks = [
        ResultTable("bootstrap", "Edges by band of sparsity", description, frame, 40),
        *blocks,
        *_curves_chart(details.curves),
    ]
    fits = sum(len(one.run.converged) for one in details.resampled)
    failures = sum(one.run.failures for one in details.resampled)
    methods = (
        f"Graphs were re-estimated along a path of penalties in {count:,} bootstrap resamples of "
        "each group, repeating the PCA and matching the component; composites hold the edges of "
        f"at least 95% frequency. {failures:,} of {counted(fits, 'fit')} failed."
    )
    warning = (
        f"{failures:,} of {fits:,} bootstrap fits failed, and are left out of the frequencies."
    )
    if len(details.group_tests):
        methods += (
            " Graph measures were compared between the groups in "
            f"{details.group_tests['permutations'].iloc[0]} permutations."
        )
    return ReportPart([], [warning] if failures else [], [Section("Bootstrap", blocks)], [methods])


def _band_row(
    graph: GraphTables, kind: str, band: Band, run: NetworkBootstrap
) -> dict[str, object]:
    return {
        "graph": graph.title,
        "bootstrap": kind,
        "sparsity": f"{100 * band.lowest:g}–{band.highest:.0%}",
        "resamples": band.resamples,
        "graphs": band.graphs,
        "failed_fits": run.failures,
        "highest_frequency": band.frequency.max(),
        "composite_edges": None if band.composite is None else band.composite.sum() // 2,
    }


def _matrices(
    graph: GraphTables, kind: str, band: Band
) -> tuple[ResultTable | None, ResultTable | None]:
    fixed = "Fixed" if kind == _FIXED else ""
    key = f"{graph.key}{fixed}Band{100 * band.lowest:.0f}to{100 * band.highest:.0f}"
    where = f"sparsity {100 * band.lowest:g} to {band.highest:.0%}; {kind}"
    frequency = graph.matrix(f"frequency{key}", f"Edge frequency: {where}", band.frequency)
    if band.composite is None:
        return frequency if band.resamples else None, None
    return frequency, graph.matrix(f"composite{key}", f"95% composite: {where}", band.composite)


def _curves_chart(frame: pd.DataFrame) -> list[Block]:
    if frame.empty:
        return []
    caption = (
        "Mean r² of centrality with each PC's absolute weights, and its interquartile range over "
        "the resamples. A partition follows its own PC by construction."
    )
    table = ResultTable("bootstrapcurves", "Centrality against sparsity", caption, frame, shown=0)
    rows = {
        "Centrality against the PCs, by sparsity": (
            "whole_sparsity",
            "Sparsity",
            "r2_absolute",
            caption,
        ),
        "Centrality against the PCs, by connected sparsity": (
            "connected_sparsity",
            "Sparsity of the connected nodes",
            "r2_absolute",
            "The same, against the sparsity within the connected part.",
        ),
        "Signed centrality against the PCs": (
            "whole_sparsity",
            "Sparsity",
            "r2_signed",
            "With the PC's own signs, which alone make r² high.",
        ),
    }
    return [
        Chart(
            title,
            words,
            tuple(
                Panel(
                    "line",
                    table,
                    x,
                    y,
                    label,
                    "r²",
                    by="pc",
                    where={"graph": name},
                    title=name,
                    band=("lower", "upper") if y == "r2_absolute" else None,
                )
                for name in frame["graph"].unique()
            ),
        )
        for title, (x, label, y, words) in rows.items()
    ]
