"""Which of a person's files is the scan to be analysed."""

import re
from collections import defaultdict
from collections.abc import Iterable

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import FileRecipe, TemplateRecipe
from bidsssm.inputs.features.tracers import tracer_key, tracer_of
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.scan_table import ScanFile, ScanTable

_NATIVE_SPACES = {
    *("", "t1w", "t2w", "anat", "native", "orig", "individual", "fsnative", "scanner", "acpc"),
    *("pet", "petref", "dwi", "asl", "aslref", "boldref", "func", "session", "subject"),
}


def is_native(file: ScanFile) -> bool:
    return file.entities.get("space", "").lower() in _NATIVE_SPACES


def can_be_normalised(file: ScanFile) -> bool:
    return is_native(file) and file.entities.get("suffix") == "pet"


def is_normalised_for(file: ScanFile, recipe: FileRecipe) -> bool:
    """Whether the recipe puts this file into its template's space itself."""
    has_template = isinstance(recipe, TemplateRecipe) and recipe.template is not None
    return has_template and can_be_normalised(file)


def fits(file: ScanFile, entity: str, wanted: str) -> bool:
    return is_among(entity, _value(file, entity), wanted)


def is_among(entity: str, label: str, wanted: str) -> bool:
    """`wanted` has alternatives between bars. `*` stands for any label, and "" for none."""
    options = wanted.split("|")
    if label and "*" in options:
        return True
    return _meaning(entity, label) in (_meaning(entity, o) for o in options if o != "*")


def _meaning(entity: str, label: str) -> str:
    if entity == "tracer":
        return tracer_key(label)
    label = re.sub(r"^(sub-|ses-|\.)", "", label)
    if label.isdecimal() and entity in ("run", "res"):
        return str(int(label))
    return label.lower()


def _value(file: ScanFile, entity: str) -> str:
    if entity == "extension":
        return "".join(file.path.suffixes)
    if entity == "tracer":
        return tracer_of(file) or ""
    return file.entities.get(entity, "")


def select_files(where: str, select: dict[str, str], table: ScanTable) -> list[ScanFile]:
    """The files that fit. If there are none, the error says at which entity they ran out."""
    if select["suffix"].lower() == "petref":
        cause = "petref is a registration target, which may be only the first minutes of the scan"
        raise refusal(where, cause, 'Select suffix = "pet", and a `window`.', ExitCode.USAGE)
    wants_curves = select["suffix"] == "tacs"
    files = [file for file in table.files if (file.path.suffix == ".tsv") == wants_curves]
    if not files:
        raise _no_file(where, table)
    for entity in sorted(select, key=lambda entity: entity != "suffix"):
        fitting = [file for file in files if fits(file, entity, select[entity])]
        if not fitting:
            values = sorted({_value(file, entity) or '""' for file in files})
            cause = f"no file has {entity} = '{select[entity]}'; they have {listing(values)}"
            remedy = "Change `select` in the study file, or --select."
            raise refusal(where, cause, remedy, ExitCode.NOTHING_SELECTED)
        files = fitting
    return files


def _no_file(where: str, table: ScanTable) -> InputError:
    chosen = table.chosen.participants + table.chosen.sessions
    who = f" of {listing(chosen)}" if chosen else ""
    cause = f"no BIDS-named file{who} was found in {table.origin}"
    advice = next(filter(None, map(table.label_advice, table.chosen.participants)), None)
    remedy = advice or "Check the folder and labels, or name the dataset with --derivatives."
    return refusal(where, cause, remedy, ExitCode.NOTHING_SELECTED)


def in_one_kind_of_space(files: list[ScanFile]) -> list[ScanFile]:
    """Pipelines write a native copy beside the normalised image. Native PET alone will do too."""
    normalised = [file for file in files if not is_native(file)]
    served = {file.key for file in normalised}
    stranded = [file for file in files if file.key not in served]
    if not normalised and all(map(can_be_normalised, files)):
        return files
    if stranded:
        cause = "is in native space: its name has no `space-` of a template"
        remedy = "Normalise it to a template such as MNI152NLin2009cAsym, or exclude the scan."
        if all(map(can_be_normalised, stranded)):
            cause += ", and other scans are normalised, which could pass for a group effect"
            remedy = 'Take all scans in native space with --select space="", or exclude it.'
        raise refusal(listing((file.path for file in stranded), 3), cause, remedy)
    return normalised


def files_by_scan(files: Iterable[ScanFile]) -> dict[Key, list[ScanFile]]:
    by_key = defaultdict(list)
    for file in files:
        by_key[file.key].append(file)
    return by_key


def one_per_scan(files: Iterable[ScanFile], problems: Problems) -> dict[Key, ScanFile]:
    by_key = files_by_scan(files)
    ambiguous = defaultdict(list)
    for rivals in by_key.values():
        if len(rivals) > 1:
            ambiguous[_differences(rivals)].append(rivals)
    for differences, cases in ambiguous.items():
        where = listing((" ".join(rivals[0].key).strip() for rivals in cases), 4)
        cause = "more than one file matches:" + "".join(f"\n      {f.path}" for f in cases[0])
        remedy = "They differ only in their ending or folder. Remove one."
        if differences:
            remedy = (
                f"They differ in {differences}. Choose with --select ENTITY=VALUE, `select` in the "
                'study file or --bids-filter-file; "" asks for the file without the entity.'
            )
        problems.add(where, cause, remedy)
    return {key: rivals[0] for key, rivals in sorted(by_key.items())}


def _differences(files: list[ScanFile]) -> str:
    differences = []
    for entity in sorted({entity for file in files for entity in file.entities}):
        values = sorted({file.entities.get(entity, '""') for file in files})
        if len(values) > 1:
            differences.append(f"{entity} ({listing(values)})")
    return "; ".join(differences)
