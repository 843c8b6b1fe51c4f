"""The picture of a pattern, its stability and its peaks."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.features import FileRecipe
from bidsssm.core.spaces import Canvas, MeasureSpace, VoxelSpace
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.stability import MOST_PEAKS_EACH_SIGN, PEAK_SEPARATION_MM, Stability
from bidsssm.estimators.family_wise import FamilyWise
from bidsssm.estimators.types import Floats
from bidsssm.model.stages import LinearDecision, MeasureStage, Transform
from bidsssm.report.parts import (
    Block,
    BrainMap,
    Chart,
    Layer,
    RankingPanel,
    ReportPart,
    ResultMap,
    ResultTable,
    Section,
    section_of,
)
from bidsssm.report.sections.headline import statistics_line
from bidsssm.report.themes import PATTERN, STABILITY, TABLE_OF_DETAILS, Theme
from bidsssm.report.wording import joined
from bidsssm.validation.permutation import SIGNIFICANCE

_ICV_IN_WORDS = {"icv": "weight / SD"}  # elsewhere, it is the intracranial volume
_REGIONS_DRAWN = 20
_MAPS_A_FIGURE = 6


def standardised(weights: Floats) -> Floats:
    return (weights - weights.mean()) / (weights.std() or 1)


def pattern_blocks(
    pattern: LinearDecision,
    result: AnalysisResult[Any],
    higher_in: str,
    group: str | None = None,
    made_of: str = "",
) -> list[Block]:
    """The weights as maps, a figure and, for regions, a table. `group` has it alone."""
    theme = None if group else PATTERN
    label = "" if group else ". ".join(filter(None, [made_of, statistics_line(result.model)]))
    data = result.fit.data
    cohort = result.cohort
    stage = result.model.preparation
    if isinstance(stage, MeasureStage):
        z = pattern.weights * stage.sd  # unlike measures are comparable only per SD
    else:
        z = standardised(pattern.weights)
    z = z / (np.sqrt((z**2).mean()) or 1)
    blocks: list[Block] = []
    meaning = f"Red is relatively higher {higher_in}, and blue lower."
    canvas = data.canvas
    if canvas is not None:
        z_map = ResultMap("z", f"Pattern weights, z-scored over the {data.space.unit}.", z, group)
        title = f"The {group} pattern" if group else "The pattern"
        caption = f"{z_map.description} {meaning}"
        layer = Layer(z_map, label=label)
        slices = BrainMap(title, caption, canvas, cohort.in_mni, (layer,), theme=theme)
        blocks += [
            ResultMap(
                "weight",
                "The pattern's weights, which give the published score.",
                pattern.weights,
                group,
            ),
            ResultMap(
                "mean", "The profile that is subtracted before weighting.", pattern.profile, group
            ),
            slices,
        ]
        if cohort.in_mni:
            cortex = replace(slices, title=f"{title} on the cortex", caption=meaning)
            blocks.append(replace(cortex, layers=(Layer(z_map),), on_surface=True))
    if not isinstance(data.space, VoxelSpace):
        frame = pd.DataFrame({"region": data.space.labels, "weight": pattern.weights, "z": z})
        frame["mean"] = pattern.profile
        tied = z.round(9)  # many regions of a graph are equally central
        frame["largest"] = np.argsort(np.argsort(-np.abs(tied), kind="stable")) < _REGIONS_DRAWN
        description = "Each region's weight, its z over regions, and the profile subtracted first."
        frame = frame.iloc[np.argsort(-tied, kind="stable")]
        table = ResultTable("regions", "Regional weights", description, frame, shown=0, group=group)
        panel = RankingPanel(table, "z", "region", "Weight (z)", "", where={"largest": True})
        if canvas is None:
            panel = replace(panel, note=label)
        blocks.append(Chart("The regions that weigh most", meaning, (panel,), theme=theme))
    return blocks


def maps_side_by_side(
    title: str,
    caption: str,
    maps: dict[str, ResultMap],
    result: AnalysisResult[Any],
    theme: Theme | None = None,
) -> list[Block]:
    """z-scored maps by their labels, at one threshold and on one scale, if there is a brain."""
    canvas = result.fit.data.canvas
    if canvas is None:
        return []
    return rows_of_maps(BrainMap(title, caption, canvas, result.cohort.in_mni, theme=theme), maps)


def rows_of_maps(empty: BrainMap, maps: dict[str, ResultMap]) -> list[Block]:
    """As many figures like the `empty` one as the maps need."""
    layers = [Layer(statmap, label=label) for label, statmap in maps.items()]
    figures: list[Block] = []
    for number, start in enumerate(range(0, len(layers), _MAPS_A_FIGURE), start=1):
        heading = f"{empty.title}, part {number}" if len(layers) > _MAPS_A_FIGURE else empty.title
        shown = tuple(layers[start : start + _MAPS_A_FIGURE])
        figures.append(replace(empty, title=heading, layers=shown))
    return figures


def pattern_part(
    result: AnalysisResult[Any], *notes: str, slices_only: bool = False, made_of: str = ""
) -> ReportPart:
    """With `slices_only`, the other views of the pattern are folded away."""
    groups = result.model.groups
    higher = "where the score is high"
    if len(groups) > 1 and not result.model.origin:
        higher = f"in {groups[1]}"
    pattern = cast(LinearDecision, result.model.decision)
    blocks = [*pattern_blocks(pattern, result, higher, made_of=made_of), *notes]
    if not slices_only:
        return section_of("The pattern", blocks, is_main=True)
    more = [
        block
        for block in blocks[1:]
        if isinstance(block, Chart) or (isinstance(block, BrainMap) and block.on_surface)
    ]
    main = [block for block in blocks if block not in more]
    return section_of("The pattern", main, is_main=True) + section_of("More of the pattern", more)


def stability_part(stability: Stability | None, result: AnalysisResult[Any]) -> ReportPart:
    """What the bootstrap shows of the weights; empty if there was none."""
    if stability is None:
        return ReportPart()
    failed = (
        f"{stability.failed:,} of {stability.resamples:,} bootstrap resamples could not be fitted"
    )
    columns = stability.columns
    if columns is None:
        return ReportPart(warnings=[f"{failed}, so there are no stability maps."])
    data = result.fit.data
    passed_test = result.model.found
    stable = columns["stable"].to_numpy()
    blocks: list[Block] = [
        f"In {stable.mean():.0%} of the {data.space.unit}, the 95% bootstrap interval of the "
        "weight excludes zero; these are called stable. That answers which weights would recur in "
        "another cohort, and not where the disease is: a pattern also carries normal covariance. "
        "Nothing is corrected for their number. A resampled pattern has the same length and more "
        "noise, so the interval of a strong weight can lie nearer zero than the weight itself."
    ]
    if not passed_test:
        blocks.append("Peaks are listed only for a pattern that has passed the permutation test.")
    canvas = data.canvas
    if canvas is not None:
        blocks += _stability_maps(columns, canvas, result)
    if isinstance(data.space, MeasureSpace):
        frame = columns.set_axis(pd.Index(data.space.labels, name="region")).reset_index()
        if result.fit.differences:
            frame["p_fwe"] = result.fit.differences.p
        frame = frame.sort_values("icv", key=lambda v: -v.abs(), kind="stable")
        description = "Each region's weight, that over its bootstrap SD, and its 95% interval."
        shown = min(_REGIONS_DRAWN, int(stable.sum())) if passed_test else 0
        blocks.append(
            ResultTable(
                "stability",
                "Stable regions",
                description,
                frame,
                shown,
                display=frame.rename(columns=_ICV_IN_WORDS),
                manuscript=TABLE_OF_DETAILS,
            )
        )
    elif passed_test and stability.peaks is not None:
        blocks.append(_peaks(stability.peaks, result))
    within = " within their groups" if len(result.cohort.groups) > 1 else ""
    methods = (
        f"The whole derivation was repeated in {stability.resamples:,} bootstrap resamples of "
        f"participants{within}; a weight is stable if its 95% percentile interval excludes zero."
    )
    warnings = [f"{failed}, and are left out."] if stability.failed else []
    return ReportPart([], warnings, [Section("Stability and peaks", blocks)], [methods])


def _stability_maps(
    columns: pd.DataFrame, canvas: Canvas, result: AnalysisResult[Any]
) -> list[Block]:
    unit = result.fit.data.space.unit
    icv, lower, upper, stable = (
        columns[name].to_numpy() for name in ("icv", "lower", "upper", "stable")
    )
    ratio = ResultMap(
        "icv", "Weight over its bootstrap SD (inverse coefficient of variation).", icv
    )
    caption = (
        f"Which weights are reproducible? {ratio.description} Only stable {unit} are coloured."
    )
    return [
        ResultMap("lower", "2.5th percentile of the weight over the bootstrap.", lower),
        ResultMap("upper", "97.5th percentile of the weight over the bootstrap.", upper),
        ResultMap(
            "stable",
            "The weight's sign where its interval excludes zero.",
            np.sign(lower) * stable,
        ),
        BrainMap(
            "Stability",
            caption,
            canvas,
            result.cohort.in_mni,
            (
                Layer(
                    ratio, "Weight / SD", stable, label=f"{stable.mean():.0%} of {unit} are stable"
                ),
            ),
            theme=STABILITY,
        ),
    ]


def _peaks(peaks: pd.DataFrame, result: AnalysisResult[Any]) -> ResultTable:
    if result.fit.differences:
        peaks = peaks.assign(p_fwe=result.fit.differences.p[peaks["column"]])
    peaks = peaks.drop(columns="column")
    # The strongest few of each sign come first, so that the report shows both.
    frame = peaks.iloc[np.argsort(peaks.groupby(peaks["icv"] > 0).cumcount() // 8, kind="stable")]
    description = (
        f"Stable peaks of the weight over its SD, at least {PEAK_SEPARATION_MM} mm apart and at "
        f"most {MOST_PEAKS_EACH_SIGN} of each sign, in mm of "
        f"{cast(FileRecipe, result.model.recipes[0]).space}."
    )
    description += (
        " A cluster is the stable voxels of that sign that touch the peak's. The family-wise p is "
        "of the data at that voxel, and not of its weight."
    )
    if result.fit.data.atlas:
        description += " Regions are those of AAL (Tzourio-Mazoyer et al. 2002)."
    shown = frame.rename(columns=_ICV_IN_WORDS)
    return ResultTable(
        "peaks", "Stable peaks", description, frame, 16, display=shown, manuscript=TABLE_OF_DETAILS
    )


def _question(groups: tuple[str, ...], group: str | None) -> str:
    if group:
        return f"Where does {group} differ from {groups[0]}?"
    if len(groups) > 1:
        return "Where do the groups differ?"
    return "Where do the data go with the outcome or with time?"


def _allowed_for(result: AnalysisResult[Any]) -> str:
    target = result.fit.target
    if target.within_person:
        return " within people"
    if target.sites is not None or target.covariates is not None:
        return ", given sites and covariates"
    return ""


def difference_blocks(
    tests: FamilyWise, result: AnalysisResult[Any], group: str | None = None
) -> list[Block]:
    """Each feature's own test, as maps or a table. `group` is one of several diseases."""
    data = result.fit.data
    beyond = tests.p <= SIGNIFICANCE
    question = _question(result.model.groups, group)
    given = _allowed_for(result)
    across = ", and for the number of diseases" if group else ""
    caption = (
        f"{question} The t of each of the {data.space.unit}{given}, shown where p ≤ 0.05 after "
        f"family-wise correction by permutation of the largest |t|{across}. "
        f"{beyond.sum():,} of {len(beyond):,} pass."
    )
    blocks: list[Block] = []
    canvas = data.canvas
    if canvas is not None:
        t_map = ResultMap("t", "Student's t of the prepared values.", tests.t, group)
        blocks += [
            ResultMap(
                "pfwe",
                f"Family-wise p of that t, by permutation{across}. It is 1 outside the mask.",
                tests.p,
                group,
                outside=1,
            ),
            BrainMap(
                f"Where {group} differs" if group else "Where they differ",
                caption,
                canvas,
                result.cohort.in_mni,
                (Layer(t_map, "t", beyond, label=f"{group or 't'}, family-wise p ≤ 0.05"),),
                theme=STABILITY,
            ),
        ]
    if isinstance(data.space, MeasureSpace):
        frame = pd.DataFrame(
            {"region": data.space.labels, "t": tests.t, "p_fwe": tests.p}
        ).sort_values("t", key=lambda t: -t.abs(), kind="stable")
        blocks.append(
            ResultTable(
                "familywise",
                "Where they differ",
                caption,
                frame,
                int(np.clip(beyond.sum(), 3, _REGIONS_DRAWN)),
                group=group,
            )
        )
    return blocks


def differences_part(result: AnalysisResult[Any]) -> ReportPart:
    if result.fit.differences is None:
        return ReportPart()
    methods = (
        "Each feature was also tested alone, with family-wise control by permutation of the "
        "largest |t| [@Winkler2014]."
    )
    return ReportPart(methods=[methods]) + section_of(
        "Where the data differ",
        difference_blocks(result.fit.differences, result),
        is_main=isinstance(result.fit.data.space, VoxelSpace),
    )


def transform_text(transform: Transform) -> str:
    means = {"global": "its global mean", "reference": "its mean in the reference region"}
    steps = [f"divided by {means[transform.scaling]}"] if transform.scaling in means else []
    if transform.log:
        steps.append("log-transformed")
    if transform.brightest:
        steps.append("centred on the brightest tenth of each side of the reference region")
    elif transform.centring in means:
        steps.append(f"centred on {means[transform.centring]}")
    else:
        steps.append("not centred")
    aside = "" if transform.log else " (it was not log-transformed)"
    return f"Each scan was {joined(steps)}{aside}"
