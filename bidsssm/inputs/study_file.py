"""The study: its features and analyses, from a TOML file or from flags."""

import re
import tomllib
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
from bidsssm.inputs.files import read_text
from bidsssm.methods.settings import METHODS, SIZED_KEYS, AnalysisSettings, settings_class
from bidsssm.model.schema import FORMAT_VERSION, NAME_PATTERN
from bidsssm.outputs.naming import as_label

COMPARISON = "comparison"
_RELEASES = {1: "0.1.0", 2: "0.2.0"}  # by the format that each saved
_CHANGES_SINCE_FORMAT_2 = (
    "relatives share a fold (`family_column = false` turns that off)",
    "a few failed scans are set aside",
    "z refers only to controls who have their covariates",
    "scans are realigned to the mean image alone",
)
Parsed = TypeVar("Parsed", bound=Settings)


class StudySettings(Settings):
    format: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    seed: int = Field(0, ge=0, lt=2**63)
    tables: OneOrMore[FileName] = ()
    participants: OneOrMore[Label] = ()
    sessions: OneOrMore[Label] = ()
    session_order: OneOrMore[Label] = ()
    exclude: OneOrMore[Label] = ()
    figures: FigureStyle = Field(default_factory=FigureStyle)
    features: dict[str, dict[str, Any]] = Field(min_length=1)
    analyses: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    general: StudySettings
    features: dict[str, Features]
    analyses: dict[str, AnalysisSettings]

    upgrade_notes: tuple[str, ...] = ()

    def filled_in(self) -> dict[str, Any]:
        """With every default that the data do not decide, as `parse_study` reads it."""

        def dump(settings: Settings, first: str = "") -> dict[str, Any]:
            open_keys = SIZED_KEYS - settings.model_fields_set
            values = settings.model_dump(mode="json", exclude_none=True, exclude=open_keys)
            return dict(sorted(values.items(), key=lambda item: item[0] != first))

        return dump(self.general) | {
            "features": {name: dump(found, "kind") for name, found in self.features.items()},
            "analyses": {name: dump(found, "method") for name, found in self.analyses.items()},
        }


def upgrade_notes(content: dict[str, Any], study: Study) -> tuple[str, ...]:
    """The new defaults that apply to a study which an earlier release saved."""
    filled_in = {"seed", "tables", "participants", "sessions", "exclude"} <= content.keys()
    saved_as = content.get("format", 1 if filled_in else FORMAT_VERSION)
    if saved_as == FORMAT_VERSION:
        return ()
    changes = _changes_since_format_1(study) if saved_as == 1 else []
    named = "; ".join(dict.fromkeys([*changes, *_CHANGES_SINCE_FORMAT_2]))
    release = _RELEASES[saved_as]
    return (f"This study was saved by {release}, and its results may differ, since now {named}.",)


def _changes_since_format_1(study: Study) -> list[str]:
    changes = ["copies count once", "sessions are ordered by their dates and durations"]
    for features in study.features.values():
        if isinstance(features, RegionFeatures) and features.uses_aal:
            changes.append("aal95 lies 2 mm further back and lower")
        is_image = isinstance(features, ImageFeatures) and not (
            getattr(features, "file", None) or getattr(features, "segmentation", None) is not None
        )
        if is_image and getattr(features, "select", {}).get("suffix", "pet") in REALIGNED_SUFFIXES:
            changes.append("PET and perfusion scans are realigned (--no-realign turns that off)")
        if getattr(features, "window", None):
            changes.append("a `window` counts from the injection")
    if any(getattr(analysis, "kernel", "") == "rbf" for analysis in study.analyses.values()):
        changes.append("an RBF model stores a stand-in for its support vectors")
    changes += [
        "scanners and sites that are recorded are harmonised (`site_column = false` turns that "
        "off)",
        "intervals allow for training",
        "probabilities are calibrated",
    ]
    for analysis in study.analyses.values():
        if analysis.covariates:
            changes.append("the test and the AUC are of the adjusted score")
        if getattr(analysis, "permutations", 1) == 0:
            changes.append("`permutations = 0` leaves a model untested")
    changes.append("a paired design is fitted within people")
    return changes


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        remedy = "Use plain spaces and straight quotes, and 'single' ones round a backslash."
        raise refusal(path, f"is not valid TOML: {error}", remedy, ExitCode.USAGE) from None


def parse_study(content: dict[str, Any], where: str, folders: list[Path]) -> Study:
    """Relative paths are looked for in `folders`, in order."""
    problems = Problems()

    def locate(written: str) -> str:
        options = [folder / Path(written.replace("\\", "/")).expanduser() for folder in folders]
        for path in options:
            if path.exists() or path.is_symlink():
                return str(path.absolute())
        looked = " and ".join(map(str, dict.fromkeys(options)))
        cause = f"names '{written}', which does not exist (looked for {looked})"
        problems.add(where, cause, "Check the path.", ExitCode.MISSING_INPUT)
        return written

    def parse(kind: type[Parsed], values: dict[str, Any], place: str) -> Parsed:
        try:
            return kind.model_validate(values, context={"locate": locate})
        except ValidationError as error:
            raise _explained(error, kind, f"{where}{place}") from None

    def chosen(values: dict[str, Any], key: str, options: list[str], place: str) -> dict[str, Any]:
        choice = str(values.get(key, "")).strip().lower().replace("_", "-")
        if choice not in options:
            cause = (
                f"`{key}` is '{values[key]}', which is unknown"
                if key in values
                else f"needs `{key}`"
            )
            raise refusal(f"{where}{place}", cause, suggestion(choice, options), ExitCode.USAGE)
        return values | {key: choice}

    general = parse(StudySettings, content, "")
    features, analyses = {}, {}
    for name, values in general.features.items():
        with problems.collect():
            place = f", [features.{name}]"
            if not re.fullmatch(r"[0-9a-zA-Z][\w+-]{0,63}", name, re.ASCII):
                raise refusal(
                    where + place,
                    "has an unusable name",
                    "Use letters, digits, - and _.",
                    ExitCode.USAGE,
                )
            values = chosen(values, "kind", list(FEATURE_KINDS), place)
            features[name] = parse(FEATURE_KINDS[values["kind"]], values, place)
    for name, values in general.analyses.items():
        with problems.collect():
            place = f", [analyses.{name}]"
            _check_name(name, list(general.analyses), where + place)
            values = chosen(values, "method", list(METHODS), place)
            only = {"features": list(general.features)} if len(general.features) == 1 else {}
            analyses[name] = parse(settings_class(values["method"]), only | values, place)
            _check_features(analyses[name], general, features, where + place)
    problems.raise_any()
    return Study(general, features, analyses)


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
    problems, faults = Problems(), dict[str, list[str]]()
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
            problems.add(
                where, f"needs `{key}`", "Add it; docs/study-file.md has every key.", ExitCode.USAGE
            )
        else:
            subject = f"`{key}` = {detail['input']!r}: " if key else ""
            faults.setdefault(subject, []).append(message.replace("tuple", "list"))
    for subject, messages in faults.items():
        cause = subject + ", or ".join(dict.fromkeys(messages))
        problems.add(where, cause, "Correct it; docs/study-file.md has every key.", ExitCode.USAGE)
    return InputError(*problems.found)
