"""Which edges survive resampling, over a range of sparsity."""

import numpy as np
import pandas as pd

from bidsssm.analyses.methods.network.graphs import GroupGraph
from bidsssm.analyses.prepare.residuals import Prepared
from bidsssm.analyses.tell.wording import counted
from bidsssm.core.blocks import Block, Chart, GraphView, Panel, Section, Table
from bidsssm.core.result import Account
from bidsssm.estimators.arrays import Floats
from bidsssm.estimators.networks.bootstrap import (
    Band,
    NetworkBootstrap,
    bootstrap_network,
    fixed_component_network,
)
from bidsssm.estimators.networks.graphs import signed_centrality
from bidsssm.estimators.networks.measures import graph_measures

_BIN = 0.0125
_FEWEST_IN_BIN = 5
_REPEATED, _FIXED = "PCA repeated", "PC fixed (descriptive)"


def bootstrap_account(
    graphs: list[GroupGraph],
    disease: GroupGraph,
    components: pd.DataFrame,
    prepared: Prepared,
    count: int,
    seed: int,
) -> tuple[Account, dict[str, Floats]]:
    """Both whole-brain graphs and the cases' partitions. Also gives the composites' patterns."""
    if not count:
        return Account(), {}
    design = prepared.design
    compared = components[
        [name for name in components if name[-1] in "12" or name == disease.title]
    ]
    patterns = compared.to_numpy().T
    bands, curves, composites = [], [], {}
    blocks: list[Block] = []
    fits = failures = 0
    for graph in (graph for graph in graphs if graph.label or not graph.key):
        own = design.fitted & (design.labels == graph.label)
        runs = {
            _REPEATED: bootstrap_network(
                prepared.residuals[own],
                design.participants[own],
                patterns,
                component=graph.component,
                n_resamples=count,
                seed=seed,
            )
        }
        if graph.component is not None:
            runs[_FIXED] = fixed_component_network(graph.decomposition, graph.component, patterns)
        curves.append(_curve(runs[_REPEATED], list(compared.columns)).assign(graph=graph.title))
        shown = []
        for kind, run in runs.items():
            fits, failures = fits + len(run.converged), failures + run.failures
            bands += [_band_row(graph, kind, band, run) for band in run.bands]
            *_, (frequency, composite) = tables = [
                _matrices(graph, kind, band) for band in run.bands
            ]
            blocks += [table for pair in tables for table in pair if table]
            stable = run.bands[-1].composite
            if stable is None or composite is None or frequency is None:
                continue
            shown.append(frequency if kind == _REPEATED else composite)
            name = f"{graph.title}, composite" + f" with the {kind}" * (kind == _FIXED)
            composites[name] = signed_centrality(stable, graph.weights)
            if stable.any() and (not graph.key or graph is disease):
                nodes = graph.node_table(
                    graph_measures(stable, seed), composite.key.capitalize(), name
                )
                caption = "Edges in at least 95% of the graphs of sparsity 85 to 95%."
                caption += " Noise gives such a graph too: it does not show stability." * (
                    kind == _FIXED
                )
                blocks.append(GraphView("brain", name, caption, (composite,), nodes))
        if shown and (graph is disease or not graph.key):
            caption = (
                "How often each edge appears at sparsity 85 to 95%, with regions in Fiedler order."
            )
            caption += (
                " The right one holds the PC fixed, as the paper does, and only describes that PC."
                * (len(shown) > 1)
            )
            blocks.append(
                GraphView(
                    "frequency",
                    f"{graph.title}, edge frequency",
                    caption,
                    tuple(shown),
                    graph.nodes,
                )
            )

    description = (
        "A composite has the edges of at least 95% frequency, and needs half of the resamples to "
        "reach the band. Only those with the PCA repeated measure stability."
    )
    frame = pd.DataFrame(bands).astype({"composite_edges": "Int64"})
    blocks = [
        Table("bootstrap", "Edges by band of sparsity", description, frame, 40),
        *blocks,
        *_curves_chart(pd.concat(curves)),
    ]
    methods = (
        f"Graphs were re-estimated along a path of penalties in {count:,} bootstrap resamples of "
        "each group, repeating the PCA and matching the component; composites hold the edges of "
        f"at least 95% frequency. {failures:,} of {counted(fits, 'fit')} failed."
    )
    warnings = [
        f"{failures:,} of {fits:,} bootstrap fits failed, and are left out of the frequencies."
    ]
    return Account(
        [], warnings * bool(failures), [Section("Bootstrap", blocks)], [methods]
    ), composites


def _band_row(graph: GroupGraph, kind: str, band: Band, run: NetworkBootstrap) -> dict[str, object]:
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


def _matrices(graph: GroupGraph, kind: str, band: Band) -> tuple[Table | None, Table | None]:
    fixed = "Fixed" * (kind == _FIXED)
    key = f"{graph.key}{fixed}Band{100 * band.lowest:.0f}to{100 * band.highest:.0f}"
    where = f"sparsity {100 * band.lowest:g} to {band.highest:.0%}; {kind}"
    frequency = graph.matrix(f"frequency{key}", f"Edge frequency: {where}", band.frequency)
    if band.composite is None:
        return frequency if band.resamples else None, None
    return frequency, graph.matrix(f"composite{key}", f"95% composite: {where}", band.composite)


def _curve(run: NetworkBootstrap, names: list[str]) -> pd.DataFrame:
    rows = []
    step = np.round(run.whole_sparsity / _BIN)
    for number in np.unique(step[run.converged]):
        for column, name in enumerate(names):
            at = (step == number) & ~np.isnan(run.absolute_correlation[:, column])
            if at.sum() >= _FEWEST_IN_BIN:
                squares = run.absolute_correlation[at, column] ** 2
                lower, upper = np.percentile(squares, [25, 75])
                row = {
                    "pc": name,
                    "whole_sparsity": number * _BIN,
                    "connected_sparsity": run.connected_sparsity[at].mean(),
                }
                row |= {"r2_absolute": squares.mean(), "lower": lower, "upper": upper}
                rows.append(
                    row
                    | {
                        "r2_signed": (run.signed_correlation[at, column] ** 2).mean(),
                        "fits": at.sum(),
                    }
                )
    return pd.DataFrame(rows)


def _curves_chart(frame: pd.DataFrame) -> list[Block]:
    if frame.empty:
        return []
    caption = (
        "Mean r² of centrality with each PC's absolute weights, and its interquartile range over "
        "the resamples. A partition follows its own PC by construction."
    )
    table = Table("bootstrapcurves", "Centrality against sparsity", caption, frame, shown=0)
    panels = tuple(
        Panel(
            "line",
            table,
            "whole_sparsity",
            "r2_absolute",
            "Sparsity",
            "r²",
            "pc",
            {"graph": name},
            name,
            band=("lower", "upper"),
        )
        for name in frame["graph"].unique()
    )
    return [Chart("Centrality against the PCs, by sparsity", caption, panels)]
