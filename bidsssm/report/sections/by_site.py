"""Who was scanned where, what was done about it, and how the model does at each site."""

from typing import Any

import pandas as pd

from bidsssm.core.cohort import SCANNER, SITE, Cohort
from bidsssm.core.sites import Sites
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.derivation.site_effects import SitePerformance
from bidsssm.inputs.site_assignment import FEWEST_AT_A_SITE, FEWEST_CONTROLS
from bidsssm.model.schema import Discrimination
from bidsssm.report.parts import Block, ReportPart, ResultTable, section_of
from bidsssm.report.sections.performance_tables import performance_table
from bidsssm.report.wording import joined

_HOW = {
    "mean": (
        "Each site's mean was removed from every feature inside the folds, keeping the differences "
        "that go with the groups, the outcome or the covariates."
    ),
    "combat": (
        "The features were harmonised inside the folds by ComBat [@Johnson2007], keeping "
        "the differences that go with the groups, the outcome or the covariates."
    ),
    "none": "The features were not harmonised.",
}


def sites_line(sites: Sites) -> str:
    """For the log and the report: which source was chosen."""
    count = f"{len(sites.known)} sites are" if sites.names else "The sites are"
    return (
        f"{count} told apart by {joined(sites.told_by)}. Set `site_column` to choose another "
        "column, or to false for none."
    )


def sites_part(result: AnalysisResult[Any], settings: AnalysisSettings) -> ReportPart:
    """Empty unless the cohort's sites are told apart."""
    cohort = result.cohort
    if not cohort.sites.told_by:
        return ReportPart()
    blocks: list[Block] = [sites_line(cohort.sites), _counts_table(cohort, result.model.sites)]
    if result.model.sites.confounded:
        return section_of("Sites", blocks, is_main=True)
    summary = []
    if result.sites:
        blocks += _performance_tables(result.sites)
        summary = _in_words(result.sites)
    correction = result.fit.correction
    harmonised_by = settings.harmonise if correction and correction.sites else "none"
    methods = f"The scans came from {len(cohort.sites.known)} sites"
    if result.model.has_score:
        has_folds = result.model.origin is None
        methods += f"{', by which folds were stratified' * has_folds}. {_HOW[harmonised_by]}"
    else:
        methods += "."
    return ReportPart(summary=summary, methods=[methods]) + section_of(
        "Sites", blocks, is_main=True
    )


def _counts_table(cohort: Cohort, sites: Sites) -> ResultTable:
    people = cohort.facts.loc[cohort.deriving, [SITE, SCANNER]].assign(
        group=cohort.group_names[cohort.deriving]
    )
    counts = (
        people.value_counts()
        .unstack(fill_value=0)
        .reindex(columns=list(cohort.groups), fill_value=0)
        .sort_index()
    )
    frame = counts.rename_axis(index=["site", "recorded_as"], columns=None).reset_index(
        allow_duplicates=True
    )
    if sites.confounded or (frame["site"] == frame["recorded_as"]).all():
        frame = frame.drop(columns="site").rename(columns={"recorded_as": "site"})
    rule = (
        f"A site with fewer than {FEWEST_AT_A_SITE} people or {FEWEST_CONTROLS} controls is pooled "
        "with the other small ones, and one with no control is left out."
    )
    return ResultTable("sites", "Derivation scans by site", rule, frame)


def _performance_tables(performance: SitePerformance) -> list[ResultTable]:
    tables = []
    if performance.held_out:
        title = "Performance at each site"
        description = (
            "Held-out results among each site's own people. The scores are taken as given."
        )
        tables.append(performance_table("bysite", title, description, performance.held_out, "site"))
    if performance.left_out:
        title = "Performance with the site left out"
        description = (
            "From a model that saw nobody of that site, referred to its own controls where there "
            "are groups. This is what to expect elsewhere, after calibration. The scores are taken "
            "as given."
        )
        tables.append(
            performance_table("siteleftout", title, description, performance.left_out, "site")
        )
    if performance.q2:
        description = (
            "Held-out Q² from each site's mean alone, of the differences within sites, and with "
            "each site left out."
        )
        q2 = performance.q2
        rows = [("site alone", q2.site_alone), ("within sites", q2.within_sites)]
        if q2.site_left_out is not None:
            rows.append(("each site left out", q2.site_left_out))
        frame = pd.DataFrame(rows, columns=["prediction", "q2"])
        tables.append(ResultTable("siteq2", "How much is site", description, frame))
    return tables


def _in_words(performance: SitePerformance) -> list[str]:
    if q2 := performance.q2:
        elsewhere = ""
        if q2.site_left_out is not None:
            elsewhere = f" With each site left out in turn it is {q2.site_left_out:z.2f}."
        return [
            f"The site alone predicts the outcome with a Q² of {q2.site_alone:z.2f}. Within "
            "sites, where it cannot help, the pattern's Q² is "
            f"{q2.within_sites:z.2f}.{elsewhere}"
        ]
    areas = [
        figures.auc
        for figures in performance.left_out.values()
        if isinstance(figures, Discrimination)
    ]
    if not areas:
        return []
    return [
        f"With each site left out in turn, the AUC there is {min(areas):.2f} to {max(areas):.2f}, "
        "which is what to expect at a new site."
    ]
