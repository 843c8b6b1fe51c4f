"""Sparse networks of regions, and the signed centrality of the disease partition as a pattern."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.estimators.networks.bootstrap import (
    MAIN_HUBS,
    NetworkBootstrap,
    PathFit,
    fixed_component_network,
    resampled_path,
    tally,
)
from bidsssm.estimators.networks.glasso import RESAMPLING_TOLERANCE, TOLERANCE
from bidsssm.estimators.networks.graphs import (
    CANDIDATE_COMPONENTS,
    Decomposition,
    Network,
    centrality_pattern,
    centrality_procedure,
    closest_component,
    decompose,
    partition_network,
    separation,
    signed_centrality,
    toward_cases,
    whole_network,
)
from bidsssm.estimators.networks.measures import (
    GLOBAL_MEASURES,
    GraphMeasures,
    centrality_correlations,
    global_measures,
    graph_measures,
)
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.statistics import auc, group_p
from bidsssm.estimators.types import AnyArray, Floats, Ints
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.patterns import Prepared, fit_profile, prepare
from bidsssm.methods.selection import usable_regions
from bidsssm.methods.settings import Bootstraps, Context, Permutations, TwoGroupSettings, Validated
from bidsssm.methods.stability import differences_of, influence_loop
from bidsssm.model.checks import unscorable
from bidsssm.model.stages import LinearDecision, Transform
from bidsssm.validation.change import two_groups
from bidsssm.validation.loops import validate
from bidsssm.validation.targets import Target
from bidsssm.validation.work import Loop

MOST_NODES = 500
_BIN = 0.0125
_FEWEST_IN_BIN = 5


def _as_fraction(sparsity: float) -> float:
    """The paper gives sparsity in percent."""
    return sparsity / 100 if sparsity > 1 else sparsity


class NetworkSettings(Validated, TwoGroupSettings):
    smallest_group: ClassVar[int] = 6
    takes_voxels: ClassVar[bool] = False

    sparsity: (
        Annotated[float, Field(gt=0, lt=100), AfterValidator(_as_fraction), Field(lt=1)] | None
    ) = None
    partitions: int = Field(2, ge=0, le=CANDIDATE_COMPONENTS)
    bootstraps: Bootstraps = 200
    permutations: Permutations = 199

    def for_size(self, people: int, columns: int) -> Self:
        """The graphical lasso's cost grows with the cube of the number of regions."""
        if columns > MOST_NODES:
            cause = f"takes at most {MOST_NODES} regions, and has {columns}"
            raise refusal(
                "The network method",
                cause,
                "Choose some with `include`, or a coarser atlas.",
                ExitCode.USAGE,
            )
        sized, share = super().for_size(people, columns), min(1, (150 / columns) ** 2)
        fewest = {"bootstraps": 40, "permutations": 99}
        return sized.model_copy(
            update={
                key: max(least, round(share * getattr(sized, key)))
                for key, least in fewest.items()
                if key not in self.model_fields_set
            }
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


@dataclass(frozen=True)
class ResampledGraph:
    graph: GroupGraph
    is_fixed: bool  # the PC was held fixed, which describes it and cannot show stability
    run: NetworkBootstrap
    composite: GraphMeasures | None  # of the widest band's stable edges, if it has any

    @property
    def title(self) -> str:
        return f"{self.graph.title}, composite" + (" with the PC fixed" if self.is_fixed else "")


@dataclass(frozen=True)
class NetworkDetails:
    graphs: list[GroupGraph]
    disease: GroupGraph
    centrality: pd.DataFrame  # its correlation with each PC, in each graph
    resampled: list[ResampledGraph]
    curves: pd.DataFrame  # that correlation by sparsity, over the resamples
    separation: pd.DataFrame
    components: pd.DataFrame  # both groups' leading PCs, by region
    group_tests: pd.DataFrame  # of each graph measure


def derive(
    settings: NetworkSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[NetworkDetails]:
    data, selection = usable_regions(cohort, everything)
    target = two_groups(cohort)
    prepared = prepare(
        cohort,
        data,
        fit_profile(cohort, data, Transform()),
        target=target,
        cleaning=settings.cleaning(),
        keeps_columns=True,
    )
    rows = prepared.residuals
    whole = centrality_pattern(rows[target.train], target.values[target.train], settings.sparsity)
    graphs, components = _group_graphs(prepared, cohort, settings, context.seed)
    disease = next(g for g in graphs if g.label == 1 and g.component == whole.component)
    compared = components[[n for n in components.columns if n[-1] in "12" or n == disease.title]]
    task = prepared.task(
        lambda own: centrality_procedure(
            own.rows, settings.sparsity, RESAMPLING_TOLERANCE if own.is_quick else TOLERANCE
        ),
        seed=context.seed,
    )
    names = np.array(data.regions[0])

    def hubs(train: Ints) -> AnyArray:
        weights = centrality_pattern(rows[train], target.values[train], settings.sparsity).weights
        return names[np.argsort(-np.abs(weights).round(10), kind="stable")[:MAIN_HUBS]]

    influence = influence_loop(hubs, task, "hubs")
    # Both whole-brain graphs, and the cases' partitions.
    paths = {
        graph: _paths(
            graph, rows, compared, target=target, count=settings.bootstraps, seed=context.seed
        )
        for graph in graphs
        if settings.bootstraps and (graph.label or not graph.key)
    }
    permuted = _permuted_measures(rows, target, settings, context.seed)
    validation = validate(task, settings.plan(context), influence, permuted, *paths.values())
    resampled = [
        one
        for graph, loop in paths.items()
        for one in _resampled(graph, loop.successes, compared, context.seed)
    ]
    composites = {
        one.title: signed_centrality(stable, one.graph.weights)
        for one in resampled
        if (stable := one.run.bands[-1].composite) is not None
    }
    curves = [
        _curve(one.run, list(compared.columns)).assign(graph=one.graph.title)
        for one in resampled
        if not one.is_fixed
    ]
    details = NetworkDetails(
        graphs=graphs,
        disease=disease,
        centrality=pd.DataFrame(_correlations(graphs, components)),
        resampled=resampled,
        curves=pd.concat(curves or [pd.DataFrame()]),
        separation=_separation(graphs, components, composites, prepared=prepared, cohort=cohort),
        components=components,
        group_tests=_group_tests(permuted),
    )
    fit = Fit(
        cohort=cohort,
        data=data,
        selection=selection,
        preparation=prepared.stage,
        decision=LinearDecision(profile=prepared.profile, weights=whole.weights),
        target=target,
        validation=validation,
        correction=prepared.correction,
        ingredients=prepared.ingredients(target.train),
        differences=differences_of(rows, target, context.seed),
        influence=influence.successes,
        details=details,
        operating_point=target.operating_point(whole.scores(rows[target.train]), target.train),
    )
    return conclude(fit, settings, context)


def _group_graphs(
    prepared: Prepared, cohort: Cohort, settings: NetworkSettings, seed: int
) -> tuple[list[GroupGraph], pd.DataFrame]:
    """The graphs, cases first, and both groups' leading PCs as columns."""
    target, atlas, sparsity = Target.of(cohort), prepared.data.atlas, settings.sparsity
    rows, labels = prepared.residuals[target.train], target.values[target.train]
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
        for component in (None, *sorted({*range(min(settings.partitions, len(signed))), best})):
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


def _correlations(
    graphs: list[GroupGraph], components: pd.DataFrame
) -> Iterator[dict[str, object]]:
    for graph in (graph for graph in graphs if graph.network.graph.converged):
        both = centrality_correlations(
            graph.measures.centrality, graph.measures.connected, components.to_numpy().T
        )
        for name, absolute, signed in zip(components.columns, *both, strict=True):
            row = {"graph": graph.title, "pc": name, "r_absolute": absolute, "r_signed": signed}
            yield row | {"by_construction": name == graph.title}


def _paths(
    graph: GroupGraph,
    rows: Floats,
    compared: pd.DataFrame,
    *,
    target: Target,
    count: int,
    seed: int,
) -> Loop[list[PathFit]]:
    own = target.fitted & (target.values == graph.label)
    like = None if graph.component is None else graph.decomposition.components[graph.component]
    draws = [drawn[own[drawn]] for drawn in target.resamples(count, seed)]
    return Loop(partial(resampled_path, rows, compared.to_numpy().T, like), draws)


def _resampled(
    graph: GroupGraph, paths: list[list[PathFit]], compared: pd.DataFrame, seed: int
) -> Iterator[ResampledGraph]:
    runs = {False: tally(paths)}
    if graph.component is not None:
        runs[True] = fixed_component_network(
            graph.decomposition, graph.component, compared.to_numpy().T
        )
    for is_fixed, run in runs.items():
        stable = run.bands[-1].composite
        measures = graph_measures(stable, seed) if stable is not None and stable.any() else None
        yield ResampledGraph(graph, is_fixed, run, measures)


def _permuted_measures(
    rows: Floats, target: Target, settings: NetworkSettings, seed: int
) -> Loop[Floats]:
    """(groups, measures) of the whole-brain graphs: under the true labels, and then permuted ones.

    Each group's own mean is taken out first, since only the covariances are compared.
    """
    if not (count := min(settings.permutations, settings.bootstraps, 99)):
        return Loop(np.asarray, [])
    residuals = (rows - block_means(rows, crossed(target.values, target.fitted)))[target.train]

    def measures(order: Ints) -> Floats:
        labels = target.values[order][target.train]
        groups = (decompose(residuals[labels == label]) for label in (0, 1))
        networks = (whole_network(own, settings.sparsity, RESAMPLING_TOLERANCE) for own in groups)
        return np.array([global_measures(own.graph.adjacency, seed) for own in networks])

    return Loop(measures, [np.arange(len(rows)), *target.orders(count, seed)], may_fail=False)


def _group_tests(permuted: Loop[Floats]) -> pd.DataFrame:
    if not permuted.results:
        return pd.DataFrame()
    results = np.array(permuted.results)
    gaps = np.abs(results[:, 1] - results[:, 0])
    return pd.DataFrame(
        {
            "measure": GLOBAL_MEASURES,
            "cases": results[0, 1],
            "controls": results[0, 0],
            "p": (~(gaps < gaps[0] - 1e-12)).mean(axis=0),
            "permutations": len(results) - 1,
        }
    )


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


def _separation(
    graphs: list[GroupGraph],
    components: pd.DataFrame,
    composites: dict[str, Floats],
    *,
    prepared: Prepared,
    cohort: Cohort,
) -> pd.DataFrame:
    patterns = {name: column.to_numpy() for name, column in components.items()}
    patterns |= {
        f"{graph.title}, signed centrality": signed_centrality(
            graph.network.graph.adjacency, graph.weights
        )
        for graph in graphs
        if graph.network.graph.converged
    }
    data, patterns = prepared.data, patterns | composites
    every = prepared.scores(np.array(list(patterns.values())), cohort)
    sets = {
        "apparent": cohort.deriving,
        "prospective": cohort.independent & ~unscorable(prepared.stage, data),
    }
    results = []
    for (name, weights), scores in zip(patterns.items(), every.T, strict=True):
        row: dict[str, object] = {
            "pattern": name,
            "has_edges": weights.any(),
        }
        own, is_case = scores[cohort.deriving], cohort.labels[cohort.deriving] == 1
        scores = -scores if own[is_case].mean() < own[~is_case].mean() else scores
        for kind, among in sets.items():
            case = cohort.labels[among] == 1
            if weights.any() and min(case.sum(), (~case).sum()) > 1:
                row |= {
                    f"auc_{kind}": float(auc(scores[among], case)),
                    f"p_{kind}": group_p(scores[among, None], case, cohort.participants[among])[0],
                }
        results.append(row)
    return pd.DataFrame(results)
