"""Which series of each study is the brain's PET, and which are passed over."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import FileRecipe
from bidsssm.core.words import words_of
from bidsssm.images.frames import is_early, is_other_phase, minutes_covered
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.dicom.studies import Study, people_in
from bidsssm.inputs.dicom.tag_values import text_of, values_of
from bidsssm.inputs.features.sources import scanner_in
from bidsssm.inputs.features.tracers import tracer_key
from bidsssm.inputs.loose.import_settings import Stated
from bidsssm.model.schema import FittedModel

_LONGEST_BRAIN_SCAN_MM = 400
_OF_THE_HEAD = {"brain", "head", "skull", "neuro"}
_OF_THE_BODY = {
    *("chest", "thorax", "lung", "heart", "cardiac", "abdomen", "liver", "pelvis", "leg", "legs"),
    *("body", "wholebody", "wb", "torso", "herz", "coeur", "cuore", "corps"),
}
# What a series is passed over for, in the order in which it counts.
_SHORTCOMINGS = (
    "not chosen with --series",
    "another tracer",
    "not of the brain alone",
    "other minutes after the injection",
    "not the model's reconstruction",
    "derived from another series",
)


class Choice(NamedTuple):
    study: Study
    series: Series
    passed_over: list[str]
    session: str = ""

    def account(self, label: str, export: str, *, names_people: bool) -> str:
        """Whose a label is, and which series was taken."""
        study = self.study
        whose = f"{export}, {self.series.study_place or study.title}"
        if names_people:
            patient = study.patient
            whose = ", ".join(filter(None, (patient.name, patient.identity.number, study.title)))
        others = f"\n  Passed over: {listing(self.passed_over)}." if self.passed_over else ""
        return f"{label} is {''.join(filter(str.isprintable, whose))}: {self.series.title}.{others}"


@dataclass
class Export:
    """What was chosen in one export."""

    people: list[list[Choice]] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # a line for each such study
    problems: Problems = field(default_factory=Problems)  # each of one study
    count_of_people: int = 0  # who have a PET scan, whether or not it can be read

    @property
    def choices(self) -> list[Choice]:
        return [choice for person in self.people for choice in person]


def read_export(
    path: Path, stated: Stated, models: Sequence[FittedModel] = (), processes: int = 1
) -> Export:
    if stated.space and not stated.is_native:
        cause = "is read as DICOM, and a scanner's DICOM is in native space"
        raise refusal(path, cause, "Give --space native.", ExitCode.USAGE)
    people = people_in(path, processes)
    every_series = [each for studies in people for study in studies for each in study.series]
    if not any(each.planes for each in every_series):
        every_series[0].files.damaged.raise_any()
        titles = listing(dict.fromkeys(each.title for each in every_series))
        raise refusal(path, f"holds no PET scan, only: {titles}", "Export the PET series too.")
    rule = _Rule(stated, models)
    usable = [each for each in every_series if not each.unfitness]
    if stated.series and usable and not any(map(rule.is_named, usable)):
        cause = f"has no corrected PET series {listing(stated.series)}"
        titles = listing(dict.fromkeys(each.title for each in usable))
        raise refusal(path, cause, f"It has: {titles}.", ExitCode.USAGE)
    with_pet = [any(each.planes for study in its for each in study.series) for its in people]
    export = Export(count_of_people=sum(with_pet))
    export.problems.gathered += every_series[0].files.damaged.gathered
    for studies in people:
        if chosen := _of_person(studies, rule, export):
            export.people.append(chosen)
    return export


def only_choice(path: Path, stated: Stated, models: Sequence[FittedModel] = ()) -> Choice:
    """Of an export that stands for one scan."""
    export = read_export(path, stated, models)
    export.problems.raise_any()
    if len(export.choices) > 1:
        places = listing((choice.series.study_place for choice in export.choices), 3)
        cause = f"stands for one scan, and holds {len(export.choices)} PET studies: {places}"
        raise refusal(path, cause, "Give each study's own folder.", ExitCode.USAGE)
    return export.choices[0]


def _of_person(studies: list[Study], rule: "_Rule", export: Export) -> list[Choice]:
    """Beside a study that can be scored, one of another tracer or with no PET is no fault."""
    usable = [each for study in studies for each in study.series if not each.unfitness]
    has_the_tracer = any(map(rule.has_tracer, usable))
    dates = {study.date for study in studies if any(each in usable for each in study.series)}
    chosen: list[Choice] = []
    for study in studies:
        candidates = [each for each in study.series if each in usable]
        has_pet = any(each.planes for each in study.series)
        is_other_tracer = has_the_tracer and not any(map(rule.has_tracer, candidates))
        if is_other_tracer if candidates else (not has_pet or study.date in dates):
            titles = listing(
                f"{each.title} ({each.unfitness or _SHORTCOMINGS[1]})" for each in study.series
            )
            export.passed_over.append(f"Passed over {study.series[0].study_place}: {titles}.")
            continue
        with export.problems.collect():
            chosen.append(_with_session(_chosen(study, candidates, rule), chosen))
    return chosen


def _with_session(choice: Choice, earlier: list[Choice]) -> Choice:
    date = choice.study.date
    of_that_day = [each for each in earlier if each.study.date == date]
    ages = {each.series.facts.get("age") for each in [*of_that_day, choice]}
    # An anonymiser gives every study one date.
    is_made_up = bool(of_that_day) and (date.endswith("-01-01") or len(ages - {None}) > 1)
    if is_made_up or (earlier and not (date and earlier[0].study.date)):
        cause = "cannot be put in order with that person's other study, for lack of a real date"
        raise refusal(choice.study.where, cause, "Give each study's folder, with --visits.")
    that_day = len(of_that_day)
    return choice._replace(session=date.replace("-", "") + (f"n{that_day + 1}" if that_day else ""))


def _chosen(study: Study, candidates: list[Series], rule: "_Rule") -> Choice:
    unfit = [f"{each.title} ({each.unfitness})" for each in study.series if each.unfitness]
    if not candidates:
        cause = f"has no PET series that can be scored, only: {listing(unfit)}"
        remedy = "Export the attenuation-corrected series, as the scanner wrote it."
        raise refusal(study.where, cause, remedy)
    merits = {each: rule.merits(each) for each in candidates}
    best = [each for each in candidates if merits[each] == max(merits.values())]
    if len(best) > 1:
        cause = f"has several series that are equally fit: {listing(each.title for each in best)}"
        remedy = "Choose one by its number or description with --series, or give it alone."
        raise refusal(study.where, cause, remedy)
    (series,) = best
    _ = series.sidecar  # a damaged series is refused, and no lesser one takes its place unasked
    lesser = []
    for other in candidates:
        compared = zip(_SHORTCOMINGS, merits[series], merits[other], strict=True)
        if why := next((why for why, ours, theirs in compared if ours > theirs), None):
            lesser.append(f"{other.title} ({why})")
    return Choice(study, series, lesser + unfit)


@dataclass(frozen=True)
class _Rule:
    stated: Stated
    models: Sequence[FittedModel]

    @property
    def _recipes(self) -> list[FileRecipe]:
        recipes = [recipe for model in self.models for recipe in model.used_recipes]
        return [recipe for recipe in recipes if isinstance(recipe, FileRecipe)]

    def merits(self, series: Series) -> tuple[bool, ...]:
        """In the order of `_SHORTCOMINGS`. What a damaged series cannot show counts for it."""
        try:
            is_short = series.stack.length_mm <= _LONGEST_BRAIN_SCAN_MM
            has_minutes = self._has_minutes(series.sidecar)
        except InputError:
            is_short = has_minutes = True
        scanner = scanner_in(series.protocol)
        return (
            self.is_named(series),
            self.has_tracer(series),
            is_short and not _is_of_the_body(series),
            has_minutes,
            any(not model.sites.match(scanner).unknown for model in self.models),
            "DERIVED" not in values_of(series.tags, "ImageType"),
        )

    def is_named(self, series: Series) -> bool:
        names = {series.number, series.description.casefold()}
        return any(wish.strip().casefold() in names for wish in self.stated.series)

    def has_tracer(self, series: Series) -> bool:
        wanted = [self.stated.tracer] if self.stated.tracer else [r.tracer for r in self._recipes]
        keys = set(map(tracer_key, filter(None, wanted)))
        recorded = series.protocol.get("TracerName")
        return not keys or not recorded or tracer_key(recorded) in keys

    def _has_minutes(self, sidecar: dict[str, Any]) -> bool:
        covered = minutes_covered(sidecar)
        if covered is None:
            return True
        if windows := [recipe.window for recipe in self._recipes if recipe.window]:
            return any(map(covered.covers, windows))
        if usual := [recipe.static_window for recipe in self._recipes if recipe.static_window]:
            return any(covered.covers(w) or not is_other_phase(covered.span, w) for w in usual)
        return not is_early(covered.span)


def _is_of_the_body(series: Series) -> bool:
    """By its description, or else by the body part, which is often that of the whole study."""
    for text in (series.description, text_of(series.tags, "BodyPartExamined")):
        words = set(words_of(text))
        if words & (_OF_THE_HEAD | _OF_THE_BODY):
            return not words & _OF_THE_HEAD
    return False
