"""A reading in words and tables: whether a scan is abnormal, where, and by how much."""

from collections import defaultdict

import numpy as np
import pandas as pd

from bidsssm.core.features import FileRecipe
from bidsssm.core.sides import BOTH, LEFT, NO_SIDE, RIGHT
from bidsssm.model.deviation import LEVEL_PERCENTILE
from bidsssm.model.reading.anatomy import Region
from bidsssm.model.reading.comparisons import Reading
from bidsssm.model.reading.findings import Finding
from bidsssm.model.reading.scan_statistics import HIGHER, LOWER
from bidsssm.model.schema import FittedModel
from bidsssm.model.stored_norms import Norms, ReadingLimits
from bidsssm.report.parts import ResultTable
from bidsssm.report.wording import capitalised, joined, signed

FINDING_COLUMNS = (
    "side",
    "region",
    "ml",
    "change_percent",
    "p",
    "peak_percent",
    "found_as",
    "side_in_doubt",
)
_MOST_PLACES = 4
_MOST_WORDED = 3
_NOTABLE_PERCENT = 5
_SMALLEST_P = 0.001  # that is printed
_CLEAR_PERCENT = 10
_UNEVEN_SIDES = 0.2  # of the worse side's change
_AS_SURE = 4  # times the smallest p: findings that are about as sure are told by their size
_DEEP_PERCENT = 25
_LEAST_SPARED_ML = 10
_PART_OF_REFERENCE = 0.1
_WIDESPREAD = 0.15  # of the brain
_QUANTITIES = {"pet": "uptake", "cbf": "perfusion", "asl": "perfusion", "probseg": "tissue volume"}
_OUTSIDE_THE_ATLAS = "brain, outside the named regions"


def quantity_of(model: FittedModel) -> str:
    recipe = model.recipes[0]
    suffix = recipe.entities.get("suffix", "") if isinstance(recipe, FileRecipe) else ""
    return _QUANTITIES.get(suffix, "the signal")


def scaling_text(model: FittedModel, norms: Norms) -> str:
    quantity = capitalised(quantity_of(model))
    if norms.profile is None:
        return f"{quantity} is compared in the scans' own units."
    if norms.reference_name:
        return f"{quantity} is scaled to the reference region ({norms.reference_name})."
    level = f"the {LEVEL_PERCENTILE}th percentile of its ratio to the controls' mean"
    if norms.subcortical:
        level += ", or the cerebellum and deep nuclei if both are higher"
    return (
        f"{quantity} is scaled to the best-preserved regions ({level}), so a uniform change is not "
        "seen, and an increase in over a quarter of the brain shows as a reduction in the rest."
    )


def _place_text(places: tuple[Region, ...], side: str) -> str:
    """As in "the left parietal lobe and insula, and the right thalamus"."""
    if not places:
        return f"the {_OUTSIDE_THE_ATLAS}" + (f", on the {side}" if side != BOTH else "")
    by_side = defaultdict(list)
    for place in places[:_MOST_PLACES]:
        by_side[place.side].append(place.name)
    forms = {BOTH: "the {} on both sides", LEFT: "the left {}", RIGHT: "the right {}"}
    parts = [forms.get(its_side, "the {}").format(_listed(n)) for its_side, n in by_side.items()]
    if len(places) > _MOST_PLACES:
        parts.append("other regions")
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _listed(names: list[str]) -> str:
    """Lobes share their noun."""
    lobes = [name.removesuffix(" lobe") for name in names if name.endswith(" lobe")]
    if len(lobes) < 2:
        return joined(names)
    others = [name for name in names if not name.endswith(" lobe")]
    return joined([f"{joined(lobes)} lobes", *others])


def _ml_text(ml: float) -> str:
    return f"{ml:.0f} ml" if ml >= 1 else "under 1 ml"


def _sides_text(finding: Finding) -> str:
    parts = finding.sides.items()
    return joined(
        f"{signed(change, '%')} in {_ml_text(ml)} on the {side}" for side, (change, ml) in parts
    )


def _has_uneven_sides(finding: Finding) -> bool:
    """Then one figure for both would describe neither."""
    if len(finding.sides) < 2:
        return False
    depths, volumes = np.sort(np.abs(list(finding.sides.values())), axis=0).T
    is_deeper = np.ptp(depths) >= max(_NOTABLE_PERCENT, _UNEVEN_SIDES * depths[1])
    return bool(is_deeper or volumes[1] >= 2 * volumes[0])


def _stated_percent(finding: Finding) -> float:
    """The size of the change that its sentence gives."""
    return abs(
        finding.change_percent if finding.asymmetry_percent is None else finding.asymmetry_percent
    )


def _change_text(finding: Finding, quantity: str) -> str:
    """As in "uptake is reduced in the left insula, by 22% on average (14 ml)"."""
    place = _place_text(finding.places, finding.side)
    is_lower = finding.direction == LOWER
    if finding.asymmetry_percent is not None:
        difference = f"{abs(finding.asymmetry_percent):.0f}% {'lower' if is_lower else 'higher'}"
        doubt = ", and either side may be the abnormal one" if finding.is_side_in_doubt else ""
        volume = _ml_text(finding.ml)
        return f"{quantity} in {volume} of {place} is {difference} than on the other side{doubt}"
    size = f"by {abs(finding.change_percent):.0f}%"
    if abs(finding.peak_percent - finding.change_percent) >= _NOTABLE_PERCENT:
        size += f" on average and by up to {abs(finding.peak_percent):.0f}%"
    size += f" ({_ml_text(finding.ml)})"
    if finding.is_of_reference:
        return f"{quantity} is reduced in {place}, {size}, against the rest of the brain"
    opposite = finding.direction * (finding.other_side_percent or 0)
    if opposite >= np.clip(abs(finding.change_percent) / 2, _NOTABLE_PERCENT, _CLEAR_PERCENT):
        size += f", and by {opposite:.0f}% on the other side"
    if _has_uneven_sides(finding):
        size += f": {_sides_text(finding)}"
    return f"{quantity} is {'reduced' if is_lower else 'relatively increased'} in {place}, {size}"


def abnormal_sentences(reading: Reading, quantity: str) -> list[str]:
    as_sure = _AS_SURE * max(reading.findings[0].p, _SMALLEST_P)
    strongest, *others = sorted(
        reading.findings[:_MOST_WORDED],
        key=lambda each: (max(each.p, as_sure), each.direction, -each.ml * _stated_percent(each)),
    )
    sentences = [
        f"Abnormal scan. {capitalised(_change_text(strongest, quantity))}.",
        *(f"{capitalised(_change_text(each, quantity))}." for each in others),
    ]
    if (further := len(reading.findings) - _MOST_WORDED) > 0:
        sentences[-1] += f" The table of findings has {further} more."
    sentences[0] += f" {_among_controls(strongest, reading.limits)}"
    sentences += _also_equivocal(reading, quantity)
    sentences += [
        f"{capitalised(_change_text(focus, quantity))}, short of significance."
        for focus in reading.other_foci[:_MOST_WORDED]
    ]
    sentences += _also_low(reading, quantity)
    return sentences + _how_relative(reading, quantity)


def _also_low(reading: Reading, quantity: str) -> list[str]:
    """Else the reader would take every place that is not named to be spared."""
    named = [f"the {region.key} ({signed(change, '%')})" for region, change in reading.also_low]
    if not named:
        return []
    if len(named) > _MOST_PLACES:
        named[_MOST_PLACES:] = ["other regions"]
    return [f"{capitalised(quantity)} is also low in {joined(named)}, short of significance."]


def _also_equivocal(reading: Reading, quantity: str) -> list[str]:
    """What widened limits leave out. A large lesion can pass for an unusual acquisition."""
    if not reading.is_widened:
        return []
    significant = np.any([finding.columns for finding in reading.findings], axis=0)
    others = [
        each for each in reading.unwidened().findings if significant[each.columns].mean() < 0.1
    ]
    return [
        f"Equivocal: {_change_text(each, quantity)}. That would be significant, but the limits "
        "were widened for another scanner or an unusual scan."
        for each in others[: _MOST_WORDED - 1]
    ]


def _how_relative(reading: Reading, quantity: str) -> list[str]:
    """A change in what a scan is scaled by shows as the opposite change in all the rest."""
    norms = reading.statistics.deviation.norms
    if norms.profile is None:
        return []
    scaled_by = f"the {norms.reference_name}" if norms.reference_name else "the rest of the brain"
    against = f"{capitalised(quantity)} is measured against {scaled_by}"
    volumes = {LOWER: 0.0, HIGHER: 0.0}
    for finding in reading.findings:
        if finding.direction == LOWER or finding.asymmetry_percent is None:
            volumes[finding.direction] += finding.ml
    if any(_is_in_the_reference(finding, norms) for finding in reading.findings):
        # The rest of the brain tells which part of the reference is the abnormal one.
        if reading.statistics.rest_ratio > 1:
            return [f"{against}, where it is reduced, so other losses look too small."]
        return [
            f"{against}, where it is uneven. If a part of that is increased, all figures are too "
            "low, and a reduction may not be real."
        ]
    if volumes[HIGHER] >= _LEAST_SPARED_ML:
        return [f"{against}, so an increase may be a part that a widespread loss has spared."]
    is_widespread = volumes[LOWER] >= _WIDESPREAD * reading.statistics.anatomy.ml.sum()
    is_all_low = volumes[LOWER] > 0 and reading.statistics.rest_ratio < 1 - _CLEAR_PERCENT / 100
    if norms.reference_name and (is_widespread or is_all_low):
        return [f"{against}, so an increase there would look the same. Check that in the scan."]
    sides = {finding.side for finding in reading.findings if finding.direction == LOWER}
    if is_widespread and sides in ({LEFT}, {RIGHT}):
        return [f"{against}, so an increase of the whole other side would look the same."]
    if is_widespread:
        return [f"{against}, so a widespread increase there would look the same."]
    return []


def _is_in_the_reference(finding: Finding, norms: Norms) -> bool:
    if norms.reference is None:
        return False
    return finding.is_of_reference or bool(
        finding.columns[norms.reference].mean() >= _PART_OF_REFERENCE
    )


def _among_controls(finding: Finding, limits: ReadingLimits) -> str:
    count = sum(strength >= finding.strength for strength in limits.outstanding)
    how_many = f"At most {count}" if count else "None"
    return f"{how_many} of the {limits.count} controls had a finding this strong."


def unremarkable_sentences(reading: Reading, quantity: str) -> list[str]:
    """That nothing is significant must never read as normal, so the largest change is given."""
    if not reading.deviations:
        return ["No part of the scan differs significantly from the controls."]
    largest = reading.deviations[0]
    if reading.is_equivocal:
        return [
            f"Equivocal scan. {capitalised(_change_text(largest, quantity))}. That would be "
            "significant on the controls' scanner, but another scanner or acquisition can cause it."
        ]
    sentence = (
        "No part of the scan differs significantly from the controls. The most unusual deviation "
        f"is that {_change_text(largest, quantity)}. {_how_common(largest.p)} have one as strong."
    )
    deepest = max(reading.deviations, key=_stated_percent)
    if _stated_percent(deepest) >= max(_DEEP_PERCENT, 1.5 * _stated_percent(largest)):
        sentence += f" The deepest is that {_change_text(deepest, quantity)}."
    return [sentence]


def _how_common(p: float) -> str:
    if p > 0.6:
        return "Most controls"
    return "About half of all controls" if p > 0.4 else f"About 1 in {1 / p:.0f} controls"


def _region_cell(finding: Finding) -> str:
    """A place has its side where that is not the finding's own."""
    names = [
        place.name if place.side in (finding.side, NO_SIDE) else place.key
        for place in finding.places
    ]
    return ", ".join(names) or _OUTSIDE_THE_ATLAS


def findings_frame(findings: list[Finding]) -> pd.DataFrame:
    rows = [
        (
            finding.side,
            _region_cell(finding),
            finding.ml,
            finding.change_percent,
            finding.p,
            finding.peak_percent,
            finding.statistic.value,
            finding.is_side_in_doubt,
        )
        for finding in findings
    ]
    return pd.DataFrame(rows, columns=list(FINDING_COLUMNS))


def findings_table(reading: Reading) -> ResultTable:
    """The file has the findings. Where there is none, the page has the largest deviations."""
    rows = [
        {
            "no.": number,
            "side": f"{each.side}, or the other" if each.is_side_in_doubt else each.side,
            "region": _region_cell(each),
            "volume": _ml_text(each.ml),
            "mean change": signed(each.change_percent, "%"),
            "largest change": signed(each.peak_percent, "%"),
            "change on the other side": signed(each.other_side_percent, "%"),
            "against the other side": signed(each.asymmetry_percent, "%"),
            "by side": _sides_text(each) or None,
            "p": "< 0.001" if each.p < _SMALLEST_P else f"{each.p:.3f}",
        }
        for number, each in enumerate(reading.deviations, start=1)
    ]
    description = (
        "Changes are from the value expected in a control. p is corrected for the whole brain. "
        "A volume is of the part that stands out from the controls, or of a whole region that "
        "does, so it does not measure a lesion's growth."
    )
    return ResultTable(
        "findings",
        "Significant findings" if reading.findings else "Largest deviations, none significant",
        description,
        findings_frame(reading.findings),
        len(rows),
        display=pd.DataFrame(rows),
    )


def regions_frame(reading: Reading) -> pd.DataFrame:
    """A row for each region, with both of its sides. One on the midline has only `change`."""
    statistics = reading.statistics
    anatomy = statistics.anatomy
    rows: dict[str, dict[str, object]] = {}
    measured = zip(anatomy.regions, statistics.region_change, statistics.region_t, strict=True)
    for region, change, t in measured:
        row = rows.setdefault(region.name, {"region": region.name})
        side = "midline" if region.side == NO_SIDE else region.side
        is_the_reference = region.name == statistics.deviation.norms.reference_name
        is_fixed = is_the_reference and region.side == NO_SIDE  # so it has no SD to speak of
        row |= {f"{side}_percent": change, f"{side}_t": 0 if is_fixed else t}
    left, _ = anatomy.pairs
    for at, t in zip(left, statistics.asymmetry_t, strict=True):
        rows[anatomy.regions[at].name]["asymmetry_t"] = t
    sides = (LEFT, RIGHT, "asymmetry", "midline")
    columns = ["region", *(f"{side}_{kind}" for side in sides for kind in ("percent", "t"))]
    frame = pd.DataFrame(rows.values(), columns=columns)
    return frame.assign(asymmetry_percent=frame["left_percent"] - frame["right_percent"])


def regions_table(reading: Reading) -> ResultTable:
    frame = regions_frame(reading)
    # The difference is of the rounded figures, so that each row adds up as it is printed.
    percents = frame.filter(like="_percent").round()
    percents["asymmetry_percent"] = percents["left_percent"] - percents["right_percent"]
    display = pd.DataFrame({"region": frame["region"].map(capitalised)})
    headings = {LEFT: LEFT, RIGHT: RIGHT, "asymmetry": "asymmetry (L − R)", "midline": "unpaired"}
    for side, heading in headings.items():
        cells = zip(percents[f"{side}_percent"], frame[f"{side}_t"], strict=True)
        display[heading] = [_with_t(percent, t) for percent, t in cells]
    description = (
        "The change from the value expected in a control, with its t. These are not corrected for "
        "their number: a healthy person has a few with t beyond ±2."
    )
    return ResultTable("regions", "Regions", description, frame, len(frame), display=display)


def _with_t(percent: float, t: float) -> str | None:
    if np.isnan(percent) or np.isnan(t):
        return None
    return f"{signed(percent, '%')} (t {signed(t, digits=1)})"
