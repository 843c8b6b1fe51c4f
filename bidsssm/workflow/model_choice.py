"""The models that a command was given, and the scans that each of them can score."""

from collections.abc import Collection, Sequence
from pathlib import Path

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import TemplateRecipe
from bidsssm.inputs.exclusions import Exclusions
from bidsssm.inputs.scan_table import ScanTable
from bidsssm.inputs.tables.layout import header_key
from bidsssm.model.file import find_models, read_model
from bidsssm.model.rewriting import privacy_warning
from bidsssm.model.schema import FittedModel
from bidsssm.outputs.publishing import check_finished
from bidsssm.pipeline.new_scans import FileChoice, NewScans, find_new_scans, with_window
from bidsssm.report.log_lines import LogLine, warning_line
from bidsssm.workflow.request import StudyFlags

_ABSENT = (ExitCode.NOTHING_SELECTED, ExitCode.MISSING_INPUT)


def read_models(given: Sequence[Path], flags: StudyFlags) -> list[FittedModel]:
    """Platforms repeat the group level's flags here, which is fine if the models agree."""
    for path in given:
        check_finished(path)
    models = []
    paths: dict[str, Path] = {}
    problems = Problems()
    for path in find_models(given):
        with problems.collect():
            model = read_model(path)
            twin = paths.setdefault(model.name.lower(), path)
            if twin != path:
                cause = f"is named {model.name}, and so is {twin}"
                cause += "; their scores would have one file name"
                remedy = "Score them into separate output folders."
                raise refusal(path, cause, remedy, ExitCode.USAGE)
            _check_covariates(model, flags.analysis.get("covariates", ()), path)
            if not flags.realign:
                _check_unaligned(model, path)
            models.append(with_window(model, flags.features.get("window"), path))
    problems.raise_any()
    return list({model.name: model for model in models}.values())


def _check_covariates(model: FittedModel, asked: Collection[str], path: Path) -> None:
    adjusted = model.adjustment.levels if model.adjustment else {}
    if absent := [name for name in asked if header_key(name) not in map(header_key, adjusted)]:
        remedy = "Leave out --covariates, or derive or calibrate the model with them."
        raise refusal(path, f"cannot adjust z for {listing(absent)}", remedy, ExitCode.USAGE)


def _check_unaligned(model: FittedModel, path: Path) -> None:
    if any(isinstance(recipe, TemplateRecipe) and recipe.realigns for recipe in model.recipes):
        cause = (
            "was derived from realigned scans, and the score of a scan that is not would be wrong"
        )
        remedy = "Leave out --no-realign, or derive the model with it."
        raise refusal(path, cause, remedy, ExitCode.USAGE)


def scans_by_model(
    table: ScanTable,
    models: Sequence[FittedModel],
    *,
    are_from_a_folder: bool,
    choice: FileChoice | None = None,
    exclude: Sequence[str] = (),
) -> tuple[list[NewScans], list[LogLine]]:
    """Also gives warnings. A clinic need not have the data of every model in a folder."""
    by_model = []
    warnings = [warning_line(text) for text in map(privacy_warning, models) if text]
    warnings += map(warning_line, table.warnings)
    problems = Problems()
    absent = Problems()
    for model in models:
        try:
            by_model.append(find_new_scans(table, model, choice, Exclusions(exclude)))
        except InputError as error:
            lacks_data = all(problem.code in _ABSENT for problem in error.problems)
            if lacks_data and are_from_a_folder:
                absent.extend(error)
            else:
                problems.extend(error)
            first = error.problems[0]
            warnings.append(
                warning_line(f"{model.name} scored nobody: {first.where}: {first.cause}")
            )
    problems.raise_any()
    if not by_model:
        absent.raise_any()
    table.check_chosen({person for scans in by_model for person in scans.people})
    return by_model, warnings
