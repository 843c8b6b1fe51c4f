"""The sensitivity analysis of an SSM pattern: each variant's map, tests and components."""

import re

import numpy as np
import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.types import Floats
from bidsssm.methods.ssm.analysis import SsmDetails
from bidsssm.methods.ssm.sensitivity import (
    DECENTRED,
    MASKS,
    TRANSFORMS,
    UNCENTRED,
    UNSCALED,
    Sensitivity,
)
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.report.parts import (
    Block,
    Chart,
    PointPanel,
    ReportPart,
    ResultMap,
    ResultTable,
    Section,
)
from bidsssm.report.sections.pattern import maps_side_by_side, standardised
from bidsssm.report.sections.performance_tables import adjustment_of_raw_scores
from bidsssm.report.themes import TABLE_OF_A_METHOD, Theme
from bidsssm.report.wording import p_text

_OTHER_TRANSFORMS = Theme(6.5, "The pattern under other transforms")
_WITHOUT_CENTRING = Theme(6.6, "The global factor, without row centring")
_ALWAYS_DRAWN = 2
_LEGEND = "p is of a t-test in sample, and R² is with the reported pattern."


def sensitivity_part(
    sensitivity: Sensitivity, settings: SsmSettings, result: AnalysisResult[SsmDetails]
) -> ReportPart:
    description = (
        "The derivation and its validation, repeated on the same folds with one setting changed. "
        "p is of a t-test in sample. R² is with the reported pattern, over what both masks hold, "
        "and over in-sample scores. Choosing the best row would make its AUC optimistic."
    )
    if result.model.covariates or result.cohort.sites.names:
        description += (
            " The held-out AUC is adjusted as in the table of performance, and the other figures "
            f"are of scores. {adjustment_of_raw_scores(result.model)}."
        )
    if not isinstance(settings.rule, str):
        description += " The positive half has other PCs, so it takes the rule 'variance'."
    title = "Sensitivity to the settings"
    variants = sensitivity.variants
    table = ResultTable("sensitivity", title, description, variants, manuscript=TABLE_OF_A_METHOD)
    skipped = [
        f"Not possible here: {name} ({why})." for name, why in sensitivity.impossible.items()
    ]
    pairs = "R² over what both masks hold, and over in-sample scores."
    blocks: list[Block] = [
        table,
        *skipped,
        *_variant_maps(sensitivity, result),
        _components_table(sensitivity),
        *_component_maps(sensitivity, result),
        *_global_factor(sensitivity, result),
        ResultTable("variantpairs", "Each two variants", pairs, sensitivity.pairs, 10),
    ]
    varied = "Masks, component rules" if MASKS in sensitivity.kinds.values() else "Component rules"
    methods = f"{varied} and transforms were varied in a sensitivity analysis."
    return ReportPart(sections=[Section("Sensitivity", blocks)], methods=[methods])


def _map_of(name: str, weights: Floats, sensitivity: Sensitivity) -> ResultMap:
    known = ~np.isnan(weights)
    z = np.zeros(len(weights))
    z[known] = standardised(weights[known])
    key = "variant" + "".join(map(str.capitalize, re.findall("[a-z0-9]+", name.lower())))
    return ResultMap(key, f"The z-scored pattern: {name}.", z, canvas=sensitivity.canvas)


def _label(name: str, row: pd.Series) -> str:
    statistics = [p_text(row["p"]), f"R² = {row['r2_pattern']:.2f}"]
    if pd.notna(row["variance_percent"]):
        statistics.insert(0, f"{row['variance_percent']:.1f}% of the variance")
    return f"{name}: {', '.join(statistics)}"


def _variant_maps(sensitivity: Sensitivity, result: AnalysisResult[SsmDetails]) -> list[Block]:
    blocks: list[Block] = []
    variants = sensitivity.variants
    for kind, rows in variants.groupby(variants["variant"].map(sensitivity.kinds), sort=False):
        maps = {}
        for _, row in rows.iterrows():
            name = row["variant"]
            made_of = f" (PC {row['components']})" if pd.notna(row["components"]) else ""
            maps[_label(name + made_of, row)] = _map_of(
                name, sensitivity.weights[name], sensitivity
            )
        caption = f"The pattern with one setting changed. {_LEGEND}"
        theme = _OTHER_TRANSFORMS if kind == TRANSFORMS else None
        blocks += maps_side_by_side(str(kind), caption, maps, result, theme)
    return blocks


def _components_table(sensitivity: Sensitivity) -> ResultTable:
    tests = {name: components.tests for name, components in sensitivity.components.items()}
    frame = pd.concat(tests, names=["variant"]).reset_index("variant")
    description = (
        "The leading components under each transform, with R² to the reported pattern and of "
        "their scores to the mean of the log values."
    )
    display = frame[frame["component"] <= 3]
    title = "Components of the variants"
    return ResultTable("variantcomponents", title, description, frame, 60, display=display)


def _component_maps(sensitivity: Sensitivity, result: AnalysisResult[SsmDetails]) -> list[Block]:
    """Of the transforms that leave a global factor, or split the disease among components."""
    blocks: list[Block] = []
    for name in (UNSCALED, UNCENTRED, DECENTRED):
        if not (components := sensitivity.components.get(name)):
            continue
        maps = {}
        for at, (_, row) in enumerate(components.tests.iterrows()):
            if at < _ALWAYS_DRAWN or (row["selected"] and not components.tests["selected"].all()):
                pc = f"PC{at + 1}"
                maps[_label(pc, row)] = _map_of(
                    f"{name}, {pc}", components.weights[at], sensitivity
                )
        caption = f"The first components, and those in that variant's pattern. {_LEGEND}"
        theme = _WITHOUT_CENTRING if name == UNCENTRED else None
        blocks += maps_side_by_side(f"Components with {name}", caption, maps, result, theme)
    return blocks


def _global_factor(sensitivity: Sensitivity, result: AnalysisResult[SsmDetails]) -> list[Block]:
    components = sensitivity.components.get(UNCENTRED)
    if components is None:
        return []
    scans = result.scores.loc[result.cohort.deriving, ["participant_id", "session_id"]]
    scores = {f"PC{at + 1}": each for at, each in enumerate(components.scores.T[:_ALWAYS_DRAWN])}
    frame = scans.assign(mean_log=sensitivity.log_means, **scores)
    caption = "Without row centring, each scan's score on the first components against its level."
    table = ResultTable("globalfactor", "The global factor", caption, frame, 0)
    panels = tuple(
        PointPanel(table, "mean_log", pc, "Mean of the log values", f"Score on {pc}", fit=True)
        for pc in scores
    )
    return [Chart("The global factor", caption, panels, theme=_WITHOUT_CENTRING)]
