"""How stable each graph's edges and centrality are over the bootstrap."""

from dataclasses import replace

import pandas as pd

from bidsssm.estimators.networks.bootstrap import Band, NetworkBootstrap
from bidsssm.estimators.networks.graph_measures import GraphMeasures
from bidsssm.methods.network.analysis import NetworkDetails
from bidsssm.methods.network.graph_tables import GraphTables
from bidsssm.methods.network.network_themes import COMPOSITES
from bidsssm.methods.network.resampled_graphs import ResampledGraph
from bidsssm.methods.network.settings import NetworkSettings
from bidsssm.report.parts import (
    Block,
    Chart,
    GraphView,
    LinePanel,
    ReportPart,
    ResultTable,
    Section,
)
from bidsssm.report.wording import counted

_REPEATED = "Resampled"
_FIXED = "PC fixed (descriptive)"


def bootstrap_part(
    graphs: list[GraphTables], details: NetworkDetails, settings: NetworkSettings
) -> ReportPart:
    """What the resamples show of the graphs; empty if there were none."""
    count = settings.bootstraps
    if not count:
        return ReportPart()
    bands = []
    blocks: list[Block] = []
    heat_maps: dict[GraphTables, dict[str, ResultTable]] = {}
    for resampled in details.resampled:
        graph = graphs[details.graphs.index(resampled.graph)]
        kind = _FIXED if resampled.is_fixed else _REPEATED
        bands += [_band_row(graph, kind, band, resampled.run) for band in resampled.run.bands]
        tables = [_matrices(graph, kind, band) for band in resampled.run.bands]
        blocks += [table for pair in tables for table in pair if table]
        frequency, composite = tables[-1]  # of the widest band
        if composite is None or frequency is None:
            continue
        if not graph.key or resampled.graph is details.disease:
            heat_maps.setdefault(graph, {})[kind] = composite if resampled.is_fixed else frequency
        if resampled.composite is not None:
            view = _composite_view(graph, resampled, resampled.composite, composite, settings)
            # The paper holds a partition's PC fixed.
            is_its_kind = not graph.key or resampled.is_fixed == settings.as_published
            is_chosen = is_its_kind and details.is_in_the_manuscript(graph)
            blocks.append(replace(view, theme=COMPOSITES) if is_chosen else view)
    span = _span(details.resampled[0].run.bands[-1])
    blocks += [_frequency_view(graph, matrices, span) for graph, matrices in heat_maps.items()]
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
    fits = sum(len(resampled.run.converged) for resampled in details.resampled)
    failures = sum(resampled.run.failures for resampled in details.resampled)
    methods = (
        f"Graphs were re-estimated along a path of penalties in {count:,} bootstrap resamples of "
        "each group, repeating the PCA and matching the component; composites hold the edges of "
        "at least 95% frequency. A partition's composite was also made with its component held "
        "fixed, as published, which describes it and does not show stability. "
        f"{failures:,} of {counted(fits, 'fit')} failed."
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


def _composite_view(
    graph: GraphTables,
    resampled: ResampledGraph,
    measures: GraphMeasures,
    edges: ResultTable,
    settings: NetworkSettings,
) -> GraphView:
    nodes = graph.node_table(measures, edges.key.capitalize(), resampled.title)
    nodes.frame["composite_centrality"] = nodes.frame["centrality"]
    nodes.frame["centrality"] = resampled.run.bands[-1].mean_centrality
    traced = "the chosen regions" if settings.trace else "the main hubs"
    caption = (
        f"Edges in at least 95% of the graphs of {_span(resampled.run.bands[-1])}, with those of "
        f"{traced} in colour. A node's size is its mean centrality over those graphs."
    )
    if resampled.is_fixed:
        caption += " Noise gives such a graph too: it does not show stability."
    return GraphView(
        "brain",
        resampled.title,
        caption,
        (edges,),
        nodes,
        graph.traced(measures, settings.trace),
        note=f"{resampled.title}: {counted(measures.edges, 'edge')}",
    )


def _span(band: Band) -> str:
    return f"sparsity {100 * band.lowest:g} to {100 * band.highest:g}%"


def _frequency_view(graph: GraphTables, matrices: dict[str, ResultTable], span: str) -> GraphView:
    caption = f"How often each edge appears at {span}, with regions in Fiedler order."
    if len(matrices) > 1:
        caption += " The right one holds the PC fixed, and only describes that PC."
    title = f"{graph.title}, edge frequency"
    return GraphView(
        "frequency", title, caption, tuple(matrices.values()), graph.nodes, labels=tuple(matrices)
    )


def _band_row(
    graph: GraphTables, kind: str, band: Band, run: NetworkBootstrap
) -> dict[str, object]:
    return {
        "graph": graph.title,
        "bootstrap": kind,
        "sparsity": f"{100 * band.lowest:g}–{100 * band.highest:g}%",
        "resamples": band.resamples,
        "graphs": band.graphs,
        "failed_fits": run.failures,
        "highest_frequency": band.frequency.max(),
        "composite_edges": None if band.composite is None else band.composite.sum() // 2,
    }


def _matrices(
    graph: GraphTables, kind: str, band: Band
) -> tuple[ResultTable | None, ResultTable | None]:
    """The band's edge frequencies and its composite, each if it has them."""
    fixed = "Fixed" if kind == _FIXED else ""
    key = f"{graph.key}{fixed}Band{100 * band.lowest:g}to{100 * band.highest:g}"
    key = key.replace(".", "p")
    where = f"{_span(band)}; {kind}"
    frequency = graph.matrix(f"frequency{key}", f"Edge frequency: {where}", band.frequency)
    if band.composite is None:
        return (frequency if band.resamples else None), None
    return frequency, graph.matrix(f"composite{key}", f"95% composite: {where}", band.composite)


def _curves_chart(frame: pd.DataFrame) -> list[Block]:
    if frame.empty:
        return []
    caption = (
        "Mean r² of centrality with each PC's absolute weights, and its interquartile range over "
        "the resamples. A partition follows its own PC by construction."
    )
    table = ResultTable("bootstrapcurves", "Centrality against sparsity", caption, frame, shown=0)

    def panels(x: str, x_label: str, y: str) -> tuple[LinePanel, ...]:
        band = ("lower", "upper") if y == "r2_absolute" else None
        return tuple(
            LinePanel(
                table,
                x,
                y,
                x_label,
                "r²",
                by="pc",
                where={"graph": name},
                title=name,
                band=band,
                is_sorted=True,
            )
            for name in frame["graph"].unique()
        )

    return [
        Chart(
            "Centrality against the PCs, by sparsity",
            caption,
            panels("whole_sparsity", "Sparsity", "r2_absolute"),
        ),
        Chart(
            "Centrality against the PCs, by connected sparsity",
            "The same, against the sparsity within the connected part.",
            panels("connected_sparsity", "Sparsity of the connected nodes", "r2_absolute"),
        ),
        Chart(
            "Signed centrality against the PCs",
            "With the PC's own signs, which alone make r² high.",
            panels("whole_sparsity", "Sparsity", "r2_signed"),
        ),
    ]
