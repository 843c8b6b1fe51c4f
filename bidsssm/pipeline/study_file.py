"""The study: its features and analyses, from a TOML file or from flags."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from bidsssm.core.errors import ExitCode, InputError, Problems, refusal, suggestion
from bidsssm.core.features import (
    FEATURE_KINDS,
    REALIGNED_SUFFIXES,
    Features,
    ImageFeatures,
    RegionFeatures,
    VoxelFeatures,
)
from bidsssm.core.figure_style import FigureStyle
from bidsssm.core.records import FileName, Label, OneOrMore, Settings
from bidsssm.derivation.settings import SIZED_KEYS, AnalysisSettings
from bidsssm.inputs.files import read_text
from bidsssm.methods.registry import Method, method_named, method_names
from bidsssm.model.schema import FORMAT_VERSION, NAME_PATTERN
from bidsssm.outputs.naming import as_label

COMPARISON = "comparison"
_RELEASES = {1: "0.1.0", 2: "0.2.0"}  # by the format that each saved
_CHANGES_SINCE_FORMAT_2 = (
    "relatives share a fold (`family_column = false` turns that off)",
    "a few failed scans are set aside",
    "z refers only to controls who have their covariates",
    "scans are realigned to the mean image alone",
    "patterns of PET and perfusion images are scored robustly (`robust = false` turns that off)",
)
_ADD_THE_KEY = "Add it; docs/study-file.md has every key."
Parsed = TypeVar("Parsed", bound=Settings)


class StudySettings(Settings):
    format: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    """Written by the app, so that a later release can say which of its new defaults apply."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of all folds and resamples. `--random-seed` overrides it."""
    as_published: bool = False
    """Follow [each method's paper](papers.md). A key that you set still wins."""
    tables: OneOrMore[FileName] = ()
    """Further [tables](tables.md) of labels or measures."""
    participants: OneOrMore[Label] = ()
    """The people to read. Default: all."""
    sessions: OneOrMore[Label] = ()
    """The sessions to read. Default: all."""
    session_order: OneOrMore[Label] = ()
    """Session labels from first to last. Default: from dates or labels."""
    exclude: OneOrMore[Label] = ()
    """People (`"sub-07"`) or scans (`"sub-07_ses-2"`) that no analysis reads."""
    figures: FigureStyle = Field(default_factory=FigureStyle)
    features: dict[str, dict[str, Any]] = Field(default_factory=dict)
    analyses: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    general: StudySettings
    features: dict[str, Features]
    analyses: dict[str, AnalysisSettings]
    upgrade_notes: tuple[str, ...] = ()

    @property
    def used_features(self) -> list[Features]:
        used = {name for analysis in self.analyses.values() for name in analysis.features}
        return [features for name, features in self.features.items() if name in used]

    def method_of(self, analysis: str) -> Method[Any, Any]:
        method = method_named(self.analyses[analysis].method)
        assert method is not None
        return method

    def filled_in(self) -> dict[str, Any]:
        """With every default that the data do not decide, as `parse_study` reads it."""
        return _dumped(self.general) | {
            "features": {name: _dumped(f, first="kind") for name, f in self.features.items()},
            "analyses": {name: _dumped(a, first="method") for name, a in self.analyses.items()},
        }


def _dumped(settings: Settings, first: str = "") -> dict[str, Any]:
    left_to_the_data = SIZED_KEYS - settings.model_fields_set
    values = settings.model_dump(mode="json", exclude_none=True, exclude=left_to_the_data)
    return dict(sorted(values.items(), key=lambda item: item[0] != first))


def upgrade_notes(content: dict[str, Any], study: Study) -> tuple[str, ...]:
    """The new defaults that apply to a study which an earlier release saved."""
    filled_in = {"seed", "tables", "participants", "sessions", "exclude"} <= content.keys()
    saved_as = content.get("format", 1 if filled_in else FORMAT_VERSION)
    if saved_as == FORMAT_VERSION:
        return ()
    changes = _changes_since_format_1(study) if saved_as == 1 else []
    changes += _CHANGES_SINCE_FORMAT_2
    for analysis in study.analyses.values():
        changes += analysis.changes_since_format_2()
    named = "; ".join(dict.fromkeys(changes))
    release = _RELEASES[saved_as]
    return (f"This study was saved by {release}, and its results may differ, since now {named}.",)


def _changes_since_format_1(study: Study) -> list[str]:
    changes = ["copies count once", "sessions are ordered by their dates and durations"]
    for features in study.features.values():
        if isinstance(features, ImageFeatures):
            changes += _changes_of_images(features)
    changes += [
        "scanners and sites that are recorded are harmonised (`site_column = false` turns that "
        "off)",
        "intervals allow for training",
        "probabilities are calibrated",
    ]
    for analysis in study.analyses.values():
        changes += analysis.changes_since_format_1()
        if dict(analysis).get("permutations") == 0:
            changes.append("`permutations = 0` leaves a model untested")
    changes.append("a paired design is fitted within people")
    return changes


def _changes_of_images(features: ImageFeatures) -> list[str]:
    changes = []
    is_in_a_template = True
    if isinstance(features, RegionFeatures):
        is_in_a_template = not features.file and features.segmentation is None
        if features.uses_aal:
            changes.append("aal95 lies 2 mm further back and lower")
    if is_in_a_template and features.select.get("suffix", "pet") in REALIGNED_SUFFIXES:
        changes.append("PET and perfusion scans are realigned (--no-realign turns that off)")
    if features.window:
        changes.append("a `window` counts from the injection")
    return changes


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        remedy = "Use plain spaces and straight quotes, and 'single' ones round a backslash."
        raise refusal(path, f"is not valid TOML: {error}", remedy, ExitCode.USAGE) from None


def parse_study(
    content: dict[str, Any], where: str, folders: list[Path], in_memory: Collection[str] = ()
) -> Study:
    """Relative paths are looked for in `folders`, in order. Tables `in_memory` have no path."""
    problems = Problems()

    def locate(written: str) -> str:
        if written in in_memory:
            return written
        options = [folder / Path(written.replace("\\", "/")).expanduser() for folder in folders]
        for path in options:
            if path.exists() or path.is_symlink():
                return str(path.absolute())
        looked = " and ".join(map(str, dict.fromkeys(options)))
        cause = f"names '{written}', which does not exist (looked for {looked})"
        problems.add(where, cause, "Check the path.", ExitCode.MISSING_INPUT)
        return written

    names = list(content["analyses"]) if isinstance(content.get("analyses"), dict) else []

    def parse(kind: type[Parsed], values: dict[str, Any], place: str) -> Parsed:
        try:
            return kind.model_validate(values, context={"locate": locate, "analyses": names})
        except ValidationError as error:
            raise _explained(error, kind, place) from None

    general = parse(StudySettings, content, where)
    if not (general.features or general.analyses):
        raise refusal(where, "needs `features`", _ADD_THE_KEY, ExitCode.USAGE)
    features = {}
    for name, values in general.features.items():
        with problems.collect():
            place = f"{where}, [features.{name}]"
            if not re.fullmatch(r"[0-9a-zA-Z][\w+-]{0,63}", name, re.ASCII):
                remedy = "Use letters, digits, - and _."
                raise refusal(place, "has an unusable name", remedy, ExitCode.USAGE)
            kind = _choice(values, "kind", list(FEATURE_KINDS), place)
            conventions = FEATURE_KINDS[kind].conventions if general.as_published else {}
            features[name] = parse(
                FEATURE_KINDS[kind], conventions | values | {"kind": kind}, place
            )
    analyses = {}
    defaults = {"features": list(general.features)} if len(general.features) == 1 else {}
    for name, values in general.analyses.items():
        with problems.collect():
            place = f"{where}, [analyses.{name}]"
            _check_name(name, list(general.analyses), place)
            method = chosen_method(values, place)
            if "as_published" in values:
                remedy = "Move it to the first line of the file, before any [table]."
                raise refusal(place, "has `as_published` among its keys", remedy, ExitCode.USAGE)
            fixed = {"method": method.name, "as_published": general.as_published}
            values = defaults | values | fixed
            analyses[name] = parse(method.settings, values, place)
            _check_features(analyses[name], general, features, place)
    problems.raise_any()
    _check_others(analyses, where)
    return Study(general, features, analyses)


def _check_others(analyses: dict[str, AnalysisSettings], where: str) -> None:
    for name in analyses:
        chain = [name]
        while other := analyses[chain[-1]].other_analysis:
            place = f"{where}, [analyses.{name}]"
            if other in chain:
                cause = f"`independent_of` leads back to {other}"
                raise refusal(place, cause, "One pattern must come first.", ExitCode.USAGE)
            if analyses[other].locked_models or not analyses[other].can_be_independent:
                cause = f"`independent_of` names {other}, which is no pattern that a fold can refit"
                remedy = "Run that analysis first, and name its model file."
                raise refusal(place, cause, remedy, ExitCode.USAGE)
            chain.append(other)


def chosen_method(values: dict[str, Any], where: str) -> Method[Any, Any]:
    method = method_named(_keyword(values.get("method", "")))
    if method is None:
        raise _unknown_choice(values, "method", method_names(), where)
    return method


def _choice(values: dict[str, Any], key: str, options: list[str], where: str) -> str:
    choice = _keyword(values.get(key, ""))
    if choice not in options:
        raise _unknown_choice(values, key, options, where)
    return choice


def _keyword(written: object) -> str:
    return str(written).strip().lower().replace("_", "-")


def _unknown_choice(values: dict[str, Any], key: str, options: list[str], where: str) -> InputError:
    cause = f"`{key}` is '{values[key]}', which is unknown" if key in values else f"needs `{key}`"
    return refusal(where, cause, suggestion(_keyword(values.get(key, "")), options), ExitCode.USAGE)


def _check_name(name: str, names: list[str], where: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        cause = f"the name '{name}' becomes a BIDS label, so it may hold only letters and digits"
        remedy = f"Use at most 64 of them, as in '{as_label(name)[:64] or 'PDRP'}'."
        raise refusal(where, cause, remedy, ExitCode.USAGE)
    if [other.lower() for other in (*names, COMPARISON)].count(name.lower()) > 1:
        cause = "the name is reserved, or differs from another only in letter case"
        raise refusal(where, cause, "Rename it.", ExitCode.USAGE)


def _check_features(
    settings: AnalysisSettings, general: StudySettings, features: dict[str, Features], where: str
) -> None:
    for name in settings.features:
        if name not in general.features:
            remedy = suggestion(name, general.features)
            raise refusal(where, f"there are no features named '{name}'", remedy, ExitCode.USAGE)
        takes_voxels = settings.takes_voxels and len(settings.features) == 1
        if isinstance(features.get(name), VoxelFeatures) and not takes_voxels:
            beside = " beside other features" if settings.takes_voxels else ""
            cause = f"{settings.method} does not take voxels{beside}, which '{name}' are"
            raise refusal(where, cause, 'Use kind = "regions".', ExitCode.USAGE)


def _explained(error: ValidationError, kind: type[Settings], where: str) -> InputError:
    problems = Problems()
    faults: dict[str, list[str]] = {}
    for detail in error.errors():
        key = str(detail["loc"][0]) if detail["loc"] else ""
        message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] == "extra_forbidden":
            problems.add(
                where,
                f"`{key}` is not a key here",
                suggestion(key, kind.model_fields),
                ExitCode.USAGE,
            )
        elif detail["type"] == "missing" and len(detail["loc"]) == 1:
            problems.add(where, f"needs `{key}`", _ADD_THE_KEY, ExitCode.USAGE)
        else:
            subject = f"`{key}` = {detail['input']!r}: " if key else ""
            faults.setdefault(subject, []).append(message.replace("tuple", "list"))
    for subject, messages in faults.items():
        cause = subject + ", or ".join(dict.fromkeys(messages))
        problems.add(where, cause, "Correct it; docs/study-file.md has every key.", ExitCode.USAGE)
    return InputError(*problems.gathered)
