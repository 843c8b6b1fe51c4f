"""Sparse networks of regions, and the signed centrality of the disease partition as a pattern."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from bidsssm.analyses.assess.stability import pattern_blocks
from bidsssm.analyses.assess.validation import validate
from bidsssm.analyses.conclusion import Fit, conclude, operating_point
from bidsssm.analyses.methods.network.account import graphs_account
from bidsssm.analyses.methods.network.bootstrap import bootstrap_account
from bidsssm.analyses.methods.network.graphs import group_graphs
from bidsssm.analyses.methods.network.separation import separation_section
from bidsssm.analyses.prepare.masking import usable_regions
from bidsssm.analyses.prepare.residuals import prepare
from bidsssm.analyses.prepare.scan_checks import fit_checks
from bidsssm.analyses.settings import Bootstraps, Context, TwoGroups, Validated
from bidsssm.core.blocks import Section
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.decisions import Linear, Transform
from bidsssm.core.result import Account, Result
from bidsssm.estimators.networks.graphs import (
    CANDIDATE_COMPONENTS,
    PARTITION_PENALTY,
    centrality_pattern,
    centrality_procedure,
)


def _as_fraction(sparsity: float) -> float:
    """The paper gives sparsity in percent."""
    return sparsity / 100 if sparsity > 1 else sparsity


class NetworkSettings(Validated, TwoGroups):
    smallest_group: ClassVar[int] = 6
    takes_voxels: ClassVar[bool] = False

    sparsity: (
        Annotated[float, Field(gt=0, lt=100), AfterValidator(_as_fraction), Field(lt=1)] | None
    ) = None
    partitions: int = Field(2, ge=0, le=CANDIDATE_COMPONENTS)
    bootstraps: Bootstraps = 200


def derive(
    settings: NetworkSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result:
    data, regions = usable_regions(cohort, everything)
    prepared = prepare(cohort, data, Transform(), fit_checks(cohort, data))
    design, rows = prepared.design, prepared.residuals
    whole = centrality_pattern(rows[design.train], design.labels[design.train], settings.sparsity)
    procedure = centrality_procedure(rows, settings.sparsity)
    learnt = "the mean profile, the PCA, the choice of the disease PC, its graph"
    validation = validate(procedure, design, settings, cohort, context, learnt)
    pattern = Linear(profile=prepared.profile, weights=whole.weights)

    graphs, components = group_graphs(
        prepared, cohort, settings.sparsity, settings.partitions, context.seed
    )
    disease = next(g for g in graphs if g.label == 1 and g.component == whole.component)
    resampled, composites = bootstrap_account(
        graphs, disease, components, prepared, settings.bootstraps, context.seed
    )
    choice = (
        f"at a sparsity of {100 * settings.sparsity:g}%"
        if settings.sparsity
        else "at the largest penalty that kept the whole-brain graph connected, and for a "
        f"partition at {PARTITION_PENALTY:g} of its largest off-diagonal covariance"
    )
    methods = (
        "Each group's regional values were log-transformed, double-centred and decomposed by PCA. "
        "Graphs of the whole covariance and of single components (partitions) were estimated by "
        f"the graphical lasso, {choice} (“Spectral guided sparse inverse covariance estimation of "
        "metabolic networks in Parkinson’s disease”). The pattern is the eigenvector centrality of "
        f"the partition of the PC, among the first {CANDIDATE_COMPONENTS} of "
        f"{cohort.groups[1]}, that "
        f"best separated the groups (PC{whole.component + 1}), with that PC's signs."
    )
    summary = (
        f"The pattern is the signed centrality of the partition of PC{whole.component + 1} of "
        f"{cohort.groups[1]}, which has {disease.measures.edges} edges on "
        f"{disease.measures.connected.sum()} regions."
    )
    shown = Section("The pattern", pattern_blocks(pattern, data, cohort, f"in {cohort.groups[1]}"))
    account = (
        Account([summary], [], [shown], [methods])
        + graphs_account(graphs, disease, components, settings.sparsity)
        + resampled
        + Account(sections=[separation_section(graphs, components, composites, prepared, cohort)])
    )
    model = prepared.draft("network", pattern, cohort, context)
    model = operating_point(model, whole.scores(rows[design.train]), design)
    return conclude(
        Fit(model, data, design, validation, regions.around(account)), settings, cohort, context
    )
